"""Conduction after TAVI, by the ESC pacing guideline of 2021."""

from clinical_questions.assessment import Action, Finding
from clinical_questions.phrases import capitalised, listed
from clinical_questions.question import Case
from fhir_mapping.fact import Fact, start_of
from fhir_mapping.readers.observations import series
from fhir_mapping.timeline import Window
from fhir_mapping.times import HOUR

STABLE_AFTER = 48 * HOUR
LONGER_BY_MS = 20
LBBB_LIMITS_MS = {"qrs_duration": 150, "pr_interval": 240}
ABNORMAL_FROM_MS = {"qrs_duration": 120, "pr_interval": 200}
"""Ours, as the guideline does not define an earlier abnormality: the usual limits of a wide QRS and a long PR."""

_SOURCE = "ESC pacing guideline 2021"
_INTERVALS = {"qrs_duration": "QRS", "pr_interval": "PR"}
_BRANCHES = {"lbbb": "left bundle branch block", "rbbb": "right bundle branch block"}
_BLOCKS = {
    "high_degree_av_block": "high-degree AV block",
    "alternating_bundle_branch_block": "alternating bundle branch block",
}
# Alternating block has no code, so no list can rule it out; it also shows as both branches.
_CODED = (*_BRANCHES, "high_degree_av_block")
_PACED = ("pacemaker_present", "crt_present")

FACTS = (*_INTERVALS, *_BRANCHES, *_BLOCKS, *_PACED, "cardiac_rhythm", "persistent_or_permanent_af")


def check(case: Case, in_index_stay: bool) -> None:
    facts = case.facts
    if any(facts[name].value for name in _PACED):
        case.findings.append(Finding(check="conduction", status="absent", text="Conduction: a pacemaker is in place."))
        return
    intervals = [name for name in _INTERVALS if name != "pr_interval" or not _has_no_pr(case)]
    values = case.stated(*(f"{name}@{when}" for name in intervals for when in ("baseline", "after")))
    growth = {name: _growth(facts[f"{name}@baseline"], facts[f"{name}@after"]) for name in intervals}
    # A block whose date is unclear may be new.
    new = [name for name in _BRANCHES if facts[f"{name}@after"].value and not facts[f"{name}@baseline"].value]
    changes = [
        f"{'new' if facts[f'{name}@baseline'].value is False else 'possibly new'} {_BRANCHES[name]}" for name in new
    ]
    changes += [f"{_INTERVALS[name]} longer by {ms:g} ms" for name, ms in growth.items() if ms and ms > LONGER_BY_MS]
    for name, limit in LBBB_LIMITS_MS.items():
        if name in growth and growth[name] is None and float(ms := facts[f"{name}@after"].value or 0) > limit:
            changes.append(f"{_INTERVALS[name]} of {ms:g} ms with no earlier ECG to compare")
    rhythm = facts["cardiac_rhythm@after"]
    strange_rhythm = rhythm.source and rhythm.value not in ("sinus", "af", "flutter")

    def found(parts: list[str], meaning: str, due_now: bool) -> None:
        text = f"{capitalised(listed(parts))}: {meaning}. {values}."
        case.findings.append(Finding(check="conduction", status="present", text=text, brief=parts[0], due_now=due_now))

    if blocks := _blocks(case, new, intervals):
        when = "before discharge" if in_index_stay else "without delay"
        found(blocks, f"this calls for a pacing review {when}", due_now=True)
        why = f"After TAVI: {listed(blocks)}."
        case.offer(Action(order="pacing_review", label=f"Pacing review {when}", why=why, source=_SOURCE, due_now=True))
    elif changes and not _stable(case, intervals):
        found(changes, "stability over 48 h is not yet shown", due_now=True)
        why = "Conduction has changed, and has not been seen to be stable for 48 h."
        case.offer(
            Action(order="electrocardiogram", label="Repeat the ECG, and keep monitoring", why=why, source=_SOURCE)
        )
    elif changes:
        row = _monitoring_row(case, new, growth)
        found(changes, row or "it meets none of the guideline's rows for further tests", due_now=bool(row))
        label = "Ambulatory ECG for 7 to 30 days, or an electrophysiology study"
        monitoring = Action(order="ambulatory_ecg", label=label, why=f"After TAVI: {row}.", source=_SOURCE)
        follow_up = Action(
            order="electrocardiogram", label="ECG at follow-up", why="Conduction has changed.", source=_SOURCE
        )
        case.offer(monitoring if row else follow_up, unless_done_since=facts.index.end if facts.index and row else None)
    elif None in growth.values() or strange_rhythm or any(facts[f"{name}@after"].value is None for name in _CODED):
        lists = "" if None in growth.values() else "the diagnoses or the rhythm do not rule out a block; "
        text = f"Conduction (a missing ECG is not a normal one): {lists}{values}."
        case.findings.append(Finding(check="conduction", status="not-assessed", text=text))
        if facts["qrs_duration@after"].unmeasured:
            why = "No ECG intervals from after the TAVI were found in the records read."
            action = Action(order="electrocardiogram", label="Record an ECG", why=why, source=_SOURCE)
            case.offer(action, unless_done_since=facts.index.end if facts.index else None)
    else:
        case.findings.append(
            Finding(check="conduction", status="absent", text=f"Conduction has not changed: {values}.")
        )


def _has_no_pr(case: Case) -> bool:
    facts = case.facts
    in_af = facts["cardiac_rhythm@after"].value in ("af", "flutter") or facts["persistent_or_permanent_af"].value
    return bool(in_af) and facts["pr_interval@after"].value is None


def _growth(before: Fact, after: Fact) -> float | None:
    return None if before.value is None or after.value is None else round(float(after.value) - float(before.value), 6)


def _blocks(case: Case, new: list[str], intervals: list[str]) -> list[str]:
    """Those that call for a pacing review. A passing one counts."""
    facts = case.facts
    blocks = [text for name, text in _BLOCKS.items() if facts[f"{name}@after"].value]
    if new and all(facts[f"{name}@after"].value for name in _BRANCHES) and not facts["rbbb@baseline"].value:
        blocks.append("both left and right bundle branch block")
    if facts["rbbb@baseline"].value or (facts["rbbb@after"].value and facts["rbbb@baseline"].value is None):
        most = [
            _growth(facts[f"{name}@baseline"], facts[f"{name}@{when}"])
            for name in intervals
            for when in ("peak", "after")
        ]
        if "lbbb" in new or any(ms and ms > 0 for ms in most):
            blocks.append("earlier right bundle branch block with a further change")
    return blocks


def _stable(case: Case, intervals: list[str]) -> bool:
    """There is an ECG from 48 h on, and it is no longer than those of the 48 h before it."""
    facts, index = case.facts, case.facts.index
    latest = facts["qrs_duration@after"]
    if not (index and latest.value and latest.time and latest.time.start >= index.end + STABLE_AFTER):
        return False
    for name in intervals:
        *earlier, last = series(facts.records, name, Window(facts.moment.time, index.end)) or [latest]
        lately = [each for each in earlier if start_of(each) >= start_of(last) - STABLE_AFTER] or earlier[-1:]
        if any((_growth(each, last) or 0) > LONGER_BY_MS for each in lately):
            return False
    return True


def _monitoring_row(case: Case, new: list[str], growth: dict[str, float | None]) -> str:
    facts = case.facts
    if "lbbb" in new and any(float(facts[f"{name}@after"].value or 0) > ms for name, ms in LBBB_LIMITS_MS.items()):
        return "with a new left bundle branch block and QRS over 150 ms or PR over 240 ms, tests should be considered"
    was_slow = any(float(facts[f"{name}@baseline"].value or 0) >= ms for name, ms in ABNORMAL_FROM_MS.items())
    was_abnormal = was_slow or any(facts[f"{name}@baseline"].value for name in _BRANCHES)
    if was_abnormal and any(ms and ms > LONGER_BY_MS for ms in growth.values()):
        return "with lengthening on top of an earlier conduction abnormality, tests may be considered"
    return ""
