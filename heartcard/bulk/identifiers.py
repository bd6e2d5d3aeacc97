"""Which patients of an export have an identifier. It is on disk, so that memory does not grow with their number."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from fhir_mapping.fhir.reading import utf8
from fhir_mapping.fhir.references import BusinessIdentifier, decode_identifiers
from fhir_mapping.fhir.resources import decode_resource
from heartcard.bulk.pieces import Piece, blocks_of
from heartcard.bulk.sorting import id_of


def index_identifiers(pieces: Iterable[Piece], path: Path) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE identifiers (system TEXT, value TEXT, patient TEXT)")
        for piece in pieces:
            database.executemany("INSERT INTO identifiers VALUES (?, ?, ?)", _identifiers_in(piece))
        database.execute("CREATE INDEX by_identifier ON identifiers (system, value)")


def _identifiers_in(piece: Piece) -> Iterator[tuple[str, str, str]]:
    for line in chain.from_iterable(blocks_of(piece)):
        try:
            resource = decode_resource(utf8(line))
        except (ValueError, RecursionError):
            # The sorting reports it.
            continue
        if resource.resourceType == "Patient" and (patient_id := id_of(resource)):
            for identifier in decode_identifiers(resource.identifier):
                yield identifier.system, identifier.value, patient_id


class PatientIdentifiers:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)

    def patients_with(self, identifier: BusinessIdentifier) -> set[str]:
        rows = self._database.execute("SELECT patient FROM identifiers WHERE system = ? AND value = ?", identifier)
        return {patient_id for (patient_id,) in rows}

    def close(self) -> None:
        self._database.close()
