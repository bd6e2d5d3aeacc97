"""The files of an export, cut into pieces that can be read at the same time."""

import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from gzip import GzipFile
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import Decoder

from fhir_mapping.fhir.reading import (
    EXPORT_LOG,
    NotUtf8Error,
    decode_file,
    files_in,
    has_json_name,
    is_blank,
    open_file,
    utf8,
)
from heartcard_support.errors import InputError

MAX_LINE_BYTES = 64 * 2**20
PIECE_BYTES = 128 * 2**20
_BLOCK_BYTES = 2**18
# An earlier run's table may lie in the export's folder.
_TABLES = (".csv", ".parquet")


class _Typed(Struct, gc=False):
    resourceType: str | None = None


_decode_line = Decoder(_Typed).decode
_decode_document = Decoder(_Typed | list[_Typed]).decode


class Piece(NamedTuple):
    """The lines that begin within a range of bytes. A gzipped file is one piece."""

    path: Path
    start: int
    end: int
    gzipped: bool


def find_pieces(given: Iterable[Path]) -> tuple[list[Piece], list[Path]]:
    """Files are known by what they hold, not by their names. Also gives what was passed over in folders."""
    files: list[Path] = []
    passed_over = []
    for path in given:
        if path.is_dir():
            for file in files_in(path):
                if not file.is_dir() and _is_ndjson(file):
                    files.append(file)
                else:
                    passed_over.append(file)
        elif path.name != EXPORT_LOG:
            if not _is_ndjson(path):
                raise InputError(f"{path}: no FHIR resource found; give the NDJSON files of a bulk export")
            files.append(path)
    if not files:
        raise InputError("no NDJSON file of FHIR resources was found; give a bulk export's files, or their folder")
    distinct = dict.fromkeys(map(Path.resolve, files))
    return [piece for file in distinct for piece in _cut(file)], passed_over


def _cut(path: Path) -> list[Piece]:
    with open_file(path, str(path)) as file:
        gzipped = isinstance(file, GzipFile)
    size = path.stat().st_size
    step = size if gzipped else PIECE_BYTES
    return [Piece(path, start, min(start + step, size), gzipped) for start in range(0, size, step)]


def _is_ndjson(path: Path) -> bool:
    """False for a file that holds no resources. One that may hold some that we cannot read stops the run."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file; save the export to disk first")
    with open_file(path, str(path)) as file:
        first_line = file.readline(MAX_LINE_BYTES)
        if _is_resource(first_line):
            return True
        if path.suffix.lower() in _TABLES:
            return False
        start = first_line + file.read(MAX_LINE_BYTES - len(first_line)) + _rest_of_line(file, path)
    if is_blank(start):
        return has_json_name(path)
    if zipfile.is_zipfile(path) or tarfile.is_tarfile(BytesIO(start)):
        raise InputError(f"{path}: this is an archive; unpack it, and give the files in it")
    return _has_resources_further_on(path, start)


def _has_resources_further_on(path: Path, start: bytes) -> bool:
    """The file may begin with blank or bad lines, be one indented document, or be something else altogether."""
    has_resource_line = any(map(_is_resource, BytesIO(start).readlines(_BLOCK_BYTES)))
    try:
        values: list[_Typed] = decode_file(start, str(path), _decode_document)
    except InputError as error:
        if not has_resource_line and (has_json_name(path) or isinstance(error, NotUtf8Error)):
            raise
        return has_resource_line
    resources = sum(value.resourceType is not None for value in values)
    if resources > sum(map(_is_resource, BytesIO(start))):
        raise InputError(f"{path}: not NDJSON, which has one resource on each line; `heartcard assess` reads Bundles")
    return resources > 0


def _is_resource(line: bytes) -> bool:
    try:
        return _decode_line(utf8(line)).resourceType is not None
    except (ValueError, RecursionError):
        return False


def blocks_of(piece: Piece) -> Iterator[list[bytes]]:
    """The piece's lines, a few hundred at a time. Each ends in a newline."""
    with open_file(piece.path, str(piece.path)) as file:
        if piece.start:
            file.seek(piece.start - 1)
            _rest_of_line(file, piece.path)
        while piece.gzipped or file.tell() < piece.end:
            block = file.read(_BLOCK_BYTES if piece.gzipped else min(piece.end - file.tell(), _BLOCK_BYTES))
            if not block:
                return
            # Twice as fast as `split`.
            lines = BytesIO(block).readlines()
            if not block.endswith(b"\n"):
                lines[-1] += _rest_of_line(file, piece.path)
            yield lines


def _rest_of_line(file: BufferedIOBase, path: Path) -> bytes:
    rest = file.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise InputError(f"{path}: a line is over {MAX_LINE_BYTES >> 20} MB; put one resource on each line")
    return rest.removesuffix(b"\n") + b"\n"
