"""What a failure needs: the single changes with which its minimal model builds, and the nearest of them."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import ValueInfoProto

from trtbisect.bisect.oracle.oracle import all_of
from trtbisect.bisect.oracle.runner import BuildOptions
from trtbisect.bisect.oracle.testcase import Candidate, flags_for
from trtbisect.bisect.reducer.proposals import new_inputs, structure_of
from trtbisect.bisect.reducer.questions import fits_in_a_union, side_by_side
from trtbisect.bisect.reducer.reduction import Reduction
from trtbisect.failure import Verdict
from trtbisect.graph.edits.apply import apply_edits
from trtbisect.graph.graph import Graph
from trtbisect.graph.proto.external_data import save_whole
from trtbisect.graph.proto.values import Shape
from trtbisect.store.findings import AblationResult, Passing
from trtbisect.store.paths import PASSING, PASSING_LOG, SCRATCH_PREFIX
from trtbisect.store.run import BuildRecord
from trtbisect.strategies.ablations import ABLATIONS, Kind
from trtbisect.targets import flags as trtexec

STEP = "what_matters"
_MOST_TRIALS, _MOST_FLAKY_TRIALS, _MOST_HANGS = 12, 4, 2
_MOST_OF_A_KIND = {"size": 3, "attribute": 4}
_MOST_LOOKED_AT = 24
"""Of each kind, since finding that an ablation is invalid takes a run of ONNX Runtime."""


@dataclass(frozen=True, eq=False)
class _Trial:
    kind: Kind
    change: str
    graph: Graph


async def ablate(reduction: Reduction) -> AsyncIterator[tuple[AblationResult, Passing | None]]:
    """Each change that builds. The first that can be `passing.onnx` is written, with its log."""
    context, oracle, folder = reduction.context, reduction.oracle, reduction.files.folder
    (folder / PASSING).unlink(missing_ok=True)
    if not (context.plan.schedule.explain and reduction.recorder.findings.minimal.hits):
        return
    if (
        context.runner.referee
        and reduction.criterion.compares_outputs
        and await asyncio.to_thread(context.runner.referee.blames_conversion)
    ):
        return
    context.progress.step_began(STEP)
    most = _MOST_TRIALS if oracle.flakiness.repeats == 1 else _MOST_FLAKY_TRIALS
    trials = await asyncio.to_thread(_trials, reduction.minimal, most)
    if reduction.criterion.kind.takes_a_timeout:
        # Each miss costs a timeout, and the reduction has shown that flags and nodes are needed.
        trials.sort(key=lambda trial: trial.kind not in ("flag", "node"))
    hangs, together = 0, await _build_together(reduction, trials)
    builder = _Builder(reduction, [trial for trial in trials if trial not in together])
    for trial in trials:
        wanted = not (folder / PASSING).exists() and _can_be_passing(reduction, trial.graph)
        build = together.get(trial)
        if wanted or not build:
            build = await builder.build_of(trial, folder / PASSING_LOG if wanted else None)
        if _is_built(build):
            result = AblationResult(kind=trial.kind, change=trial.change, build=build.id)
            yield result, _save_passing(reduction, trial, build) if wanted else None
        if (hangs := hangs + build.timed_out) == _MOST_HANGS:
            break


class _Builder:
    """Builds a trial alone, and on idle slots those that come next."""

    def __init__(self, reduction: Reduction, alone: list[_Trial]) -> None:
        self._reduction, self._alone = reduction, alone
        self._builds: dict[_Trial, BuildRecord] = {}

    async def build_of(self, trial: _Trial, log: Path | None) -> BuildRecord:
        """`log` gets that of a build that succeeds."""
        if trial not in self._builds:
            waiting = (each for each in self._alone if each is not trial and each not in self._builds)
            ahead = list(islice(waiting, self._reduction.oracle.width - 1))
            builds = [self._build(trial, log), *(self._build(each, self._scratch(each)) for each in ahead)]
            self._builds.update(zip((trial, *ahead), await all_of(builds), strict=True))
        if log and self._scratch(trial).exists():
            log.parent.mkdir(exist_ok=True)
            self._scratch(trial).replace(log)
        return self._builds[trial]

    def _scratch(self, trial: _Trial) -> Path:
        key = Candidate(self._reduction.context.plan, trial.graph).key
        return trial.graph.observer.folder / f"{SCRATCH_PREFIX}{key}.log"

    async def _build(self, trial: _Trial, log: Path | None) -> BuildRecord:
        oracle, case = self._reduction.oracle, Candidate(self._reduction.context.plan, trial.graph)
        options = BuildOptions(STEP, log=log, log_if=Verdict.BUILT)
        # If it was in the union, the repeats of a flaky failure have gone there.
        repeats = 1 if trial not in self._alone or _was_rejected(self._reduction, case) else 0
        return (await oracle.test(case, options, repeats=repeats, any_failure=True)).last


async def _build_together(reduction: Reduction, trials: list[_Trial]) -> dict[_Trial, BuildRecord]:
    """The search has shown each node to be needed, so a union of the models without one should build."""
    may_spoil, minimal = reduction.experience.may_spoil, reduction.minimal
    trials = [t for t in trials if t.kind == "node" and not may_spoil(new_inputs(t.graph, minimal))]
    cases = [Candidate(reduction.context.plan, trial.graph) for trial in trials]
    if not (reduction.trusts_unions and len(cases) > 1 and fits_in_a_union(cases)):
        return {}
    options = BuildOptions(STEP, is_union=True)
    repeats = 1 if all(_was_rejected(reduction, case) for case in cases) else 0
    answer = await reduction.oracle.test(side_by_side(cases), options, repeats=repeats, any_failure=True)
    return dict.fromkeys(trials, answer.last) if _is_built(answer.last) else {}


def _was_rejected(reduction: Reduction, case: Candidate) -> bool:
    """The search has then given it all the repeats that a flaky failure calls for."""
    return not case.plan.reads_values and structure_of(case) in reduction.experience.rejected


def _is_built(build: BuildRecord) -> bool:
    return bool(build.judgement and build.verdict == Verdict.BUILT and build.judgement.complete)


def _trials(minimal: Graph, most: int) -> list[_Trial]:
    """The kinds take turns at the builds that there are. The smallest change comes first."""
    by_kind = [islice(_valid(minimal, kind), _MOST_OF_A_KIND.get(kind, most)) for kind in ABLATIONS]
    chosen = islice(filter(None, chain.from_iterable(zip_longest(*by_kind))), most)
    return sorted(chosen, key=lambda trial: list(ABLATIONS).index(trial.kind))


def _valid(minimal: Graph, kind: Kind) -> Iterator[_Trial]:
    seen = {_identity(minimal)}
    for change, edit in islice(ABLATIONS[kind](minimal), _MOST_LOOKED_AT):
        if (graph := apply_edits(minimal, [edit])) is None:
            continue
        identity = _identity(graph)
        # ONNX Runtime lacks many an FP16 kernel, which is no fault of the model's.
        is_unsupported = graph.validate().runtime == "unsupported" and not graph.check()
        if identity not in seen and (is_unsupported or not graph.validity_lost_from(minimal)):
            seen.add(identity)
            yield _Trial(kind, change, graph)


def _identity(graph: Graph) -> Hashable:
    return graph.content, graph.flags, tuple(feed.points for feed in graph.feeds.values())


def _can_be_passing(reduction: Reduction, graph: Graph) -> bool:
    """It must be valid, and content with the minimal model's files of input values."""
    if graph.check() or graph.validate().runtime == "rejects":
        return False
    return not reduction.context.plan.reads_values or _inputs_of(graph) == _inputs_of(reduction.minimal)


def _inputs_of(graph: Graph) -> list[tuple[ValueInfoProto, Shape]]:
    fed = (value for value in graph.model.graph.input if value.name in graph.feeds)
    return [(value, graph.feeds[value.name].shape) for value in fed]


def _save_passing(reduction: Reduction, trial: _Trial, build: BuildRecord) -> Passing:
    folder, graph = reduction.files.folder, trial.graph
    save_whole(graph.model, folder / PASSING, graph.observer.folder)
    with TemporaryDirectory(dir=graph.observer.folder) as scratch:
        # The files that its flags read have the same names as the minimal model's, which serve for both.
        in_scratch = flags_for(reduction.context.plan, graph, Path(scratch))
        flags = trtexec.portable(in_scratch, lambda name: name.removeprefix(f"{scratch}/"))
    return Passing(
        change=f"built {trial.change}: only the flags differ" if trial.kind == "flag" else trial.change,
        flags=flags,
        build=build.id,
        log=PASSING_LOG if (folder / PASSING_LOG).exists() else None,
    )
