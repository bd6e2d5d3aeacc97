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
        units = {each: unit_text(each).strip() or each.strip("{}") for each in (definition.unit, *definition.units)}
        unit = form.get(f"{key}.unit", definition.unit)
        text = "0" * typed.startswith((".", ",")) + typed + f" {unit}" * bool(_ENDS_IN_A_NUMBER.fullmatch(typed))
        field = Field({}, units, typed, unit, None, "")
    else:
        values = [each for each in catalog.choices(name) if any(not i.choices or each in i.choices for i in inputs)]
        labels = ["no" if each is False else value_text(catalog, name, each) for each in values]
        text = typed
        field = Field(dict(zip(map(str, values), map(capitalised, labels), strict=True)), {}, typed, "", None, "")
    if not typed:
        return field
    result = Resource(valueString=text if len(typed) <= _LONGEST else "?")
    # In a chart's text a leading dash need not be a minus, so the mapper reads one only in a quantity.
    if field.units and _NEGATIVE.fullmatch(typed):
        amount = {"value": -float(typed[1:].replace(",", ".")), "unit": field.unit}
        result = Resource(valueQuantity=msgspec.Raw(msgspec.json.encode(amount)))
    fact = read_value(catalog, name, result)
    if fact.value is None and fact.reason is not Missing.BOUND_ONLY:
        return field._replace(error=_error(catalog, name, field, fact))
    return field._replace(fact=replace(fact, source=ENTERED))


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
