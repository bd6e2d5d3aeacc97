"""What may go into a chart: the cards' words and figures, for RiskAssessments and ORU messages alike."""

from collections.abc import Iterable, Iterator
from datetime import tzinfo
from typing import NamedTuple

from cds_hooks.recording import QuestionOutcome
from clinical_questions.assessment import Assessment
from clinical_questions.assessor import Assessor
from clinical_questions.phrases import horizon_text, percent
from clinical_questions.wording.narrative import NOT_LOW_RISK, Narrative
from clinical_questions.wording.short_card import in_full
from models_onnx.estimate import Estimate, Risk
from models_onnx.manifest import Manifest, Output


class Figure(NamedTuple):
    """In per cent, with the card's digits. An end is None where the card says "at least", "<1" or ">99"."""

    code: str
    label: str
    favourable: bool
    horizon_days: int | None
    low: float | None
    high: float | None


class ModelResult(NamedTuple):
    estimate: Estimate
    manifest: Manifest
    text: str
    figures: list[Figure]

    @property
    def favourable(self) -> bool:
        return any(output.favourable for output in self.manifest.outputs)

    @property
    def group(self) -> str:
        """Empty where a higher figure is better, as "high" alone could then be read either way."""
        return "" if self.favourable else " to ".join(self.estimate.groups or [self.estimate.group or ""])


class QuestionReport(NamedTuple):
    id: str
    """The key in the record. Empty out of scope."""
    assessment: Assessment
    title: str
    narrative: Narrative
    results: list[ModelResult]
    zone: tzinfo


def no_comment_text(why: str) -> str:
    return f"No comment: {why}. {NOT_LOW_RISK}"


def reports(outcomes: Iterable[QuestionOutcome], assessor: Assessor) -> Iterator[QuestionReport]:
    """Silent questions are left out."""
    for outcome in outcomes:
        if outcome.silent:
            continue
        assessment = outcome.assessment
        configured = assessor.questions[assessment.question]
        title, results = configured.question.title, []
        if assessment.has_card:
            narrative = in_full(assessment, configured, assessor.catalog)
            lines = dict(narrative.sections).get("Estimates", [])
            for estimate, model, line in zip(assessment.estimates, configured.models, lines, strict=True):
                results.append(_result(estimate, model.manifest, line))
        elif assessment.status == "undetermined":
            why = f"cannot tell if this applies ({assessment.why or 'a fault of ours'})"
            narrative = Narrative(f"{title}: no comment; {why}. {NOT_LOW_RISK}", "", [])
        else:
            narrative = Narrative(f"{title}: not assessed; {assessment.why}.", "", [])
        yield QuestionReport(outcome.id, assessment, title, narrative, results, assessor.catalog.zone)


def _result(estimate: Estimate, manifest: Manifest, line: str) -> ModelResult:
    if estimate.status != "answered":
        return ModelResult(estimate, manifest, f"{line} {NOT_LOW_RISK}", [])
    outputs = {(output.outcome, output.horizon_days): output for output in manifest.outputs}
    published = estimate.evidence == "published"
    figures = [_figure(risk, outputs[risk.outcome, risk.horizon_days], published) for risk in estimate.risks]
    return ModelResult(estimate, manifest, line, figures)


def _figure(risk: Risk, output: Output, published: bool) -> Figure:
    low, high = percent(risk.low, published), percent(risk.high, published)
    label = f"{output.label}{horizon_text(risk.horizon_days)}"
    return Figure(
        code=f"{risk.outcome}_{risk.horizon_days}" if risk.horizon_days else risk.outcome,
        label=f"Chance of {label} (favourable: higher is better)" if output.favourable else f"Risk of {label}",
        favourable=output.favourable,
        horizon_days=risk.horizon_days,
        low=None if low[0] == "<" else float(low.lstrip(">")),
        high=None if risk.at_least or high[0] == ">" else float(high.lstrip("<")),
    )
