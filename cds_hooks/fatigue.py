"""Not saying the same thing twice as loudly. It holds for one user opening one chart, and never at discharge."""

from hashlib import blake2b
from typing import Literal, NamedTuple

from clinical_questions.assessment import Assessment
from fhir_mapping.times import DAY

Shown = Literal["warning", "info", "quiet"]

WITHOUT_AN_ENCOUNTER = DAY
"""How long a warning counts as given when the EHR names no encounter."""


class Seen(NamedTuple):
    """What has happened since the card last changed."""

    warned: bool = False
    overridden: bool = False


def advice_digest(assessment: Assessment, server: str) -> str:
    """Equal for two cards that differ in no status, group, finding or action. Figures may drift within a group."""
    event = assessment.event
    present = [finding for finding in assessment.findings if finding.status == "present"]
    parts = (
        server,
        assessment.status,
        event and (event.planned, event.time and event.time.day),
        [(estimate.model, estimate.status, estimate.group, estimate.groups) for estimate in assessment.estimates],
        sorted([(finding.check, finding.brief, finding.due_now) for finding in present]),
        sorted([(action.order, action.due_now, *action.drugs) for action in assessment.actions]),
    )
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def how_to_show(assessment: Assessment, seen: Seen) -> Shown:
    if seen.overridden:
        return "quiet"
    return "warning" if assessment.due_now and not seen.warned else "info"
