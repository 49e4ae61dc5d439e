"""How loggers dress a message: timestamps, severity tags, and the typography of a forum post."""

import re
from enum import Enum
from typing import NamedTuple

from trtbisect.failure.log.decoding import without_colour

LONGEST_MESSAGE = 4000


class Level(Enum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "chatter"
    NONE = "none"
    """No tag: a continuation, a library writing past the logger, or somebody else's output."""


class Line(NamedTuple):
    level: Level
    message: str
    prefixed: bool
    indented: bool = False
    by_library: bool = False
    """It is tagged as TensorRT's own."""


_TYPOGRAPHY = str.maketrans(
    {"“": '"', "”": '"', "‘": "'", "’": "'", "…": "...", "→": "->", "–": "--", "—": "---", "\xa0": " "}
    | dict.fromkeys("\u200b\ufeff\0")
)
_LEVELS = {
    **dict.fromkeys(("E", "F", "!", "ERROR", "ERR", "FATAL", "CRITICAL", "INTERNAL_ERROR"), Level.ERROR),
    **dict.fromkeys(("W", "WARN", "WARNING"), Level.WARNING),
    **dict.fromkeys(("I", "V", "X", "D", "INFO", "VERBOSE", "DEBUG"), Level.INFO),
}
_WORD = "INTERNAL_ERROR|ERROR|FATAL|CRITICAL|WARNING|WARN|INFO|VERBOSE|DEBUG"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,:]\d+)?Z?"
_TAG = re.compile(
    rf"""\s*(?:
      \[(?P<letter>[EFWIVXD!])\]
    | \[(?P<onnxruntime>[EFWIV]):onnxruntime:[^\]]*\]
    | \[[^\]\[]{{0,24}}{_CLOCK}[\s:]*(?P<stamped>(?i:{_WORD}))?\s*\]
    | \[\s*(?P<bracketed>(?i:{_WORD}))\s*\]:?
    | (?P<bare>(?i:{_WORD}))\s*:(?!:)(?:root:)?
    | (?P<spaced>{_WORD})\s+(?:-\s|(?=\[))
    | (?P<glog>[EFWI])\d{{4}}\ {_CLOCK}\ +\d+\ [\w.]+:\d+\]
    | (?:\d{{2,4}}[-/]\d\d[-/]\d{{2,4}}[-T:\ ])?{_CLOCK}(?:,root)?(?:\ -\ |:)?
    | \[(?:TRT|TensorRT|TRT-LLM|TensorRT-LLM|Torch-TensorRT[^\]]*|[\w.]+\.py:\d+)\](?::|\ -\ )?
    | (?<=\])\[\w+\.\w+:\d+\]:
    | (?:NVInfer|TensorRT|trt_infer):(?!:)
    | \S+\.cpp:\d+\ (?=\[TRT\])
    | (?P<quote>>(?=\s)|\*\*(?=\w))
    )""",
    re.VERBOSE,
)
_MARGIN = re.compile(
    rf"""(?:(?:
      [a-z][\w.-]*\ +\|(?:\ [\d-]{{10}}\ {_CLOCK}\ )? | \[[\w.]+-\d+\] | \[rank\d+\]: | \#\d+\ \d+\.\d+
      | \([\w.]+\ pid=\d+[^)]*\) | [A-Z][a-z]{{2}}\ +\d+\ {_CLOCK}\ \S+\ \S+\[\d+\]:
    ) | [\d-]{{10}}T{_CLOCK}(?<=Z))(?:\ |$)""",
    re.VERBOSE,
)
"""What Docker, ROS, torchrun, Ray, the system's journal and CI services put before every line."""
_LONGEST_MARGIN = 400
_SURE_TAG = re.compile(
    rf"""
      \[(?:TRT|TensorRT)\]:?\ ?(?:\[[EFWIV]\]|(?:{_WORD}):) | \[[EFWIV]\]\ \[TRT\] | \[[EFWIV]:onnxruntime:
    | \[[^\]\[]{{0,24}}{_CLOCK}\s+(?:{_WORD})\] | (?:{_WORD}):\ \[(?:TRT|Torch-TensorRT)
    """,
    re.VERBOSE,
)
"""TensorRT's own severity, which counts wherever it stands."""
_HOSTS_SEVERITY = re.compile(
    rf"""(?<![^\s\]\[|):,])(?:
      \[(?P<letter>[EFWIV])\](?=\s|\[)
    | \[\s*(?P<bracketed>(?i:{_WORD}|ERR))\s*\]:?
    | (?P<glog>[EFWI])(?:\d{{4}}\ {_CLOCK}\ +\d+)?\ \S+\.\w+:\d+\]
    | k?(?P<word>{_WORD}|ERR)(?:\ \S+\.\w+:\d+\]|:(?!:)|(?=\s))
    )""",
    re.VERBOSE,
)
_NO_MARGIN = re.compile(
    r"""["']|Error\b|Exception|Assert|CHECK|(?i:fail)|\.(?:cpp|hpp|h):\d+:|&&&&|what\(\)"""
)
_BEFORE_A_WORD = re.compile(rf"{_CLOCK}|(?:^|[\]|):-]|^\[\w+)\s*$")
_HOSTS_LABELS = re.compile(r"(?:\s*(?:\[(?!\d+\])[\w./ -]+(?::\d+)?\]:?|[-|](?=\s)))*")
_LIBRARY_MESSAGE = re.compile(
    r"(?<!\S)(?:Error\[\d+\]: |\d+: )?(?:(?:\[[^\]\s]+::\d+\] |\w+::\w+: )Error Code \d+:|Error Code: \d+:"
    r"|\S+\.\w+ \(\d+\) - \w+ Error in )"
)
_WRAPS_A_MESSAGE = re.compile(r"Error Code|Error\[|Skipping|In function|In node|Invalid Node|what\(\)|Assert")
_CALLER = re.compile(r"\t\S+\.\w+:\d+$")


def read_line(raw: str) -> Line:
    """Split a line into its severity and its message. Of stacked tags, the last is TensorRT's own."""
    text = without_colour(raw[:LONGEST_MESSAGE])
    if not text.isascii() or "\0" in text:
        text = text.translate(_TYPOGRAPHY)
    if margin := _MARGIN.match(text):
        text = text[margin.end() :]
    level, start, prefixed = _read_tags(text, 0, Level.NONE)
    if buried := _buried_tag(text, start, level, prefixed):
        if name := buried.lastgroup:
            level, start = _LEVELS[buried[name].upper()], buried.end()
            start = labels.end() if (labels := _HOSTS_LABELS.match(text, start)) else start
        else:
            start = buried.start()
        level, start, _ = _read_tags(text, start, level)
        prefixed = True
    by_library = "[TRT]" in text[:start] or "[TensorRT]" in text[:start]
    message = text[start:].strip().removesuffix("**")
    return Line(level, _without_host(message), prefixed, text.startswith("  "), by_library)


def _read_tags(text: str, start: int, level: Level) -> tuple[Level, int, bool]:
    prefixed = False
    while tag := _TAG.match(text, start):
        start = tag.end()
        prefixed = prefixed or tag.lastgroup != "quote"
        if tag.lastgroup not in (None, "quote"):
            level = _LEVELS[tag[tag.lastgroup or 0].upper()]
    return level, start, prefixed


def _buried_tag(text: str, start: int, level: Level, prefixed: bool) -> re.Match[str] | None:
    """A severity further along the line, if what stands before it is no message."""
    found = _SURE_TAG.search(text, start, start + _LONGEST_MARGIN)
    if not found and level is Level.NONE:
        found = _HOSTS_SEVERITY.search(text, start, start + _LONGEST_MARGIN)
    if not found or _NO_MARGIN.search(before := text[start : found.start()]):
        return None
    is_prose = found.lastgroup == "word" and not (prefixed or _BEFORE_A_WORD.search(before))
    return None if is_prose else found


def _without_host(message: str) -> str:
    """A host adds its own name and source location to what TensorRT tells it."""
    found = _LIBRARY_MESSAGE.search(message) if "Error" in message else None
    if found and not _WRAPS_A_MESSAGE.search(message, 0, found.start()):
        message = message[found.start() :]
    return _CALLER.sub("", message) if "\t" in message else message
