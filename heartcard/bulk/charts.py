"""Second pass: one patient's lines as a chart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from msgspec.json import Decoder

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.searches import SEARCHES_OF_TYPE
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.completeness import NOT_WHOLE, WHOLE
from fhir_mapping.chart.files import demographics
from fhir_mapping.chart.versions import add_latest
from fhir_mapping.fhir.resources import Entry, Resource, decode_resource
from heartcard.bulk.bad_lines import ANY_TYPE
from heartcard.bulk.shards import BAD_LINE
from heartcard.bulk.sorting import SortedPiece

PATIENTS = "patients"
NO_PATIENT = "patients have resources but no readable Patient, or two that disagree"

_decode_lines = Decoder(Resource).decode_lines


class ExportLists(NamedTuple):
    """What an export settles once for all its patients."""

    searches: tuple[str, ...]
    """Those whose type is present, and so whole."""
    damaged: frozenset[str]
    """Types with a bad line that could be anybody's."""
    bad_lines: int


def lists_of(sorted_pieces: Sequence[SortedPiece]) -> ExportLists:
    in_file: defaultdict[Path, set[str]] = defaultdict(set)
    for contents in sorted_pieces:
        in_file[contents.piece.path] |= contents.types.keys()
    present = set().union(*in_file.values()) & SEARCHES_OF_TYPE.keys()
    damaged: set[str] = set()
    bad_lines = 0
    for contents in sorted_pieces:
        # A line that does not say its type is of the kind around it.
        around = in_file[contents.piece.path] or present
        for kind, count in contents.unplaced.items():
            possible = around if kind == ANY_TYPE else {kind}
            if listed := possible & SEARCHES_OF_TYPE.keys():
                damaged |= listed
                bad_lines += count
    searches = tuple(search for kind in sorted(present) for search in SEARCHES_OF_TYPE[kind])
    return ExportLists(searches, frozenset(damaged), bad_lines)


def chart_of(
    catalog: Catalog, patient_id: str, parts: Iterable[memoryview], lists: ExportLists, tally: Counter[str]
) -> tuple[Chart, int]:
    """Also gives the number of bad lines that are this patient's, or may be."""
    resources = _decode_parts(parts)
    unlisted = [resource for resource in resources if resource.resourceType in ("Patient", BAD_LINE)]
    versions = [resource for resource in unlisted if resource.resourceType == "Patient"]
    spoiled = [resource.id for resource in unlisted if resource.resourceType == BAD_LINE]
    patient = versions[0] if len(set(map(demographics, versions))) == 1 else None
    tally[PATIENTS] += 1
    tally[NO_PATIENT] += patient is None
    chart = Chart(catalog, patient_id, patient)
    chart.from_files = True
    # A line that was sorted here by an identifier which only another version of the Patient has is lost too.
    spoiled += add_latest(chart, [Entry(None, resource) for resource in resources])
    chart.note(lists.searches, WHOLE)
    own = SEARCHES_OF_TYPE.keys() if ANY_TYPE in spoiled else SEARCHES_OF_TYPE.keys() & spoiled
    chart.damaged |= lists.damaged | own
    # The lost result may be the newest, for which no older one can stand in.
    if "Observation" in own:
        chart.note(SEARCHES_OF_TYPE["Observation"], NOT_WHOLE)
    if "Encounter" in own:
        chart.note(SEARCHES_OF_TYPE["Encounter"], NOT_WHOLE)
    return chart, len(spoiled) + lists.bad_lines


def _decode_parts(parts: Iterable[memoryview]) -> list[Resource]:
    resources: list[Resource] = []
    for part in parts:
        try:
            resources += _decode_lines(part)
        except (ValueError, RecursionError):
            resources += map(_decode_line, BytesIO(part))
    return resources


def _decode_line(line: bytes) -> Resource:
    """The first pass skips over values, and so lets a number such as 1e999 through."""
    try:
        return decode_resource(line)
    except (ValueError, RecursionError):
        return Resource(resourceType=BAD_LINE, id=ANY_TYPE)
