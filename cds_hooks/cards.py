"""An assessment as a CDS Hooks card."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from msgspec import Raw, json

from cds_hooks.recording import Card, QuestionOutcome
from clinical_questions.assessment import Action, Assessment
from clinical_questions.assessor import Assessor
from clinical_questions.wording.narrative import Narrative
from clinical_questions.wording.short_card import for_a_card
from fhir_mapping.chart.chart import Chart

TOPIC_SYSTEM = "urn:heartcard:question"

_OVERRIDE_REASONS = [
    {"system": "http://terminology.hl7.org/CodeSystem/non-adherence-reason-codes", "code": code, "display": display}
    for code, display in {
        "action-completed": "Recommended action was already completed",
        "patient-ineligible": "Patient does not meet eligibility for recommended action",
        "prefers-alternative": "Patient prefers an alternative approach or treatment",
        "inappropriate-recipient": "PC CDS delivered to inappropriate recipient/role",
        "recipient-does-not-trust": "Recipient does not agree with or trust the recommended action",
    }.items()
]

# All that GitHub Flavored Markdown or raw HTML could act on inside a line. Single tildes strike out in the sandbox.
_MARKUP = re.compile(r"[\\`*_\[\]<>~|&#]")
_NOT_IN_TOPIC = re.compile("[^A-Za-z0-9]")


def markdown(narrative: Narrative) -> str:
    blocks = [_as_text(narrative.lead)] if narrative.lead else []
    for heading, lines in narrative.sections:
        blocks += [f"**{heading}**", "\n".join([f"- {_as_text(line)}" for line in lines])]
    return "\n\n".join(blocks)


def _as_text(line: str) -> str:
    return _MARKUP.sub(lambda sign: "\\" + sign[0], line).replace("\n", " ").replace("\r", " ")


def as_sent(outcome: QuestionOutcome) -> Raw:
    """The card as the record holds it, with the recorded assessment as its extension."""
    assert outcome.card
    extension = {"heartcard.assessment": Raw(outcome.json)}
    return Raw(json.encode(outcome.card | {"indicator": outcome.shown, "extension": extension}))


class CardWriter:
    def __init__(
        self, assessor: Assessor, order_codes: Mapping[str, tuple[str, str]], review_url: Callable[[str], str]
    ) -> None:
        """`order_codes` are a site's own, by the fact that an action would bring about."""
        self._questions = assessor.questions
        self._catalog = assessor.catalog
        self._order_codes = order_codes
        self._review_url = review_url

    def card(self, chart: Chart, assessment: Assessment, uuid: str) -> Card:
        """The indicator depends on what the user has seen before, and is added as the card is recorded."""
        narrative = for_a_card(assessment, self._questions[assessment.question], self._catalog)
        card: Card = {
            "uuid": uuid,
            "summary": narrative.summary,
            "detail": markdown(narrative),
            "source": {
                "label": "Heartcard",
                # Epic allows only letters and digits, and ties overrides to this code.
                "topic": {"system": TOPIC_SYSTEM, "code": _NOT_IN_TOPIC.sub("", assessment.question)[:100]},
            },
            "overrideReasons": _OVERRIDE_REASONS,
            "links": [{"label": "Review the estimate", "url": self._review_url(uuid), "type": "absolute"}],
        }
        if assessment.actions:
            card["suggestions"] = [self._suggestion(action, chart) for action in assessment.actions]
            card["selectionBehavior"] = "any"
        return card

    def _suggestion(self, action: Action, chart: Chart) -> dict[str, Any]:
        order: dict[str, Any] = {
            "resourceType": "ServiceRequest",
            "status": "draft",
            "intent": "proposal",
            "code": {"text": self._catalog.definitions[action.order].label},
            "subject": {"reference": f"Patient/{chart.patient_id}"},
            "note": [{"text": _as_text(f"{action.label}. {action.why} ({action.source})")}],
        }
        if coding := self._order_codes.get(action.order) or self._catalog.first_code(action.order):
            order["code"]["coding"] = [{"system": coding[0], "code": coding[1]}]
        if chart.encounter_id:
            order["encounter"] = {"reference": f"Encounter/{chart.encounter_id}"}
        # Epic shows the description and not the label.
        create = {"type": "create", "description": action.label, "resource": order}
        return {"label": action.label, "uuid": str(uuid4()), "actions": [create]}
