"""Runs a model in ONNX Runtime: exactly, or rounding as an engine that fuses nothing would."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.tensor_info import BindingTime, shape_operands
from trtbisect.graph.proto import walk
from trtbisect.graph.proto.formats import FP16, FP32, INT8, TF32, Format, Precision
from trtbisect.graph.proto.values import element_of
from trtbisect.graph.proto.widening import widened, widened_values

Values = dict[str, Any]
_ON_TENSOR_CORES = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_LOOKS_UP = ("Gather", "GatherND", "GatherElements")
"""Rounding the few rows that they take is the same as rounding the whole table."""
_ROUNDS_NOTHING = ("Constant", "Cast", "CastLike", "Shape", "Size", "If", "Loop", "Scan")


class NoReference(Exception):
    """ONNX Runtime does not run the model. The message is its own."""


@dataclass(frozen=True)
class Rounding:
    ranges: bool = False
    """Also overflow and underflow. Without it, only digits are lost."""
    fewer_bits: int = 0
    in_fp32: Collection[str] = ()
    """The ids of nodes that round nothing."""


def precision_of(graph: Graph) -> Precision:
    return Precision.of(flag for unit in graph.flags for flag in unit)


def run_exactly(graph: Graph, replaced: Mapping[str, Any] = {}) -> Values:
    """The outputs in FP32. Top-level tensors that are `replaced` take the values given."""
    model, values = widened(graph.model), graph.input_values()
    inner = widened_values({name: value for name, value in replaced.items() if name not in graph.outputs})
    for node in model.graph.node if inner else ():
        walk.replace_all(node.output, [f"{name}/replaced" if name in inner else name for name in node.output])
    model.graph.input.extend(helper.make_tensor_value_info(n, element_of(v), None) for n, v in inner.items())
    return _run(graph, model, values | inner) | {n: v for n, v in replaced.items() if n in graph.outputs}


def run_rounded(graph: Graph, rounding: Rounding) -> Values:
    model = widened(graph.model)
    _Rounder(graph, model, rounding).round_in(model.graph, {})
    return _run(graph, model, graph.input_values())


def _run(graph: Graph, model: ModelProto, values: Values) -> Values:
    verdict, error, outputs = graph.observer.run(model.SerializeToString(), widened_values(values))
    if verdict != "runs":
        raise NoReference(error)
    return outputs


class _Rounder:
    """Puts nodes that round before each float operand and after each float result."""

    def __init__(self, graph: Graph, model: ModelProto, rounding: Rounding) -> None:
        self._graph, self._model, self._rounding = graph, model, rounding
        self._precision, self._count = precision_of(graph), 0
        self._numbers: dict[float, str] = {}
        model.ir_version = max(model.ir_version, 4)

    def round_in(self, scope: GraphProto, outer: Mapping[tuple[str, Format], str]) -> None:
        done, nodes = dict(outer), list[NodeProto]()
        for node in scope.node:
            for body in walk.bodies(node):
                self.round_in(body, done)
            rounds = node.op_type not in _ROUNDS_NOTHING and walk.node_id(node) not in self._rounding.in_fp32
            for index, name in enumerate(node.input if rounds else ()):
                is_table = node.op_type in _LOOKS_UP and not index
                if not is_table and name not in shape_operands(node) and (wanted := self._format(name, node)):
                    if (name, wanted) not in done:
                        done[name, wanted] = self._round(name, wanted, nodes, name in self._graph.constants)
                    node.input[index] = done[name, wanted]
            nodes.append(node)
            for index, name in enumerate(node.output if rounds else ()):
                if wanted := self._format(name, None):
                    node.output[index] = f"{name}/exact"
                    rounded = self._round(node.output[index], wanted, nodes, saturates=False)
                    nodes.append(helper.make_node("Identity", [rounded], [name]))
                    done[name, wanted] = name
        walk.replace_all(scope.node, nodes)

    def _format(self, name: str, reader: NodeProto | None) -> Format | None:
        """None for a tensor that is left as it is, such as the floats in a computation of shapes."""
        info = self._graph.fact(name) if name else None
        if info is None or info.value_known == BindingTime.FROM_SHAPES:
            return None
        wanted = self._precision.format_of(info.element)
        if self._rounding.ranges and self._precision.limit_of(info.element) == FP16.largest:
            return FP16
        if wanted != FP32:
            return wanted
        # Any slight difference before a quantiser can move a value by a whole step.
        op = reader.op_type if reader else ""
        return (
            TF32
            if op.endswith("QuantizeLinear") or (op in _ON_TENSOR_CORES and self._precision.tf32)
            else None
        )

    def _round(self, x: str, wanted: Format, nodes: list[NodeProto], saturates: bool) -> str:
        def op(op_type: str, *operands: str | float, **attributes: int) -> str:
            self._count += 1
            names = [each if isinstance(each, str) else self._number(each) for each in operands]
            nodes.append(helper.make_node(op_type, names, [f"/rounding/{self._count}"], **attributes))  # type: ignore[arg-type]
            return str(nodes[-1].output[0])

        if wanted == FP16 and self._rounding.ranges:
            x = op("Min", op("Max", x, -FP16.largest), FP16.largest) if saturates else x
            return op("Cast", op("Identity", op("Cast", x, to=TensorProto.FLOAT16)), to=TensorProto.FLOAT)
        # A mask of -3e38 would overflow below. It has no digits to lose.
        usual = op("Min", op("Max", x, -1e30), 1e30)
        if wanted == INT8:
            step = op("Max", op("Div", op("ReduceMax", op("Abs", usual), keepdims=0), 127.0), 1e-30)
            near = op("Mul", op("Floor", op("Add", op("Div", usual, step), 0.5)), step)
        else:  # Veltkamp's splitting keeps the leading bits.
            scaled = op("Mul", usual, 2.0 ** (FP32.bits - wanted.bits + self._rounding.fewer_bits) + 1)
            near = op("Sub", scaled, op("Sub", scaled, usual))
        return op("Add", x, op("Sub", near, usual))

    def _number(self, value: float) -> str:
        if value not in self._numbers:
            self._numbers[value] = f"/rounding/{value!r}/number"
            tensor = numpy_helper.from_array(np.array(value, np.float32), self._numbers[value])
            self._model.graph.initializer.append(tensor)
        return self._numbers[value]
