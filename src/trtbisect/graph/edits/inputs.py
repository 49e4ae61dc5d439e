"""Edits of the values that a model is fed."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from trtbisect.graph.edits.draft import Draft
from trtbisect.graph.inference.feeds import Detail
from trtbisect.graph.proto.external_data import Array

Simpler = Literal["counting", "magnitude", "rounded"]


@dataclass(frozen=True)
class SimplifyInput:
    """Feed 1, 2, 3 and so on; or those at the magnitude of the values; or the values to two digits."""

    name: str
    how: Simpler

    def apply(self, draft: Draft) -> None:
        draft.exact = False
        value = np.asarray(draft.graph.input_values()[self.name])
        detail = Detail.ROUNDED if self.how == "rounded" else Detail.OURS
        draft.change_feed(self.name, load=partial(np.asarray, simpler(value, self.how)), detail=detail)


def simpler(value: Array, how: Simpler) -> Array:
    counting = np.arange(value.size).reshape(value.shape) % 7 + 1
    if "float" not in value.dtype.name:
        return np.asarray(counting % 2 if how == "counting" else counting * 0).astype(value.dtype)
    wide = np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0)
    if how == "rounded":
        unit = 10.0 ** (np.floor(np.log10(abs(wide), out=np.zeros_like(wide), where=wide != 0)) - 1)
        return np.asarray(np.round(wide / unit) * unit).astype(value.dtype)
    peak = float(abs(wide).max(initial=0)) or 1.0
    scale = 10.0 ** min(round(math.log10(peak)), 3) if how == "magnitude" else 1
    return np.asarray(counting * scale).astype(value.dtype)
