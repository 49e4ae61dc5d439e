"""Why an output is wrong: the number format, or a miscompile."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from trtbisect.bisect.symptoms.wrong_output.expectation import Expectation
from trtbisect.graph.graph import Graph, Node
from trtbisect.graph.matching.provenance import label_of
from trtbisect.graph.precision.ranges import (
    is_beyond,
    limit_of,
    overflowing,
    overflows_inside,
    peak_of,
    touching,
)
from trtbisect.graph.precision.simulation import NoReference, Rounding, run_rounded
from trtbisect.graph.precision.tolerance import coarsest_format
from trtbisect.graph.proto.formats import FP16, FP32
from trtbisect.store.accuracy import Difference, number, percent
from trtbisect.store.findings import Fault

_BEYOND = f"beyond FP16's {FP16.largest:,.0f}"
_ADVICE = "There is nothing to file. Keep those nodes in FP32, as --workaround does."
CONVERSION = Fault(
    kind="precision",
    headline="The model itself differs from the reference",
    reason="It does so in FP32 in ONNX Runtime too, with no engine involved. The two part at these nodes.",
    advice="There is nothing to file. Convert or quantise the model again, and leave these nodes out.",
)
UNDECLARED_FP16 = Fault(
    kind="unknown",
    headline="The engine seems to compute in FP16",
    reason="FP16 would explain the difference, but neither the flags nor the model's types ask for it.",
    advice="If your check command builds in FP16, run again with: -- --fp16",
)


def explain(minimal: Graph, expectation: Expectation, found: Difference) -> Fault:
    simulated = _simulated_error(minimal, expectation)
    name = coarsest_format(minimal).name
    # An engine may turn a large constant into an infinity, where the simulation saturates it.
    if simulated >= min(found.error or 1, 1) / 10 or (found.error is None and touching(minimal)):
        reason = _out_of_range(minimal)
        digits = f"Rounding to {name} alone puts the output off by {percent(min(simulated, 100))}."
        return Fault(
            kind="precision",
            headline=f"{'FP16' if reason else name} cannot hold these values",
            reason=reason or digits,
            advice=_ADVICE,
        )
    if reason := _inner_overflow(minimal):
        return Fault(
            kind="precision", headline="FP16 cannot hold these values", reason=reason, advice=_ADVICE
        )
    return Fault(
        kind="internal",
        headline="It looks like a miscompile",
        reason=f"No rounding, overflow or underflow in {name} explains the difference.",
        advice="File it with NVIDIA.",
    )


def beyond_the_range(graph: Graph) -> str | None:
    """A sentence on the first value that FP16 cannot hold, if there is one."""
    return _out_of_range(graph) or _inner_overflow(graph)


def looks_like_fp16(minimal: Graph, expectation: Expectation, found: Difference) -> bool:
    if coarsest_format(minimal) != FP32:
        return False
    half = replace(minimal, flags=(("--fp16",),), inherited_info=minimal.observe())
    simulated, error = min(_simulated_error(half, expectation), 1), min(found.error or 1, 1)
    return error / 2 <= simulated <= error * 2


def _simulated_error(graph: Graph, expectation: Expectation) -> float:
    """0 if it is within the tolerance."""
    with suppress(NoReference):
        if (rounded := expectation.compare(run_rounded(graph, Rounding(ranges=True)))).is_wrong:
            return math.inf if rounded.error is None else rounded.error
    return 0.0


def _out_of_range(graph: Graph) -> str | None:
    for node in overflowing(graph):
        operand = max((peak_of(graph, name) for name in node.reads if name not in graph.constants), default=0)
        result = number(max(peak_of(graph, name) for name in node.outputs))
        if _squares(graph, node):
            return f"{_called(graph, node)} squares {number(operand)}, and {result} is {_BEYOND}."
        return f"{_called(graph, node)} goes from {number(operand)} to {result}, which is {_BEYOND}."
    for node in graph.nodes:
        for name in (name for name in node.reads if limit_of(graph, name) < math.inf):
            peak = peak_of(graph, name)
            if is_beyond(graph, name):
                return f"{_called(graph, node)} reads {number(peak)}, which is {_BEYOND}."
            if 0 < peak < FP16.smallest / 2:
                return f"{_called(graph, node)} reads {number(peak)}, which is 0 in FP16."
    for node in graph.nodes:
        if (
            limit_of(graph, node.id) < math.inf
            and 0 < (peak := peak_of(graph, node.id)) < FP16.smallest * 2**6
        ):
            return f"{_called(graph, node)} gives at most {number(peak)}, and FP16 steps by 6e-8."
    return None


def _inner_overflow(graph: Graph) -> str | None:
    for node in graph.nodes:
        if inner := overflows_inside(graph, node):
            return f"{_called(graph, node)} reaches {number(inner)} inside, which is {_BEYOND}."
    return None


def _squares(graph: Graph, node: Node) -> bool:
    exponent = graph.fact(node.inputs[1]) if node.op == "Pow" else None
    is_two = exponent and exponent.load and np.all(np.asarray(exponent.load()) == 2)
    return bool(is_two) or (node.op == "Mul" and node.inputs[0] == node.inputs[1])


def _called(graph: Graph, node: Node) -> str:
    label = label_of(graph, node)
    return label if node.op.lower() in label.lower() else f"{label} ({node.op})"
