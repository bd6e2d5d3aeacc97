"""Files can hold several versions of one resource, as two exports or a history do. A search never does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any

from msgspec.json import decode, encode

from fhir_mapping import elements
from fhir_mapping.chart import Chart, subject_id
from fhir_mapping.resources import Entry, Resource
from fhir_mapping.times import parse_time


def add_latest(chart: Chart, entries: Sequence[Any]) -> set[str]:
    """`Chart.add`, less the versions that a later one replaces. Gives the types of which somebody else's was seen."""
    superseded: set[int] = set()
    for versions in _repeated(entries):
        if ranks := _ranks(versions):
            latest = max(ranks)
            superseded.update(id(each) for each, rank in zip(versions, ranks, strict=True) if rank < latest)
        rivals = [each for each in versions if id(each) not in superseded]
        # One of them may retract or end the other. An encounter that is set aside would only hide its stay.
        if rivals[0].resourceType != "Encounter" and _differ_in_status(rivals):
            chart.unplaced.update(map(id, rivals))
    if superseded:
        entries = [entry for entry in entries if type(entry) is not Entry or id(entry.resource) not in superseded]
    return chart.add(entries)[1]


def _repeated(entries: Sequence[Any]) -> list[list[Resource]]:
    resources = [e.resource for e in entries if type(e) is Entry and type(e.resource) is Resource]
    counts = Counter([each.id for each in resources if type(each.id) is str])
    by_identity: defaultdict[tuple[str, str | None], list[Resource]] = defaultdict(list)
    for each in resources if len(counts) < counts.total() else ():
        if type(each.id) is str and counts[each.id] > 1:
            # Files that were made one for each patient may use the same ids.
            by_identity[each.source, subject_id(each)].append(each)
    return [versions for versions in by_identity.values() if len(versions) > 1]


def _ranks(versions: list[Resource]) -> list[float]:
    """Empty if their order cannot be told. FHIR does not promise that version ids rise, so times come first."""
    with suppress(ValueError):
        metas = [elements.meta(each.meta) for each in versions]
        numbers = [str(meta.versionId or "") for meta in metas]
        if numbers[0] and len(set(numbers)) == 1:
            return []
        if all(times := [meta.lastUpdated for meta in metas]) and len(set(times)) > 1:
            return [parse_time(text, UTC).start for text in times]
        return list(map(int, numbers))
    return []


def _differ_in_status(rivals: list[Resource]) -> bool:
    """Of those about the same thing. The others merely share an id."""
    statuses: dict[bytes, object] = {}
    with suppress(ValueError, RecursionError):
        for each in rivals:
            about = decode(each.code or each.type or each.medicationCodeableConcept or each.medicationReference or b"0")
            status = each.status, elements.statuses(each.clinicalStatus), elements.statuses(each.verificationStatus)
            if statuses.setdefault(encode(about, order="sorted"), status) != status:
                return True
    return False
