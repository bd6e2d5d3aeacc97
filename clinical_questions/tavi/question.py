"""Survival for a year after TAVI, and the findings that can still be changed."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from clinical_questions.assessment import Action, Finding
from clinical_questions.index_event import procedure_scope
from clinical_questions.phrases import capitalised, fact_text
from clinical_questions.question import Case, Question, Scope
from clinical_questions.rules import anticoagulation
from clinical_questions.tavi import conduction
from fhir_mapping.fact import Fact, start_of
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.times import HOUR
from models_onnx.estimate import Estimate

SCOPE_DAYS = 90

_PAPER = "Modifiable predictor in the MALAVI study"
_RAISED = {"crp": "Raised CRP", "wbc": "Raised white cells"}
_MODERATE_OR_WORSE = ("moderate", "moderate_to_severe", "severe")


class Check(NamedTuple):
    id: str
    name: str
    limit: str
    abnormal: dict[str, Callable[[Fact, Facts], bool | None]]
    """By fact. The check is present if any is abnormal, and absent if all are known not to be."""
    action: Action
    changes_with_tavi: bool = True


def _beyond(fact: Fact, abnormal: Callable[[float], bool]) -> bool | None:
    """A bound settles it if it lies wholly on one side, as "CRP <5" does."""
    sides = {abnormal(float(end)) for end in ([fact.value] if fact.value is not None else fact.bounds or ())}
    return sides.pop() if len(sides) == 1 else None


def _anaemic(hemoglobin: Fact, facts: Facts) -> bool | None:
    sex = facts["sex"].value
    sides = {
        _beyond(hemoglobin, limit.__gt__) for who, limit in (("male", 13.0), ("female", 12.0)) if sex in (who, None)
    }
    return sides.pop() if len(sides) == 1 else None


def _leaks(grade: Fact, facts: Facts) -> bool | None:
    return None if grade.value is None else grade.value in _MODERATE_OR_WORSE


def _option(order: str, label: str, why: str, source: str = _PAPER) -> Action:
    return Action(order=order, label=label, why=why, source=source)


CHECKS = (
    Check(
        "anaemia",
        "Anaemia",
        "haemoglobin under 13 g/dL in men and 12 in women",
        {"hemoglobin": _anaemic},
        _option("anaemia_evaluation", "Look for the cause of the anaemia", "Anaemia can be treated."),
    ),
    Check(
        "inflammation",
        "Raised CRP or white cells",
        "CRP over 10 mg/L, or white cells over 12",
        {
            "crp": lambda fact, _: _beyond(fact, lambda crp: crp > 10),
            "wbc": lambda fact, _: _beyond(fact, lambda count: count > 12),
        },
        _option(
            "infection_evaluation",
            "Look for infection",
            "The procedure alone can raise both; infection can be treated.",
        ),
    ),
    Check(
        "low-lvef",
        "Low LVEF",
        "under 50%",
        {"lvef": lambda fact, _: _beyond(fact, lambda lvef: lvef < 50)},
        _option("medication_review", "Review heart failure therapy", "A low LVEF can respond to medical therapy."),
        changes_with_tavi=False,
    ),
    Check(
        "mitral-regurgitation",
        "Mitral regurgitation",
        "moderate or worse",
        {"mitral_regurgitation": _leaks},
        _option("mitral_valve_review", "Have the heart team review the mitral valve", "It may persist after TAVI."),
        changes_with_tavi=False,
    ),
)
_LEAK = Check(
    "paravalvular-leak",
    "Paravalvular leak",
    "moderate or worse",
    {"paravalvular_leak": _leaks},
    _option("paravalvular_leak_review", "Have the heart team review the leak", "A leak is linked to lower survival."),
)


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
    if not case.planned:
        conduction.check(case, _in_index_stay(case))
        _check_kidneys(case)
        # Few reports separate a leak around the valve from one through it.
        newer = max(
            ("paravalvular_leak", "aortic_regurgitation"), key=lambda name: start_of(case.facts[f"{name}@after"])
        )
        _run(case, _LEAK._replace(abnormal={newer: _leaks}), only_after=True)
    for check in CHECKS:
        _run(case, check)
    if case.planned:
        _ask_for_frailty_tests(case, estimates)
    elif _in_index_stay(case):
        _consider_early_discharge(case, estimates)
    else:
        case.caveats.append(
            "One-year rates include the TAVI's own stay, so they are shown only while it is seen to last."
        )


def _run(case: Case, check: Check, only_after: bool = False) -> None:
    facts = case.facts
    verdicts = {}
    for name, abnormal in check.abnormal.items():
        key = f"{name}@30d" if check.changes_with_tavi else name
        # A recent abnormal value from before the TAVI stands until a newer one replaces it. A normal one does not.
        if only_after or (check.changes_with_tavi and not case.planned and not abnormal(facts[key], facts)):
            key = f"{name}@after"
        verdicts[key] = abnormal(facts[key], facts)
    values = case.stated(*verdicts)
    raised = next((key for key, verdict in verdicts.items() if verdict), None)
    if not raised:
        text = capitalised(values) if check.name.lower() in values.lower() else f"{check.name}: {values}"
        status: Literal["not-assessed", "absent"] = "not-assessed" if None in verdicts.values() else "absent"
        case.findings.append(Finding(check=check.id, status=status, text=f"{text}."))
        return
    name = _RAISED.get(FactKey.parse(raised).name, check.name)
    case.findings.append(
        Finding(
            check=check.id,
            status="present",
            text=f"{check.name} ({check.limit}): {values}.",
            brief=f"{name} ({fact_text(facts.catalog, raised, facts[raised])})",
            due_now=facts.moment.discharge,
        )
    )
    case.offer(check.action, unless_done_since=facts.index.end if facts.index else None)


def _check_kidneys(case: Case) -> None:
    facts = case.facts
    stage, latest = facts["kdigo_stage"], facts["creatinine@after"]
    values = case.stated("creatinine@baseline", "creatinine@peak")
    baseline = facts["creatinine@baseline"].value
    rose_later = baseline and latest.value and float(latest.value) >= 1.5 * float(baseline)
    if latest.source != facts["creatinine@peak"].source:
        values += f"; {case.stated('creatinine@after')}"
    if stage.value or rose_later:
        name = f"Kidney injury, KDIGO stage {stage.value}" if stage.value else "Creatinine up by half or more"
        text = f"{name}: {values}."
        due_now = _in_index_stay(case)
        case.findings.append(Finding(check="kidney-injury", status="present", text=text, brief=name, due_now=due_now))
        why = "Avoid nephrotoxic drugs and contrast, review fluids, and follow creatinine and urine output."
        action = _option("kidney_care_review", "Review kidney protection (KDIGO bundle)", why, f"KDIGO 2012; {_PAPER}")
        case.offer(action)
    elif stage.value is None or latest.value is None:
        text = f"Kidney injury: {fact_text(facts.catalog, 'kdigo_stage', stage) if stage.value is None else values}."
        case.findings.append(Finding(check="kidney-injury", status="not-assessed", text=text))
    elif not (latest.time and facts.index and latest.time.start >= facts.index.end + 48 * HOUR):
        text = f"Kidney injury: too early to tell, with no creatinine from 48 h after the TAVI; {values}."
        case.findings.append(Finding(check="kidney-injury", status="not-assessed", text=text))
        why = "A rise in creatinine can take 48 h to show."
        case.offer(_option("creatinine", "Repeat creatinine, 48 h or more after the TAVI", why, "KDIGO 2012"))
    else:
        text = f"Kidney injury (by creatinine; urine output is not read): {values}."
        case.findings.append(Finding(check="kidney-injury", status="absent", text=text))


def _ask_for_frailty_tests(case: Case, estimates: Sequence[Estimate]) -> None:
    missing = {FactKey.parse(key).name: key for estimate in estimates for key in estimate.missing}
    for name, label in (("chair_rise_seconds", "Time five chair rises"), ("mmse", "Test cognition (MMSE)")):
        if name in missing and case.facts[missing[name]].unmeasured:
            why = "It is part of the frailty score, which is taken before the TAVI."
            case.offer(_option(name, label, why, "Afilalo et al. 2017"))


def _consider_early_discharge(case: Case, estimates: Sequence[Estimate]) -> None:
    """Only a model fitted on the site's real patients can say low risk here, and only of death."""
    own = [estimate for estimate in estimates if estimate.evidence == "cohort"]
    low_risk = own and all(
        estimate.group == "low" and estimate.risks and "death" in estimate.risks[0].outcome for estimate in own
    )
    if low_risk and all(finding.status == "absent" for finding in case.findings):
        why = "This site's model gives a low risk and no check found anything. Fitness to go home is yours to judge."
        case.offer(
            _option("early_discharge_review", "Review for early discharge", why, "The MALAVI study's intended use")
        )


QUESTION = Question(
    id="tavi",
    title="TAVI",
    models=("eft",),
    replicas=("malavi-replica",),
    facts=(
        *("tavi", "aortic_stenosis", "sex", "kdigo_stage", "paravalvular_leak", "aortic_regurgitation"),
        *(name for check in CHECKS for name in check.abnormal),
        *conduction.FACTS,
    ),
    scope=scope,
    advise=advise,
    rules=anticoagulation.RULES,
    review=review,
    verdicts={"low": "likely to survive 1 year", "high": "high risk of death within 1 year"},
)
