"""What 0.1.0 wrote can still be used. If one of these fails, mend the code and leave the fixtures alone."""

import json
import time
import zipfile
from pathlib import Path

import pytest

from tests.released.desk import CHECK, FIXTURES, QUEUE, assert_holds, wait_for

RELEASE = "0.1.0"
HERE = FIXTURES / RELEASE
MINIMAL = (HERE / "finished/run/minimal.onnx").read_bytes()
REPORT = json.loads((HERE / "finished/run/report.json").read_bytes())
REPORTS = {"report.json", "report.html", "forum.md", "github.md", "repro.sh", "make_model.py", "bundle.zip"}


def test_a_finished_run_is_reported_without_a_build(desk):
    desk.restore(RELEASE, "finished")
    desk.mark_finished()
    (desk / "run/report.json").unlink()
    before = desk.seen()

    desk.run("resume", "run")

    assert desk.seen() == before
    assert (desk / "run/minimal.onnx").read_bytes() == MINIMAL
    assert {path.name for path in (desk / "run").iterdir()} >= REPORTS
    assert_holds(desk.json("run/report.json"), REPORT | {"notes": desk.json("run/report.json")["notes"]})
    with (
        zipfile.ZipFile(desk / "run/bundle.zip") as now,
        zipfile.ZipFile(HERE / "bundle.zip") as released,
    ):
        assert set(now.namelist()) >= set(released.namelist())


@pytest.mark.skipif(
    Path("/proc/device-tree/model").exists(), reason="a board's name is part of every verdict's key"
)
def test_a_half_done_run_keeps_its_verdicts(desk):
    desk.restore(RELEASE, "half-done")
    judged = desk.seen()
    (desk / "seen").unlink()

    desk.run("resume", "run")

    assert len(judged) == 6
    assert desk.seen()
    assert not set(desk.seen()) & set(judged), "candidates that had a verdict were built again"
    assert (desk / "run/minimal.onnx").read_bytes() == MINIMAL
    report = desk.json("run/report.json")
    assert report["outcome"] == "reduced"
    assert_holds(report["signature"], REPORT["signature"])


def test_the_daemon_works_through_a_queue(desk):
    desk.restore(RELEASE, "queue")
    # The jobs have their own copies, and this clock may be behind the one that wrote the queue.
    (desk / "model.onnx").unlink()
    desk.query(QUEUE, "UPDATE jobs SET not_before = min(not_before, ?)", time.time())

    def jobs():
        return json.loads(desk.call("status", "--json", "--all"))["jobs"]

    assert [job["state"] for job in jobs()] == ["waiting", "queued"]
    with desk.start("daemon") as daemon:
        wait_for(lambda: not desk.query(QUEUE, "SELECT id FROM jobs WHERE NOT announced"), daemon)
        wait_for(lambda: (desk / "notified").exists() and (desk / "notified").stat().st_size, daemon)

    assert [(job["state"], job["outcome"], job["nodes"]) for job in jobs()] == [("done", "reduced", 2)] * 2
    assert (desk / "waiting/minimal.onnx").read_bytes() == MINIMAL
    assert (desk / "waiting/bundle.zip").exists() and (desk / "queued/bundle.zip").exists()
    assert "The job waits" in desk.call("logs", 1)
    variables = (desk / "notified").read_text().splitlines()
    assert {"TRTBISECT_JOB=1", "TRTBISECT_OUTCOME=reduced", "TRTBISECT_EXIT=0"} <= set(variables)
    assert {line.partition("=")[0] for line in variables} >= {
        f"TRTBISECT_{name}" for name in ("MESSAGE", "CAUSE", "NODES", "BUILDS", "MODEL", "DIR")
    }

    status = json.loads(desk.call("status", "--json"))
    assert_holds(status["signatures"], [REPORT["signature"] | {"jobs": [1, 2]}], "signatures")


@pytest.mark.parametrize("bundle", ["bundle.zip", "private.zip"])
def test_a_bundle_still_fails(desk, bundle):
    desk.restore(RELEASE)
    desk.call("verify", HERE / bundle, "--check", CHECK)
    assert desk.seen()


@pytest.mark.parametrize(
    ("outcome", "status"),
    [("true", 3), ("echo '[E] Error[4]: Error Code 4: Internal Error (something else)'; exit 1", 5)],
)
def test_a_bundle_that_builds_or_fails_otherwise_says_so(desk, outcome, status):
    desk.call(
        "verify",
        HERE / "bundle.zip",
        "--check",
        f": {{model}} {{flags}}; {outcome}",
        status=status,
    )
