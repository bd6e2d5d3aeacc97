"""From when until when a drug was taken, by one order, statement or administration."""

import re
from math import inf

from msgspec import Struct

from fhir_mapping.chart.index import ChartIndex, status_of
from fhir_mapping.fact import Fact, Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.readers.medication_products import Products, is_local_route
from fhir_mapping.timeline import MALFORMED, NEVER, UNCONFIRMED, Episode, ended_undated
from fhir_mapping.times import DAY, HOUR, UNDATED, Span

_NEVER_GIVEN = frozenset({"entered-in-error", "cancelled", "draft", "intended", "not-taken", "not-done"})
_RUNNING = frozenset({"active", "in-progress"})
_INJECTED = re.compile(r"inject|infus|intraven|\biv\b|drip", re.IGNORECASE)
_DROPS = re.compile(r"\bdrops?\b[^.]{0,40}\b(eye|ear)s?\b|\b(eye|ear) drops?\b", re.IGNORECASE)
_ON_A_SORE = re.compile(r"\bapply\b[^.]{0,40}\b(anal|anus|perianal|affected)\b", re.IGNORECASE)
_DAYS_IN = {"h": 1 / 24, "d": 1, "wk": 7, "mo": 30.4375, "a": 365.25}
AS_NEEDED = Fact(reason=Missing.NOT_RECORDED, note="ordered only as needed")


class Dosing(Struct, gc=False):
    """What a resource's dosages say together."""

    routes: list[datatypes.Concept] = []
    is_local: bool = False
    as_needed: bool = False
    start: Span | None = None
    end: Span | None = None
    days: float | None = None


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
        written = bytes(resource.dosageInstruction or resource.dosage)
        if (dosing := self._dosings.get(written)) is None:
            dosing = self._dosings[written] = self._dosing(datatypes.as_list(datatypes.dosages(written)))
        if dosing.is_local:
            return None
        if resource.resourceType == "MedicationAdministration":
            return self._administration(resource, status, lasts=HOUR if infused else DAY)
        if infused:
            described = (*dosing.routes, *self._products.of(resource).concepts)
            if not any(_INJECTED.search(text) for concept in described for text in concept.wording()):
                return None
        return self._course(resource, status, dosing)

    def _dosing(self, dosages: list[datatypes.Dosage]) -> Dosing:
        if not dosages or all(map(self._is_local, dosages)):
            return Dosing(is_local=bool(dosages))
        repeats = [dosage.timing.repeat if dosage.timing else None for dosage in dosages]
        periods = [self._records.ends(repeat.boundsPeriod) for repeat in repeats if repeat and repeat.boundsPeriod]
        starts, ends = [start for start, _ in periods if start], [end for _, end in periods if end]
        lengths = list(map(_days_of, repeats))
        return Dosing(
            routes=[dosage.route or datatypes.Concept(text=dosage.text) for dosage in dosages],
            as_needed=all(map(_as_needed, dosages)),
            start=min(starts, key=lambda span: span.start, default=None),
            end=max(ends, key=lambda span: span.end) if ends and len(ends) == len(periods) else None,
            days=None if None in lengths else sum(filter(None, lengths)),
        )

    def _is_local(self, dosage: datatypes.Dosage) -> bool:
        """Of free text, little is believed: "keep an eye on your pulse" is no route."""
        if dosage.text and _ON_A_SORE.search(dosage.text):
            return True
        if dosage.route:
            return is_local_route(self._records.catalog, dosage.route)
        return bool(_DROPS.search(dosage.text or ""))

    def _administration(self, resource: Resource, status: str, lasts: float) -> Episode:
        """A dose counts as therapy for a day, or for an hour where the fact is about infusions."""
        records = self._records
        period = resource.effectivePeriod or resource.effectiveTimePeriod
        start, end = records.period(period) if period else (None, None)
        if (text := resource.effectiveDateTime or resource.effectiveTimeDateTime) is not None:
            start = end = records.time(text)
        begin = start or UNDATED
        if end:
            return Episode(resource, begin, Span(end.start + lasts, end.end + lasts))
        over = ended_undated(begin, records.last_updated(resource), records.moment)
        return Episode(resource, begin, NEVER if status in _RUNNING else over)

    def _course(self, resource: Resource, status: str, dosing: Dosing) -> Episode:
        records, moment = self._records, self._records.moment
        start, end = (
            records.period(resource.effectivePeriod) if resource.effectivePeriod else (dosing.start, dosing.end)
        )
        validity = datatypes.dispense(resource.dispenseRequest).validityPeriod if resource.dispenseRequest else None
        valid_from, valid_until = records.ends(validity) if validity else (None, None)

        start = start or valid_from
        if not start and (text := resource.effectiveDateTime or resource.authoredOn or resource.dateWritten):
            start = records.time(text)
        begin = start or (records.time(resource.dateAsserted) if resource.dateAsserted else UNDATED)

        if not end and start and dosing.days is not None:
            end = Span(start.start + DAY * dosing.days, start.end + DAY * dosing.days)
        if resource.dateEnded:
            end = records.time(resource.dateEnded)
        if status in _RUNNING:
            # A prescription that has run out and is still listed as active may or may not be taken.
            end = end or (Span(valid_until.end, inf) if valid_until else NEVER)
        elif status == "unknown":
            end = end or valid_until or Span(begin.start, inf)
        else:
            end = end or valid_until
            undated = ended_undated(begin, records.last_updated(resource), moment)
            # An order that was stopped early keeps the end that was planned.
            if not end or end.start > undated.end or (moment.current and end.end > moment.time):
                end = undated
        doubt = AS_NEEDED if dosing.as_needed else UNCONFIRMED if resource.taken == "unk" else None
        return Episode(resource, begin, end, may_predate=not start, doubt=doubt)


def _as_needed(dosage: datatypes.Dosage) -> bool:
    """The flag alone, with no schedule, route or reason, is how some exports say that they have no dosage."""
    return bool(dosage.asNeededCodeableConcept or (dosage.asNeededBoolean and (dosage.timing or dosage.route)))


def _days_of(repeat: datatypes.Repeat | None) -> float | None:
    """The length of a course that gives one, or of a single dose."""
    if repeat and (duration := repeat.boundsDuration) and duration.value and duration.code in _DAYS_IN:
        return duration.value * _DAYS_IN[duration.code]
    return 1 if repeat and repeat.count == 1 else None
