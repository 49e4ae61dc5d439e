"""What 0.2.0 wrote can still be used. If one of these fails, mend the code and leave the fixtures alone."""

import json
import zipfile
from pathlib import Path

import pytest

from tests.released.desk import assert_holds
from tests.released.make_0_2_0 import HERE, RUN_ENGINE, VERDICTS_AT_HALF

RELEASE = "0.2.0"
FINISHED = HERE / "finished/run"
REPORT = json.loads((FINISHED / "report.json").read_bytes())
needs_no_board = pytest.mark.skipif(
    Path("/proc/device-tree/model").exists(), reason="a board's name is part of every verdict's key"
)


def finished(desk, fixture="finished"):
    desk.restore(RELEASE, fixture)
    desk.mark_finished()
    return desk.seen()


def test_a_finished_run_is_reported_without_a_build(desk):
    before = finished(desk)

    desk.run("resume", "run")

    assert desk.seen() == before
    assert_holds(desk.json("run/report.json"), REPORT)
    for name in ("minimal.onnx", "passing.onnx", "workaround.onnx", "workaround.py", "inputs.npz"):
        assert (desk / "run" / name).read_bytes() == (FINISHED / name).read_bytes()
    with zipfile.ZipFile(desk / "run/bundle.zip") as now, zipfile.ZipFile(HERE / "bundle.zip") as released:
        assert set(now.namelist()) >= set(released.namelist())


def test_the_answer_of_releases_is_kept(desk):
    finished(desk)
    report = json.loads(desk.run("resume", "run", "--json"))
    assert_holds(report, json.loads((HERE / "releases.json").read_bytes()))
    assert "Fixed in 10.7" in (desk / "run/forum.md").read_text()


@needs_no_board
def test_a_half_done_run_keeps_its_verdicts(desk):
    desk.restore(RELEASE, "half-done")
    judged = desk.seen()
    (desk / "seen").unlink()

    desk.run("resume", "run")

    assert len(judged) == VERDICTS_AT_HALF
    assert desk.seen()
    assert not set(desk.seen()) & set(judged), "candidates that had a verdict were built again"
    for name in ("minimal.onnx", "workaround.onnx"):
        assert (desk / "run" / name).read_bytes() == (FINISHED / name).read_bytes()
    assert_holds(desk.json("run/report.json")["accuracy"], REPORT["accuracy"])


@pytest.mark.parametrize(("variable", "status"), [("", 0), ("FIXED=1", 3)])
def test_a_bundle_is_verified(desk, variable, status):
    desk.restore(RELEASE)
    desk.run("verify", HERE / "bundle.zip", "--check", f"{variable} {RUN_ENGINE}", status=status)
