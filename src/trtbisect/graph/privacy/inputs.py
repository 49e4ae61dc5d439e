"""Finds what in a cut-down graph comes from the values that the model was fed, and puts others there."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from trtbisect.graph.edits.apply import apply_edits
from trtbisect.graph.edits.inputs import simpler
from trtbisect.graph.edits.tensors import Fill
from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.feeds import Detail
from trtbisect.graph.inference.tensor_info import BindingTime
from trtbisect.graph.proto.external_data import Array
from trtbisect.graph.proto.fill_values import Filling, holds_a_filling
from trtbisect.graph.proto.formats import FP16

_LARGEST_FP32 = float(np.finfo(np.float32).max)
StandIn = Literal["counting", "noise", "large", "zeros"]
STAND_INS: dict[StandIn, Filling] = {
    "counting": "steps",
    "noise": "ones",
    "large": "ones",
    "zeros": "zeros",
}
"""Values for an input, the easiest to read first; and with each, those for a constant.

The later ones are for a failure that needs negative values, values as large as the user's, or zeros.
"""


def own_feeds(graph: Graph) -> list[str]:
    """The inputs that are fed the user's values, or what the model made of some. A shape tensor is a size."""
    feeds = graph.feeds.items()
    return [name for name, feed in feeds if feed.load and feed.detail > Detail.OURS and not feed.is_shape]


def frozen_inputs(graph: Graph, original: Graph) -> list[str]:
    """The constants that stand for tensors which `original` computes from data, be they shapes or indices."""

    def is_from_data(name: str) -> bool:
        if (fact := original.fact(graph.origin(name))) is None:
            return bool(original.model.functions)  # The tensors inside a function were not observed.
        return fact.value_known == BindingTime.FROM_DATA

    constants = graph.constants if graph.edited else {}
    return [name for name in filter(is_from_data, constants) if not holds_a_filling(constants[name])]


def with_stand_ins(graph: Graph, names: Collection[str], how: StandIn) -> Graph | None:
    """`names` are of inputs and constants. None if nothing would be left."""
    fills = [Fill(name, STAND_INS[how]) for name in names if name in graph.constants]
    if (changed := apply_edits(graph, fills) if fills else graph) is None:
        return None
    feeds, values = dict(changed.feeds), changed.input_values()
    for name in feeds.keys() & set(names):
        ours = _stand_in(np.asarray(values[name]), how, feeds[name].seed)
        feeds[name] = replace(feeds[name], load=partial(np.asarray, ours), detail=Detail.OURS)
    return replace(changed, feeds=feeds, inherited_info=None)


def without_own_feeds(graph: Graph) -> Graph:
    """With the synthetic values that an input gets by default."""
    if not (own := {name: replace(graph.feeds[name], load=None) for name in own_feeds(graph)}):
        return graph
    return replace(graph, feeds={**graph.feeds, **own}, inherited_info=None)


def _stand_in(real: Array, how: StandIn, seed: int) -> Array:
    if real.dtype == object:
        return np.full(real.shape, "" if how == "zeros" else "a", object)
    if how == "counting":
        return simpler(real, how)
    if how == "zeros":
        return np.zeros_like(real)
    wide, rng = real.astype(np.float64), np.random.default_rng(seed)
    peak = float(abs(wide[np.isfinite(wide)]).max(initial=1)) if how == "large" else 1.0
    digits = math.log10(peak)  # Only the order of magnitude is given away.
    if "float" not in real.dtype.name:  # Such as indices, which must stay in their range.
        return np.asarray(rng.uniform(0, 10 ** math.floor(digits), real.shape).round()).astype(real.dtype)
    bound = min(10.0 ** math.ceil(digits), FP16.largest if real.itemsize <= 2 else _LARGEST_FP32)
    return np.asarray(rng.uniform(-bound, bound, real.shape)).astype(real.dtype)
