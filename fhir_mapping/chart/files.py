"""Charts from files: Bundles, single resources and NDJSON, gzipped or not."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.searches import DRUG_LISTS, OLDER_TYPE_NAMES, SEARCHES_OF_TYPE
from fhir_mapping.chart.chart import Chart, entries_of, links_of, subject_id
from fhir_mapping.chart.completeness import NOT_WHOLE, WHOLE
from fhir_mapping.chart.versions import add_latest
from fhir_mapping.fhir.resources import Entry, Resource, decode_resource, decode_resources
from heartcard_support.errors import InputError

MAX_FILE_BYTES = 512 * 2**20
"""After decompression."""

Source = str | PathLike[str] | Mapping[str, Any]

_SUFFIXES = (".json", ".ndjson", ".jsonl")
_SEARCH_URL = re.compile(r"(?:^|/)(\w+)(?:/_search)?\?")
_NOT_FILTERS = ("_count", "_sort", "_format", "_total")
_CATEGORY_SEARCHES = {"category=laboratory": ["laboratory"], "category=vital-signs": ["vital_signs"]}


def read_bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: more than {MAX_FILE_BYTES >> 20} MB; split it")
    try:
        return content.decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8, as FHIR requires (byte {error.start}); save it as UTF-8") from None


def paths_under(path: Path) -> list[Path]:
    # A bulk export's log lies among its resources.
    if not path.is_dir():
        return [] if path.name == "log.ndjson" else [path]
    found = sorted(file for file in path.iterdir() if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES))
    if not found:
        raise InputError(f"{path}: no {', '.join(_SUFFIXES)} file in this folder")
    return [each for file in found for each in paths_under(file)]


def read_resources(sources: Iterable[Source]) -> Iterator[Resource]:
    """From files, folders of them, or resources already parsed."""
    for source in sources:
        if isinstance(source, Mapping):
            yield from parse_resources(msgspec.json.encode(source), "the resource")
            continue
        for path in paths_under(Path(source)):
            yield from parse_resources(read_bytes(path), str(path))


def parse_resources(content: bytes, name: str) -> list[Resource]:
    content = content.strip()
    if content.startswith(b"<"):
        raise InputError(f"{name}: this is XML; ask the server for JSON (_format=json)")
    first, _, rest = content.partition(b"\n")
    is_ndjson = bool(rest) and first.rstrip().endswith(b"}") and rest.lstrip().startswith(b"{")
    resources: list[Resource] = []
    for number, line in enumerate(content.split(b"\n") if is_ndjson else [content], 1):
        place = f"{name}, line {number}" if is_ndjson else name
        try:
            if line.startswith(b"["):
                resources += decode_resources(line)
            elif line.strip():
                resources.append(decode_resource(line))
        except msgspec.DecodeError as error:
            raise InputError(f"{place}: {error}") from None
        except RecursionError:
            raise InputError(f"{place}: the JSON is nested too deeply") from None
    if not any(type(resource.resourceType) is str for resource in resources):
        raise InputError(f"{name}: no FHIR resource found (nothing has a resourceType)")
    return resources


class Export:
    """Resources of one patient or of many. A type that is present is whole, unless a saved search says otherwise."""

    def __init__(self, catalog: Catalog, resources: Iterable[Resource]) -> None:
        self._catalog = catalog
        self._entries: list[Any] = []
        self._bundles: list[tuple[Resource, set[str]]] = []
        self._unpack(Entry(resource=resource) for resource in resources)
        self._types = {_type_of(entry) for entry in self._entries}
        self._patients: dict[str, list[Entry]] = {}
        for entry in self._entries:
            if _type_of(entry) == "Patient":
                known_as = entry.resource.id or str(entry.fullUrl or "").removeprefix("urn:uuid:")
                self._patients.setdefault(str(known_as), []).append(entry)

    def only_patient(self) -> str:
        if not self._patients:
            raise InputError("the files hold no Patient resource; add it, or give the patient's id with --patient")
        if len(self._patients) > 1:
            raise InputError(f"the files hold {len(self._patients)} patients; choose one with --patient")
        return next(iter(self._patients))

    def chart(self, patient_id: str | None = None) -> Chart:
        """The chart of the only patient, or of one among many."""
        chosen = self.only_patient() if patient_id is None else patient_id
        if self._patients and chosen not in self._patients:
            raise InputError("no Patient in the files has the id given with --patient")
        return self._chart(chosen, self._entries, among_others=patient_id is not None and len(self._patients) != 1)

    def charts(self) -> Iterator[Chart]:
        """Every patient's, in one pass over the resources."""
        if len(self._patients) == 1:
            yield self.chart()
            return
        by_subject: dict[str | None, list[Entry]] = {patient: [] for patient in self._patients}
        for entry in self._entries:
            if _type_of(entry) in SEARCHES_OF_TYPE:
                by_subject.setdefault(subject_id(entry.resource), []).append(entry)
        unplaced = by_subject.pop(None, [])
        # They could be anybody's, so nobody's list of that type can prove a no.
        unplaced_types = set(map(_type_of, unplaced))
        shared = self._chart("", [entry for entry in self._entries if _type_of(entry) == "Medication"], True)
        for patient_id, entries in (by_subject or {"": unplaced}).items():
            chart = self._chart(patient_id or "", entries, among_others=True)
            chart.medications = shared.medications
            chart.damaged |= unplaced_types
            yield chart

    def _chart(self, patient_id: str, entries: list[Any], among_others: bool) -> Chart:
        versions = self._patients.get(patient_id, [])
        if len({demographics(entry.resource) for entry in versions}) > 1:
            raise InputError("the files hold two different Patient resources with the same id")
        patient: Any = versions[0].resource if versions else None
        full_url = max((entry.fullUrl for entry in versions if type(entry.fullUrl) is str), default=None)
        chart = Chart(self._catalog, patient_id, patient, full_url)
        foreign = add_latest(chart, entries)
        for kind in self._types & SEARCHES_OF_TYPE.keys():
            chart.note(SEARCHES_OF_TYPE[kind], NOT_WHOLE if kind in foreign and not among_others else WHOLE)
        pages = {_links(bundle).get("self") for bundle, _ in self._bundles} - {None}
        empty: set[str] = set()
        for bundle, kinds in self._bundles:
            links = _links(bundle)
            searches = _searches_answered(links.get("self", ""), kinds)
            last_page = links.get("next") in pages or ("next" not in links and "previous" in links)
            if (since := chart.reach(bundle, searches, False, last_page)) != WHOLE:
                chart.note(searches, since)
            elif kinds <= {"OperationOutcome"} and _asks_for_all(links, patient_id):
                empty.update(searches)
        # A site may keep its drugs in either list, so one that is empty says nothing by itself.
        has_both = all(search in empty or search in chart.completeness for search in DRUG_LISTS)
        chart.note(empty if has_both else empty.difference(DRUG_LISTS), WHOLE)
        chart.from_files = True
        return chart

    def _unpack(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            if _type_of(entry) == "Bundle":
                inner = entries_of(entry.resource)
                self._bundles.append((entry.resource, {_type_of(each) for each in inner}))
                self._unpack(inner)
            # A transaction's DELETE has no resource, and is no damage.
            elif not (type(entry) is Entry and entry.resource is None):
                self._entries.append(entry)


def _type_of(entry: Any) -> str:
    resource = entry.resource if type(entry) is Entry else None
    kind = resource.resourceType if type(resource) is Resource else None
    return OLDER_TYPE_NAMES.get(kind, kind) if type(kind) is str else ""


def demographics(patient: Any) -> str:
    return repr((patient.birthDate, patient.gender, patient.deceasedBoolean, patient.deceasedDateTime))


def _links(bundle: Resource) -> dict[str | None, str]:
    try:
        return links_of(bundle)
    except ValueError:
        return {}


def _asks_for_all(links: dict[str | None, str], patient_id: str) -> bool:
    """Whether a saved search was for all of a patient's resources of its type: the one way to say "there is none"."""
    query = parse_qsl(links.get("self", "").partition("?")[2])
    asked = [each for each in query if each[0] not in _NOT_FILTERS or each == ("_count", "0")]
    whose = [[(name, value)] for name in ("patient", "subject") for value in (patient_id, f"Patient/{patient_id}")]
    return asked in whose and links.keys().isdisjoint(("previous", "prev"))


def _searches_answered(url: str, kinds: set[str]) -> list[str]:
    named = _SEARCH_URL.search(url)
    kinds = kinds | {OLDER_TYPE_NAMES.get(named[1], named[1])} if named else kinds
    narrower = [searches for parameter, searches in _CATEGORY_SEARCHES.items() if re.search(f"{parameter}(&|$)", url)]
    return narrower[0] if narrower else [search for kind in kinds for search in SEARCHES_OF_TYPE.get(kind, ())]
