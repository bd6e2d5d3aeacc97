"""How the estimates on record turned out: overall, over time and by subgroup."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.ticker import MaxNLocator

from fhir_mapping.fact_key import FactKey
from fhir_mapping.times import DAY
from heartcard.monitoring.outcomes import EVENT, NONE, Ending, Outcomes
from heartcard.monitoring.small_counts import Block, Cells, Finding
from heartcard.monitoring.usage import ModelUse, Scored, Usage
from models_onnx.manifest import CutOffs, Manifest
from training.arrays import Flags, Floats
from training.cohort.sample import Outcome, Status
from training.evaluation import metrics
from training.evaluation import performance as evaluation
from training.evaluation.figures_as_text import NOTHING, interval_text
from training.evaluation.performance import FEWEST_TO_JUDGE, Subgroup
from training.evaluation.verdict import EVENTS_TO_VALIDATE, Level, could_be_chance, discrimination, judge
from training.reports import figures
from training.workflows.site_table import EDGE, floor_of, middle_of

# Ours. Whoever is first assessed long after an index event has already come through part of the horizon.
LATEST_START_DAYS = 30

_SIDES = ("low", "high")
_HEADER = ["Patients", "Observed", "Expected", "Observed / expected", "AUC"]


class Target(NamedTuple):
    outcome: str
    label: str
    horizon: int | None
    by_points: bool = False
    """The model ranks patients, and gives no rate."""
    floor: float = EDGE
    """What a published 0% counts as."""
    cut_offs: CutOffs | None = None


class Judged(NamedTuple):
    patients: list[Scored]
    scores: Floats
    outcome: Outcome
    ranges: int
    left_out: Counter[str]


def targets(manifest: Manifest | None, use: ModelUse, of_question: str, points_horizon: int) -> list[Target]:
    """From the record, so that a model that has since been replaced is judged too."""
    known = {}
    for at, each in enumerate(manifest.outputs if manifest else ()):
        cut = manifest.cut_offs if manifest and manifest.cut_offs and manifest.cut_offs.output == at else None
        target = Target(each.outcome, each.label, each.horizon_days, floor=floor_of(each), cut_offs=cut)
        known[each.outcome, each.horizon_days] = target
    risks = {(risk.outcome, risk.horizon_days) for each in use.scored.values() for risk in each.estimate.risks}
    if not risks and of_question and use.scored and not known:
        return [Target(of_question, of_question, points_horizon, by_points=True)]
    return [
        known.get((outcome, horizon), Target(outcome, outcome.replace("_", " "), horizon))
        for outcome, horizon in sorted(risks, key=lambda each: (each[0], each[1] or 0))
    ]


def performance(
    about: str, use: ModelUse, target: Target, outcomes: Outcomes, usage: Usage, cells: Cells
) -> tuple[Block, list[Finding]]:
    within = f" within {target.horizon:,} days" if target.horizon else ""
    heading = f"{target.label[:1].upper()}{target.label[1:]}{within}"
    about = f"{about}: {heading[:1].lower()}{heading[1:]}"
    endings = outcomes.of(target.outcome, timed=target.horizon is not None)
    if endings is None:
        return Block(heading, note=f"Not judged: no table of outcomes has a column {target.outcome!r}."), []
    judged = _join(use, target, endings, usage)
    left_out = "; ".join(f"{cells.count(count)} {why}" for why, count in judged.left_out.items())
    note = f"Left out: {left_out}. " * bool(left_out)
    fewest = max(cells.smallest, FEWEST_TO_JUDGE)
    status = judged.outcome.status
    if not judged.patients or status.rarer_count < fewest:
        text = (
            f"Too early to judge: it takes {fewest} patients with the event, and as many followed to the end without."
        )
        return Block(heading, note=note + text), [Finding("caution", about, text)]
    groups = [_group(name, judged, members, fewest) for name, members in _subgroups(judged.patients)]
    periods = np.array([usage.period(each.start or each.as_of) for each in judged.patients])
    in_time = [_group(period, judged, periods == period, fewest) for period in np.unique(periods).tolist()]
    everyone = _group("Everyone", judged, np.ones(len(periods), bool), fewest)
    called = np.array([each.estimate.group for each in judged.patients])
    sides = {side: members for side in _SIDES if (members := called == side).sum() >= fewest}
    by_side = [_group(f"Called {side}", judged, members, fewest) for side, members in sides.items() if use.rejects]
    rows = [_row(each, target, cells) for each in (everyone, *in_time, *groups, *by_side)]
    note = f"{everyone.events:,} had the event. Each patient's first figure counts; a no comment has none. {note}"
    if use.rejects:
        note += "Risks between the cut-offs are not on record, so this AUC is not the whole model's. "
    if judged.ranges:
        note += f"A range counts as its middle, for {cells.count(judged.ranges)} patients. "
    note += "Patients who were lost before the horizon are made up for by weights. Brackets hold 95% intervals."
    block = Block(heading, [["", *_HEADER], *rows], note)
    with rc_context(figures.STYLE):
        block.figures += [] if target.by_points else [_calibration(judged.scores, status)]
        block.figures += _over_time(in_time, target)
    findings = list(_findings(about, judged, target, [each for each in (*in_time, *groups) if each.auc]))
    if use.rejects and everyone.auc:
        # Within one side there is little to tell apart, and between two it is too easy. So only a failure counts:
        # to tell the two sides apart, or to rank the right way round.
        has_failed = could_be_chance(everyone.auc) if len(sides) > 1 else (everyone.auc.high or 1) < 0.5
        asked = discrimination(everyone.auc).question
        findings = [each for each in findings if has_failed or not each.text.startswith(asked)]
    return block, [*findings, *(_promises(about, target.cut_offs, judged, sides) if target.cut_offs else ())]


def _join(use: ModelUse, target: Target, endings: Mapping[str, Ending], usage: Usage) -> Judged:
    left_out: Counter[str] = Counter()
    kept: list[tuple[Scored, tuple[float, float], int, float]] = []
    for patient, scored in use.scored.items():
        ending, span = endings.get(patient), _span(scored, target)
        start, seen = (datetime.fromtimestamp(t, usage.zone).toordinal() for t in (scored.start or 0, scored.as_of))
        if not span:
            left_out["were given no figure for this outcome"] += 1
        elif len(usage.servers.get(patient, ())) > 1:
            left_out["have an id that is in use on several FHIR servers"] += 1
        elif not ending:
            left_out["have no outcome in the table"] += 1
        elif scored.start is None:
            left_out["were assessed only before a planned procedure"] += 1
        elif target.horizon and scored.as_of - scored.start > LATEST_START_DAYS * DAY:
            left_out[f"were first assessed over {LATEST_START_DAYS} days after their index event"] += 1
        elif ending.day is not None and ending.day < seen and ending.cause != NONE:
            left_out["had their outcome before they were assessed"] += 1
        else:
            # An assessment is itself a contact.
            kept.append((scored, span, ending.cause, max(ending.day or 0, seen) - start))
    spans = np.array([each[1] for each in kept], float).reshape(-1, 2)
    causes, days = np.array([each[2] for each in kept], np.intp), np.array([each[3] for each in kept], float)
    outcome = Outcome(causes, (EVENT,), days if target.horizon else None, (target.horizon,))
    ranges = int((spans[:, 0] != spans[:, 1]).sum())
    scores = spans.mean(axis=1) if target.by_points else middle_of(*np.clip(spans, target.floor, 1 - EDGE).T)
    return Judged([each[0] for each in kept], scores, outcome, ranges, left_out)


def _span(scored: Scored, target: Target) -> tuple[float, float] | None:
    estimate = scored.estimate
    if target.by_points:
        low, high = (estimate.points if end is None else end for end in (estimate.points_low, estimate.points_high))
        return None if low is None or high is None else (low, high)
    for risk in estimate.risks:
        if (risk.outcome, risk.horizon_days) == (target.outcome, target.horizon):
            return (risk.low, risk.high) if risk.risk is None else (risk.risk, risk.risk)
    return None


def _subgroups(patients: list[Scored]) -> Iterator[tuple[str, Flags]]:
    members: defaultdict[str, Flags] = defaultdict(lambda: np.zeros(len(patients), bool))
    for at, each in enumerate(patients):
        facts = {FactKey.parse(key).name: value for key, value in each.facts.items()}
        if sex := facts.get("sex"):
            members[f"Sex: {sex}"][at] = True
        if isinstance(age := facts.get("age"), int | float):
            members["Age: " + ("18 to 64" if age < 65 else "65 to 79" if age < 80 else "80 and over")][at] = True
        members["Inputs: " + ("some missing" if each.estimate.missing else "complete")][at] = True
    return ((name, flags) for name, flags in sorted(members.items()) if not flags.all())


def _group(name: str, judged: Judged, members: Flags, fewest: int) -> Subgroup:
    """A rate is given only with enough of both outcomes: in a recent period, only the events are known yet."""
    status, scores = judged.outcome[members].status, judged.scores[members]
    enough = status.rarer_count >= fewest
    return Subgroup(
        name=name,
        patients=int(members.sum()),
        events=int(status.event.sum()),
        observed=metrics.share(status.event, status.weight) if enough else None,
        expected=float(scores.mean()),
        auc=metrics.Auc.of(scores, status).interval if enough else None,
    )


def _row(group: Subgroup, target: Target, cells: Cells) -> list[str]:
    """With no count of events, from which a hidden group's could be worked out."""
    counts = [group.name, cells.count(group.patients)]
    if not group.observed:
        return [*counts, "too few to judge", "", "", ""]
    rates = [NOTHING] * 2 if target.by_points else [f"{group.expected:.0%}", interval_text(group.observed_to_expected)]
    observed = interval_text(group.observed, ".0%")
    return [*counts, observed, *rates, interval_text(group.auc)]


def _findings(about: str, judged: Judged, target: Target, groups: list[Subgroup]) -> Iterator[Finding]:
    status = judged.outcome.status
    if target.by_points:
        auc = metrics.Auc.of(judged.scores, status).interval
        yield Finding(
            "fail" if could_be_chance(auc) else "pass", about, f"Its points have an AUC of {interval_text(auc)}."
        )
    else:
        result = evaluation.accuracy(judged.scores[None], judged.outcome, {})
        for check in judge(result, groups).checks:
            yield Finding(check.level, about, f"{check.question} {check.finding}")
    if status.rarer_count < EVENTS_TO_VALIDATE:
        text = f"A firm verdict needs {EVENTS_TO_VALIDATE} with the rarer outcome; there are {status.rarer_count}."
        yield Finding("caution", about, text)


def _promises(about: str, cut: CutOffs, judged: Judged, sides: Mapping[str, Flags]) -> Iterator[Finding]:
    """A model with cut-offs promises how often each of its two answers is right. No rate is given here, as the worst
    miss leaves too few patients with one outcome to show it."""
    for side, members in sides.items():
        status = judged.outcome[members].status
        right, target = (~status.event, cut.target_npv) if side == "low" else (status.event, cut.target_ppv)
        if seen := metrics.share(right, status.weight):
            level: Level = "pass" if seen.value >= target else "fail" if (seen.high or 0) < target else "caution"
            verb = {"pass": "meet", "caution": "may miss", "fail": "miss"}[level]
            yield Finding(
                level, about, f"Its calls of {side} risk {verb} their target of being right {target:.0%} of the time."
            )


def _calibration(risks: Floats, status: Status) -> tuple[str, str]:
    caption = "Calibration: patients in groups of equal size by their estimate. Dots above the line had more events."
    return figures.data_address(figures.calibration(risks, status)), caption


def _over_time(periods: list[Subgroup], target: Target) -> list[tuple[str, str]]:
    if len(shown := [each for each in periods if each.auc]) < 2:
        return []
    measures = [("AUC", 0.5, [each.auc for each in shown])]
    if not target.by_points:
        measures.append(("Observed / expected", 1, [each.observed_to_expected for each in shown]))
    drawn = []
    for label, ideal, intervals in measures:
        figure, axes = figures.plot("Period of the index event or first estimate", label, percent="")
        value, low, high = np.array([(each.value, each.low, each.high) for each in intervals if each]).T
        axes.errorbar([each.name for each in shown], value, [value - low, high - value], fmt="o", color=figures.BLUE)
        axes.axhline(ideal, color=figures.GREY, linestyle=":")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        meaning = "chance" if ideal < 1 else "right"
        drawn.append(
            (figures.data_address(figure), f"{label} over time, with 95% intervals. The dotted line is {meaning}.")
        )
    return drawn
