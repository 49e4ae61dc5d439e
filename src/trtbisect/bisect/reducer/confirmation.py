"""Saves a result, and rebuilds it from those very files, on a target that has just been seen to work."""

import asyncio
import math

from trtbisect.bisect.accuracy.findings import describe, write_expected
from trtbisect.bisect.context import Context
from trtbisect.bisect.oracle.oracle import Answer, Oracle, all_of
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.oracle.testcase import Candidate
from trtbisect.bisect.oracle.witness import Witness
from trtbisect.bisect.reducer.anonymise import ANONYMOUS_LOG, Anonymiser, NeedsTheUsers, secrets_of
from trtbisect.bisect.reducer.best import BestSoFar, is_confirmed
from trtbisect.bisect.reducer.operations import operations_of
from trtbisect.failure import Verdict
from trtbisect.graph.graph import Graph
from trtbisect.graph.soundness import validate_fairly
from trtbisect.store.findings import Fault
from trtbisect.store.paths import EXPECTED, MINIMAL_LOG
from trtbisect.store.run import BuildRecord

_FLAKY_REBUILDS, _REBUILDS_FOR_A_HIT = 20, 8
_ANY_MODEL = Fault(
    kind="flags",
    headline="The flags cause it, whatever the model",
    reason="An unrelated model of one node fails in the same way with these flags. Other builds succeed.",
    advice="Check the flags against this target. If they are right, file it with NVIDIA.",
)


class Confirmation:
    def __init__(self, context: Context, oracle: Oracle, files: BestSoFar) -> None:
        self.oracle, self.files, self.witness = oracle, files, Witness(oracle)
        self.graph: Graph | None = None
        """What was last saved: the graph that was given, or with `--private` its anonymous twin."""
        self.real: Graph | None = None
        """For a wrong output: the nodes of the result, with the values of the user's model."""
        self._context, self._recorder = context, files.recorder

    async def run(self, graph: Graph, rebuilds: int, *, measure: bool = True) -> Answer:
        """With `measure`, a flaky failure is rebuilt often enough to give its rate."""
        plan, oracle, recorder = self._context.plan, self.oracle, self._recorder
        self.graph, withheld, secrets = await self._anonymised(graph)
        saved = self.files.settle(self.graph, withheld)
        validation = await asyncio.to_thread(validate_fairly, self.graph, plan.has_real_inputs)
        operations = await asyncio.to_thread(operations_of, self.graph)
        recorder.update_minimal(validity=recorder.validity(validation), operations=operations)
        self._context.progress.step_began("confirm")
        log = MINIMAL_LOG if secrets is None else ANONYMOUS_LOG
        options = BuildOptions("confirm", log=self.files.folder / log, log_if=Verdict.REPRODUCED)
        # A success between the match that accepted a result and its rebuilds: no one bad spell explains both.
        if not oracle.cached(saved, options):
            await self.witness.require(Candidate(plan, self.graph))
            self._context.store.set(f"any model/{saved.key}", self.witness.blames_flags)
        recorder.update(fault=_ANY_MODEL if self._context.store.get(f"any model/{saved.key}") else None)
        answer = Answer(saved.key, [])
        width = 1 if plan.settings.check else oracle.width  # A check may write beside its {model}.
        ready: list[BuildRecord] = []
        while (missing := (self._needed(answer, rebuilds) if measure else rebuilds) - len(answer.builds)) > 0:
            numbers = range(answer.tries, answer.tries + min(missing, width))
            ready = ready or await all_of(oracle.attempt(saved, options, number) for number in numbers)
            answer.builds.append(ready.pop(0))
            kept = log if (self.files.folder / log).exists() else None
            recorder.update_minimal(hits=answer.hits, tries=answer.tries, log=kept)
            if answer.reproduced:
                recorder.ends_as(answer.last)
                self._record_timeout(answer.last)
                await self._record_accuracy(self.graph, answer)
                if secrets is not None:
                    recorder.publish(self.graph, secrets)
        if is_confirmed(answer):
            oracle.learn(answer)
        recorder.save()
        return answer

    def _needed(self, answer: Answer, rebuilds: int) -> int:
        repeats = self.oracle.flakiness.repeats
        if answer.hits == answer.tries and repeats == 1:
            return rebuilds
        if answer.hits == 1:
            return 2 * max(_FLAKY_REBUILDS, repeats)
        return _FLAKY_REBUILDS if answer.hits else max(_REBUILDS_FOR_A_HIT, 2 * repeats)

    async def _anonymised(self, graph: Graph) -> tuple[Graph, str | None, list[str] | None]:
        """With `--private`, the anonymous twin and the user's secrets, or else why there is none."""
        if not self._recorder.findings.private:
            return graph, None, None
        plan = self._context.plan
        self._context.progress.step_began("anonymise")
        try:
            return (
                await Anonymiser(plan, self.oracle, graph).run(),
                None,
                await asyncio.to_thread(secrets_of, plan),
            )
        except NeedsTheUsers as needs:
            return graph, str(needs), None

    async def _record_accuracy(self, graph: Graph, rebuilds: Answer) -> None:
        context, recorder, referee = self._context, self._recorder, self._context.runner.referee
        if rebuilds.hits > 1 or not referee or not (found := context.store.difference(rebuilds.last.id)):
            return
        if await asyncio.to_thread(write_expected, referee, graph, self.files.folder / EXPECTED):
            recorder.update_minimal(files=[*recorder.findings.minimal.files, EXPECTED])
        # What the real values are is as private as they are.
        real = None if recorder.findings.private else self.real
        accuracy, fault = await asyncio.to_thread(describe, referee, graph, found, real, context.plan)
        recorder.update(accuracy=accuracy, fault=recorder.findings.fault or fault)

    def _record_timeout(self, hit: BuildRecord) -> None:
        """`repro.sh` must wait as long as the build that confirmed a hang did."""
        if not hit.timed_out:
            return
        timeouts, given = self._context.runner.timeouts, self._recorder.findings.minimal.timeout
        if given and hit.seconds > given * 1.1 + 0.5:  # Stopping a build takes a moment too.
            self._recorder.update_minimal(timeout=math.ceil(hit.seconds))
        if timeouts.is_tight(hit.seconds):
            self._recorder.note(
                "Healthy builds took over half the time after which this one was stopped, so it may only be "
                "slow. Run again with a longer timeout."
            )
