"""What honest rounding does to a graph's outputs, and so how much error an engine is allowed."""

from contextlib import suppress

from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.tensor_info import BindingTime
from trtbisect.graph.precision.error import error_of, is_continuous
from trtbisect.graph.precision.ranges import overflowing
from trtbisect.graph.precision.simulation import NoReference, Rounding, Values, precision_of, run_rounded
from trtbisect.graph.proto.formats import FP16, FP32, Format

MARGIN = 4
"""An engine rounds at other places than the simulation does, and sums in another order."""
LEAST, MOST, MOST_IF_COARSE = 1e-3, 0.05, 0.1
"""Kernels approximate functions even in FP32. Past the upper bounds, an output is of no use in any case."""
_SIZED_BY_DATA, _LEAST_HARM = 0.02, 2.5


def coarsest_format(graph: Graph) -> Format:
    precision = precision_of(graph)
    facts = (graph.fact(name) for name in (*graph.inputs, *graph.producer))
    formats = (precision.format_of(element) for element in {fact.element for fact in facts if fact})
    return min(filter(None, formats), key=lambda each: each.bits, default=FP32)


def tolerances_for(graph: Graph, expected: Values, *, is_whole: bool = False) -> dict[str, float]:
    """From two simulations, since one can be lucky on a small tensor. The second has a bit less."""
    honest = dict.fromkeys(expected, 0.0)
    bits = coarsest_format(graph).bits
    is_coarse = bits < FP16.bits or any(node.op.endswith("QuantizeLinear") for node in graph.nodes)
    floor, most = max(LEAST, MARGIN * 2.0**-bits), MOST_IF_COARSE if is_coarse else MOST
    with suppress(NoReference):  # As in an opset too old to broadcast.
        for fewer_bits in (0, 1):
            rounded = run_rounded(graph, Rounding(fewer_bits=fewer_bits))
            honest = {n: max(e, error_of(expected[n], rounded[n]) / 2**fewer_bits) for n, e in honest.items()}
    tolerances, overflowed = {}, _with_overflows(graph) if is_whole else {}
    for name, value in expected.items():
        info = graph.fact(name)
        least = _SIZED_BY_DATA if info and info.shape_known == BindingTime.FROM_DATA else 0.0
        if is_continuous(value):
            allowed = MARGIN * honest[name]
            if overflowed and (harm := error_of(value, overflowed[name])) > _LEAST_HARM * honest[name]:
                allowed = min(allowed, (honest[name] + harm) / 2)
            tolerances[name] = min(max(allowed, floor, least), most)
        else:  # A near tie may go either way. Where no float decides, every element must be right.
            tolerances[name] = min(
                max(MARGIN * honest[name], least, LEAST * _follows_floats(graph, name)), 1.0
            )
    return tolerances


def _with_overflows(graph: Graph) -> Values:
    """An overflow in a few elements can hide within the margin of a deep model."""
    with suppress(NoReference):
        return run_rounded(graph, Rounding(ranges=True)) if overflowing(graph) else {}
    return {}


def _follows_floats(graph: Graph, name: str) -> bool:
    pending, seen, precision = [name], {name}, precision_of(graph)
    while pending:
        tensor = pending.pop()
        if (info := graph.fact(tensor)) and precision.format_of(info.element):
            return True
        if (node := graph.producer.get(tensor)) and node.op not in ("Shape", "Size"):
            pending += set(node.reads) - seen
            seen.update(node.reads)
    return False
