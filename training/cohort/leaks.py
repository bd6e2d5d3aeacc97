"""Columns that give the outcome away. A model fitted on one looks excellent, and is useless on a living patient."""

import re

import numpy as np
from sklearn.metrics import roc_auc_score

from training.arrays import Flags, Floats, Integers
from training.cohort.sample import Outcome, Variable
from training.tables.cells import plain

_TOO_GOOD = 0.95
_AFTER_THE_FACT = re.compile(
    r"follow.?up|\bfu (time|days|months|years)|\b(death|died|dead|deceased|mortality|alive|exit|outcome|vital status)\b"
    r"|surviv|censor|\b(time|days|months|years) to (event|relapse|recurrence|readmission)|last (contact|seen)"
    r"|\b(futime|os|pfs|dfs|efs|tte)\b|^(time|days|weeks|months|years)( ?\(.*\))?$"
    r"|(time|days|months|years) (observed|of obs)|\b(age|year) (at )?(end|out|last)\b"
)
_BEFORE_THE_FACT = re.compile(r"history|family|prior|previous|score|risk|predicted|expected")


def why_it_leaks(variable: Variable, header: str, values: Floats, outcome: Outcome) -> str | None:
    name = plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))
    if not variable.is_fact and _AFTER_THE_FACT.search(name) and not _BEFORE_THE_FACT.search(name):
        return "its name says that it is known only afterwards"
    known = outcome.status.known
    # A column can give away who died without telling of what, or when.
    for event in (outcome.status.event[known], outcome.cause[known] > 0):
        if reason := _by_values(variable, values[known], event):
            return reason
    return None


def _by_values(variable: Variable, values: Floats, event: Flags) -> str | None:
    gaps = np.isnan(values)
    if _tells(gaps.astype(np.intp), event):
        return "whether it is filled in tells the outcome"
    if not variable.choices and min(event[~gaps].sum(), (~event[~gaps]).sum()) >= 10:
        auc = float(roc_auc_score(event[~gaps], values[~gaps]))
        # Follow-up cut off at a horizon has most patients at its largest value, and those ties lower its AUC.
        capped = (values[~gaps] == values[~gaps].max()).mean() > 0.25
        if max(auc, 1 - auc) >= _TOO_GOOD or (capped and auc <= 0.1):
            return f"alone it has an AUC of {max(auc, 1 - auc):.2f}"
    levels = np.unique(values, return_inverse=True)[1]
    return "some of its values tell the outcome" if _tells(levels, event) else None


def _tells(levels: Integers, event: Flags) -> bool:
    """Whether the levels separate the outcomes almost fully, or some hold far more of one outcome alone than chance
    allows."""
    if event.all() or not event.any():
        return False
    sizes, events = np.bincount(levels), np.bincount(levels, event)
    rates = np.where(sizes >= 10, events / np.maximum(sizes, 1), event.mean())
    if roc_auc_score(event, rates[levels]) >= _TOO_GOOD:
        return True
    for rate, side, share in ((1, event, 0.1), (0, ~event, 0.25)):
        pure = sizes[rates == rate]
        pure = pure[side.mean() ** pure < 1e-6]
        if pure.sum() >= side.sum() * share and side.mean() ** pure.sum() < 1e-12:
            return True
    return False
