"""`heartcard batch`: a row for each patient and question."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from clinical_questions.assessment import Action, Assessment
from clinical_questions.assessor import Assessor, ConfiguredQuestion, assess_question
from fhir_mapping.chart.chart import Chart
from fhir_mapping.fhir import datatypes
from fhir_mapping.mapper import Facts
from fhir_mapping.timeline import Moment
from fhir_mapping.times import iso
from heartcard.bulk.tables import Row, fact_column
from models_onnx.estimate import Estimate, Reason
from models_onnx.manifest import Manifest
from training.tables.headers import header_of

_TEXTS = ("patient", "identifier", "as_of", "question", "status", "why")
NO_IDENTIFIER = "rows have no identifier in that system; give --identifier a Patient's `identifier.system`"
_DETAILS = ("actions", "findings", "not_assessed", "advice", "caveats", "index_event", "drugs", "check_first")


@dataclass(frozen=True)
class Worklist:
    moment: Moment
    questions: tuple[str, ...]
    everyone: bool = False
    """Also those to whom a question does not apply."""
    actions: tuple[str, ...] = ()
    identifier: str | None = None
    """The system of the identifier by which the site knows its patients."""

    def facts_needed(self, assessor: Assessor) -> set[str]:
        return assessor.facts_needed({name: "on" if name in self.questions else "off" for name in assessor.questions})

    def columns(self, assessor: Assessor) -> dict[str, type]:
        asked = [assessor.questions[name] for name in self.questions]
        columns: dict[str, type] = {name: str for name in _TEXTS if name != "identifier" or self.identifier}
        columns |= {"due_now": bool} | dict.fromkeys(_DETAILS, str)
        for model in (model for each in asked for model in each.models):
            columns |= _model_columns(model.manifest)
        columns |= (fact_column(assessor.catalog, key) for each in asked for key in each.keys)
        return columns | {"missing_facts": str, "bad_lines": int}

    def rows(self, assessor: Assessor, chart: Chart, bad_lines: int, tally: Counter[str]) -> Iterator[Row]:
        shared = Facts(chart, self.moment)
        for name in self.questions:
            asked, facts = assessor.questions[name], shared.fork()
            assessment = assess_question(asked, facts, at_bedside=False)
            tally[f"{name}: {assessment.status}"] += 1
            if assessment.status == "not-applicable" and not self.everyone:
                continue
            if self.actions and not any(action.order in self.actions for action in assessment.actions):
                continue
            row: Row = {"patient": chart.patient_id, "as_of": iso(self.moment.time), "bad_lines": bad_lines}
            if self.identifier:
                row["identifier"] = _identifier(chart, self.identifier)
                tally[NO_IDENTIFIER] += not row["identifier"]
            row |= _assessment_cells(assessment) | _fact_cells(asked, assessment, facts)
            for estimate in assessment.estimates:
                row |= _estimate_cells(estimate)
            yield {name: value for name, value in row.items() if value is not None and value != ""}


def _identifier(chart: Chart, system: str) -> str | None:
    with suppress(ValueError):
        if chart.patient and chart.patient.identifier:
            own = datatypes.identifiers(chart.patient.identifier)
            return "; ".join(each.value for each in own if each.system == system and each.value)
    return None


def _assessment_cells(assessment: Assessment) -> Row:
    event, findings = assessment.event, assessment.findings
    return {
        "question": assessment.question,
        "status": assessment.status,
        "why": assessment.why or _reasons(assessment.reasons),
        "due_now": assessment.due_now if assessment.has_card else None,
        "actions": "; ".join(action.order for action in assessment.actions),
        "drugs": "; ".join(drug for action in assessment.actions for drug in action.drugs),
        "check_first": "; ".join(filter(None, map(_open_points, assessment.actions))),
        "findings": "; ".join(each.check for each in findings if each.status == "present"),
        "not_assessed": "; ".join(each.check for each in findings if each.status == "not-assessed"),
        "advice": " ".join(assessment.advice),
        "caveats": " ".join(assessment.caveats),
        "index_event": event.time.iso() if event and event.time else "planned" if event and event.planned else None,
    }


def _open_points(action: Action) -> str:
    points = [f"only if {action.condition}"] if action.condition else []
    points += action.check_first
    return f"{action.order} ({', '.join(points)})" if points else ""


def _fact_cells(asked: ConfiguredQuestion, assessment: Assessment, facts: Facts) -> Row:
    """With no card, only the facts that the scope turned on."""
    cells: Row = {}
    missing = []
    for key in dict.fromkeys(asked.keys):
        if assessment.has_card or key in facts.used:
            fact = facts[key]
            cells[header_of(key, facts.catalog)] = fact.value
            missing += [f"{key}: {fact.reason}"] * (fact.value is None)
    return cells | {"missing_facts": "; ".join(missing)}


def _reasons(reasons: tuple[Reason, ...]) -> str:
    return "; ".join(reason.code + (f" ({reason.fact})" if reason.fact else "") for reason in reasons)


def _risk_column(model: str, outcome: str, horizon_days: int | None) -> str:
    return f"{model}_risk_{outcome}" + f"_{horizon_days}" * bool(horizon_days)


def _model_columns(manifest: Manifest) -> dict[str, type]:
    model, ends = manifest.id, ("", "_low", "_high")
    columns: dict[str, type] = {f"{model}_{name}": str for name in ("status", "reason", "group")}
    if manifest.evidence == "simulated":
        columns[f"{model}_evidence"] = str
    if manifest.items:
        columns |= {f"{model}_points{end}": int for end in ends}
    for output in manifest.outputs:
        columns |= {_risk_column(model, output.outcome, output.horizon_days) + end: float for end in ends}
    return columns


def _estimate_cells(estimate: Estimate) -> Row:
    model = estimate.model
    at_least = "at-least" if any(risk.at_least for risk in estimate.risks) else ""
    cells: Row = {
        f"{model}_status": estimate.status,
        f"{model}_reason": _reasons(estimate.reasons) or at_least,
        f"{model}_group": estimate.group or " to ".join(estimate.groups),
        f"{model}_evidence": estimate.evidence if estimate.evidence == "simulated" else None,
        f"{model}_points": estimate.points,
        f"{model}_points_low": estimate.points if estimate.points_low is None else estimate.points_low,
        f"{model}_points_high": estimate.points if estimate.points_high is None else estimate.points_high,
    }
    for risk in estimate.risks:
        name = _risk_column(model, risk.outcome, risk.horizon_days)
        cells |= {name: risk.risk, f"{name}_low": risk.low, f"{name}_high": risk.high}
    return cells
