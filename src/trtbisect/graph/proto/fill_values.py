"""Weights that hold no information: the kind that a reproducer should have."""

import math
from functools import cache
from typing import Literal

import numpy as np
from onnx import TensorProto, numpy_helper

from trtbisect.graph.proto.external_data import Array, is_external
from trtbisect.graph.proto.values import INTEGERS, Shape, dtype_of, is_float

Filling = Literal["ones", "steps", "zeros"]
FILLINGS: tuple[Filling, ...] = ("ones", "steps", "zeros")
_MOST_INDICES = 16


def fill_value(filling: Filling, element: int, shape: Shape) -> Array:
    """`steps` is for faults that need a weight which the compiler cannot fold away, as it does ones."""
    shape = tuple(max(size, 0) for size in shape)
    if element == TensorProto.STRING:
        return np.full(shape, "a", object)
    if filling != "steps":
        return np.full(shape, filling == "ones").astype(dtype_of(element))
    steps = np.array([0.5, 0.75, 1.25, 1.5] if is_float(element) else [1, 2, 3])
    return np.resize(steps.astype(dtype_of(element)), shape)


def is_filled(tensor: TensorProto) -> bool:
    """A few integers count as plain: they are shapes, axes and indices, and nobody trained them."""
    is_few_integers = tensor.data_type in INTEGERS and math.prod(tensor.dims) <= _MOST_INDICES
    return is_few_integers or holds_a_filling(tensor)


def holds_a_filling(tensor: TensorProto) -> bool:
    if math.prod(tensor.dims) == 0:
        return True
    if is_external(tensor):
        return False
    try:
        value = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return False
    likely = (filling for filling in FILLINGS if value.flat[0] == _first_of(filling, tensor.data_type))
    return any(np.array_equal(value, fill_value(each, tensor.data_type, value.shape)) for each in likely)


@cache
def _first_of(filling: Filling, element: int) -> object:
    return fill_value(filling, element, (1,))[0]
