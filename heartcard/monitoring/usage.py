"""One pass over the record: counts for each question, and each patient's first estimate from each model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

import msgspec

from fhir_mapping.catalog.schema import Value
from fhir_mapping.times import parse_time
from heartcard.record.archive import Recorded
from models_onnx.estimate import Estimate

Period = Literal["month", "quarter", "year"]


class Scored(NamedTuple):
    """A patient's first figure from a model."""

    as_of: float
    start: float | None
    """What its horizons count from. None before a planned procedure."""
    estimate: Estimate
    facts: dict[str, Value]


@dataclass
class ModelUse:
    estimates: int = 0
    declined: int = 0
    reasons: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """No comments by reason, fact and why that is missing. One may have several."""
    inputs: dict[str, tuple[float, dict[str, Value]]] = field(default_factory=dict)
    """By patient, the time and facts of their first estimate. It may be a no comment, as drift causes those."""
    scored: dict[str, Scored] = field(default_factory=dict)

    @property
    def rejects(self) -> bool:
        """It has declined risks between two cut-offs, so the figures on record are only its lowest and highest."""
        return any(code == "in-doubt" for code, _, _ in self.reasons)


@dataclass
class QuestionUse:
    volume: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By period."""
    patients: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    cards: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By indicator, what the clinician last did with each card."""
    accepted: Counter[str] = field(default_factory=Counter)
    overrides: Counter[str] = field(default_factory=Counter)
    models: dict[tuple[str, str, str], ModelUse] = field(default_factory=dict)
    """By id, version and graph: a refit may keep its version."""

    @property
    def total(self) -> Counter[str]:
        return sum(self.volume.values(), Counter())


@dataclass
class Usage:
    zone: tzinfo
    by: Period
    questions: defaultdict[str, QuestionUse] = field(default_factory=lambda: defaultdict(QuestionUse))
    servers: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By patient id. The same id on two servers may be two people."""

    def period(self, time: float) -> str:
        day = datetime.fromtimestamp(time, self.zone)
        return (
            f"{day.year}" + {"month": f"-{day.month:02}", "quarter": f" Q{(day.month + 2) // 3}", "year": ""}[self.by]
        )

    def add_all(self, record: Iterable[Recorded]) -> None:
        for row in record:
            use, period = self.questions[row.question], self.period(row.as_of)
            way = "silent" if row.silent else "card" if row.shown in ("info", "warning") else "other"
            use.volume[period].update((row.status, way))
            use.patients[period].add(row.patient)
            if row.server:
                self.servers[row.patient].add(row.server.rstrip("/"))
            if way == "card":
                _add_feedback(use, row)
            self._add_estimates(use, row)

    def _add_estimates(self, use: QuestionUse, row: Recorded) -> None:
        said = row.assessment
        facts = {key: fact["value"] for key, fact in said.get("facts", {}).items() if "value" in fact}
        missing = {key: fact.get("reason", "") for key, fact in said.get("facts", {}).items()}
        start: float | None = row.as_of
        if event := said.get("event"):
            start = parse_time(event["time"], self.zone).start if "time" in event else None
        for estimate in msgspec.convert(said.get("estimates", []), list[Estimate]):
            graph = row.versions["models"].get(estimate.model, {}).get("graph_sha256", "")
            model = use.models.setdefault((estimate.model, estimate.version, graph), ModelUse())
            model.estimates += 1
            model.declined += estimate.status != "answered"
            model.reasons.update({(r.code, r.fact or "", missing.get(r.fact, "")) for r in estimate.reasons})
            # A model that was stopped by its scope or the moment has not read its inputs.
            read = not (said.get("reasons") or any(each.code in _UNREAD for each in estimate.reasons))
            if read and row.as_of < model.inputs.get(row.patient, (row.as_of + 1,))[0]:
                model.inputs[row.patient] = row.as_of, facts
            if estimate.risks or estimate.points is not None or estimate.points_low is not None:
                scored = Scored(row.as_of, start, msgspec.structs.replace(estimate, items=(), if_typical=()), facts)
                model.scored[row.patient] = min(model.scored.get(row.patient, scored), scored, key=_earliest)


_UNREAD = ("too-early", "unavailable", "outside-population")


def _earliest(scored: Scored) -> tuple[bool, float]:
    return scored.start is None, scored.as_of


def _add_feedback(use: QuestionUse, row: Recorded) -> None:
    """Only our own words are counted: a comment, or a reason that the EHR worded, could name the patient."""
    last: dict[str, Any] = row.feedback[-1] if row.feedback else {}
    card = row.card or {}
    use.cards[row.shown or ""][last.get("outcome", "no feedback")] += 1
    if last.get("outcome") == "overridden":
        offered = {each["code"]: each["display"] for each in card.get("overrideReasons", ())}
        given = last.get("overrideReason")
        use.overrides[offered.get(given.get("reason", {}).get("code"), "Another reason") if given else "No reason"] += 1
    elif last:
        taken = {each["id"] for item in row.feedback for each in item.get("acceptedSuggestions", ())}
        use.accepted.update(each["label"] for each in card.get("suggestions", ()) if each.get("uuid") in taken)
