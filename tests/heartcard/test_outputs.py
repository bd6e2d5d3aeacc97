"""What the offline commands leave on disk, when they finish and when they are stopped."""

import csv
import signal
from pathlib import Path

import pytest

from heartcard.cli import main
from heartcard.record import archive
from heartcard.record.database import configured_url, open_database
from training.export.packaging import staged_package
from training.workflows import predict

HEADER = "age,sex,lvef,nyha,systolic_bp,bmi,creatinine (umol/L),current_smoker,diabetes,copd,heart_failure_months,beta_blocker,acei_or_arb,note"
WELL = "50,female,45,1,160,31,70,no,no,no,1,yes,yes"
# 10 + 7 + 8 + 5 + 6 + 8 + 1 + 1 + 3 + 2 + 2 + 3 + 1 = 57 points, and MAGGIC's table ends at 50.
GRAVE = "85,male,15,4,90,14,300,yes,yes,yes,30,no,no"


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


@pytest.fixture
def score(tmp_path, out):
    def run(*rows, status=0):
        (table := tmp_path / "in.csv").write_text("\n".join([HEADER, *rows]))
        assert main(["predict", "maggic", str(table), "--out", str(out / "risks.csv")]) == status
        return list(csv.DictReader((out / "risks.csv").read_text().splitlines()))

    return run


@pytest.fixture
def terminate():
    def send(*_):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, "SIGTERM would end the process with no clean-up"
        signal.raise_signal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield send
    signal.signal(signal.SIGTERM, before)


def test_formulas_stay_text_and_signed_numbers_stay_numbers(score):
    formulas, numbers = ["=1+1", "@a", " +A1", "-1+1", "-E5", "+e2"], ["-1.5", "+2e-3", "-5%", "-"]
    rows = score(*(f"{WELL},{note}" for note in formulas + numbers))
    assert [row["note"] for row in rows] == [f"'{formula}" for formula in formulas] + numbers


def test_a_risk_past_the_end_of_its_table_is_marked(score):
    well, grave = score(f"{WELL},", f"{GRAVE},")
    assert well["reason"] == ""
    assert (grave["points"], grave["risk_death_365_low"], grave["reason"]) == ("57", "0.842", "at-least")


def test_exact_points_leave_the_range_empty_and_a_gap_fills_it(score):
    # Diabetes is worth 3 points, and the rest of WELL none.
    exact, ranged, declined = score(f"{WELL},", "50,female,45,1,160,31,70,no,,no,1,yes,yes,", f"5{WELL},")
    risks = [f"risk_death_{days}{end}" for days in (365, 1095) for end in ("", "_low", "_high")]
    added = ["status", "reason", "points", "group", *risks, "points_low", "points_high", "evidence", "facts_at_issue"]
    assert list(exact) == [*HEADER.split(","), *added]
    shown = ("status", "reason", "points", "points_low", "points_high", "facts_at_issue")
    assert [exact[name] for name in shown] == ["answered", "", "0", "", "", ""]
    assert [ranged[name] for name in shown] == ["answered", "", "", "0", "3", "diabetes"]
    assert [declined[name] for name in shown] == ["no-comment", "out-of-range", "", "", "", "age"]
    assert [declined[name] for name in risks] == [""] * 6


@pytest.mark.parametrize(
    ("command", "name", "message"),
    [
        (["predict", "maggic", "in.csv"], "notes.csv", "does not hold earlier predictions"),
        (["predict", "maggic", "in.csv"], "in.csv", "is the input"),
        (["predict", "maggic", "in.csv"], ".", "is a folder"),
        (["simulate", "tavi"], "notes.csv", "already exists"),
        (["simulate", "tavi"], "empty.csv", "exists"),
        (["template", "tavi"], ".", "already holds other files"),
        (["template", "tavi"], "notes.csv", "is not a folder"),
    ],
)
def test_other_files_are_not_overwritten(out, monkeypatch, capsys, command, name, message):
    files = {"in.csv": f"{HEADER}\n{WELL},\n", "notes.csv": "mine\n", "empty.csv": ""}
    monkeypatch.chdir(out)
    for file, text in files.items():
        (out / file).write_text(text)
    assert main([*command, "--out", name]) == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in out.iterdir()} == files


def test_predictions_are_private(score, out):
    score(f"{WELL},")
    assert (out / "risks.csv").stat().st_mode & 0o777 == 0o600


def test_a_stopped_predict_leaves_the_earlier_file_and_nothing_else(score, out, terminate, monkeypatch):
    before = score(f"{WELL},")
    monkeypatch.setattr(predict, "_facts_at_issue", terminate)
    assert score(f"{GRAVE},", status=130) == before
    assert [path.name for path in out.iterdir()] == ["risks.csv"]


def test_a_stopped_export_leaves_nothing(out, terminate, monkeypatch):
    open_database(configured_url()).dispose()
    monkeypatch.setattr(archive, "read_outbox", terminate)
    assert main(["record", "export", "--out", str(out / "record.ndjson")]) == 130
    assert not list(out.iterdir())


def test_a_period_that_ends_before_it_begins_is_not_an_empty_export(out, capsys):
    open_database(configured_url()).dispose()
    assert main(["record", "export", "--out", str(out / "r"), "--since", "2026-02-01", "--until", "2026-01-31"]) == 2
    assert "--since is after --until" in capsys.readouterr().err


def write_package(folder, text, then=lambda: None):
    with staged_package(folder, replace=True) as new:
        for name in ("manifest.json", "model.onnx"):
            (new / name).write_text(text)
        then()


def graphs(out):
    return sorted(path.read_text() for path in out.rglob("model.onnx"))


def test_a_stopped_package_leaves_the_earlier_one_and_nothing_else(out, terminate):
    write_package(out / "model", "first")
    write_package(out / "model", "second")
    with pytest.raises(KeyboardInterrupt):
        write_package(out / "model", "third", then=terminate)
    assert [path.name for path in out.iterdir()] == ["model"]
    assert graphs(out) == ["second"]


def test_a_package_stranded_by_a_power_cut_outlives_later_runs(out, monkeypatch):
    write_package(out / "model", "first")
    rename = Path.rename

    def lose_power(path, target):
        """Nothing changes on disk after the first rename."""
        rename(path, target)
        disk.setattr(Path, "rename", lambda *_: None)
        disk.setattr("shutil.rmtree", lambda *_, **__: None)

    with monkeypatch.context() as disk:
        disk.setattr(Path, "rename", lose_power)
        write_package(out / "model", "unfinished")
    monkeypatch.setattr("time.time", lambda: 1e11)
    write_package(out / "model", "later")
    assert graphs(out) == ["first", "later"]
