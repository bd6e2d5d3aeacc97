"""Each step of the conduction check, with its cases. A pair is the finding before the TAVI, and after it."""

import pytest

from clinical_questions.tavi import ecg
from fhir_mapping.catalog.catalog import default_catalog
from fhir_mapping.fact import NOT_FETCHED, Fact
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.timeline import Moment
from tests.charts import *

NEW, OLD, NEVER, UNDATED = (False, True), (True, True), (False, False), (None, True)
RBBB_WITH_CHANGE = "earlier right bundle branch block with a further change"


def ecgs(qrs=(96, 96), pr=(170, 170), lbbb=NEVER, rbbb=NEVER, av_block=False, rhythm="sinus", peak_qrs=None):
    values = {"high_degree_av_block@after": av_block, "qrs_duration@peak": peak_qrs, "cardiac_rhythm@after": rhythm}
    for name, (before, after) in {"qrs_duration": qrs, "pr_interval": pr, "lbbb": lbbb, "rbbb": rbbb}.items():
        values |= {str(FactKey(name, "baseline")): before, str(FactKey(name, "after")): after}
    known = {
        key: NOT_FETCHED if value is None else Fact(value, source="Observation/1") for key, value in values.items()
    }
    return Facts.without_a_chart(default_catalog(), Moment(NOW.timestamp()), known)


def run(step, findings):
    facts = ecgs(**findings)
    return step(facts, ecg.compare_with_baseline(facts))


@pytest.mark.parametrize(
    ("findings", "lengthening", "new_blocks"),
    [
        ({"qrs": (96, 130), "pr": (170, 160)}, {"qrs_duration": 34, "pr_interval": -10}, []),
        ({"pr": (170, None)}, {"qrs_duration": 0, "pr_interval": None}, []),
        ({"pr": (170, None), "rhythm": "af"}, {"qrs_duration": 0}, []),
        ({"lbbb": NEW, "rbbb": OLD}, {"qrs_duration": 0, "pr_interval": 0}, ["lbbb"]),
        ({"rbbb": UNDATED}, {"qrs_duration": 0, "pr_interval": 0}, ["rbbb"]),
    ],
)
def test_compare_with_baseline(findings, lengthening, new_blocks):
    assert ecg.compare_with_baseline(ecgs(**findings)) == (lengthening, new_blocks)


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ({}, []),
        ({"av_block": True}, ["high-degree AV block"]),
        ({"lbbb": NEW}, []),
        ({"lbbb": NEW, "rbbb": NEW}, ["both left and right bundle branch block"]),
        ({"lbbb": OLD, "rbbb": NEW}, ["both left and right bundle branch block"]),
        ({"rbbb": OLD}, []),
        ({"rbbb": OLD, "lbbb": NEW}, [RBBB_WITH_CHANGE]),
        ({"rbbb": OLD, "pr": (170, 171)}, [RBBB_WITH_CHANGE]),
        ({"rbbb": OLD, "peak_qrs": 110}, [RBBB_WITH_CHANGE]),
        ({"rbbb": UNDATED, "pr": (170, 171)}, [RBBB_WITH_CHANGE]),
        ({"rbbb": NEW, "pr": (170, 171)}, []),
    ],
)
def test_blocks_for_pacing_review(findings, expected):
    assert run(ecg.blocks_for_pacing_review, findings) == expected


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ({"lbbb": OLD}, []),
        ({"lbbb": NEW}, ["new left bundle branch block"]),
        ({"lbbb": UNDATED}, ["possibly new left bundle branch block"]),
        ({"qrs": (96, 116)}, []),
        ({"qrs": (96, 117)}, ["QRS longer by 21 ms"]),
        ({"qrs": (160, 160)}, []),
        ({"qrs": (None, 150)}, []),
        ({"qrs": (None, 151)}, ["QRS of 151 ms with no earlier ECG to compare"]),
        ({"pr": (None, 241)}, ["PR of 241 ms with no earlier ECG to compare"]),
    ],
)
def test_conduction_changes(findings, expected):
    assert run(ecg.conduction_changes, findings) == expected


@pytest.mark.parametrize(
    ("qrs_by_hours_after_tavi", "expected"),
    [
        ({}, False),
        ({47: 140}, False),
        ({48: 140}, True),
        ({24: 140, 60: 160}, True),
        ({24: 140, 60: 161}, False),
        ({2: 100, 50: 140, 90: 140}, True),
        ({2: 100, 90: 140}, False),
    ],
)
def test_is_stable(qrs_by_hours_after_tavi, expected):
    results = [observation("8633-0", ms, "ms", 4 - hours / 24) for hours, ms in qrs_by_hours_after_tavi.items()]
    facts = facts_of(*results, index=ago(4))
    assert ecg.is_stable(facts, ecg.compare_with_baseline(facts)) is expected


@pytest.mark.parametrize(
    ("findings", "advice"),
    [
        ({"lbbb": NEW, "qrs": (96, 150)}, ""),
        ({"lbbb": NEW, "qrs": (96, 151)}, "tests should be considered"),
        ({"lbbb": NEW, "pr": (170, 240)}, ""),
        ({"lbbb": NEW, "pr": (170, 241)}, "tests should be considered"),
        ({"qrs": (119, 160)}, ""),
        ({"qrs": (120, 140)}, ""),
        ({"qrs": (120, 141)}, "tests may be considered"),
        ({"pr": (200, 221)}, "tests may be considered"),
        ({"lbbb": OLD, "pr": (170, 191)}, "tests may be considered"),
    ],
)
def test_reason_for_further_tests(findings, advice):
    assert run(ecg.reason_for_further_tests, findings).split(", ")[-1] == advice


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ({}, True),
        ({"rhythm": None}, True),
        ({"rhythm": "af"}, True),
        ({"rhythm": "other"}, False),
        ({"av_block": None}, False),
        ({"lbbb": (False, None)}, False),
    ],
)
def test_block_is_ruled_out(findings, expected):
    assert ecg.block_is_ruled_out(ecgs(**findings)) is expected
