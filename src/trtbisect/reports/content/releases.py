"""Which release broke it and which one fixes it, in words and as JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from trtbisect.failure import Verdict
from trtbisect.reports.content import jetpack
from trtbisect.store.findings import Words
from trtbisect.store.releases import History, Trial, numbers_of

_MOST_NAMED = 6
_DOES = {
    Verdict.REPRODUCED: "shows the failure",
    Verdict.OTHER: "fails in another way",
    Verdict.INCONCLUSIVE: "gives no verdict",
}


@dataclass(frozen=True)
class Answer:
    headline: str
    remarks: list[str]
    """What limits the headline, or follows from it."""
    latest: str
    """The reply to "Have you tried the latest release?"."""
    is_fixed: bool
    """An upgrade is all that the user needs."""


def what_it_does(verdict: Verdict, words: Words) -> str:
    """Completes "the model ..."."""
    return words.succeeds if verdict is Verdict.BUILT else _DOES[verdict]


def answer_of(history: History, words: Words) -> Answer:
    told = _Story(history, words)
    return Answer(" ".join(told.headline()), list(told.remarks()), told.latest(), told.is_fixed)


def as_data(history: History | None) -> dict[str, Any]:
    """The keys that report.json and `releases --json` share."""
    history = history or History()
    bad, fixed = history.first_bad, history.fixed_in
    return {
        "releases": [
            {"tensorrt": trial.tensorrt, "verdict": trial.verdict.value} | trial.model_dump(mode="json")
            for trial in history.trials
        ],
        "first_bad": bad.tensorrt if bad else None,
        "fixed_in": fixed.tensorrt if fixed else None,
    }


def published(history: History, *, private: bool) -> History:
    """Without targets, and what installers and connections said. Under `--private`, with no text but ours."""
    public = history.model_copy(deep=True)
    for trial in public.trials:
        trial.target = ""
        if private or trial.skipped:
            trial.note = trial.skipped
        if private:
            trial.tensorrt = _dotted(numbers_of(trial.tensorrt))
    return public


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


class _Story:
    def __init__(self, history: History, words: Words) -> None:
        self._does = {verdict: what_it_does(verdict, words) for verdict in Verdict}
        self._history, self._works = history, self._does[Verdict.BUILT]
        self._known = {numbers_of(each) for each in (*history.untried, *(t.tensorrt for t in history.trials))}

    @property
    def is_fixed(self) -> bool:
        fixed = self._history.fixed_in
        return bool(fixed and fixed.full_model is not Verdict.OTHER)

    def headline(self) -> Iterator[str]:
        history, name = self._history, self._name
        if not history.decided:
            yield "No release could be tried."
            return
        if not history.failing:
            yield f"The failure did not show on {self._list(history.decided)}, so nothing is known of a fix."
            return
        good, bad, fixed, newest = history.last_good, history.first_bad, history.fixed_in, history.decided[-1]
        if good and bad:
            yield f"{self._works.capitalize()} on {name(good)}, fails since {name(bad)}: a regression."
        elif not fixed:
            is_newest = newest.verdict is Verdict.REPRODUCED
            which = "the newest" if len(history.decided) > 1 else "the only"
            ending = f", {which} release with a verdict." if is_newest else "."
            yield f"Fails on {self._list(history.failing)}{ending}"
        if fixed and self.is_fixed:
            yield f"Fixed in {name(fixed)}: upgrade, there is nothing to file."
        elif fixed:
            yield f"The reproducer is fixed in {name(fixed)}, but there the full model fails in another way."
        elif newest.verdict is Verdict.OTHER:
            yield f"The newest release with a verdict, {name(newest)}, fails in another way."
        elif bad and newest is not bad:
            yield f"It still fails on {name(newest)}."

    def remarks(self) -> Iterator[str]:
        history, name = self._history, self._name
        yield from self._on_jetpack()
        yield from self._on_full_model()
        yield from self._on_gaps()
        for reason in dict.fromkeys(trial.skipped for trial in history.trials if trial.skipped):
            skipped = (trial for trial in history.trials if trial.skipped == reason)
            yield f"Skipped {self._list(skipped)}, because {reason}."
        if history.fixed_in and history.decided[-1].verdict is Verdict.OTHER:
            yield f"The newest release with a verdict, {name(history.decided[-1])}, fails in another way."
        if history.other_hardware and history.failing:
            yield "These releases were not all tried on the hardware of the run. Check the answer there."
        elif history.other_hardware and history.decided:
            yield "The failure may need the hardware of the run. Name such machines with --target."

    def latest(self) -> str:
        if not self._history.decided:
            return "no other release could be tried."
        newest = self._history.decided[-1]
        return f"the newest tried is {newest.tensorrt}, where the model {self._does[newest.verdict]}."

    def _on_jetpack(self) -> Iterator[str]:
        history, fixed = self._history, self._history.fixed_in
        if not (fixed and history.jetson and history.product == "TensorRT"):
            return
        board = f"{history.jetson}{' with DLA' if history.uses_dla else ''}"
        needed = f"{self._name(fixed)} or later"
        if first := jetpack.first_with(fixed.tensorrt, history.jetson, dla=history.uses_dla):
            yield (
                f"For {board}, JetPack {first.version} is the first known to have {needed}:"
                f" it has TensorRT {first.tensorrt}."
            )
        else:
            yield f"No JetPack for {board} is known to have {needed}, so you may need a workaround."

    def _on_full_model(self) -> Iterator[str]:
        history, does = self._history, self._does
        pairs = dict.fromkeys((each.reproducer, each.full_model) for each in history.trials if each.disagrees)
        for small, full in pairs:
            assert full
            where = [each for each in history.trials if (each.reproducer, each.full_model) == (small, full)]
            yield (
                f"On {self._list(where)} the two disagree: the reproducer {does[small]},"
                f" but the full model {does[full]}."
            )
        ends = [
            history.last_good,
            history.first_bad,
            history.fixed_in and history.failing[-1],
            history.fixed_in,
        ]
        boundary = [trial for trial in ends if trial]
        if boundary and history.unconfirmed:
            yield f"The boundary was not confirmed with the full model, because {history.unconfirmed}."
        elif unknown := [trial for trial in boundary if trial.full_model in (None, Verdict.INCONCLUSIVE)]:
            yield f"The full model gave no verdict on {self._list(unknown)}, so that is not confirmed."
        elif boundary and not any(trial.disagrees for trial in boundary):
            yield f"The full model agrees on {self._list(boundary)}."

    def _on_gaps(self) -> Iterator[str]:
        history, failing = self._history, self._history.failing
        if not failing:
            return
        older = history.trials[: history.trials.index(failing[0])]
        if not history.first_bad and (hidden := [each for each in older if each.verdict is Verdict.OTHER]):
            yield f"It is not known when this began: on {self._list(hidden)} the model fails in another way."
        between = self._between(failing[0], failing[-1])
        if gone := [trial for trial in between if trial.verdict is Verdict.BUILT]:
            yield f"The failure came back: the model {self._works} on {self._list(gone)}, but not later."
        for old, new in ((history.last_good, history.first_bad), (failing[-1], history.fixed_in)):
            if old and new and (unclear := self._between(old, new)):
                yield (
                    f"The change may have come before {self._name(new)}: neither the failure nor a success"
                    f" was seen on {self._list(unclear)}."
                )
        if history.untried:
            total = len(history.untried) + len(history.trials)
            yield (
                f"{len(history.untried)} of {total} releases {'was' if len(history.untried) == 1 else 'were'}"
                " not tried, and a bug can go and come back."
            )

    def _between(self, old: Trial, new: Trial) -> list[Trial]:
        low, high = numbers_of(old.tensorrt), numbers_of(new.tensorrt)
        return [trial for trial in self._history.trials if low < numbers_of(trial.tensorrt) < high]

    def _name(self, trial: Trial) -> str:
        """As few numbers as tell it from the others: `10.7`, but `10.13.2`."""
        numbers = numbers_of(trial.tensorrt)
        others = self._known - {numbers}
        length = next((n for n in (2, 3) if all(other[:n] != numbers[:n] for other in others)), 4)
        return _dotted(numbers[:length]) or trial.target or "a target that did not answer"

    def _list(self, trials: Iterable[Trial]) -> str:
        *names, last = dict.fromkeys(map(self._name, trials))
        if len(names) > _MOST_NAMED:
            names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
        return f"{', '.join(names)} and {last}" if names else last
