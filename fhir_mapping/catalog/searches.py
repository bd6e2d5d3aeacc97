"""The lists that make up a chart, and the FHIR query that fetches each."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Observed
from fhir_mapping.catalog.terminology import FACT_SYSTEM


class Search(NamedTuple):
    resource_type: str
    parameters: str = "_count=1000"


_NEWEST_FIRST = "_sort=-date&_count=1000"

# Observations are split so that a week of vital signs cannot push last year's echo off the first page.
SEARCHES = {
    "encounters": Search("Encounter", "_sort=-date&_count=100"),
    "conditions": Search("Condition"),
    "procedures": Search("Procedure"),
    "devices": Search("Device"),
    "service_requests": Search("ServiceRequest"),
    "allergies": Search("AllergyIntolerance"),
    "medication_requests": Search("MedicationRequest"),
    "medication_statements": Search("MedicationStatement"),
    "medication_administrations": Search("MedicationAdministration"),
    "laboratory": Search("Observation", _NEWEST_FIRST),
    "vital_signs": Search("Observation", _NEWEST_FIRST),
    "assessments": Search("Observation", _NEWEST_FIRST),
    "given_facts": Search("Observation", _NEWEST_FIRST),
}

SEARCHES_OF_TYPE = {
    search.resource_type: [name for name, other in SEARCHES.items() if other.resource_type == search.resource_type]
    for search in SEARCHES.values()
}

DRUG_LISTS = ("medication_requests", "medication_statements")

OLDER_TYPE_NAMES = {"MedicationOrder": "MedicationRequest", "ProcedureRequest": "ServiceRequest"}


def queries(catalog: Catalog, facts: Iterable[str], patient: str) -> dict[str, str]:
    """The searches that the named facts need. Observations are asked for by code, so no others leave the EHR."""
    codes = _observation_codes(catalog, facts)
    found = {}
    for name, search in SEARCHES.items():
        if name in catalog.searches_off:
            continue
        query = f"{search.resource_type}?patient={patient}"
        if search.resource_type != "Observation":
            found[name] = f"{query}&{search.parameters}"
        elif codes[name]:
            found[name] = f"{query}&code={','.join(dict.fromkeys(codes[name]))}&{search.parameters}"
    return found


def _observation_codes(catalog: Catalog, facts: Iterable[str]) -> dict[str, list[str]]:
    """By search, as `system|code`."""
    codes: dict[str, list[str]] = {name: [] for name in SEARCHES_OF_TYPE["Observation"]}
    for name in sorted(facts):
        codes["given_facts"].append(f"{FACT_SYSTEM}|{name}")
        definition = catalog.definitions[name]
        if not isinstance(definition, Observed):
            continue
        for system, listed in (*definition.codes.items(), *definition.panels.items()):
            if uri := catalog.terminology.search_uri(system):
                codes[definition.search] += [f"{_escaped(uri)}|{_escaped(code)}" for code in listed]
    return codes


def _escaped(text: str) -> str:
    """A site's code stays one code: FHIR's escapes first, then the URL's."""
    return quote(re.sub(r"([\\,|$])", r"\\\1", text), safe=":/")
