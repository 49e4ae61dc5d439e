"""Models and inputs that a Python caller holds in memory, saved as the files that a run reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from trtbisect.errors import BadInput
from trtbisect.graph.inference.feeds import write_inputs
from trtbisect.graph.proto.external_data import external_tensors
from trtbisect.graph.proto.walk import copy_of


def saved_model(model: object, path: Path) -> Path:
    """The caller's object stays as it is."""
    proto = model if isinstance(model, onnx.ModelProto) else _exported(model)
    if not proto.graph.node:
        raise BadInput(f"the {path.stem} has no nodes. Check that it is the right object.")
    if unloaded := external_tensors(proto):
        raise BadInput(
            f"the weights of the {path.stem}, such as {unloaded[0].name!r}, were not loaded from their file."
            " Give the path of the .onnx file, or load it with its external data."
        )
    try:
        content = proto.SerializeToString(deterministic=True)
    except (ValueError, EncodeError):
        content = b""
    if 0 < len(content) < onnx.checker.MAXIMUM_PROTOBUF:
        path.write_bytes(content)
    else:
        onnx.save(copy_of(proto), path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def saved_inputs(values: Mapping[str, Any], path: Path) -> Path:
    arrays = {}
    for name, value in values.items():
        try:
            arrays[name] = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadInput(f"inputs[{name!r}] is no array: {error} Give a NumPy array.") from None
    write_inputs(path, arrays)
    return path


def _exported(graph: object) -> onnx.ModelProto:
    import onnx_graphsurgeon as gs

    if not isinstance(graph, gs.Graph):
        raise BadInput(
            f"a model is a path, a ModelProto or an onnx-graphsurgeon graph, not {type(graph).__name__}."
        )
    try:
        proto: onnx.ModelProto = gs.export_onnx(graph)
    except Exception as error:
        raise BadInput(f"onnx-graphsurgeon cannot export the graph: {error}") from None
    return proto
