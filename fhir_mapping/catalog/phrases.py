"""Finding any of a few thousand words in a short text, at one dictionary look-up per word of the text."""

import re
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

_WORDS = re.compile(r"[^\W\d_]+|\d+")
_KEY = 3


def words(text: str) -> list[str]:
    return _WORDS.findall(text.casefold())


class Phrases(Generic[T]):
    """Each phrase matches from the start of a word. One that ends in a space must end with a word too."""

    def __init__(self, meanings: Iterable[tuple[str, T]]) -> None:
        self._by_start: dict[str, list[tuple[str, T]]] = {}
        for phrase, meaning in meanings:
            plain = " ".join(words(phrase))
            if phrase.endswith(" ") or len(plain) < _KEY:
                plain += " "
            self._by_start.setdefault(plain[:_KEY], []).append((plain, meaning))
        self._alone = {start: tuple([plain for plain, _ in same]) for start, same in self._by_start.items()}

    def find(self, texts: Iterable[str]) -> list[T]:
        # No phrase has the word "0", so none can reach from one text into the next.
        tokens = words(" 0 ".join(dict.fromkeys(texts)))
        plain = " ".join(tokens) + " "
        found = []
        position = 0
        for token in tokens:
            start = plain[position : position + _KEY]
            if start in self._alone and plain.startswith(self._alone[start], position):
                found += [meaning for phrase, meaning in self._by_start[start] if plain.startswith(phrase, position)]
            position += len(token) + 1
        return found
