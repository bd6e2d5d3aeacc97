"""Lines on disk, by patient. A run holds a slice of the export; a shard is the same buckets of every run."""

import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from zlib import crc32

import numpy as np
from msgspec import json, msgpack

from fhir_mapping.chart.chart import ReferenceTargets
from fhir_mapping.fhir.references import parse_reference
from fhir_mapping.fhir.resources import Resource, decode_resource

BUCKETS = 8192
SHARD_BYTES = 24 * 2**20
MEDICATIONS = ""
"""In place of a patient's id, for the resources that all patients share."""
BAD_LINE = "(bad line)"
"""In place of a resourceType."""

_INDEX_BYTES = 8 * (BUCKETS + 2)
_decode_bucket = msgpack.Decoder(list[tuple[str, memoryview]]).decode


def lost_line(kind: str) -> bytes:
    """Stands in a patient's lines for one of theirs that could not be read. Its id is that line's type."""
    return json.encode({"resourceType": BAD_LINE, "id": kind}) + b"\n"


class SortedRun:
    def __init__(self) -> None:
        self.lines: defaultdict[str, list[bytes]] = defaultdict(list)

    def write(self, path: Path) -> None:
        """Where each bucket begins, and then the buckets. The last is of medications."""
        buckets: defaultdict[int, list[str]] = defaultdict(list)
        for patient in self.lines:
            buckets[BUCKETS if patient == MEDICATIONS else crc32(patient.encode()) % BUCKETS].append(patient)
        sizes = [0] * (BUCKETS + 1)
        with path.open("xb", buffering=2**20) as file:
            file.seek(_INDEX_BYTES)
            for bucket in sorted(buckets):
                packed = [(patient, b"".join(self.lines[patient])) for patient in buckets[bucket]]
                sizes[bucket] = file.write(msgpack.encode(packed))
            file.seek(0)
            file.write(array("q", accumulate(sizes, initial=_INDEX_BYTES)))


def plan_shards(runs: Iterable[Path], at_least: int) -> list[range]:
    """Ranges of buckets that each fit in memory."""
    ends = np.zeros(BUCKETS, np.int64)
    for run in runs:
        ends += np.fromfile(run, np.int64, BUCKETS + 1)[1:] - _INDEX_BYTES
    size = max(1, min(SHARD_BYTES, int(ends[-1]) // at_least + 1))
    edges = [0, *(np.flatnonzero(np.diff(ends // size)) + 1).tolist(), BUCKETS]
    return list(map(range, edges, edges[1:]))


def _read(run: Path, buckets: range) -> Iterator[tuple[int, str, memoryview]]:
    with run.open("rb") as file:
        file.seek(8 * buckets.start)
        starts = array("q", file.read(8 * (len(buckets) + 1)))
        file.seek(starts[0])
        content = memoryview(file.read(starts[-1] - starts[0]))
    for bucket, start, end in zip(buckets, starts, starts[1:], strict=False):
        if end > start:
            for patient, lines in _decode_bucket(content[start - starts[0] : end - starts[0]]):
                yield bucket, patient, lines


def read_shard(runs: Iterable[Path], buckets: range) -> Iterator[tuple[str, list[memoryview]]]:
    """Each patient's lines. The order of the patients does not depend on how the work was divided."""
    parts: defaultdict[tuple[int, str], list[memoryview]] = defaultdict(list)
    for run in runs:
        for bucket, patient, lines in _read(run, buckets):
            parts[bucket, patient].append(lines)
    return ((key[1], parts[key]) for key in sorted(parts))


def gather_medications(runs: Sequence[Path], path: Path) -> None:
    """Some exports have a Medication for every order, so they too stay on disk."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE medications (id TEXT, line BLOB)")
        for run in runs:
            for _, _, lines in _read(run, range(BUCKETS, BUCKETS + 1)):
                rows = ((str(decode_resource(line).id), line) for line in BytesIO(lines))
                database.executemany("INSERT INTO medications VALUES (?, ?)", rows)
        database.execute("CREATE INDEX by_id ON medications (id)")


class Medications(ReferenceTargets):
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)

    def resolve(self, reference: str | None) -> Resource | None:
        medication_id = parse_reference(reference).id
        (line,) = self._database.execute("SELECT min(line) FROM medications WHERE id = ?", [medication_id]).fetchone()
        candidates = ReferenceTargets()
        if line:
            candidates.add(None, decode_resource(line))
        return candidates.resolve(reference)

    def close(self) -> None:
        self._database.close()
