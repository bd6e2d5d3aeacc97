"""What a question says about one patient."""

from datetime import tzinfo
from typing import Any, Literal, Self

from msgspec import Struct, to_builtins

from clinical_questions.fact_json import FactJson, read_fact, write_fact
from fhir_mapping.fact import Fact
from fhir_mapping.times import Span, parse_time
from models_onnx.estimate import Estimate, PublicStruct, Reason

Status = Literal["answered", "no-comment", "undetermined", "not-applicable"]


class Action(PublicStruct, frozen=True, kw_only=True):
    """An option for the clinician. Never an order, and never a prescription."""

    order: str
    """The fact that it would bring about, whose codes say whether it is already ordered."""
    label: str
    why: str
    source: str
    due_now: bool = False
    rule: str = ""
    rules: tuple[str, ...] = ()
    """Of a medication review, the rule behind each of its `drugs`."""
    drugs: tuple[str, ...] = ()
    """The classes that a medication review proposes."""
    brief: str = ""
    """For the summary line."""
    routine: bool = False
    """It is due for most patients, so a short card only names it."""
    condition: str = ""
    """It is offered only if this holds, which the chart does not say."""
    check_first: tuple[str, ...] = ()


class Finding(PublicStruct, frozen=True, kw_only=True):
    check: str
    status: Literal["present", "absent", "not-assessed"]
    text: str
    brief: str = ""
    """For the summary line."""
    due_now: bool = False
    rule: str = ""


class Withheld(PublicStruct, frozen=True, kw_only=True):
    """Indicated, but not offered."""

    rule: str
    title: str
    why: str


class Event(Struct, frozen=True):
    """What horizons and baselines count from."""

    label: str
    time: Span | None
    planned: bool = False


class Assessment(Struct, kw_only=True):
    question: str
    status: Status
    facts: dict[str, Fact]
    why: str = ""
    """Why there is no card, or why the scope is in doubt."""
    reasons: tuple[Reason, ...] = ()
    event: Event | None = None
    estimates: tuple[Estimate, ...] = ()
    findings: tuple[Finding, ...] = ()
    actions: tuple[Action, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    advice: tuple[str, ...] = ()
    """Next steps that are not orders."""
    caveats: tuple[str, ...] = ()
    qualifier: str = ""
    """A caveat that belongs in the summary line."""

    @property
    def has_card(self) -> bool:
        return self.status in ("answered", "no-comment")

    @property
    def due_now(self) -> bool:
        return any(finding.due_now for finding in self.findings) or any(action.due_now for action in self.actions)

    def as_json(self) -> dict[str, Any]:
        """For a caller that adds keys of its own. Encoding an `AssessmentJson` is quicker."""
        fields: dict[str, Any] = to_builtins(AssessmentJson.of(self))
        return fields


class EventJson(PublicStruct, frozen=True, kw_only=True):
    label: str
    planned: bool
    time: str | None = None

    @classmethod
    def of(cls, event: Event) -> Self:
        time = event.time.iso() if event.time and event.time.text else None
        return cls(label=event.label, planned=event.planned, time=time)


class AssessmentJson(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An assessment as it is sent and recorded, with no empty field. It must decode all that was ever recorded."""

    question: str
    status: Status
    facts: dict[str, FactJson] = {}
    why: str = ""
    reasons: tuple[Reason, ...] = ()
    event: EventJson | None = None
    estimates: tuple[Estimate, ...] = ()
    findings: tuple[Finding, ...] = ()
    actions: tuple[Action, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    advice: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()

    @classmethod
    def of(cls, assessment: Assessment) -> Self:
        return cls(
            question=assessment.question,
            status=assessment.status,
            facts={key: write_fact(fact) for key, fact in assessment.facts.items()},
            why=assessment.why,
            reasons=assessment.reasons,
            event=EventJson.of(assessment.event) if assessment.event else None,
            estimates=assessment.estimates,
            findings=assessment.findings,
            actions=assessment.actions,
            withheld=assessment.withheld,
            advice=assessment.advice,
            caveats=assessment.caveats,
        )

    def read_facts(self, zone: tzinfo) -> dict[str, Fact]:
        """Ready for `Model.estimate`. `zone` is the site's."""
        return {key: read_fact(fact, zone) for key, fact in self.facts.items()}

    def read_event(self, zone: tzinfo) -> Event | None:
        if not self.event:
            return None
        time = parse_time(self.event.time, zone) if self.event.time else None
        return Event(self.event.label, time, self.event.planned)
