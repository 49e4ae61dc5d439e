"""Which nodes to keep in FP32: the candidates, and a search for those that matter."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from trtbisect.graph.graph import Graph
from trtbisect.graph.precision.ranges import is_beyond, touching
from trtbisect.graph.precision.simulation import precision_of
from trtbisect.graph.proto.formats import FP32

Group = frozenset[str]
_MOST_TRIALS = 60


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


async def needed(
    groups: Sequence[Group], is_enough: Callable[[Collection[str]], Awaitable[bool]]
) -> set[str]:
    """The nodes of the groups that cannot be left out. It tries halves first, and then ever smaller parts."""
    kept, pending = list(groups), [list(groups)]
    for trial in range(_MOST_TRIALS):
        if not pending:
            break
        part = pending.pop(0)
        rest = [group for group in kept if group not in part]
        if trial and rest and await is_enough(Group().union(*rest)):
            kept = rest
        elif len(part) > 1:
            pending += part[: len(part) // 2], part[len(part) // 2 :]
    return set().union(*kept)
