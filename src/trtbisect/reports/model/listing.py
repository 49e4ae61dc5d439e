"""A graph in words: what the listing prints and the drawing shows."""

import contextlib
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from trtbisect.graph.proto.walk import STANDARD_DOMAINS
from trtbisect.reports.model.protos import array_of, is_uniform, plain_values
from trtbisect.text import as_text, printable

SHOWN_VALUES = 8
MAX_INFERRED_BYTES = 64 << 20
_TYPE_NAMES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    """Such as `float32[1,8,H,W]`; empty if unknown."""
    content: str = ""
    """A constant's values, if they can be told in a few words."""

    def __str__(self) -> str:
        return self.name + (f": {self.type}" if self.type else "") + (self.content and f" = {self.content}")


@dataclass(frozen=True)
class Operation:
    op: str
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    attributes: Sequence[str]
    bodies: Mapping[str, "Outline"]


@dataclass(frozen=True)
class Outline:
    inputs: Sequence[Value]
    constants: Sequence[Value]
    operations: Sequence[Operation]
    outputs: Sequence[Value]

    def everywhere(self) -> Iterator[Operation]:
        """The operations, with those of the bodies."""
        for operation in self.operations:
            yield operation
            for body in operation.bodies.values():
                yield from body.everywhere()


def outline_of(model: onnx.ModelProto) -> Outline:
    if model.ByteSize() < MAX_INFERRED_BYTES:
        # An invalid model is reported too, with the types that it states.
        with contextlib.suppress(
            onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError
        ):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return _outline(model.graph, ChainMap())


def listing(model: onnx.ModelProto, outline: Outline) -> list[str]:
    """The model as lines of text, bodies indented."""
    lines = list(_lines(outline))
    for function in model.functions:
        inputs, outputs = (
            [*map(helper.make_empty_tensor_value_info, n)] for n in (function.input, function.output)
        )
        body = _outline(helper.make_graph(function.node, "function", inputs, outputs), ChainMap())
        lines += [f"function {_name(function.name)}:", *(f"  {line}" for line in _lines(body))]
    return lines


def _lines(outline: Outline) -> Iterator[str]:
    yield from (f"input {value}" for value in outline.inputs)
    yield from (f"const {value}" for value in outline.constants)
    for operation in outline.operations:
        arguments = ", ".join([*(value.name for value in operation.inputs), *operation.attributes])
        yield f"{operation.op}({arguments}) -> {', '.join(map(str, operation.outputs))}"
        for label, body in operation.bodies.items():
            yield f"  {label}:"
            yield from (f"    {line}" for line in _lines(body))
    yield from (f"output {value}" for value in outline.outputs)


def _outline(graph: onnx.GraphProto, outer: ChainMap[str, Value]) -> Outline:
    constants = {tensor.name: _constant(tensor.name, tensor) for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        kind = f"sparse {_element(sparse.values.data_type)}{_brackets(sparse.dims)}"
        constants[sparse.values.name] = Value(_name(sparse.values.name), kind)
    nodes = []
    for node in graph.node:
        attributes = [attribute.name for attribute in node.attribute]
        if node.op_type == "Constant" and len(node.output) == 1 and attributes == ["value"]:
            constants[node.output[0]] = _constant(node.output[0], node.attribute[0].t)
        else:
            nodes.append(node)
    stated = (*graph.value_info, *graph.output, *graph.input)
    scope = outer.new_child(
        {info.name: Value(_name(info.name), _type(info.type)) for info in stated} | constants
    )
    return Outline(
        [scope[info.name] for info in graph.input if info.name not in constants],
        list(constants.values()),
        [_operation(node, scope) for node in nodes],
        [Value(_name(info.name), _type(info.type)) for info in graph.output],
    )


def _operation(node: onnx.NodeProto, scope: ChainMap[str, Value]) -> Operation:
    inputs, outputs = (
        [scope.get(name) or Value(_name(name), "") for name in names] for names in (node.input, node.output)
    )
    domain = "" if node.domain in STANDARD_DOMAINS else f"{_name(node.domain)}."
    return Operation(
        domain + _name(node.op_type),
        inputs,
        outputs,
        [f"{_name(item.name)}={_attribute(item)}" for item in node.attribute if not item.HasField("g")],
        {_name(item.name): _outline(item.g, scope) for item in node.attribute if item.HasField("g")},
    )


def _name(name: str | bytes) -> str:
    """A name as it is, or in quotes if it could be mistaken for the punctuation around it."""
    text = as_text(name)
    return text if re.fullmatch(r"[\w./:-]+", text) else printable(repr(text))


def _element(number: int) -> str:
    known = number in TensorProto.DataType.values()
    name = TensorProto.DataType.Name(number).lower() if known else f"type{number}"
    return _TYPE_NAMES.get(name, name)


def _brackets(items: Sequence[Any]) -> str:
    return f"[{','.join(map(str, items))}]"


def _type(kind: onnx.TypeProto) -> str:
    which = kind.WhichOneof("value") or ""
    if which in ("sequence_type", "optional_type"):
        return f"{which.removesuffix('_type')}({_type(getattr(kind, which).elem_type)})"
    if which != "tensor_type":
        return which.removesuffix("_type")
    tensor = kind.tensor_type
    if not tensor.HasField("shape"):
        return f"{_element(tensor.elem_type)}[...]" if tensor.elem_type else ""
    return _element(tensor.elem_type) + _brackets([_dimension(dim) for dim in tensor.shape.dim])


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> str:
    if dim.HasField("dim_value"):
        return str(dim.dim_value)
    invented = as_text(dim.dim_param).startswith("unk__")  # By shape inference.
    return _name(dim.dim_param) if dim.dim_param and not invented else "?"


def _constant(name: str, tensor: TensorProto) -> Value:
    return Value(_name(name), _element(tensor.data_type) + _brackets(tensor.dims), _content(tensor))


def _content(tensor: TensorProto) -> str:
    array = array_of(tensor)
    if array is None:
        return ""
    if is_uniform(array):
        return f"all {_scalar(plain_values(array.ravel()[:1])[0])}"
    if array.size > SHOWN_VALUES:
        return ""
    values = [_scalar(value) for value in plain_values(array)]
    return _brackets(values) if array.ndim else values[0]


def _scalar(value: object) -> str:
    if isinstance(value, str | bytes):
        text = as_text(value)
        return printable(repr(text if len(text) <= 60 else text[:57] + "..."))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _attribute(attribute: AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{_name(attribute.ref_attr_name)}"
    if attribute.HasField("t"):
        constant = _constant("", attribute.t)
        return f"{constant.type} {constant.content}".strip()
    if attribute.name == "to" and attribute.HasField("i"):
        return _element(attribute.i)
    for field in ("i", "f", "s"):
        if attribute.HasField(field):
            return _scalar(getattr(attribute, field))
    if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS):
        values = [*attribute.ints, *attribute.floats, *attribute.strings]
        shown = [_scalar(value) for value in values[: 2 * SHOWN_VALUES]]
        return _brackets([*shown, "..."] if len(values) > len(shown) else shown)
    return f"<{AttributeProto.AttributeType.Name(attribute.type).lower()}>"
