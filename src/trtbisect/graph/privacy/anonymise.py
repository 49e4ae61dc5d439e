"""Edits that take what is the user's own out of a model, for `--private`."""

from dataclasses import dataclass

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorShapeProto,
)

from trtbisect.graph.edits.cosmetics import ShortenNames, StripMetadata
from trtbisect.graph.edits.draft import Draft
from trtbisect.graph.privacy import operators
from trtbisect.graph.privacy.fields import drop_unlisted, find_all
from trtbisect.graph.privacy.proprietary import own_weights
from trtbisect.graph.proto import walk
from trtbisect.graph.proto.fill_values import Filling


class _Numbering(dict[str, str]):
    """A new name for each name that is looked up. An empty one, as of an omitted operand, stays empty."""

    def __init__(self, prefix: str) -> None:
        super().__init__({"": ""})
        self._prefix = prefix

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"{self._prefix}{len(self) - 1}")


@dataclass(frozen=True)
class HideOperators:
    """Rename custom operators and functions, their domains, and attributes that are not public."""

    def apply(self, draft: Draft) -> None:
        model = draft.model
        names, domains, attributes, overloads = map(_Numbering, ("Op", "domain", "attribute", "overload"))
        domains.update({name: name for name in operators.PUBLIC_DOMAINS})
        attributes.update({name: name for name in operators.PLUGIN_ATTRIBUTES})
        called = {(function.domain, function.name) for function in model.functions}
        nodes = list(find_all(model, NodeProto))
        for node in nodes:
            is_own = not operators.is_public(node) or (node.domain, node.op_type) in called
            for attribute in node.attribute:
                if is_own or not operators.is_public_attribute(node, attribute.name):
                    attribute.name = attributes[attribute.name]
            if is_own:
                node.op_type = names[node.op_type]
        for attribute in find_all(model, AttributeProto):
            if attribute.ref_attr_name:
                attribute.ref_attr_name = attributes[attribute.ref_attr_name]
        for function in model.functions:
            function.name = names[function.name]
            walk.replace_all(function.attribute, [attributes[name] for name in function.attribute])
            for default in function.attribute_proto:
                default.name = attributes[default.name]
        users: list[NodeProto | FunctionProto] = [*nodes, *model.functions]
        for user in users:
            if user.overload:
                user.overload = overloads[user.overload]
            if user.domain:
                user.domain = domains[user.domain]
        for opset in find_all(model, OperatorSetIdProto):
            if opset.domain not in operators.PUBLIC_DOMAINS:
                opset.domain, opset.version = domains[opset.domain], 1


@dataclass(frozen=True)
class HideNames:
    """Replace every name, and drop every field that a model can do without.

    Nodes are named after their operators, so `HideOperators` must have been applied before. So must
    `HideWeights`, since no reference to a file of weights remains.
    """

    def apply(self, draft: Draft) -> None:
        model, symbols, undefined = draft.model, _Numbering("d"), _Numbering("u")
        StripMetadata().apply(draft)
        drop_unlisted(model)
        ShortenNames().apply(draft)
        for scope in walk.scopes(model.graph):
            read = [*(name for node in scope.node for name in node.input), *(v.name for v in scope.output)]
            draft.renamed |= {name: undefined[name] for name in read if name and name not in draft.renamed}
        for function in model.functions:
            _hide_in_function(function)
        for dim in find_all(model, TensorShapeProto.Dimension):
            if dim.dim_param:
                dim.dim_param = symbols[dim.dim_param]
        for attribute in find_all(model, AttributeProto):
            sparse = (attribute.sparse_tensor, *attribute.sparse_tensors)
            for tensor in (attribute.t, *attribute.tensors, *(each.values for each in sparse)):
                if tensor.name:
                    tensor.ClearField("name")
        for each in find_all(model, SparseTensorProto):
            each.indices.ClearField("name")


def _hide_in_function(function: FunctionProto) -> None:
    names, nodes = _Numbering("v"), list(find_all(function, NodeProto))
    for listed in (function.input, function.output, *(side for n in nodes for side in (n.input, n.output))):
        walk.replace_all(listed, [names[name] for name in listed])
    for node in nodes:
        node.ClearField("name")
    for body in find_all(function, GraphProto):
        body.name = "body"
        for item in (*walk.declarations(body), *body.output):
            item.name = names[item.name]


@dataclass(frozen=True)
class HideWeights:
    """Fill the values that are not structure: all, or the one at an index of `own_weights`."""

    filling: Filling
    only: int | None = None

    def apply(self, draft: Draft) -> None:
        weights = own_weights(draft.model)
        for weight in weights if self.only is None else [weights[self.only]]:
            draft.exact = False
            weight.fill(self.filling)


@dataclass(frozen=True)
class HideFlags:
    """Drop single flags, and keep the others of their unit."""

    flags: frozenset[str]

    def apply(self, draft: Draft) -> None:
        units = (tuple(flag for flag in unit if flag not in self.flags) for unit in draft.flags)
        draft.flags = tuple(filter(None, units))
