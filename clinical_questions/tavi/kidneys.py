"""Kidney injury after TAVI, by creatinine."""

from clinical_questions.assessment import Action, Finding
from clinical_questions.phrases import fact_text
from clinical_questions.question import Case
from clinical_questions.tavi.risk_factors import MALAVI
from fhir_mapping.mapper import Facts
from fhir_mapping.times import HOUR

_SOURCE = "KDIGO 2012"
_RISE_SHOWS_BY = 48 * HOUR


def check(case: Case, in_index_stay: bool) -> None:
    facts = case.facts
    stage, latest = facts["kdigo_stage"], facts["creatinine@after"]
    values = case.stated("creatinine@baseline", "creatinine@peak")
    if latest.source != facts["creatinine@peak"].source:
        values += f"; {case.stated('creatinine@after')}"

    if stage.value:
        _injury(case, f"Kidney injury, KDIGO stage {stage.value}", values, due_now=in_index_stay)
    elif _is_up_by_half(facts):
        _injury(case, "Creatinine up by half or more", values, due_now=in_index_stay)
    elif stage.value is None:
        _not_assessed(case, fact_text(facts.catalog, "kdigo_stage", stage))
    elif latest.value is None:
        _not_assessed(case, values)
    elif not _was_measured_late_enough(facts):
        _not_assessed(case, f"too early to tell, with no creatinine from 48 h after the TAVI; {values}")
        label, why = "Repeat creatinine, 48 h or more after the TAVI", "A rise in creatinine can take 48 h to show."
        case.offer(Action(order="creatinine", label=label, why=why, source=_SOURCE))
    else:
        text = f"Kidney injury (by creatinine; urine output is not read): {values}."
        case.findings.append(Finding(check="kidney-injury", status="absent", text=text))


def _is_up_by_half(facts: Facts) -> bool:
    """Also when the rise came too late to be staged."""
    baseline, latest = facts["creatinine@baseline"].value, facts["creatinine@after"].value
    return bool(baseline and latest and float(latest) >= 1.5 * float(baseline))


def _was_measured_late_enough(facts: Facts) -> bool:
    measured, tavi = facts["creatinine@after"].time, facts.index
    return bool(measured and tavi and measured.start >= tavi.end + _RISE_SHOWS_BY)


def _injury(case: Case, name: str, values: str, due_now: bool) -> None:
    text = f"{name}: {values}."
    case.findings.append(Finding(check="kidney-injury", status="present", text=text, brief=name, due_now=due_now))
    label = "Review kidney protection (KDIGO bundle)"
    why = "Avoid nephrotoxic drugs and contrast, review fluids, and follow creatinine and urine output."
    case.offer(Action(order="kidney_care_review", label=label, why=why, source=f"{_SOURCE}; {MALAVI}"))


def _not_assessed(case: Case, detail: str) -> None:
    case.findings.append(Finding(check="kidney-injury", status="not-assessed", text=f"Kidney injury: {detail}."))
