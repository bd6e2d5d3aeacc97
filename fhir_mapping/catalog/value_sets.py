"""The codes of a ValueSet that a terminology server has expanded."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from heartcard_support.errors import InputError


class _Contains(msgspec.Struct):
    system: str | None = None
    code: str | None = None
    contains: list["_Contains"] = []
    total: int = 0


class _ValueSet(msgspec.Struct):
    expansion: _Contains


def read_expansion(path: Path) -> list[str]:
    """As `system|code`."""
    try:
        expansion = msgspec.json.decode(path.read_text("utf-8-sig"), type=_ValueSet).expansion
    except OSError as error:
        raise InputError(f"value_sets: {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"value_sets: {path} must be a ValueSet with an expansion ($expand): {error}") from None
    tokens = list(_flattened(expansion))
    if not tokens or expansion.total > len(tokens):
        raise InputError(f"value_sets: {path} holds {len(tokens)} of {expansion.total} codes; expand it in full")
    return tokens


def _flattened(parent: _Contains) -> Iterator[str]:
    for child in parent.contains:
        if child.system and child.code:
            yield f"{child.system}|{child.code}"
        yield from _flattened(child)
