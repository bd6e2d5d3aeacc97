"""Reading a TOML file, with errors that name the file, the key and what is allowed."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from heartcard_support.errors import InputError

T = TypeVar("T")


def read_document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8, as TOML requires (byte {error.start}); save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None


def read_toml(path: Path, shape: type[T]) -> T:
    document = read_document(path)
    try:
        _check_keys(document, msgspec.inspect.type_info(shape), "")
        return msgspec.convert(document, shape)
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from None


def _check_keys(value: Any, shape: msgspec.inspect.Type, place: str) -> None:
    """msgspec's own errors name neither the allowed keys nor a table's key."""
    inspect = msgspec.inspect
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in shape.fields}
        for key, inner in value.items():
            one_of(place or "the top level", key, fields)
            _check_keys(inner, fields[key], f"{place}.{key}".lstrip("."))
    elif isinstance(shape, inspect.UnionType) and isinstance(value, dict):
        for table in (option for option in shape.types if isinstance(option, inspect.StructType) and not option.tag):
            _check_keys(value, table, place)
    elif isinstance(shape, inspect.DictType) and isinstance(value, dict):
        for key, inner in value.items():
            _check_keys(inner, shape.value_type, f"{place}.{key}")
    elif isinstance(shape, inspect.LiteralType):
        one_of(place, value, [str(allowed) for allowed in shape.values])
    elif isinstance(shape, inspect.VarTupleType) and not isinstance(value, list):
        raise InputError(f"{place}: must be a list, in square brackets")
    elif isinstance(shape, inspect.FloatType) and type(value) not in (int, float):
        raise InputError(f"{place}: must be a number, without quotes")


def one_of(key: str, given: Any, allowed: Collection[str]) -> None:
    if not (isinstance(given, str) and given in allowed):
        close = get_close_matches(str(given), allowed, 1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise InputError(f"{key}: {given!r} is not known{hint}; allowed: {', '.join(sorted(allowed))}")
