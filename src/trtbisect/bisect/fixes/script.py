"""Writes `workaround.py`, and checks it on the original."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trtbisect.bisect.fixes.equivalence import Unequal, compare_graphs
from trtbisect.bisect.fixes.fix import Change
from trtbisect.bisect.fixes.messages import brief, ending_of
from trtbisect.bisect.fixes.trials import Trial, Trials
from trtbisect.errors import BadInput
from trtbisect.graph.graph import Graph
from trtbisect.graph.io.model_file import COPY_NAME, read_model
from trtbisect.graph.load import load_graph
from trtbisect.graph.proto.external_data import extent_of, external_tensors, refer
from trtbisect.graph.proto.walk import rename_tensors
from trtbisect.graph.rewrites.script.likeness import computation_in
from trtbisect.graph.rewrites.script.linker import CannotLink
from trtbisect.graph.rewrites.script.places import describe_places
from trtbisect.graph.rewrites.script.write import Step, script_for
from trtbisect.store.paths import WORKAROUND_SCRIPT

_PATIENCE = 3600.0


class NoScript(Exception):
    """Its message says why, as the end of a sentence."""


async def write_script(trials: Trials, trial: Trial, model: Path) -> Path | None:
    """In scratch, for the trial's `model`. None if only flags changed. Raises NoScript."""
    context, script = trials.context, trials.scratch / WORKAROUND_SCRIPT
    steps = await asyncio.to_thread(_steps, trial.changes)
    if not steps:
        return None
    if trials.original is not context.original:
        steps.insert(0, Step("local functions written out", "functions_written_out"))
    try:
        script.write_text(await asyncio.to_thread(script_for, steps, trials.original), encoding="utf-8")
    except CannotLink as error:
        raise NoScript(f"{error}.") from None
    result = script.with_name("by-script.onnx")
    await _run(script, trials.original.observer.folder / COPY_NAME, result)
    if not await asyncio.to_thread(lambda: computation_in(result) == computation_in(model)):
        await _check_apart(trials, trial, result)
    return script


def _steps(changes: Sequence[Change]) -> list[Step]:
    steps = []
    for change in changes:
        fix, places = change.fix, []
        if how := fix.rule or fix.in_script:
            if fix.matches and not (fix.rule and fix.rule.everywhere):
                ops = {change.before.producer[node].op for node in change.nodes}
                possible = fix.matches(change.before, [n.id for n in change.before.nodes if n.op in ops])
                involved = [node.op for node in change.failure.best.nodes] if change.failure else []
                places = describe_places(
                    change.before, change.nodes, possible, involved if len(involved) > 1 else []
                )
            steps.append(Step(fix.change, how, places))
    return steps


async def _run(script: Path, source: Path, result: Path) -> None:
    pipes = {
        "stdin": asyncio.subprocess.DEVNULL,
        "stdout": asyncio.subprocess.DEVNULL,
        "stderr": asyncio.subprocess.PIPE,
    }
    process = await asyncio.create_subprocess_exec(sys.executable, script, source, result, **pipes)  # type: ignore[arg-type]
    try:
        _, errors = await asyncio.wait_for(process.communicate(), _PATIENCE)
    except asyncio.TimeoutError:
        raise NoScript("it did not end within an hour.") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        text = errors.decode(errors="replace").replace(str(source), "the model").strip()
        lines = [line for line in text.splitlines() if not line.startswith("Warning")] or ["it was killed."]
        raise NoScript(f"it fails on the original: {brief(lines[-1 if 'Traceback' in text else 0])}")


async def _check_apart(trials: Trials, trial: Trial, result: Path) -> None:
    """The script knows less of the model than a run does, and may write other nodes. Those must hold too."""
    try:
        graph = await asyncio.to_thread(_loaded, result, trial.whole.graph)
        equality = await asyncio.to_thread(compare_graphs, trial.whole.graph, graph, ())
    except (Unequal, BadInput) as error:
        raise NoScript(f"its model is not equal to the workaround: {error}") from None
    apart = replace(trials, scratch=trials.scratch / "by-script")
    if not (built := await apart.build(graph, (), equality)).whole.builds:
        raise NoScript(f"its model {ending_of(built.whole.build)}")


def _loaded(path: Path, like: Graph) -> Graph:
    """With the inputs and flags of another graph, and its names for the inputs and outputs."""
    model, folder = read_model(path).proto, path.parent.relative_to(like.observer.folder)
    for tensor in external_tensors(model):
        extent = extent_of(tensor)
        refer(
            tensor,
            extent._replace(
                location=f"{folder}/{path.name if extent.location == COPY_NAME else extent.location}"
            ),
        )
    ports = {name: like.origins[name] for name in (*like.inputs, *like.outputs) if like.origins.get(name)}
    rename_tensors(model.graph, {former: name for name, former in ports.items()})
    graph = load_graph(model, like.observer, like.feeds)
    return replace(graph, flags=like.flags, origins={**graph.origins, **ports}, edited=True)
