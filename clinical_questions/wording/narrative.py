"""An assessment as a clinician reads it: one summary line, then sections of plain text."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from clinical_questions.assessment import Action, Assessment, Finding
from clinical_questions.assessor import ConfiguredQuestion
from clinical_questions.leading import leading
from clinical_questions.phrases import fact_text, horizon_text, label_of, listed, lowered, percent, value_text
from clinical_questions.question import Question
from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity
from fhir_mapping.fact_key import FactKey
from models_onnx.estimate import Estimate, Reason, Risk
from models_onnx.manifest import Manifest, Output

SUMMARY_LIMIT = 139
NOT_LOW_RISK = "This does not mean low risk."

_DASH = "\N{EN DASH}"
BASES = {"published": "published", "display-bands": "our own display bands", "training-thirds": "thirds of its cohort"}
_DECLINED = {
    "in-doubt": "the risk falls between the model's two cut-offs",
    "too-early": "it is too early to tell",
    "outcome-known": "the outcome can now be observed",
    "unavailable": "a fault of ours stopped the estimate",
}

Pair = tuple[Estimate, Manifest]


class Section(NamedTuple):
    heading: str
    lines: list[str]


class Narrative(NamedTuple):
    summary: str
    lead: str
    """What the summary had no room for, and must not be missed."""
    sections: list[Section]


def narrate(assessment: Assessment, asked: ConfiguredQuestion, catalog: Catalog) -> Narrative:
    """Everything, at length."""
    pairs = _pairs(assessment, asked)
    answered = [pair for pair in pairs if pair[0].status == "answered"]
    leader = leading_pair(assessment, asked)
    lead = list(assessment.caveats)
    why_none = "" if leader else why_no_figure(assessment, asked, catalog)
    if not leader:
        lead.insert(0, f"No comment: {why_none}. {NOT_LOW_RISK}")
    elif leader[0].missing:
        lacking = listed([lowered(label_of(catalog, key)) for key in leader[0].missing])
        kind = "The range spans what is not known" if is_range(leader[0]) else "Estimated without"
        lead.insert(0, f"{kind}: {lacking}.")
    if event := assessment.event:
        when = event.time.day if event.time and event.time.text else "a date that is not recorded"
        lead.append(
            f"{event.label} is planned." if event.planned else f"Counted from the {lowered(event.label)} on {when}."
        )
    known, missing = _inputs(assessment, asked.input_units, catalog)
    sections = [
        Section("Findings", _findings(assessment, "present")),
        Section("Not assessed", _findings(assessment, "not-assessed")),
        Section("What drives it", list(drivers(*leader, catalog)) if leader else []),
        Section("Options", [*(f"{a.label}. {a.why} ({a.source})" for a in assessment.actions), *assessment.advice]),
        Section("Not offered", [f"{item.title}: {item.why}." for item in assessment.withheld]),
        Section(
            "Estimates",
            [_estimate_line(*pair, asked.question, catalog) for pair in pairs] if assessment.estimates else [],
        ),
        Section("Checked, with nothing to act on", _findings(assessment, "absent")),
        Section("Inputs", known),
        Section("Missing", missing),
        Section("Sources", [_source_line(manifest) for _, manifest in answered or pairs]),
    ]
    summary = _summary(assessment, asked.question, leader, why_none)
    return Narrative(summary, " ".join(lead), [section for section in sections if section.lines])


def _pairs(assessment: Assessment, asked: ConfiguredQuestion) -> list[Pair]:
    return [(estimate, model.manifest) for estimate, model in zip(assessment.estimates, asked.models, strict=False)]


def leading_pair(assessment: Assessment, asked: ConfiguredQuestion) -> Pair | None:
    leader = leading(asked.question, assessment.estimates)
    return next((pair for pair in _pairs(assessment, asked) if pair[0] is leader), None)


def title_with_evidence(title: str, assessment: Assessment, leader: Pair | None) -> str:
    if leader and leader[0].evidence == "simulated":
        return f"[Demo: SIMULATED model] {title}"
    if any(estimate.evidence == "simulated" and estimate.status == "answered" for estimate in assessment.estimates):
        return f"[Demo: SIMULATED model in detail] {title}"
    return title


def _summary(assessment: Assessment, question: Question, leader: Pair | None, why_none: str) -> str:
    """The fullest wording that fits. Nothing is cut short, so no figure loses a digit."""
    title = title_with_evidence(question.title, assessment, leader)
    if not leader:
        wordings = [f"no comment ({why_none}). {NOT_LOW_RISK}", f"no comment. {NOT_LOW_RISK}"]
    elif question.fixed_summary:
        wordings = [question.fixed_summary]
    else:
        estimate, manifest = leader
        ending = f"; {assessment.qualifier}" if assessment.qualifier else ""
        figure, *more = filter(None, headlines(estimate, manifest, question))
        wordings = [f"{figure} ({', '.join([manifest.title, *more])}){ending}", f"{figure} ({manifest.title}){ending}"]
        wordings += [f"{figure}{ending}", "the estimate is in the detail"]
    pressing: list[Finding | Action] = [
        *assessment.findings,
        *(action for action in assessment.actions if action.due_now),
    ]
    briefs = [lowered(item.brief) for item in sorted(pressing, key=lambda item: not item.due_now) if item.brief]
    openings = [
        ", ".join(briefs[:shown]) + (f", {len(briefs) - shown} more" if shown < len(briefs) else "") + "; "
        for shown in range(len(briefs), 0, -1)
    ]
    openings += [f"{len(briefs)} to review; " if briefs else ""]
    if briefs and not leader:
        wordings = ["no comment on risk, which does not mean low risk"]
    lines = (f"{title}: {opening}{wording}" for opening in openings for wording in wordings[: 3 if briefs else None])
    return next((line for line in lines if len(line) <= SUMMARY_LIMIT), f"{title[:100]}: see the detail")


def _findings(assessment: Assessment, status: str) -> list[str]:
    return [finding.text for finding in assessment.findings if finding.status == status]


def is_range(estimate: Estimate) -> bool:
    return estimate.points_low is not None or any(risk.low != risk.high for risk in estimate.risks)


def headlines(estimate: Estimate, manifest: Manifest, question: Question) -> tuple[str, ...]:
    """The first that is not empty leads the summary."""
    group = group_text(estimate, manifest)
    if manifest.cut_offs and estimate.group and estimate.group in question.verdicts:
        return (question.verdicts[estimate.group],)
    if estimate.risks:
        return (
            risk_text(estimate.risks[0], manifest.outputs[0], estimate.evidence == "published"),
            points_text(estimate),
            group,
        )
    return f"{group} for {question.outcome}" if group and question.outcome else group, points_text(estimate)


def risk_text(risk: Risk, output: Output, published: bool) -> str:
    low, high = percent(risk.low, published), percent(risk.high, published)
    figure = f"at least {low}" if risk.at_least else low if low == high else f"{low}{_DASH}{high}"
    return f"{figure}% {'chance' if output.favourable else 'risk'} of {output.label}{horizon_text(risk.horizon_days)}"


def points_text(estimate: Estimate) -> str:
    if estimate.points_low is not None:
        return f"{estimate.points_low}{_DASH}{estimate.points_high} points"
    return "" if estimate.points is None else f"{estimate.points} point{'s' * (estimate.points != 1)}"


def group_text(estimate: Estimate, manifest: Manifest) -> str:
    """Where a higher figure is better, "high" alone could be read either way."""
    names = " to ".join([estimate.group] if estimate.group else estimate.groups).replace("_", " ").replace("-", " ")
    if names and any(output.favourable for output in manifest.outputs):
        return f"{names} {'score' if manifest.items else 'chance'} group"
    return f"{names} group" if names and not names.startswith("not ") else names


def why_no_figure(assessment: Assessment, asked: ConfiguredQuestion, catalog: Catalog) -> str:
    pairs = _pairs(assessment, asked)
    if assessment.why or not pairs:
        return assessment.why or _DECLINED["unavailable"]
    return declined_text(pairs[0][0].reasons, pairs[0][1], catalog)


def declined_text(reasons: tuple[Reason, ...], manifest: Manifest, catalog: Catalog) -> str:
    code, keys = reasons[0].code, [reason.fact for reason in reasons if reason.fact]
    if code == "outside-population":
        return (
            f"it is only for {listed([criterion.text for criterion in manifest.population if criterion.fact in keys])}"
        )
    settled_by_another = {given.fact for given in manifest.inputs if given.no_if_known in keys}
    labels = [lowered(label_of(catalog, key)) for key in keys if key not in settled_by_another]
    if code == "out-of-range":
        return f"{listed(labels)} outside what the model supports"
    if code == "missing-input":
        return f"it needs {listed(labels if len(labels) <= 4 else [*labels[:3], f'{len(labels) - 3} more inputs'])}"
    return _DECLINED[code]


def _estimate_line(estimate: Estimate, manifest: Manifest, question: Question, catalog: Catalog) -> str:
    title = manifest.title + " (SIMULATED, no evidence about patients)" * (estimate.evidence == "simulated")
    if estimate.status != "answered":
        return f"{title}: no comment; {declined_text(estimate.reasons, manifest, catalog)}."
    published = estimate.evidence == "published"
    figures = [
        risk_text(risk, output, published) for risk, output in zip(estimate.risks, manifest.outputs, strict=False)
    ]
    group = group_text(estimate, manifest)
    if manifest.cut_offs:
        group = question.verdicts.get(estimate.group or "", group)
    elif group and manifest.groups:
        group += f" ({BASES[manifest.groups.basis]})"
    line = f"{title}: {'; '.join(filter(None, (*figures, points_text(estimate), group)))}."
    if len(estimate.missing) > 1:
        line += f" Of the missing inputs, {lowered(label_of(catalog, estimate.missing[0]))} would tell most."
    return " ".join([line, *manifest.cautions])


def drivers(estimate: Estimate, manifest: Manifest, catalog: Catalog) -> Iterator[str]:
    items = sorted((item for item in estimate.items if item.high), key=lambda item: (-item.low, -item.high))
    if items:
        points = [f"{lowered(i.item)} +{i.low if i.low == i.high else f'{i.low} to +{i.high}'}" for i in items]
        yield f"{manifest.title} points: {', '.join(points)}."
    if not estimate.if_typical:
        return
    own = estimate.risks[0].low
    units = {given.fact: given.unit for given in manifest.inputs}
    for change in sorted(estimate.if_typical, key=lambda change: -abs(change.risks[0] - own))[:3]:
        typical = value_text(catalog, FactKey.parse(change.fact).name, change.typical, units[change.fact])
        label = lowered(label_of(catalog, change.fact))
        yield f"If {label} alone were typical ({typical}), the estimate would be {percent(change.risks[0], False)}%."


def _inputs(assessment: Assessment, units: Mapping[str, str | None], catalog: Catalog) -> tuple[list[str], list[str]]:
    """Known inputs, one line for each date, and missing ones with their reasons."""
    facts = assessment.facts
    matter = dict.fromkeys(key for estimate in assessment.estimates for key in estimate.missing)
    by_day: dict[str, list[str]] = {}
    for key, unit in units.items():
        if (fact := facts.get(key)) is None or (fact.value is None and (key in matter or not fact.bounds)):
            continue
        name, text = FactKey.parse(key).name, fact_text(catalog, key, fact)
        if key != name and name in units and facts.get(name) == fact:
            continue
        definition = catalog.definitions[name]
        if isinstance(definition, Quantity) and isinstance(fact.value, float) and unit and unit != definition.unit:
            text += f" = {value_text(catalog, name, round(catalog.units[name].write(fact.value, unit), 1), unit)}"
        by_day.setdefault(fact.time.day if fact.time else "", []).append(f"{label_of(catalog, key)}: {text}")
    known = [f"{day or 'Others'} \N{EM DASH} {'; '.join(by_day[day])}" for day in sorted(by_day, reverse=True)]
    missing = [
        f"{label_of(catalog, key)}: {fact_text(catalog, key, fact)}" + (f" ({fact.time.day})" if fact.time else "")
        for key in matter
        if (fact := facts.get(key))
    ]
    return known, missing


def _source_line(manifest: Manifest) -> str:
    origin = manifest.provenance
    years = f", patients of {origin.years}" if origin.years else ""
    return f"{manifest.title} (version {manifest.version}): {origin.source}{years}."
