import json
import time
from random import Random
from unittest.mock import Mock

import pytest

from heartcard.cli import main
from heartcard.monitoring import retrain

pytestmark = pytest.mark.slow

HEADER = "MRN,age,sex,lvef,nyha,systolic_bp,bmi,creatinine (mg/dL),current_smoker,diabetes,copd,heart_failure_months,beta_blocker,acei_or_arb,death,follow_up_days"


def rows(first, count):
    """Here death goes with a high blood pressure, which MAGGIC takes as a good sign."""
    for number in range(first, first + count):
        random = Random(number)
        pressure = random.randint(95, 170)
        died = random.random() < (pressure - 85) / 100
        yield f"{number},70,male,30,2,{pressure},25,1.1,no,no,no,30,yes,yes,{'yes' if died else 'no'},{random.randint(1, 364) if died else 400}"


@pytest.fixture
def run(tmp_path, capsys):
    (spec := tmp_path / "quick.toml").write_text(
        'learners = ["logistic"]\nreject.method = "none"\n[validation]\nfolds = 2\nrepeats = 1\ninner_folds = 2\n'
    )

    def run(lines, *options, status=0, header=HEADER):
        (data := tmp_path / "registry.csv").write_text("\n".join([header, *lines]))
        outcome = ["--outcome", "death", "--time", "follow_up_days", "--horizon", "365", "--jobs", "1"]
        where = ["--data", str(data), "--out", str(tmp_path / "runs"), "--current", "maggic"]
        assert main(["retrain", str(spec), *outcome, *where, *options]) == status
        return "".join(capsys.readouterr())

    return run


def test_a_better_challenger_and_when_the_next_is_due(run, tmp_path, monkeypatch):
    assert "To promote it" in run(rows(0, 300))
    (result,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/comparison.json"))
    assert result["verdict"] == "better"
    assert result["current"]["auc"]["value"] < 0.5 < result["challenger"]["auc"]["value"]

    # From here on only the decision matters, so each fit is interrupted.
    monkeypatch.setattr(retrain, "train", Mock(side_effect=KeyboardInterrupt))
    still_followed = [line.replace(",no,400", ",no,30") for line in rows(1000, 50) if line.endswith(",no,400")]
    assert run([*rows(0, 399), *still_followed]).startswith("Not due: 99 new outcomes")
    assert run(rows(0, 400), status=130).startswith("Refitting: 100 new outcomes")
    assert run(rows(0, 320), "--new-outcomes", "20", status=130).startswith("Refitting")
    later = time.time() + 32 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert run(rows(0, 300), status=130).startswith("Refitting: 0 new outcomes (of 100) and 1 months")
    assert run(rows(0, 300), "--months", "3").startswith("Not due")

    renamed = HEADER.replace("MRN", "id")
    assert "identified by 'MRN' before" in run(rows(0, 300), header=renamed, status=2)
    assert run(rows(0, 300), "--months", "3", "--patient", "id", header=renamed).startswith("Not due: 0 new")


def test_a_failed_run_leaves_nothing_and_another_outcome_is_refused(run, tmp_path):
    assert "too few events" in run(rows(0, 60), status=2)
    assert not list(tmp_path.glob("runs/*"))
    assert "with --patient" in run(rows(0, 60), header=HEADER.replace("MRN", "marker"), status=2)
    assert "maggic predicts death by day 365, death by day 1095" in run(rows(0, 300), "--horizon", "200", status=2)


def test_runs_are_not_written_into_a_model_package(run, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/manifest.json").write_text("{}")
    assert "is a model package" in run(rows(0, 60), status=2)
