"""Templates, simulated cohorts and the replicas."""

import csv
import re
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import norm

from fhir_mapping.catalog.catalog import default_catalog
from fhir_mapping.fact import Fact
from heartcard.cli import main
from heartcard.demo.patients import write_chart
from models_onnx.package import SHIPPED, load_package
from tests import hooks
from training.spec import read_spec
from training.tables.columns import spell
from training.tables.headers import header_of
from training.workflows.simulate import read_simulation, simulate
from training.workflows.train import read_cohorts

CATALOG = default_catalog()


@pytest.mark.parametrize("study", ["tavi", "af-ablation", "cardiac-arrest"])
def test_a_cohort_matches_its_papers_table_within_sampling_error(study):
    table, simulation = simulate(study, CATALOG, 12_000, seed=1), read_simulation(study)
    event, errors = table.iloc[:, -1] == "yes", []
    for key, given in simulation.variables.items():
        by_outcome = study != "af-ablation" and key != table.columns[-1]
        for side, rows in ((0, ~event), (-1, event)) if by_outcome else ((0, event | ~event),):
            cells = table[header_of(key, CATALOG)][rows & (table[header_of(key, CATALOG)] != "")]
            shares = [((cells == "yes").mean(), given.percent[side] / 100)] if given.percent else []
            for group, count in zip(given.classes, given.counts[side] if given.counts else (), strict=True):
                texts = [spell([value]) for value in (group if isinstance(group, tuple) else [group])]
                shares.append((cells.isin(texts).mean(), count / sum(given.counts[side])))
            errors += [(seen - true) / np.sqrt(true * (1 - true) / len(cells) + 1e-12) for seen, true in shares]
            if given.mean:
                errors.append((cells.astype(float).mean() - given.mean[side]) / given.sd[side] * np.sqrt(len(cells)))
                assert cells.astype(float).std() == pytest.approx(given.sd[side], rel=0.25)
            if given.quartiles:
                assert np.percentile(cells.astype(float), [25, 50, 75]) == pytest.approx(given.quartiles[side], abs=1)
    assert np.abs(errors).max() < norm.isf(0.005 / len(errors))


@pytest.mark.parametrize("study", ["tavi", "af-ablation", "cardiac-arrest", "heart-failure"])
def test_a_template_filled_as_its_dictionary_says_is_read_by_its_spec(study, tmp_path):
    assert main(["template", study, "--out", str(tmp_path / "s")]) == 0
    assert main(["template", study, "--out", str(tmp_path / "s")]) == 2
    random, size, columns = np.random.default_rng(0), 900, {}
    with (tmp_path / "s/dictionary.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            values = row["values"].partition(";")[0]
            if span := re.fullmatch(r"a number from (\S+) to (\S+)", values):
                columns[row["column"]] = np.linspace(float(span[1]), float(span[2]), 9)[1:3]
            else:
                columns[row["column"]] = {
                    "any text": range(10**6),
                    "like 2020-12-31": ["2020-12-31"],
                    "a number, zero or more": [100, 500],
                }.get(values, values.split(", "))
    with (tmp_path / "s/registry.csv").open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [[options[random.integers(len(options))] for options in columns.values()] for _ in range(size)]
        )
    spec = read_spec(tmp_path / "s/study.toml")
    cohort = read_cohorts(replace(spec, endpoints=spec.endpoints[-1:]), tmp_path / "s/registry.csv", CATALOG)[0]
    assert [variable.key for variable in cohort.everything.variables if variable.is_fact] == list(spec.columns)
    assert not cohort.origin.simulated


def test_time_to_shock_cannot_matter_in_asystole(predict):
    arrest = {"age": 70, "sex": "male", "resuscitation_minutes": 10, "arrest_location": "icu"}
    inputs = load_package(SHIPPED / "ihca-xgboost-replica", CATALOG).manifest.inputs
    arrest |= {given.fact: "no" for given in inputs if isinstance(given.typical, bool)}
    rows = [
        arrest | {"arrest_rhythm": rhythm, "minutes_to_shock": minutes}
        for rhythm in ("asystole", "vf_vt")
        for minutes in ("", 1, 9)
    ]
    risks = [float(row["risk_favourable_survival"]) for row in predict("ihca-xgboost-replica", rows)]
    assert risks[0] == risks[1] == risks[2]
    assert risks[4] > risks[5]


def test_the_tavi_papers_eight_patients_get_an_answer_or_doubt_through_a_hook(outside):
    client = hooks.client_for(replicas=True)
    text = (outside.parent / "papers/tavi-survival.txt").read_text("utf-8")
    lines = text[text.index("\nID\t1\t2") :].splitlines()[2:18]
    numbers = ("hemoglobin", "wbc", "crp", "lvef", "qrs_duration", "qtc", "annulus_area", "annulus_perimeter")
    for age, *cells in zip(*[line.split("\t")[1:] for line in lines], strict=True):
        peak, sex, arteries, diabetes, nyha, af, leak = cells[8:]
        story = {
            name: [float(cell) * (10 if name == "crp" else 1), 8] for name, cell in zip(numbers, cells, strict=False)
        }
        illnesses = {"extracardiac_arteriopathy": arteries, "diabetes": diabetes, "persistent_or_permanent_af": af}
        story |= {name: [True, 400] for name, cell in illnesses.items() if cell == "Yes"}
        story |= {
            "age": int(float(age)),
            "sex": sex.lower(),
            "admitted": 4,
            "aortic_stenosis": [True, 300],
            "tavi": [True, 3],
        }
        story |= {"creatinine": [float(peak), 1], "nyha": [["I", "II", "III"].index(nyha) + 1, 8]}
        story["aortic_regurgitation"] = ["none" if leak == "No" else leak.lower(), 1]
        card = hooks.cards(write_chart(CATALOG, "p", story).resources, hooks.DISCHARGE, client)["tavi"]
        estimate = hooks.estimates(card)["malavi-replica"]
        assert estimate["status"] == "answered" or estimate["reasons"] == [{"code": "in-doubt"}]


@pytest.mark.parametrize(("known", "codes"), [(5, {"missing-input"}), (6, set())])
def test_a_model_that_fills_its_own_gaps_declines_with_over_half_missing(known, codes):
    model = load_package(SHIPPED / "malavi-replica", CATALOG)
    facts = {given.fact: Fact(given.typical if at < known else None) for at, given in enumerate(model.manifest.inputs)}
    (estimate,) = model.estimate_all([facts], population=())
    assert len(facts) == 12
    assert {reason.code for reason in estimate.reasons} - {"in-doubt"} == codes


def test_a_bare_name_cannot_stand_for_a_fact_at_two_times(tmp_path, capsys):
    shutil.copytree(SHIPPED / "af-network-replica", tmp_path / "m")
    manifest = (tmp_path / "m/manifest.json").read_text()
    (tmp_path / "m/manifest.json").write_text(manifest.replace("hypertension@baseline", "diabetes@after"))
    (tmp_path / "t.csv").write_text("age,diabetes\n60,yes\n")
    assert main(["predict", str(tmp_path / "m"), str(tmp_path / "t.csv"), "--out", str(tmp_path / "o.csv")]) == 2
    assert "uses both diabetes@after and diabetes@baseline" in capsys.readouterr().err
