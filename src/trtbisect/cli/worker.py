"""The process of one job: a run that also keeps the queue informed."""

import json
import os
import sqlite3
import time
import traceback
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtbisect.bisect.config.plan import make_plan
from trtbisect.bisect.config.settings import Settings
from trtbisect.bisect.rundir.resume import with_what_remains
from trtbisect.cli.display import Display
from trtbisect.cli.json_output import OUTCOMES
from trtbisect.cli.session import report_finished, run_with_display
from trtbisect.daemon import jobs
from trtbisect.daemon.slots import with_booking
from trtbisect.daemon.state_dir import Home
from trtbisect.errors import OUR_BUG, BadInput, TargetAway, TrtbisectError, Unavailable
from trtbisect.failure import Criterion
from trtbisect.files import digest_of
from trtbisect.store.queue import Job, Queue

_LEAST_BUDGET = 30.0
"""Enough for a job that was stopped near the end of its budget to catch up and report."""


def work(home: Home, number: int) -> None:
    queue = home.queue
    queue.update(number, pid=os.getpid())
    job = queue.job(number)
    display = _JobDisplay(queue, job)
    display.show(f"Job {number}, at {time.strftime('%Y-%m-%d %H:%M:%S')}: {job.model}")
    try:
        result = _run(home, job, display)
    except (TargetAway, Unavailable) as error:
        display.notice(f"{error}\nThe job waits, and will be tried again.")
        jobs.pause(queue, queue.job(number), str(error))
    except TrtbisectError as error:
        display.notice(str(error))
        jobs.end(queue, job, "failed", OUTCOMES[error.exit_status], error.exit_status, str(error))
    except Exception as error:
        traceback.print_exc()
        message = f"trtbisect met a bug of its own: {error!r}. Please report it with: trtbisect logs {number}"
        jobs.end(queue, job, "failed", OUTCOMES[OUR_BUG], OUR_BUG, message)
    else:
        if result["outcome"] == "interrupted":
            jobs.put_back(queue, queue.job(number))
        else:
            # A run that was finished by hand has not told us of its failure.
            report = json.loads(Path(job.folder, "report.json").read_bytes())
            signature = queue.job(number).signature or report["signature"]
            queue.update(number, nodes=result["nodes"], builds=result["builds"], signature=signature)
            jobs.end(queue, job, "done", result["outcome"], 0, result["message"])


def _run(home: Home, job: Job, display: Display) -> dict[str, Any]:
    started = time.monotonic()
    settings = with_what_remains(Settings.model_validate(job.settings))
    if finished := report_finished(settings, display, as_json=False):
        return finished
    if budget := settings.budget:
        settings = settings.model_copy(update={"budget": max(budget - job.spent, min(budget, _LEAST_BUDGET))})
    plan = make_plan(settings, display.notice)
    if digest_of(plan.model.digests) != job.digest:
        raise BadInput(f"{job.folder} no longer holds the model that was submitted. Submit it again.")
    result: dict[str, Any] = {}
    run_with_display(with_booking(plan, home), display, result.update, as_json=False, started=started)
    return result


class _JobDisplay(Display):
    def __init__(self, queue: Queue, job: Job) -> None:
        super().__init__()
        self._queue, self._job = queue, job
        self._fewest = job.nodes

    def failure_found(self, goal: Criterion, nodes: int) -> None:
        super().failure_found(goal, nodes)
        if self._queue.job(self._job.id).signature is None:  # With --all, further ones follow.
            self._record(signature=asdict(goal.signature))

    def build_began(self, builds: int) -> None:
        super().build_began(builds)
        self._record(builds=builds, pauses=0)

    def improved(self, step: str, nodes: int, size: int) -> None:
        super().improved(step, nodes, size)
        if nodes < self._fewest:
            self._fewest = nodes
            self._record(nodes=nodes, deaths=0)

    def _record(self, **changes: Any) -> None:
        with suppress(sqlite3.OperationalError):  # A full disk under the queue need not end the run.
            spent = self._job.spent + time.monotonic() - self._started
            self._queue.update(self._job.id, spent=spent, **changes)
