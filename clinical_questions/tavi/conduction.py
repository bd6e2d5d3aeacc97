"""What to do about conduction after TAVI, by the ESC pacing guideline of 2021."""

from clinical_questions.assessment import Action, Finding
from clinical_questions.phrases import capitalised, listed
from clinical_questions.question import Case
from clinical_questions.tavi import ecg
from fhir_mapping.fact_key import FactKey

_SOURCE = "ESC pacing guideline 2021"


def check(case: Case, in_index_stay: bool) -> None:
    facts = case.facts
    if ecg.has_pacemaker(facts):
        case.findings.append(Finding(check="conduction", status="absent", text="Conduction: a pacemaker is in place."))
        return
    comparison = ecg.compare_with_baseline(facts)
    intervals = [FactKey(name, when) for name in comparison.lengthening for when in ("baseline", "after")]
    values = case.stated(*map(str, intervals))
    changes = ecg.conduction_changes(facts, comparison)
    blocks = ecg.blocks_for_pacing_review(facts, comparison)

    if blocks:
        _ask_for_pacing_review(case, blocks, values, in_index_stay)
    elif changes and not ecg.is_stable(facts, comparison):
        _keep_monitoring(case, changes, values)
    elif changes:
        _follow_up_stable_change(case, changes, values, ecg.reason_for_further_tests(facts, comparison))
    elif not comparison.is_complete:
        _not_assessed(case, values)
    elif not ecg.block_is_ruled_out(facts):
        _not_assessed(case, f"the diagnoses or the rhythm do not rule out a block; {values}")
    else:
        text = f"Conduction has not changed: {values}."
        case.findings.append(Finding(check="conduction", status="absent", text=text))


def _ask_for_pacing_review(case: Case, blocks: list[str], values: str, in_index_stay: bool) -> None:
    when = "before discharge" if in_index_stay else "without delay"
    case.findings.append(_finding(blocks, f"this calls for a pacing review {when}", values, due_now=True))
    why = f"After TAVI: {listed(blocks)}."
    case.offer(Action(order="pacing_review", label=f"Pacing review {when}", why=why, source=_SOURCE, due_now=True))


def _keep_monitoring(case: Case, changes: list[str], values: str) -> None:
    case.findings.append(_finding(changes, "stability over 48 h is not yet shown", values, due_now=True))
    why = "Conduction has changed, and has not been seen to be stable for 48 h."
    case.offer(_ecg_action("Repeat the ECG, and keep monitoring", why))


def _follow_up_stable_change(case: Case, changes: list[str], values: str, reason_for_tests: str) -> None:
    if reason_for_tests:
        case.findings.append(_finding(changes, reason_for_tests, values, due_now=True))
        label = "Ambulatory ECG for 7 to 30 days, or an electrophysiology study"
        tests = Action(order="ambulatory_ecg", label=label, why=f"After TAVI: {reason_for_tests}.", source=_SOURCE)
        case.offer(tests, unless_done_since=case.index_end)
    else:
        meaning = "it meets none of the guideline's rows for further tests"
        case.findings.append(_finding(changes, meaning, values, due_now=False))
        case.offer(_ecg_action("ECG at follow-up", "Conduction has changed."))


def _not_assessed(case: Case, detail: str) -> None:
    text = f"Conduction (a missing ECG is not a normal one): {detail}."
    case.findings.append(Finding(check="conduction", status="not-assessed", text=text))
    if case.facts["qrs_duration@after"].unmeasured:
        why = "No ECG intervals from after the TAVI were found in the records read."
        case.offer(_ecg_action("Record an ECG", why), unless_done_since=case.index_end)


def _finding(abnormalities: list[str], meaning: str, values: str, due_now: bool) -> Finding:
    text = f"{capitalised(listed(abnormalities))}: {meaning}. {values}."
    return Finding(check="conduction", status="present", text=text, brief=abnormalities[0], due_now=due_now)


def _ecg_action(label: str, why: str) -> Action:
    return Action(order="electrocardiogram", label=label, why=why, source=_SOURCE)
