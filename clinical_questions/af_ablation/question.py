"""Relapse after ablation for atrial fibrillation, and anticoagulation whatever the relapse risk."""

from collections.abc import Sequence
from typing import Literal

from clinical_questions.assessment import Action, Finding
from clinical_questions.index_event import procedure_scope
from clinical_questions.phrases import fact_text
from clinical_questions.question import Case, Question, Scope
from clinical_questions.rules import anticoagulation
from fhir_mapping.fact import Fact
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.observations import series
from fhir_mapping.timeline import Window
from fhir_mapping.times import DAY
from models_onnx.estimate import Estimate, Reason, declined

SCOPE_DAYS = 365
BLANKING = 90 * DAY
ANTICOAGULATION_FOR_ALL = 60 * DAY
"""ESC 2024. The US guideline asks for three months."""
BMI_LIMIT = 27
LV_DYSFUNCTION = 40
"""The LVEF up to which the ESC heart failure guideline calls it reduced."""

_STROKE_SCORE = "cha2ds2-vasc"
_GUIDELINES = "ESC AF guideline 2024; ACC/AHA/ACCP/HRS 2023"
_PAPER = "Risk factor in the AF relapse network study"


def scope(facts: Facts) -> Scope:
    return procedure_scope(facts, "af_ablation", "Ablation", SCOPE_DAYS, indication="atrial_fibrillation")


def review(case: Case, estimate: Estimate) -> Estimate:
    if estimate.model == _STROKE_SCORE:
        if not _has_uncoded_lv_dysfunction(case.facts):
            return estimate
        case.caveats.append(f"With {case.stated('lvef')} and no heart failure coded, the stroke score is left to you.")
        return declined(estimate, Reason(code="missing-input", fact="heart_failure"))
    if _has_relapsed(case):
        return declined(estimate, Reason(code="outcome-known"))
    return estimate


def _has_uncoded_lv_dysfunction(facts: Facts) -> bool:
    """The score's first item is "heart failure or LV dysfunction", and the diagnosis alone would score too low."""
    lvef = facts["lvef"].value
    return lvef is not None and float(lvef) <= LV_DYSFUNCTION and not facts["heart_failure"].value


def _has_relapsed(case: Case) -> bool:
    """AF was recorded after the blanking period."""
    facts = case.facts
    if not facts.index or case.elapsed < BLANKING:
        return False
    rhythms = series(facts.records, "cardiac_rhythm", Window(facts.moment.time, facts.index.end + BLANKING))
    return any(rhythm.value == "af" for rhythm in rhythms)


def advise(case: Case, estimates: Sequence[Estimate]) -> None:
    if case.scope.status == "hidden":
        return
    facts = case.facts
    by_model = {estimate.model: estimate for estimate in estimates}
    if facts.index:
        _check_anticoagulation(case, facts.index.end, by_model.get(_STROKE_SCORE))
        _offer_rhythm_monitoring(case, facts.index.end)
    case.caveats.append("A low relapse risk is no reason to stop anticoagulation.")
    volume = facts["la_volume_index@baseline"].value
    if "atlas" in by_model and by_model["atlas"].points in (5, 10) and isinstance(volume, float) and volume % 10 >= 5:
        case.caveats.append("ATLAS would be one group higher if the atrial volume were rounded, not truncated.")
    _offer_help_with_risk_factors(case)


def _check_anticoagulation(case: Case, ablated: float, stroke_score: Estimate | None) -> None:
    facts = case.facts
    if facts["care_setting"].value == "inpatient" and not facts.moment.discharge:
        return
    until = max(ablated + ANTICOAGULATION_FOR_ALL, facts.moment.time + DAY)
    drug = facts.continuing("oral_anticoagulant", until)
    if drug.value:
        text = "Anticoagulation: an oral anticoagulant continues."
        case.findings.append(Finding(check="anticoagulation", status="absent", text=text))
        return
    if case.elapsed < BLANKING:
        why = "Everybody should continue one for at least 2 months (ESC) or 3 months (US), whatever the scores."
        due_now = True
    else:
        why = "From three months on, the risk of stroke decides, not the success of the ablation."
        due_now = _stroke_risk_may_be_high(facts, stroke_score)
    case.findings.append(_no_anticoagulant(facts, drug, due_now))
    case.offer(Action(order="anticoagulation_review", label="Review oral anticoagulation", why=why, source=_GUIDELINES))


def _stroke_risk_may_be_high(facts: Facts, stroke_score: Estimate | None) -> bool:
    """CHA2DS2-VASc can reach 2 in a man or 3 in a woman, or is not known."""
    points = stroke_score.point_range if stroke_score else None
    if points is None:
        return True
    return points.high >= (3 if facts["sex"].value == "female" else 2)


def _no_anticoagulant(facts: Facts, drug: Fact, due_now: bool) -> Finding:
    status: Literal["present", "not-assessed"]
    if drug.value is False:
        status, brief = "present", "No continuing oral anticoagulant found"
        text = f"{brief} in the records read."
    else:
        status, brief = "not-assessed", "Oral anticoagulation not confirmed"
        text = f"{brief} in the records read ({fact_text(facts.catalog, 'oral_anticoagulant', drug)})."
    return Finding(check="anticoagulation", status=status, text=text, brief=brief if due_now else "", due_now=due_now)


def _offer_rhythm_monitoring(case: Case, ablated: float) -> None:
    label = "Rhythm monitoring"
    if case.elapsed < BLANKING:
        label += " after the three-month blanking period"
    why = "Relapse is often silent, and arrhythmia in the first three months does not count as relapse."
    action = Action(order="ambulatory_ecg", label=label, why=why, source="Follow-up in the AF relapse network study")
    case.offer(action, unless_done_since=ablated + BLANKING)


def _offer_help_with_risk_factors(case: Case) -> None:
    facts = case.facts
    bmi = facts["bmi"].value
    if facts["current_smoker"].value:
        _offer_help(case, "current_smoker", "smoking_cessation", "Offer help to stop smoking", _PAPER)
    if bmi and float(bmi) > BMI_LIMIT:
        _offer_help(case, "bmi", "weight_management", "Offer help to lose weight", "ACC/AHA/ACCP/HRS 2023")
    if facts["sleep_apnea"].value:
        _offer_help(case, "sleep_apnea", "sleep_apnea_review", "Review treatment of sleep apnoea", _PAPER)


def _offer_help(case: Case, risk_factor: str, order: str, label: str, source: str) -> None:
    why = f"A risk factor that can be changed: {case.stated(risk_factor)}."
    action = Action(order=order, label=label, why=why, source=source)
    case.offer(action, unless_done_since=case.facts.moment.time - SCOPE_DAYS * DAY)


QUESTION = Question(
    id="af-ablation",
    title="AF ablation",
    models=("atlas", _STROKE_SCORE),
    replicas=("af-network-replica",),
    detail_only=(_STROKE_SCORE,),
    facts=(
        *("af_ablation", "atrial_fibrillation", "oral_anticoagulant", "cardiac_rhythm", "la_volume_index", "sex"),
        *("current_smoker", "bmi", "sleep_apnea", "lvef"),
    ),
    scope=scope,
    advise=advise,
    rules=anticoagulation.RULES,
    review=review,
    outcome="relapse",
)
