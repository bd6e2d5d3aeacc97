"""Export, extract, train, serve, monitor, retrain."""

import json
import shlex
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from fastapi.testclient import TestClient
from lifelines import KaplanMeierFitter

from fhir_mapping.catalog.catalog import default_catalog
from heartcard.access import clients_of
from heartcard.bulk.tables import fact_column
from heartcard.cli import main
from heartcard.record.database import configured_url, open_database
from heartcard.server.app import Server
from heartcard.settings import load_setup
from tests.charts import *
from tests.exports import simulated_clinic, table, write_export
from tests.hooks import KEY, assessment, request_for, send

pytestmark = pytest.mark.slow

QUICK = 'learners = ["logistic"]\n[validation]\nfolds = 3\nrepeats = 1\ninner_folds = 2\n'


def served(site):
    setup = load_setup(site, serving=True)
    clients = clients_of(setup.settings, site.parent, {"HEARTCARD_API_KEY": KEY})
    return TestClient(
        Server(setup, open_database(configured_url()), clients).app(), headers={"Authorization": f"Bearer {KEY}"}
    )


def export_of(folder, clinic):
    return write_export(folder, [resource for _, chart in clinic.values() for resource in chart])


def test_the_whole_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    early, later = simulated_clinic(220), simulated_clinic(260, seed=1, first=220, days=(800, 400))
    facts = ("--limited", "--facts", "age", "sex", "creatinine", "lvef", "diabetes")
    table("extract", export_of(tmp_path / "first", early), *facts)
    command = shlex.split(capsys.readouterr().out.partition("Next: heartcard ")[2].replace("DIR", "local"))
    Path("quick.toml").write_text(QUICK)
    assert main([command[0], "quick.toml", *command[1:], "--jobs", "1"]) == 0
    first = Path("extract.csv").rename("first.csv")
    manifest = Path("local/manifest.json").read_bytes()
    assert {given["fact"] for given in json.loads(manifest)["inputs"]} == set(facts[2:])

    (site := tmp_path / "site.toml").write_text('questions.heart-failure.models = ["maggic", "local"]\n')
    client = served(site)
    for index, chart in later.values():
        assert client.post("/assess", params={"as_of": ago(index)}, json=bundle(*chart)).status_code == 200

    export = export_of(tmp_path / "second", early | later)
    rows = table("extract", export, *facts)
    assert main(["monitor", "--config", str(site), "--outcomes", "extract.csv", "--out", "report.html"]) == 0
    page = Path("report.html").read_text()
    assert "pt-" not in page
    everyone = [cell.text for cell in BeautifulSoup(page, "html.parser").find("td", string="Everyone").parent("td")]
    days, died = zip(
        *((float(rows[name]["follow_up_days"]), rows[name]["death"] == "yes") for name in later), strict=True
    )
    assert everyone[1] == "260"
    assert abs(int(everyone[2].partition("%")[0]) - 100 * (1 - KaplanMeierFitter().fit(days, died).predict(365))) < 1

    retrain = ["retrain", "quick.toml", *command[3:-2], "--current", "local", "--out", "runs", "--jobs", "1"]
    assert main([*retrain, "--data", "extract.csv"]) == 2
    assert "--trained-on" in capsys.readouterr().err
    retrain += ["--trained-on", str(first)]
    assert main([*retrain, "--data", str(first)]) == 0
    assert capsys.readouterr().out.startswith("Not due: 0 new outcomes")
    assert main([*retrain, "--data", "extract.csv"]) == 0
    (run,) = Path("runs").iterdir()
    result, challenger = (json.loads((run / name).read_text()) for name in ("comparison.json", "package/manifest.json"))
    assert 100 < result["unseen"] < 160
    assert result["unseen"] + challenger["provenance"]["patients"] == 480
    assert result["verdict"] == "no-clear-difference"
    assert Path("local/manifest.json").read_bytes() == manifest
    assert "pt-" not in (run / "patients.json").read_text()
    capsys.readouterr()
    assert main([*retrain, "--data", "extract.csv"]) == 0
    assert capsys.readouterr().out.startswith("Not due: 0 new outcomes")

    # Promotion is an edit and a restart. The same patient then has the same facts in all three ways in.
    site.write_text(f'questions.heart-failure.models = ["maggic", "{run}/package"]\n')
    client, chart = served(site), heart_failure_chart()
    assessed = assessment(send(client, request_for(chart, client=client))[0])
    assert assessed["estimates"][1]["version"] == run.name
    export = write_export(tmp_path / "today", chart)
    columns = {fact_column(default_catalog(), key)[0]: fact.get("value", "") for key, fact in assessed["facts"].items()}
    worklist = table("batch", export, "--config", site, "--question", "heart-failure")["p"]
    cohort = table("extract", export, "--config", site, "--as-of", ago(0))["p"]
    inputs = list(cohort)[3:-3]
    assert len(inputs) == 13
    for name in inputs:
        assert (
            worklist[name] == cohort[name] == {"True": "yes", "False": "no"}.get(str(columns[name]), str(columns[name]))
        )
