"""One end point's study: its fit, its validation and everything that is reported of them."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import asdict

from models_onnx.manifest import Interval
from training.arrays import Floats
from training.cohort.cohort import Cohort
from training.evaluation import performance
from training.evaluation.comparators import Comparator
from training.evaluation.metrics import Auc, c_index, patients_needed
from training.evaluation.performance import Accuracy, Figures, Rejection, Threshold
from training.evaluation.subgroups import Subgroup, cohort_groups, judge_subgroups
from training.evaluation.verdict import ModelVerdict, SampleSize, judge
from training.fitting.cutoffs import Method
from training.fitting.procedure import Fitted
from training.fitting.resampling import SELECTED, HeldOutPredictions
from training.spec import Spec


class Selected(Accuracy, kw_only=True):
    """The figures are those of each fold's own winner: they pay for the choice of learner too."""

    learner: str
    settings: dict[str, float]
    inputs: list[str]
    wins_by_fold: dict[str, int]


class ComparatorFigures(Figures, kw_only=True):
    auc: Interval
    c_index: float | None
    note: str


class Importance(Figures, kw_only=True):
    input: str
    label: str
    brier_rise: float
    kept_share: float


class Metrics(Figures, kw_only=True):
    outcome: str
    horizon_days: int | None
    evidence: str
    validation: str
    seed: int
    verdict: ModelVerdict
    selected: Selected
    earlier_horizons: dict[int, Accuracy]
    learners: dict[str, Accuracy]
    comparators: dict[str, ComparatorFigures]
    event_rate: float
    """Calling everyone low risk has an NPV of one minus this, and calling everyone high risk a PPV of this."""
    reject: dict[Method, Rejection]
    thresholds: list[Threshold]
    subgroups: list[Subgroup]
    importance: list[Importance]
    sample_size: SampleSize
    flow: list[tuple[str, int]]
    notes: list[str]
    evidence_subsets: dict[str, dict[str, Interval]] = {}
    """A network's AUC, by subset of its inputs and resampling scheme."""


@dataclass(frozen=True)
class Study:
    spec: Spec
    cohort: Cohort
    fitted: Fitted
    unseen: HeldOutPredictions
    comparator_scores: dict[str, Floats]
    """For the unseen patients."""
    metrics: Metrics

    @property
    def risks(self) -> Floats:
        """One for each unseen patient, from the first round."""
        return self.unseen.risks[SELECTED][0, :, -1]


def conclude(
    spec: Spec,
    cohort: Cohort,
    validation: str,
    fitted: Fitted,
    held_out: HeldOutPredictions,
    comparators: list[Comparator],
) -> Study:
    sample, rows = cohort.sample, held_out.rows
    outcome = sample.outcome[rows]
    status, risks = outcome.status, held_out.risks[SELECTED][:, :, -1]
    comparator_scores = {comparator.name: comparator.scores[rows] for comparator in comparators}
    selected = Selected(
        **asdict(performance.accuracy(risks, outcome, comparator_scores)),
        learner=fitted.winner,
        settings=dict(fitted.predictor.settings),
        inputs=[sample.variables[at].key for at in fitted.predictor.columns],
        wins_by_fold=dict(held_out.winners.most_common()),
    )
    earlier = {}
    for at, horizon in enumerate(outcome.horizons[:-1]):
        sooner, given = replace(outcome, horizons=(horizon,)), held_out.risks[SELECTED][:, :, at]
        if horizon and not np.isnan(given).any() and sooner.status.rarer_count >= performance.FEWEST_TO_JUDGE:
            earlier[horizon] = performance.accuracy(given, sooner, comparator_scores)
    # The other learners are also set against the first, which a spec lists as its reference.
    reference = {spec.learners[0]: held_out.risks[spec.learners[0]][:, :, -1]}
    learners = {
        name: performance.accuracy(
            held_out.risks[name][:, :, -1], outcome, comparator_scores | (reference if at else {})
        )
        for at, name in enumerate(spec.learners)
    }
    reject = {
        method: performance.rejection(cut, held_out.decisions[method], status)
        for method, cut in fitted.cut_offs.items()
    }
    groups = judge_subgroups(cohort_groups(cohort, rows, spec.report.subgroups), risks, outcome)
    parameters = sum(max(1, len(variable.choices) - 1) for variable in sample.variables)
    size = SampleSize(
        patients=len(sample.first_rows),
        events=int(sample.outcome.status.event[sample.first_rows].sum()),
        parameters=parameters,
        patients_needed=patients_needed(risks[0], status, parameters),
    )
    importance = [
        Importance(input=variable.key, label=variable.label, brier_rise=float(rise), kept_share=float(kept))
        for variable, rise, kept in zip(sample.variables, held_out.importance, held_out.kept_share, strict=True)
    ]
    in_use = None if spec.reject.method == "none" else reject[spec.reject.method]
    metrics = Metrics(
        outcome=cohort.endpoint.name or "",
        horizon_days=outcome.horizons[-1],
        evidence=spec.evidence,
        validation=validation,
        seed=spec.seed,
        verdict=judge(selected, groups, size, in_use, simulated=spec.evidence == "simulated"),
        selected=selected,
        earlier_horizons=earlier,
        learners=learners,
        comparators={
            comparator.name: ComparatorFigures(
                auc=Auc.of(comparator_scores[comparator.name], status).interval,
                c_index=c_index(comparator_scores[comparator.name], outcome),
                note=comparator.note,
            )
            for comparator in comparators
        },
        event_rate=status.rate,
        reject=reject,
        thresholds=performance.thresholds(risks[0], status),
        subgroups=groups,
        importance=sorted(importance, key=lambda entry: -entry.brier_rise),
        sample_size=size,
        flow=[*cohort.flow, ("Held out and predicted", len(rows))],
        notes=cohort.notes,
    )
    return Study(spec, cohort, fitted, held_out, comparator_scores, metrics)
