"""What a question says about one patient."""

from typing import Any, Literal

from msgspec import Struct

from fhir_mapping.fact import Fact
from fhir_mapping.times import Span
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
        return any(each.due_now for listed in (self.findings, self.actions) for each in listed)

    def as_json(self) -> dict[str, Any]:
        """Ready for msgspec's encoder, with no empty field."""
        fields = {name: getattr(self, name) for name in self.__struct_fields__ if name != "qualifier"}
        fields["facts"] = {key: fact.as_json() for key, fact in self.facts.items()}
        if event := self.event:
            fields["event"] = {"label": event.label, "planned": event.planned}
            if event.time and event.time.text:
                fields["event"]["time"] = event.time.iso()
        return {name: value for name, value in fields.items() if value}
