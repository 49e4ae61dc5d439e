"""What a run costs with the default strategy, and how much of its time is trtbisect's own.

    python benchmarks/hard_nights.py CASES CASE...

CASES is a folder as for versus_polygraphy.py. Builds are local, through the Python API, and one at a time.
Our own time is that in which no build ran. A hang's `timeout` is given as `--timeout`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import harness


def measure(model: Path, timeout: float | None) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        options: list[harness.Word] = ["--timeout", timeout] if timeout else []
        report, seconds = harness.reduce(model, Path(scratch), "--jobs", 1, *options)
        builds = harness.build_seconds(Path(scratch))
        left = harness.count_nodes(Path(scratch) / "out" / "minimal.onnx")
    row = [
        f"`{model.stem}`",
        f"{report['original']['nodes']} to {left}",
        report["builds"],
        f"{report['nodes_built'] / report['original']['nodes']:.1f}",
        sum(build >= timeout for build in builds) if timeout else "",
        f"{seconds:.0f} s",
        f"{1 - sum(builds) / seconds:.0%}",
    ]
    harness.progress(str(row))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="+", metavar="CASE")
    options = parser.parse_args()
    cases = {case["name"]: case for case in json.loads((options.cases / "cases.json").read_text())}
    if unknown := set(options.names) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    rows = [measure(options.cases / f"{name}.onnx", cases[name].get("timeout")) for name in options.names]
    titles = ["Case", "Nodes", "Builds", "Full builds", "Full timeouts", "Wall time", "Our own share"]
    harness.print_table(titles, rows)


if __name__ == "__main__":
    main()
