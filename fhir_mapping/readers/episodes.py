"""When a Condition, Procedure or Device began and ended."""

from collections.abc import Iterator
from datetime import datetime
from math import inf

from msgspec import Raw

from fhir_mapping.catalog.schema import History
from fhir_mapping.chart.index import ChartIndex, Mention, status_of
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.timeline import MALFORMED, NEVER, UNCONFIRMED, Episode, ended_undated
from fhir_mapping.times import DAY, TICK, UNDATED, Span

_YEAR = 365.25 * DAY
_OVER = frozenset({"resolved", "inactive", "remission"})
_UNSURE = frozenset({"provisional", "differential", "unconfirmed"})


def episodes_of(records: ChartIndex, mention: Mention) -> Iterator[Episode]:
    read = {"Condition": _condition, "Procedure": _procedure, "Device": _device}[mention.kind]
    definition = records.catalog.definitions[mention.meaning.fact]
    lingers = DAY * definition.lingers_days if mention.kind == "Procedure" and isinstance(definition, History) else 0
    acute = mention.kind == "Condition" and isinstance(definition, History) and definition.acute
    for resource in mention.resources:
        try:
            episode = read(records, resource)
            if episode:
                episode.doubt = episode.doubt or mention.doubt
                episode.is_history = mention.meaning.role == "past"
                episode.may_predate |= episode.is_history
                if lingers and not episode.may_predate and episode.end is not NEVER:
                    last = episode.end if episode.end.text else episode.begin
                    episode.end = Span(last.start + lingers, last.end + lingers)
                if acute and episode.end is NEVER and episode.begin.end != inf:
                    over = inf if "active" in datatypes.statuses(resource.clinicalStatus) else episode.begin.end + _YEAR
                    episode.end = Span(episode.begin.end + 30 * DAY, over)
                records.check(resource)
        except ValueError:
            episode = Episode(resource, UNDATED, doubt=MALFORMED)
        if episode:
            yield episode


def _condition(records: ChartIndex, condition: Resource) -> Episode:
    onset = _point(records, condition.onsetDateTime, condition.onsetPeriod, condition.onsetAge)
    recorded = condition.recordedDate or condition.assertedDate or condition.dateRecorded
    begin = onset or (records.time(recorded) if recorded else _during_encounter(records, condition))
    end = _point(records, condition.abatementDateTime, condition.abatementPeriod, condition.abatementAge)
    over = (
        end
        or condition.abatementBoolean
        or condition.abatementString
        or condition.abatementRange
        or not _OVER.isdisjoint(datatypes.statuses(condition.clinicalStatus))
    )
    if over:
        end = end or ended_undated(begin if onset else UNDATED, records.last_updated(condition), records.moment)
        if end.start <= records.moment.time < end.end and records.moment.current:
            end = Span(end.start, records.moment.time)
    unsure = not _UNSURE.isdisjoint(datatypes.statuses(condition.verificationStatus))
    return Episode(condition, begin, end or NEVER, may_predate=not onset, doubt=UNCONFIRMED if unsure else None)


def _point(records: ChartIndex, text: object, period: Raw, age: Raw) -> Span | None:
    """An onset or an abatement, in whichever form."""
    if text is not None:
        return span if (span := records.time(text)) is not UNDATED else None
    if period:
        start, end = records.period(period)
        if start:
            return Span(start.start, (end or start).end, start.text)
    if (
        age
        and records.birth
        and (years := datatypes.amount(age)).value
        and (years.code or years.unit) in ("a", "years")
    ):
        return Span(records.birth.start + years.value * _YEAR, records.birth.end + (years.value + 1) * _YEAR)
    return None


def encounter_of(records: ChartIndex, resource: Resource) -> Resource | None:
    link = resource.encounter or resource.context
    return records.chart.encounters_and_conditions.resolve(datatypes.reference(link).reference) if link else None


def _during_encounter(records: ChartIndex, resource: Resource) -> Span:
    """Billing codes are for a whole stay. Dating them at admission would put its complications into the baseline."""
    encounter = encounter_of(records, resource)
    start, end = records.period(encounter.period) if encounter and encounter.period else (None, None)
    if not start:
        return Span(-inf, end.end, end.text) if end else UNDATED
    latest = end.end if end else inf
    if records.moment.discharge and start.start <= records.moment.time:
        latest = min(latest, records.moment.time)
    return Span(start.start, latest, start.text)


def _procedure(records: ChartIndex, procedure: Resource) -> Episode | None:
    status = status_of(procedure)
    if status in ("preparation", "on-hold", "suspended"):
        return None
    start, end = records.period(procedure.performedPeriod) if procedure.performedPeriod else (None, None)
    if procedure.performedDateTime is not None:
        start = records.time(procedure.performedDateTime)
    begin = _day_if_midnight(start) if start else _during_encounter(records, procedure)
    if not end and status != "in-progress":
        end = ended_undated(begin, records.last_updated(procedure), records.moment)
    doubt = None if status in ("completed", "in-progress", "unknown") else UNCONFIRMED
    return Episode(procedure, begin, end or NEVER, doubt=doubt)


def _day_if_midnight(time: Span) -> Span:
    """Systems that know only the day write midnight."""
    if time.start == time.end and time.text and datetime.fromisoformat(time.text).time() == datetime.min.time():
        return Span(time.start, time.start + DAY - TICK, time.day)
    return time


def _device(records: ChartIndex, device: Resource) -> Episode:
    in_use = status_of(device) in ("active", "available", "unknown")
    return Episode(device, UNDATED, doubt=None if in_use else UNCONFIRMED)
