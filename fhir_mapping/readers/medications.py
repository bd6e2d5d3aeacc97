"""Whether a patient is on a class of drug, by orders, statements and administrations together."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from math import inf

from msgspec.structs import replace

from fhir_mapping.catalog.schema import Drug
from fhir_mapping.catalog.searches import DRUG_LISTS, SEARCHES
from fhir_mapping.chart.index import ChartIndex
from fhir_mapping.fact import NO, NOT_FETCHED, Fact, Missing, start_of
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.readers.encounters import Stays
from fhir_mapping.readers.medication_courses import Courses
from fhir_mapping.readers.medication_products import UNIDENTIFIED, Products
from fhir_mapping.timeline import MALFORMED, NEVER, Episode, Moment, Window, verdict
from fhir_mapping.times import DAY, Span

DRUG_TYPES = ("MedicationRequest", "MedicationStatement", "MedicationAdministration")
# A discharge prescription often begins a day or two later.
_STARTS_WITHIN = 3 * DAY
_FOR_HOME = frozenset({"discharge", "community", "outpatient"})
_UNIDENTIFIED = Fact(reason=Missing.UNMAPPED, note="a drug on the list could not be identified")


class Drugs:
    def __init__(self, records: ChartIndex, stays: Stays) -> None:
        self._records = records
        self._stays = stays
        self._known_categories: dict[bytes, set[str]] = {b"": set()}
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

    def entries(self, name: str) -> list[Resource]:
        """Every order, statement and administration of the class, whatever its status."""
        catalog, by_class = self._records.catalog, self._by_class
        entries = [entry for member in catalog.members[name] for entry in by_class.get(member, ())]
        if entries and (without := getattr(catalog.definitions[name], "without", ())):
            return [entry for entry in entries if self.products.of(entry).classes.isdisjoint(without)]
        return entries

    def select(self, name: str, window: Window) -> Fact:
        by_class, moment = self._by_class, self._records.moment
        if UNIDENTIFIED not in by_class and by_class.keys().isdisjoint(self._records.catalog.members[name]):
            return self._none_found(name)
        # Whether an infusion runs is a sign of how ill the patient is, wherever it is ordered.
        is_leaving = moment.discharge and window == Window(moment.time) and not self._infused(name)
        for courses in filter(None, self._courses_of(name)):
            counted = self._going_home(courses) if is_leaving else self._signed(courses)
            if found := verdict(counted, window, moment):
                has_statements = found.value and self._records.chart.resources["MedicationStatement"]
                return (self._denied(name, found, window) if has_statements else None) or found
        return self._none_found(name)

    def _signed(self, courses: list[Episode]) -> list[Episode]:
        drafts = self._courses.drafts
        return [course for course in courses if id(course.resource) not in drafts] if drafts else courses

    def _going_home(self, courses: list[Episode]) -> Iterator[Episode]:
        """Until there is a discharge prescription, the ward's orders are all that is known of the therapy."""
        now, drafts = self._records.moment.time, self._courses.drafts
        being_changed = {draft.id for draft in drafts.values() if type(draft.id) is str}
        for course in courses:
            entry = course.resource
            if id(entry) not in drafts and entry.resourceType == "MedicationRequest" and str(entry.id) in being_changed:
                continue
            if self._has_discharge_prescription and (self.is_for_the_ward(entry) or course.end.end <= now + DAY):
                continue
            if now < course.begin.start <= now + _STARTS_WITHIN and self._written_by_now(entry):
                course = replace(course, begin=Span(now, now, course.begin.text))
            yield course

    @cached_property
    def _has_discharge_prescription(self) -> bool:
        orders = (*self._records.chart.resources["MedicationRequest"], *self._courses.drafts.values())
        return any(map(self._is_discharge_prescription, orders))

    def _is_discharge_prescription(self, order: Resource) -> bool:
        """An order for use at home that is being signed or was written in this stay, and is not merely reported."""
        records, categories = self._records, self._categories(order)
        if order.negated or order.reportedBoolean or order.intent in ("plan", "proposal", "option"):
            return False
        if id(order) in self._courses.drafts:
            return "inpatient" not in categories and order.status in ("draft", "active")
        if order.status != "active" or categories.isdisjoint(_FOR_HOME):
            return False
        stay = self._stays.current()
        try:
            written = records.time(order.authoredOn or order.dateWritten)
        except ValueError:
            return "discharge" in categories
        admitted = stay.episode.begin.start if stay else records.moment.time - _STARTS_WITHIN
        return admitted <= written.end and self._written_by_now(order)

    def is_for_the_ward(self, entry: Resource) -> bool:
        return entry.resourceType == "MedicationAdministration" or "inpatient" in self._categories(entry)

    def _categories(self, entry: Resource) -> set[str]:
        written = bytes(entry.category)
        if (categories := self._known_categories.get(written)) is None:
            categories = self._known_categories[written] = set()
            with suppress(ValueError):
                for concept in datatypes.as_list(datatypes.concepts(written)):
                    names = (*[coding.code or "" for coding in concept.coding], *concept.wording())
                    categories.update(map(str.lower, names))
        return categories

    def continuing(self, name: str, until: float) -> Fact:
        """Whether a drug is ordered, or being ordered, to go on outside hospital until then."""
        moment = self._records.moment
        ahead = Moment(until, current=True)
        for courses in self._courses_of(name):
            lasting = [
                # A prescription's validity says when it must be renewed, not when the therapy ends.
                replace(each, end=NEVER) if each.end.end == inf and each.end.start > moment.time else each
                for each in courses
                if not self.is_for_the_ward(each.resource)
                and each.begin.start <= moment.time + (_STARTS_WITHIN if self._written_by_now(each.resource) else 0)
            ]
            if found := verdict(lasting, Window(until), ahead):
                return found
        return self._none_found(name)

    def _courses_of(self, name: str) -> Iterator[list[Episode]]:
        """Those of the class, and then those of drugs that could be in any class."""
        infused = self._infused(name)
        for key in (name, UNIDENTIFIED):
            if (courses := self._read.get((key, infused))) is None:
                courses = self._read[key, infused] = []
                for resource in self._by_class.get(key, ()) if key is UNIDENTIFIED else self.entries(key):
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
        return self._absent_from(["medication_administrations"]) if self._infused(name) else self._not_on_the_lists

    @cached_property
    def _not_on_the_lists(self) -> Fact:
        """Either list may be a site's only one; but of those that were asked for, none may have failed."""
        chart = self._records.chart
        asked = chart.completeness if chart.from_files else SEARCHES.keys() - chart.catalog.searches_off
        return self._absent_from([search for search in DRUG_LISTS if search in asked])

    def _absent_from(self, needed: list[str]) -> Fact:
        chart = self._records.chart
        if not needed or not all(map(chart.whole, needed)):
            return NOT_FETCHED
        return NO if chart.damaged.isdisjoint(DRUG_TYPES) else MALFORMED

    def _infused(self, name: str) -> bool:
        definition = self._records.catalog.definitions[name]
        return isinstance(definition, Drug) and definition.infusion
