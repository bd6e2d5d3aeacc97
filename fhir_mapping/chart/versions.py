"""Files can hold several versions of one resource, as two exports or a history do. A search never does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any

from fhir_mapping.chart.chart import Chart, subject_id
from fhir_mapping.chart.index import is_real
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Entry, Resource
from fhir_mapping.times import parse_time

# Their status says whether a therapy goes on.
_THERAPIES = ("MedicationRequest", "MedicationOrder", "MedicationStatement")


def add_latest(chart: Chart, entries: Sequence[Any]) -> set[str]:
    """`Chart.add`, less the versions that a later one replaces. Gives the types of which somebody else's was seen."""
    replaced, in_doubt = sift(entries)
    chart.unplaced |= in_doubt
    if replaced:
        entries = [entry for entry in entries if type(entry) is not Entry or id(entry.resource) not in replaced]
    return chart.add(entries)[1]


def sift(entries: Sequence[Any]) -> tuple[set[int], set[int]]:
    """By `id()`, the versions that a later one replaces, and those that a version of unknown order may take back."""
    replaced: set[int] = set()
    in_doubt: set[int] = set()
    for same in _versions(entries):
        versions = [entry.resource for entry in same]
        if ranks := _ranks(versions):
            latest = max(ranks)
            replaced.update(id(each) for each, rank in zip(versions, ranks, strict=True) if rank < latest)
        rivals = [each for each in versions if id(each) not in replaced]
        stances = {(is_real(each), each.resourceType in _THERAPIES and str(each.status)) for each in rivals}
        # An encounter that is set aside would only hide its stay.
        if len(stances) > 1 and rivals[0].resourceType != "Encounter":
            in_doubt.update(map(id, rivals))
    return replaced, in_doubt


def _versions(entries: Sequence[Any]) -> Iterator[list[Any]]:
    """Files from several sources may give one id to different things, and none of those may be lost."""
    named: list[Any] = [
        e for e in entries if type(e) is Entry and type(e.resource) is Resource and type(e.resource.id) is str
    ]
    counts = Counter([entry.resource.id for entry in named])
    repeated = [entry for entry in named if counts[entry.resource.id] > 1] if len(counts) < len(named) else []
    for namesakes in _groups(repeated, lambda entry: (entry.resource.source, subject_id(entry.resource))):
        on_one_server = len(set(map(_server, namesakes)) - {None}) <= 1
        for same in [namesakes] if on_one_server else _groups(namesakes, _server):
            numbers = {_meta(entry.resource).versionId for entry in same}
            is_numbered = len(numbers) > 1 and None not in numbers
            yield from [same] if is_numbered else _groups(same, _subject_matter)


def _groups(entries: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return [group for group in groups.values() if len(group) > 1]


def _server(entry: Entry) -> str | None:
    url = str(entry.fullUrl).partition("/_history/")[0]
    return url.rsplit("/", 2)[0] if url.startswith("http") else None


def _subject_matter(entry: Any) -> Hashable:
    resource = entry.resource
    if coded := resource.code or resource.medicationCodeableConcept or resource.type:
        with suppress(ValueError):
            concept = datatypes.concept(coded)
            return frozenset((coding.system, coding.code) for coding in concept.coding) or concept.text
    return b"".join(bytes(coded or resource.medicationReference).split())


def _meta(resource: Resource) -> datatypes.Versioned:
    with suppress(ValueError):
        return datatypes.versioned(resource.meta)
    return datatypes.Versioned()


def _ranks(versions: list[Resource]) -> list[float]:
    """Empty if their order cannot be told. FHIR does not promise that version ids rise, so times come first."""
    metas = list(map(_meta, versions))
    with suppress(ValueError):
        if all(times := [meta.lastUpdated for meta in metas]) and len(set(times)) > 1:
            return [parse_time(text, UTC).start for text in times]
        return [int(str(meta.versionId)) for meta in metas]
    return []
