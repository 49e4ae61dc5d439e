from collections.abc import Hashable, Iterator

from trtbisect.graph.edits.nodes import Together
from trtbisect.strategies import Drop, Edit, Graph, Node, singly

_DEPTHS = (2, 5)


@singly
def drop_repeats(graph: Graph) -> Iterator[Edit]:
    """Keep one copy of what the model repeats, as it does its layers and blocks.

    A compiler mostly fails on a few nodes in a row, whatever their sizes. Two nodes are of a kind if they
    are alike, and so are their ancestors to some depth. The first of each kind stays, with those ancestors.
    """
    sources = {
        node.id: [graph.producer[name].id for name in node.inputs if name in graph.producer]
        for node in graph.nodes
    }
    kinds = _numbered({node.id: _kind_of(graph, node) for node in graph.nodes})
    for depth in range(1, max(_DEPTHS) + 1):
        kinds = _numbered({node: (kind, *map(kinds.get, sources[node])) for node, kind in kinds.items()})
        if depth in _DEPTHS:
            kept = set({kind: node for node, kind in reversed(kinds.items())}.values())
            for _ in range(depth):
                kept.update([source for node in kept for source in sources[node]])
            yield Together(tuple(_drop_all_but(graph, kept)))


def _drop_all_but(graph: Graph, kept: set[str]) -> Iterator[Drop]:
    owners = set()
    for node in graph.nodes:  # A body's nodes come before their owner.
        if node.id in kept or node.id in owners:
            owners.add(node.owner)
        else:
            yield Drop(node.id, loose=bool(node.owner))


def _kind_of(graph: Graph, node: Node) -> Hashable:
    attributes = (each.SerializeToString() for each in node.proto.attribute if not each.HasField("g"))
    tensors = (_kind_of_tensor(graph, name) for name in (*node.inputs, *node.outputs))
    return node.op, node.owner and graph.producer[node.owner].op, *attributes, *tensors


def _kind_of_tensor(graph: Graph, name: str) -> Hashable:
    """Of a dimension, only whether it is empty, 1, larger or dynamic."""
    if (fact := graph.fact(name)) is None:
        return None
    dims = (min(dim, 2) if isinstance(dim, int) else None for dim in fact.dims)
    return fact.element, fact.value_known, *dims


def _numbered(kinds: dict[str, Hashable]) -> dict[str, int]:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(kind, len(numbers)) for node, kind in kinds.items()}
