"""Reads the saved log of a build whose failure an earlier release has judged, by today's rules."""

import re
from collections.abc import Iterable
from pathlib import Path

from trtbisect.errors import BadInput
from trtbisect.failure.criterion import Criterion
from trtbisect.failure.log.decoding import decode_lines
from trtbisect.failure.reader import LogReader
from trtbisect.failure.types import Exit, Verdict


def shows(log: Path, goal: Criterion, names: Iterable[str] = ()) -> bool:
    reader = _read(log, goal, LogReader(criterion=goal, names=names))
    return reader is not None and reader.judge(_exit_of(goal)).verdict == Verdict.REPRODUCED


def failure_in(log: Path, stored: Criterion, names: Iterable[str] = ()) -> Criterion:
    """The stored criterion, unless the log shows another. One that comes from no log's cause stays."""
    if not comes_from_the_log(stored) or shows(log, stored, names):
        return stored
    reader = _read(log, stored, LogReader(names=names))
    found = reader and reader.criterion_from(_exit_of(stored))
    return found if found and found.signature.kind != "environment" else stored


def comes_from_the_log(goal: Criterion) -> bool:
    """Not from the user's regex, nor from a comparison of outputs. Those mean what they always did."""
    return not goal.expect and goal.signature.kind != "wrong-output"


def _read(log: Path, stored: Criterion, reader: LogReader) -> LogReader | None:
    try:
        with log.open("rb") as stream:
            for line in decode_lines(stream):
                reader.feed(line)
    except (OSError, BadInput):
        return None
    if not stored.is_logged:
        # How the process ended is the last line of the stored text, and may be missing from the log.
        ending = stored.signature.text.rpartition("\n")[2]
        reader.feed(f"[trtbisect] {ending}" if stored.signature.timed_out else ending)
    return reader


def _exit_of(stored: Criterion) -> Exit:
    """The exit status was stored only where it is part of the key."""
    if status := re.match(r"exit status (\d{1,3})\b", stored.signature.key):
        return Exit(status=int(status[1]))
    return Exit(status=0 if stored.builds_anyway else 1)
