"""What followed an index event: the outcome, death, or the end of follow-up."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Category, History, Value
from fhir_mapping.chart.index import ChartIndex, is_real
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.conditions import episodes, none_found
from fhir_mapping.readers.observations import series
from fhir_mapping.selectors import is_key
from fhir_mapping.timeline import Window
from fhir_mapping.times import DAY, TICK, Span
from heartcard_support.errors import InputError

DEATH, ADMISSION = "death", "admission"

# Ours: a move from one ward or hospital to the next is often a new Encounter, and is no readmission.
_TRANSFER = DAY / 4
_CPC_OF_THE_DEAD = 5
_NO_CONTACT = ("planned", "noshow", "preparation")


class End(NamedTuple):
    what: Literal["yes", "no", "died"] | None
    """None if the chart cannot tell."""
    time: float | None = None


@dataclass(frozen=True)
class Outcome:
    key: str = DEATH
    values: tuple[Value, ...] = ()
    blanking_days: float = 0
    complete: bool = False
    """Nothing that happened up to the end of the export can have been missed."""

    @property
    def timed(self) -> bool:
        """Otherwise it is how a fact stood as the index stay ended."""
        return "@" not in self.key

    @property
    def column(self) -> str:
        return DEATH if self.key == DEATH else f"later_{self.key.partition('@')[0]}"


def parse_outcome(text: str, catalog: Catalog) -> tuple[str, tuple[Value, ...]]:
    key, _, listed = (part.strip() for part in text.partition("="))
    if key in (DEATH, ADMISSION) and not listed:
        return key, ()
    name = FactKey.parse(key).name
    definition = catalog.definitions[name] if is_key(catalog, key) else None
    if isinstance(definition, History) and not listed:
        return key, (True,)
    if not isinstance(definition, Category):
        raise InputError(
            f"--outcome {text}: give death, admission, an illness or procedure such as stroke_or_tia, or a fact "
            "with its answers, such as cardiac_rhythm=af,flutter"
        )
    values = [catalog.answer(name, each) for each in (listed or "yes").split(",")]
    if None in values:
        raise InputError(f"--outcome {text}: after `=`, list some of {', '.join(map(str, catalog.choices(name)))}")
    return key, tuple(value for value in values if value is not None)


def follow(facts: Facts, outcome: Outcome, start: float, known: float) -> End:
    """`facts` are as of the end of the export. Horizons count from `start`, and the features were read at `known`."""
    until = facts.moment.time
    death = death_of(facts, known)
    if death is None or not facts.chart.patient:
        return End(None)
    if outcome.key != DEATH:
        event = _first_event(facts, outcome, max(known, start + outcome.blanking_days * DAY), known)
        if event is None:
            return End(None)
        # An event that is dated only by its day may be on the day of a death.
        if event <= min(until, death + DAY):
            return End("yes", min(event, death))
    if death <= until:
        return End("yes" if outcome.key == DEATH else "died", death)
    seen_until = outcome.complete or (outcome.key == DEATH and death != inf)
    return End("no", until if seen_until else max(known, last_contact(facts.records)))


def state_at_discharge(facts: Facts, outcome: Outcome, known: float) -> End:
    """`facts` are as of the end of the index stay, and hang on its event. A death in it is CPC 5, or else a no."""
    if _died_in_stay(facts, known):
        return End("yes" if outcome.key.startswith("cpc_") and _CPC_OF_THE_DEAD in outcome.values else "no")
    value = facts[outcome.key].value
    return End(None if value is None else "yes" if value in outcome.values else "no")


def _died_in_stay(facts: Facts, known: float) -> bool:
    """A death that is dated only by its day, on the day that the stay ended, is what ended it, even before noon."""
    death, patient = death_of(facts, known), facts.chart.patient
    if death is not None and patient and patient.deceasedDateTime:
        span = facts.records.time(patient.deceasedDateTime)
        death = span.start if span.end - span.start < 2 * DAY else death
    ended_so = any("exp" in stay.disposition for stay in facts.stays.all())
    return ended_so or (death is not None and death <= facts.moment.time)


def death_of(facts: Facts, alive_at: float) -> float | None:
    """Infinite for the living, and None for a death with no date. A vague date stands for the middle of its span."""
    patient = facts.chart.patient
    spans = [stay.episode.end for stay in facts.stays.all() if "exp" in stay.disposition]
    if patient and patient.deceasedDateTime is not None:
        try:
            spans = [facts.records.time(patient.deceasedDateTime)]
        except ValueError:
            return None
    if not spans:
        return None if patient and patient.deceasedBoolean else inf
    first = min(spans, key=lambda span: span.end)
    return _middle(first, alive_at) if first.text else None


def discharge_after(facts: Facts, event: Span) -> float | None:
    """When the patient left hospital after the stay in which an event fell, and any transfers. None if not yet."""
    if not (first := facts.stays.around(event)):
        return None
    end = first.episode.end
    for stay in facts.stays.all():
        if first.episode.begin.start <= stay.episode.begin.start <= end.end + _TRANSFER:
            end = max(end, stay.episode.end, key=lambda span: span.end)
    return end.end if end.text and end.end <= facts.moment.time else None


def _middle(span: Span, after: float) -> float:
    return max(after, (max(span.start, after) + span.end) / 2)


def _first_event(facts: Facts, outcome: Outcome, after: float, known: float) -> float | None:
    """Infinite if there was none, and None if the chart cannot tell."""
    records, name = facts.records, outcome.key
    sure: list[Span] = []
    unsure: list[Span] = []
    if name == ADMISSION:
        if not facts.chart.whole("encounters") or "Encounter" in facts.chart.damaged:
            return None
        left = -inf
        for stay in facts.stays.all():
            if stay.episode.begin.start > max(after, left + _TRANSFER):
                sure.append(stay.episode.begin)
            left = max(left, stay.episode.end.start if stay.episode.end.text else stay.episode.begin.end)
    elif isinstance(records.catalog.definitions[name], History):
        found = episodes(records, name)
        had_it = any(not each.doubt and each.begin.start <= known and each.begin.end != inf for each in found)
        for each in found:
            # Writing an old diagnosis down again is no new event, and "history of" dates nothing.
            if each.begin.end > after and not (had_it and (each.may_predate or each.begin.start <= known)):
                is_sure = not (each.doubt or each.is_history) and after < each.begin.start and each.begin.end != inf
                (sure if is_sure else unsure).append(each.begin)
        if none_found(records, name).value is None:
            return None
    elif not all(map(facts.chart.whole, ("assessments", "given_facts"))):
        return None
    for member in records.catalog.members.get(name, ()):
        is_answer = isinstance(records.catalog.definitions[member], Category)
        for fact in series(records, member, Window(facts.moment.time, after + TICK)):
            if (
                fact.time
                and fact.value in outcome.values
                and (is_answer or facts.select(member, Window(known)).ruled_out)
            ):
                sure.append(fact.time)
    first = min((_middle(span, after) for span in sure), default=inf)
    # A doubtful entry shortly before a sure one is that event, as it was first suspected.
    return None if any(span.start < min(first - 30 * DAY, facts.moment.time) for span in unsure) else first


def last_contact(records: ChartIndex) -> float:
    """The latest day on which somebody saw the patient. Orders and diagnoses can be written in their absence."""
    until = records.moment.time
    return max((time for time in _contacts(records) if time <= until), default=-inf)


def _contacts(records: ChartIndex) -> Iterator[float]:
    for kind in ("Encounter", "Observation", "Procedure", "MedicationAdministration"):
        for each in records.chart.resources[kind]:
            with suppress(ValueError):
                if each.status in _NO_CONTACT or not is_real(each):
                    continue
                if text := each.effectiveDateTime or each.effectiveInstant or each.performedDateTime:
                    yield records.time(text).start
                elif period := each.period or each.effectivePeriod or each.performedPeriod:
                    yield from (span.start for span in records.period(period) if span)
