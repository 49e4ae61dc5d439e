"""Follows a schedule: passes propose, delta debugging groups their edits, and the oracle decides."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from trtbisect.bisect.oracle.oracle import Answer, Oracle
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.oracle.testcase import Candidate
from trtbisect.bisect.reducer.experience import Experience
from trtbisect.bisect.reducer.looks import Look
from trtbisect.bisect.reducer.proposals import Note, stream_of
from trtbisect.bisect.reducer.questions import Question, State, Unions
from trtbisect.bisect.reducer.speculation import Position, Speculation
from trtbisect.failure import Verdict
from trtbisect.strategies.schedule import Phase


class SearchEvents:
    """All that a search tells of itself, in the order proposed. This class hears nothing."""

    def step_began(self, step: str) -> None: ...

    def step_ended(self, step: str) -> None: ...

    def invalid(self, step: str, reason: str) -> None:
        """A candidate was less valid than its parent, and so was not built."""

    async def answered(self, step: str, candidate: Candidate, answer: Answer) -> None:
        """A candidate that has reproduced the failure is now the best. One that has not may be a union."""

    async def sampled(self, answer: Answer) -> None:
        """What was built was bound to reproduce the failure, unless that is flaky."""


@dataclass(frozen=True)
class Economy:
    """The ways in which a search may save builds. None can make it accept what did not fail."""

    shortcuts: bool = False
    """In each build: see `BuildOptions`."""
    inference: bool = False
    unions: Unions = "off"
    look: Look = field(default_factory=Look)


class Search:
    """`best` only ever gets smaller, and each one has reproduced the failure."""

    def __init__(self, oracle: Oracle, start: Candidate, events: SearchEvents, economy: Economy) -> None:
        self.best = start
        self.unions, self.experience = economy.unions, Experience(bool(economy.look.stalled_at))
        self._oracle, self._events, self._economy = oracle, events, economy
        self._step: str | None = None

    async def follow(self, phases: Sequence[Phase]) -> None:
        stream = stream_of(phases, self.best)
        start = State(phases, self.best, stream, self._economy.inference, self.unions, self.experience)
        position = Position(start, threading.Lock())
        speculation = Speculation(self._ask, self._key, lambda: self._oracle.width)
        try:
            while (question := await position.question()).kind != "end":
                self._enter(question.proposals[0].step.name)
                answer = await speculation.answer(position)
                before, position = position.state, position.after(answer.verdict)
                self.best, self.unions = position.state.best, position.state.unions
                self.experience = position.state.experience
                await self._tell(
                    before, question, answer, is_settled=position.state.stream is not before.stream
                )
            self._pass(question.notes)
        finally:
            await speculation.close()
            self._enter(None)

    async def _tell(self, before: State, question: Question, answer: Answer, *, is_settled: bool) -> None:
        if before.is_a_sample(question, answer.verdict):
            await self._events.sampled(answer)
        if is_settled:
            self._pass((before.cleared or question).notes)
        if question.kind != "control" and (question.kind != "union" or answer.verdict == Verdict.BUILT):
            await self._events.answered(question.proposals[0].step.name, question.case, answer)

    def _pass(self, notes: Sequence[Note]) -> None:
        for step, invalid in notes:
            if invalid:
                self._events.invalid(step, invalid)
            self._events.step_ended(step)

    def _enter(self, step: str | None) -> None:
        if step != self._step:
            if self._step:
                self._events.step_ended(self._step)
            if step:
                self._events.step_began(step)
        self._step = step

    def _repeats(self, state: State, question: Question) -> int:
        return self._economy.look.repeats(state, question, self._oracle.flakiness.repeats)

    def _key(self, state: State, question: Question) -> Hashable:
        return question.case.key, self._repeats(state, question)

    async def _ask(self, state: State, question: Question) -> Answer:
        is_union = question.kind in ("union", "control")
        options = BuildOptions(question.proposals[0].step.name, self._economy.shortcuts, is_union=is_union)
        return await self._oracle.test(question.case, options, repeats=self._repeats(state, question))
