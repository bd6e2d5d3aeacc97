"""Cause-specific Cox models, joined into the cumulative incidence of the end point."""

from collections.abc import Callable
from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from scipy.stats import chi2

from training.arrays import Flags, Floats
from training.cohort.sample import Outcome, Sample
from training.export.graph import Graph
from training.fitting.features import Design
from training.fitting.learners.base import Learner, Settings, Tensors
from training.fitting.learners.terms import ratio_table
from training.spec import Spec

# Ridge penalties, in events: each adds as much information as that many events would.
_PENALTIES = (5, 15, 45, 135)
# Too small to matter, but enough to keep a fit finite when a rare choice has no events.
NO_PENALTY = 0.01
_STEPS = 16


def fit_cox(columns: Floats, outcome: Outcome, ended: Flags, penalty: float) -> CoxPHFitter:
    """Follow-up past the last horizon is left out: it says nothing about the risks that are given."""
    assert outcome.days is not None
    horizon = outcome.horizons[-1] or np.inf
    frame = pd.DataFrame(columns).rename(columns=str)
    frame["days"], frame["ended"] = np.minimum(outcome.days, horizon), ended & (outcome.days <= horizon)
    # lifelines multiplies its penalty by the number of rows.
    return CoxPHFitter(penalizer=penalty / len(frame)).fit(frame, "days", "ended")


def _best_ridge(columns: Floats, outcome: Outcome, ended: Flags) -> CoxPHFitter:
    """By Akaike's criterion with effective degrees of freedom, which needs no further folds."""

    def criterion(fit: CoxPHFitter, penalty: float) -> float:
        # The columns are standardised, as lifelines' penalty is. Its log-likelihood includes the penalty.
        likelihood = fit.log_likelihood_ + penalty * (fit.params_**2).sum() / 2
        return float(len(fit.params_) - penalty * np.trace(fit.variance_matrix_) - likelihood)

    fits = {penalty: fit_cox(columns, outcome, ended, penalty) for penalty in _PENALTIES}
    return fits[min(fits, key=lambda penalty: criterion(fits[penalty], penalty))]


class Incidence:
    """One Cox fit for each cause. Within each of about 16 steps of time, the causes share the events by hazard.

    The sum over all causes is exact, and no cause's incidence can pass it.
    """

    def __init__(self, columns: Floats, outcome: Outcome, penalty: float | None) -> None:
        horizons = np.array(outcome.horizons, np.float64)
        self.causes = [cause for cause in np.unique(outcome.strata).tolist() if cause]
        fits = [
            fit_cox(columns, outcome, ended, penalty) if penalty is not None else _best_ridge(columns, outcome, ended)
            for ended in (outcome.cause == cause for cause in self.causes)
        ]
        self.coefficients = np.column_stack([fit.params_ for fit in fits])
        # lifelines' baseline is for a patient at the columns' means.
        self._offset = -columns.mean(axis=0) @ self.coefficients
        grid = np.union1d(np.linspace(0, horizons[-1], _STEPS + 1)[1:], horizons)
        baselines = [fit.baseline_cumulative_hazard_.iloc[:, 0] for fit in fits]
        total = np.array([baseline.reindex(grid, method="ffill").fillna(0) for baseline in baselines])
        steps = np.diff(total, prepend=0)
        eventful = steps.sum(axis=0) > 0
        self._steps, self._before = steps[:, eventful], (total - steps)[:, eventful]
        self._counted_steps = self._steps * np.isin(self.causes, outcome.counted)[:, None]
        self._within = (grid[eventful, None] <= horizons).astype(np.float64)

    def __call__(self, columns: Floats) -> Floats:
        ratios = np.exp(columns @ self.coefficients + self._offset)
        hazard = ratios @ self._steps
        ending = np.exp(-ratios @ self._before) * -np.expm1(-hazard)
        risks: Floats = (ending * (ratios @ self._counted_steps) / hazard) @ self._within
        return np.minimum(risks, 1)

    def export(self, graph: Graph, columns: str) -> str:
        ratios = graph.op("Exp", graph.affine(columns, self.coefficients, self._offset))
        before, after = (
            graph.op("Exp", graph.op("MatMul", ratios, -total)) for total in (self._before, self._before + self._steps)
        )
        share = graph.op("Div", *[graph.op("MatMul", ratios, steps) for steps in (self._counted_steps, self._steps)])
        risks = graph.op("MatMul", graph.op("Mul", graph.op("Sub", before, after), share), self._within)
        return graph.op("Min", risks, 1.0)


class Cox(Learner):
    label = "Cox regression, ridge penalty"
    search: ClassVar[dict[str, tuple[float, ...]]] = {"penalty": ()}
    linear = needs_time = calibrated = True

    def __init__(self, sample: Sample, settings: Settings, seed: int) -> None:
        self._variables, self._counted = sample.variables, sample.outcome.counted
        self._horizons = len(sample.outcome.horizons)
        self._design = Design(sample)
        self._incidence = Incidence(self._design(sample.matrix), sample.outcome, settings.get("penalty"))

    def risks(self, matrix: Floats) -> Floats:
        return self._incidence(self._design(matrix))

    def export(self, graph: Graph, inputs: str) -> Tensors:
        return {"risks": (self._incidence.export(graph, self._design.export(graph, inputs)), self._horizons)}

    def described(self) -> list[list[str]]:
        named = {}
        for cause, coefficients in zip(self._incidence.causes, self._incidence.coefficients.T, strict=True):
            heading = f"Hazard ratio, cause {cause}"
            if cause not in self._counted:
                heading += " (competing)"
            named[heading] = coefficients
        return ratio_table(self._variables, self._design, named)


_Test = Callable[[frozenset[int], int], float]


def _likelihood_ratio_test(sample: Sample) -> _Test:
    """The p-value of adding one variable to others, for the end point's own hazard."""
    design, outcome = Design(sample), sample.outcome
    columns, ended = design(sample.matrix), np.isin(outcome.cause, outcome.counted)

    @cache
    def gain(variables: frozenset[int]) -> float:
        used = np.isin(design.sources, list(variables))
        if not used.any():
            return 0.0
        return float(fit_cox(columns[:, used], outcome, ended, NO_PENALTY).log_likelihood_ratio_test().test_statistic)

    def p_value(others: frozenset[int], added: int) -> float:
        freedom = (design.sources == added).sum()
        return float(chi2.sf(gain(others | {added}) - gain(others), freedom)) if freedom else 1.0

    return p_value


class ScreenedCox(Cox):
    """Only variables that pass a univariable test. Its subclasses go on from those, step by step."""

    label = "Cox regression, univariable screening"
    search: ClassVar = {"penalty": (NO_PENALTY,)}
    forward: ClassVar[bool] = False
    backward: ClassVar[bool] = False

    @classmethod
    def narrow(cls, sample: Sample, spec: Spec) -> list[int]:
        p_value, level = _likelihood_ratio_test(sample), spec.selection.p_value
        alone = {at: p_value(frozenset(), at) for at in range(len(sample.variables))}
        best = min(alone, key=alone.__getitem__)
        screened = frozenset(at for at in alone if alone[at] < level)
        kept = frozenset() if cls.forward else screened
        visited = set()
        while kept not in visited:
            visited.add(kept)
            if cls.forward and screened - kept:
                p, added = min((p_value(kept, at), at) for at in screened - kept)
                if p < level:
                    kept |= {added}
            if cls.backward and kept:
                p, dropped = max((p_value(kept - {at}, at), at) for at in kept)
                if p >= level:
                    kept -= {dropped}
        return sorted(kept or {best})


class ForwardCox(ScreenedCox):
    label = "Cox regression, forward selection"
    forward = True


class BackwardCox(ScreenedCox):
    label = "Cox regression, backward elimination"
    backward = True


class StepwiseCox(ScreenedCox):
    label = "Cox regression, stepwise"
    forward = backward = True
