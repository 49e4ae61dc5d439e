"""`--compare-on`: the verdict of other targets on a minimal model."""

from trtbisect.bisect.context import Context
from trtbisect.bisect.followups.other_target import STEP, build_on_target
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.reducer.result import Reduction
from trtbisect.bisect.rundir.recorder import Recorder
from trtbisect.bisect.testcase import Candidate, OriginalCase, SavedCase
from trtbisect.bisect.timeouts import LONGEST_BUILD_SECONDS
from trtbisect.failure import Verdict
from trtbisect.files import digest_of
from trtbisect.store.state import COMPARISON


async def compare(context: Context, reduction: Reduction, recorder: Recorder) -> None:
    """A resumed run tries again only the targets that gave no verdict."""
    plan, graph = context.plan, reduction.minimal
    case = Candidate(plan, graph) if graph.edited or plan.reads_values else OriginalCase(plan, graph)
    for target in plan.compare_on:
        context.progress.step_began(STEP)
        key = digest_of([reduction.oracle.key(case, BuildOptions(STEP)), target.name, target.flags])
        if (row := context.store.get(COMPARISON.of(key))) is None:
            with case.files() as files:
                row = await build_on_target(
                    target,
                    SavedCase(key, case.nodes, case.names, files, graph),
                    reduction.symptom,
                    context.store,
                    context.progress,
                    found_on=context.platform.tensorrt,
                    timeout=plan.settings.timeout or LONGEST_BUILD_SECONDS,
                    tries=reduction.repeats,
                    failure=recorder.number,
                )
            if row.verdict != Verdict.INCONCLUSIVE:
                context.store.set(COMPARISON.of(key), row)
        recorder.findings.compared.append(row)
        recorder.save()
