"""How good a set of predictions is. Nothing here knows how they were made. These structs are `metrics.json`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct
from sklearn.metrics import roc_curve

from models_onnx.manifest import Criterion, CutOffs, Interval
from training.arrays import Flags, Floats, Integers
from training.cohort.cohort import Cohort, meets
from training.cohort.sample import Outcome, Status
from training.evaluation import metrics
from training.evaluation.metrics import Auc
from training.fitting.cutoffs import HIGH, IN_DOUBT, LOW
from training.tables.columns import spell
from training.tables.headers import split_header

# Below this many events, an interval by normal approximation means little.
FEWEST_TO_JUDGE = 5
_THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7)


class Figures(Struct, kw_only=True):
    pass


class Difference(Figures, kw_only=True):
    auc: Interval
    p_value: float


class Accuracy(Figures, kw_only=True):
    patients: int
    events: int
    auc: Interval
    c_index: float | None
    brier: float
    calibration_slope: Interval
    calibration_intercept: Interval
    observed_to_expected: Interval
    hosmer_lemeshow: dict[str, float]
    against: dict[str, Difference]


class Threshold(Figures, kw_only=True):
    risk: float
    youden: bool
    flagged: float
    sensitivity: float
    specificity: float
    ppv: float | None
    npv: float | None
    accuracy: float


class Rejection(Figures, kw_only=True):
    """What a rule for cut-offs did for unseen patients, and the cut-offs that it gives the delivered model."""

    cut_offs: CutOffs
    low: int
    high: int
    unpredicted: float
    npv: Interval | None
    ppv: Interval | None
    accuracy: float | None


class Subgroup(Figures, kw_only=True):
    name: str
    patients: int
    events: int
    observed: Interval | None
    expected: float
    auc: Interval | None

    @property
    def observed_to_expected(self) -> Interval | None:
        return self.observed and metrics.divided(self.observed, self.expected)


def accuracy(risks: Floats, outcome: Outcome, rivals: Mapping[str, Floats]) -> Accuracy:
    """`risks` is [rounds, patients]. Rounds are never pooled: each is measured by itself, and the measures averaged."""
    status = outcome.status
    auc = Auc.of(risks, status)
    differences = {name: auc.against(Auc.of(scores, status)) for name, scores in rivals.items()}
    concordance = [metrics.c_index(each, outcome) for each in risks]
    return Accuracy(
        patients=risks.shape[1],
        events=int(status.event.sum()),
        auc=auc.interval,
        c_index=None if outcome.days is None else float(np.mean(np.array(concordance))),
        brier=float(np.mean([metrics.brier(each, status) for each in risks])),
        calibration_slope=metrics.mean_of([metrics.calibration_slope(each, status) for each in risks]),
        calibration_intercept=metrics.mean_of([metrics.calibration_intercept(each, status) for each in risks]),
        observed_to_expected=metrics.mean_of([metrics.observed_to_expected(each, status) for each in risks]),
        hosmer_lemeshow=metrics.hosmer_lemeshow(risks[0], status)._asdict(),
        against={name: Difference(auc=difference, p_value=p) for name, (difference, p) in differences.items()},
    )


def _rate(hits: Flags, weights: Floats) -> float | None:
    return float(np.average(hits, weights=weights)) if weights.sum() else None


def thresholds(risks: Floats, status: Status) -> list[Threshold]:
    false_alarms, found, tried = roc_curve(status.event, risks, sample_weight=status.weight)
    # The first point flags nobody.
    youden = float(tried[1:][np.argmax((found - false_alarms)[1:])])
    event, weight = status.event, status.weight
    table = []
    for risk in sorted({youden, *[at for at in _THRESHOLDS if risks.min() < at <= risks.max()]}):
        flagged = risks >= risk
        table.append(
            Threshold(
                risk=risk,
                youden=risk == youden,
                flagged=float(flagged.mean()),
                sensitivity=_rate(flagged, weight * event) or 0,
                specificity=_rate(~flagged, weight * ~event) or 0,
                ppv=_rate(event, weight * flagged),
                npv=_rate(~event, weight * ~flagged),
                accuracy=_rate(flagged == event, weight) or 0,
            )
        )
    return table


def rejection(cut_offs: CutOffs, decisions: Integers, status: Status) -> Rejection:
    low, high = decisions == LOW, decisions == HIGH
    return Rejection(
        cut_offs=cut_offs,
        low=int(low.sum()),
        high=int(high.sum()),
        unpredicted=float((decisions == IN_DOUBT).mean()),
        npv=metrics.share(~status.event[low], status.weight[low]),
        ppv=metrics.share(status.event[high], status.weight[high]),
        accuracy=_rate(status.event == high, status.weight * (low | high)),
    )


def subgroups(cohort: Cohort, rows: Integers, risks: Floats, named: Sequence[Criterion]) -> list[Subgroup]:
    outcome = cohort.everything.outcome[rows]
    results = []
    for name, members in _groups(cohort, rows, named):
        if members.any():
            # Sites and groups differ in how long they were followed, so each is weighted by itself.
            status = outcome[members].status
            enough = status.rarer_count >= FEWEST_TO_JUDGE
            results.append(
                Subgroup(
                    name=name,
                    patients=int(members.sum()),
                    events=int(status.event.sum()),
                    observed=metrics.share(status.event, status.weight),
                    expected=float(risks[:, members].mean()),
                    auc=Auc.of(risks[:, members], status).interval if enough else None,
                )
            )
    return results


def _groups(cohort: Cohort, rows: Integers, named: Sequence[Criterion]) -> Iterator[tuple[str, Flags]]:
    sample = cohort.everything[rows]
    for variable, values in zip(sample.variables, sample.matrix.T, strict=True):
        name = split_header(variable.label).name
        if name == "sex":
            for number in np.unique(values[~np.isnan(values)])[:5]:
                coded = variable.value(number) if variable.is_fact or number % 1 or variable.choices else int(number)
                yield f"Sex: {spell([int(coded) if isinstance(coded, bool) else coded])}", values == number
        elif name == "age" and not variable.choices and not np.isnan(values).all():
            edges = [-np.inf, *np.unique(np.round(np.nanpercentile(values, [100 / 3, 200 / 3]))), np.inf]
            for low, high in pairwise(edges):
                span = (
                    f"under {high:g}" if low < 0 else f"{low:g} and over" if high > 999 else f"{low:g} to {high - 1:g}"
                )
                yield f"Age: {span}", (low <= values) & (values < high)
    if cohort.sites is not None:
        yield from ((f"Site: {name}", cohort.sites[rows] == at) for at, name in enumerate(cohort.site_names))
    for criterion in named:
        yield criterion.text[:1].upper() + criterion.text[1:], meets(sample, criterion)
