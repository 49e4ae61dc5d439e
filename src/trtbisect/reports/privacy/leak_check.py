"""Finds the user's own names in text, for `--private`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from trtbisect.reports.privacy.common_words import is_ordinary, words_of

MIN_LOGGED_WORD = 7
"""A plain word that is shorter may well be one of TensorRT's that `ordinary` does not know."""
_TOKEN = re.compile(r"[^\W_]+")


class Secrets:
    """Sorts names by where finding one proves a leak.

    `/backbone/Conv_3` proves it anywhere. A plain word such as `background` does in a model or a log, but a
    report's own prose and style sheet may use it. `input`, `1` and `Conv` prove nothing.
    """

    def __init__(self, names: Iterable[str]) -> None:
        telling = {name for name in map(str.strip, names) if not is_ordinary(name) or _is_path(name)}
        # Myelin turns each punctuation mark of a name into an underscore.
        telling |= {re.sub(r"\W", "_", name) for name in telling if not is_ordinary(name)}
        # There can be 100,000 names, so each is filed under one of its tokens, the longest.
        self._by_token: defaultdict[str, list[tuple[str, set[str]]]] = defaultdict(list)
        for name in telling:
            tokens = _TOKEN.findall(name)
            self._by_token[max(tokens, key=len)].append((name, set(tokens)))

    def in_model(self, text: str) -> list[str]:
        """The names that the text holds, longest first."""
        present = set(_TOKEN.findall(text))
        filed = (entry for token in present for entry in self._by_token.get(token, ()))
        likely = (name for name, tokens in filed if tokens <= present and name in text)
        return sorted((name for name in likely if _pattern(name).search(text)), key=lambda n: (-len(n), n))

    def in_log(self, text: str) -> list[str]:
        return [name for name in self.in_model(text) if not _is_word(name) or len(name) >= MIN_LOGGED_WORD]

    def in_prose(self, text: str) -> list[str]:
        return [name for name in self.in_model(text) if not _is_word(name)]

    def redact(self, text: str, new_names: Mapping[str, str]) -> str:
        """Put the new name, or else a blank, in the place of each secret."""
        for name in self.in_model(text):
            text = _pattern(name).sub(new_names.get(name, "<name>").replace("\\", r"\\"), text)
        return text


def _is_word(name: str) -> bool:
    return name.isascii() and name.isalpha()


def _is_path(name: str) -> bool:
    return "/" in name and len(words_of(name)) > 1


def _pattern(name: str) -> re.Pattern[str]:
    before = r"(?<![^\W_])" if name[0].isalnum() else ""
    after = r"(?![^\W_])" if name[-1].isalnum() else ""
    return re.compile(before + re.escape(name) + after)
