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
from heartcard.bulk.shards import BAD_LINE
from heartcard.bulk.sorting import ANY_TYPE, Sorted

PATIENTS = "patients"
NO_PATIENT = "patients have resources but no readable Patient, or two that disagree"

_decode_lines = Decoder(Resource).decode_lines


class Lists(NamedTuple):
    """What an export settles once for all its patients."""

    searches: tuple[str, ...]
    """Those whose type is present, and so whole."""
    damaged: frozenset[str]
    """Types with a bad line that could be anybody's."""
    bad_lines: int


def lists_of(found: Sequence[Sorted]) -> Lists:
    in_file: defaultdict[Path, set[str]] = defaultdict(set)
    for each in found:
        in_file[each.piece.path] |= each.types.keys()
    present = set().union(*in_file.values()) & SEARCHES_OF_TYPE.keys()
    damaged: set[str] = set()
    bad_lines = 0
    for each in found:
        for kind, count in (+each.anybodys).items():
            # A line that does not say its type is of the kind around it.
            kinds = (in_file[each.piece.path] or present if kind == ANY_TYPE else {kind}) & SEARCHES_OF_TYPE.keys()
            damaged |= kinds
            bad_lines += count * bool(kinds)
    searches = tuple(search for kind in sorted(present) for search in SEARCHES_OF_TYPE[kind])
    return Lists(searches, frozenset(damaged), bad_lines)


def chart_of(
    catalog: Catalog, patient_id: str, parts: Iterable[memoryview], lists: Lists, tally: Counter[str]
) -> tuple[Chart, int]:
    """Also gives the number of bad lines that are this patient's, or may be."""
    resources: list[Resource] = []
    for part in parts:
        try:
            resources += _decode_lines(part)
        except (ValueError, RecursionError):
            resources += map(_decode_or_wreck, BytesIO(part))
    unlisted = [each for each in resources if each.resourceType in ("Patient", BAD_LINE)]
    versions = [each for each in unlisted if each.resourceType == "Patient"]
    spoiled = [each.id for each in unlisted if each.resourceType == BAD_LINE]
    patient = versions[0] if len(set(map(demographics, versions))) == 1 else None
    tally[PATIENTS] += 1
    tally[NO_PATIENT] += patient is None
    chart = Chart(catalog, patient_id, patient)
    chart.from_files = True
    add_latest(chart, [Entry(None, resource) for resource in resources])
    chart.note(lists.searches, WHOLE)
    own = SEARCHES_OF_TYPE.keys() if ANY_TYPE in spoiled else SEARCHES_OF_TYPE.keys() & spoiled
    chart.damaged |= lists.damaged | own
    # The lost result may be the newest, for which no older one can stand in.
    if "Observation" in own:
        chart.note(SEARCHES_OF_TYPE["Observation"], NOT_WHOLE)
    if "Encounter" in own:
        chart.note(SEARCHES_OF_TYPE["Encounter"], NOT_WHOLE)
    return chart, len(spoiled) + lists.bad_lines


def _decode_or_wreck(line: bytes) -> Resource:
    """The first pass skips over values, and so lets a number such as 1e999 through."""
    try:
        return decode_resource(line)
    except (ValueError, RecursionError):
        return Resource(resourceType=BAD_LINE, id=ANY_TYPE)
