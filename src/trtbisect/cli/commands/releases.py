"""`trtbisect releases`: which release broke it, and which one fixes it?"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from trtbisect.cli.json_output import print_json
from trtbisect.cli.options import Time
from trtbisect.cli.terminal import on_moved_aside, say
from trtbisect.errors import BadInput, DoesNotFail, TargetUnusable
from trtbisect.text import clipped, printable

if TYPE_CHECKING:
    from trtbisect.store.releases import History


@click.command()
@click.argument("path", metavar="DIR|ZIP", type=click.Path(path_type=Path))
@click.option(
    "--package",
    metavar="NAME",
    help="Try this package's releases, or a range: 'tensorrt-cu12>=10.3'. Default: the run's own.",
)
@click.option(
    "--target",
    "names",
    multiple=True,
    metavar="NAME",
    help="Try the releases that these targets have instead. Repeat it for each.",
)
@click.option("--check", metavar="'CMD {model}'", help="Build with your command. The run's is never run.")
@click.option(
    "--plugin", "plugins", multiple=True, metavar="FILE", help="Load this plugin. The run's are never loaded."
)
@click.option("--timeout", type=Time(), help="Stop a build after this long. Default: as in the run, or 1h.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdicts, or the error, as JSON.")
def command(
    path: Path,
    package: str | None,
    names: tuple[str, ...],
    check: str | None,
    plugins: tuple[str, ...],
    timeout: float | None,
    as_json: bool,
) -> int:
    """Find the first release of TensorRT that fails on a reproducer, and the first that is fixed.

    Each release that it tries is installed in a cached environment of its own. The answer also goes into the
    reports of a run's folder. Exits with 0 if the failure showed on some release, with 3 if it showed on
    none, and with 4 if no release could be tried.
    """
    from trtbisect.bisect.releases.command import Question, find_releases
    from trtbisect.reports.content.releases import answer_of, as_data

    if package is not None and names:
        raise BadInput("--package and --target each choose the releases. Leave one out.")
    result = find_releases(Question(path, package, names, check, plugins, timeout), say)
    history, answer = result.history, answer_of(result.history, result.words)
    for line in ("", *_table(history), ""):
        click.echo(printable(line), err=as_json)
    click.secho(printable(answer.headline), bold=True, err=as_json)
    for remark in answer.remarks:
        click.echo(printable(remark), err=as_json)
    if result.is_recorded:
        say(f"\nThe reports in {path} now have this answer.")
    for line in on_moved_aside(result.moved_aside):
        say(line)
    if as_json:
        print_json(json.dumps(as_data(history), indent=2))
    if not history.decided:
        say("\nTo see what is wrong, run: trtbisect doctor --target NAME, with a target from the table.")
        return TargetUnusable.exit_status
    return 0 if history.failing else DoesNotFail.exit_status


def _table(history: "History") -> list[str]:
    rows = [(history.product, "Reproducer", "Full model", "Target")]
    for trial in history.trials:
        full = trial.full_model.value if trial.full_model else ""
        target = "the run's own" if trial.from_run else trial.target
        rows.append((clipped(trial.tensorrt, 40) or "unknown", trial.reproducer.value, full, target))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
