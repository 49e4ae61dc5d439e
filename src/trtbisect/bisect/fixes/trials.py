"""A changed copy of the whole model: compared with the original, saved as the user gets it, and built."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from trtbisect.bisect.context import Context
from trtbisect.bisect.fixes.equivalence import UNCHANGED, Equality, Unequal, compare_graphs
from trtbisect.bisect.fixes.fix import Change
from trtbisect.bisect.fixes.messages import STEP, brief, ending_of, whole_model_with
from trtbisect.bisect.reducer.result import Reduction
from trtbisect.bisect.testcase import SavedCase
from trtbisect.bisect.whole.build import WholeBuild
from trtbisect.bisect.whole.known_failures import KnownFailures, home
from trtbisect.files import remove
from trtbisect.graph.graph import Graph
from trtbisect.graph.rewrites.signature_edits import with_users_names
from trtbisect.store.paths import WORKAROUND, WORKAROUND_FILES


@dataclass(frozen=True)
class Trial:
    changes: tuple[Change, ...]
    """All that were made to the original."""
    equality: Equality
    saved: SavedCase
    whole: WholeBuild


@dataclass(frozen=True)
class Trials:
    """The latest trial's files lie in `scratch`, as they would in the run's folder."""

    context: Context
    known: KnownFailures
    original: Graph
    scratch: Path
    tried: Callable[[str], None]
    """Takes a sentence on a fix that did not work."""
    _equalities: "WeakKeyDictionary[Graph, Equality]" = field(default_factory=WeakKeyDictionary)

    async def attempt(
        self, graph: Graph, earlier: Sequence[Change], new: Sequence[Change], equality: Equality | None = None
    ) -> Trial | None:
        """The trial of a changed graph, if it builds or shows a failure. Otherwise `tried` hears why not.

        Give `equality` for changes that are not to be compared with the original.
        """
        self.context.progress.step_began(STEP)
        equality = equality or await asyncio.to_thread(self.compare, graph, earlier, new)
        if equality is None:
            return None
        trial = await self.build(graph, (*earlier, *new), equality)
        if trial.whole.builds or trial.whole.found:
            return trial
        self.tried(f"{whole_model_with(new)} {ending_of(trial.whole.build)}")
        return None

    def compare(self, graph: Graph, earlier: Sequence[Change], new: Sequence[Change]) -> Equality | None:
        """None if the graph is not equal to the original, as `tried` then hears. Slow: it runs both."""
        if graph.model is self.original.model:
            return UNCHANGED
        try:
            if (error := graph.check()) and not self.original.check():
                raise Unequal(f"the ONNX checker rejects it: {brief(error)}")
            if graph not in self._equalities:
                edges = [name for change in (*earlier, *new) for name in change.edges]
                self._equalities[graph] = compare_graphs(self.original, graph, edges)
        except Unequal as error:
            self.tried(f"{whole_model_with(new)} is not equal to the original: {error}")
            return None
        return self._equalities[graph]

    async def build(self, graph: Graph, changes: Sequence[Change], equality: Equality) -> Trial:
        remove(self.scratch)
        saved = await asyncio.to_thread(self.save, graph, Path(WORKAROUND), Path(WORKAROUND_FILES))
        return Trial(tuple(changes), equality, saved, await self.known.build(graph, STEP, saved))

    def save(self, graph: Graph, name: Path, companions: Path) -> SavedCase:
        """`companions` is the folder for the files that its flags read."""
        named = with_users_names(graph)
        return SavedCase.at(self.scratch / name, self.context.plan, named, self.scratch / companions)

    async def failure_of(self, whole: WholeBuild, dealt_with: Collection[Reduction]) -> Reduction:
        """A known failure if the graph has its nodes and it was not dealt with, else a new one."""
        assert whole.found
        for known in self.known.like(whole):
            if known not in dealt_with and home(known, whole.graph):
                return known
        self.context.progress.notice(f"Next in the way: {brief(whole.found.goal.signature.text)}")
        self.known.reductions.append(new := await self.known.reduce(whole))
        return new
