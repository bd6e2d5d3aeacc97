"""Which of our drug classes an order, a statement or an administration is about."""

from collections.abc import Iterator

from msgspec import Struct

from fhir_mapping.catalog.catalog import LOCAL_ROUTE, OTHER_DRUG, Catalog
from fhir_mapping.catalog.terminology import Meaning
from fhir_mapping.chart.chart import Chart
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Resource, decode_resources

UNIDENTIFIED = "(unidentified)"


class Product(Struct, gc=False):
    classes: set[str]
    """Our drug facts that it belongs to, or `UNIDENTIFIED`."""
    concepts: list[datatypes.Concept]


class Products:
    """Each distinct product of a chart is identified once."""

    def __init__(self, chart: Chart) -> None:
        self._chart = chart
        self._known: dict[bytes, Product] = {}

    def of(self, resource: Resource) -> Product:
        key = b"".join((resource.medicationCodeableConcept, resource.medicationReference, resource.contained))
        if (product := self._known.get(key)) is None:
            try:
                product = identified(self._chart.catalog, self._concepts(resource))
            except ValueError:
                product = Product({UNIDENTIFIED}, [])
            self._known[key] = product
        return product

    def _concepts(self, resource: Resource) -> list[datatypes.Concept]:
        concepts = [datatypes.concept(resource.medicationCodeableConcept)] if resource.medicationCodeableConcept else []
        if resource.medicationReference:
            concepts += self._referenced(datatypes.reference(resource.medicationReference), resource, depth=3)
        return concepts

    def _referenced(self, link: datatypes.Reference, holder: Resource, depth: int) -> Iterator[datatypes.Concept]:
        yield datatypes.Concept(text=link.display)
        medication = self._chart.medications.resolve(link.reference)
        if link.reference and link.reference.startswith("#") and holder.contained:
            medication = next(
                (each for each in decode_resources(holder.contained) if each.id == link.reference[1:]), None
            )
        if not medication or not depth:
            return
        yield from (datatypes.concept(raw) for raw in (medication.code, medication.form) if raw)
        for identifier in datatypes.identifiers(medication.identifier) if medication.identifier else ():
            yield datatypes.Concept(text=identifier.value)
        for ingredient in datatypes.ingredients(medication.ingredient) if medication.ingredient else ():
            if ingredient.itemCodeableConcept:
                yield ingredient.itemCodeableConcept
            if ingredient.itemReference:
                yield from self._referenced(ingredient.itemReference, holder, depth - 1)


def is_local_route(catalog: Catalog, route: datatypes.Concept) -> bool:
    return LOCAL_ROUTE in _named(catalog, route, catalog.terminology.meanings(route))


def identified(catalog: Catalog, concepts: list[datatypes.Concept]) -> Product:
    named: set[str] = set()
    look_alikes: set[str] = set()
    for concept in concepts:
        meanings = catalog.terminology.meanings(concept)
        named |= _named(catalog, concept, meanings)
        if meanings:
            look_alikes.update([meaning.fact for meaning in meanings if meaning.role == "excludes"])
        if not named:
            systems = catalog.terminology.systems_of(concept)
            # ATC places every drug. RxNorm's products are too many to list, but their names give the ingredients.
            if "atc" in systems or ("rxnorm" in systems and concept.wording()) or look_alikes:
                named.add(OTHER_DRUG)
    if LOCAL_ROUTE in named:
        return Product(set(), concepts)
    return Product(named - look_alikes - {OTHER_DRUG} if named else {UNIDENTIFIED}, concepts)


def _named(catalog: Catalog, concept: datatypes.Concept, meanings: list[Meaning]) -> set[str]:
    wording = concept.wording()
    for coding in concept.coding:
        if coding.code and not coding.display:
            wording.append(coding.code)
    named = set(catalog.drug_names.find(wording))
    for fact, role, _ in meanings:
        if role == "drug" or fact == LOCAL_ROUTE:
            named.add(fact)
    return named
