"""Whether a changed model computes what the original does, as ONNX Runtime sees it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto

from trtbisect.bisect.fixes.messages import brief
from trtbisect.graph.graph import Graph
from trtbisect.graph.inference.feeds import feed_values
from trtbisect.graph.inference.protocol import ValueOrigin
from trtbisect.graph.proto.values import dtype_of, tensor_type
from trtbisect.graph.proto.walk import all_nodes
from trtbisect.graph.rewrites.invariants import grown_shapes, other_shapes
from trtbisect.graph.rewrites.repeatable import repeatable
from trtbisect.graph.rewrites.signature_edits import with_outputs
from trtbisect.text import counted

Values = dict[str, Any]
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1}
_USUAL_TOLERANCE = 1e-3
_ROUNDED_TOLERANCE = 5e-2
"""Of the RMS error where values are quantised: the last bit of a float can tip one to the next level."""
_GIVEN = "<as in the original>"
_MASK = 5000
_CARRIERS = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64", "float64": "float32"}
"""The types that an output may take in place of one that TensorRT lacks."""
_QUANTISING = ("Quantize", "QLinear", "QGemm", "QAttention", "MatMulNBits")


class Unequal(Exception):
    """Its message says how, as the end of a sentence."""


class DoesNotRun(Unequal):
    def __init__(self, error: str | None) -> None:
        self.reason = brief(error or "")
        super().__init__(f"it does not run: {self.reason}")


@dataclass(frozen=True)
class Equality:
    max_difference: float | None
    sentence: str


UNCHANGED = Equality(0.0, "The model itself is unchanged.")


def compare_graphs(original: Graph, changed: Graph, edges: Collection[str]) -> Equality:
    """Compare the outputs, and these tensors too: a later Tanh or Relu can hide a wrong value."""
    shared = [name for name in dict.fromkeys(edges) if name in original.producer and name in changed.producer]
    shared = [name for name in shared if (fact := changed.fact(name)) and not fact.container]
    inner = [name for name in shared if original.producer[name].owner]
    outer = [name for name in shared if name not in inner]
    reference, changed = with_outputs(original, outer), with_outputs(changed, outer)
    try:
        return compare(reference, partial(results_of, changed, inner=inner), inner, len(shared))
    except Unequal as error:
        cuts = _quantised_in_both(reference, changed)
        if isinstance(error, DoesNotRun) or inner or not cuts:
            raise
    return _compare_in_steps(reference, changed, cuts, len(shared), original.outputs)


def _quantised_in_both(original: Graph, changed: Graph) -> list[str]:
    """The computed floats that the original rounds to levels, as far as the changed model has them too."""
    names = {node.inputs[0]: None for node in original.nodes if "Quantize" in node.op and node.inputs}
    return [
        name
        for name in names
        if all(name in graph.producer and not graph.producer[name].owner for graph in (original, changed))
        and (before := original.fact(name))
        and (after := changed.fact(name))
        and before.element == after.element
    ]


def _compare_in_steps(
    original: Graph, changed: Graph, cuts: list[str], edges: int, outputs: Collection[str]
) -> Equality:
    """Each cut is compared, and then replaced by the original's value, so that no difference can grow.

    In a deep quantised model, a value that tips to the next level tips more of them in each later layer.
    """
    original, changed = with_outputs(original, cuts), with_outputs(changed, cuts)
    model, given = ModelProto.FromString(repeatable(changed)), {name: name + _GIVEN for name in cuts}
    for node in all_nodes(model.graph.node):
        node.input[:] = [given.get(name, name) for name in node.input]
    for value in (value for value in model.graph.output if value.name in given):
        model.graph.input.add(
            name=given[value.name], type=tensor_type(value.type.tensor_type.elem_type, None)
        )
    content, drifts = model.SerializeToString(), [0.0]

    def run(values: Values) -> Values:
        known, free = results_of(original, values), results_of(changed, values)
        drifts.extend(_drift(known[name], free[name]) for name in outputs)
        return _run(changed, content, _as_declared(changed, values) | {given[n]: known[n] for n in cuts})

    stepwise = compare(original, run, edges=edges, rounded=_USUAL_TOLERANCE)
    return Equality(
        max(*drifts, stepwise.max_difference or 0),
        f"{stepwise.sentence} For that, each quantiser was given the original's values. Left to itself, the "
        f"model turns last bits into other levels, and its outputs differ by up to {max(drifts):.3g}.",
    )


def _drift(wanted: Any, found: Any) -> float:
    if not isinstance(wanted, np.ndarray) or "float" not in wanted.dtype.name or wanted.shape != found.shape:
        return 0.0
    finite = np.isfinite(wanted) & np.isfinite(found)
    return float(abs(wanted[finite].astype(np.float64) - found[finite]).max(initial=0))


def compare(
    original: Graph,
    run: Callable[[Values], Values],
    inner: Collection[str] = (),
    edges: int = 0,
    rounded: float = _ROUNDED_TOLERANCE,
) -> Equality:
    """Raises Unequal."""
    differences, tolerance, reason, is_rough = [], _USUAL_TOLERANCE, "", False
    if not any(word in node.op for node in original.nodes for word in _QUANTISING):
        rounded = 0
    for alternatives in _inputs(original):
        for values in alternatives:
            try:
                wanted = results_of(original, values, inner)
            except DoesNotRun as error:
                reason = reason or error.reason
                continue
            found = run(values)
            types = (getattr(value, "dtype", np.dtype(object)).name for value in wanted.values())
            tolerance = max(_TOLERANCES.get(name, _USUAL_TOLERANCE) for name in types)
            pairs = [(name, value, found.get(name)) for name, value in wanted.items()]
            try:
                differences.append(max(_difference(*pair, tolerance) for pair in pairs))
            except Unequal:
                if not rounded and tolerance == _USUAL_TOLERANCE:
                    raise
                differences.append(max(_rough_difference(*pair, max(rounded, tolerance)) for pair in pairs))
                is_rough = True
            break
    if not differences:
        return Equality(None, f"Equality is unchecked, since ONNX Runtime cannot run the original: {reason}")
    subject = f"the outputs and {counted(edges, 'tensor')} at the changed places" if edges else "the outputs"
    bound = f"{tolerance:.1%} of each value plus its tensor's median magnitude"
    if is_rough:
        bound = (
            f"an RMS error of {100 * max(rounded, tolerance):g}%, since some values round to another level"
        )
    inputs = counted(len(differences), "input")
    return Equality(
        max(differences), f"In ONNX Runtime, on {inputs}, {subject} match the original's within {bound}."
    )


def _as_declared(graph: Graph, values: Values) -> Values:
    """A change may have given an input a wider type."""
    types = {value.name: value.type.tensor_type.elem_type for value in graph.model.graph.input}
    given = {name: values[name] for name in graph.inputs}
    numeric = [
        n for n, v in given.items() if types[n] and isinstance(v, np.ndarray) and v.dtype.kind in "iuf"
    ]
    return given | {name: given[name].astype(dtype_of(types[name]), copy=False) for name in numeric}


def _run(graph: Graph, content: bytes, values: Values) -> Values:
    verdict, error, results = graph.observer.run(content, values)
    if verdict != "runs":
        raise DoesNotRun(error)
    return results


def results_of(graph: Graph, values: Values, inner: Collection[str] = ()) -> Values:
    """The outputs; and of `inner`, which lie in bodies, the values in the first iteration."""
    results = _run(graph, repeatable(graph), _as_declared(graph, values))
    if inner:
        feeds = {
            name: replace(feed, shape=np.shape(values[name]), load=partial(values.get, name), points=())
            for name, feed in graph.feeds.items()
        }
        facts = graph.observer.observe(graph.model, feeds)
        seen = {name: facts[name] for name in inner if name in facts}
        results |= {n: f.load() for n, f in seen.items() if f.load and f.quality == ValueOrigin.COMPUTED}
    return results


def _inputs(graph: Graph) -> Iterator[list[Values]]:
    """Each input, followed by a tamer one in case the model cannot take it. The first is the user's."""
    usual = graph.input_values()
    yield [usual]
    larger = feed_values(graph.model, graph.feeds, other_shapes(graph))
    grown = [feed_values(graph.model, graph.feeds, shapes)] if (shapes := grown_shapes(graph)) else []
    for seed, choices in enumerate(([usual], [usual], [*grown, larger])):
        rng = np.random.default_rng(seed)
        yield [
            {name: v if graph.feeds[name].is_shape else _shaken(v, rng, tame) for name, v in values.items()}
            for values in choices
            for tame in (False, True)
        ]


def _shaken(value: Any, rng: np.random.Generator, tame: bool) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype == object or not value.size:
        return value
    if "float" in value.dtype.name:
        wide = value.astype(np.float32)
        noise = (
            wide * rng.uniform(0.5, 1, value.shape) if tame else rng.normal(0, abs(wide).max(), value.shape)
        )
        return np.asarray(noise).astype(value.dtype)
    if tame:
        return value
    top = 1 if value.dtype == bool else max(int(value.max()), 3)
    return np.asarray(rng.integers(0, top, value.shape, np.uint64, endpoint=True)).astype(value.dtype)


def _difference(name: str, wanted: Any, found: Any, tolerance: float) -> float:
    if isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        return max(
            (_difference(name, *pair, tolerance) for pair in zip(wanted, found, strict=True)), default=0
        )
    wanted, found = _comparable(name, wanted, found)
    if "float" not in wanted.dtype.name:
        if not np.array_equal(wanted, found):
            raise Unequal(f"{name} differs in {counted(int((wanted != found).sum()), 'element')}.")
        return 0.0
    wanted, found = wanted.astype(np.float64), found.astype(np.float64)
    finite = np.isfinite(wanted)
    sizes = abs(wanted[finite & (wanted != 0)])
    # Not the largest magnitude, which in a tensor with an attention mask would excuse anything.
    typical = float(np.median(sizes)) if sizes.size else 0.0
    largest = float(abs(wanted[finite] - found[finite]).max(initial=0))
    if not np.allclose(found, wanted, tolerance, tolerance * typical, equal_nan=True):
        raise Unequal(f"{name} differs by up to {largest:.3g}.")
    return largest


def _rough_difference(name: str, wanted: Any, found: Any, tolerance: float) -> float:
    if not isinstance(wanted, np.ndarray) or wanted.dtype.kind in "bO":
        return _difference(name, wanted, found, tolerance)
    is_float = "float" in wanted.dtype.name
    wanted, found = (each.astype(np.float64) for each in _comparable(name, wanted, found))
    # Masks are no measure of size, and must be met as they are.
    usual = np.isfinite(wanted) & (abs(wanted) < _MASK) if is_float else np.isfinite(wanted)
    _difference(name, wanted[~usual], found[~usual], tolerance)
    errors = abs(wanted[usual] - found[usual])
    if not np.linalg.norm(errors) <= tolerance * np.linalg.norm(wanted[usual]):
        raise Unequal(f"{name} differs by up to {errors.max():.3g}.")
    return float(errors.max(initial=0)) if is_float else 0.0


def _comparable(name: str, wanted: Any, found: Any) -> tuple[Any, Any]:
    wanted, found = np.asarray(wanted), np.asarray(found)
    if found.dtype.name == _CARRIERS.get(wanted.dtype.name):
        wanted = wanted.astype(found.dtype)
    if (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
        raise Unequal(f"{name} is {found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}.")
    return wanted, found
