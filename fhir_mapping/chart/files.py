"""Charts from files: Bundles, single resources and NDJSON, gzipped or not."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.searches import DRUG_LISTS, OLDER_TYPE_NAMES, SEARCHES_OF_TYPE
from fhir_mapping.chart.chart import Chart, entries_of, links_of
from fhir_mapping.chart.completeness import NOT_WHOLE, WHOLE
from fhir_mapping.chart.ownership import is_no_patient, patients_named, subject_of
from fhir_mapping.chart.versions import add_latest
from fhir_mapping.fhir.reading import (
    EXPORT_LOG,
    SUFFIXES,
    decode_file,
    files_in,
    has_json_name,
    not_utf8,
    read_file,
    utf8,
)
from fhir_mapping.fhir.references import BusinessIdentifier, decode_identifiers, decode_reference, parse_reference
from fhir_mapping.fhir.resources import Entry, Resource, decode_one_or_more
from heartcard_support.errors import InputError

MAX_FILE_BYTES = 512 * 2**20
"""After decompression."""

Source = str | PathLike[str] | Mapping[str, Any]

_SEARCH_URL = re.compile(r"(?:^|/)(\w+)(?:/_search)?\?")
_NOT_FILTERS = ("_count", "_sort", "_format", "_total")
_CATEGORY_SEARCHES = {"category=laboratory": ["laboratory"], "category=vital-signs": ["vital_signs"]}


def read_bytes(path: Path) -> bytes:
    """Text in UTF-8, with no byte order mark."""
    try:
        return utf8(read_file(path, str(path), MAX_FILE_BYTES))
    except UnicodeDecodeError as error:
        raise not_utf8(str(path), error.start) from None


def paths_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [] if path.name == EXPORT_LOG else [path]
    children = list(filter(has_json_name, files_in(path)))
    if not children:
        raise InputError(f"{path}: no {', '.join(SUFFIXES)} file in this folder")
    return [file for child in children for file in paths_under(child)]


def read_resources(sources: Iterable[Source]) -> Iterator[Resource]:
    """From files, folders of them, or resources already parsed."""
    for source in sources:
        if isinstance(source, Mapping):
            yield from parse_resources(msgspec.json.encode(source), "the resource")
            continue
        for path in paths_under(Path(source)):
            yield from parse_resources(read_file(path, str(path), MAX_FILE_BYTES), str(path))


def parse_resources(content: bytes, name: str) -> list[Resource]:
    resources: list[Resource] = decode_file(content, name, decode_one_or_more)
    if not any(type(resource.resourceType) is str for resource in resources):
        raise InputError(f"{name}: no FHIR resource found (nothing has a resourceType)")
    return resources


class _Register:
    """An export's patients, by what a subject may call them."""

    def __init__(self, patients: Mapping[str, list[Any]]) -> None:
        self._by_full_url: dict[str | None, str] = {}
        self._by_identifier: defaultdict[BusinessIdentifier, list[str]] = defaultdict(list)
        self._owners: dict[bytes, Collection[str] | None] = {}
        for patient_id, versions in patients.items():
            self._by_full_url |= {entry.fullUrl: patient_id for entry in versions if type(entry.fullUrl) is str}
            for identifier in decode_identifiers(versions[0].resource.identifier):
                self._by_identifier[identifier].append(patient_id)

    def owners(self, resource: Resource) -> Collection[str] | None:
        """The patients whose it may be. None if its subject is no patient, such as a group."""
        subject = bytes(subject_of(resource))
        if subject not in self._owners:
            self._owners[subject] = self._look_up(subject)
        return self._owners[subject]

    def _look_up(self, element: bytes) -> Collection[str] | None:
        subject = decode_reference(element)
        if subject.url in self._by_full_url:
            return (self._by_full_url[subject.url],)
        return None if is_no_patient(subject) else patients_named(subject, self._by_identifier.__getitem__)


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
                self._patients.setdefault(_patient_id(entry), []).append(entry)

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
        among_others = patient_id is not None and len(self._patients) != 1
        chart = self._chart(chosen, self._entries, among_others)
        if among_others:
            _, unplaced = self._by_patient()
            # One that has no subject at all, such as a device on a shelf, puts only its own facts in doubt.
            chart.damaged |= {_type_of(entry) for entry in unplaced if subject_of(entry.resource)}
            chart.unplaced |= {id(entry.resource) for entry in unplaced}
        return chart

    def charts(self) -> Iterator[Chart]:
        """Every patient's, in one pass over the resources."""
        if len(self._patients) == 1:
            yield self.chart()
            return
        by_patient, unplaced = self._by_patient()
        # They could be anybody's, so nobody's list of that type can prove a no.
        unplaced_types = set(map(_type_of, unplaced))
        medications = [entry for entry in self._entries if _type_of(entry) == "Medication"]
        shared = self._chart("", medications, among_others=True)
        for patient_id, entries in (by_patient or {"": unplaced}).items():
            chart = self._chart(patient_id, entries, among_others=True)
            chart.medications = shared.medications
            chart.damaged |= unplaced_types
            yield chart

    def _by_patient(self) -> tuple[dict[str, list[Any]], list[Any]]:
        """Also gives the entries that cannot be placed with one patient."""
        register = _Register(self._patients)
        by_patient: dict[str, list[Any]] = {patient_id: [] for patient_id in self._patients}
        unplaced = []
        for entry in self._entries:
            owners = register.owners(entry.resource) if _type_of(entry) in SEARCHES_OF_TYPE else None
            if owners is None:
                continue
            if len(owners) == 1:
                (owner,) = owners
                by_patient.setdefault(owner, []).append(entry)
            else:
                unplaced.append(entry)
        return by_patient, unplaced

    def _chart(self, patient_id: str, entries: list[Any], among_others: bool) -> Chart:
        versions = self._patients.get(patient_id, [])
        if len({demographics(entry.resource) for entry in versions}) > 1:
            raise InputError("the files hold two different Patient resources with the same id")
        patient: Any = versions[0].resource if versions else None
        full_url = max((entry.fullUrl for entry in versions if type(entry.fullUrl) is str), default=None)
        chart = Chart(self._catalog, patient_id, patient, full_url)
        chart.from_files = True
        foreign = add_latest(chart, entries)
        for kind in self._types & SEARCHES_OF_TYPE.keys():
            chart.note(SEARCHES_OF_TYPE[kind], NOT_WHOLE if kind in foreign and not among_others else WHOLE)
        self._note_saved_searches(chart)
        return chart

    def _note_saved_searches(self, chart: Chart) -> None:
        """A Bundle can say that its list goes on elsewhere, or that the patient has nothing of a type."""
        pages = {_links(bundle).get("self") for bundle, _ in self._bundles} - {None}
        empty: set[str] = set()
        for bundle, kinds in self._bundles:
            links = _links(bundle)
            searches = _searches_answered(links.get("self", ""), kinds)
            last_page = links.get("next") in pages or ("next" not in links and "previous" in links)
            completeness = chart.reach(bundle, searches, foreign=False, last_page=last_page)
            if not completeness.is_whole:
                chart.note(searches, completeness)
            elif kinds <= {"OperationOutcome"} and _asks_for_all(links, chart.patient_id):
                empty.update(searches)
        # A site may keep its drugs in either list, so one that is empty says nothing by itself.
        has_both = all(search in empty or search in chart.completeness for search in DRUG_LISTS)
        chart.note(empty if has_both else empty.difference(DRUG_LISTS), WHOLE)

    def _unpack(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            if _type_of(entry) == "Bundle":
                inner = entries_of(entry.resource)
                self._bundles.append((entry.resource, set(map(_type_of, inner))))
                self._unpack(inner)
            # A transaction's DELETE has no resource, and is no damage.
            elif not (type(entry) is Entry and entry.resource is None):
                self._entries.append(entry)


def _type_of(entry: Any) -> str:
    resource = entry.resource if type(entry) is Entry else None
    kind = resource.resourceType if type(resource) is Resource else None
    return OLDER_TYPE_NAMES.get(kind, kind) if type(kind) is str else ""


def _patient_id(entry: Any) -> str:
    """A Patient in a transaction may have only its entry's fullUrl."""
    if entry.resource.id:
        return str(entry.resource.id)
    full_url = parse_reference(str(entry.fullUrl or ""))
    return (full_url.id if full_url.is_urn else full_url.url) or ""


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
    filters = [(name, value) for name, value in query if name not in _NOT_FILTERS or (name, value) == ("_count", "0")]
    whose = [[(name, value)] for name in ("patient", "subject") for value in (patient_id, f"Patient/{patient_id}")]
    return filters in whose and links.keys().isdisjoint(("previous", "prev"))


def _searches_answered(url: str, kinds: set[str]) -> list[str]:
    for parameter, searches in _CATEGORY_SEARCHES.items():
        if re.search(f"{parameter}(&|$)", url):
            return searches
    if named := _SEARCH_URL.search(url):
        kinds = kinds | {OLDER_TYPE_NAMES.get(named[1], named[1])}
    return [search for kind in kinds for search in SEARCHES_OF_TYPE.get(kind, ())]
