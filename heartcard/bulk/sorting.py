"""First pass: an export's lines, sorted by patient into files on disk."""

from collections import Counter, defaultdict
from collections.abc import Collection, Set
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from msgspec import Raw, Struct
from msgspec.json import Decoder

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Observed
from fhir_mapping.chart.ownership import PatientsWith, is_no_patient, patients_named
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.reading import is_blank, utf8
from fhir_mapping.fhir.references import decode_reference, parse_reference
from fhir_mapping.fhir.resources import ABSENT, Resource, decode_resource
from heartcard.bulk.bad_lines import LISTED_TYPES, Loss, loss_from
from heartcard.bulk.pieces import Piece, blocks_of
from heartcard.bulk.shards import MEDICATIONS, SortedRun, lost_line
from heartcard_support.errors import InputError

MOST_LISTED = 1000

_MISSPELT = {name.casefold(): name for name in LISTED_TYPES}
_RUN_BYTES = 32 * 2**20
_MOST_REMEMBERED = 50_000


class _Head(Struct, gc=False):
    """As little as says where a line belongs."""

    resourceType: str
    subject: Raw = ABSENT
    code: Raw = ABSENT
    component: Raw = ABSENT
    patient: Raw = ABSENT


_decode_head = Decoder(_Head).decode


class _CodeUse(IntEnum):
    """What the Observations with one code are good for.

    Of those that no needed fact reads, the mapper still asks whether a patient has any, and any in a code system that
    we know. One of each sort tells it.
    """

    NEEDED = auto()
    SHOWS_A_KNOWN_SYSTEM = auto()
    SHOWS_A_RESULT = auto()


class BadLine(NamedTuple):
    path: Path
    line: int
    problem: str
    kind: str | None
    """The list that it spoils for everybody, because it does not say whose it is."""


@dataclass
class SortedPiece:
    """What one piece held. Nothing in it is about a patient."""

    piece: Piece
    lines: int = 0
    types: Counter[str] = field(default_factory=Counter)
    bad: list[BadLine] = field(default_factory=list)
    bad_count: int = 0
    unplaced: Counter[str] = field(default_factory=Counter)
    """Bad lines of no known patient, by type."""
    uses_identifiers: bool = False
    """Some subject is given by identifier."""
    runs: list[Path] = field(default_factory=list)


def sort_piece(
    piece: Piece, stem: Path, catalog: Catalog, needed: Set[str] | None, patients_with: PatientsWith
) -> SortedPiece:
    """Observations that say nothing of the `needed` facts are left out. None keeps them all."""
    return _Sorter(piece, stem, catalog, needed, patients_with).sort()


def id_of(resource: Resource) -> str:
    """Empty if it has none that can be used."""
    return str(resource.id) if type(resource.id) in (str, int) else ""


class _Sorter:
    def __init__(
        self, piece: Piece, stem: Path, catalog: Catalog, needed: Set[str] | None, patients_with: PatientsWith
    ) -> None:
        self._contents = SortedPiece(piece)
        self._stem = stem
        self._catalog = catalog
        self._needed = needed
        self._patients_with = patients_with
        self._types: defaultdict[str, int] = defaultdict(int)
        self._start_run()

    def _start_run(self) -> None:
        self._run = SortedRun()
        self._run_bytes = 0
        self._use_of_code: dict[bytes, _CodeUse] = {}
        self._lines_of_subject: dict[bytes, list[bytes]] = {}
        self._sampled: dict[_CodeUse, set[bytes]] = {
            _CodeUse.SHOWS_A_KNOWN_SYSTEM: set(),
            _CodeUse.SHOWS_A_RESULT: set(),
        }
        """The subjects for which one such Observation has been kept."""

    def sort(self) -> SortedPiece:
        contents = self._contents
        for lines in blocks_of(contents.piece):
            self._sort_block(lines)
            contents.lines += len(lines)
            remembered = len(self._use_of_code) + max(len(self._run.lines), len(self._lines_of_subject))
            if self._run_bytes > _RUN_BYTES or remembered > _MOST_REMEMBERED:
                self._write_run()
                self._start_run()
        self._write_run()
        for kind, count in self._types.items():
            contents.types[LISTED_TYPES.get(kind, kind)] += count
        return contents

    def _sort_block(self, lines: list[bytes]) -> None:
        for number, line in enumerate(lines, self._contents.lines + 1):
            try:
                line = utf8(line)
                head = _decode_head(line)
            except (ValueError, RecursionError) as error:
                if not is_blank(line):
                    self._note_bad_line(number, loss_from(line, error))
                continue
            kind = head.resourceType
            self._types[kind] += 1
            subject = bytes(head.subject or head.patient)
            if kind not in LISTED_TYPES:
                self._sort_unlisted(kind, subject, line, number)
                continue
            own_lines = self._lines_of_subject.get(subject)
            if own_lines is None:
                patient_id = self._place(subject, LISTED_TYPES[kind], number)
                if patient_id is None:
                    continue
                own_lines = self._lines_of_subject[subject] = self._run.lines[patient_id]
            if kind != "Observation" or head.component or self._is_worth_keeping(bytes(head.code), subject):
                own_lines.append(line)
                self._run_bytes += len(line)

    def _write_run(self) -> None:
        if self._run.lines:
            path = self._stem.with_suffix(f".{len(self._contents.runs)}")
            self._run.write(path)
            self._contents.runs.append(path)

    def _is_worth_keeping(self, code: bytes, subject: bytes) -> bool:
        use = self._use_of_code.get(code)
        if use is None:
            use = self._use_of_code[code] = self._use(code)
        sampled = self._sampled.get(use)
        if sampled is None:
            return True
        if subject in sampled:
            return False
        sampled.add(subject)
        return True

    def _use(self, code: bytes) -> _CodeUse:
        if self._needed is None:
            return _CodeUse.NEEDED
        try:
            concept = datatypes.concept(code or b"{}")
        except ValueError:
            return _CodeUse.NEEDED
        terminology, definitions = self._catalog.terminology, self._catalog.definitions
        for fact, role, _ in terminology.meanings(concept):
            if role == "Observation" and (fact in self._needed or not isinstance(definitions[fact], Observed)):
                return _CodeUse.NEEDED
        return _CodeUse.SHOWS_A_KNOWN_SYSTEM if terminology.systems_of(concept) else _CodeUse.SHOWS_A_RESULT

    def _place(self, element: bytes, kind: str, number: int) -> str | None:
        """The patient whose line it is, if there is just one. Otherwise it is a bad line, unless it is no patient's."""
        subject = decode_reference(element)
        self._contents.uses_identifiers |= subject.identifier is not None
        patients = patients_named(subject, self._patients_with)
        if len(patients) == 1:
            return next(iter(patients))
        # A device may be on a shelf.
        if is_no_patient(subject) or (kind == "Device" and not element):
            return None
        if patients:
            loss = Loss(f"several Patients have the identifier that this {kind} refers to", kind, patients)
        elif subject.identifier:
            loss = Loss(f"no Patient has the identifier that this {kind} refers to", kind, ())
        else:
            loss = Loss(f"this {kind} does not refer to its patient as Patient/<id>", kind, _patient_meant(element))
        self._note_bad_line(number, loss)
        return None

    def _sort_unlisted(self, kind: str, subject: bytes, line: bytes, number: int) -> None:
        if kind == "Bundle":
            raise InputError(
                f"{self._contents.piece.path}: it holds a Bundle, and a bulk export has one resource on each line; "
                "unpack it with `jq -c '.entry[].resource'`"
            )
        if meant := _MISSPELT.get(normalize("NFKC", kind).strip(" .").casefold()):
            problem = f"the resourceType must be spelt {meant}"
            self._note_bad_line(number, Loss(problem, LISTED_TYPES[meant], _patient_meant(subject)))
        if kind not in ("Patient", "Medication"):
            return
        try:
            resource_id = id_of(decode_resource(line))
        except ValueError:
            resource_id = ""
        if not resource_id:
            self._note_bad_line(number, Loss(f"this {kind} has no id, or cannot be read", None, ()))
            return
        self._run.lines[resource_id if kind == "Patient" else MEDICATIONS].append(line)
        self._run_bytes += len(line)

    def _note_bad_line(self, number: int, loss: Loss) -> None:
        contents = self._contents
        contents.bad_count += 1
        if loss.kind and loss.patients:
            for patient_id in loss.patients:
                self._run.lines[patient_id].append(lost_line(loss.kind))
        elif loss.kind:
            contents.unplaced[loss.kind] += 1
        if len(contents.bad) < MOST_LISTED:
            spoils = None if loss.patients else loss.kind
            contents.bad.append(BadLine(contents.piece.path, number, loss.problem, spoils))


def _patient_meant(subject: bytes) -> Collection[str]:
    """By a subject that may be no proper Reference, such as a bare string."""
    try:
        value = datatypes.untyped(subject)
    except (ValueError, RecursionError):
        return ()
    url = value.get("reference") if isinstance(value, dict) else value
    patient_id = parse_reference(url).id_as("Patient") if isinstance(url, str) else None
    return (patient_id,) if patient_id else ()
