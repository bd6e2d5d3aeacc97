"""What has changed in the ECG since the TAVI, in the terms of the ESC pacing guideline of 2021."""

from typing import NamedTuple

from fhir_mapping.fact import Fact, start_of
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.observations import series
from fhir_mapping.timeline import Window
from fhir_mapping.times import HOUR

STABLE_AFTER = 48 * HOUR
LONGER_BY_MS = 20
LBBB_LIMITS_MS = {"qrs_duration": 150, "pr_interval": 240}
ABNORMAL_FROM_MS = {"qrs_duration": 120, "pr_interval": 200}
"""Ours, as the guideline does not define an earlier abnormality: the usual limits of a wide QRS and a long PR."""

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


class EcgComparison(NamedTuple):
    """The latest ECG since the TAVI against the last one before it."""

    lengthening: dict[str, float | None]
    """In ms, for QRS and, if the patient has one, PR. None if either ECG lacks it."""
    new_branch_blocks: list[str]
    """A block whose date is unclear may be new, and so is among them."""

    @property
    def is_complete(self) -> bool:
        return None not in self.lengthening.values()


def has_pacemaker(facts: Facts) -> bool:
    return any(facts[name].value for name in _PACED)


def compare_with_baseline(facts: Facts) -> EcgComparison:
    intervals = ["qrs_duration"] if _has_no_pr(facts) else list(_INTERVALS)
    return EcgComparison(
        {name: _lengthening(facts.at(name, "baseline"), facts.at(name, "after")) for name in intervals},
        [name for name in _BRANCHES if facts.at(name, "after").value and not facts.at(name, "baseline").value],
    )


def blocks_for_pacing_review(facts: Facts, comparison: EcgComparison) -> list[str]:
    """A passing block counts."""
    blocks = [text for name, text in _BLOCKS.items() if facts.at(name, "after").value]
    if _both_branches_newly_blocked(facts, comparison):
        blocks.append("both left and right bundle branch block")
    if _may_have_had_rbbb(facts) and _has_any_further_change(facts, comparison):
        blocks.append("earlier right bundle branch block with a further change")
    return blocks


def conduction_changes(facts: Facts, comparison: EcgComparison) -> list[str]:
    """A new bundle branch block, an interval over 20 ms longer, or a very long one with nothing to compare it to."""
    changes = []
    for name in comparison.new_branch_blocks:
        is_surely_new = facts.at(name, "baseline").value is False
        changes.append(f"{'new' if is_surely_new else 'possibly new'} {_BRANCHES[name]}")
    for name, ms in comparison.lengthening.items():
        if _is_marked(ms):
            changes.append(f"{_INTERVALS[name]} longer by {ms:g} ms")
    for name, ms in comparison.lengthening.items():
        latest = _ms(facts.at(name, "after"))
        if ms is None and latest > LBBB_LIMITS_MS[name]:
            changes.append(f"{_INTERVALS[name]} of {latest:g} ms with no earlier ECG to compare")
    return changes


def is_stable(facts: Facts, comparison: EcgComparison) -> bool:
    """There is an ECG from 48 h on, and it is no longer than those of the 48 h before it."""
    latest, tavi = facts["qrs_duration@after"], facts.index
    if not (tavi and latest.value and latest.time):
        return False
    if latest.time.start < tavi.end + STABLE_AFTER:
        return False
    since_tavi = Window(facts.moment.time, tavi.end)
    return not any(_is_still_lengthening(series(facts.records, name, since_tavi)) for name in comparison.lengthening)


def reason_for_further_tests(facts: Facts, comparison: EcgComparison) -> str:
    """The guideline's row for an ambulatory ECG or an electrophysiology study. Empty if none is met."""
    has_new_lbbb = "lbbb" in comparison.new_branch_blocks
    if has_new_lbbb and any(_ms(facts.at(name, "after")) > limit for name, limit in LBBB_LIMITS_MS.items()):
        return "with a new left bundle branch block and QRS over 150 ms or PR over 240 ms, tests should be considered"
    if _was_abnormal_before(facts) and any(map(_is_marked, comparison.lengthening.values())):
        return "with lengthening on top of an earlier conduction abnormality, tests may be considered"
    return ""


def block_is_ruled_out(facts: Facts) -> bool:
    """The diagnoses were all read, and no rhythm is on record that could be a block."""
    rhythm = facts["cardiac_rhythm@after"]
    if rhythm.source and rhythm.value not in ("sinus", "af", "flutter"):
        return False
    return all(facts.at(name, "after").value is not None for name in _CODED)


def _has_no_pr(facts: Facts) -> bool:
    in_af = facts["cardiac_rhythm@after"].value in ("af", "flutter") or facts["persistent_or_permanent_af"].value
    return bool(in_af) and facts["pr_interval@after"].value is None


def _both_branches_newly_blocked(facts: Facts, comparison: EcgComparison) -> bool:
    """An earlier right bundle branch block has a rule of its own."""
    if not comparison.new_branch_blocks:
        return False
    return all(facts.at(name, "after").value for name in _BRANCHES) and not facts["rbbb@baseline"].value


def _may_have_had_rbbb(facts: Facts) -> bool:
    before = facts["rbbb@baseline"].value
    return bool(facts["rbbb@after"].value if before is None else before)


def _has_any_further_change(facts: Facts, comparison: EcgComparison) -> bool:
    """Any lengthening counts here, however small, and even if it has passed."""
    lengthenings = [
        _lengthening(facts.at(name, "baseline"), facts.at(name, when))
        for name in comparison.lengthening
        for when in ("peak", "after")
    ]
    return "lbbb" in comparison.new_branch_blocks or any(ms is not None and ms > 0 for ms in lengthenings)


def _is_still_lengthening(results: list[Fact]) -> bool:
    """The last result against those of the 48 h before it or, if there are none, against the one before it."""
    if not results:
        return False
    *earlier, last = results
    recent = [result for result in earlier if start_of(result) >= start_of(last) - STABLE_AFTER]
    return any(_is_marked(_lengthening(result, last)) for result in recent or earlier[-1:])


def _was_abnormal_before(facts: Facts) -> bool:
    if any(_ms(facts.at(name, "baseline")) >= limit for name, limit in ABNORMAL_FROM_MS.items()):
        return True
    return any(facts.at(name, "baseline").value for name in _BRANCHES)


def _lengthening(before: Fact, after: Fact) -> float | None:
    if before.value is None or after.value is None:
        return None
    return round(float(after.value) - float(before.value), 6)


def _is_marked(lengthening: float | None) -> bool:
    return lengthening is not None and lengthening > LONGER_BY_MS


def _ms(interval: Fact) -> float:
    """A missing interval reaches no limit."""
    return float(interval.value or 0)
