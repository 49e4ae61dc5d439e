"""A message's key: its fixed words, error numbers and source location, without anything that a cut changes.

Names are recognised by their looks and their place, never looked up, so that a log gives the same key with
and without its model. They leave no mark behind, because a name can also be empty.
"""

import re
from functools import lru_cache

from trtbisect.failure.error_codes import error_codes
from trtbisect.failure.types import Signature

KEY_FORMAT = 2
"""Goes up whenever a log gives another key than before, so that stored keys are made anew from their logs."""
MOST_WORDS = 20
_FEWEST_WORDS = 4
CUT_OFF_LENGTH = 480
"""TensorRT cuts a message off a little past this length, so long names push its last words out."""
AT, CUT_OFF = " @ ", "..."
VARYING = "<*>"
"""In a key, it stands for any run of words, or none. A bare `*` would not do: conditions multiply."""

_SUFFIX = r"\.(?:cpp|cc|cu|cuh|hpp|h|c)"
_LOCATION = re.compile(rf"(?<![\w.])(?P<file>\w+{_SUFFIX})(?:::?[^\s\]\[]*?::?|:| \()(?P<line>\d+)\b")
_SIGNED = re.compile(r"(?<!\S)In \S+ at \S*(?= In\b| I?$| \(|\)?$)|(?<=\s)(?:In(?: \w+(?: at?)?)?|I) ?$")
_FRAMING = re.compile(
    rf"""
      \[[^\]\s]+{_SUFFIX}:[^\]]*\]
    | (?<!\S)\S+{_SUFFIX}(?::\d+:?|\ \(\d+\)\ -)(?:\ In\ function\ \S+)?
    | \bError\[\d+\]: | ^\d+:\ | ^\s*\[\d+\]\ | \bERROR:
    """,
    re.VERBOSE | re.MULTILINE,
)
_ERROR_CODE = re.compile(r"Error Code \d+: [\w ]+? \((.*?)\)?\s*\Z", re.DOTALL)
_WRAPPERS = re.compile(
    r"Skipping tactic ?\S* due to (?:exception:?|Myelin error:)?|In node -?\d+ .*?\(\w+\): [A-Z_]+: "
)
_FRAME = re.compile(
    r"""
      Error\[\d+\]: | ^\d+: | \[[\w.]*:[^\]]{0,200}\] | \bI[A-Z]\w+::\w+: | \bMyelin\w*Exception
    | (?:Internal\ )?Error(?:\ Code:?(?:\ \d+:(?:\ [A-Z]\w*){0,3})?)?(?=:|\ Skipping|\s*$)
    | Skipping(?:\ tactic(?:\ ?\S*\d\w*)?(?:\ due(?:\ to(?:\ exception)?)?)?)?
    """,
    re.VERBOSE,
)
_CONDITIONS = (
    re.compile(r"\bD?CHECK(?:_\w+)?\((.*?)\)\sfailed"),
    re.compile(r"\bAssertion fail(?:ed|ure): *(.*?)(?:(?<=\S): |\.? In \S+ at |\. |$)", re.MULTILINE),
    re.compile(r"\bAssertion [`']?(.*?)'? failed"),
    re.compile(r"\.\w+:\d+ (.*) -- assertion failed"),
    re.compile(r"Assertion Error in \S+ \d+ \((.*)\)"),
    re.compile(r'(?:^|(?<=\] ))((?!\[)[^\n:]+ && ".*")', re.MULTILINE),
    re.compile(r"Parameter check failed.*?condition: (.*?)(?:\. |$)", re.MULTILINE),
)
FOREIGN_NODE = re.compile(r"\{ForeignNode\[(.*?)(?:\]\}|$)")
_OPERATION_DUMP = re.compile(r"\boperation:\s+(?:\d+: )?(\w+):.*", re.DOTALL)
_DUMPS = (
    (_OPERATION_DUMP, r"operation \1"),
    (re.compile(r"^.* : \w+\[.*? = (\w+)\(.*$", re.MULTILINE), r"\1"),
    (re.compile(r"(implementation for) node\s*(?:\{(ForeignNode))?.*", re.DOTALL), r"\1 \2"),
    (FOREIGN_NODE, "_"),
    (re.compile(r"\(Unnamed Layer[*_]? ?\d+\)(?: \[\w+\])?\S*?(?=:?(?:\s|$))"), "_"),
    (re.compile(r"^Invalid Node -.*", re.MULTILINE), "Invalid Node."),
    (re.compile(r"(?<!\S)(?:\S+ (?:\+|\|\|) )+\S+?(?=:?(?:\s|$))"), "_"),
    # 7.x gives the cause in brackets: "Cuda Error in free: 702 (the launch timed out)".
    (re.compile(r"(?<=: )-?\d+ \(([A-Za-z]+ [^()]*)\)"), r"\1"),
)
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"\n]*)"|'([^'\n]*)')(?!\w)""")
_NOUN = (
    r"(?:[Nn]ode|[A-Za-z]*[Ll]ayer|[Tt]ensor|[Ii]nputs?|[Oo]utputs?|[Cc]onstant|[Ww]eights|binding|named?)"
)
_GLUE = r"(?:is|are|has|have|was|must|cannot|can|does|do|should|requires|failed|with|in|of|to|for|not|and|or)"
_PROPERTY = r"(?:types?|shapes?|dimensions?|dims|ranks?|sizes?|count|volume|formats?|precisions?|channels?)"
_NAME_PLACES = re.compile(
    rf"""
      (?:^\s*|(?<=[.:]\ ))(?!\w+(?:Error|Exception):)(\S+:)(?=\s|$)
    | (?<![^\s(])(?:[Ll]ayer|[Nn]ode|[Tt]ensor)\ ((?:(?!{_GLUE}\b)[^\s:]*[^\s:.,]\ ){{2,}})(?=is\ |has\ )
    | (?<![^\s(])(?:{_NOUN}|[Nn]ode:|[Ll]ayer:|[Tt]ensor:|name:)[ ]
      (?!(?:{_GLUE}|{_PROPERTY})[.,]?(?:\s|$)|{_NOUN}\ |[Tt]ensor:\ )(\S+(?:(?:\ and\ \S+)+(?=:\ ))?)
    | ^\s*(\S+)\ (?=requires\ |has\ |cannot\ |is\ )
    """,
    re.VERBOSE | re.MULTILINE,
)
_OPERATOR = re.compile(r"(?:find plugin|registered for op): (\w+)")
_ANY_PLUGIN = re.compile(r"(?i:Plugin not found|create (?:the )?plugin)")
_UNSPECIFIC = re.compile(r"false|0|\w*(?i:status|success|result)[\w.]*(?:\(\))?")
"""Conditions that many causes share. The remark after them tells those apart."""
_FIXED_WORD = re.compile(r"[A-Za-z]{2,}(?:[-'][A-Za-z]+)*|k[A-Z][A-Z_]+")
_TOKEN = re.compile(r"(?<![\w/.])[A-Z]+(?:_[A-Z]+)+(?![\w/])|[^\W\x00-\x7f]+")
"""For a message without English words: a constant's name, or another script."""
_TYPE = re.compile(r"(?i:k?(?:u?int\d+|b?float\d*|fp\d+|bf16|half|double|bool))")
_COMMON_NAMES = frozenset({"input", "inputs", "output", "outputs", "node", "layer", "tensor", "data"})
_CODE_WORD = re.compile(r"(?<!\S)#(-?\w+)(?!\S)")
_PUNCTUATION = ".,;:!?()'\""


@lru_cache(maxsize=256)
def key_of(message: str, operator: str = "") -> str:
    """`operator` is the type of the node being parsed, which tells one missing plugin from another."""
    message = _WRAPPERS.split(message)[-1]
    condition = _condition_of(message)
    words = _assertion(condition) if condition else _fixed_words(_body(message), is_cut_off(message))
    if named := _OPERATOR.search(message):
        words += f" [{named[1]}]"
    elif operator and _ANY_PLUGIN.search(message):
        words += f" [{operator}]"
    codes = error_codes(message[condition.end(1) :] if condition else _body(message))
    words = " ".join([*words.split(), *(f"#{code}" for code in codes if code not in words.split())])
    location = _location_of(message, condition.end() if condition else None)
    return words + AT + location if location else words


def same_cause(one: str, other: str, names: frozenset[str]) -> bool:
    """Compare keys, allowing for a message that was cut off, and for a name that looks like a word."""
    if one == other:
        return True
    (words, _, place), (other_words, _, other_place) = one.partition(AT), other.partition(AT)
    if place and other_place and place != other_place and VARYING not in place + other_place:
        return False
    if not _same_codes(words, other_words):
        return False
    both = [_CODE_WORD.sub("", each).split() for each in (words, other_words)]
    if both[0] == both[1] and place == other_place:
        return True
    kept = [[word for word in each if word not in names and word != CUT_OFF] for each in both]
    if VARYING in one + other:
        has_ground = all(set(each) - {VARYING} for each in kept) or bool(place and place == other_place)
        return has_ground and any(_overlap(*map(_tokens, pair)) for pair in (both, kept))
    for whole, part, rest in zip(both, kept, kept[::-1], strict=True):
        if (CUT_OFF in whole or len(whole) == MOST_WORDS) and len(part) > 3 and part == rest[: len(part)]:
            return True
    return kept[0] == kept[1] and len(kept[0]) > 2


def _same_codes(one: str, other: str) -> bool:
    """A key may lack some of the other's error numbers only where it has lost words."""
    codes, other_codes = set(_CODE_WORD.findall(one)), set(_CODE_WORD.findall(other))
    if codes == other_codes:
        return True
    poorer = one if codes < other_codes else other if other_codes < codes else ""
    return VARYING in poorer or CUT_OFF in poorer


def _tokens(words: list[str]) -> list[str]:
    """Brackets stand apart, so that the first and last words of a condition can vary."""
    return [token for token in re.split(rf"\s|({re.escape(VARYING)}|[()])", " ".join(words)) if token]


def _overlap(one: list[str], other: list[str]) -> bool:
    """Whether some run of words fits both."""
    reached = {(0, 0)}
    for i in range(len(one) + 1):
        for j in range(len(other) + 1):
            if (i, j) in reached:
                left, right = one[i : i + 1], other[j : j + 1]
                if VARYING in left + right:
                    reached |= {(i + 1, j), (i, j + 1)}
                elif left == right:
                    reached.add((i + 1, j + 1))
    return (len(one), len(other)) in reached


def without_former_names(signature: Signature, later_text: str, names: frozenset[str]) -> str:
    """A key without the names that passed for words, now that the same cause was logged without them."""
    before, after = (set(re.findall(r"\w+", text)) for text in (signature.text, later_text))
    former = (names & before) - after
    return " ".join(word for word in signature.key.split(" ") if word not in former)


def is_only_wrapper(message: str) -> bool:
    """It has TensorRT's frame for an error, and nothing inside it yet."""
    return bool(_FRAME.match(message)) and not _FRAME.sub("", message).strip(" :.\n")


def names_in(message: str) -> list[str]:
    """The words that look like names or stand where names do, in the order of the message."""
    if condition := _condition_of(message):
        message = message[condition.end() :]
    body = re.sub(r"\[[-\d, ]*\]|\([-\d, ]*\)", " ", FOREIGN_NODE.sub(" ", _unframed(_body(message))))
    placed = [name for match in _NAME_PLACES.finditer(body) for name in match.groups() if name]
    placed += [a or b for a, b in _QUOTED.findall(body)] + re.findall(r" \(([^\s()]+)\)", body)
    words = re.split(r"[\s(),={}]+|\.\.\.", body)
    odd = [word for word in words if re.search(r"\w[/_.]\w|/\w|[A-Za-z]\d", word)]
    found = {name.strip(_PUNCTUATION + " ") for name in placed + odd} - {""}
    return sorted(found, key=lambda name: (body.find(name), -len(name)))


def statement_of(message: str) -> str:
    """What a message says, without the wrappers and the source locations around it."""
    return _unframed(_body(_WRAPPERS.split(re.split(r" In function \S+:\n", message)[-1])[-1]))


def _condition_of(message: str) -> re.Match[str] | None:
    """The source text of a failed assertion, which never holds a name."""
    return next((found for pattern in _CONDITIONS if (found := pattern.search(message))), None)


def _assertion(condition: re.Match[str]) -> str:
    text = " ".join(condition[1].split())
    if not _UNSPECIFIC.fullmatch(text):
        return f"assert({text})"
    remark = _body(condition.string[condition.end() :].lstrip(". ").removesuffix(")"))
    return f"assert({text}) {_fixed_words(remark.partition('. ')[0])}".strip()


def _location_of(message: str, before: int | None) -> str:
    """The innermost place: wrappers put theirs before the one that raised, or after its message."""
    places = list(_LOCATION.finditer(message))
    if places and is_cut_off(message) and places[-1].end() >= len(message) - 1:
        places.pop()  # Its line number may have lost digits.
    if before is None:
        before = signed.start() if (signed := _SIGNED.search(message)) else len(message)
    place = next((p for p in reversed(places) if p.start() < before), places[0] if places else None)
    return f"{place['file']}:{place['line']}" if place else ""


def is_cut_off(message: str) -> bool:
    coded = _ERROR_CODE.search(message)
    return bool(coded and len(coded[1]) >= CUT_OFF_LENGTH)


def _body(message: str) -> str:
    """What stands in the brackets of `Error Code 4: API Usage Error (...)`."""
    coded = _ERROR_CODE.search(message)
    return coded[1] if coded else message


def _unframed(body: str) -> str:
    return _FRAMING.sub(" ", _SIGNED.sub(" ", body)).strip()


def _fixed_words(body: str, cut_off: bool = False) -> str:
    lost_words = cut_off and not (_SIGNED.search(body) or _OPERATION_DUMP.search(body))
    text = _unframed(body)
    if lost_words:
        text = text.rpartition(" ")[0]
    for pattern, replacement in _DUMPS:
        text = pattern.sub(replacement, text)
    text, count = _QUOTED.sub("_", text), 1
    while count:
        text, count = _BRACKETED.subn("_", text)
    # Types in the first sentence say what is wrong; later ones are the particulars of this node.
    first, _, later = _NAME_PLACES.sub(_without_name, text).partition(". ")
    words = [word for word in _split(first) if _FIXED_WORD.fullmatch(word) or _TYPE.fullmatch(word)]
    words += [word for word in _split(later) if _FIXED_WORD.fullmatch(word) and not _TYPE.fullmatch(word)]
    words = _without_common_names(words) or _TOKEN.findall(text)
    return " ".join([*words, *([CUT_OFF] if lost_words else [])][:MOST_WORDS])


def _without_common_names(words: list[str]) -> list[str]:
    """A short message needs those that come in pairs, as in "output tensor", since a name stands alone."""
    is_common = [word in _COMMON_NAMES for word in ("", *words, "")]
    is_short = 0 < len(words) - sum(is_common) < _FEWEST_WORDS
    return [
        word
        for i, word in enumerate(words, start=1)
        if not is_common[i] or (is_short and (is_common[i - 1] or is_common[i + 1]))
    ]


def _without_name(match: re.Match[str]) -> str:
    group = match.lastindex or 0
    return match.string[match.start() : match.start(group)] + ("_." if match[group].endswith(".") else "_ ")


def _split(text: str) -> list[str]:
    return [word.strip(_PUNCTUATION) for word in text.split()]
