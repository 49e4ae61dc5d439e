"""The symptom itself: an output of the engine is further from the reference than rounding explains."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from trtbisect.bisect.config.plan import Plan
from trtbisect.bisect.symptoms.base import Build, Description, MeasuredSymptom, Reproducer, Stage, Symptom
from trtbisect.bisect.symptoms.wrong_output.description import describe
from trtbisect.bisect.symptoms.wrong_output.expectation import Expectation, read_outputs
from trtbisect.bisect.symptoms.wrong_output.judge import ErrorThreshold, OutputJudge
from trtbisect.bisect.symptoms.wrong_output.reference_model import ReferenceModel
from trtbisect.bisect.testcase import Candidate, Files, OriginalCase, SavedCase, Threshold
from trtbisect.errors import BadInput
from trtbisect.failure import Criterion, Measurement
from trtbisect.graph.graph import Graph
from trtbisect.graph.precision.randomness import random_results, with_noise_as_inputs
from trtbisect.graph.precision.ranges import overflowing
from trtbisect.graph.proto.formats import Precision
from trtbisect.reports.bundle.unpack import Received
from trtbisect.store.accuracy import Difference
from trtbisect.store.findings import Words
from trtbisect.store.paths import EXPECTED, INPUTS
from trtbisect.strategies.for_accuracy import node_phases, value_phases
from trtbisect.targets.base import Request

_LEAST_ERROR_KEPT = 0.25
"""Of the error before values were simplified. A few elements could otherwise drift to mere rounding."""
_FAR_OFF = ErrorThreshold(least_error=0.05)
"""Rounding alone can put any model past a strict `--tolerance`."""


class _ComparesOutputs(MeasuredSymptom):
    kind = "wrong-output"
    key = "an output differs from the reference"
    words = Words(
        title="Accuracy failure",
        verb="gives wrong outputs for",
        deed="gives wrong outputs",
        works="works",
        succeeds="gives the right output",
        succeed="give the right outputs",
    )
    cured = "Its engine agrees with the reference."
    needs_inputs = True

    def ask(self, request: Request, files: Files) -> Request:
        return request


class WrongOutput(_ComparesOutputs):
    outputs: OutputJudge
    """From `prepare` on."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self._reference: ReferenceModel | None = None

    @classmethod
    def asked_for(cls, plan: Plan) -> "WrongOutput | None":
        return cls(plan) if plan.settings.accuracy else None

    @classmethod
    def from_bundle(cls, received: Received) -> Symptom:
        if not (accuracy := received.read(_Report).accuracy):
            raise BadInput("the run ended before its outputs were saved. Resume it, and try again.")
        received.arrays(INPUTS, "the engine runs on")
        values = read_outputs(received.arrays(EXPECTED, "verify compares with", accuracy.tolerances))
        expected = {name: values[name] for name in accuracy.tolerances}
        return _SavedWrongOutput(received.goal, Expectation(expected, accuracy.tolerances))

    def prepare(self, original: Graph, say: Callable[[str], None]) -> Graph:
        plan = self._plan
        original.observer.precision = Precision.of(plan.flags)
        graph = with_noise_as_inputs(original)
        if graph is not original:
            say("Random operators become inputs, so that the engine and the reference share their noise.")
        if not set(graph.outputs) - random_results(graph):
            raise BadInput(
                "every output depends on a random operator that no input can replace, so --accuracy has "
                "nothing to compare. Export the model with its noise as an input."
            )
        if plan.reference:
            self._reference = ReferenceModel(plan.reference, original.observer.folder)
        self.outputs = OutputJudge(graph, plan.settings.tolerance, self._reference)
        return graph

    def close(self) -> None:
        if self._reference:
            self._reference.close()

    async def measure(self, build: Build) -> Measurement | None:
        case, graph = build.case, _graph_of(build)
        if isinstance(case, OriginalCase):
            return await self.measure_whole(build)
        threshold = case.threshold if isinstance(case, Candidate) else None
        threshold = threshold if isinstance(threshold, ErrorThreshold) else ErrorThreshold()
        found = await asyncio.to_thread(
            lambda: self.outputs.compare(graph, read_outputs(build.outputs), threshold, _error_in(self.first))
        )
        return found.as_measurement() if found else None

    async def measure_whole(self, build: Build) -> Measurement | None:
        if not self.outputs.is_whole(_graph_of(build)):  # The rest after `--all`, or a part of a split.
            return await self.measure(build)
        found = await asyncio.to_thread(lambda: self.outputs.compare_whole(read_outputs(build.outputs)))
        return found.as_measurement() if found else None

    def all_clear(self, builds: str, measurement: Measurement, plan: Plan) -> str:
        lines = [f"the outputs agree with the reference, in {builds}. {measurement.text}"]
        if not plan.settings.inputs:
            lines.append(
                "  - The inputs were synthetic, which seldom overflow. Give real ones: --inputs FILE"
            )
        lines += [
            "  - If that is too much for you: --tolerance X",
            "  - If only some builds are wrong: --patience 1h",
            "  - Give the flags with which it went wrong, after --, as in: -- --fp16",
        ]
        return "\n".join(lines)

    def suspects(self, original: Graph) -> tuple[tuple[str, ...], ...]:
        return tuple((node.id,) for node in overflowing(original))

    def stages(self, plan: Plan, start: Graph) -> Sequence[Stage]:
        """The error is traced to its cause with the real values. Only then are those simplified."""
        # A further failure, in a changed model, has no whole model to harm.
        harm = ErrorThreshold(harms_the_model=self.outputs.is_whole(start))
        nodes = Stage(node_phases(plan.schedule), lambda _: harm)
        if self.why_inherent():
            return [nodes]
        values = value_phases(plan.schedule, private=plan.settings.private)
        return [nodes, Stage(values, lambda measured: ErrorThreshold(least_error=_error_to_keep(measured)))]

    def threshold_for_other_values(self, measurement: Measurement | None) -> Threshold:
        """Any error that is plainly no rounding will do, since the user's privacy is at stake."""
        return ErrorThreshold(least_error=min(_error_to_keep(measurement), _FAR_OFF.least_error))

    @property
    def control_threshold(self) -> Threshold:
        return _FAR_OFF

    def why_inherent(self) -> str | None:
        if self.outputs.blames_conversion():
            return "No change to the build can restore what the conversion has lost."
        return None

    def describe(self, reproducer: Reproducer, plan: Plan) -> Description:
        return describe(self.outputs, reproducer, self.first, plan)


class _SavedWrongOutput(_ComparesOutputs):
    """Of a bundle, which holds what is expected of its model."""

    def __init__(self, goal: Criterion, expectation: Expectation) -> None:
        super().__init__(goal)
        self._expectation = expectation

    async def measure(self, build: Build) -> Measurement:
        return self._expectation.compare(read_outputs(build.outputs)).as_measurement()


class _Accuracy(BaseModel):
    tolerances: Annotated[dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]], Field(min_length=1)]


class _Report(BaseModel):
    accuracy: _Accuracy | None = None


def _graph_of(build: Build) -> Graph:
    assert isinstance(build.case, OriginalCase | Candidate | SavedCase) and build.case.graph
    return build.case.graph


def _error_to_keep(measurement: Measurement | None) -> float:
    return _LEAST_ERROR_KEPT * _error_in(measurement)


def _error_in(measurement: Measurement | None) -> float:
    """At most 1, which also stands for a NaN and for an error that was not measured."""
    error = Difference.of(measurement).error if measurement else None
    return min(error or 1, 1)
