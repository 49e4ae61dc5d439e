"""One run, from a checked plan to its reports."""

import asyncio
import math
from dataclasses import replace

from trtbisect.bisect.accuracy.referee import Referee
from trtbisect.bisect.accuracy.reference_model import ReferenceModel
from trtbisect.bisect.analysis.ablation import ablate
from trtbisect.bisect.analysis.all_failures import AllFailures
from trtbisect.bisect.analysis.compare_targets import compare
from trtbisect.bisect.analysis.default_sizes import try_other_sizes
from trtbisect.bisect.config.plan import Plan, digest_of
from trtbisect.bisect.context import Context
from trtbisect.bisect.oracle.baseline import Baseline, establish_baseline
from trtbisect.bisect.oracle.pool import Pool
from trtbisect.bisect.oracle.runner import Runner
from trtbisect.bisect.oracle.testcase import Candidate, OriginalCase, TestCase
from trtbisect.bisect.oracle.timeouts import Timeouts
from trtbisect.bisect.progress import Progress
from trtbisect.bisect.reducer.best import BestSoFar
from trtbisect.bisect.reducer.reduction import Reduction
from trtbisect.bisect.rundir.fingerprint import adopt_conditions, announce_changes, conditions_of
from trtbisect.bisect.rundir.recorder import Recorder
from trtbisect.bisect.start.spelling import spelled_for
from trtbisect.errors import BadInput
from trtbisect.files import remove
from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.feeds import feed_values
from trtbisect.graph.inference.observer import Observer, Validation
from trtbisect.graph.inference.protocol import ValueOrigin
from trtbisect.graph.io.model_file import COPY_NAME
from trtbisect.graph.precision.randomness import random_results, with_noise_as_inputs
from trtbisect.graph.precision.ranges import overflowing
from trtbisect.graph.proto.formats import Precision
from trtbisect.store.findings import Outcome, Platform
from trtbisect.store.paths import ORIGINAL_LOG, SCRATCH_PREFIX, WORK
from trtbisect.store.run import RunStore
from trtbisect.targets.builders.function import is_function

_OBSERVING_SHARE = 0.25
"""Of the budget."""


class Run:
    def __init__(self, plan: Plan, store: RunStore, progress: Progress) -> None:
        self.reductions: list[Reduction] = []
        self._unobserved: tuple[Context, Baseline] | None = None
        """Set once the model has shown its failure, though there may be no reduction yet."""
        self._plan, self._store, self._progress = plan, store, progress
        self._found_all = False
        self._fits: Graph | None = None
        self._observing_seconds = (plan.settings.budget or math.inf) * _OBSERVING_SHARE
        self._work = store.folder / WORK
        self._pool = Pool(plan.settings.jobs, progress.notice)
        self._observer = Observer(self._work, keep_large=plan.reads_values)
        self._reference_observer = Observer(self._work / "reference", keep_large=True)
        if plan.settings.accuracy:
            self._observer.precision = Precision.of(plan.flags)
            self._reference_observer.precision = Precision()
            self._observing_seconds = math.inf  # Synthetic values would be no reference.

    async def work(self) -> None:
        """May be cancelled at any point."""
        context, baseline = await self._begin()
        reduction = Reduction(context, 1, context.original, baseline)
        await self._process(reduction)
        if self._plan.settings.all:
            await AllFailures(reduction, self._process).run()
            self._found_all = True
        if self._plan.settings.workaround:
            await self._work_around(reduction)

    async def _work_around(self, first: Reduction) -> None:
        # These load every rewrite rule, which other runs need not wait for.
        from trtbisect.bisect.accuracy.fixes import mend
        from trtbisect.bisect.workaround.given_sizes import deliver_sizes
        from trtbisect.bisect.workaround.run import find_workaround

        if self._fits and await deliver_sizes(first, self._fits):
            return
        if referee := first.context.runner.referee:
            await mend(first.context, self.reductions, referee)
        else:
            await find_workaround(first.context, self.reductions)
        if not (first.recorder.findings.workaround or first.recorder.findings.split):
            await first.check_target()

    async def _process(self, reduction: Reduction) -> None:
        self.reductions.append(reduction)
        await reduction.run()
        recorder = reduction.recorder
        if (
            recorder.number == 1
            and not reduction.criterion.compares_outputs
            and (sizes := await try_other_sizes(reduction))
        ):
            recorder.blame_sizes(sizes.note, sizes.fault)
            self._fits = sizes.fits if sizes.fault else None
        async for result, passing in ablate(reduction):
            recorder.add("matters", result).update(passing=recorder.findings.passing or passing).save()
        async for row in compare(reduction):
            recorder.add("compared", row).save()

    def record(self, outcome: Outcome) -> None:
        """Close the findings of each failure that was seen, however far the work on it has come."""
        if self._unobserved and not self.reductions:
            context, baseline = self._unobserved
            BestSoFar(context, Recorder(context, 1, baseline.goal, persist=True), context.original).close(
                outcome
            )
        if outcome == "budget" and self.reductions and (missed := self._unfinished()):
            self.reductions[0].recorder.note(
                f"The budget ended before {missed} had finished. Resume the run for that."
            )
        for reduction in self.reductions:
            # The first report also speaks for the run, which may have had more to do.
            is_done = not reduction.searching and reduction.recorder.number > 1
            reduction.files.close("reduced" if is_done else outcome)

    def _unfinished(self) -> str:
        """The options that were given and have not been carried out."""
        settings, findings = self._plan.settings, self.reductions[0].recorder.findings
        compared = {row.target for row in findings.compared}
        missed = [f"--compare-on {name}" for name in settings.compare_on if name not in compared]
        missed += ["--all"] * (settings.all and not self._found_all) + ["--workaround"] * settings.workaround
        return " and ".join(missed)

    async def close(self) -> None:
        self._observer.close()
        self._reference_observer.close()
        await asyncio.gather(*(target.close() for target in (*self._plan.targets, *self._plan.compare_on)))
        self._clear_scratch()

    async def _begin(self) -> tuple[Context, Baseline]:
        plan, store, progress = self._plan, self._store, self._progress
        self._work.mkdir(exist_ok=True)
        self._clear_scratch()
        progress.step_began("connect")
        await self._pool.open(plan.targets, ())
        flags = await spelled_for([each.target for each in self._pool.members], plan.flags, progress.notice)
        if flags != plan.flags:
            plan = self._plan = replace(plan, flags=flags)
        plan.model.copy_to(self._work)
        original = plan.starting_graph(self._observer)
        conditions = conditions_of(plan, self._pool.members[0].environment)
        timeouts, digest = Timeouts(plan.settings.timeout), digest_of([conditions, plan.identity])
        runner = Runner(store, self._pool, progress, timeouts, digest)
        runner.names, runner.share_timing_cache = _names_in(original), plan.settings.share_timing_cache
        announce_changes(store, conditions, progress.notice)
        progress.step_began("original")
        first: TestCase = OriginalCase(plan, original)
        if plan.settings.accuracy:
            original, first = await self._prepare_accuracy(runner, original)
        # Observing takes seconds of this machine, and the first build minutes of another.
        observing = asyncio.create_task(asyncio.to_thread(self._observe, original))
        try:
            baseline = await establish_baseline(
                runner, first, plan.settings, progress, store.folder / ORIGINAL_LOG
            )
            adopt_conditions(store, conditions)
            context = Context(plan, store, runner, progress, original, self._platform(), Validation())
            self._unobserved = context, baseline
            progress.failure_found(baseline.goal, plan.model.nodes)
            progress.step_began("observe")
            validation = await observing
        finally:
            observing.cancel()
        if not baseline.goal.kind.takes_a_timeout:
            runner.timeouts.ended(plan.model.nodes, baseline.seconds, built=False)
        if baseline.difference and runner.referee:
            runner.referee.whole_difference = baseline.difference
            suspects = await asyncio.to_thread(overflowing, original)
            baseline = baseline.model_copy(update={"hints": tuple((node.id,) for node in suspects)})
        original = await self._with_logged_types(original, baseline)
        return replace(context, original=original, validation=validation), baseline

    async def _prepare_accuracy(self, runner: Runner, original: Graph) -> tuple[Graph, TestCase]:
        """The graph to compare, and the case to build first: the user's own, unless it draws noise."""
        plan = self._plan
        graph = await asyncio.to_thread(with_noise_as_inputs, original)
        if graph is not original:
            self._progress.notice(
                "Random operators become inputs, so that the engine and the reference share their noise."
            )
        if not set(graph.outputs) - random_results(graph):
            raise BadInput(
                "every output depends on a random operator that no input can replace, so --accuracy has "
                "nothing to compare. Export the model with its noise as an input."
            )
        reference = ReferenceModel(plan.reference, self._reference_observer) if plan.reference else None
        runner.referee = Referee(graph, plan.settings.tolerance, reference)
        return graph, OriginalCase(plan, graph) if graph is original else Candidate(plan, graph)

    async def _with_logged_types(self, original: Graph, baseline: Baseline) -> Graph:
        """Observe again, if TensorRT's log may know the tensors whose types we could only guess."""
        if not baseline.tensors or all(
            fact.quality != ValueOrigin.GUESSED for fact in original.observe().values()
        ):
            return original
        self._observer.learn_logged(baseline.tensors)
        unobserved = replace(original)  # A copy has none of the cached facts.
        with self._observer.hurried(self._observing_seconds):
            await asyncio.to_thread(unobserved.observe)
        return unobserved

    def _observe(self, original: Graph) -> Validation:
        """Gather the facts, and return the second opinion on the user's own file."""
        path, values = self._work / COPY_NAME, feed_values(self._plan.model.proto, self._plan.feeds)
        with self._observer.hurried(self._observing_seconds):
            original.observe()
            verdict, error, _ = self._observer.run(path, values)
        return Validation(self._observer.check(path), verdict, error)

    def _platform(self) -> Platform:
        members = self._pool.members
        environment = members[0].environment
        check = None if is_function(self._plan.settings.check) else self._plan.settings.check
        return Platform(
            target=members[0].target.name,
            builder=environment.builder,
            tensorrt=environment.tensorrt,
            module=environment.module,
            check=check,
            check_folder=str(self._plan.settings.cwd) if check else None,
            details=dict(environment.details),
            private=sorted({text for member in members for text in member.environment.private}),
        )

    def _clear_scratch(self) -> None:
        for path in (*self._work.glob(f"{SCRATCH_PREFIX}*"), *self._work.glob("*.values")):
            remove(path)


def _names_in(graph: Graph) -> frozenset[str]:
    return frozenset((*graph.inputs, *graph.constants, *graph.producer, *(node.name for node in graph.nodes)))
