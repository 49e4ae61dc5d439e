"""How often a candidate that builds is built again, for a flaky failure.

While the search gains, a wrong rejection only costs a detour. Where it stalls it looks again, at twice the
repeats each time. The earlier builds are in the cache, so all the rejections are topped up in turn.
"""

from dataclasses import dataclass

from trtbisect.bisect.reducer.questions import Question, State
from trtbisect.graph.graph import Size

_HASTY_REPEATS, _REPEATS_IF_LIKELY = 2, 3


@dataclass(frozen=True)
class Look:
    """One search's share of the repeats."""

    most_repeats: int = _HASTY_REPEATS
    stalled_at: Size | None = None
    """The smallest that an earlier look has come to."""

    def next(self, reached: Size) -> "Look":
        if self.stalled_at is None or reached < self.stalled_at:
            return Look(stalled_at=reached)
        return Look(2 * self.most_repeats, self.stalled_at)

    def repeats(self, state: State, question: Question, needed: int) -> int:
        """`needed` is what the failure's rate calls for."""
        if needed == 1:
            return 1
        if question.kind == "control":  # The rate is too high at first, as it is that of accepted candidates.
            return 2 * needed
        has_gained = self.stalled_at is None or state.best.graph.size < self.stalled_at
        least = _REPEATS_IF_LIKELY if question.chance >= 0.5 else _HASTY_REPEATS
        return min(needed, least if has_gained else max(least, self.most_repeats))
