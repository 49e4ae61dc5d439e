"""The best so far of one failure, on disk as `minimal.onnx`."""

import os
from pathlib import Path

from onnx import TensorProto

from trtbisect.bisect.context import Context
from trtbisect.bisect.oracle.oracle import Answer
from trtbisect.bisect.oracle.testcase import SavedCase, flags_for
from trtbisect.bisect.rundir.recorder import NOT_YET, Recorder
from trtbisect.graph.graph import Graph, Size
from trtbisect.graph.load import true_inputs
from trtbisect.graph.matching.provenance import provenance
from trtbisect.graph.privacy.proprietary import holds_own_weights
from trtbisect.graph.proto.external_data import save_linked, save_whole
from trtbisect.store.findings import Fault, Minimal, Outcome, Place
from trtbisect.store.paths import MINIMAL, MINIMAL_LOG, WORK
from trtbisect.store.run import BuildRecord, Improvement
from trtbisect.targets import flags as trtexec

_UNCONFIRMED = Fault(
    kind="unknown",
    headline="The result is not confirmed",
    reason="It has not been seen to fail from its own files, so a glitch of the machine may explain it.",
    advice="Do not file it yet. Resume the run, or try it with: trtbisect verify DIR",
)
_MOST_PLACES = 1000
_MOST_BYTES_TO_REWRITE = 16 << 20
"""A larger best so far refers to our copy of the weights, instead of holding them once more."""


def is_confirmed(rebuilds: Answer | Minimal) -> bool:
    """One match among misses may be a glitch of the machine."""
    return rebuilds.hits >= min(2, max(rebuilds.tries, 1))


class BestSoFar:
    """A resumed run retraces its steps from the cache. Until it has caught up, nothing here changes."""

    def __init__(self, context: Context, recorder: Recorder, start: Graph) -> None:
        self.recorder, self.folder, self.caught_up = recorder, recorder.folder, False
        self._context = context
        self._written: Graph | None = None
        self._key = f"best/{recorder.number if recorder.persist else 'aside'}"
        stored = context.store.get(self._key)
        self._stored_size = Size(*stored) if stored and (self.folder / MINIMAL).exists() else None
        self.improve(start, "original", None)

    @property
    def was_misled(self) -> bool:
        """The run has had to go back, in this sitting or an earlier one."""
        return bool(self._context.store.get("misled"))

    def improve(self, graph: Graph, step: str, build: BuildRecord | None) -> None:
        store, size = self._context.store, graph.size
        if not self.recorder.persist or (
            not self.caught_up and self._stored_size and size > self._stored_size
        ):
            return
        path = self.folder / MINIMAL
        if graph.file_size <= _MOST_BYTES_TO_REWRITE:
            save_whole(graph.model, path, graph.observer.folder)
        else:
            save_linked(graph.model, path, os.path.relpath(store.folder / WORK, self.folder))
        if build and build.log and (store.folder / build.log).exists():
            (self.folder / "logs").mkdir(exist_ok=True)
            (store.folder / build.log).replace(self.folder / MINIMAL_LOG)
        self._now_holds(graph, flags_for(self._context.plan, graph, self.folder))
        self.recorder.update_minimal(
            is_original=build is None
        )  # Also the rest that showed a further failure.
        if size != self._stored_size:
            gain = Improvement(step, store.totals()[0], graph.node_count, size.elements, graph.file_size)
            store.add_improvement(gain, self.recorder.number)
        self.recorder.save()
        store.set(self._key, size)
        self._stored_size = size
        if build:
            self._context.progress.improved(step, graph.node_count, graph.file_size)

    def rewind(self, graph: Graph, build: BuildRecord | None) -> None:
        """Go back to an earlier best, from which the search then retraces its steps."""
        size = graph.size
        self._context.store.forget_improvements(
            self.recorder.number, (graph.node_count, size.elements, graph.file_size)
        )
        (self.folder / MINIMAL_LOG).unlink(missing_ok=True)
        self._context.store.set("misled", True)
        self.caught_up, self._stored_size = True, size
        self.improve(graph, "going back", build)
        self.caught_up = False

    def settle(self, graph: Graph, withheld: str | None) -> SavedCase:
        """Write a graph as the answer, in files of its own."""
        saved = SavedCase.at(self.folder / MINIMAL, self._context.plan, graph)
        files = saved.on_disk
        self._now_holds(graph, files.flags, *files.weights, *([files.inputs.name] if files.inputs else []))
        if withheld:
            self.recorder.update(withheld=withheld)
        self._context.store.set(self._key, graph.size)
        return saved

    def keep_original(self) -> None:
        """Make the user's own file the answer."""
        plan = self._context.plan
        plan.model.copy_to(self.folder).replace(self.folder / MINIMAL)
        self._now_holds(self._context.original, plan.flags)
        self.recorder.note(
            "The failure needs the file exactly as it is: the same model, saved anew, does not fail."
        )

    def portable(self, flags: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """Flags as they read from inside the folder, and the folder's files that they name."""
        ours = []

        def relative(name: str) -> str:
            if Path(name).is_relative_to(self.folder):
                name = str(Path(name).relative_to(self.folder))
                ours.append(name)
            return name

        return trtexec.portable(flags, relative), ours

    def close(self, outcome: Outcome) -> None:
        if self._written:
            found = provenance(self._written, self._context.original)[:_MOST_PLACES]
            self.recorder.update(places=[Place(**place._asdict()) for place in found])
        else:
            self.recorder.reload()
        findings = self.recorder.findings
        is_evident = findings.goal.names_a_cause and not (self.was_misled or findings.minimal.is_refuted)
        is_sure = is_confirmed(findings.minimal) or is_evident
        if not (
            is_sure or findings.fails_on_anything or (findings.minimal.is_original and outcome == "reduced")
        ):
            self.recorder.update(fault=_UNCONFIRMED)
        self.recorder.update(outcome=outcome).save()

    def _now_holds(self, graph: Graph, flags: tuple[str, ...], *files: str) -> None:
        self.caught_up, self._written = True, graph
        portable, read = self.portable(flags)
        minimal = Minimal(
            nodes=graph.node_count,
            flags=portable,
            timeout=self._context.plan.settings.timeout,
            log=MINIMAL_LOG if (self.folder / MINIMAL_LOG).exists() else None,
            files=[*files, *read],
            runs_engine=self._context.plan.settings.accuracy
            and self.recorder.findings.goal.stage == "inference",
            int64_shapes=[
                value.name
                for value in true_inputs(graph.model)
                if graph.feeds[value.name].is_shape and value.type.tensor_type.elem_type == TensorProto.INT64
            ],
            original_weights=holds_own_weights(graph.model),
            is_original=not graph.edited,
        )
        self.recorder.update(
            minimal=minimal, accuracy=None, withheld=NOT_YET if self.recorder.findings.private else None
        )
