"""Loads models as a run does, with one child process for all tests: starting one takes half a second."""

import asyncio
import itertools
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from trtbisect.bisect.oracle.flakiness import Flakiness
from trtbisect.bisect.oracle.oracle import Answer
from trtbisect.bisect.reducer.search import Search, SearchEvents, SearchOptions
from trtbisect.bisect.testcase import Candidate
from trtbisect.failure import Verdict
from trtbisect.graph.edits.apply import apply_edits
from trtbisect.graph.edits.nodes import KeepOnly
from trtbisect.graph.inference.client import Child
from trtbisect.graph.inference.observer import Observer
from trtbisect.graph.io.model_file import COPY_NAME, read_model
from trtbisect.graph.load import feeds_for, load_graph
from trtbisect.graph.proto.external_data import extent_of, external_tensors, refer, save_whole
from trtbisect.strategies.schedule import PASSES, Phase, built_in_step

_numbers = itertools.count()


@cache
def _shared():
    folder = tempfile.TemporaryDirectory()
    return folder, Child(Path(folder.name))


def new_folder():
    folder = Path(_shared()[0].name) / str(next(_numbers))
    folder.mkdir()
    return folder


def load(model, profile=None, values=None, **options):
    """`model` is a ModelProto or a path. `profile` has the min, opt and max shapes of some inputs."""
    folder = new_folder()
    if isinstance(model, onnx.ModelProto):
        (folder / COPY_NAME).write_bytes(model.SerializeToString())
        model = folder / COPY_NAME
    file = read_model(model)
    file.copy_to(folder)
    for tensor in external_tensors(file.proto):
        extent = extent_of(tensor)
        refer(tensor, extent._replace(location=f"{folder.name}/{extent.location}"))
    observer = Observer(folder.parent)
    observer.child = _shared()[1]
    feeds = feeds_for(file.proto, [profile] if profile else [], values or {})
    return load_graph(file.proto, observer, feeds, **options)


def keep(graph, *ops):
    """The faithful cut that keeps the nodes of these operators."""
    return apply_edits(graph, [KeepOnly(frozenset(node.id for node in graph.nodes if node.op in ops))])


def ops(graph):
    return [node.op for node in graph.nodes]


def saved(graph):
    path = new_folder() / "saved.onnx"
    save_whole(graph.model, path, graph.observer.folder)
    return path


def assert_faithful(cut, graph):
    """Judged from its own file, by a checker and a session that the product did not set up."""
    path = saved(cut)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    results = onnxruntime.InferenceSession(path, options).run(None, cut.input_values())
    for name, found in zip(cut.outputs, results, strict=True):
        wanted = graph.fact(name).load()
        assert np.asarray(found).dtype == np.asarray(wanted).dtype
        assert np.shape(found) == np.shape(wanted)
        # The runtime computes FP16 in FP32, and rounds only where a tensor leaves the model. So after an
        # FP16 tensor, a comparison or an ArgMax may go the other way.
        is_half = any(info.element == onnx.TensorProto.FLOAT16 for info in graph.observe().values())
        if is_half and np.asarray(wanted).dtype.kind != "f":
            continue
        tolerance = 2e-2 if np.asarray(wanted).dtype == np.float16 else 1e-5
        np.testing.assert_allclose(np.float64(found), np.float64(wanted), tolerance, tolerance)


class PredicateOracle:
    width, flakiness = 1, Flakiness()

    def __init__(self, holds):
        self._holds = holds

    async def test(self, case, options, repeats):
        verdict = Verdict.REPRODUCED if self._holds(case.graph) else Verdict.BUILT
        return Answer("", [SimpleNamespace(verdict=verdict)])


def shrink(graph, passes, holds=lambda graph: True):
    """What the search makes of some passes, with `holds` in place of a build."""
    start = Candidate(SimpleNamespace(reads_values=False), graph)
    search = Search(PredicateOracle(holds), start, SearchEvents(), SearchOptions())
    asyncio.run(search.follow([Phase((built_in_step(name),), repeat=False) for name in passes.split()]))
    return search.best.graph


def try_every_pass(graph, most=2):
    """Apply each pass's first edits, and all together, and ask of the results what the engine does."""
    results = []
    for name in PASSES:
        step = built_in_step(name)
        edits = step.propose(graph)
        together = [] if step.is_singly or len(edits) < 2 else [edits]
        for batch in [*([edit] for edit in edits[:most]), *together]:
            if (edited := apply_edits(graph, batch)) and edited.is_smaller_than(graph):
                edited.validity_lost_from(graph)
                results.append(edited)
    return results
