"""From when until when a drug was taken, by one order, statement or administration."""

import re
from math import inf

from fhir_mapping.chart.index import ChartIndex, status_of
from fhir_mapping.fact import Fact, Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.readers.medication_dosages import Dosing, read_dosing
from fhir_mapping.readers.medication_products import Products
from fhir_mapping.timeline import MALFORMED, NEVER, UNCONFIRMED, Episode, ended_undated
from fhir_mapping.times import DAY, HOUR, UNDATED, Span

_NEVER_GIVEN = frozenset({"entered-in-error", "cancelled", "draft", "intended", "not-taken", "not-done"})
_RUNNING = frozenset({"active", "in-progress"})
_INJECTED = re.compile(r"inject|infus|intraven|\biv\b|drip", re.IGNORECASE)
AS_NEEDED = Fact(reason=Missing.NOT_RECORDED, note="ordered only as needed")


class Courses:
    def __init__(self, records: ChartIndex, products: Products) -> None:
        self._records = records
        self._products = products
        self.drafts = {id(draft): draft for draft in records.chart.drafts["MedicationRequest"]}
        # Refills repeat their dosage word for word.
        self._dosings = {b"": Dosing()}

    def of(self, resource: Resource, infused: bool) -> Episode | None:
        """None if it is no therapy: never given, given only locally, or not by vein where the fact is about that."""
        try:
            return self._read(resource, infused)
        except ValueError:
            return Episode(resource, UNDATED, doubt=MALFORMED)

    def _read(self, resource: Resource, infused: bool) -> Episode | None:
        status = status_of(resource)
        if status == "draft" and id(resource) in self.drafts:
            status = "active"
        # Intent `plan` is how US EHRs list what the patient reports taking.
        if status in _NEVER_GIVEN or resource.negated or resource.intent in ("proposal", "option"):
            return None
        self._records.check(resource)
        dosing = self._dosing_of(resource)
        if dosing.is_local:
            return None
        if resource.resourceType == "MedicationAdministration":
            return self._administration(resource, status, lasts=HOUR if infused else DAY)
        if infused and not self._is_injected(resource, dosing):
            return None
        return self._course(resource, status, dosing)

    def _dosing_of(self, resource: Resource) -> Dosing:
        written = bytes(resource.dosageInstruction or resource.dosage)
        if (dosing := self._dosings.get(written)) is None:
            dosing = self._dosings[written] = read_dosing(self._records, written)
        return dosing

    def _is_injected(self, resource: Resource, dosing: Dosing) -> bool:
        described = (*dosing.routes, *self._products.of(resource).concepts)
        return any(_INJECTED.search(text) for concept in described for text in concept.wording())

    def _administration(self, resource: Resource, status: str, lasts: float) -> Episode:
        """A dose counts as therapy for a day, or for an hour where the fact is about infusions."""
        records = self._records
        period = resource.effectivePeriod or resource.effectiveTimePeriod
        start, end = records.period(period) if period else (None, None)
        given_at = resource.effectiveDateTime or resource.effectiveTimeDateTime
        if given_at is not None:
            start = end = records.time(given_at)
        begin = start or UNDATED
        if end:
            return Episode(resource, begin, Span(end.start + lasts, end.end + lasts))
        over = ended_undated(begin, records.last_updated(resource), records.moment)
        return Episode(resource, begin, NEVER if status in _RUNNING else over)

    def _course(self, resource: Resource, status: str, dosing: Dosing) -> Episode:
        """Of an order or a statement. Each date comes from the most specific element that has one."""
        records = self._records
        start, end = (
            records.period(resource.effectivePeriod) if resource.effectivePeriod else (dosing.start, dosing.end)
        )
        valid_from, valid_until = self._validity(resource)
        start = start or valid_from or self._written(resource)
        begin = start or self._asserted(resource)
        if resource.dateEnded:
            end = records.time(resource.dateEnded)
        elif start and not end:
            end = dosing.end_from(start)
        if status in _RUNNING:
            end = end or _end_of_active(valid_until)
        elif status == "unknown":
            end = end or valid_until or Span(begin.start, inf)
        else:
            end = self._end_of_stopped(resource, begin, planned=end or valid_until)
        return Episode(resource, begin, end, may_predate=not start, doubt=_doubt(resource, dosing))

    def _validity(self, order: Resource) -> tuple[Span | None, Span | None]:
        """From when until when the prescription can be dispensed."""
        period = datatypes.dispense(order.dispenseRequest).validityPeriod if order.dispenseRequest else None
        return self._records.ends(period) if period else (None, None)

    def _written(self, resource: Resource) -> Span | None:
        text = resource.effectiveDateTime or resource.authoredOn or resource.dateWritten
        return self._records.time(text) if text else None

    def _asserted(self, statement: Resource) -> Span:
        return self._records.time(statement.dateAsserted) if statement.dateAsserted else UNDATED

    def _end_of_stopped(self, resource: Resource, begin: Span, planned: Span | None) -> Span:
        """An order that was stopped early keeps the end that was planned, so that holds only if it can have come."""
        moment = self._records.moment
        by_status = ended_undated(begin, self._records.last_updated(resource), moment)
        if not planned or planned.start > by_status.end or (moment.current and planned.end > moment.time):
            return by_status
        return planned


def _end_of_active(valid_until: Span | None) -> Span:
    """A prescription that has run out and is still listed as active may or may not be taken."""
    return Span(valid_until.end, inf) if valid_until else NEVER


def _doubt(resource: Resource, dosing: Dosing) -> Fact | None:
    if dosing.as_needed:
        return AS_NEEDED
    return UNCONFIRMED if resource.taken == "unk" else None
