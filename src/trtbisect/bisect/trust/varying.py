"""Notices a message that holds a random word, such as a temporary name, and so never matches itself."""

from trtbisect.bisect.oracle.oracle import Answer, Oracle
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.testcase import Candidate
from trtbisect.bisect.trust.audit import STEP
from trtbisect.failure import Criterion, Verdict

_MOST_CHECKS = 3
"""Of near misses in one search. A word that varies shows in the first."""


class MessageVaries(Exception):
    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        """Without the words that vary."""


class VaryingWords:
    """A near miss may be a neighbouring bug. Only one model that logs it in two ways shows that it is not."""

    def __init__(self, oracle: Oracle, criterion: Criterion, *, shortcuts: bool) -> None:
        self._oracle, self._criterion, self._options = oracle, criterion, BuildOptions(STEP, shortcuts)
        self._checked: set[str] = set()

    async def see(self, candidate: Candidate, rejected: Answer) -> None:
        """Raises MessageVaries."""
        first = rejected.last.signature
        if rejected.last.verdict != Verdict.OTHER or first is None or len(self._checked) == _MOST_CHECKS:
            return
        if first.key in self._checked or not self._criterion.common_with(first):
            return
        self._checked.add(first.key)
        again = await self._oracle.attempt(candidate, self._options, rejected.tries)
        second = again.signature if again.verdict == Verdict.OTHER else None
        if second and second.key != first.key and (wider := self._criterion.common_with(first, second)):
            raise MessageVaries(wider)
