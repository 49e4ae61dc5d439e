"""Checks the best so far during a search: was its one match a glitch, or is the failure flaky?"""

from collections import deque
from typing import NoReturn

from trtbisect.bisect.oracle.oracle import Answer, Oracle
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.oracle.testcase import Candidate
from trtbisect.bisect.oracle.witness import Witness
from trtbisect.failure import Criterion, Verdict

_AUDIT_BUILDS = 4
"""With the first build and the last, a failure that shows half the time gets past these once in 64 runs."""
_REMEMBERED_SUCCESSES = 64
_MISSES_BEFORE_DOUBT, _FEW_NODES = 10, 4
"""After a false match nothing reproduces. With only a few nodes left, the search soon ends anyway."""
_HITS_IF_FLAKY, _TRIES_FOR_A_HIT, _MOST_TRIES = 3, 8, 20


class FalseMatch(Exception):
    """A candidate was accepted, and does not have the failure."""

    def __init__(self, build: int) -> None:
        self.build = build


class Audit:
    def __init__(self, oracle: Oracle, witness: Witness, start: Candidate, *, shortcuts: bool) -> None:
        self.successes = 0
        """Builds that have succeeded since the best was accepted."""
        self._fewest_repeats = oracle.flakiness.repeats
        """The least that any rejection has rested on."""
        self._oracle, self._witness, self._options = oracle, witness, BuildOptions("audit", shortcuts)
        self._best, self._start_nodes = start, start.nodes
        self._accepted: Answer | None = None
        self._misses: int | None = None
        """Builds since the best was accepted. None once it has been seen to fail again."""
        self._built: deque[frozenset[str]] = deque(maxlen=_REMEMBERED_SUCCESSES)
        self._doubt = self._sampled = False
        self._samples = 0
        """Builds that were bound to reproduce unless the failure is flaky."""

    def next(self, start: Candidate, *, shortcuts: bool) -> "Audit":
        """For a further search. If that goes on from this one's best, it can still disown it."""
        audit = Audit(self._oracle, self._witness, start, shortcuts=shortcuts)
        if start.graph is self._best.graph and audit._options == self._options:
            audit._best, audit._accepted = self._best, self._accepted
        return audit

    @property
    def has_rejected_in_haste(self) -> bool:
        return self._fewest_repeats < self._oracle.flakiness.repeats

    async def see(self, candidate: Candidate, answer: Answer) -> None:
        graph = candidate.graph
        nodes = frozenset(graph.node_ids) if graph.inherited_info is not None else None
        if answer.reproduced:
            self._best, self._accepted, self._misses = candidate, answer, 0
            self.successes = 0
            self._oracle.learn(answer)
            # A part of a model that built has failed: either the bug is subtle, or it is flaky.
            self._doubt |= nodes is not None and any(nodes < built for built in self._built)
            if self._doubt and candidate.nodes <= self._start_nodes / 8:
                await self._sample(_AUDIT_BUILDS)
            return
        self.successes += sum(build.verdict == Verdict.BUILT for build in answer.builds)
        if answer.verdict != Verdict.INCONCLUSIVE:
            self._fewest_repeats = min(self._fewest_repeats, answer.tries)
        if nodes and answer.verdict == Verdict.BUILT:
            self._built.append(nodes)
        if self._misses is not None and self._best.nodes > _FEW_NODES:
            self._misses += answer.tries
            if self._misses >= max(_MISSES_BEFORE_DOUBT, 3 * self._oracle.flakiness.repeats):
                await self.verify()

    async def sampled(self, answer: Answer) -> None:
        """The best has been built again in a union, or a member of a union that reproduced the failure."""
        if answer.reproduced:
            self._misses, self._samples = None, self._samples + 1
            self._oracle.learn(answer)
        else:
            await self._sample(_AUDIT_BUILDS // 2)

    async def conclude(self, criterion: Criterion, rebuilds: int) -> None:
        """Make sure that the result and the rejections can be trusted. It is about to be rebuilt this often.

        One node rests on no rejection, and a hang costs too much to sample without cause.
        """
        if self._best.nodes > 1 and (self._doubt or not criterion.kind.takes_a_timeout):
            await self._sample(_AUDIT_BUILDS + 1 - rebuilds - self._samples)
        if self._misses is not None and rebuilds < 3 and not criterion.names_a_cause:
            await self.verify(1 if criterion.kind.takes_a_timeout else 3 - rebuilds)

    async def _sample(self, count: int) -> None:
        if count > 0 and not self._sampled and self._oracle.flakiness.repeats == 1:
            self._sampled = True
            await self.verify(count)

    async def verify(self, count: int = 1) -> None:
        """Build the best so many more times, and after a miss until it is clear why. Raises FalseMatch."""
        oracle, first = self._oracle, self._accepted.tries if self._accepted else 1
        answer = await oracle.sample(self._best, self._options, first + count)
        again, repeats = Answer(answer.key, answer.builds[first:]), oracle.flakiness.repeats
        if self._accepted and again.hits < again.tries:
            if any(build.verdict == Verdict.OTHER for build in again.builds):
                await self._witness.require(self._best)
            while again.hits < (_HITS_IF_FLAKY if repeats == 1 else 1):
                if len(again.builds) >= max(repeats, _MOST_TRIES if again.hits else _TRIES_FOR_A_HIT):
                    self._disown(self._accepted, again)
                again.builds.append(await oracle.attempt(self._best, self._options, first + again.tries))
            if self._witness.may_be_noise(again):
                self._disown(self._accepted, again)
        self._misses, self._samples = None, self._samples + count
        oracle.learn(Answer(answer.key, [*answer.builds[:first], *again.builds]))

    def _disown(self, accepted: Answer, again: Answer) -> NoReturn:
        self._oracle.runner.store.retract([b.id for b in again.builds if b.verdict != Verdict.BUILT])
        raise FalseMatch(accepted.last.id)
