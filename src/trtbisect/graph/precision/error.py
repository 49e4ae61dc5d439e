"""How far an output is from what it should be. A bundle's compare.py measures the same, without NumPy."""

import math
from typing import Any

import numpy as np

from trtbisect.graph.proto.formats import FP16


def error_of(expected: Any, actual: Any) -> float:
    """The relative RMS error of floats, or the share of other elements that differ.

    It is infinite where a finite value became a NaN or an infinity, and where the output is missing. Of two
    sizes that differ, as after a NonZero, it is their relative difference.
    """
    if actual is None:
        return math.inf
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.size != actual.size:
        return float(abs(expected.size - actual.size) / max(expected.size, actual.size))
    if not expected.size:
        return 0.0
    if not is_continuous(expected):
        return float(np.mean(expected.ravel() != actual.ravel()))
    errors = deviations(expected, actual)
    scale = _rms(np.where(_is_ordinary(expected), expected, 0).astype(np.float64))
    return _rms(errors) / (scale or 1.0)


def is_continuous(value: Any) -> bool:
    return "float" in np.asarray(value).dtype.name


def deviations(expected: Any, actual: Any) -> Any:
    """For each element, flat. Where a NaN is expected anything will do, and for an infinity a huge number."""
    expected, actual = (np.asarray(each).ravel().astype(np.float64) for each in (expected, actual))
    with np.errstate(invalid="ignore", over="ignore"):
        apart = np.nan_to_num(abs(actual - expected), nan=math.inf, posinf=math.inf)
        is_huge_too = actual * np.sign(expected) >= FP16.largest
        return np.where(
            _is_ordinary(expected), apart, np.where(np.isnan(expected) | is_huge_too, 0, math.inf)
        )


def _is_ordinary(values: Any) -> Any:
    """A mask holds the largest FP32 number in place of an infinity."""
    return abs(np.asarray(values, np.float64)) < 1e30


def _rms(values: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(np.square(values))))
