"""The scope of a question about a procedure: planned, or done lately."""

from math import inf

from clinical_questions.assessment import Event
from clinical_questions.phrases import fact_text
from clinical_questions.question import Scope
from fhir_mapping.fact import Missing
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.conditions import episodes
from fhir_mapping.readers.orders import planned_since
from fhir_mapping.timeline import Episode
from fhir_mapping.times import DAY, Span


def procedure_scope(facts: Facts, name: str, label: str, days: int, indication: str) -> Scope:
    """`indication` is the condition that the procedure treats. One that was done comes before a further one that
    is planned, as its checks still matter."""
    key = str(FactKey(name, f"{days}d"))
    lately = facts[key]
    done = _done(facts, name)
    if lately.value and lately.time:
        time = _most_exact_time(done, lately.time)
        facts.set_index_event(time)
        return Scope("in", event=Event(label, time))
    if _is_planned(facts, name, done):
        return Scope("in", event=Event(label, None, planned=True))

    plan = facts.unread_plan(name) if lately.ruled_out else None
    if plan:
        why = "the orders could not be read, so it may be planned"
        return Scope("hidden" if facts[indication].value else "undetermined", why, str(plan))
    has_vague_entry = lately.source and lately.reason is Missing.UNMAPPED
    if lately.ruled_out or (has_vague_entry and facts[indication].ruled_out):
        return Scope("not-applicable", f"none is planned, or was done in the last {days} days, in the records read")
    search_failed = lately.reason is Missing.NOT_FETCHED and not facts.chart.from_files
    why = f"{label}: {fact_text(facts.catalog, key, lately)}"
    return Scope("hidden" if search_failed and facts[indication].value else "undetermined", why, key)


def _done(facts: Facts, name: str) -> list[Episode]:
    entries = episodes(facts.records, name)
    return [entry for entry in entries if not entry.doubt and entry.begin.start <= facts.moment.time]


def _most_exact_time(done: list[Episode], latest: Span) -> Span:
    """A procedure is often recorded twice, once with its time and once as a billing code for the day."""
    times = [entry.begin for entry in done if not entry.may_predate]
    within_a_day = [time for time in times if latest.start - DAY < time.start <= latest.start]
    return min(within_a_day, key=lambda time: (time.end - time.start, time.start), default=latest)


def _is_planned(facts: Facts, name: str, done: list[Episode]) -> bool:
    """An order from before the last procedure was for that one, even if left open. An undated one may have been."""
    orders = planned_since(facts.records, name)
    if not done:
        return bool(orders)
    last_done = max((entry.begin.end for entry in done if entry.begin.end != inf), default=-inf)
    return any(placed > last_done for placed in orders)
