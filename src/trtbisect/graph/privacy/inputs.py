"""Finds what in a cut-down graph comes from the values that the model was fed, and puts others there."""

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
from trtbisect.graph.privacy.proprietary import own_weights
from trtbisect.graph.proto.fill_values import Filling

StandIn = Literal["synthetic", "counting", "magnitude"]
STAND_INS: dict[StandIn, Filling] = {"synthetic": "steps", "counting": "ones", "magnitude": "zeros"}
"""Values for an input, the most like real data first; and with each, those for a constant."""


def own_feeds(graph: Graph) -> list[str]:
    """The inputs that are fed the user's values, or what the model made of some. A shape tensor is a size."""
    feeds = graph.feeds.items()
    return [name for name, feed in feeds if feed.load and feed.detail > Detail.OURS and not feed.is_shape]


def frozen_inputs(graph: Graph, original: Graph) -> list[str]:
    """The constants that are not mere structure, and stand for tensors that `original` computes from data."""

    def is_from_data(name: str) -> bool:
        if (fact := original.fact(graph.origin(name))) is None:
            return bool(original.model.functions)  # The tensors inside a function were not observed.
        return fact.value_known == BindingTime.FROM_DATA

    suspects = list(filter(is_from_data, graph.constants)) if graph.edited else []
    telling = {stored.name for stored in own_weights(graph.model)} if suspects else set()
    return [name for name in suspects if name in telling]


def with_stand_ins(graph: Graph, names: Collection[str], how: StandIn) -> Graph | None:
    """`names` are of inputs and constants. None if nothing would be left."""
    fills = [Fill(name, STAND_INS[how]) for name in names if name in graph.constants]
    if (changed := apply_edits(graph, fills) if fills else graph) is None:
        return None
    feeds = dict(changed.feeds)
    for name in feeds.keys() & set(names):
        if how == "synthetic":
            feeds[name] = replace(feeds[name], load=None)
        else:
            value = simpler(np.asarray(graph.input_values()[name]), how)
            feeds[name] = replace(feeds[name], load=partial(np.asarray, value), detail=Detail.OURS)
    return replace(changed, feeds=feeds, inherited_info=None)
