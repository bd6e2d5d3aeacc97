"""MUSIC's real patients, as FHIR charts through a hook, against the native model on the table."""

import numpy as np
import pytest

from heartcard.demo.patients import write_chart
from tests.charts import default_catalog
from tests.hooks import cards, estimates
from training.fitting.procedure import fit_procedure, repeatable
from training.shipped.rebuild import MUSIC_SPEC
from training.spec import read_spec
from training.workflows.train import read_cohorts

pytestmark = pytest.mark.slow


def native_music(table):
    """Each patient's facts, and by package what a fresh fit that never touches ONNX gives them."""
    spec = read_spec(MUSIC_SPEC)
    cohorts = read_cohorts(spec, table, default_catalog())
    with repeatable():
        risks = {
            cohort.endpoint.id: fit_procedure(cohort.sample, spec, ["cox"]).predictor.risks(cohort.sample.matrix)
            for cohort in cohorts
        }
    sample = cohorts[0].everything
    patients = [
        {variable.key: variable.value(x) for variable, x in zip(sample.variables, row, strict=True) if not np.isnan(x)}
        for row in sample.matrix
    ]
    return patients, risks


def test_a_hook_gives_the_risks_of_the_native_model(outside):
    patients, risks = native_music(outside / "cohorts" / "music" / "subject-info.csv")
    inputs = max(map(len, patients))
    compared = 0
    for row, values in enumerate(patients):
        if len(values) < inputs or values["lvef"] > 35:
            continue
        story = {name: [value, 200] for name, value in values.items() if value is not False}
        story |= {"age": values["age"], "sex": values["sex"], "heart_failure": [True, 200]}
        shown = estimates(cards(write_chart(default_catalog(), "p", story).resources)["heart-failure"])
        for model, native in risks.items():
            assert [risk["risk"] for risk in shown[model]["risks"]] == pytest.approx(native[row], abs=1e-5)
            compared += 1
        for sudden, any_cause in zip(shown["music-scd"]["risks"], shown["music-death"]["risks"], strict=True):
            assert sudden["risk"] <= any_cause["risk"]
    assert compared > 900
