"""What to build next. It knows only verdicts, by the index of each release from oldest to newest."""

from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

from trtbisect.failure import Verdict
from trtbisect.store.releases import Trial

Verdicts = Mapping[int, Verdict]
_STEPS_FROM_AN_END = 3
"""After so many releases in a row that cannot be used, all beyond them are taken to be alike."""
_MOST_IN_THE_DARK = 8
"""Releases to try in search of any that fails, if the run's own is not among them."""


class Step(NamedTuple):
    release: int
    """Its index."""
    is_full_model: bool


def next_step(count: int, own: int | None, trials: Mapping[int, Trial], *, has_full: bool) -> Step | None:
    """A doubt about the reproducer is settled before it can steer the search, and a boundary at the end."""
    seen = {index: trial.verdict for index, trial in trials.items()}

    def unconfirmed(indices: list[int]) -> Iterator[Step]:
        return (Step(index, True) for index in indices if has_full and trials[index].full_model is None)

    untried = (Step(index, False) for index in _wishes(count, own, seen) if index not in seen)
    # The full model may build on the newest release where the reproducer does not, which is worth knowing.
    final = [index for pair in _boundaries(seen) for index in pair]
    final += [index for index in _decided(seen)[-1:] if index != own]
    return next(chain(unconfirmed(_doubts(own, trials, seen)), untried, unconfirmed(final)), None)


def _doubts(own: int | None, trials: Mapping[int, Trial], seen: Verdicts) -> list[int]:
    """Where the reproducer may mislead: everywhere, once the full model has overruled it."""
    decided = _decided(seen)[::-1]
    if any(trial.verdict is not trial.reproducer for trial in trials.values()):
        return decided
    ends = [index for index in decided[:1] + decided[-1:] if seen[index] is Verdict.OTHER]
    return ends + [index for index in decided if index == own and seen[index] is not Verdict.REPRODUCED]


def _boundaries(seen: Verdicts) -> list[tuple[int, int]]:
    """The neighbours, of those with a verdict, between which the answer changes. The newest come first."""
    failing = [index for index in seen if seen[index] is Verdict.REPRODUCED]

    def matters(old: int, new: int) -> bool:
        if Verdict.REPRODUCED in (seen[old], seen[new]):
            return seen[old] is not seen[new]
        is_after = bool(failing) and old > max(failing)
        return is_after and (seen[old], seen[new]) == (Verdict.OTHER, Verdict.BUILT)

    return [pair for pair in pairwise(_decided(seen)) if matters(*pair)][::-1]


def _wishes(count: int, own: int | None, seen: Verdicts) -> Iterator[int]:
    """The newest, the run's own and the oldest, and then the middle of each gap that hides a boundary."""
    indices = range(count)
    yield from indices[-1:]
    if own is not None:
        yield own
    yield from _last_usable(indices[::-1], seen)
    if own is not None and Verdict.REPRODUCED not in seen.values():
        if seen[own] is not Verdict.INCONCLUSIVE:
            return  # The failure needs something that is not here, so no other release can tell more.
        yield from indices[max(own - 1, 0) : own + 2]
    yield from _last_usable(indices, seen)
    if Verdict.REPRODUCED not in seen.values() and len(seen) < _MOST_IN_THE_DARK:
        gaps = (indices[old:new] for old, new in pairwise(sorted(seen)))
        yield from _middle(max(gaps, key=len, default=indices), seen)
    for old, new in _boundaries(seen):
        yield from _middle(indices[old:new], seen)


def _last_usable(from_end: range, seen: Verdicts) -> Iterator[int]:
    """Towards the outermost release that gives a verdict."""
    decided = _decided(seen)
    reach = next((steps for steps, index in enumerate(from_end) if index in decided), len(from_end))
    beyond = from_end[:reach]
    yield from beyond[:_STEPS_FROM_AN_END] if decided else beyond
    if beyond:
        nearest_skipped = max(steps for steps, index in enumerate(beyond) if index in seen)
        yield from _middle(beyond[nearest_skipped:], seen)


def _middle(indices: range, seen: Verdicts) -> list[int]:
    untried = [index for index in indices if index not in seen]
    return untried[len(untried) // 2 :][:1]


def _decided(seen: Verdicts) -> list[int]:
    return sorted(index for index in seen if seen[index] is not Verdict.INCONCLUSIVE)
