"""What each idea for spending few builds is worth: the same reductions with it, and without.

    python benchmarks/ideas.py CASES [--only CASE...]

CASES is a folder as for versus_polygraphy.py. Hangs are left out, since their time is that of the timeout.
"""

import argparse
import json
import shlex
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import harness

NODES = ["narrow_down", "drop_nodes", "sever_nodes", "inline_bodies", "drop_in_bodies"]
COSMETICS = ["fill_weights", "reset_attributes", "strip_metadata", "shorten_names"]
SETTINGS = "rebuilds = 1\nexplain = false\nexhaustive = true\n"
"""No other way of saving builds is on, to hide an idea's worth."""
BUILD = (
    shlex.join([sys.executable, str(files("trtbisect.targets.builders") / "api_script.py")])
    + " --onnx={model}"
)
HELD_BACK = f'log=$({BUILD} 2>&1); status=$?; printf "%s\\n" "$log"; exit $status'
"""With the log held back until the end, no build can be stopped early."""


class Cost(NamedTuple):
    builds: int
    full_builds: float
    seconds: float


class Variant(NamedTuple):
    passes: list[str | list[str]]
    check: str | None = None
    parser_errors_only: bool = False


USUAL = Variant(["follow_hints", *NODES, COSMETICS])
IDEAS = {
    "Hints from the log": (USUAL, Variant([*NODES, COSMETICS])),
    "Binary search before halving": (USUAL, Variant(["follow_hints", *NODES[1:], COSMETICS])),
    "Cosmetic passes together": (USUAL, Variant(["follow_hints", *NODES, *COSMETICS])),
    "Stopping early, on parser errors with no hints": (
        Variant([*NODES], BUILD, parser_errors_only=True),
        Variant([*NODES], HELD_BACK, parser_errors_only=True),
    ),
}


def measure(model: Path, variant: Variant) -> tuple[str, Cost]:
    """The kind of the failure, and what reducing it cost."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "variant.toml").write_text(f"{SETTINGS}[[phase]]\npasses = {json.dumps(variant.passes)}\n")
        check = ["--check", variant.check] if variant.check else []
        report, _ = harness.reduce(model, folder, "--strategy", "variant.toml", *check)
        seconds = sum(harness.build_seconds(folder))
    full_builds = report["nodes_built"] / report["original"]["nodes"]
    return report["signature"]["kind"], Cost(report["builds"], full_builds, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    options = parser.parse_args()
    cases = json.loads((options.cases / "cases.json").read_text())
    names = [case["name"] for case in cases if "timeout" not in case and "builds_on" not in case]
    costs: dict[str, list[tuple[Cost, Cost]]] = {idea: [] for idea in IDEAS}
    for name in options.only or names:
        harness.progress(name)
        model = options.cases / f"{name}.onnx"
        kind, usual = measure(model, USUAL)
        for idea, (having, lacking) in IDEAS.items():
            if kind == "parse" or not having.parser_errors_only:
                cost = usual if having is USUAL else measure(model, having)[1]
                costs[idea].append((cost, measure(model, lacking)[1]))
    rows = []
    for idea, pairs in filter(lambda item: item[1], costs.items()):
        having, lacking = (Cost(*map(sum, zip(*side, strict=True))) for side in zip(*pairs, strict=True))
        rows.append([idea, len(pairs), *(f"{a:.4g} / {b:.4g}" for a, b in zip(having, lacking, strict=True))])
    harness.print_table(["Idea: with / without", "Cases", "Builds", "Full builds", "Seconds building"], rows)


if __name__ == "__main__":
    main()
