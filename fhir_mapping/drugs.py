"""Whether a patient is on a class of drug, by orders, statements and administrations together."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from math import inf

from msgspec.structs import replace

from fhir_mapping.courses import Courses
from fhir_mapping.facts import NO, NOT_FETCHED, Fact, Missing, start_of
from fhir_mapping.products import UNIDENTIFIED, Products
from fhir_mapping.records import Records
from fhir_mapping.resources import Resource
from fhir_mapping.schema import Drug
from fhir_mapping.searches import DRUG_LISTS, SEARCHES
from fhir_mapping.timeline import MALFORMED, NEVER, Episode, Moment, Window, verdict
from fhir_mapping.times import DAY

DRUG_TYPES = ("MedicationRequest", "MedicationStatement", "MedicationAdministration")
# A discharge prescription often begins a day or two later.
_STARTS_WITHIN = 3 * DAY
_UNIDENTIFIED = Fact(reason=Missing.UNMAPPED, note="a drug on the list could not be identified")


class Drugs:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.products = Products(records.chart)
        self._courses = Courses(records, self.products)
        self._read: dict[tuple[str, bool], list[Episode]] = {}

    @cached_property
    def _by_class(self) -> dict[str, list[Resource]]:
        by_class: defaultdict[str, list[Resource]] = defaultdict(list)
        for resources in (*map(self._records.chart.resources.__getitem__, DRUG_TYPES), self._courses.drafts.values()):
            for resource in resources:
                for name in self.products.of(resource).classes:
                    by_class[name].append(resource)
        return by_class

    def select(self, name: str, window: Window) -> Fact:
        drafts = self._courses.drafts
        for courses in self._courses_of(name):
            signed = [each for each in courses if id(each.resource) not in drafts] if drafts else courses
            if signed and (found := verdict(signed, window, self._records.moment)):
                has_statements = found.value and self._records.chart.resources["MedicationStatement"]
                return (self._denied(name, found, window) if has_statements else None) or found
        return self._none_found(name)

    def continuing(self, name: str, until: float) -> Fact:
        """Whether a drug is ordered, or being ordered, to go on outside hospital until then."""
        moment = self._records.moment
        ahead = Moment(until, current=True)
        for courses in self._courses_of(name):
            lasting = [
                # A prescription's validity says when it must be renewed, not when the therapy ends.
                replace(each, end=NEVER) if each.end.end == inf and each.end.start > moment.time else each
                for each in courses
                if each.resource.resourceType != "MedicationAdministration"
                and b'"inpatient"' not in bytes(each.resource.category)
                and each.begin.start <= moment.time + (_STARTS_WITHIN if self._written_by_now(each.resource) else 0)
            ]
            if found := verdict(lasting, Window(until), ahead):
                return found
        return self._none_found(name)

    def _courses_of(self, name: str) -> Iterator[list[Episode]]:
        """Those of the class, and then those of drugs that could be in any class."""
        infused = self._infused(name)
        for key, members in ((name, self._records.catalog.members[name]), (UNIDENTIFIED, (UNIDENTIFIED,))):
            if (courses := self._read.get((key, infused))) is None:
                courses = self._read[key, infused] = []
                for member in members:
                    for resource in self._by_class.get(member, ()):
                        if course := self._courses.of(resource, infused):
                            course.doubt = _UNIDENTIFIED if key is UNIDENTIFIED else course.doubt
                            courses.append(course)
            yield courses

    def _written_by_now(self, order: Resource) -> bool:
        records = self._records
        with suppress(ValueError):
            return records.moment.current or records.time(order.authoredOn).start <= records.moment.time
        return False

    def _denied(self, name: str, therapy: Fact, window: Window) -> Fact | None:
        """A later statement that the patient does not take what is ordered."""
        for member in self._records.catalog.members[name]:
            for statement in self._by_class.get(member, ()):
                if statement.resourceType == "MedicationStatement" and (
                    statement.status == "not-taken" or statement.negated
                ):
                    with suppress(ValueError):
                        said = self._records.time(statement.effectiveDateTime or statement.dateAsserted)
                        if statement.status != "entered-in-error" and start_of(therapy) < said.start <= window.end:
                            return Fact(
                                reason=Missing.CONFLICTING, source=statement.source, note="ordered, but not taken"
                            )
        return None

    def _none_found(self, name: str) -> Fact:
        chart = self._records.chart
        if self._infused(name):
            needed = ["medication_administrations"]
        else:
            # Either list may be a site's only one; but of those that were asked for, none may have failed.
            asked = chart.complete_since if chart.from_files else SEARCHES.keys() - chart.catalog.searches_off
            needed = [search for search in DRUG_LISTS if search in asked]
        if not needed or not all(map(chart.whole, needed)):
            return NOT_FETCHED
        return NO if chart.damaged.isdisjoint(DRUG_TYPES) else MALFORMED

    def _infused(self, name: str) -> bool:
        definition = self._records.catalog.definitions[name]
        return isinstance(definition, Drug) and definition.infusion
