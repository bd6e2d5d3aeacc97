import pytest

from heartcard.cli import main
from tests.charts import *
from tests.exports import of, table, write_export

STROKE, COPD, ICD = "230690007", "13645005", "72506001"


def diagnosed(*more, **own):
    """Within the limits from an LVEF of 400 days ago, and last seen 100 days ago."""
    return [
        patient(**own),
        condition(HEART_FAILURE, 900),
        observation(LVEF, 50, "%", 800),
        observation(LVEF, 30, "%", 400),
        observation(CREATININE, 1.1, "mg/dL", 410),
        encounter("AMB", 100.1, 100),
        procedure("80146002", 5000),
        *more,
    ]


def extract(tmp_path, *options, **charts):
    resources = [resource for name, chart in charts.items() for resource in of(name, chart)]
    return table("extract", write_export(tmp_path / "export", resources), "--limited", *options)


def test_without_limits_the_cohort_is_everybody_from_their_diagnosis(tmp_path):
    preserved = [patient(), condition(HEART_FAILURE, 500), observation(LVEF, 55, "%", 510)]
    uncoded = [patient(), condition(DIABETES), observation(LVEF, 40, "%", 300)]
    resources = [*of("a", diagnosed()), *of("b", preserved), *of("c", uncoded)]
    rows = table("extract", write_export(tmp_path / "export", resources))
    assert {name: (row["as_of"][:10], row["lvef (%)"]) for name, row in rows.items()} == {
        "a": (ago(900)[:10], ""),
        "b": (ago(500)[:10], "55.0"),
        "c": (ago(300)[:10], "40.0"),
    }


def ends(rows, column="death"):
    return {
        name: (row[column], row["follow_up_days"] and round(float(row["follow_up_days"]))) for name, row in rows.items()
    }


def test_the_future_is_no_feature(tmp_path):
    later = [
        observation(CREATININE, 4, "mg/dL", 399),
        observation(BMI, 31, "kg/m2", 405, issued=ago(300)),
        condition(DIABETES, 2000, recordedDate=ago(200)),
        condition(COPD, 399),
        order("bisoprolol", 390),
        device(ICD),
    ]
    columns = ("lvef (%)", "creatinine (mg/dL)", "bmi (kg/m2)", "diabetes", "copd", "beta_blocker", "icd_present")
    row = extract(tmp_path, "--add", "icd_present", a=diagnosed(*later))["a"]
    assert row["as_of"] == ago(400).replace("+00:00", "Z")
    assert [row[name] for name in columns] == ["30.0", "1.1", "", "no", "no", "no", ""]
    row = extract(tmp_path, "--add", "icd_present", "--hindsight", a=diagnosed(*later))["a"]
    assert [row[name] for name in columns] == ["30.0", "1.1", "31.0", "yes", "no", "no", "yes"]


def test_the_index_is_the_first_moment_at_which_a_hook_would_have_answered(tmp_path):
    coded_late = [resource for resource in diagnosed() if resource["resourceType"] != "Condition"]
    rows = extract(
        tmp_path,
        admitted=diagnosed(encounter("IMP", 402, 395), observation(CREATININE, 2, "mg/dL", 396)),
        late=[*coded_late, condition(HEART_FAILURE, 900, recordedDate=ago(350))],
        never=[patient(), condition(HEART_FAILURE), observation(LVEF, 55, "%")],
    )
    assert ends(rows) == {"admitted": ("no", 295), "late": ("no", 250)}
    assert rows["admitted"]["creatinine (mg/dL)"] == "2.0"
    rows = extract(tmp_path, "--discharge", outpatient=diagnosed(), admitted=diagnosed(encounter("IMP", 310, 300)))
    assert ends(rows) == {"admitted": ("no", 200)}


def test_death_and_censoring(tmp_path, capsys):
    died_in_hospital = {
        "dischargeDisposition": concept("exp", "http://terminology.hl7.org/CodeSystem/discharge-disposition")
    }
    charts = {
        "died": diagnosed(deceasedDateTime=ago(50)),
        "on-the-ward": diagnosed(encounter("IMP", 70, 60, hospitalization=died_in_hospital)),
        "alive": diagnosed(encounter("AMB", 10, status="cancelled"), order("ramipril", 5)),
        "tested": diagnosed(observation("2093-3", 190, "mg/dL", 20), observation("2093-3", 190, "mg/dL", 10)),
        "undated": diagnosed(deceasedBoolean=True),
    }
    expected = {"died": ("yes", 350), "on-the-ward": ("yes", 340), "alive": ("no", 300), "tested": ("no", 390)}
    assert ends(extract(tmp_path, **charts)) == expected
    assert "Left out: 1 who died on an unknown date" in capsys.readouterr().err
    cut_short = extract(tmp_path, "--until", ago(55), "--complete-follow-up", **charts)
    assert ends(cut_short) == {
        "died": ("no", 345),
        "on-the-ward": ("yes", 340),
        "alive": ("no", 345),
        "tested": ("no", 345),
    }


def test_deaths_long_after_the_last_contact_need_a_choice_of_censoring(tmp_path, capsys):
    charts = {
        "soon": diagnosed(deceasedDateTime=ago(11)),
        "late": diagnosed(deceasedDateTime=ago(9)),
        "no": diagnosed(),
    }
    deaths = {"soon": ("yes", 389), "late": ("yes", 391)}
    assert ends(extract(tmp_path, "--censor-at-last-contact", **charts)) == deaths | {"no": ("no", 300)}
    assert "1 died over 90 days after their last contact" in capsys.readouterr().err
    assert ends(extract(tmp_path, "--until", ago(0), "--complete-follow-up", **charts)) == deaths | {"no": ("no", 400)}
    assert "last contact" not in capsys.readouterr().err

    earlier = tmp_path / "earlier.csv"
    earlier.write_text("kept")
    assert main(["extract", str(tmp_path / "export"), "--out", str(earlier), "--replace"]) == 2
    assert "1 died over 90 days after their last contact, so" in capsys.readouterr().err
    assert earlier.read_text() == "kept"


def test_an_illness_as_the_outcome(tmp_path):
    rows = extract(
        tmp_path,
        *("--outcome", "stroke_or_tia"),
        stroke=diagnosed(condition(STROKE, 250), deceasedDateTime=ago(50)),
        died=diagnosed(deceasedDateTime=ago(50)),
        copied=diagnosed(condition(STROKE, 900), condition(STROKE, None, recordedDate=ago(250))),
        again=diagnosed(condition(STROKE, 900), condition(STROKE, 200)),
        suspected=diagnosed(condition(STROKE, 250, verification="provisional")),
        refuted=diagnosed(condition(STROKE, 250, verification="refuted")),
    )
    assert ends(rows, "later_stroke_or_tia") == {
        "stroke": ("yes", 150),
        "died": ("died", 350),
        "copied": ("no", 300),
        "again": ("yes", 200),
        "suspected": ("", ""),
        "refuted": ("no", 300),
    }


def test_a_transfer_is_no_readmission(tmp_path):
    stays = [encounter("IMP", 402, 398), encounter("IMP", 398, 395), encounter("IMP", 300, 290)]
    assert ends(extract(tmp_path, "--outcome", "admission", a=diagnosed(*stays)), "later_admission") == {
        "a": ("yes", 95)
    }


def test_relapse_after_an_ablation_with_a_blanking_period(tmp_path):
    def ablated(*days_in_af):
        rhythms = [given("cardiac_rhythm", "af", days=days) for days in days_in_af]
        volumes = [given("la_volume_index", 40, "mL/m2", 410), given("la_volume_index", 60, "mL/m2", 399)]
        return [patient(), procedure("af_ablation", 400, OURS), encounter("AMB", 30.1, 30), *volumes, *rhythms]

    options = ("--question", "af-ablation", "--outcome", "cardiac_rhythm=af,flutter", "--blanking", 90)
    rows = extract(tmp_path, *options, early=ablated(405, 380), late=ablated(380, 200, 100))
    assert ends(rows, "later_cardiac_rhythm") == {"early": ("no", 370), "late": ("yes", 200)}
    assert rows["late"]["la_volume_index@baseline (mL/m2)"] == "40.0"


def test_facts_at_discharge_with_time_counted_from_the_procedure(tmp_path, capsys):
    results = [observation(CREATININE, value, "mg/dL", days) for value, days in ((1, 201), (3, 198), (5, 190))]
    chart = [patient(deceasedDateTime=ago(50)), procedure("tavi", 200, OURS), encounter("IMP", 202, 195), *results]
    options = ("--question", "tavi", "--facts", "creatinine@baseline", "creatinine@peak")
    options += ("--censor-at-last-contact",)
    row = extract(tmp_path, *options, "--discharge", a=chart)["a"]
    assert list(row.values())[3:7] == ["1.0", "3.0", "yes", "150.0"]
    assert main(["extract", str(tmp_path / "export"), "--out", str(tmp_path / "t.csv"), *options]) == 2
    assert "creatinine@peak is known only after the event" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cpc", "died", "expected"), [(1, None, "yes"), (3, None, "no"), (None, 195, "no"), (None, None, "")]
)
def test_the_state_at_discharge_after_an_arrest_that_was_coded_late(tmp_path, cpc, died, expected):
    chart = [
        patient(deceasedDateTime=died and ago(died)),
        encounter("IMP", 202, 195),
        condition("cardiac_arrest", 200, OURS, recordedDate=ago(180)),
        given("resuscitation_minutes", 12, "min", 199.98),
        *([given("cpc_at_discharge", cpc, days=195.1)] if cpc else []),
    ]
    row = extract(tmp_path, "--question", "cardiac-arrest", "--outcome", "cpc_at_discharge@after=1,2", a=chart)["a"]
    assert (row["later_cpc_at_discharge"], row["resuscitation_minutes@event (min)"]) == (expected, "12.0")


@pytest.mark.parametrize(("values", "expected"), [("1,2", "no"), ("3,4,5", "yes")])
def test_a_death_before_noon_that_is_dated_by_its_day_is_a_poor_outcome(tmp_path, values, expected):
    day = ago(195)[:10]
    stay = encounter("IMP", 202, 195, period={"start": ago(202), "end": f"{day}T09:00:00Z"})
    chart = [patient(deceasedDateTime=day), stay, condition("cardiac_arrest", 200, OURS)]
    rows = extract(tmp_path, "--question", "cardiac-arrest", "--outcome", f"cpc_at_discharge@after={values}", a=chart)
    assert rows["a"]["later_cpc_at_discharge"] == expected
