"""One way down from the whole model: searches and confirmations in turn, while every verdict holds."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from trtbisect.bisect.accuracy.referee import Demand
from trtbisect.bisect.context import Context
from trtbisect.bisect.oracle.oracle import Answer
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.oracle.testcase import Candidate, OriginalCase
from trtbisect.bisect.reducer.audit import Audit, FalseMatch
from trtbisect.bisect.reducer.best import is_confirmed
from trtbisect.bisect.reducer.confirmation import Confirmation
from trtbisect.bisect.reducer.experience import Experience
from trtbisect.bisect.reducer.looks import Look
from trtbisect.bisect.reducer.questions import Unions
from trtbisect.bisect.reducer.search import Economy, Search, SearchEvents
from trtbisect.bisect.reducer.statistics import Statistics
from trtbisect.bisect.reducer.varying import VaryingWords
from trtbisect.errors import TargetUnusable
from trtbisect.failure import Criterion
from trtbisect.graph.graph import Graph
from trtbisect.store.run import BuildRecord
from trtbisect.strategies.for_accuracy import node_phases, value_phases
from trtbisect.strategies.schedule import Phase, built_in_step

_REJECTIONS_BEFORE_DOUBT = 10
"""Enough for the hints, both halves and all quarters."""
_TRIES_OF_THE_ORIGINAL, _MOST_ERROR_LOST = 20, 4
_REBUILDS_IF_MISLED = 4


class NothingReproduces(Exception):
    """The first cuts have all been rejected."""


class TurnsOutFlaky(Exception):
    """The search has drawn its conclusions from single builds."""


class NeedsTheFile(Exception):
    """Only the user's own bytes fail."""


class Descent(SearchEvents):
    def __init__(
        self, context: Context, criterion: Criterion, confirmation: Confirmation, start: Graph
    ) -> None:
        self.start = self.best = start
        self.accepted: list[tuple[Graph, BuildRecord]] = []
        """Each best so far, with the build that showed the failure."""
        self._context, self._criterion, self._confirmation = context, criterion, confirmation
        self._oracle, self._files = confirmation.oracle, confirmation.files
        self._start_reproduces = start.edited  # A further failure was found in this very graph.
        self.unions: Unions = "untested"
        self.experience = Experience()
        """That of the latest search."""
        self._rejections, self._told_repeats = 0, 1
        self._traced: tuple[Graph, int] | None = None
        self._statistics = Statistics(context.store, self._files.recorder.number)
        self._audit = Audit(
            self._oracle, confirmation.witness, Candidate(context.plan, start), shortcuts=True
        )
        self._varying: VaryingWords

    async def run(self) -> None:
        try:
            if not await self._search_until_stable(shortcuts=True):
                if not self._start_reproduces:
                    await self._find_a_start()
                else:
                    self._files.recorder.note(
                        "A result did not hold up in whole builds, so the search took no shortcuts."
                    )
                self.best, self._traced = self.start, None
                if not await self._search_until_stable(shortcuts=False) and not self.best.edited:
                    await self._doubt_the_original()
        except NeedsTheFile:
            self._files.keep_original()

    async def _search_until_stable(self, *, shortcuts: bool) -> bool:
        """Search again whenever the failure turns out to be rarer than a rejection took it to be."""
        witness = self._confirmation.witness
        look = Look()
        while True:
            await self._search(shortcuts, look)
            if self._audit.has_rejected_in_haste:
                look = look.next(self.best.size)
                continue
            rebuilds = await self._confirmation.run(self.best, self._rebuilds)
            result = Candidate(self._context.plan, self.best)
            if not is_confirmed(rebuilds):
                await witness.require(result)
            if self.accepted and not rebuilds.hits:
                await self._audit.verify()
            elif self.accepted and rebuilds.hits < rebuilds.tries:
                await self._tell_from_noise(result, rebuilds)
            if not self._audit.has_rejected_in_haste:
                return is_confirmed(rebuilds)
            look = look.next(self.best.size)

    @property
    def _rebuilds(self) -> int:
        """A machine that has made one match up may make up a rebuild too."""
        return max(self._context.plan.schedule.rebuilds, _REBUILDS_IF_MISLED * self._files.was_misled)

    async def _tell_from_noise(self, result: Candidate, rebuilds: Answer) -> None:
        """Raises FalseMatch. One match in so many rebuilds is no more than a glitch would give."""
        witness, successes = self._confirmation.witness, self._audit.successes
        if not is_confirmed(rebuilds) or await witness.is_noisy(
            result, rebuilds, successes, len(self.accepted)
        ):
            self._context.store.retract([build.id for build in rebuilds.builds])
            raise FalseMatch(self.accepted[-1][1].id)

    def _tell_of_flakiness(self) -> None:
        if (repeats := self._oracle.flakiness.repeats) > self._told_repeats:
            self._told_repeats = repeats
            self._context.progress.notice(
                f"The failure is flaky: a successful build is now trusted after {repeats} in a row."
            )

    def _economy(self, shortcuts: bool, look: Look) -> Economy:
        plan = self._context.plan
        infers = shortcuts and not plan.schedule.exhaustive
        # A union that hangs costs a timeout for each halving. Files of values fit no union.
        # A flaky failure may have misled the search that turned them off.
        unions: Unions = "untested" if self.unions == "off" else self.unions
        if not infers or self._criterion.kind.takes_a_timeout or plan.reads_values:
            unions = "off"
        return Economy(shortcuts, infers, unions, look)

    async def _search(self, shortcuts: bool, look: Look) -> None:
        self._varying = VaryingWords(self._oracle, self._criterion, shortcuts=shortcuts)
        if self._traced:  # Only with the real values can further nodes be removed.
            self.best, count = self._traced
            del self.accepted[count:]
        while True:
            self._tell_of_flakiness()
            start, economy = Candidate(self._context.plan, self.best), self._economy(shortcuts, look)
            self._audit = self._audit.next(start, shortcuts=shortcuts)
            try:
                async for phases, demand in self._stages():
                    search = Search(self._oracle, Candidate(start.plan, self.best, demand), self, economy)
                    await search.follow(phases)
                    self.unions, self.experience = search.unions, search.experience
                await self._audit.conclude(self._criterion, self._rebuilds)
                return self._begin_again_if_flaky()
            except TurnsOutFlaky:
                continue
            except NothingReproduces:
                await self._find_a_start()

    async def _stages(self) -> AsyncIterator[tuple[Sequence[Phase], Demand | None]]:
        """A wrong output is traced to its cause with the real values. Only then are those simplified."""
        schedule, referee = self._context.plan.schedule, self._context.runner.referee
        if not (referee and self._criterion.compares_outputs):
            windows = [
                Phase((built_in_step("keep_window"),), repeat=True)
            ] * self._criterion.kind.takes_a_timeout
            yield (*windows, *schedule.phases), None
            return
        # A further failure, in a changed model, has no whole model to harm.
        yield node_phases(schedule), Demand(harms_the_model=referee.is_whole(self.start))
        self._confirmation.real, self._traced = self.best, (self.best, len(self.accepted))
        found = (
            self._context.store.difference(self.accepted[-1][1].id)
            if self.accepted
            else referee.whole_difference
        )
        if not await asyncio.to_thread(referee.blames_conversion):
            least = min((found and found.error) or 1, 1) / _MOST_ERROR_LOST
            yield (
                value_phases(schedule, private=self._files.recorder.findings.private),
                Demand(least_error=least),
            )

    def step_began(self, step: str) -> None:
        self._context.progress.step_began(step)

    def step_ended(self, step: str) -> None:
        self._statistics.save(step)

    def invalid(self, step: str, reason: str) -> None:
        self._statistics.invalid(step, reason)

    async def sampled(self, answer: Answer) -> None:
        await self._audit.sampled(answer)
        self._begin_again_if_flaky()

    def _begin_again_if_flaky(self) -> None:
        if self._told_repeats == 1 < self._oracle.flakiness.repeats:
            raise TurnsOutFlaky

    async def answered(self, step: str, candidate: Candidate, answer: Answer) -> None:
        if answer.reproduced:
            self._statistics.accepted(step, self.best, candidate.graph)
            self.best, self._start_reproduces = candidate.graph, True
            self.accepted.append((self.best, answer.last))
            self._files.improve(self.best, step, answer.last)
        else:
            await self._varying.see(candidate, answer)
            self._files.recorder.met(answer.last)
            self._rejections += 1
        await self._audit.see(candidate, answer)
        self._begin_again_if_flaky()
        if not self._start_reproduces and self._rejections >= _REJECTIONS_BEFORE_DOUBT:
            raise NothingReproduces

    async def _find_a_start(self) -> None:
        """Did saving the model anew lose the failure? Only now is that worth a full build."""
        self._start_reproduces = True
        plan, options = self._context.plan, BuildOptions("resaved")
        await self._confirmation.witness.require(Candidate(plan, self.start))
        as_written = plan.starting_graph(self.start.observer, as_written=True)
        for graph in (self.start, replace(as_written, suspects=self.start.suspects)):
            answer = await self._oracle.test(case := Candidate(plan, graph), options, at_least=3)
            self._oracle.learn(answer)
            if answer.reproduced:
                self.start = self.best = graph
                return
            await VaryingWords(self._oracle, self._criterion, shortcuts=False).see(case, answer)
        await self._doubt_the_original()

    async def _doubt_the_original(self) -> None:
        """The whole model has not failed when saved anew. Return only if the user's own file is flaky."""
        original, options = OriginalCase(self._context.plan, self.start), BuildOptions("resaved")
        answer = await self._oracle.sample(original, options, 3)
        if answer.hits == answer.tries:
            raise NeedsTheFile
        if not answer.hits:
            answer = await self._oracle.test(original, options, at_least=_TRIES_OF_THE_ORIGINAL)
        if not answer.hits:
            self._context.store.forget_baseline()
            raise TargetUnusable(
                f"the model failed once, and not again in {answer.tries} builds, so the machine may "
                "have had a glitch. If you have seen it fail more than once, run again with --patience 1h."
            )
        self._oracle.learn(answer)
