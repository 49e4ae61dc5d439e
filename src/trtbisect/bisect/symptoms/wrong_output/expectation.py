"""What an engine should give, and how an engine's outputs differ from that."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtbisect.errors import BadInput
from trtbisect.graph.precision.error import deviations, error_of, is_continuous
from trtbisect.graph.proto.formats import BF16
from trtbisect.graph.proto.values import dtype_of
from trtbisect.store.accuracy import Difference, Element

Values = dict[str, Any]
_MOST_ELEMENTS = 12


@dataclass(frozen=True)
class Expectation:
    values: Values
    tolerances: Mapping[str, float]

    def compare(self, actual: Values) -> Difference:
        errors = {name: error_of(value, actual.get(name)) for name, value in self.values.items()}
        name = max(errors, key=lambda name: (errors[name] > self.tolerances[name], errors[name]))
        expected, found, error = np.asarray(self.values[name]), actual.get(name), errors[name]
        is_alike = found is not None and np.size(found) == expected.size
        return Difference(
            output=name,
            error=error if math.isfinite(error) else None,
            tolerance=self.tolerances[name],
            is_wrong=error > self.tolerances[name],
            is_continuous=is_continuous(expected),
            elements=_elements(expected, np.asarray(found)) if is_alike else [],
            shapes=None if is_alike or found is None else (list(expected.shape), list(np.shape(found))),
        )


def read_outputs(path: Path) -> Values:
    """An .npz knows BF16 only as two opaque bytes."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"the outputs cannot be read: {error}. Save arrays of numbers with numpy.savez."
        ) from None
    return {
        name: array.view(dtype_of(BF16.element)) if array.dtype == np.dtype("V2") else array
        for name, array in arrays.items()
    }


def _elements(expected: Any, actual: Any) -> list[Element]:
    chosen = np.arange(expected.size)
    if expected.size > _MOST_ELEMENTS:
        chosen = np.argsort(-deviations(expected, actual), kind="stable")[:_MOST_ELEMENTS]
    return [
        Element(
            index=list(map(int, np.unravel_index(flat, expected.shape))),
            expected=float(expected.flat[flat]),
            actual=float(actual.flat[flat]),
        )
        for flat in chosen
    ]
