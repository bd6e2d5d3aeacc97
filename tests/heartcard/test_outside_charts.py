"""Other people's charts. Expected values were read from the raw files."""

import gzip
import json

import pytest

import heartcard
from heartcard.cli import main
from tests.charts import *

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def samples(outside):
    return outside / "fhir"


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def by_question(*chart, **options):
    return {assessed["question"]: assessed for assessed in heartcard.assess(*chart, **options)["assessments"]}


def test_every_file_is_read_or_refused_in_one_line(samples, capsys, caplog):
    files = [path for path in sorted(samples.rglob("*json*")) if path.name != "log.ndjson"]
    refused = [path.name for path in files if main(["check", str(path)])]
    assert refused == ["prefetch-high.json", "prefetch-low.json", "prefetch-moderate.json"]
    assert len(capsys.readouterr().err.splitlines()) == 3
    assert not caplog.records


def test_a_synthea_heart_failure_chart(samples):
    found = by_question(samples / "synthea/fb08980f.json.gz", as_of="2004-06-01")["heart-failure"]
    expected = {
        "lvef": 26.68, "age": 85, "sex": "female", "nyha": 2, "systolic_bp": 128, "bmi": 27.37, "creatinine": 0.47,
        "current_smoker": False, "diabetes": False, "copd": False, "heart_failure_months": 13, "beta_blocker": True,
        "acei_or_arb": True,
    }  # fmt: skip
    assert {name: found["facts"][name]["value"] for name in expected} == expected
    # LVEF 5, age 10, pressure 3, BMI 2, NYHA 2.
    assert found["estimates"][0]["points"] == 22


@pytest.mark.parametrize("step", [1, -1])
def test_two_lvefs_at_one_instant_give_a_range_in_either_order(samples, step):
    chart = load(samples / "synthea/Dennis_Durgan.json.gz")
    found = by_question(chart | {"entry": chart["entry"][::step]}, as_of="2008-06-01")["heart-failure"]
    assert (found["facts"]["lvef"]["reason"], "lvef" in found["estimates"][0]["missing"]) == ("conflicting", True)


@pytest.mark.parametrize(
    ("name", "as_of", "question", "has_card"),
    [
        ("Jamison785_Denesik803", "1998-06-01", "heart-failure", True),
        ("Allen322_Ferry570", "2019-02-15", "af-ablation", True),
        ("Isaura_Dietrich", "2001-11-15", "af-ablation", True),
        ("Mafalda_Turcotte", "2019-04-01", "af-ablation", True),
        ("Max_Dicki", "2019-04-01", "af-ablation", True),
        ("Edythe31_Morar593", "2018-07-01", "af-ablation", False),
    ],
)
def test_who_gets_a_card(samples, name, as_of, question, has_card):
    status = by_question(samples / f"synthea/{name}.json.gz", as_of=as_of)[question]["status"]
    assert status in (("answered", "no-comment") if has_card else ("not-applicable",))


def test_an_ablation_after_an_arrest_is_not_for_the_patients_af(samples):
    chart = Export(default_catalog(), read_resources([samples / "synthea/Max_Kris.json.gz"])).chart()
    facts = Facts(chart, Moment(NOW.timestamp()))
    assert [facts[name].value for name in ("atrial_fibrillation", "cardiac_ablation", "af_ablation")] == [
        True,
        True,
        False,
    ]


def test_mimics_tavi_patient_is_found_by_procedure_and_gets_a_card_at_discharge(samples):
    files = [
        samples / f"mimic-iv-demo/Mimic{kind}.ndjson.gz" for kind in ("Patient", "Encounter", "Condition", "Procedure")
    ]
    found = by_question(files, as_of="2176-11-22", discharge=True, patient="f5a99b42-365c-5f7e-bcab-4fa33b3cc88e")[
        "tavi"
    ]
    assert (found["status"], found["event"]["time"]) == ("no-comment", "2176-11-19")
