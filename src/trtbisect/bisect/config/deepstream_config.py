"""Reads DeepStream's configuration files, in GLib's key-file format or in YAML."""

import configparser
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trtbisect.bisect.config.user_files import Found, UserFiles
from trtbisect.errors import BadInput
from trtbisect.failure import decode_lines
from trtbisect.text import clipped

Groups = dict[str, dict[str, str]]

_MOST_BYTES = 1 << 20
_GIE = r"primary[-_]gie\d*|secondary[-_]gie\d*"
_GROUP = rf"(?:property|application|{_GIE})"
_OTHER_MODELS = {
    "tlt-encoded-model": "an encoded TAO model. Export it from TAO as ONNX",
    "uff-file": "a UFF model. Export it to ONNX",
    "model-file": "a Caffe model, or weights that a custom library reads. Export it to ONNX",
    "model-engine-file": "an engine that is already built. Find the ONNX file that it came from",
}


@dataclass(frozen=True)
class Config:
    """The `property` group of an nvinfer configuration."""

    file: Found
    values: Mapping[str, str]

    def text(self, key: str) -> str:
        return self.values.get(key, "")

    def items(self, key: str) -> list[str]:
        return [item for part in self.text(key).split(";") if (item := part.strip())]

    def number(self, key: str, default: int, allowed: range = range(1 << 31)) -> int:
        text = self.text(key) or str(default)
        # GLib ignores whatever follows a number after a space.
        if not (match := re.match(r"[-+]?[0-9]{1,10}(?!\S)", text)) or int(match[0]) not in allowed:
            bound = f" from {allowed[0]} to {allowed[-1]}" if allowed.stop < 1 << 31 else ""
            raise self.refusal(key, f"a whole number{bound}")
        return int(match[0])

    def is_on(self, key: str) -> bool:
        word = (self.text(key) or "0").split()[0].lower()
        if word not in ("0", "1", "false", "true"):
            raise self.refusal(key, "0 or 1")
        return word in ("1", "true")

    def path(self, key: str) -> str:
        return self.file.beside(self.text(key))

    def refusal(self, key: str, wanted: str) -> BadInput:
        return BadInput(
            f"{self.file}: {key} must be {wanted}, not {clipped(self.text(key), 200)!r}. Correct it."
        )

    def model(self) -> str:
        for key in ("onnx-file", "tlt-encoded-model"):
            if self.text(key) and (key == "onnx-file" or self.text(key).endswith(".onnx")):
                return self.path(key)
        for key, advice in _OTHER_MODELS.items():
            if self.text(key):
                raise BadInput(
                    f"{self.file} has no onnx-file. Its {key} is {advice}, and name that after the"
                    " configuration: -- --onnx=FILE"
                )
        raise BadInput(f"{self.file} has no onnx-file. Give the nvinfer configuration that names your model.")


async def read_config(file: Found, files: UserFiles, say: Callable[[str], None]) -> Config | None:
    """The nvinfer configuration that a file is, or leads to. None if it is not DeepStream's."""
    if (groups := _groups(file)) is None:
        return None
    if "property" in groups:
        return Config(file, groups["property"])
    engines = {name: Config(file, groups[name]) for name in sorted(groups) if re.fullmatch(_GIE, name)}
    named = {
        name: each.path(key)
        for name, each in engines.items()
        for key in ("config-file", "config-file-path")
        if each.text(key) and each.text("enable").lower() not in ("0", "false")
    }
    if not named:
        raise BadInput(
            f"{file} configures a DeepStream application, but enables no primary-gie or secondary-gie with a"
            " config-file. Give the nvinfer configuration that names your model."
        )
    (name, path), *others = named.items()
    if engines[name].number("plugin-type", 0) == 1:
        raise _for_triton(f"{name} of {file}")
    say(f"Following {name} of {file} to {path}")
    if others:
        say(f"For another of its models, give that file instead: {', '.join(path for _, path in others)}")
    inner = await files.find(path, file)
    if "property" not in (groups := _groups(inner) or {}):
        problem = "is no nvinfer configuration" if inner.path.exists() else "does not exist"
        raise BadInput(f"{inner}, the config-file of {name} in {file}, {problem}. Correct the path.")
    overrides = {key: text for key in ("batch-size", "gpu-id") if (text := engines[name].text(key))}
    config = Config(inner, groups["property"])
    return replace(config, values={**config.values, **overrides})


def _groups(file: Found) -> Groups | None:
    text = _text(file.path)
    try:
        if re.search(rf"(?m)^\s*\[{_GROUP}\]", text):
            return _key_file(text)
        if re.search(rf"(?m)^\s*{_GROUP} *:", text):
            return _yaml(text)
    except (ValueError, RecursionError, configparser.Error) as error:
        raise BadInput(f"cannot read the configuration {file}: {clipped(str(error), 300)}") from None
    if re.search(r"(?m)^\s*infer_config\s*:?\s*\{", text):
        raise _for_triton(str(file))
    return None


def _text(path: Path) -> str:
    """Nothing for a model, whose first field is the number 1, or for what cannot be read."""
    try:
        if os.path.isfile(path) and path.stat().st_size < _MOST_BYTES:
            with path.open("rb") as stream:
                return "" if stream.peek(1).startswith(b"\x08") else "\n".join(decode_lines(stream))
    except (OSError, BadInput):
        pass
    return ""


def _key_file(text: str) -> Groups:
    parser = configparser.ConfigParser(
        delimiters="=", inline_comment_prefixes="#", allow_no_value=True, strict=False, interpolation=None
    )
    # An indented line is no continuation in this format.
    parser.read_file(["[header]", *map(str.strip, text.split("\n"))], "it")
    return {name: {key: value or "" for key, value in group.items()} for name, group in parser.items()}


def _yaml(text: str) -> Groups:
    import yaml

    try:
        content = yaml.safe_load(re.sub(r"(?m)^%YAML:.*", "", text).expandtabs(2))  # OpenCV's header.
    except yaml.YAMLError as error:
        raise ValueError(str(error).replace('in "<unicode string>", ', "at ")) from None
    groups = content.items() if isinstance(content, dict) else ()
    return {
        str(name): {str(key): _scalar(value) for key, value in group.items()}
        for name, group in groups
        if isinstance(group, dict)
    }


def _scalar(value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    return ";".join(str(part) for part in parts if isinstance(part, str | int | float))


def _for_triton(what: str) -> BadInput:
    return BadInput(
        f"{what} is for nvinferserver, which leaves the model to Triton. Give the ONNX file from Triton's"
        " model repository, with its flags: trtbisect MODEL.onnx -- --fp16"
    )
