"""Relapse after ablation for atrial fibrillation, and anticoagulation whatever the relapse risk."""

from collections.abc import Sequence

from clinical_questions.assessment import Action, Finding
from clinical_questions.index_event import procedure_scope
from clinical_questions.phrases import fact_text
from clinical_questions.question import Case, Question, Scope
from clinical_questions.rules import anticoagulation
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
    facts, index = case.facts, case.facts.index
    if estimate.model == _STROKE_SCORE:
        # Its first item is "heart failure or LV dysfunction", and the diagnosis alone would then score too low.
        lvef = facts["lvef"].value
        if lvef is not None and float(lvef) <= LV_DYSFUNCTION and not facts["heart_failure"].value:
            case.caveats.append(
                f"With {case.stated('lvef')} and no heart failure coded, the stroke score is left to you."
            )
            return declined(estimate, Reason(code="missing-input", fact="heart_failure"))
        return estimate
    if not index or case.elapsed < BLANKING:
        return estimate
    rhythms = series(facts.records, "cardiac_rhythm", Window(facts.moment.time, index.end + BLANKING))
    return declined(estimate, Reason(code="outcome-known")) if any(each.value == "af" for each in rhythms) else estimate


def advise(case: Case, estimates: Sequence[Estimate]) -> None:
    if case.scope.status == "hidden":
        return
    facts = case.facts
    by_model = {estimate.model: estimate for estimate in estimates}
    if facts.index:
        _check_anticoagulation(case, facts.index.end, by_model.get(_STROKE_SCORE))
        why = "Relapse is often silent, and arrhythmia in the first three months does not count as relapse."
        label = "Rhythm monitoring" + " after the three-month blanking period" * (case.elapsed < BLANKING)
        action = Action(
            order="ambulatory_ecg", label=label, why=why, source="Follow-up in the AF relapse network study"
        )
        case.offer(action, unless_done_since=facts.index.end + BLANKING)
    case.caveats.append("A low relapse risk is no reason to stop anticoagulation.")
    volume = facts["la_volume_index@baseline"].value
    if "atlas" in by_model and by_model["atlas"].points in (5, 10) and isinstance(volume, float) and volume % 10 >= 5:
        case.caveats.append("ATLAS would be one group higher if the atrial volume were rounded, not truncated.")
    _risk_factors(case)


def _check_anticoagulation(case: Case, ablated: float, stroke_score: Estimate | None) -> None:
    facts = case.facts
    if facts["care_setting"].value == "inpatient" and not facts.moment.discharge:
        return
    until = max(ablated + ANTICOAGULATION_FOR_ALL, facts.moment.time + DAY)
    drug = facts.used["oral_anticoagulant@continuing"] = facts.drugs.continuing("oral_anticoagulant", until)
    if drug.value:
        text = "Anticoagulation: an oral anticoagulant continues."
        case.findings.append(Finding(check="anticoagulation", status="absent", text=text))
        return
    if case.elapsed < BLANKING:
        why = "Everybody should continue one for at least 2 months (ESC) or 3 months (US), whatever the scores."
        due_now = True
    else:
        why = "From three months on, the risk of stroke decides, not the success of the ablation."
        most = None if stroke_score is None else stroke_score.points_high or stroke_score.points
        due_now = most is None or most >= (3 if facts["sex"].value == "female" else 2)
    brief = "No continuing oral anticoagulant found" if drug.value is False else "Oral anticoagulation not confirmed"
    doubt = "" if drug.value is False else f" ({fact_text(facts.catalog, 'oral_anticoagulant', drug)})"
    case.findings.append(
        Finding(
            check="anticoagulation",
            status="present" if drug.value is False else "not-assessed",
            text=f"{brief} in the records read{doubt}.",
            brief=brief if due_now else "",
            due_now=due_now,
        )
    )
    case.offer(Action(order="anticoagulation_review", label="Review oral anticoagulation", why=why, source=_GUIDELINES))


def _risk_factors(case: Case) -> None:
    facts = case.facts
    bmi = facts["bmi"].value
    options = (
        (facts["current_smoker"].value, "current_smoker", "smoking_cessation", "Offer help to stop smoking", _PAPER),
        (
            bmi and float(bmi) > BMI_LIMIT,
            "bmi",
            "weight_management",
            "Offer help to lose weight",
            "ACC/AHA/ACCP/HRS 2023",
        ),
        (facts["sleep_apnea"].value, "sleep_apnea", "sleep_apnea_review", "Review treatment of sleep apnoea", _PAPER),
    )
    for applies, key, order, label, source in options:
        if applies:
            action = Action(
                order=order, label=label, why=f"A risk factor that can be changed: {case.stated(key)}.", source=source
            )
            case.offer(action, unless_done_since=facts.moment.time - SCOPE_DAYS * DAY)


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
