"""What in a site's charts we could not read: the raw material of its site file."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

from fhir_mapping.catalog.catalog import ENCOUNTER_CLASS, Catalog
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.index import is_real
from fhir_mapping.fact import Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import CodedValue, Observation, decode_components
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.medication_products import UNIDENTIFIED
from fhir_mapping.readers.medications import DRUG_TYPES
from fhir_mapping.readers.observation_candidates import NOT_RESULTS
from fhir_mapping.readers.observation_values import has_value, read_value, unit_of

NO_CODE = "(no code)"

_STANDARD = frozenset({"loinc", "snomed", "icd10", "icd9", "icd10pcs", "cpt", "ops"})


class Unread(NamedTuple):
    kind: str
    """A resource type, `drug`, `unit` or `answer`."""
    token: str
    display: str = ""
    fact: str = ""
    """Whose unit or answer it is."""


def unread(facts: Facts) -> Counter[Unread]:
    return Counter((*_codes(facts), *_values(facts), *_drugs(facts), *_classes(facts)))


def _token(concept: datatypes.Concept) -> tuple[str, str]:
    """Text with no code is left out: it is more likely to be about the person."""
    coding = next((coding for coding in concept.coding if coding.system and coding.code), None)
    return (f"{coding.system}|{coding.code}", coding.display or concept.text or "") if coding else (NO_CODE, "")


def _codes(facts: Facts) -> Iterator[Unread]:
    for kind in ("Observation", "Condition", "Procedure", "Device"):
        for code, count in Counter(_codes_in(facts.chart, kind)).items():
            with suppress(ValueError):
                if found := _unread_code(facts, kind, datatypes.concept(code or b"{}")):
                    yield from repeat(found, count)


def _unread_code(facts: Facts, kind: str, concept: datatypes.Concept) -> Unread | None:
    """A code in a system that we do not know, or whose wording suggests a fact. Other codes in a standard system are
    simply other things."""
    terminology = facts.catalog.terminology
    if terminology.meanings(concept, procedure=kind == "Procedure"):
        return None
    if kind != "Observation" and (resembles := facts.records.sounds_like(concept, kind)):
        return Unread(kind, *_token(concept), min(meaning.fact for meaning in resembles))
    if _STANDARD.isdisjoint(terminology.systems_of(concept)):
        return Unread(kind, *_token(concept))
    return None


def _codes_in(chart: Chart, kind: str) -> Iterator[bytes]:
    if kind == "Observation":
        return _result_codes(chart)
    entries = filter(is_real, chart.resources[kind])
    return (bytes(entry.type if kind == "Device" else entry.code) for entry in entries)


def _result_codes(chart: Chart) -> Iterator[bytes]:
    for observation in filter(_is_result, chart.observations):
        with suppress(ValueError):
            parts = [observation, *(decode_components(observation.component) if observation.component else ())]
            yield from (bytes(part.code) for part in parts if has_value(part))


def _is_result(observation: Observation) -> bool:
    return str(observation.status).lower() not in NOT_RESULTS


def _values(facts: Facts) -> Iterator[Unread]:
    for name, results in facts.records.results.items():
        # Its results are searched for one kind of code, and any other is no fault of the mapping.
        if name == "block_on_ecg":
            continue
        for result in results:
            for resource, part in result.parts:
                if _is_result(resource) and has_value(part):
                    yield from _unread_value(facts.catalog, name, part)


def _unread_value(catalog: Catalog, name: str, part: CodedValue) -> Iterator[Unread]:
    reason = read_value(catalog, name, part).reason
    if reason is Missing.UNKNOWN_UNIT and part.valueQuantity:
        amount = datatypes.amount(part.valueQuantity)
        yield Unread("unit", unit_of(amount)[-1], amount.unit or "", name)
    elif reason is Missing.UNMAPPED and part.valueCodeableConcept:
        concept = datatypes.concept(part.valueCodeableConcept)
        token, display = _token(concept)
        if token == NO_CODE and concept.text:
            token = concept.text
        yield Unread("answer", token, display, name)
    elif reason is Missing.UNMAPPED and type(part.valueString) is str:
        yield Unread("answer", part.valueString, "", name)


def _drugs(facts: Facts) -> Iterator[Unread]:
    for kind in DRUG_TYPES:
        for resource in filter(is_real, facts.chart.resources[kind]):
            product = facts.drugs.products.of(resource)
            if UNIDENTIFIED in product.classes:
                yield _unread_drug(product.concepts)


def _unread_drug(concepts: list[datatypes.Concept]) -> Unread:
    """By its first code and its last name."""
    tokens = [token for token, _ in map(_token, concepts) if token != NO_CODE]
    names = [text for concept in concepts for text in concept.wording()]
    return Unread("drug", tokens[0] if tokens else NO_CODE, names[-1] if names else "")


def _classes(facts: Facts) -> Iterator[Unread]:
    for encounter in facts.chart.resources["Encounter"]:
        with suppress(ValueError):
            concept = facts.stays.class_of(encounter)
            if not facts.catalog.coded_answers(ENCOUNTER_CLASS, concept) and concept.coding:
                yield Unread("answer", *_token(concept), "care_setting")
