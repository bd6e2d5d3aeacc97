"""Running the whole procedure in every fold, and gathering what it predicted for patients whom it had not seen."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from training.arrays import Floats, Integers
from training.cohort.cohort import FEWEST_EVENTS, Cohort
from training.cohort.sample import Sample, Status
from training.errors import StudyError
from training.fitting.cutoffs import Method, decide
from training.fitting.procedure import Fitted, Predictor, fit_procedure, repeatable
from training.fitting.splits import Plan, Split
from training.spec import Spec

SELECTED = "selected"
_MOST_ROWS_TO_PERMUTE = 3000
_FOLDS_TO_PERMUTE = 10


@dataclass(frozen=True)
class HeldOutPredictions:
    rows: Integers
    """The judged patients who were held out at least once."""
    risks: dict[str, Floats]
    """[rounds, patients, horizons] for each learner, and for each fold's own winner under `SELECTED`.

    A learner's are averaged over a round's fits, as the papers do. An average of many fits does better than the one
    fit that is delivered, so `SELECTED` has only each patient's first."""
    decisions: dict[Method, Integers]
    """From the first fold that held the patient out, by that fold's own cut-offs."""
    winners: Counter[str]
    kept_share: Floats
    """For each candidate, the share of folds whose winner used it."""
    importance: Floats
    """For each candidate, the rise in the Brier score when it is shuffled."""


@dataclass(frozen=True)
class _Fold:
    risks: dict[str, Floats]
    decisions: dict[Method, Integers]
    winner: str
    columns: list[int]
    importance: Floats | None


def validate(
    cohort: Cohort, spec: Spec, plan: Plan, eligible: list[str], jobs: int, progress: bool
) -> tuple[Fitted, HeldOutPredictions]:
    """The model to deliver, fitted on everyone, and the evidence about the way in which it was made."""
    sample = cohort.sample
    splits = [split._replace(test=np.intersect1d(split.test, cohort.judged)) for split in plan.splits]
    splits = [split for split in splits if len(split.test)]
    tested = np.unique(np.concatenate([np.zeros(0, np.intp), *[split.test for split in splits]]))
    status = sample.outcome.status
    if min(status[rows].rarer_count for rows in (tested, *[split.train for split in splits])) < FEWEST_EVENTS // 2:
        raise StudyError(
            f"column {cohort.endpoint.column!r}: too few events for {plan.description}: each side of a split needs at "
            f"least {FEWEST_EVENTS // 2} patients with the event and as many without"
        )
    tasks = [
        delayed(_deliver)(sample, spec, eligible),
        *[delayed(_fold)(sample, spec, eligible, split, at < _FOLDS_TO_PERMUTE) for at, split in enumerate(splits)],
    ]
    finished = Parallel(min(jobs, len(tasks)), return_as="generator", batch_size=1, max_nbytes=None)(tasks)
    fitted, *folds = tqdm(finished, cohort.endpoint.id, len(tasks), unit="fit", disable=not progress)
    return fitted, _gather(folds, splits, tested, len(sample.variables))


def _deliver(sample: Sample, spec: Spec, eligible: list[str]) -> Fitted:
    with repeatable():
        return fit_procedure(sample, spec, eligible, only_winner=True)


def _fold(sample: Sample, spec: Spec, eligible: list[str], split: Split, permute: bool) -> _Fold:
    with repeatable():
        fitted = fit_procedure(sample[split.train], spec, eligible)
        matrix, horizons = sample.matrix[split.test], len(sample.outcome.horizons)
        risks = {}
        for name, predictor in fitted.predictors.items():
            given = predictor.risks(matrix)
            risks[name] = np.pad(given, ((0, 0), (horizons - given.shape[1], 0)), constant_values=np.nan)
        risks[SELECTED] = risks[fitted.winner]
        decisions = {method: decide(risks[SELECTED][:, -1], cut) for method, cut in fitted.cut_offs.items()}
        status = sample.outcome.status[split.test]
        importance = _importance(fitted.predictor, matrix, status, spec.seed) if permute else None
        return _Fold(risks, decisions, fitted.winner, fitted.predictor.columns, importance)


def _importance(predictor: Predictor, matrix: Floats, status: Status, seed: int) -> Floats:
    random = np.random.default_rng(seed)
    rows = random.permutation(len(matrix))[:_MOST_ROWS_TO_PERMUTE]
    # A small fold is shuffled several times over.
    rows = np.tile(rows, max(1, 300 // len(rows)))
    matrix, status = matrix[rows], status[rows]

    def loss(inputs: Floats) -> float:
        return float(np.mean(status.weight * (status.event - predictor.risks(inputs)[:, -1]) ** 2))

    rises, plain = np.zeros(matrix.shape[1]), loss(matrix)
    for at in predictor.columns:
        shuffled = matrix.copy()
        shuffled[:, at] = random.permutation(matrix[:, at])
        rises[at] = loss(shuffled) - plain
    return rises


def _gather(folds: list[_Fold], splits: list[Split], tested: Integers, width: int) -> HeldOutPredictions:
    shape = (splits[-1].round + 1, len(tested))
    times = np.zeros((*shape, 1))
    totals = {name: np.zeros((*shape, risks.shape[1])) for name, risks in folds[0].risks.items()}
    single = np.zeros_like(totals[SELECTED])
    decisions = {method: np.zeros(len(tested), np.intp) for method in folds[0].decisions}
    # Backwards, so that the first fold to test a patient writes their decision last.
    for fold, split in zip(folds[::-1], splits[::-1], strict=True):
        places = np.searchsorted(tested, split.test)
        times[split.round, places] += 1
        for name, risks in fold.risks.items():
            totals[name][split.round, places] += risks
        single[split.round, places] = fold.risks[SELECTED]
        for method, decided in fold.decisions.items():
            decisions[method][places] = decided
    return HeldOutPredictions(
        tested,
        {name: total / times for name, total in totals.items()} | {SELECTED: single},
        decisions,
        Counter(fold.winner for fold in folds),
        np.bincount([at for fold in folds for at in fold.columns], minlength=width) / len(folds),
        np.mean([fold.importance for fold in folds if fold.importance is not None], axis=0),
    )
