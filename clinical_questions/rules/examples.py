"""The rules' examples, from `examples.toml`."""

from functools import cache
from pathlib import Path
from typing import Literal

from fhir_mapping.catalog.schema import Strict, Value
from heartcard_support.toml import read_toml

NOT_KNOWN = "?"

Given = dict[str, Value | tuple[float, int]]


class Example(Strict, frozen=True, kw_only=True):
    given: Given
    discharge: bool = False
    gets: Literal[
        "a danger",
        "a remark",
        "the offer",
        "the offer, on a condition",
        "the offer, with a check",
        "the offer withheld",
        "nothing",
    ]


class Examples(Strict, frozen=True, kw_only=True):
    usual: Given
    examples: dict[str, list[Example]]
    """By rule."""


@cache
def shipped_examples() -> Examples:
    return read_toml(Path(__file__).with_suffix(".toml"), Examples)
