"""The user's model on disk: checked, and copied once so that later changes to it do no harm."""

import mmap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

from trtbisect.errors import BadInput
from trtbisect.files import copy_atomically, leaves_its_folder, sha256_of
from trtbisect.graph.io import file_type, lazy_weights
from trtbisect.graph.proto.external_data import extent_of, external_tensors
from trtbisect.graph.proto.walk import all_nodes, bodies, count_expanded, count_nodes, replace_all
from trtbisect.text import as_text

MAX_NODES = 500_000
MAX_NESTING = 24
COPY_NAME = "trtbisect-model.onnx"
"""What the copy of the model itself is called, and so the `location` of the weights inside it."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    proto: ModelProto
    """The model without its large tensors, which refer to `files`."""
    files: dict[str, Path]
    """The model and its external data, by their locations in a copy."""
    nodes: int

    @cached_property
    def digests(self) -> dict[str, str]:
        return {location: sha256_of(path) for location, path in self.files.items()}

    @property
    def names(self) -> frozenset[str]:
        """Of its nodes and their tensors."""
        nodes = all_nodes(self.proto.graph.node)
        return frozenset(name for node in nodes for name in (node.name, *node.input, *node.output) if name)

    @property
    def producer(self) -> str:
        """The exporter and its version, as in `pytorch 2.4.0`."""
        return f"{self.proto.producer_name} {self.proto.producer_version}".strip()

    def copy_to(self, folder: Path) -> Path:
        """Copy it byte for byte, links resolved. Files that are there already are kept."""
        for location, path in self.files.items():
            if not (folder / location).exists():
                copy_atomically(path, folder / location)
        return folder / COPY_NAME


def read_model(path: Path) -> ModelFile:
    """Read a model's graph, or raise BadInput."""
    try:
        return _read(path)
    except OSError as error:
        raise BadInput(
            f"cannot read {error.filename or path}: {error.strerror}. Check the path and its permissions."
        ) from None


def _read(path: Path) -> ModelFile:
    proto = _parse(path)
    _check_nesting(path, proto.graph, 0)
    nodes = count_nodes(proto.graph)
    if nodes > MAX_NODES:
        raise BadInput(f"{path} has {nodes:,} nodes; the limit is {MAX_NODES:,}. Export a part of the model.")
    _check_functions(path, proto)
    _spell_out_bytes(proto)
    files = {COPY_NAME: path}
    for tensor in external_tensors(proto):
        _locate(tensor, path, files)
    return ModelFile(path, proto, files, nodes)


def _parse(path: Path) -> ModelProto:
    if path.is_dir():
        inside = next(iter(sorted(path.glob("*.onnx"))), None)
        raise BadInput(f"{path} is a folder. Give the .onnx file{f', such as {inside}' if inside else ''}.")
    if not path.exists():
        aside = " (it is a broken link)" if path.is_symlink() else ""
        raise BadInput(f"{path} does not exist{aside}. Check the path.")
    if not path.is_file():
        raise BadInput(f"{path} is not a regular file. Save the model to a file first.")
    if not path.stat().st_size:
        raise BadInput(f"{path} is empty. Export or download the model again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        try:
            proto = ModelProto.FromString(lazy_weights.without_weights(mapped, COPY_NAME))
            if proto.graph.node:
                return proto
            problem = "holds no ONNX nodes. Check that it is the right file, and whole."
        except (DecodeError, RecursionError) as error:
            if isinstance(error, RecursionError) or lazy_weights.nests_past(mapped, MAX_NESTING):
                raise _too_deep(path) from None
            problem = "is truncated or is not an ONNX model. Export or download it again."
        # Only now, as a model can begin like another kind of file: one by ORTModule does.
        raise BadInput(f"{path} {file_type.describe(mapped[:4096]) or problem}")


def _spell_out_bytes(message: Message) -> None:
    """Protobuf hands over a name that is not UTF-8 as bytes, which it then refuses to take back."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in [value] if isinstance(value, Message) else value:
                _spell_out_bytes(item)
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, as_text(value))
        elif field.type == field.TYPE_STRING and not isinstance(value, str) and bytes in map(type, value):
            replace_all(value, map(as_text, value))


def _check_nesting(path: Path, graph: GraphProto, depth: int) -> None:
    if depth > MAX_NESTING:
        raise _too_deep(path)
    for node in graph.node:
        for body in bodies(node):
            _check_nesting(path, body, depth + 1)


def _check_functions(path: Path, model: ModelProto) -> None:
    """A small file can hold functions that call one another into billions of nodes."""
    try:
        expanded = count_expanded(model) if model.functions else 0
    except RecursionError:
        raise BadInput(f"{path} nests the calls of its local functions too deeply. Inline them.") from None
    if expanded > MAX_NODES:
        raise BadInput(
            f"{path} has {expanded:,} nodes once its local functions are written out; the limit is "
            f"{MAX_NODES:,}. Export a part of the model."
        )


def _too_deep(path: Path) -> BadInput:
    return BadInput(f"{path} nests If, Loop or Scan past the limit of {MAX_NESTING} levels. Flatten it.")


def _locate(tensor: TensorProto, model: Path, files: dict[str, Path]) -> None:
    """Add the file that holds a tensor to `files`."""
    again = "Save the model again, with its weights beside it."
    try:
        location, offset, length = extent_of(tensor)
    except (ValueError, KeyError):
        raise BadInput(f"the external data of {tensor.name!r} in {model} is malformed. {again}") from None
    if location not in files:
        if leaves_its_folder(location):
            raise BadInput(
                f"{model} keeps weights at the location {location!r}, which must be a relative path "
                f"without '..'. {again}"
            )
        # In the Hugging Face cache, the weights lie beside the link and not beside its target.
        places = [model.parent / location, model.resolve().parent / location]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise BadInput(f"the external data of {model} is missing: {places[0]}. Copy that file there.")
        found.open("rb").close()  # If it is unreadable, say so before the run begins.
        files[location] = found
    if min(offset, length) < 0 or offset + length > files[location].stat().st_size:
        with files[location].open("rb") as file:
            what = file_type.describe(file.read(4096)) or "is truncated. Copy or download it again."
        raise BadInput(f"{files[location]}, the external data of {model}, {what}")
