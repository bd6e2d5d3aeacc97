"""What is taken from a table's headers when no spec says otherwise."""

import numpy as np
import pandas as pd
import pytest

from fhir_mapping.catalog.catalog import default_catalog
from heartcard_support.errors import InputError
from training.cohort.sample import Outcome
from training.fitting.cutoffs import choose_cut_offs
from training.spec import Endpoint, Reject, Spec
from training.workflows.train import read_cohorts


@pytest.fixture
def cohort(tmp_path):
    def read(table, column="died", **endpoint):
        table.to_csv(tmp_path / "table.csv", index=False)
        spec = Spec(endpoints=(Endpoint(column=column, **endpoint),))
        return read_cohorts(spec, tmp_path / "table.csv", default_catalog())[0]

    return read


@pytest.mark.parametrize("header", ["Patient MRN", "record_id", "Hospital Number", "enrolment_id"])
def test_repeated_patients_are_found_under_other_names_and_prothrombin_time_is_not_one(cohort, registry, header):
    table = pd.concat([registry] * 2).rename(columns={"Patient ID": header}).assign(PT=np.arange(600) % 7 + 10)
    assert len(set(cohort(table).everything.patients)) == 300


@pytest.mark.parametrize(
    ("header", "event", "is_death", "favourable"),
    [
        ("Status (0=alive, 1=dead)", (), True, False),
        ("Status (1: alive, 0: dead)", (), False, False),
        ("died (1=no, 0=yes)", (), False, False),
        ("survival_status", (), True, False),
        ("survived", (), True, True),
        ("survived", (1,), True, True),
    ],
)
def test_the_outcome_follows_its_headers_key(cohort, registry, header, event, is_death, favourable):
    read = cohort(registry.rename(columns={"died": header}), header, event=event)
    assert read.everything.outcome.status.event.tolist() == (registry.died == is_death).tolist()
    assert read.endpoint.favourable is favourable


@pytest.mark.parametrize("header", ["time", "futime", "DaysToDeath", "os_months", "days_observed", "age_end"])
def test_follow_up_time_is_stopped_under_its_usual_names(cohort, registry, header):
    with pytest.raises(InputError, match=header):
        cohort(registry.assign(**{header: np.arange(300) % 37}))


@pytest.mark.parametrize(("header", "days"), [("fu_wks", 7), ("FuMonths", 365 / 12), ("fu_5_year_months", 365 / 12)])
def test_the_unit_of_time_is_read_from_its_header(cohort, registry, header, days):
    times = np.arange(300) % 37 + 1
    read = cohort(registry.assign(**{header: times}), time=header, horizons=(int(20 * days),))
    assert read.everything.outcome.days == pytest.approx(times * days)


def test_a_common_event_does_not_make_everybody_high_risk():
    random = np.random.default_rng(0)
    risks = random.uniform(0.2, 1, 2000)
    status = Outcome((random.random(2000) < risks).astype(int), (1,), None, (None,)).status
    assert choose_cut_offs(risks, status, Reject(), "bounded").high >= status.event.mean()


def test_a_key_written_with_colons_is_followed(predict):
    rows = [{"age": 50, "sex": "m", "diabetes (1: no, 0: yes)": code} for code in (0, 1)]
    others = dict.fromkeys(("heart_failure", "hypertension", "stroke_or_tia", "vascular_disease"), "no")
    assert [row["points"] for row in predict("cha2ds2-vasc", [row | others for row in rows])] == ["1", "0"]
