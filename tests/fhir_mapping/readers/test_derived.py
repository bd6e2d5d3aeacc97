import pytest

from tests.charts import *


def body(age, sex, weight, height, creatinine):
    measured = [("29463-7", weight, "kg"), ("8302-2", height, "cm"), (CREATININE, creatinine, "mg/dL")]
    return [patient(age, sex), *(observation(*values) for values in measured)]


@pytest.mark.parametrize(
    ("person", "clearance", "egfr", "surface"),
    [
        ((70, "male", 70, 170, 1.2), 56.71, 65.1, 1.82),
        ((84, "female", 58, 156, 1.0), 38.34, 55.6, 1.59),
        ((45, "female", 80, 168, 0.6), 149.54, 112.7, 1.93),
    ],
)
def test_worked_renal_examples(person, clearance, egfr, surface):
    facts = facts_of(*body(*person))
    assert facts["creatinine_clearance"].value == pytest.approx(clearance, abs=0.005)
    assert facts["egfr"].value == pytest.approx(egfr, abs=0.05)
    assert facts["body_surface_area"].value == pytest.approx(surface, abs=0.005)


@pytest.mark.parametrize(
    ("qt", "rate", "bazett", "fridericia"), [(400, 75, 447, 431), (360, 100, 465, 427), (480, 50, 438, 452)]
)
def test_worked_qtc_examples(qt, rate, bazett, fridericia):
    later_pulse = observation("8867-4", 130, "/min", days=1)
    facts = facts_of(observation("8634-8", qt, "ms"), observation("8867-4", rate, "/min"), later_pulse)
    assert (round(facts["qtc"].value), round(facts["qtc_fridericia"].value)) == (bazett, fridericia)


def test_qt_is_not_corrected_by_another_days_pulse():
    assert (
        said(facts_of(observation("8634-8", 400, "ms"), observation("8867-4", 75, "/min", 6))["qtc"]) == "not-recorded"
    )


def test_the_newer_of_a_reported_and_a_derived_bmi_counts():
    height, reported = observation("8302-2", 170, "cm", 900), observation(BMI, 30, "kg/m2", 10)
    assert said(facts_of(height, reported, observation("29463-7", 72.25, "kg", 5))["bmi"]) == 25
    assert said(facts_of(height, reported, observation("29463-7", 72.25, "kg", 20))["bmi"]) == 30
    assert said(facts_of(height, reported, observation("29463-7", 72.25, "stone", 5))["bmi"]) == "unknown-unit"


def test_indexed_volume():
    facts = facts_of(*body(60, "male", 80, 180, 1), observation("79983-3", 90, "mL"))
    assert facts["la_volume_index"].value == 45


@pytest.mark.parametrize(
    ("born", "as_of", "age"),
    [("1950-06-15", "2020-06-14", 69), ("1950-06-15", "2020-06-15", 70), ("1950", "2020-06-15", "bound-only"),
     ("1950-02", "2020-06-15", 70), ("2086-05-22", "2150-01-01", 63), ("2086-05-22", "2020-01-01", "implausible"),
     ("soon", "2020-01-01", "unreadable")],
)  # fmt: skip
def test_age(born, as_of, age):
    assert said(facts_of(patient(birthDate=born), as_of=as_of)["age"]) == age


def test_months_count_from_the_first_diagnosis_and_a_date_of_recording_is_only_a_bound():
    first = condition(HEART_FAILURE, onsetDateTime="2019-01-15")
    later = condition(REDUCED_EF, onsetDateTime="2020-05-01")
    assert said(facts_of(later, first, as_of="2020-07-14")["heart_failure_months"]) == 17
    assert said(facts_of(later, first, as_of="2020-07-15")["heart_failure_months"]) == 18
    noted = facts_of(condition(HEART_FAILURE, None, recordedDate="2020-01-15"), as_of="2020-07-15")[
        "heart_failure_months"
    ]
    assert (noted.reason, noted.bounds[0]) == ("bound-only", 6)


@pytest.mark.parametrize(
    ("baseline", "afterwards", "stage"),
    [
        (1.0, {1: 1.4}, 1),
        (0.9, {1: 1.2}, 1),
        (1.0, {1: 1.29}, 0),
        (1.0, {1: 1.1, 4: 1.3, 6.5: 1.45}, 0),
        (1.0, {3: 1.0, 4: 1.3}, 1),
        (1.0, {6: 1.5}, 1),
        (1.1, {5: 2.5}, 2),
        (1.0, {5: 3.0}, 3),
        (3.7, {1: 4.0}, 3),
        (4.2, {1: 4.2}, 0),
        (1.0, {8: 3.0}, "not-recorded"),
    ],
)
def test_kdigo(baseline, afterwards, stage):
    results = [
        observation(CREATININE, value, "mg/dL", 10 - day) for day, value in ({-1: baseline} | afterwards).items()
    ]
    assert said(facts_of(*results, index=ago(10))["kdigo_stage"]) == stage


@pytest.mark.parametrize(
    ("time", "night", "weekend"),
    [
        ("2024-05-03T22:59:00+02:00", False, False),
        ("2024-05-03T23:00:00+02:00", True, True),
        ("2024-05-06T06:59:00+02:00", True, True),
        ("2024-05-06T07:00:00+02:00", False, False),
        ("2024-05-06T07:00:00Z", "unmapped", "unmapped"),
        ("2024-05-06", "not-recorded", "not-recorded"),
    ],
)
def test_night_and_weekend_are_in_local_time(time, night, weekend):
    facts = facts_of(index=time)
    assert (said(facts["night"]), said(facts["weekend"])) == (night, weekend)


def test_non_insulin_diabetes():
    assert said(facts_of(condition(DIABETES), order("metformin"))["non_insulin_diabetes"]) is True
    assert said(facts_of(condition(DIABETES), order("insulin glargine"))["non_insulin_diabetes"]) is False
    assert said(facts_of(condition(DIABETES))["non_insulin_diabetes"]) == "not-fetched"


@pytest.mark.parametrize(
    ("visits", "setting"),
    [
        ([encounter("IMP", 3), encounter("AMB")], "inpatient"),
        ([encounter("IMP", 9, 3), encounter("AMB")], "outpatient"),
        ([encounter("IMP", 9, 3)], "not-recorded"),
        ([encounter(start=3, class_="inpatient")], "inpatient"),
        ([encounter("IMP", 3, status="entered-in-error")], "not-recorded"),
        ([encounter(class_={"system": LOCAL, "code": "4"})], "unmapped"),
    ],
)
def test_care_setting(visits, setting):
    assert said(facts_of(*visits)["care_setting"]) == setting
