"""Survival for a year after TAVI, and the findings that can still be changed."""

from collections.abc import Sequence

from msgspec.structs import replace

from clinical_questions.assessment import Action
from clinical_questions.index_event import procedure_scope
from clinical_questions.question import Case, Question, Scope
from clinical_questions.rules import anticoagulation
from clinical_questions.tavi import conduction, ecg, kidneys, risk_factors
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.times import HOUR
from models_onnx.estimate import Estimate

SCOPE_DAYS = 90


def scope(facts: Facts) -> Scope:
    return procedure_scope(facts, "tavi", "TAVI", SCOPE_DAYS, indication="aortic_stenosis")


def _in_index_stay(case: Case) -> bool:
    facts = case.facts
    stay = facts.stays.current()
    if not (stay and facts.index):
        return facts.moment.discharge and not case.planned
    # A transfer can close one encounter and open another.
    first = facts.stays.around(facts.index)
    return stay.episode.begin.start <= (first.episode.end.end + HOUR if first else facts.index.end)


def review(case: Case, estimate: Estimate) -> Estimate:
    """A one-year risk includes the stay itself, so it overstates that of somebody who has come through it."""
    if case.planned or _in_index_stay(case):
        return estimate
    return replace(estimate, risks=(), if_typical=(), rates_withheld=True)


def advise(case: Case, estimates: Sequence[Estimate]) -> None:
    if case.scope.status == "hidden":
        return
    if case.planned:
        risk_factors.check(case)
        _ask_for_frailty_tests(case, estimates)
        return
    in_index_stay = _in_index_stay(case)
    conduction.check(case, in_index_stay)
    kidneys.check(case, in_index_stay)
    risk_factors.check_leak(case)
    risk_factors.check(case)
    if in_index_stay:
        _consider_early_discharge(case, estimates)
    else:
        case.caveats.append(
            "One-year rates include the TAVI's own stay, so they are shown only while it is seen to last."
        )


def _ask_for_frailty_tests(case: Case, estimates: Sequence[Estimate]) -> None:
    missing = {FactKey.parse(key).name: key for estimate in estimates for key in estimate.missing}
    for name, label in (("chair_rise_seconds", "Time five chair rises"), ("mmse", "Test cognition (MMSE)")):
        if name in missing and case.facts[missing[name]].unmeasured:
            why = "It is part of the frailty score, which is taken before the TAVI."
            case.offer(Action(order=name, label=label, why=why, source="Afilalo et al. 2017"))


def _consider_early_discharge(case: Case, estimates: Sequence[Estimate]) -> None:
    """Only a model fitted on the site's real patients can say low risk here, and only of death."""
    own = [estimate for estimate in estimates if estimate.evidence == "cohort"]
    is_low_risk = bool(own) and all(map(_gives_low_risk_of_death, own))
    if is_low_risk and all(finding.status == "absent" for finding in case.findings):
        why = "This site's model gives a low risk and no check found anything. Fitness to go home is yours to judge."
        source = "The MALAVI study's intended use"
        case.offer(Action(order="early_discharge_review", label="Review for early discharge", why=why, source=source))


def _gives_low_risk_of_death(estimate: Estimate) -> bool:
    return estimate.group == "low" and bool(estimate.risks) and "death" in estimate.risks[0].outcome


QUESTION = Question(
    id="tavi",
    title="TAVI",
    models=("eft",),
    replicas=("malavi-replica",),
    facts=("tavi", "aortic_stenosis", "sex", "kdigo_stage", *risk_factors.FACTS, *ecg.FACTS),
    scope=scope,
    advise=advise,
    rules=anticoagulation.RULES,
    review=review,
    verdicts={"low": "likely to survive 1 year", "high": "high risk of death within 1 year"},
)
