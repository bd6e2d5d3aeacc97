"""Neurological outcome after resuscitation from an in-hospital cardiac arrest.

An early low figure can become self-fulfilling, and the study intends quality work. So this question is silent unless a
site turns it on, and its card holds back what offline use always gets.
"""

from collections.abc import Sequence
from math import inf

from clinical_questions.assessment import Action, Event
from clinical_questions.question import Case, Question, Scope
from clinical_questions.rules import anticoagulation
from fhir_mapping.fact import Missing
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.conditions import episodes
from fhir_mapping.timeline import Episode
from fhir_mapping.times import DAY, HOUR
from models_onnx.estimate import Estimate, Reason, declined

NO_PROGNOSIS_BEFORE = 72 * HOUR

_GUIDELINE = "ERC-ESICM post-resuscitation care 2021 and 2025"
# Ours: entries this close together are one arrest, recorded as a diagnosis, as a procedure, or twice.
_ONE_ARREST = HOUR
_NOT_FOUND = Scope("not-applicable", "no arrest during a present stay was found in the records read")


def scope(facts: Facts) -> Scope:
    now = facts.moment.time
    recorded = [each for name in ("cardiac_arrest", "cpr") for each in episodes(facts.records, name)]
    recorded = [each for each in recorded if each.begin.start <= now and not each.is_history]
    if not recorded:
        arrest = facts["cardiac_arrest"]
        unread = (
            arrest.value is None
            and not arrest.ruled_out
            and (facts.stays.current() or not facts.chart.whole("encounters"))
        )
        return (
            Scope("undetermined", "the diagnoses and procedures were not all read", "cardiac_arrest")
            if unread
            else _NOT_FOUND
        )
    if not (stay := facts.stays.current()):
        setting = facts.used["care_setting@stay"] = facts.stays.why_no_stay()
        if setting.reason is Missing.NOT_RECORDED and not facts.moment.discharge:
            return _NOT_FOUND
        lately = any(not each.doubt and now - 30 * DAY < each.begin.start for each in recorded)
        hidden = lately and setting.reason is Missing.NOT_FETCHED and not facts.chart.from_files
        return Scope(
            "hidden" if hidden else "undetermined", "no encounter tells of a present stay", "care_setting@stay"
        )
    admitted = stay.episode.begin
    if facts["out_of_hospital_arrest@stay"].value or any(
        admitted.start - DAY < each.begin.end <= admitted.start and not each.may_predate for each in recorded
    ):
        return Scope("not-applicable", "the first arrest was before admission")
    in_stay = sorted((each for each in recorded if each.begin.end > admitted.start), key=_start_and_id)
    if not in_stay:
        return _NOT_FOUND
    dated = [each for each in in_stay if not (each.doubt or each.may_predate) and each.begin.end != inf]
    # The most exact entry of the first arrest.
    first = [each for each in dated if each.begin.start <= dated[0].begin.end + _ONE_ARREST]
    time = min((each.begin for each in first), key=lambda span: span.end - span.start, default=None)
    if not (time and time.start > admitted.end):
        return Scope("undetermined", "an arrest is on the chart, but its dates do not show that it was in hospital")
    later = [each.begin.start for each in dated if each.begin.start > time.end + _ONE_ARREST]
    facts.set_index_event(time, until=min(later, default=inf))
    if facts["care_setting@before"].value == "emergency" or facts["arrest_location@event"].value == "other":
        return Scope("not-applicable", "the arrest was not on a ward or in intensive care")
    # Somebody who is alive afterwards has had their circulation restored.
    under_way = any(each.resource.status == "in-progress" and now < time.end + _ONE_ARREST for each in first)
    if facts["return_of_circulation@event"].value is False or under_way:
        return Scope("not-applicable", "circulation has not been restored")
    return Scope("in", event=Event("First arrest of the stay", time))


def _start_and_id(episode: Episode) -> tuple[float, str]:
    return episode.begin.start, episode.resource.source


def review(case: Case, estimate: Estimate) -> Estimate:
    if not case.at_bedside:
        return estimate
    if case.facts.moment.discharge:
        return declined(estimate, Reason(code="outcome-known"))
    # The wait counts from the return of circulation, and starts again with another arrest.
    resuscitation = 60 * float(case.facts["resuscitation_minutes@event"].value or 0)
    again = any(case.facts[f"{name}@3d"].value for name in ("cardiac_arrest", "cpr"))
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
    case.offer(action, unless_done_since=facts.index.end if facts.index else None)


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
