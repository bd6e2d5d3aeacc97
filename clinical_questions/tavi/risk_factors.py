"""Findings around a TAVI that predict death and can still be changed."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from clinical_questions.assessment import Action, Finding
from clinical_questions.phrases import capitalised, fact_text
from clinical_questions.question import Case
from clinical_questions.rules.clauses import Truth
from fhir_mapping.fact import Fact, start_of
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts

MALAVI = "Modifiable predictor in the MALAVI study"
_RAISED = {"crp": "Raised CRP", "wbc": "Raised white cells"}
_ANAEMIA_BELOW = {"male": 13.0, "female": 12.0}
_MODERATE_OR_WORSE = ("moderate", "moderate_to_severe", "severe")


class RiskFactor(NamedTuple):
    id: str
    name: str
    limit: str
    abnormal: dict[str, Callable[[Fact, Facts], Truth]]
    """By fact. It is present if any is abnormal, and absent if all are known not to be."""
    action: Action
    changes_with_tavi: bool = True


def _beyond(fact: Fact, abnormal: Callable[[float], bool]) -> Truth:
    """A bound settles it if it lies wholly on one side, as "CRP <5" does."""
    ends = fact.bounds if fact.value is None else (fact.value,)
    return _if_all_agree({abnormal(float(end)) for end in ends or ()})


def _anaemic(hemoglobin: Fact, facts: Facts) -> Truth:
    """With the sex not known, it must be the same by both limits."""
    sex = facts["sex"].value
    limits = [limit for applies_to, limit in _ANAEMIA_BELOW.items() if sex in (applies_to, None)]
    return _if_all_agree({_is_below(hemoglobin, limit) for limit in limits})


def _is_below(fact: Fact, limit: float) -> Truth:
    return _beyond(fact, lambda value: value < limit)


def _is_above(fact: Fact, limit: float) -> Truth:
    return _beyond(fact, lambda value: value > limit)


def _if_all_agree(answers: set[Truth]) -> Truth:
    return answers.pop() if len(answers) == 1 else None


def _leaks(grade: Fact, facts: Facts) -> Truth:
    return None if grade.value is None else grade.value in _MODERATE_OR_WORSE


def _option(order: str, label: str, why: str) -> Action:
    return Action(order=order, label=label, why=why, source=MALAVI)


_RISK_FACTORS = (
    RiskFactor(
        "anaemia",
        "Anaemia",
        "haemoglobin under 13 g/dL in men and 12 in women",
        {"hemoglobin": _anaemic},
        _option("anaemia_evaluation", "Look for the cause of the anaemia", "Anaemia can be treated."),
    ),
    RiskFactor(
        "inflammation",
        "Raised CRP or white cells",
        "CRP over 10 mg/L, or white cells over 12",
        {
            "crp": lambda fact, _: _is_above(fact, 10),
            "wbc": lambda fact, _: _is_above(fact, 12),
        },
        _option(
            "infection_evaluation",
            "Look for infection",
            "The procedure alone can raise both; infection can be treated.",
        ),
    ),
    RiskFactor(
        "low-lvef",
        "Low LVEF",
        "under 50%",
        {"lvef": lambda fact, _: _is_below(fact, 50)},
        _option("medication_review", "Review heart failure therapy", "A low LVEF can respond to medical therapy."),
        changes_with_tavi=False,
    ),
    RiskFactor(
        "mitral-regurgitation",
        "Mitral regurgitation",
        "moderate or worse",
        {"mitral_regurgitation": _leaks},
        _option("mitral_valve_review", "Have the heart team review the mitral valve", "It may persist after TAVI."),
        changes_with_tavi=False,
    ),
)
_LEAK = RiskFactor(
    "paravalvular-leak",
    "Paravalvular leak",
    "moderate or worse",
    {"paravalvular_leak": _leaks},
    _option("paravalvular_leak_review", "Have the heart team review the leak", "A leak is linked to lower survival."),
)

FACTS = ("paravalvular_leak", "aortic_regurgitation", *(name for factor in _RISK_FACTORS for name in factor.abnormal))


def check_leak(case: Case) -> None:
    """Few reports separate a leak around the valve from one through it, so the newer of the two counts."""
    newer = max(("paravalvular_leak@after", "aortic_regurgitation@after"), key=lambda key: start_of(case.facts[key]))
    _report(case, _LEAK, {newer: _leaks(case.facts[newer], case.facts)})


def check(case: Case) -> None:
    for factor in _RISK_FACTORS:
        is_abnormal = {}
        for name, abnormal in factor.abnormal.items():
            key = _result_that_counts(case, factor, name)
            is_abnormal[key] = abnormal(case.facts[key], case.facts)
        _report(case, factor, is_abnormal)


def _result_that_counts(case: Case, factor: RiskFactor, name: str) -> str:
    """A recent abnormal value from before the TAVI stands until a newer one replaces it. A normal one does not."""
    if not factor.changes_with_tavi:
        return name
    recent = str(FactKey(name, "30d"))
    if case.planned or factor.abnormal[name](case.facts[recent], case.facts):
        return recent
    return str(FactKey(name, "after"))


def _report(case: Case, factor: RiskFactor, is_abnormal: dict[str, Truth]) -> None:
    facts = case.facts
    values = case.stated(*is_abnormal)
    key = next((key for key, abnormal in is_abnormal.items() if abnormal), None)
    if key is None:
        text = capitalised(values) if factor.name.lower() in values.lower() else f"{factor.name}: {values}"
        status: Literal["not-assessed", "absent"] = "not-assessed" if None in is_abnormal.values() else "absent"
        case.findings.append(Finding(check=factor.id, status=status, text=f"{text}."))
        return
    name = _RAISED.get(FactKey.parse(key).name, factor.name)
    case.findings.append(
        Finding(
            check=factor.id,
            status="present",
            text=f"{factor.name} ({factor.limit}): {values}.",
            brief=f"{name} ({fact_text(facts.catalog, key, facts[key])})",
            due_now=facts.moment.discharge,
        )
    )
    case.offer(factor.action, unless_done_since=case.index_end)
