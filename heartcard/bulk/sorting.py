"""First pass: an export's lines, sorted by patient into files on disk."""

import re
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from msgspec import DecodeError, Raw, Struct
from msgspec.json import Decoder

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Observed
from fhir_mapping.catalog.searches import OLDER_TYPE_NAMES, SEARCHES_OF_TYPE
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import ABSENT, decode_resource
from heartcard.bulk.pieces import Piece, blocks_of
from heartcard.bulk.shards import DAMAGE, MEDICATIONS, Run
from heartcard_support.errors import InputError

ANY_TYPE = "*"
MOST_LISTED = 1000

_LISTED = {name: name for name in SEARCHES_OF_TYPE} | OLDER_TYPE_NAMES
_MISSPELT = {name.casefold(): name for name in _LISTED}
_RUN_BYTES = 32 * 2**20
_MOST_REMEMBERED = 50_000
_PATIENT = re.compile(r"(?:urn:\w+:|(?:.+/)?Patient/)([^/]+)(?:/_history/[^/]+)?")
_OTHER_SUBJECT = re.compile(r"(?:.+/)?(?:Group|Device|Location)/.+")
_TYPE_IN_WRECK = re.compile(rb'"resourceType"\s*:\s*"(\w+)"')
_PATIENT_IN_WRECK = re.compile(rb'"(?:subject|patient)"\s*:\s*(?:\{[^{}]*?"reference"\s*:\s*)?("(?:[^"\\]|\\/)+")')
_ID_IN_WRECK = re.compile(rb'"id"\s*:\s*"([\w.-]+)"')


class _Head(Struct, gc=False):
    """As little as says where a line belongs."""

    resourceType: str
    subject: Raw = ABSENT
    code: Raw = ABSENT
    component: Raw = ABSENT
    patient: Raw = ABSENT


class BadLine(NamedTuple):
    path: Path
    line: int
    problem: str
    kind: str | None
    """The list that it spoils for everybody, because it does not say whose it is."""


@dataclass
class Sorted:
    """What one piece held. Nothing in it is about a patient."""

    piece: Piece
    lines: int = 0
    types: Counter[str] = field(default_factory=Counter)
    bad: list[BadLine] = field(default_factory=list)
    bad_count: int = 0
    anybodys: Counter[str] = field(default_factory=Counter)
    """Bad lines of no known patient, by type."""
    runs: list[Path] = field(default_factory=list)


def sort_piece(piece: Piece, stem: Path, catalog: Catalog, needed: Set[str] | None) -> Sorted:
    """Observations that say nothing of the `needed` facts are left out. None keeps them all."""
    return _Sorter(piece, stem, catalog, needed).sort()


class _Sorter:
    def __init__(self, piece: Piece, stem: Path, catalog: Catalog, needed: Set[str] | None) -> None:
        self._found = Sorted(piece)
        self._stem = stem
        self._catalog = catalog
        self._needed = needed
        self._run = Run()

    def sort(self) -> Sorted:
        found, decode = self._found, Decoder(_Head).decode
        uses: dict[bytes, bool | None] = {}
        lists: dict[bytes, list[bytes]] = {}
        sampled: set[tuple[bytes, bool]] = set()
        types: defaultdict[str, int] = defaultdict(int)
        size = 0
        for lines in blocks_of(found.piece):
            for number, line in enumerate(lines, found.lines + 1):
                try:
                    head = decode(line if line.isascii() else (line := line.removeprefix(BOM_UTF8)).decode())
                except (ValueError, RecursionError) as error:
                    self._wreck(line, number, error)
                    continue
                kind = head.resourceType
                types[kind] += 1
                subject = bytes(head.subject or head.patient)
                if kind == "Observation":
                    if not head.component:
                        if (use := uses.get(code := bytes(head.code), ...)) is ...:
                            use = uses[code] = self._use(code)
                        if use is not None:
                            # The mapper asks whether a patient has results at all, and any in a code system that we
                            # know. One of each sort tells it.
                            if (subject, use) in sampled:
                                continue
                            sampled.add((subject, use))
                elif kind not in _LISTED:
                    size += self._unlisted(kind, line, number)
                    continue
                if (own := lists.get(subject)) is None:
                    if not (patient := self._whose(subject, _LISTED[kind], number)):
                        sampled -= {(subject, True), (subject, False)}
                        continue
                    own = lists[subject] = self._run.lines[patient]
                own.append(line)
                size += len(line)
            found.lines += len(lines)
            if size > _RUN_BYTES or len(uses) + len(self._run.lines) > _MOST_REMEMBERED:
                self._flush()
                uses, lists, sampled, size = {}, {}, set(), 0
        self._flush()
        for kind, count in types.items():
            found.types[_LISTED.get(kind, kind)] += count
        return found

    def _flush(self) -> None:
        if self._run.lines:
            self._found.runs.append(self._stem.with_suffix(f".{len(self._found.runs)}"))
            self._run.write(self._found.runs[-1])
        self._run = Run()

    def _use(self, code: bytes) -> bool | None:
        """None if Observations with this code are needed; otherwise, whether we know its code system."""
        if self._needed is None:
            return None
        try:
            concept = datatypes.concept(code or b"{}")
        except ValueError:
            return None
        terminology, definitions = self._catalog.terminology, self._catalog.definitions
        for fact, role, _ in terminology.meanings(concept):
            if role == "Observation" and (fact in self._needed or not isinstance(definitions[fact], Observed)):
                return None
        return bool(terminology.systems_of(concept))

    def _whose(self, subject: bytes, kind: str, number: int) -> str | None:
        try:
            url = datatypes.reference(subject).reference or ""
        except ValueError:
            url = ""
        if named := _PATIENT.fullmatch(url):
            return named[1]
        # A device may be on a shelf.
        if not (_OTHER_SUBJECT.fullmatch(url) or (kind == "Device" and not subject)):
            patients = _patients_in(b'"subject":' + subject)
            self._bad(number, f"this {kind} does not refer to its patient as Patient/<id>", kind, patients)
        return None

    def _unlisted(self, kind: str, line: bytes, number: int) -> int:
        """Gives the bytes that were kept."""
        if kind == "Bundle":
            raise InputError(
                f"{self._found.piece.path}: it holds a Bundle, and a bulk export has one resource on each line; "
                "unpack it with `jq -c '.entry[].resource'`"
            )
        if meant := _MISSPELT.get(normalize("NFKC", kind).strip(" .").casefold()):
            self._bad(number, f"the resourceType must be spelt {meant}", _LISTED[meant], _patients_in(line))
        if kind not in ("Patient", "Medication"):
            return 0
        try:
            known_as = decode_resource(line).id
        except ValueError:
            known_as = None
        if type(known_as) not in (str, int) or known_as == "":
            self._bad(number, f"this {kind} has no id, or cannot be read", None, set())
            return 0
        self._run.lines[str(known_as) if kind == "Patient" else MEDICATIONS].append(line)
        return len(line)

    def _wreck(self, line: bytes, number: int, error: Exception) -> None:
        """What can still be read of a bad line decides which lists can no longer make a "no"."""
        if not line.strip(b" \t\r\n\0\x1a"):
            return
        is_json = type(error) not in (DecodeError, UnicodeDecodeError, RecursionError)
        problem = "not UTF-8" if isinstance(error, UnicodeDecodeError) else "not valid JSON"
        problem = "no resourceType" if is_json and not line.lstrip().startswith(b"[") else problem
        named = {name.decode() for name in _TYPE_IN_WRECK.findall(line)}
        patients = _patients_in(line)
        if named == {"Patient"}:
            patients = {each.decode() for each in _ID_IN_WRECK.findall(line)[:1]}
        kinds = {_LISTED[name] for name in named if name in _LISTED}
        # Two lines may have run together, or one have lost its beginning.
        fragment = not named and (bool(patients) or (not is_json and b'":' in line))
        kind = ANY_TYPE if fragment or len(kinds) > 1 else next(iter(kinds), None)
        if len(_TYPE_IN_WRECK.findall(line)) > max(1, len(_PATIENT_IN_WRECK.findall(line))) + line.count(
            b'"contained"'
        ):
            patients = set()
        self._bad(number, problem, "Patient" if named == {"Patient"} and patients else kind, patients)

    def _bad(self, number: int, problem: str, kind: str | None, patients: set[str]) -> None:
        found = self._found
        found.bad_count += 1
        if kind:
            for patient in patients:
                self._run.lines[patient].append(DAMAGE % kind.encode())
            found.anybodys[kind] += not patients
        if len(found.bad) < MOST_LISTED:
            found.bad.append(BadLine(found.piece.path, number, problem, None if patients else kind))


def _patients_in(wreck: bytes) -> set[str]:
    urls = [each[1:-1].replace(b"\\/", b"/") for each in _PATIENT_IN_WRECK.findall(wreck)]
    return {named[1] for url in urls if (named := _PATIENT.fullmatch(url.decode(errors="replace")))}
