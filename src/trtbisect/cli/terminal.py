"""Text for the terminal that several commands share."""

import os
from collections.abc import Mapping
from pathlib import Path

import click

from trtbisect.text import printable


def say(text: str) -> None:
    """A notice of a command that has no display."""
    click.echo(printable(text), err=True)


def short(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def on_moved_aside(moved: Mapping[Path, Path]) -> list[str]:
    return [
        f"The earlier {former.name} is kept as {short(path)}, in case you had changed it."
        for path, former in moved.items()
    ]
