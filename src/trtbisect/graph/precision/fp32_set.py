"""The nodes that it may help to keep in FP32."""

from trtbisect.graph.graph import Graph
from trtbisect.graph.precision.ranges import is_beyond, touching
from trtbisect.graph.precision.simulation import precision_of
from trtbisect.graph.proto.formats import FP32

Group = frozenset[str]


def rounding_nodes(graph: Graph) -> list[str]:
    """The ids of all nodes that make or read a tensor in a narrower format than FP32."""
    precision = precision_of(graph)
    return [
        node.id
        for node in graph.nodes
        if any(
            (fact := graph.fact(name)) and precision.format_of(fact.element) not in (None, FP32)
            for name in (*node.inputs, *node.outputs)
            if name
        )
    ]


def overflow_groups(graph: Graph) -> list[Group]:
    """Nodes that hand each other values beyond the range. Keeping only a part of a group does no good."""
    groups: dict[str, Group] = {}
    for node in touching(graph):
        sources = (name for name in node.inputs if name in graph.producer and is_beyond(graph, name))
        group = Group({node.id}).union(*(groups.get(graph.producer[name].id, ()) for name in sources))
        groups |= dict.fromkeys(group, group)
    return list(dict.fromkeys(groups.values()))
