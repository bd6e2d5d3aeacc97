"""The scope of a question that hangs on a procedure: planned, or done lately."""

from math import inf
from typing import Literal

from clinical_questions.assessment import Event
from clinical_questions.phrases import fact_text
from clinical_questions.question import Scope
from fhir_mapping.fact import NOT_FETCHED, Missing
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.conditions import episodes, planned_since
from fhir_mapping.times import DAY


def procedure_scope(facts: Facts, name: str, label: str, days: int, indication: str) -> Scope:
    """`indication` is the condition that the procedure treats. One that was done comes before a further one that
    is planned, as its checks still matter."""
    key = f"{name}@{days}d"
    lately, now = facts[key], facts.moment.time
    done = [each for each in episodes(facts.records, name) if not each.doubt and each.begin.start <= now]
    if lately.value and lately.time:
        # A procedure is often recorded twice, once with its time and once as a billing code for the day.
        same = [
            e.begin for e in done if not e.may_predate and lately.time.start - DAY < e.begin.start <= lately.time.start
        ]
        time = min(same, key=lambda span: (span.end - span.start, span.start), default=lately.time)
        facts.set_index_event(time)
        return Scope("in", event=Event(label, time))
    last_done = max((each.begin.end for each in done if each.begin.end != inf), default=-inf)
    # An order from before the last procedure was for that one, even if nobody closed it. An undated one may have been.
    if any(placed > last_done or not done for placed in planned_since(facts.records, name)):
        return Scope("in", event=Event(label, None, planned=True))
    chart = facts.chart
    orders_failed = not (
        chart.from_files or chart.whole("service_requests") or "service_requests" in chart.catalog.searches_off
    )
    if lately.ruled_out and orders_failed:
        facts.used[f"{name}@planned"] = NOT_FETCHED
        status: Literal["hidden", "undetermined"] = "hidden" if facts[indication].value else "undetermined"
        return Scope(status, "the orders could not be read, so it may be planned", f"{name}@planned")
    if lately.ruled_out or (lately.source and lately.reason is Missing.UNMAPPED and facts[indication].ruled_out):
        return Scope("not-applicable", f"none is planned, or was done in the last {days} days, in the records read")
    hidden = lately.reason is Missing.NOT_FETCHED and not chart.from_files and facts[indication].value
    return Scope("hidden" if hidden else "undetermined", f"{label}: {fact_text(facts.catalog, key, lately)}", key)
