"""Generated graphs and bugs, on simulated machines that are flaky, glitch, wedge and heal.

    python -m benchmarks.bad_nights [--runs N] [--first SEED] [--only NIGHT...] [--scratch FOLDER]

A result that is called reproduced must hold the planted bug. A run that exits with 4 is resumed on a machine
that works. Exits with 1, and prints the seeds, if any result is false.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import print_table
from tests.bisect.nights import NIGHTS, Night, without_waiting


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=2100)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--only", nargs="+", choices=NIGHTS, default=NIGHTS, help="skip the other seeds")
    parser.add_argument("--scratch", type=Path, help="best a folder in memory, such as /dev/shm")
    options = parser.parse_args()
    outcomes = {}
    with without_waiting(Path.cwd()):
        for seed in range(options.first, options.first + options.runs):
            if (simulated := Night(seed)).kind in options.only:
                with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
                    outcomes[seed] = simulated.run(Path(folder))
    rows = []
    for night in options.only:
        runs = [outcome for outcome in outcomes.values() if outcome.night == night]
        reproduced = [run for run in runs if run.reproduced]
        false, minimal = (
            sum(not run.holds_the_bug for run in reproduced),
            sum(run.is_minimal for run in reproduced),
        )
        stopped, builds = sum(run.stops > 0 for run in runs), statistics.median(run.builds for run in runs)
        rows.append([night, len(runs), len(reproduced), false, minimal, stopped, builds])
    print_table(
        ["Night", "Runs", "Called reproduced", "False", "Minimal", "Exited with 4 first", "Median builds"],
        rows,
    )
    if seeds := [seed for seed, run in outcomes.items() if run.reproduced and not run.holds_the_bug]:
        print(f"False results, by seed: {seeds}")
    return bool(seeds)


if __name__ == "__main__":
    sys.exit(main())
