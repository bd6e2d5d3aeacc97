"""The value of one Observation, as a fact with no time or source yet."""

import re
from math import inf

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity, Value
from fhir_mapping.catalog.units import Units, UnknownUnit
from fhir_mapping.fact import Fact, Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Valued

UCUM = "http://unitsofmeasure.org"

# A comma before exactly three digits may separate thousands, so it is not read.
_NUMBER = r"\d+(?:\.\d+|,(?!\d{3}(?!\d))\d+)?"
_TYPED = re.compile(
    rf"(<=|>=|<|>)?\s*({_NUMBER})(?:\s*(?:-|\N{{EN DASH}}|to)\s*({_NUMBER}))?\s*([^\d\s,.].*|10[*^].*)?"
)
_FROM_TO = re.compile(r"[-/\N{EN DASH}]|\b(?:to|or|bis)\b", re.IGNORECASE)


def has_value(part: Valued) -> bool:
    """An Observation can exist and say nothing, as a panel does. One that says why it has no value is a result."""
    return bool(
        part.valueQuantity
        or part.valueCodeableConcept
        or part.valueRange
        or part.valueRatio
        or part.valueSampledData
        or part.valueAttachment
        or (part.dataAbsentReason and b"not-performed" not in bytes(part.dataAbsentReason))
        or not (part.valueString is part.valueBoolean is part.valueInteger is None)
    )


def unit_of(amount: datatypes.Amount) -> list[str]:
    """The ways in which an amount names its unit, of which the first that we know counts."""
    if amount.code and amount.system == UCUM:
        return [amount.code]
    if amount.code and amount.system:
        return [f"{amount.system}|{amount.code}", amount.unit or amount.code]
    return [unit for unit in (amount.code, amount.unit) if unit] or [""]


def read_value(catalog: Catalog, name: str, part: Valued) -> Fact:
    definition = catalog.definitions[name]
    try:
        if isinstance(definition, Quantity):
            return _quantity(definition, catalog.units[name], part)
        return _answer(catalog, name, part)
    except UnknownUnit:
        return Fact(reason=Missing.UNKNOWN_UNIT)
    except (ValueError, OverflowError):
        return Fact(reason=Missing.UNREADABLE)


def quantity_fact(definition: Quantity, low: float, high: float) -> Fact:
    """A number in the fact's own unit, or what is known of it."""
    least, most = definition.plausible
    if not (low <= high and low <= most and high >= least):
        return Fact(reason=Missing.IMPLAUSIBLE)
    if low == high:
        return Fact(low, definition.unit)
    return Fact(unit=definition.unit, reason=Missing.BOUND_ONLY, bounds=(max(low, least), min(high, most)))


def _quantity(definition: Quantity, units: Units, part: Valued) -> Fact:
    low: datatypes.Amount | None
    high: datatypes.Amount | None
    if part.valueQuantity:
        low = high = datatypes.amount(part.valueQuantity)
    elif part.valueRange:
        low, high = (stated := datatypes.value_range(part.valueRange)).low, stated.high
    elif type(part.valueInteger) is int:
        low = high = datatypes.Amount(part.valueInteger)
    elif type(part.valueString) is str and (typed := _TYPED.fullmatch(part.valueString.strip()[:80])):
        comparator, first, second, unit = typed.groups()
        low, high = (datatypes.Amount(float(n.replace(",", ".")), comparator, unit) for n in (first, second or first))
    else:
        return _no_value(part)
    if comparator := (low and low.comparator) or (high and high.comparator):
        if comparator[0] not in "<>":
            raise ValueError("unknown comparator")
        low, high = (low, None) if comparator[0] == ">" else (None, high)
    if not (low or high):
        raise ValueError("a range with no ends")
    least = _converted(low, units) if low else -inf
    return quantity_fact(definition, least, least if high is low else _converted(high, units) if high else inf)


def _converted(amount: datatypes.Amount, units: Units) -> float:
    if amount.value is None:
        raise ValueError("an amount with no number")
    named = unit_of(amount)
    return units.read(amount.value, next(filter(units.__contains__, named), named[0]))


def _answer(catalog: Catalog, name: str, part: Valued) -> Fact:
    if part.valueCodeableConcept:
        concept = datatypes.concept(part.valueCodeableConcept)
        answers = catalog.coded_answers(name, concept)
        if not answers:
            return _between_classes(catalog, name, concept.wording())
        if len(answers) > 1:
            return Fact(reason=Missing.CONFLICTING, bounds=_class_bounds(answers))
        (answer,) = answers
        return Fact(reason=Missing.NOT_RECORDED, note="recorded as unknown") if answer is None else Fact(answer)
    if part.valueQuantity:
        amount = datatypes.amount(part.valueQuantity)
        if amount.comparator or amount.value is None:
            return Fact(reason=Missing.BOUND_ONLY if amount.comparator else Missing.UNREADABLE)
        typed = f"{amount.value:g}"
    else:
        typed = next((str(v) for v in (part.valueBoolean, part.valueInteger, part.valueString) if v is not None), "")
    if not typed:
        return _no_value(part)
    answer = catalog.answer(name, typed)
    return _between_classes(catalog, name, [typed]) if answer is None else Fact(answer)


def _between_classes(catalog: Catalog, name: str, texts: list[str]) -> Fact:
    """Such as "NYHA II-III"."""
    for text in texts:
        ends = _FROM_TO.split(text[:80])
        if len(ends) == 2 and (bounds := _class_bounds({catalog.answer(name, end) for end in ends})):
            return Fact(reason=Missing.BOUND_ONLY, bounds=bounds)
    return Fact(reason=Missing.UNMAPPED)


def _class_bounds(answers: set[Value | None]) -> tuple[float, float] | None:
    """Only neighbours: "2/4" may mean the second of four."""
    numbers = sorted(answer for answer in answers if type(answer) is int)
    if len(answers) == len(numbers) == 2 and numbers[1] - numbers[0] == 1:
        return numbers[0], numbers[1]
    return None


def _no_value(part: Valued) -> Fact:
    if part.dataAbsentReason:
        return Fact(reason=Missing.NOT_RECORDED, note="the newest entry has no value")
    return Fact(reason=Missing.UNREADABLE)
