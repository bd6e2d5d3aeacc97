"""The files of an export, cut into pieces that can be read at the same time."""

import gzip
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple, cast

from heartcard_support.errors import InputError

MAX_LINE_BYTES = 64 * 2**20
PIECE_BYTES = 128 * 2**20
_BLOCK_BYTES = 2**18
_GZIP = b"\x1f\x8b"


class Piece(NamedTuple):
    """The lines that begin within a range of bytes. A gzipped file is one piece."""

    path: Path
    start: int
    end: int
    gzipped: bool


def find_pieces(given: Iterable[Path]) -> tuple[list[Piece], list[Path]]:
    """Files are known by what they hold, not by their names. Also gives what was passed over in folders."""
    files: dict[Path, None] = {}
    passed_over = []
    for path in given:
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            # The log of the export lies among its files, and quotes them.
            if file.name == "log.ndjson" or (file != path and file.name.startswith(".")):
                continue
            if file != path and (file.is_dir() or not _holds_resources(file)):
                passed_over.append(file)
            elif file != path or _holds_resources(file):
                files[file.resolve()] = None
            else:
                raise InputError(f"{file}: no FHIR resource found; give the NDJSON files of a bulk export")
    if not files:
        raise InputError("no NDJSON file of FHIR resources was found; give a bulk export's files, or their folder")
    pieces = []
    for file in files:
        size, gzipped = file.stat().st_size, _is_gzipped(file)
        step = size if gzipped else PIECE_BYTES
        pieces += [Piece(file, start, min(start + step, size), gzipped) for start in range(0, size, step)]
    return pieces, passed_over


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GZIP


@contextmanager
def _opened(path: Path, gzipped: bool) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if gzipped else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        # Nobody can say whose entries were lost.
        raise InputError(f"{path}: the gzip file is damaged or cut short; download it again") from None


def _holds_resources(path: Path) -> bool:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file; save the export to disk first")
    with _opened(path, _is_gzipped(path)) as file:
        start = file.read(2**16).removeprefix(BOM_UTF8).lstrip()
    if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or start[:2] == b"{\0":
        raise InputError(f"{path}: not UTF-8, as FHIR requires; save it as UTF-8")
    if start.startswith(b"PK\3\4") or start[257:262] == b"ustar":
        raise InputError(f"{path}: this is an archive; unpack it, and give the files in it")
    named = path.name.lower().removesuffix(".gz").endswith((".ndjson", ".jsonl"))
    has_resources = b'"resourceType"' in start
    if has_resources and (start.startswith(b"[") or start.partition(b"\n")[0].strip() == b"{"):
        raise InputError(f"{path}: not NDJSON, which has one resource on each line; `heartcard assess` reads Bundles")
    return named or (has_resources and (start.startswith(b"{") or b'\n{"resourceType"' in start))


def blocks_of(piece: Piece) -> Iterator[list[bytes]]:
    """The piece's lines, a few hundred at a time. Each ends in a newline."""
    with _opened(piece.path, piece.gzipped) as file:
        if piece.start:
            file.seek(piece.start - 1)
            _rest_of_line(file, piece)
        while (left := _BLOCK_BYTES if piece.gzipped else piece.end - file.tell()) > 0:
            if not (block := file.read(min(left, _BLOCK_BYTES))):
                return
            # Twice as fast as `split`.
            lines = BytesIO(block).readlines()
            if not block.endswith(b"\n"):
                lines[-1] += _rest_of_line(file, piece)
            yield lines


def _rest_of_line(file: IO[bytes], piece: Piece) -> bytes:
    rest = file.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise InputError(f"{piece.path}: a line is over {MAX_LINE_BYTES >> 20} MB; put one resource on each line")
    return rest.removesuffix(b"\n") + b"\n"
