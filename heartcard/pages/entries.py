"""The form for entering a model's inputs. What is typed is read as an Observation's value would be."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clinical_questions.phrases import capitalised, unit_text, value_text
from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity
from fhir_mapping.fact import Fact, Missing
from fhir_mapping.fact_key import FactKey
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.readers.observation_values import read_value
from heartcard.pages.review import ENTERED
from models_onnx.manifest import Input

_LONGEST = 60
_ENDS_IN_A_NUMBER = re.compile(r"[<>=\d\s.,\N{EN DASH}to-]*\d")
_NEGATIVE = re.compile(r"[-\N{MINUS SIGN}]\d{1,3}(\.\d{1,9}|,\d{1,2})?")
_MAY_BE_THOUSANDS = re.compile(r"\d,\d{3}(?!\d)")


class Field(NamedTuple):
    choices: dict[str, str]
    """Labels by value. Empty for a number."""
    units: dict[str, str]
    typed: str
    unit: str
    fact: Fact | None
    error: str


def field_for(catalog: Catalog, key: str, inputs: Sequence[Input], form: Mapping[str, str]) -> Field:
    name = FactKey.parse(key).name
    definition = catalog.definitions[name]
    typed = unicodedata.normalize("NFKC", form.get(key, "")).strip()
    if isinstance(definition, Quantity):
        units = {unit: unit_text(unit).strip() or unit.strip("{}") for unit in (definition.unit, *definition.units)}
        field = Field({}, units, typed, form.get(f"{key}.unit", definition.unit), None, "")
    else:
        field = Field(_choices(catalog, name, inputs), {}, typed, "", None, "")
    if not typed:
        return field
    fact = read_value(catalog, name, _as_observation(field))
    if fact.value is None and fact.reason is not Missing.BOUND_ONLY:
        return field._replace(error=_error(catalog, name, field, fact))
    return field._replace(fact=replace(fact, source=ENTERED))


def _choices(catalog: Catalog, name: str, inputs: Sequence[Input]) -> dict[str, str]:
    """Those that at least one of the models takes."""
    labels = {}
    for value in catalog.choices(name):
        if any(not given.choices or value in given.choices for given in inputs):
            labels[str(value)] = "No" if value is False else capitalised(value_text(catalog, name, value))
    return labels


def _as_observation(field: Field) -> Resource:
    text = field.typed
    if len(text) > _LONGEST:
        return Resource(valueString="?")
    if not field.units:
        return Resource(valueString=text)
    # In a chart's text a leading dash need not be a minus, so the mapper reads one only in a quantity.
    if _NEGATIVE.fullmatch(text):
        amount = {"value": -float(text[1:].replace(",", ".")), "unit": field.unit}
        return Resource(valueQuantity=msgspec.Raw(msgspec.json.encode(amount)))
    if text.startswith((".", ",")):
        text = f"0{text}"
    if _ENDS_IN_A_NUMBER.fullmatch(field.typed):
        text = f"{text} {field.unit}"
    return Resource(valueString=text)


def _error(catalog: Catalog, name: str, field: Field, fact: Fact) -> str:
    definition = catalog.definitions[name]
    if not isinstance(definition, Quantity):
        return "Choose one of the answers offered."
    if fact.reason is Missing.IMPLAUSIBLE:
        unit = field.unit if field.unit in field.units else definition.unit
        low, high = (catalog.units[name].write(end, unit) for end in definition.plausible)
        return f"Implausible: expected {low:g} to {high:g}{unit_text(unit)}. Check the number and its unit."
    if fact.reason is Missing.UNKNOWN_UNIT:
        return "That unit is not recognised. Type the number alone."
    if _MAY_BE_THOUSANDS.search(field.typed):
        return "That comma could mark thousands or decimals. Leave it out, or use a point."
    return "Type a number, such as 12.5 or 12,5."
