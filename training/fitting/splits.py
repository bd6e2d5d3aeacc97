"""Ways to hold patients out. One patient's rows never lie on both sides."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedKFold, StratifiedShuffleSplit

from training.arrays import Flags, Integers
from training.cohort.sample import Sample
from training.errors import SpecError
from training.spec import Validation

LARGE_COHORT = 20_000
_SITE_GROUPS = 5
_BOOTSTRAP_DRAWS = 30


class Split(NamedTuple):
    train: Integers
    test: Integers
    round: int = 0
    """Within a round, the predictions for a patient are averaged. Rounds are judged one by one."""


class Plan(NamedTuple):
    description: str
    splits: list[Split]


def _held_out(sample: Sample, tested: Flags, round: int = 0) -> Split:
    return Split(np.flatnonzero(~np.isin(sample.patients, sample.patients[tested])), np.flatnonzero(tested), round)


def _by_patient(sample: Sample, splitter: StratifiedKFold | StratifiedShuffleSplit, round: int = 0) -> Iterator[Split]:
    first = sample.first_rows
    strata = sample.outcome.strata[first]
    # A cause with a single patient cannot be shared out.
    strata = np.where(np.bincount(strata)[strata] < 2, 0, strata)
    for _, test in splitter.split(first, strata):
        yield _held_out(sample, np.isin(sample.patients, sample.patients[first[test]]), round)


def k_fold(sample: Sample, folds: int, seed: int, round: int = 0) -> list[Split]:
    return list(_by_patient(sample, StratifiedKFold(folds, shuffle=True, random_state=seed + round), round))


def inner_splits(sample: Sample, folds: int, seed: int) -> list[Split]:
    """In a large cohort, one fold holds enough patients for every choice that is made on it."""
    splits = k_fold(sample, folds, seed)
    return splits[:1] if len(sample) > LARGE_COHORT else splits


def plan_validation(
    sample: Sample, spec: Validation, seed: int, sites: Integers | None, dates: Integers | None
) -> Plan:
    match spec.design or ("hold-out" if len(sample) > LARGE_COHORT else "k-fold"):
        case "k-fold":
            return _cross_validation(sample, spec, seed)
        case "hold-out":
            return _hold_out(sample, spec, seed)
        case "bootstrap":
            draws = spec.repeats or _BOOTSTRAP_DRAWS
            description = f"{draws} bootstrap samples, with the patients left out of each averaged per patient"
            return Plan(description, list(bootstrap(sample, draws, seed)))
        case "site":
            return _by_site(sample, sites, seed)
        case _:
            return _by_time(sample, spec, dates)


def _cross_validation(sample: Sample, spec: Validation, seed: int) -> Plan:
    repeats = spec.repeats or 1
    description = f"{spec.folds}-fold cross-validation"
    if repeats > 1:
        description += f", repeated {repeats} times"
    return Plan(description, [split for round in range(repeats) for split in k_fold(sample, spec.folds, seed, round)])


def _hold_out(sample: Sample, spec: Validation, seed: int) -> Plan:
    repeats = spec.repeats or 1
    description = f"a random {spec.test_share:.0%} held out"
    if repeats > 1:
        description += f", repeated {repeats} times and averaged per patient"
    splitter = StratifiedShuffleSplit(repeats, test_size=spec.test_share, random_state=seed)
    return Plan(description, list(_by_patient(sample, splitter)))


def _by_site(sample: Sample, sites: Integers | None, seed: int) -> Plan:
    if sites is None or sites.max() == sites.min():
        raise SpecError("a split by site needs `table.site`: a column with two sites or more")
    groups = min(_SITE_GROUPS, len(np.unique(sites)))
    folds = GroupKFold(groups, shuffle=True, random_state=seed).split(sites, groups=sites)
    splits = [_held_out(sample, np.isin(sites, sites[test])) for _, test in folds]
    return Plan(f"each of {groups} groups of sites held out in turn", splits)


def _by_time(sample: Sample, spec: Validation, dates: Integers | None) -> Plan:
    if dates is None:
        raise SpecError("a split by time needs `table.date`: a column of dates")
    if spec.test_from:
        earlier = dates < spec.test_from.toordinal()
        when = f"from {spec.test_from}"
    else:
        earlier = dates < np.quantile(dates, 1 - spec.test_share)
        when = f"in the latest {spec.test_share:.0%}"
    # Someone first seen earlier is not a new patient, and their later rows are from the future.
    new = ~np.isin(sample.patients, sample.patients[earlier])
    return Plan(f"patients first seen {when} held out", [Split(np.flatnonzero(earlier), np.flatnonzero(new))])


def bootstrap(sample: Sample, draws: int, seed: int) -> Iterator[Split]:
    random = np.random.default_rng(seed)
    numbers, patient = np.unique(sample.patients, return_inverse=True)
    for _ in range(draws):
        times = np.bincount(random.integers(len(numbers), size=len(numbers)), minlength=len(numbers))[patient]
        yield Split(np.repeat(np.arange(len(sample)), times), np.flatnonzero(times == 0))
