"""Carries the signatures of an earlier release's run over to today's keys, by reading its logs again.

Those releases made other keys of some logs, and took some different failures for the same. The log of the
user's model says what the failure is. The log of the best so far says whether the search has kept to it: if
not, its matches are made again by building. A candidate that built has built under any key.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trtbisect.bisect.rundir.state import FINISHED
from trtbisect.bisect.symptoms.registry import symptom_type
from trtbisect.errors import BadInput
from trtbisect.failure import Verdict, saved_log
from trtbisect.graph.io.model_file import COPY_NAME, ModelFile, read_model
from trtbisect.store.findings import Fault, Findings
from trtbisect.store.paths import MINIMAL, ORIGINAL_LOG, WORK, folder_of, whole_log
from trtbisect.store.run import RunStore
from trtbisect.store.state import BEST, COMPARISON, DISCOVERY, FURTHER, REOPENED

_NOT_THE_SAME = Fault(
    kind="unknown",
    headline="The result is not confirmed",
    reason="An earlier trtbisect made the minimal model, whose log shows another failure than the full one.",
    advice="Do not file it yet. Resume the run.",
)


def read_logs_again(store: RunStore) -> None:
    """Safe to do twice."""
    findings = {failure: found for failure in store.failures() if (found := store.findings(failure))}
    paths = [store.folder / WORK / COPY_NAME, *(Path(found.original.path) for found in findings.values())]
    whole = next(filter(None, map(_model_at, paths)), None)
    names = whole.names if whole else frozenset()
    _renew_baselines(store, names)
    for key, comparison in store.each(COMPARISON).items():
        if comparison.verdict == Verdict.REPRODUCED:  # Its log was not kept.
            store.forget(key)
    for failure, found in findings.items():
        minimal = _model_at(folder_of(store.folder, failure) / MINIMAL)
        if minimal and not found.original.producer:
            found.original.producer = minimal.producer
        known = {*names, *(minimal.names if minimal else ()), *(place.original for place in found.places)}
        if not _renew_goal(found, folder_of(store.folder, failure), known):
            store.retract_matches(failure)
            store.forget(BEST.of(failure))
            store.forget(FINISHED)
            store.set(
                REOPENED, f"{_NOT_THE_SAME.reason} It is reduced again. Do not file the earlier bundle."
            )
            found.fault, found.outcome = _NOT_THE_SAME, "interrupted"
        found.words = symptom_type(found.goal).words
        store.save_findings(found, failure)


def _renew_baselines(store: RunStore, names: frozenset[str]) -> None:
    """Verdicts are filed under their criterion, so those of one that changes are left behind."""
    for key, seen in store.each(DISCOVERY).items():
        if seen.found and (store.folder / ORIGINAL_LOG).exists():
            seen.found.goal = saved_log.failure_in(store.folder / ORIGINAL_LOG, seen.found.goal, names)
            store.set(key, seen)
    further_logs = [folder_of(store.folder, failure) / ORIGINAL_LOG for failure in store.failures()[1:]]
    for key, seen in store.each(FURTHER).items():
        if seen.found and saved_log.comes_from_the_log(goal := seen.found.goal):
            logs = [store.folder / whole_log(key.name.split("/")[1]), *further_logs]
            if not any(saved_log.shows(log, goal, names) for log in logs):
                store.forget(key)


def _renew_goal(found: Findings, folder: Path, names: set[str]) -> bool:
    """Whether the minimal model has the failure of the whole."""
    if not saved_log.comes_from_the_log(found.goal):
        return True
    text = found.goal.signature.text
    found.goal = saved_log.failure_in(folder / ORIGINAL_LOG, found.goal, names)
    if found.minimal.is_original:
        return True
    if not (found.minimal.log and saved_log.shows(folder / found.minimal.log, found.goal, names)):
        return False
    # The reports quote the minimal model's own message, in its own names.
    found.goal = replace(found.goal, signature=replace(found.goal.signature, text=text))
    return True


def _model_at(path: Path) -> ModelFile | None:
    with suppress(BadInput):
        return read_model(path)
    return None
