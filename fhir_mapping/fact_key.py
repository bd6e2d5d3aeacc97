"""What a fact is asked for by: `creatinine`, or with a selector `creatinine@baseline`."""

from functools import lru_cache
from typing import NamedTuple


class FactKey(NamedTuple):
    """Manifests, tables, rules and JSON hold a key as its text."""

    name: str
    selector: str = ""

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> "FactKey":
        name, _, selector = text.partition("@")
        return FactKey(name, selector)

    def __str__(self) -> str:
        return f"{self.name}@{self.selector}" if self.selector else self.name
