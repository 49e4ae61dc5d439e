"""From the user's question to the answer in the reports."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbisect.bisect.releases import offers
from trtbisect.bisect.releases.run_folder import NoFullModel, run_at
from trtbisect.bisect.releases.subject import Subject, subject_in
from trtbisect.bisect.releases.survey import Survey
from trtbisect.errors import BadInput
from trtbisect.store.findings import Words
from trtbisect.store.paths import WORK
from trtbisect.store.releases import History
from trtbisect.store.run import scratch_store
from trtbisect.targets.builders.check import CheckBuilder
from trtbisect.text import clipped, counted


@dataclass(frozen=True)
class Question:
    path: Path
    package: str | None = None
    targets: Sequence[str] = ()
    check: str | None = None
    plugins: Sequence[str] = ()
    timeout: float | None = None


@dataclass(frozen=True)
class Result:
    words: Words
    history: History
    is_recorded: bool
    """The reports of the run now hold it."""
    moved_aside: dict[Path, Path]


def find_releases(question: Question, say: Callable[[str], None]) -> Result:
    check, plugins, timeout = question.check, question.plugins, question.timeout
    if check is not None:
        CheckBuilder(check, Path.cwd())  # Refuses a command without {model}, before any install.
    with (
        run_at(question.path) as run,
        subject_in(question.path, check, plugins, timeout) as subject,
        scratch_store() as store,
    ):
        say(f"Looking for: {clipped(subject.symptom.goal.signature.text, 300)}")
        if subject.origin.used_check and not check:
            say("It was found with a command, which is not run: give yours with --check to build that way.")
        offered = asyncio.run(_offers(question, subject, run.findings.platform.target if run else "", say))
        full, unconfirmed = None, "a bundle does not hold it"
        try:
            if run:
                full, unconfirmed = run.full_model(subject, store.folder / WORK, check, plugins, timeout), ""
        except NoFullModel as reason:
            unconfirmed = str(reason)
        survey = Survey(subject, full, offered, check, store, say)
        history = asyncio.run(survey.run()).model_copy(update={"unconfirmed": unconfirmed})
        is_recorded = False
        # What was tried in vain must not take the place of an earlier answer.
        if run and (history.failing or (history.decided and not run.findings.releases)):
            run.record(history, survey.met)
            is_recorded = True
        return Result(
            subject.symptom.words, history, is_recorded, run.store.files.take_moved_aside() if run else {}
        )


async def _offers(
    question: Question, subject: Subject, found_with: str, say: Callable[[str], None]
) -> list[offers.Offer]:
    if question.targets:
        return await offers.of_targets(question.targets, subject.origin, say)
    if subject.needs_trtexec and not question.check:
        raise BadInput(
            "this failure shows only when the engine runs, and a wheel has no trtexec to run it."
            " Name machines or containers with --target, or give a command that runs it with --check."
        )
    package = offers.own_package(subject.origin, found_with) if question.package is None else question.package
    flags = () if question.check else subject.reproducer.case.on_disk.flags
    offered = await offers.of_package(package, flags, say)
    say(f"{package} has {counted(len(offered), 'release')}, up to {offered[-1].tensorrt}.")
    return offered
