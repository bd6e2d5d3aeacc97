"""From a file to decoded JSON. Every way in reads through here, so all accept the same and refuse in the same words."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader, BytesIO
from itertools import islice
from pathlib import Path
from typing import TypeVar

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from fhir_mapping.fhir.datatypes import as_list
from heartcard_support.errors import InputError

SUFFIXES = (".json", ".ndjson", ".jsonl")
# The log of a bulk export lies among its files, and quotes them.
EXPORT_LOG = "log.ndjson"

# RFC 1952. An upload has no name to go by, and a bulk export's files may have any.
_GZIP_ID = b"\x1f\x8b"
# Some transfers pad a file with NULs, and `copy` on Windows ends it with Ctrl-Z.
_BLANK = b" \t\r\n\0\x1a"
_decode_object = Decoder(dict[str, Raw]).decode

T = TypeVar("T")


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name != EXPORT_LOG and not path.name.startswith("."))


def has_json_name(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


@contextmanager
def open_file(source: Path | bytes, name: str) -> Iterator[BufferedIOBase]:
    """A file on disk or an upload, decompressed as it is read."""
    try:
        with source.open("rb") if isinstance(source, Path) else BufferedReader(BytesIO(source)) as file:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_ID) else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name}: the gzip file is damaged or cut short; download it again") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def read_file(source: Path | bytes, name: str, max_bytes: int) -> bytes:
    """All of it. The limit is on its size after decompression."""
    with open_file(source, name) as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{name}: more than {max_bytes >> 20} MB; split it")
    return content


def utf8(text: bytes) -> bytes:
    """A line or a document without its byte order mark, which joined files have in the middle.

    Raises UnicodeDecodeError. msgspec does not check the encoding of what it skips.
    """
    return text if text.isascii() else text.decode().lstrip("\ufeff").encode()


def is_blank(line: bytes) -> bool:
    return not line.strip(_BLANK)


class NotUtf8Error(InputError):
    pass


def decode_file(content: bytes, name: str, decode: Callable[[bytes], T | list[T]]) -> list[T]:
    """The values in one JSON document, in an array, or in NDJSON."""
    try:
        document = utf8(content).rstrip(_BLANK)
        return as_list(decode(document)) if document else []
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        if not _is_ndjson(content):
            raise _refusal(error, content, name) from None
    values: list[T] = []
    for number, line in enumerate(BytesIO(content), 1):
        try:
            if not is_blank(text := utf8(line)):
                values += as_list(decode(text))
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _refusal(error, line, f"{name}, line {number}") from None
    return values


def not_utf8(place: str, byte: int) -> NotUtf8Error:
    return NotUtf8Error(f"{place}: not UTF-8, as FHIR requires (byte {byte}); save it as UTF-8")


def _is_ndjson(content: bytes) -> bool:
    """Whether one of the first two lines is an object by itself. The other may be the bad line to report."""
    lines = (line for line in BytesIO(content) if not is_blank(line))
    first_two = list(islice(lines, 2))
    return len(first_two) == 2 and any(map(_is_object, first_two))


def _is_object(line: bytes) -> bool:
    try:
        _decode_object(utf8(line))
    except (ValueError, RecursionError):
        return False
    return True


def _refusal(error: Exception, text: bytes, place: str) -> InputError:
    """Why the text did not decode, where there is a plainer cause than the decoder's."""
    if isinstance(error, UnicodeDecodeError):
        return not_utf8(place, error.start)
    if isinstance(error, RecursionError):
        return InputError(f"{place}: the JSON is nested too deeply")
    if (position := text.rstrip(_BLANK).find(0)) >= 0:
        # As in UTF-16.
        return not_utf8(place, position)
    if utf8(text).lstrip().startswith(b"<"):
        return InputError(f"{place}: this is XML; ask the server for JSON (_format=json)")
    return InputError(f"{place}: {error}")
