"""Neurological outcome after resuscitation from an in-hospital cardiac arrest.

An early low figure can become self-fulfilling, and the study intends quality work. So this question is silent unless a
site turns it on, and its card holds back what offline use always gets.
"""

from collections.abc import Sequence
from math import inf

from clinical_questions.assessment import Action
from clinical_questions.cardiac_arrest.first_arrest import scope
from clinical_questions.question import Case, Question
from clinical_questions.rules import anticoagulation
from fhir_mapping.times import HOUR
from models_onnx.estimate import Estimate, Reason, declined

NO_PROGNOSIS_BEFORE = 72 * HOUR

_GUIDELINE = "ERC-ESICM post-resuscitation care 2021 and 2025"


def review(case: Case, estimate: Estimate) -> Estimate:
    if not case.at_bedside:
        return estimate
    if case.facts.moment.discharge:
        return declined(estimate, Reason(code="outcome-known"))
    # The wait counts from the return of circulation, and starts again with another arrest.
    resuscitation = 60 * float(case.facts["resuscitation_minutes@event"].value or 0)
    again = case.facts["cardiac_arrest@3d"].value or case.facts["cpr@3d"].value
    if case.elapsed - resuscitation < NO_PROGNOSIS_BEFORE or again:
        return declined(estimate, Reason(code="too-early"))
    return estimate


def advise(case: Case, estimates: Sequence[Estimate]) -> None:
    facts = case.facts
    case.caveats.append("This must not guide withdrawal of treatment.")
    if facts.index_until != inf:
        case.caveats.append("A later arrest is on the chart, which no estimate takes into account.")
    if case.scope.status == "hidden":
        return
    if not facts.moment.discharge:
        case.advice.append(
            "Prognosis rests on a multimodal assessment, no sooner than 72 h after the return of circulation and once "
            "sedation and other confounders are excluded: examination, evoked potentials, EEG, neuron-specific enolase "
            f"and imaging. These scores are not among its predictors. ({_GUIDELINE})"
        )
        return
    if facts["cpc_at_discharge@after"].value is None:
        why = "It is the outcome that these models predict, and what lets a hospital check them."
        label = "Record the Cerebral Performance Category"
        case.offer(Action(order="cpc_at_discharge", label=label, why=why, source="Outcome in Chan et al. 2012"))
    why = "Survivors can have physical, cognitive and emotional problems that show only after discharge."
    action = Action(
        order="rehabilitation_follow_up", label="Arrange rehabilitation follow-up", why=why, source=_GUIDELINE
    )
    case.offer(action, unless_done_since=case.index_end)


QUESTION = Question(
    id="cardiac-arrest",
    title="Cardiac arrest",
    models=("caspri",),
    replicas=("ihca-xgboost-replica",),
    facts=(
        *("cardiac_arrest", "cpr", "out_of_hospital_arrest", "return_of_circulation", "arrest_location"),
        *("resuscitation_minutes", "cpc_at_discharge"),
    ),
    scope=scope,
    advise=advise,
    rules=anticoagulation.RULES,
    review=review,
    fixed_summary="an estimate for groups of similar patients is in the detail",
    mode="silent",
)
