"""One failure, from the whole model to a reproducer. Where a verdict proves false, it goes back."""

from dataclasses import replace

from trtbisect.bisect.context import Context
from trtbisect.bisect.oracle.baseline import Baseline
from trtbisect.bisect.oracle.oracle import Oracle
from trtbisect.bisect.oracle.runner import TargetWentBad
from trtbisect.bisect.oracle.testcase import Candidate
from trtbisect.bisect.reducer.audit import FalseMatch
from trtbisect.bisect.reducer.best import BestSoFar
from trtbisect.bisect.reducer.confirmation import Confirmation
from trtbisect.bisect.reducer.descent import Descent
from trtbisect.bisect.reducer.experience import Experience
from trtbisect.bisect.reducer.varying import MessageVaries
from trtbisect.bisect.rundir.recorder import Recorder
from trtbisect.errors import TargetAway
from trtbisect.graph.graph import Graph

_MOST_RESTARTS = 12


class Reduction:
    """Without `persist` it serves another search, and leaves no files."""

    def __init__(
        self, context: Context, number: int, start: Graph, baseline: Baseline, *, persist: bool = True
    ) -> None:
        self.context, self.criterion, self._baseline = context, baseline.goal, baseline
        self.start = replace(start, suspects=baseline.hints, inherited_info=start.observe())
        self.recorder = Recorder(context, number, self.criterion, persist=persist)
        self.files = BestSoFar(context, self.recorder, self.start)
        self.searching = True
        self._begin()

    def _begin(self) -> None:
        """As a resumed run would: the verdicts that still hold are in the cache, and cost no build."""
        self.oracle = Oracle(self.context.runner, self.criterion, self.recorder.number)
        self.oracle.flakiness.record("first", 1, self._baseline.tries)
        self._confirmation = Confirmation(self.context, self.oracle, self.files)
        self._descent = Descent(self.context, self.criterion, self._confirmation, self.start)

    @property
    def best(self) -> Graph:
        return self._descent.best

    @property
    def minimal(self) -> Graph:
        """What `minimal.onnx` was last rebuilt as: the best, or with `--private` its anonymous twin."""
        return self._confirmation.graph or self.best

    @property
    def has_gained(self) -> bool:
        return bool(self._descent.accepted)

    @property
    def trusts_unions(self) -> bool:
        """The failure has been seen to survive in a union of graphs, and they do not affect each other."""
        return self._descent.unions == "on"

    @property
    def experience(self) -> Experience:
        return self._descent.experience

    @property
    def seconds(self) -> float:
        """What the latest build that reproduced took."""
        return self._descent.accepted[-1][1].seconds if self.has_gained else self._baseline.seconds

    async def run(self) -> None:
        for _ in range(_MOST_RESTARTS):
            try:
                await self._descent.run()
                break
            except FalseMatch as false:
                self.context.store.retract_matches_around(false.build)
                self.context.progress.notice(
                    "A candidate failed once and not again, so the search goes back."
                )
                self._go_back()
            except TargetWentBad as error:
                result = Candidate(self.context.plan, self.best)
                self._go_back()
                self.recorder.update(fails_on_anything=not error.has_built)
                self.context.progress.notice(f"{error.member.target.name} has gone bad, and is tried again.")
                await self._confirmation.witness.recover(error, result)
                self.recorder.update(fails_on_anything=False)
            except MessageVaries as varies:
                self.criterion = varies.criterion
                self.recorder.update(goal=self.criterion, other_failures=[])
                self.recorder.note("A part of the message differs from build to build, and is not compared.")
            self._begin()
        else:
            self.context.store.forget_baseline()  # The original's failure may have been the machine's too.
            raise TargetAway(
                "the target keeps showing this failure on models that do not have it. Check its cooling, its "
                "power and what else runs on it, then resume the run."
            )
        self.searching = False
        self.recorder.update_minimal(searched=True)

    async def last_check(self) -> None:
        """For a search that was cut short: rebuild the best once, or else the one before it."""
        accepted = self._descent.accepted
        try:
            while accepted and not (await self._confirmation.run(accepted[-1][0], 1, measure=False)).hits:
                if self.oracle.flakiness.repeats > 1:
                    return
                accepted.pop()
                self._go_back()
        except TargetWentBad:
            self._go_back()
            raise

    async def check_target(self) -> None:
        """Raise TargetWentBad, unless the verdicts since the last successful build can be trusted."""
        await self._confirmation.witness.require(Candidate(self.context.plan, self.best))

    def _go_back(self) -> None:
        """Put the last best whose match still stands in `minimal.onnx`."""
        graph, build = self.start, None
        for each in self._descent.accepted:
            if self.context.store.is_retracted(each[1].id):
                break
            graph, build = each
        self.recorder.update(other_failures=[])
        self.files.rewind(graph, build)
