"""A card for five seconds: a danger, what is due, then the risk. The review page has the rest."""

from collections.abc import Iterator, Sequence
from math import floor

from clinical_questions.assessment import Action, Assessment
from clinical_questions.assessor import ConfiguredQuestion
from clinical_questions.phrases import capitalised, fact_text, horizon_text, label_of, lowered
from clinical_questions.question import Question
from clinical_questions.wording.narrative import (
    NOT_LOW_RISK,
    Narrative,
    Pair,
    Section,
    at_most_four,
    first_that_fits,
    headlines,
    leading_pair,
    missing_text,
    narrate,
    range_text,
    title_with_evidence,
    why_no_figure,
)
from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.fact import Fact, Missing
from models_onnx.estimate import Estimate, Risk
from models_onnx.manifest import Output


def for_a_card(assessment: Assessment, configured: ConfiguredQuestion, catalog: Catalog) -> Narrative:
    return (
        _short_card(assessment, configured, catalog)
        if configured.question.heading
        else narrate(assessment, configured, catalog)
    )


def in_full(assessment: Assessment, configured: ConfiguredQuestion, catalog: Catalog) -> Narrative:
    """The card's summary over the whole narrative, for a reader who has no review page."""
    narrative = narrate(assessment, configured, catalog)
    return (
        narrative._replace(summary=_summary(assessment, configured, catalog))
        if configured.question.heading
        else narrative
    )


def _short_card(assessment: Assessment, configured: ConfiguredQuestion, catalog: Catalog) -> Narrative:
    leader = leading_pair(assessment, configured)
    findings = assessment.findings
    actions = sorted(assessment.actions, key=lambda action: not action.due_now)
    remarks = [finding.text for finding in findings if not finding.due_now and finding.status != "not-assessed"]
    if assessment.withheld:
        remarks.append("The review page says what was withheld, and why.")
    sections = [
        Section("Act now", [finding.text for finding in findings if finding.due_now]),
        Section("To consider" if actions else "Found", [*_action_lines(actions), *assessment.advice, *remarks]),
        Section("Not checked", [finding.text for finding in findings if finding.status == "not-assessed"]),
        Section("Risk", [" ".join([*_risk_sentences(assessment, configured, leader, catalog), *assessment.caveats])]),
    ]
    return Narrative(_summary(assessment, configured, catalog), "", [section for section in sections if section.lines])


def _summary(assessment: Assessment, configured: ConfiguredQuestion, catalog: Catalog) -> str:
    """As many of the most pressing things as leave room for the risk, which is never cut."""
    question, leader = configured.question, leading_pair(assessment, configured)
    assert question.heading
    title = title_with_evidence(question.heading(assessment.facts), assessment, leader)
    briefs = _briefs(assessment)
    risk = _headline(leader, question) if leader else "Risk: no comment, which does not mean low risk"
    openings = ["; ".join(briefs[:shown]) + _more(len(briefs) - shown) for shown in range(len(briefs), 0, -1)]
    lines = [f"{title}: {opening}. {risk}" for opening in openings]
    if briefs:
        # The most pressing thing is worth more than the LVEF beside the title.
        plain_title = title_with_evidence(question.title, assessment, leader)
        lines += [f"{plain_title}: {openings[-1]}. {risk}", f"{title}: {len(briefs)} to review. {risk}"]
    elif leader:
        lines += [f"{title}: {risk}"]
    else:
        why = why_no_figure(assessment, configured, catalog)
        lines += [f"{title}: no comment ({why}). {NOT_LOW_RISK}", f"{title}: no comment. {NOT_LOW_RISK}"]
    return first_that_fits(lines, title)


def _headline(leader: Pair, question: Question) -> str:
    estimate, manifest = leader
    if estimate.risks:
        return _risk_text(estimate.risks[0], manifest.outputs[0])
    return next(filter(None, headlines(estimate, manifest, question)))


def _briefs(assessment: Assessment) -> list[str]:
    """The most pressing first. Routine actions are named only when there is nothing else."""
    findings, actions = assessment.findings, assessment.actions
    briefs = [*_due_now(assessment), assessment.qualifier, *_can_wait(assessment)]
    briefs += [finding.brief for finding in findings if finding.status == "not-assessed"]
    routine = [action.brief for action in actions if action.routine and action.brief]
    return list(filter(None, briefs)) or routine[:2]


def _due_now(assessment: Assessment) -> list[str]:
    findings = [finding.brief for finding in assessment.findings if finding.due_now]
    return findings + [action.brief for action in assessment.actions if action.due_now]


def _can_wait(assessment: Assessment) -> list[str]:
    findings = [finding.brief for finding in assessment.findings if finding.status == "present" and not finding.due_now]
    return findings + [action.brief for action in assessment.actions if not (action.due_now or action.routine)]


def _more(count: int) -> str:
    return f"; {count} more" if count else ""


def _action_lines(actions: Sequence[Action]) -> Iterator[str]:
    others = []
    for action in actions:
        if action.routine and not action.check_first:
            others.append(action.brief or lowered(action.label))
        else:
            yield f"{action.label}. {action.why}"
    if others:
        yield f"{capitalised('; '.join(others))}."


def _risk_sentences(
    assessment: Assessment, configured: ConfiguredQuestion, leader: Pair | None, catalog: Catalog
) -> Iterator[str]:
    if not leader:
        yield f"No comment: {why_no_figure(assessment, configured, catalog)}. {NOT_LOW_RISK}"
        return
    estimate, manifest = leader
    yield f"{manifest.title}: {_headline(leader, configured.question)}."
    if estimate.missing:
        lacking = [_lacking(key, estimate, assessment.facts[key], catalog) for key in estimate.missing]
        yield missing_text(estimate, at_most_four(lacking, "more"))
    yield from manifest.cautions


def _lacking(key: str, estimate: Estimate, fact: Fact, catalog: Catalog) -> str:
    """With the cause, if there is a result that could not be used."""
    label = lowered(label_of(catalog, key))
    if key in estimate.too_old:
        return f"{label} (too old)"
    is_plainly_absent = fact.reason is Missing.NOT_RECORDED or fact.bounds
    return label if is_plainly_absent else f"{label} ({fact_text(catalog, key, fact)})"


def _risk_text(risk: Risk, output: Output) -> str:
    low, high = _whole_percent(risk.low), _whole_percent(risk.high)
    figure = f"at least {low}" if risk.at_least else range_text(low, high)
    horizon = horizon_text(risk.horizon_days).replace("within", "in")
    return f"{figure}% {'chance' if output.favourable else 'risk'} of {output.label}{horizon}"


def _whole_percent(risk: float) -> str:
    if risk < 0.01:
        return "<1"
    return ">99" if risk > 0.99 else str(floor(round(100 * risk, 6) + 0.5))
