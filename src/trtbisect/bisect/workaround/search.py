"""Applies fixes to the whole model, one failure after another, until it builds."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trtbisect.bisect.context import Context
from trtbisect.bisect.reducer.reduction import Reduction
from trtbisect.bisect.workaround.candidates import FixCandidate, FixCandidates
from trtbisect.bisect.workaround.equivalence import Equality, Unequal
from trtbisect.bisect.workaround.fix import Change
from trtbisect.bisect.workaround.known_failures import KnownFailures, home
from trtbisect.bisect.workaround.legaliser import Legaliser, refused_nodes
from trtbisect.bisect.workaround.messages import STEP, brief, ending_of, listed, operators
from trtbisect.bisect.workaround.trials import Trial, Trials
from trtbisect.failure import Criterion
from trtbisect.graph.graph import Graph
from trtbisect.store.paths import ORIGINAL_LOG
from trtbisect.text import counted

MOST_WHOLE_BUILDS = 24
MOST_ROUNDS = 24
"""Of the legaliser. They are counted apart, since a build that the parser ends is quick."""


@dataclass(frozen=True)
class Impasse:
    """How far the search got: a graph with some changes, and its failure that nothing fixes."""

    graph: Graph
    changes: tuple[Change, ...]
    failure: Reduction


@dataclass
class WorkaroundSearch:
    _context: Context
    _failures: KnownFailures
    _tried: Callable[[str], None]
    _trials: Trials
    impasse: Impasse | None = None
    _builds: int = 0
    _rounds: int = 0

    async def run(self) -> Trial | None:
        graph, first = self._failures.original, self._failures.first
        if first.criterion.kind.in_parser:
            log = self._context.store.folder / ORIGINAL_LOG
            refused = await asyncio.to_thread(refused_nodes, graph, log, first.start.suspects)
            if trial := await self._legalise(graph, (), first.criterion, refused):
                fixed = trial if trial.full.builds else await self._fix_next(trial)
                if fixed or not self._is_stuck_at(trial.changes):
                    return fixed
        return await self._fix(graph, (), first)

    async def _go_on(self, trial: Trial) -> Trial | None:
        """From a trial that shows a further failure."""
        assert trial.full.found
        goal, done = trial.full.found.goal, len(trial.changes)
        if goal.kind.in_parser:
            refused = await asyncio.to_thread(self._refused_in, trial)
            if further := await self._legalise(trial.full.graph, trial.changes, goal, refused):
                fixed = further if further.full.builds else await self._fix_next(further)
                if fixed or not self._is_stuck_at(further.changes[done:]):
                    return fixed
        return await self._fix_next(trial)

    async def _fix_next(self, trial: Trial) -> Trial | None:
        return await self._fix(trial.full.graph, trial.changes, await self._further(trial))

    async def _further(self, trial: Trial) -> Reduction:
        return await self._failures.shown_by(trial.full, [c.failure for c in trial.changes if c.failure])

    def _refused_in(self, trial: Trial) -> set[str]:
        found, log = trial.full.found, self._context.store.folder / (trial.full.build.log or "")
        return (
            refused_nodes(trial.full.graph, log, found.hints)
            if found and found.goal.kind.in_parser
            else set()
        )

    async def _legalise(
        self, graph: Graph, changes: tuple[Change, ...], goal: Criterion, refused: set[str]
    ) -> Trial | None:
        """Rewrite what the parser refuses, for as long as it names nodes for which there is a rule."""
        trial, equalities = None, list[Equality]()

        def is_equal(changed: Graph, more: Sequence[Change]) -> bool:
            try:
                equalities.append(self._trials.check(changed, (*changes, *more)))
            except Unequal as error:
                self._tried(f"{_subject(more)} is not equal to the original: {error}")
                return False
            return True

        legaliser = Legaliser(
            self._context.plan.schedule.rules,
            is_equal,
            lambda rule, error: self._tried(f"With {rule.change}: {error}."),
        )
        while refused and self._rounds < MOST_ROUNDS:
            self._context.progress.step_began(STEP)
            changed, more = await asyncio.to_thread(legaliser.round, graph, refused)
            if not more:
                break
            self._rounds += 1
            built = await self._trials.build(
                changed, (*changes, *self._attributed(more)), equalities[-1], self._failures.repeats
            )
            if built.full.builds:
                return built
            if not built.full.found:
                self._tried(f"{_subject(more)} {ending_of(built.full.build)}")
                break
            still = await asyncio.to_thread(self._refused_in, built)
            if useless := [c for c in more if _shows(built, goal) and _left_refused(c, changed, still)]:
                self._tried(f"{_subject(useless)} fails as before.")
                for change in useless:
                    legaliser.ban(change)
            else:
                trial, graph, changes, goal, refused = (
                    built,
                    changed,
                    built.changes,
                    built.full.found.goal,
                    still,
                )
        return trial

    def _attributed(self, changes: Sequence[Change]) -> list[Change]:
        """Those at the first failure's nodes deal with it, so a later one of its kind is reduced anew."""
        first = self._failures.first
        return [
            replace(c, failure=first) if home(first, c.before).intersection(c.nodes) else c for c in changes
        ]

    async def _fix(self, graph: Graph, changes: tuple[Change, ...], failure: Reduction) -> Trial | None:
        looked_behind, postponed = False, None
        async for candidate in FixCandidates(self._context, failure, graph, self._tried):
            if self._builds == MOST_WHOLE_BUILDS:
                self._tried(
                    f"The search stopped after {MOST_WHOLE_BUILDS} changed copies of the whole model."
                )
                break
            trial = await self._try_scopes(graph, changes, failure, candidate)
            if trial is None:
                continue
            if trial.full.builds:
                return trial
            if _shows(trial, failure.criterion):
                # It may be another failure with the same signature, as all crashes are. One look tells.
                if looked_behind or not (candidate.is_proven and candidate.fix.matches):
                    continue
                if failure.criterion.kind.takes_a_timeout:  # It costs many timeouts, so other fixes go first.
                    postponed = postponed or trial
                    continue
                looked_behind, fixed = True, await self._fix_behind(trial)
            else:
                fixed = await self._go_on(trial)
            if fixed or not self._is_stuck_at(trial.changes[-1:]):
                return fixed  # No other fix for this failure would help with one that lies elsewhere.
        if postponed:
            fixed = await self._fix_behind(postponed)
            if fixed or not self._is_stuck_at(postponed.changes[-1:]):
                return fixed
        self._tried(
            f"No flag or rewrite fixes {operators(failure.best)}: {brief(failure.criterion.signature.text)}"
        )
        self.impasse = Impasse(graph, changes, failure)
        return None

    async def _fix_behind(self, trial: Trial) -> Trial | None:
        """From a trial that fails as before: go on only if the failure is now somewhere else."""
        graph, further = trial.full.graph, await self._further(trial)
        if _is_at(trial.changes[-1:], further, graph):
            self.impasse = Impasse(graph, trial.changes, further)
            return None
        return await self._fix(graph, trial.changes, further)

    def _is_stuck_at(self, changes: Sequence[Change]) -> bool:
        assert self.impasse
        return _is_at(changes, self.impasse.failure, self.impasse.graph)

    async def _try_scopes(
        self, graph: Graph, changes: tuple[Change, ...], failure: Reduction, candidate: FixCandidate
    ) -> Trial | None:
        """The first trial that is rid of the failure, or else the first that was built."""
        first = None
        for nodes in candidate.scopes:
            trial = await self._try(
                (*changes, Change(candidate.fix, graph, nodes, failure)), failure.criterion
            )
            if trial and not _shows(trial, failure.criterion):
                return trial
            first = first or trial
        return first

    async def _try(self, changes: tuple[Change, ...], goal: Criterion) -> Trial | None:
        last = changes[-1]
        if self._builds == MOST_WHOLE_BUILDS or any(_repeats(last, change) for change in changes[:-1]):
            return None
        self._context.progress.step_began(STEP)
        graph = await asyncio.to_thread(last.fix.apply, last.before, last.nodes)
        if graph is None:
            return None
        try:
            equality = await asyncio.to_thread(self._trials.check, graph, changes)
        except Unequal as error:
            self._tried(f"{_subject([last])} is not equal to the original: {error}")
            return None
        self._builds += 1
        trial = await self._trials.build(graph, changes, equality, self._failures.repeats)
        if trial.full.builds:
            return trial
        if _shows(trial, goal):
            self._tried(f"{_subject([last])} fails as before.")
        elif not trial.full.found:
            self._tried(f"{_subject([last])} {ending_of(trial.full.build)}")
            return None
        return trial


def _subject(changes: Sequence[Change]) -> str:
    each = (c.fix.change + (f" at {counted(len(c.nodes), 'node')}" if c.nodes else "") for c in changes)
    return f"With {listed(each)}, the whole model"


def _shows(trial: Trial, goal: Criterion) -> bool:
    found = trial.full.found
    return found is not None and goal.is_shown_by(found.goal)


def _left_refused(change: Change, graph: Graph, refused: set[str]) -> bool:
    """Whether the parser now refuses the change's own copy of a node."""
    return any(graph.producer[node].op in _operators(change) and change.made(node) for node in refused)


def _repeats(change: Change, earlier: Change) -> bool:
    """Whether it would redo an earlier change that another has since undone, and so go round in circles."""
    if change.fix.change != earlier.fix.change or not (change.fix.rule and change.nodes):
        return False
    return set(change.nodes) <= set(earlier.nodes) and _operators(change) <= _operators(earlier)


def _operators(change: Change) -> set[str]:
    return {change.before.producer[node].op for node in change.nodes}


def _is_at(changes: Sequence[Change], failure: Reduction, graph: Graph) -> bool:
    """Whether one of these changes may have caused a failure, or left it standing."""
    nodes = home(failure, graph)
    return not nodes or any(not change.nodes or any(map(change.made, nodes)) for change in changes)
