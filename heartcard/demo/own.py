"""A visitor's own Bundle, as an EHR that held it would prefetch it."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.searches import OLDER_TYPE_NAMES, SEARCHES
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.files import Export, parse_resources
from fhir_mapping.chart.versions import sift
from fhir_mapping.fhir.resources import Entry
from heartcard.demo.ehr import has_code, searchset
from heartcard.demo.patients import Json
from heartcard_support.errors import InputError

_NAME = "Your file"


class OwnChart:
    def __init__(self, content: bytes, catalog: Catalog, templates: Mapping[str, str]) -> None:
        """Raises InputError."""
        try:
            content = content.decode("utf-8-sig").encode()
        except UnicodeDecodeError as error:
            raise InputError(f"{_NAME}: not UTF-8, as FHIR requires (byte {error.start}); save it as UTF-8") from None
        export = Export(catalog, parse_resources(content, _NAME))
        try:
            self.patient_id = export.only_patient()
        except InputError:
            raise InputError(f"{_NAME} must hold exactly one Patient resource, with that patient's chart") from None
        if not self.patient_id:
            raise InputError(f"{_NAME}: give the Patient an id, by which a hook call can name the patient")
        chart = export.chart()
        by_type: dict[str, list[Json]] = {}
        for entry in _latest(list(_entries([{"resource": each} for each in _documents(content)]))):
            kind = entry["resource"]["resourceType"]
            by_type.setdefault(OLDER_TYPE_NAMES.get(kind, kind), []).append(entry)
        patient = by_type["Patient"][0]
        # A prefetched Patient has no fullUrl for references to match.
        reference = f"Patient/{self.patient_id}"
        for entry in (entry for listed in by_type.values() for entry in listed):
            for subject in map(entry["resource"].get, ("subject", "patient")):
                if isinstance(subject, dict) and subject.get("reference") == patient.get("fullUrl", reference):
                    subject["reference"] = reference
        base, found, _ = str(patient.get("fullUrl")).partition("/Patient/")
        self.server = base if found else None
        visits = sorted((each["resource"] for each in by_type.get("Encounter", ())), key=_recency)
        self.last_encounter = visits[-1] if visits else None
        self.prefetch: Json = {"patient": patient["resource"] | {"id": self.patient_id}}
        self.prefetch |= dict(_searches(by_type, chart, templates))


def _documents(content: bytes) -> list[Any]:
    try:
        parsed = msgspec.json.decode(content)
    except msgspec.ValidationError as error:
        raise InputError(f"{_NAME}: {error}") from None
    except msgspec.DecodeError:
        return msgspec.json.Decoder().decode_lines(content)
    return parsed if isinstance(parsed, list) else [parsed]


def _entries(entries: Any) -> Iterator[Json]:
    for entry in entries if isinstance(entries, list) else ():
        resource = entry.get("resource") if isinstance(entry, dict) else None
        if isinstance(resource, dict) and resource.get("resourceType") == "Bundle":
            yield from _entries(resource.get("entry"))
        elif isinstance(resource, dict) and isinstance(resource.get("resourceType"), str):
            yield {key: entry[key] for key in ("fullUrl", "resource") if key in entry}


def _latest(entries: list[Json]) -> Iterator[Json]:
    """A search gives one version of each resource. One in doubt names no patient, so that it cannot be read."""
    decoded = msgspec.json.decode(msgspec.json.encode(entries), type=list[Entry])
    replaced, in_doubt = sift(decoded)
    for entry, read in zip(entries, decoded, strict=True):
        if id(read.resource) in in_doubt:
            entry["resource"] = {
                key: value for key, value in entry["resource"].items() if key not in ("subject", "patient")
            }
        if id(read.resource) not in replaced:
            yield entry


def _recency(encounter: Json) -> tuple[bool, str]:
    period = encounter.get("period")
    return encounter.get("status") == "in-progress", str(period.get("start", "")) if isinstance(period, dict) else ""


def _searches(by_type: dict[str, list[Json]], chart: Chart, templates: Mapping[str, str]) -> Iterator[tuple[str, Json]]:
    """A type that the file lacks is left out, as an empty list would say that the patient has none."""
    matchers = {key: has_code(query) for key, query in templates.items() if query.startswith("Observation?")}
    results: dict[str, list[Json]] = {key: [] for key in matchers}
    for entry in by_type.get("Observation", ()):
        # One whose code is spelt in another way may still be one of ours.
        key = next((key for key, matches in matchers.items() if matches(entry["resource"])), "assessments")
        results[key].append(entry)
    for key in templates:
        if key in SEARCHES and key in chart.completeness:
            kind = SEARCHES[key].resource_type
            entries = results.get(key, by_type.get(kind, []))
            bundle = searchset(entries + by_type.get("Medication", []) * kind.startswith("Medication"))
            if not chart.whole(key) or kind in chart.damaged:
                bundle["link"] = [{"relation": "next", "url": "urn:heartcard:demo:not-in-the-file"}]
            yield key, bundle
