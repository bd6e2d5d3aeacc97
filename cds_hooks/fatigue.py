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


def gist(assessment: Assessment, server: str) -> str:
    """Equal for two cards that differ in no status, group, finding or action. Figures may drift within a group."""
    parts = (
        server,
        assessment.status,
        assessment.event and (assessment.event.planned, assessment.event.time and assessment.event.time.day),
        [(each.model, each.status, each.group, each.groups) for each in assessment.estimates],
        sorted([(each.check, each.brief, each.due_now) for each in assessment.findings if each.status == "present"]),
        sorted([(each.order, each.due_now, *each.drugs) for each in assessment.actions]),
    )
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def how_to_show(assessment: Assessment, seen: Seen) -> Shown:
    if seen.overridden:
        return "quiet"
    return "warning" if assessment.due_now and not seen.warned else "info"
