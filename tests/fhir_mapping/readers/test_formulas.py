"""The KDIGO 2012 stages, at each of their edges."""

import pytest

from fhir_mapping.readers.formulas import kdigo_stage, rose_within_48_hours
from fhir_mapping.times import HOUR


@pytest.mark.parametrize(
    ("baseline", "peak", "rose_quickly", "stage"),
    [
        (1.0, 1.49, False, 0),
        (1.0, 1.3, True, 1),
        (0.8, 1.2, False, 1),
        (1.0, 1.99, True, 1),
        (1.0, 2.0, False, 2),
        (1.0, 2.99, True, 2),
        (1.1, 3.3, False, 3),
        (3.7, 4.0, True, 3),
        (3.9, 4.1, False, 0),
    ],
)
def test_kdigo_stage(baseline, peak, rose_quickly, stage):
    assert kdigo_stage(baseline, peak, rose_quickly) == stage


@pytest.mark.parametrize(
    ("by_hour", "rose"),
    [
        ({0: 1.1, 48: 1.4}, True),
        ({0: 1.1, 49: 1.4}, False),
        ({0: 1.1, 24: 1.39}, False),
        ({0: 1.4, 24: 1.1}, False),
        ({0: 1.2, 72: 0.9, 96: 1.0, 120: 1.2}, True),
    ],
)
def test_rise_within_48_hours(by_hour, rose):
    assert rose_within_48_hours([(hour * HOUR, value) for hour, value in by_hour.items()]) is rose
