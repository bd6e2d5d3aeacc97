"""Whether a model is fit to use, by fixed rules that the report states."""

from collections.abc import Iterator, Sequence
from typing import Literal

from models_onnx.manifest import Interval
from training.evaluation.figures_as_text import interval_text
from training.evaluation.performance import Accuracy, Figures, Rejection
from training.evaluation.subgroups import Subgroup

Level = Literal["pass", "caution", "fail"]

WEAK_AUC = 0.7
SUSPICIOUS_AUC = 0.97
_BACKWARDS_AUC = 0.4
EVENTS_TO_VALIDATE = 100
_MOST_UNPREDICTED = 0.5
_SLOPE_TOLERANCE = (0.8, 1.25)
_LEVEL_TOLERANCE = (0.8, 1.25)
_HEADLINES: dict[Level, str] = {
    "fail": "Not fit to use",
    "caution": "Not ready: the reservations below need an answer first",
    "pass": "Fit for a supervised trial in patients like these",
}


class FitnessCheck(Figures, kw_only=True):
    question: str
    level: Level
    finding: str


class ModelVerdict(Figures, kw_only=True):
    level: Level
    headline: str
    checks: list[FitnessCheck]


class SampleSize(Figures, kw_only=True):
    patients: int
    events: int
    parameters: int
    """Of all the candidates, whether or not they were selected."""
    patients_needed: int | None


def could_be_chance(auc: Interval) -> bool:
    return (auc.low or 0) <= 0.5


def judge(
    result: Accuracy,
    groups: Sequence[Subgroup],
    size: SampleSize | None = None,
    reject: Rejection | None = None,
    simulated: bool = False,
) -> ModelVerdict:
    checks = [discrimination(result.auc), _calibration(result), *_comparisons(result), *_fairness(result, groups)]
    if size:
        checks.append(_size(size, result))
    if reject:
        checks.append(_reject_option(reject))
    if simulated:
        finding = "No. They are simulated: this checks the method, and is no evidence about patients."
        checks.insert(0, FitnessCheck(question="Are the patients real?", level="fail", finding=finding))
    return summed_up(checks)


def summed_up(checks: list[FitnessCheck]) -> ModelVerdict:
    level: Level = next((level for level in _HEADLINES if any(check.level == level for check in checks)), "fail")
    return ModelVerdict(level=level, headline=_HEADLINES[level], checks=checks)


def discrimination(auc: Interval) -> FitnessCheck:
    level: Level
    if auc.value >= SUSPICIOUS_AUC:
        level, word = "caution", "Suspiciously well, so look for columns that together give the outcome away"
    elif could_be_chance(auc):
        level, word = "fail", "No better than chance"
    elif auc.value < WEAK_AUC:
        level, word = "caution", f"Only weakly (under {WEAK_AUC})"
    else:
        level, word = "pass", "Yes"
    finding = f"{word}: AUC {interval_text(auc)}, where 0.5 is a coin toss and 1 is perfect."
    return FitnessCheck(question="Does it tell patients apart?", level=level, finding=finding)


def _is_off(interval: Interval, tolerance: tuple[float, float]) -> bool:
    """By enough to matter, and by more than chance."""
    return not (tolerance[0] <= interval.value <= tolerance[1] or (interval.low or 0) <= 1 <= (interval.high or 0))


def _calibration(result: Accuracy) -> FitnessCheck:
    slope, ratio = result.calibration_slope, result.observed_to_expected
    faults = []
    if _is_off(slope, _SLOPE_TOLERANCE):
        faults.append("too extreme" if slope.value < 1 else "too timid")
    if _is_off(ratio, _LEVEL_TOLERANCE):
        faults.append("too high" if ratio.value < 1 else "too low")
    word = f"No, they are {' and '.join(faults)}" if faults else "No clear error"
    finding = f"{word}: observed / expected {interval_text(ratio)}, slope {interval_text(slope)}. Both should be 1."
    return FitnessCheck(question="Are its percentages right?", level="caution" if faults else "pass", finding=finding)


def _comparisons(result: Accuracy) -> Iterator[FitnessCheck]:
    for name, difference in result.against.items():
        level: Level
        if difference.p_value >= 0.05:
            level, word = "caution", "Not shown"
        elif difference.auc.value <= 0:
            level, word = "fail", "No, it is worse"
        elif result.auc.value - difference.auc.value < _BACKWARDS_AUC:
            level, word = "caution", "That score runs backwards here, so check which value is the event"
        else:
            level, word = "pass", "Yes"
        finding = f"{word}: the difference in AUC is {interval_text(difference.auc, '+.3f')}."
        yield FitnessCheck(question=f"Is it better than {name}?", level=level, finding=finding)


def _fairness(result: Accuracy, groups: Sequence[Subgroup]) -> Iterator[FitnessCheck]:
    faults = []
    for group in groups:
        if group.auc and (group.auc.high or 1) < (result.auc.low or 0):
            faults.append(f"{group.name} (lower AUC)")
        elif (ratio := group.observed_to_expected) and _is_off(ratio, _LEVEL_TOLERANCE):
            faults.append(f"{group.name} (risk too {'low' if ratio.value > 1 else 'high'})")
    if groups:
        listed = "; ".join(faults[:3])
        if len(faults) > 3:
            listed += f"; and {len(faults) - 3} more"
        finding = f"Not for {listed}." if faults else f"None of {len(groups)} groups is clearly worse served."
        yield FitnessCheck(
            question="Does it hold in subgroups?", level="caution" if faults else "pass", finding=finding
        )


def _size(size: SampleSize, result: Accuracy) -> FitnessCheck:
    needed = size.patients_needed
    to_fit = f"{size.parameters} candidate terms need about {needed:,} patients" if needed else "No signal was found"
    rarer = min(result.events, result.patients - result.events)
    enough = needed is not None and size.patients >= needed and rarer >= EVENTS_TO_VALIDATE
    finding = (
        f"{'Yes' if enough else 'No'}. {to_fit}; there were {size.patients:,}. "
        f"Judging it needs {EVENTS_TO_VALIDATE} with the rarer outcome; there were {rarer:,}."
    )
    return FitnessCheck(question="Was the sample large enough?", level="pass" if enough else "caution", finding=finding)


def _reject_option(reject: Rejection) -> FitnessCheck:
    cut = reject.cut_offs
    findings, met = [], []
    for side, edge, seen, target in (
        ("NPV", cut.low, reject.npv, cut.target_npv),
        ("PPV", cut.high, reject.ppv, cut.target_ppv),
    ):
        if edge is None:
            findings.append(f"no cut-off secures the {side} target of {target:.0%}")
        else:
            met.append(seen is not None and seen.value >= target)
            achieved = f"{seen.value:.1%}" if seen else "untested"
            findings.append(f"{side} {achieved} against a target of {target:.0%}")
    if met:
        findings.append(f"{reject.unpredicted:.0%} get no comment")
    level: Level
    if not (met and all(met)):
        level, word = "caution", "No"
    elif reject.unpredicted > _MOST_UNPREDICTED:
        level, word = "caution", "Only by declining most patients"
    else:
        level, word = "pass", "Yes" if len(met) == 2 else "On one side"
    finding = f"{word}: {'; '.join(findings)}."
    return FitnessCheck(question="Do its cut-offs meet their targets?", level=level, finding=finding)
