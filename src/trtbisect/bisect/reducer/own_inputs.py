"""Takes the user's inputs out of a result, unless its failure needs them."""

import asyncio
from collections.abc import Awaitable, Callable

from trtbisect.bisect.context import Context
from trtbisect.graph.graph import Graph
from trtbisect.graph.privacy.inputs import (
    STAND_INS,
    frozen_inputs,
    own_feeds,
    with_stand_ins,
    without_own_feeds,
)

Reproduces = Callable[[Graph], Awaitable[bool]]
_MOST_SINGLY = 8
"""Tensors that are also replaced one by one, at up to four builds each."""


def own_values(context: Context, graph: Graph) -> tuple[list[str], list[str]]:
    """The inputs, and the constants, through which values of the user's would reach a bundle."""
    plan = context.plan
    inputs = own_feeds(graph) if plan.reads_values else []
    return inputs, frozen_inputs(graph, context.original) if plan.has_real_inputs else []


async def without_own_inputs(context: Context, graph: Graph, reproduces: Reproduces) -> Graph:
    """All at once, which mostly costs one build, and else as many as can go."""
    plan = context.plan
    if not plan.reads_values and (plan.has_real_inputs or plan.settings.private):
        # No build sees them. But ONNX Runtime's errors would quote them, and `passing.onnx` may freeze some.
        graph = without_own_feeds(graph)
    inputs, constants = await asyncio.to_thread(own_values, context, graph)
    names = [*inputs, *constants]
    if not names:
        return graph
    if replaced := await _replaced(graph, names, reproduces):
        return replaced
    for name in names if 1 < len(names) <= _MOST_SINGLY else ():
        graph = await _replaced(graph, [name], reproduces) or graph
    return graph


async def _replaced(graph: Graph, names: list[str], reproduces: Reproduces) -> Graph | None:
    for how in STAND_INS:
        changed = await asyncio.to_thread(with_stand_ins, graph, names, how)
        is_valid = changed and not await asyncio.to_thread(changed.validity_lost_from, graph)
        if changed and is_valid and await reproduces(changed):
            return changed
    return None
