"""`trtbisect releases` against the truth: `python benchmarks/releases.py CASES RUNS`.

CASES has NAME.onnx and a cases.json with the `regex` of each failure, and RUNS has a finished run NAME of
each. The truth is the full model built on every release, and judged by that regex alone.
"""

import argparse
import asyncio
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from trtbisect.bisect.releases.command import Question, find_releases
from trtbisect.reports.content.releases import answer_of
from trtbisect.store.releases import Trial
from trtbisect.targets.builders.api import SCRIPT
from trtbisect.targets.pip import cache, requirement

PACKAGE = "tensorrt-rtx-cu12"
WORDS = {"reproduced": "fails", "built": "builds", "other": "other", "inconclusive": "skipped"}


async def pythons() -> dict[str, Path]:
    wanted = requirement.parse(PACKAGE, Path.cwd())
    versions = await cache.versions(PACKAGE, print)
    return {str(each): (await cache.provide(wanted.at(each), print)).python for each in versions}


def truth(python: Path, model: Path, regex: str, timeout: float) -> str:
    command = [str(python), str(SCRIPT), f"--onnx={model}"]
    try:
        ended = subprocess.run(command, capture_output=True, timeout=timeout, check=False)
        status, log = ended.returncode, (ended.stdout + ended.stderr).decode(errors="replace")
    except subprocess.TimeoutExpired:
        status, log = -14, ""
    if status and re.search(regex, f"{log}\ndied of signal {-status}"):
        return "reproduced"
    return "other" if status else "built"


def cell(trial: Trial | None, true: str) -> str:
    if trial is None:
        return f"({WORDS[true]})"
    text = WORDS[trial.verdict.value] + "*" * trial.disagrees
    return text if trial.verdict.value == true else f"{text} ({WORDS[true]})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    releases = asyncio.run(pythons())
    print(f"| Case | {' | '.join(releases)} | Answer |\n|{'---|' * (len(releases) + 2)}")
    tried = alike = 0
    for case in json.loads((arguments.cases / "cases.json").read_bytes()):
        name = case["name"]
        if not (arguments.runs / name / "report.json").exists():
            print(f"| `{name}` |{' |' * len(releases)} no run |")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            run = shutil.copytree(arguments.runs / name, Path(scratch, name))
            result = find_releases(Question(run, PACKAGE, timeout=case.get("timeout", 120)), lambda _: None)
        trials, cells = {trial.tensorrt: trial for trial in result.history.trials}, []
        for version, python in releases.items():
            true = truth(python, arguments.cases / f"{name}.onnx", case["regex"], case.get("timeout", 120))
            cells.append(cell(trials.get(version), true))
            tried += version in trials
            alike += version in trials and trials[version].verdict.value == true
        headline = answer_of(result.history, result.words).headline
        print(f"| `{name}` | {' | '.join(cells)} | {headline} |", flush=True)
    print(
        f"\n{alike} of {tried} verdicts are those of the full model. In brackets: the full model's, where it"
    )
    print("differs or the release was not tried. *: trtbisect said that the two models disagree.")


if __name__ == "__main__":
    main()
