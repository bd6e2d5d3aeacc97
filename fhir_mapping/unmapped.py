"""What in a site's charts we could not read: the raw material of its site file."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from fhir_mapping.catalog.catalog import ENCOUNTER_CLASS
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.index import is_real
from fhir_mapping.fact import Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Observation, decode_components
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.medication_products import UNIDENTIFIED
from fhir_mapping.readers.medications import DRUG_TYPES
from fhir_mapping.readers.observation_values import has_value, read_value, unit_of
from fhir_mapping.readers.observations import NOT_RESULTS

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
    """Codes in systems that we do not know, and those whose wording suggests a fact. Other codes in a standard system
    are simply other things."""
    catalog = facts.catalog
    for kind in ("Observation", "Condition", "Procedure", "Device"):
        for code, count in Counter(_codes_in(facts.chart, kind)).items():
            with suppress(ValueError):
                concept = datatypes.concept(code or b"{}")
                if catalog.terminology.meanings(concept, procedure=kind == "Procedure"):
                    continue
                resembles = (
                    [] if kind == "Observation" else sorted(m.fact for m in facts.records.sounds_like(concept, kind))
                )
                if resembles or _STANDARD.isdisjoint(catalog.terminology.systems_of(concept)):
                    yield from [Unread(kind, *_token(concept), *resembles[:1])] * count


def _codes_in(chart: Chart, kind: str) -> Iterator[bytes]:
    if kind != "Observation":
        yield from (
            bytes(each.type if kind == "Device" else each.code) for each in chart.resources[kind] if is_real(each)
        )
        return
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
        for resource, part in (pair for result in results for pair in result.parts):
            if not (_is_result(resource) and has_value(part)):
                continue
            reason = read_value(facts.catalog, name, part).reason
            if reason is Missing.UNKNOWN_UNIT and part.valueQuantity:
                amount = datatypes.amount(part.valueQuantity)
                yield Unread("unit", unit_of(amount)[-1], amount.unit or "", name)
            elif reason is Missing.UNMAPPED and part.valueCodeableConcept:
                concept = datatypes.concept(part.valueCodeableConcept)
                token, display = _token(concept)
                yield Unread("answer", (concept.text or token) if token == NO_CODE else token, display, name)
            elif reason is Missing.UNMAPPED and type(part.valueString) is str:
                yield Unread("answer", part.valueString, "", name)


def _drugs(facts: Facts) -> Iterator[Unread]:
    for resource in (each for kind in DRUG_TYPES for each in facts.chart.resources[kind] if is_real(each)):
        product = facts.drugs.products.of(resource)
        if UNIDENTIFIED in product.classes:
            tokens = [token for concept in product.concepts if (token := _token(concept)[0]) != NO_CODE]
            names = [text for concept in product.concepts for text in concept.wording()]
            yield Unread("drug", tokens[0] if tokens else NO_CODE, names[-1] if names else "")


def _classes(facts: Facts) -> Iterator[Unread]:
    for encounter in facts.chart.resources["Encounter"]:
        with suppress(ValueError):
            concept = facts.stays.class_of(encounter)
            if not facts.catalog.coded_answers(ENCOUNTER_CLASS, concept) and concept.coding:
                yield Unread("answer", *_token(concept), "care_setting")
