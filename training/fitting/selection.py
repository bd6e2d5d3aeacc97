"""Choosing variables. Each method sees only the training rows that it is given."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import stats
from sklearn.metrics import mutual_info_score

from training.arrays import Flags, Floats
from training.cohort.sample import Sample, Variable
from training.fitting.features import Design
from training.fitting.splits import k_fold
from training.spec import Selection

# What each further variable must add to the genetic algorithm's AUC.
_COST_OF_VARIABLE = 0.002
_MOST_ROWS_TO_EVOLVE_ON = 10_000


def select(sample: Sample, spec: Selection, seed: int) -> list[int]:
    """Apply the methods in turn. At least one variable always stays."""
    kept = np.arange(len(sample.variables))
    for method in spec.methods:
        known = sample[sample.outcome.status.known].only(kept.tolist())
        kept = kept[_METHODS[method](known, spec, seed)]
    return [int(at) for at in kept]


def univariate_test(variable: Variable, values: Floats, event: Flags) -> tuple[str, float]:
    """The test's name and its p-value, among those whose value is known."""
    known = ~np.isnan(values)
    values, event = values[known], event[known]
    if len(np.unique(values)) < 2 or min(event.sum(), (~event).sum()) < 2:
        return "", 1.0
    if variable.choices:
        counts = stats.contingency.crosstab(values, event).count
        if counts.shape == (2, 2) and stats.contingency.expected_freq(counts).min() < 5:
            return "Fisher", float(stats.fisher_exact(counts).pvalue)
        return "chi-square", float(stats.chi2_contingency(counts, correction=False).pvalue)
    if is_skewed(values):
        return "Mann-Whitney", float(stats.mannwhitneyu(values[event], values[~event]).pvalue)
    return "Welch", float(stats.ttest_ind(values[event], values[~event], equal_var=False).pvalue)


def is_skewed(values: Floats) -> bool:
    return bool(abs(stats.skew(values, nan_policy="omit")) > 1)


def information_gain(variable: Variable, values: Floats, event: Flags) -> float:
    """In bits, with a number cut at its quartiles. It is scaled down by the share of values that are missing."""
    known = ~np.isnan(values)
    if not known.any():
        return 0.0
    values = values[known]
    levels = values if variable.choices else np.digitize(values, np.percentile(values, [25, 50, 75]), right=True)
    return float(mutual_info_score(levels.astype(int), event[known]) / np.log(2) * known.mean())


def _by_test(sample: Sample, spec: Selection, seed: int) -> Flags:
    pairs = zip(sample.variables, sample.matrix.T, strict=True)
    p_values = np.array([univariate_test(*pair, sample.outcome.status.event)[1] for pair in pairs])
    return _at_least_the_best(p_values < spec.p_value, -p_values)


def _by_gain(sample: Sample, spec: Selection, seed: int) -> Flags:
    pairs = zip(sample.variables, sample.matrix.T, strict=True)
    gains = np.array([information_gain(*pair, sample.outcome.status.event) for pair in pairs])
    return _at_least_the_best(gains >= spec.min_gain, gains)


def _at_least_the_best(kept: Flags, merit: Floats) -> Flags:
    kept[merit.argmax()] = True
    return kept


def _by_evolution(sample: Sample, spec: Selection, seed: int) -> Flags:
    """Tournaments, uniform crossover and mutation, with the two fittest subsets carried over unchanged."""
    random = np.random.default_rng(seed)
    width = len(sample.variables)
    fitness = _fitness(sample[random.permutation(len(sample))[:_MOST_ROWS_TO_EVOLVE_ON]].filled(), seed)

    def ranked(subsets: Flags) -> Flags:
        empty = np.flatnonzero(~subsets.any(axis=1))
        subsets[empty, random.integers(width, size=len(empty))] = True
        return subsets[np.argsort([-fitness(subset.tobytes()) for subset in subsets], kind="stable")]

    subsets = ranked(random.random((spec.subsets, width)) < min(0.5, 10 / width))
    for _ in range(spec.generations):
        mothers, fathers = subsets[random.integers(spec.subsets, size=(2, spec.subsets - 2, 3)).min(axis=2)]
        children = np.where(random.random(mothers.shape) < 0.5, mothers, fathers)
        subsets = ranked(np.vstack([subsets[:2], children ^ (random.random(children.shape) < 1 / width)]))
    fittest: Flags = subsets[0]
    return fittest


def _fitness(sample: Sample, seed: int) -> Callable[[bytes], float]:
    """A subset's cross-validated AUC under a linear discriminant, which takes microseconds to refit."""
    design = Design(sample)
    columns, event = design(sample.matrix), sample.outcome.status.event
    folds = []
    for train, test, _ in k_fold(sample, 5, seed):
        centred = columns[train] - columns[train].mean(axis=0)
        gram = centred.T @ centred + 0.1 * len(train) * np.eye(columns.shape[1])
        folds.append((gram, centred.T @ event[train], columns[test] - columns[train].mean(axis=0), test))
    events, others = event.sum(), (~event).sum()

    @cache
    def fitness(packed: bytes) -> float:
        subset = np.frombuffer(packed, bool)
        used = np.flatnonzero(subset[design.sources])
        scores = np.zeros(len(event))
        for gram, target, tested, test in folds:
            scores[test] = tested[:, used] @ np.linalg.solve(gram[used][:, used], target[used])
        ordered = np.sort(scores[~event])
        beaten = sum(np.searchsorted(ordered, scores[event], side).sum() for side in ("left", "right")) / 2
        return float(beaten / (events * others) - _COST_OF_VARIABLE * subset.sum())

    return fitness


_METHODS = {"univariate": _by_test, "information-gain": _by_gain, "genetic": _by_evolution}
