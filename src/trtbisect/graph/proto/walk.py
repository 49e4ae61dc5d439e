"""Ways through an ONNX protobuf, bodies of If, Loop and Scan included."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

STANDARD_DOMAINS = ("", "ai.onnx")
_PLAIN_CONSTANTS = {
    "value_int": ("i", np.int64),
    "value_ints": ("ints", np.int64),
    "value_float": ("f", np.float32),
    "value_floats": ("floats", np.float32),
}


def bodies(node: NodeProto) -> list[GraphProto]:
    found: list[GraphProto] = []
    if not node.attribute:  # The usual case, and far quicker to see than a loop over nothing.
        return found
    for attribute in node.attribute:
        if attribute.HasField("g"):
            found.append(attribute.g)
        elif attribute.graphs:
            found.extend(attribute.graphs)
    return found


def scopes(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and every body inside it, outer ones first."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from scopes(body)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        if node.attribute:  # Saves a call for most nodes, in the most frequent of walks.
            for body in bodies(node):
                yield from all_nodes(body.node)
        yield node


def every_node(model: ModelProto) -> list[NodeProto]:
    """With those of its local functions."""
    return list(all_nodes(chain(model.graph.node, *(function.node for function in model.functions))))


def count_nodes(graph: GraphProto) -> int:
    return sum(node.op_type != "Constant" for node in all_nodes(graph.node))


def count_expanded(model: ModelProto) -> int:
    """With a local function's nodes for each call of it."""
    functions = {(function.domain, function.name): function.node for function in model.functions}
    counts: dict[tuple[str, str], int] = {}

    def count(node: NodeProto) -> int:
        key = (node.domain, node.op_type)
        if key in functions and key not in counts:
            counts[key] = 0  # A function that calls itself is invalid, but must not hang us.
            counts[key] = sum(map(count, all_nodes(functions[key])))
        return counts.get(key, 0) + int(node.op_type != "Constant")

    return sum(map(count, all_nodes(model.graph.node)))


def node_id(node: NodeProto) -> str:
    """A node's first result. Unlike its name, that is never empty or shared."""
    for name in node.output[:]:
        if name:
            return str(name)
    return ""


def given_names(scope: GraphProto) -> list[str]:
    """What a scope has before its first node runs."""
    return [item.name for item in declarations(scope)]


def defined_names(scope: GraphProto) -> list[str]:
    """What a scope is given, and the results of its own nodes."""
    return given_names(scope) + [name for node in scope.node for name in node.output if name]


def declarations(scope: GraphProto) -> list[ValueInfoProto | TensorProto]:
    """The messages that hold a scope's given names."""
    return [*scope.input, *scope.initializer, *(sparse.values for sparse in scope.sparse_initializer)]


def reads(node: NodeProto) -> list[str]:
    """A node's operands, and the outer tensors that its bodies read."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        local = {*given_names(body), *(name for inner in body.node for name in inner.output)}
        used = [name for inner in body.node for name in reads(inner)] + [out.name for out in body.output]
        names += [name for name in used if name not in local]
    return names


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor whose bytes the model holds or refers to."""
    graphs = [model.graph]
    for node in (node for node in every_node(model) if node.attribute):
        graphs += bodies(node)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            yield from attribute.tensors
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def constant_of(node: NodeProto) -> TensorProto | None:
    """The value of a dense, numeric Constant node."""
    if node.op_type != "Constant" or len(node.attribute) != 1:
        return None
    [attribute] = node.attribute
    if attribute.name == "value":
        tensor: TensorProto = attribute.t
        return tensor
    if attribute.name not in _PLAIN_CONSTANTS:
        return None
    field, dtype = _PLAIN_CONSTANTS[attribute.name]
    return numpy_helper.from_array(np.array(getattr(attribute, field), dtype))


def constants_in(graph: GraphProto) -> dict[str, TensorProto]:
    """Initializers, and the results of Constant nodes."""
    found = {}
    for scope in scopes(graph):
        found.update({tensor.name: tensor for tensor in scope.initializer})
        found.update({n.output[0]: value for n in scope.node if (value := constant_of(n)) is not None})
    return found


def attribute_of(node: NodeProto, name: str, default: Any = None) -> Any:
    stated = (a for a in node.attribute if a.name == name and not a.ref_attr_name)
    return next(map(helper.get_attribute_value, stated), default)


def opset_of(model: ModelProto) -> int:
    return next((int(opset.version) for opset in model.opset_import if opset.domain in STANDARD_DOMAINS), 1)


def rename_tensors(graph: GraphProto, names: Mapping[str, str]) -> None:
    for scope in scopes(graph):
        for item in (*declarations(scope), *scope.output, *scope.value_info):
            item.name = names.get(item.name, item.name)
        for node in scope.node:
            rename_in(node, names)


def rename_in(node: NodeProto, names: Mapping[str, str]) -> None:
    """Its operands and results, but not those in its bodies."""
    for field in (node.input, node.output):
        replace_all(field, [names.get(name, name) for name in field])


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated field, also to a selection of its own items."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def retain(field: Any, keep: Callable[[Any], object]) -> None:
    """Remove the other messages from a repeated field. Unlike `replace_all`, this copies none."""
    unwanted = [index for index, item in enumerate(field) if not keep(item)]
    for _, run in groupby(enumerate(reversed(unwanted)), key=sum):
        indices = [index for _, index in run]
        del field[indices[-1] : indices[0] + 1]


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy
