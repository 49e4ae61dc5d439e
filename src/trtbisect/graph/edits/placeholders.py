"""What stands in for a tensor whose producer is gone."""

import math

from onnx import TensorProto

from trtbisect.graph.edits.draft import Draft
from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.protocol import ValueOrigin
from trtbisect.graph.inference.tensor_info import BindingTime, TensorInfo
from trtbisect.graph.proto.external_data import Array
from trtbisect.graph.proto.fill_values import fill_value

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
AWKWARD_AS_INPUTS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
"""TensorRT lets next to nothing but a Cast or a DequantizeLinear read an input of these types."""
_MOST_CONSTANT_ELEMENTS = 1 << 22


def severs_faithfully(graph: Graph, name: str) -> bool:
    """Whether an input or a constant can stand in for a result without changing what the compiler sees."""
    fact = graph.observe().get(name)
    if fact is None or fact.container or fact.quality == ValueOrigin.GUESSED:
        return False
    if graph.producer[name].op.endswith((QUANTIZE, DEQUANTIZE)):
        return False  # A Q/DQ pair sets the precision of the node that reads it.
    if fact.value_known == BindingTime.AT_BUILD:
        return fact.load is not None and can_be_constant(fact) and fact.quality == ValueOrigin.COMPUTED
    return (
        not fact.overflows
        and fact.value_known == BindingTime.FROM_DATA
        and fact.shape_known != BindingTime.FROM_DATA
        and not fact.steers
    )


def can_be_constant(fact: TensorInfo) -> bool:
    return not fact.container and math.prod(fact.shape) <= _MOST_CONSTANT_ELEMENTS


def value_of(fact: TensorInfo) -> Array:
    value: Array = fact.load() if fact.load else fill_value("steps", fact.element, fact.shape)
    return value


def placeholder(draft: Draft, name: str, called: str) -> str:
    """Define `called` as what `name` was: a constant if the compiler knew its value, else an input."""
    graph, fact = draft.graph, draft.graph.observe()[name]
    returned_by_body = name in graph.returned and name not in graph.outputs
    if can_be_constant(fact) and (
        fact.value_known < BindingTime.FROM_DATA or fact.steers or returned_by_body
    ):
        return draft.add_constant(called, value_of(fact), beside=name)
    return draft.add_input(called, fact)
