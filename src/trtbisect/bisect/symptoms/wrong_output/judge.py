"""Decides whether the outputs of a candidate's engine show the error of the user's model."""

import threading
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trtbisect.bisect.symptoms.wrong_output.expectation import Expectation, Values
from trtbisect.bisect.symptoms.wrong_output.reference_model import ReferenceModel
from trtbisect.errors import BadInput
from trtbisect.graph.graph import Graph
from trtbisect.graph.precision.error import error_of
from trtbisect.graph.precision.randomness import random_results
from trtbisect.graph.precision.simulation import NoReference, run_exactly
from trtbisect.graph.precision.tolerance import tolerances_for
from trtbisect.store.accuracy import Difference
from trtbisect.text import clipped

_LEAST_SHARE = 1 / 30
"""Of the whole model's error, which a cause must explain. One of many overflows explains little."""


class ErrorThreshold(NamedTuple):
    """What a candidate must show besides a wrong output of its own."""

    harms_the_model: bool = False
    """Its outputs, put into the reference of the whole model, make that wrong too."""
    least_error: float = 0.0


class OutputJudge:
    """Its methods run models in ONNX Runtime, so call them in a thread."""

    def __init__(self, original: Graph, tolerance: float | None, reference: ReferenceModel | None) -> None:
        self.original = original
        self._tolerance, self._reference = tolerance, reference
        self._own: WeakKeyDictionary[Graph, Expectation] = WeakKeyDictionary()
        self._lock = threading.RLock()
        self._whole: Expectation | None = None

    def whole(self) -> Expectation:
        """For the user's model, and any changed copy of it. Raises BadInput."""
        with self._lock:
            if self._whole is None:
                try:
                    own = self._own_expectation(self.original)
                except NoReference as error:
                    raise BadInput(
                        "--accuracy needs a reference, and ONNX Runtime cannot run this model: "
                        f"{clipped(str(error), 300)}\nGive inputs that suit it with --inputs, or leave out "
                        "--accuracy and compare in a --check command of your own."
                    ) from None
                values = (
                    self._reference.outputs_for(self.original, own.values) if self._reference else own.values
                )
                given = dict.fromkeys(values, self._tolerance) if self._tolerance else own.tolerances
                self._whole = Expectation(values, given)
            return self._whole

    def blames_conversion(self) -> bool:
        """The model differs from `--reference` in FP32 too, with no engine involved."""
        if self._reference is None:
            return False
        return self.whole().compare(self._own_expectation(self.original).values).is_wrong

    def expectation(self, graph: Graph) -> Expectation | None:
        """None if there is nothing to compare it with."""
        if self._reference and self.blames_conversion():
            return self._reference.expectation_for(
                graph, self.original, max(self.whole().tolerances.values())
            )
        try:
            own = self._own_expectation(graph)
        except NoReference:
            return None
        # The user's tolerance is for the model's own outputs, unless it is stricter than ours.
        tolerances = {name: min(each, self._tolerance or each) for name, each in own.tolerances.items()}
        return Expectation(own.values, tolerances) if own.values else None

    def is_whole(self, graph: Graph) -> bool:
        return graph.inputs == self.original.inputs and set(graph.outputs) >= set(self.original.outputs)

    def compare_whole(self, actual: Values) -> Difference | None:
        """None if every output depends on a random operator."""
        whole = self.whole()
        named = {name: actual.get(self.original.origin(name), actual.get(name)) for name in whole.values}
        return whole.compare(named) if named else None

    def compare(
        self, graph: Graph, actual: Values, threshold: ErrorThreshold, whole_error: float
    ) -> Difference | None:
        """None if there is nothing to compare with. `whole_error` is that of the user's model."""
        if (expectation := self.expectation(graph)) is None:
            return None
        found = expectation.compare(actual)
        if found.is_wrong and found.error is not None and found.error < threshold.least_error:
            found.is_wrong = False
        if found.is_wrong and threshold.harms_the_model:
            found.is_wrong = self._harms(graph, expectation.values, actual, whole_error)
        return found

    def _harms(self, graph: Graph, expected: Values, actual: Values, whole_error: float) -> bool:
        """A mask that FP16 saturates differs hugely from the reference, and changes no final output."""
        original, whole = self.original, self.whole()
        by_origin = {
            original.origin(name): name for name, node in original.producer.items() if not node.owner
        }
        places = {name: by_origin[graph.origin(name)] for name in expected if graph.origin(name) in by_origin}
        if any(np.size(actual.get(name, ())) != np.size(expected[name]) for name in places):
            return True  # A wrong size cannot be carried through the model.

        def through(values: Values) -> Values:
            like = {name: np.asarray(expected[name]) for name in places}
            fitted = {places[n]: np.reshape(values[n], v.shape).astype(v.dtype) for n, v in like.items()}
            return run_exactly(original, fitted)

        is_exact = graph.inherited_info is original.observe() and not self._reference
        right = whole.values if is_exact else _or_none(lambda: through(expected))
        if not places or right is None:
            return False
        if (wrong := _or_none(lambda: through(actual))) is None:
            return True  # Such as an index out of range.
        least = _LEAST_SHARE * whole_error
        return any(
            error_of(right[name], wrong[name]) > max(each, least) for name, each in whole.tolerances.items()
        )

    def _own_expectation(self, graph: Graph) -> Expectation:
        """Of the outputs that are tensors of numbers, and the same in every run. Raises NoReference."""
        if graph not in self._own:
            noisy = random_results(graph)
            values = {
                name: value
                for name, value in run_exactly(graph).items()
                if isinstance(value, np.ndarray) and value.dtype != object and name not in noisy
            }
            self._own[graph] = Expectation(
                values, tolerances_for(graph, values, is_whole=graph is self.original)
            )
        return self._own[graph]


def _or_none(run: Callable[[], Values]) -> Values | None:
    try:
        return run()
    except NoReference:
        return None
