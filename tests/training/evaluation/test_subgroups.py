"""Expected values are from counting."""

from math import inf, nan

import numpy as np
import pytest

from training.cohort.sample import Outcome
from training.evaluation.subgroups import age_bands, judge_subgroups


def test_a_band_holds_its_lower_limit_and_no_unknown_age():
    bands = age_bands(np.array([64.9, 65, 79, 80, nan]), [-inf, 65, 80, inf])
    assert {name: np.flatnonzero(members).tolist() for name, members in bands} == {
        "Age: under 65": [0],
        "Age: 65 to 79": [1, 2],
        "Age: 80 and over": [3],
    }


@pytest.mark.parametrize(
    ("events", "smallest_count", "observed", "auc"),
    [
        (4, 0, 0.1, None),
        (5, 0, 0.125, 1),
        (10, 11, None, None),
        (11, 11, 0.275, 1),
        (30, 11, None, None),
    ],
)
def test_a_figure_needs_enough_patients_of_both_outcomes(events, smallest_count, observed, auc):
    had_event = np.arange(40) < events
    risks, everyone = np.where(had_event, 0.6, 0.2)[None], np.ones(40, bool)
    groups = [("Everyone", everyone), ("Nobody", ~everyone)]
    (group,) = judge_subgroups(groups, risks, Outcome(had_event.astype(int)), smallest_count)
    assert (group.observed and group.observed.value) == pytest.approx(observed)
    assert (group.auc and group.auc.value) == pytest.approx(auc)
