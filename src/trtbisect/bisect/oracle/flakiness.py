"""The rules for flaky failures and noisy machines. Nothing here builds.

The model: each build of a test case that has the bug shows it with some chance, the *rate*, independently of
other builds. A test case without the bug never shows it, unless the machine itself is at fault.

- A *hit* is a build that shows the failure, and a *miss* one that does not. A *try* is either.
- One hit accepts a candidate. A miss proves less, so a candidate is rejected only after so many misses in a
  row, the *repeats*, that one with the bug would seldom give them. At a rate of 1, that is one.
- The rate is taken to be 1 until a test case that has hit also misses. An *audit* looks for that, by building
  the best model so far again.
- A *glitch* is a hit that the machine made up. Audits and the *rebuilds* of the result find those.
- *Noise* is glitches that keep coming, and so pass for a flaky failure. The *witness*, an unrelated model,
  tells the two apart: noise hits it too.

A wrong rejection only leaves the result larger, and a wrong acceptance makes it false. So rejections are made
in haste and topped up later, while the result must earn its trust in full. `trust/` carries these rules out.
"""

import math
from dataclasses import dataclass
from typing import Protocol

from trtbisect.graph.graph import Size


class Tally(Protocol):
    @property
    def hits(self) -> int: ...

    @property
    def tries(self) -> int: ...


# The rate

_WRONG_REJECTION = 0.01
"""The chance that we accept of taking a test case that has the bug for one that does not."""
_LOWEST_RATE = 0.02
"""Bounds the repeats at 228. A rarer failure cannot be reduced in a night."""
_ENOUGH_TRIES = 20
"""The rate changes as a model shrinks, so it is taken from only so many of the latest tries."""
_ENOUGH_HITS = 5
"""More tries count until they hold so many hits, since fewer give too rough a rate."""
_MOST_REPEATS_ELSEWHERE = 100
"""Bounds what a stranger's bundle, which states its own rate, can make us build."""


def repeats_for(rate: float) -> int:
    if rate >= 1:
        return 1
    return math.ceil(math.log(_WRONG_REJECTION) / math.log(1 - max(rate, _LOWEST_RATE)))


def repeats_after(tally: Tally) -> int:
    """For a failure of which no more is known than the tally of its rebuilds."""
    if tally.hits >= tally.tries:
        return 1
    rate = tally.hits / tally.tries if tally.hits else 1 / (tally.tries + 1)
    return min(repeats_for(rate), _MOST_REPEATS_ELSEWHERE)


class Flakiness:
    """The rate of one failure, from the latest test cases that are known to have it."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, int]] = {}

    def record(self, key: str, hits: int, tries: int) -> None:
        """All that is known of one test case. Telling it again changes nothing."""
        self._seen[key] = hits, tries

    @property
    def repeats(self) -> int:
        hits = tries = 0
        for more_hits, more_tries in reversed(self._seen.values()):
            hits, tries = hits + more_hits, tries + more_tries
            if tries >= _ENOUGH_TRIES and hits >= _ENOUGH_HITS:
                break
        return repeats_for(hits / tries) if tries else 1

    @property
    def is_flaky(self) -> bool:
        return self.repeats > 1


# The user's own model

PATIENCE_SECONDS = 120.0
"""For a model that has not failed yet, unless the user says. A person will wait that long for "it builds"."""
LEAST_FIRST_TRIES = 2
"""Even where one build outlasts the patience, since one miss says little."""
USUAL_FIRST_TRIES = repeats_for(0.2)
"""Finds a failure that shows once in five builds. A rarer one needs `--patience`."""
STEADY_MEASUREMENTS = 5
"""Engines that measure the very same so often are taken not to differ from build to build."""
TRIES_OF_THE_WHOLE = 3
"""Of the whole model, where its cuts do not fail. They are costly, and three tell steady from flaky."""
TRIES_BEFORE_GLITCH = 20
"""If the user's model then has not failed again, its one failure is put down to the machine."""


# Rejections in the search

_HASTY_REPEATS = 2
"""While the search gains, a wrong rejection only costs a detour, which is cheaper than full repeats."""
_HASTY_REPEATS_IF_LIKELY = 3
"""For a candidate that was more likely to fail than not, where a wrong rejection is likelier too."""


@dataclass(frozen=True)
class Round:
    """One search through the schedule. Where a round stalls, the next has twice the repeats.

    The earlier builds are in the cache, so all the rejections are topped up in turn.
    """

    most_repeats: int = _HASTY_REPEATS
    stalled_at: Size | None = None
    """The smallest that an earlier round has come to."""

    def next(self, reached: Size) -> "Round":
        if self.stalled_at is None or reached < self.stalled_at:
            return Round(stalled_at=reached)
        return Round(2 * self.most_repeats, self.stalled_at)

    def repeats(self, flakiness: Flakiness, best: Size, chance: float) -> int:
        """For a candidate that has this chance of having the bug."""
        least = _HASTY_REPEATS_IF_LIKELY if chance >= 0.5 else _HASTY_REPEATS
        has_gained = self.stalled_at is None or best < self.stalled_at
        return min(flakiness.repeats, least if has_gained else max(least, self.most_repeats))


def repeats_of_a_control(flakiness: Flakiness) -> int:
    """For a union that holds the best so far. A rate that comes from accepted candidates is too high."""
    return 2 * flakiness.repeats if flakiness.is_flaky else 1


# Audits

AUDIT_BUILDS = 4
"""With the first build and the last, a failure that shows half the time gets past these once in 64 runs."""
AUDIT_SHARE = 1 / 8
"""Of the starting model's nodes. An audit that can wait does so until builds are this cheap."""
FEW_NODES = 4
"""With no more left, the search soon ends and the result is rebuilt anyway."""
HITS_FOR_A_BARE_FAILURE = 3
"""For a failure that names no cause, such as a silent crash, since a glitch looks just the same."""
_MISSES_BEFORE_AUDIT = 10
"""After a glitch no candidate hits. A true best seldom sees so many misses in a row."""
_HITS_IF_FLAKY = 3
"""To believe, after a miss, that a failure is flaky. Two glitches in a row do happen in a bad spell."""
_TRIES_FOR_A_HIT = 8
"""A failure that shows half the time misses all of them once in 256."""
_TRIES_FOR_A_RATE = 20
"""They give a rate to about a tenth, which is what a report states."""


def misses_before_audit(flakiness: Flakiness) -> int:
    """At least as many as three candidates take."""
    return max(_MISSES_BEFORE_AUDIT, 3 * flakiness.repeats)


def audit_is_passed(audit: Tally, repeats: int) -> bool:
    """For an audit that has had a miss. `repeats` are those that were in force before it."""
    return audit.hits >= (_HITS_IF_FLAKY if repeats == 1 else 1)


def most_audit_builds(audit: Tally, repeats: int) -> int:
    """If it is not passed by then, the hit that accepted the model was a glitch."""
    return max(repeats, _TRIES_FOR_A_RATE if audit.hits else _TRIES_FOR_A_HIT)


# Rebuilds of the result

REBUILDS_IF_MISLED = 4
"""A machine that has made up one hit may make up a rebuild too, so the schedule's number is not enough."""
MOST_RESTARTS = 12
"""A machine that sends the search back more often will not give an answer tonight."""


def is_confirmed(rebuilds: Tally) -> bool:
    """One hit among misses may be a glitch."""
    return rebuilds.hits >= min(2, max(rebuilds.tries, 1))


def rebuilds_needed(rebuilds: Tally, planned: int, flakiness: Flakiness) -> int:
    """How many rebuilds to make in all, given those so far."""
    if rebuilds.hits == rebuilds.tries and not flakiness.is_flaky:
        return planned
    if rebuilds.hits == 0:
        return max(_TRIES_FOR_A_HIT, 2 * flakiness.repeats)
    if rebuilds.hits == 1:  # It takes a second hit to confirm it, which gets a generous chance.
        return 2 * max(_TRIES_FOR_A_RATE, flakiness.repeats)
    return _TRIES_FOR_A_RATE


# The witness

_UNSEEN_NOISE = 0.001
"""The chance that we accept of noise never hitting the witness. It would make the result false."""
_MOST_WITNESS_BUILDS = 200
"""Enough for a rate of 1 in 30. They are builds of one node."""
_CLEAR_OF_NOISE = 0.5
"""A machine that failed so often would not get through a search."""


def witness_builds(rebuilds: Tally, successes: int, gains: int) -> int:
    """How often the witness must build, to show that a flaky result's hits are no noise.

    The `successes` in a row with which the search ended count too. But a search ends where noise pauses, and
    it could have done so after any of its `gains`.
    """
    # A result that only noise reproduces has come this far by luck, which one hit fewer allows for.
    miss = 1 - (rebuilds.hits - 1) / rebuilds.tries
    alone = math.log(_UNSEEN_NOISE, miss)
    after_the_search = math.log(_UNSEEN_NOISE / gains, miss) - successes
    return max(0, math.ceil(min(alone, after_the_search, _MOST_WITNESS_BUILDS)))


def could_be_noise(tally: Tally) -> bool:
    """On a machine that has been seen to be noisy."""
    return tally.hits < _CLEAR_OF_NOISE * tally.tries
