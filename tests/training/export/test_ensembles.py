"""`heartcard compile --trees`, on two made-up trees whose scores can be added up by hand."""

import json
import math

import pytest

from fhir_mapping.fact import NOT_RECORDED, Fact
from heartcard.cli import main
from models_onnx.package import load_package

# Survival is 0.5 - 0.5 erf(score), so a score of 0 is 50%.
DESCRIPTION = """
inputs = [{ fact = "albumin", unit = "g/dL", supported = [0, 6] }, { fact = "rdw", unit = "%", supported = [10, 30] }]
names_in_trees = ["A", "R"]
examples = [{ values = [3, 20], score = 0, percent = 50 }]
survival = { scale = 0.5, gain = 1, centre = 0, width = 1, tail_from = 0.5, tail_rate = 2 }

[about]
id = "toy"
version = "1"
title = "Toy"
purpose = "A test."
outputs = [{ outcome = "death", label = "death" }]
provenance = { source = "arithmetic", method = "none" }
"""
FLOAT32_OF_3_7 = 3.700000047683716
NARROW_PEAK = {"input": "R", "threshold": 16.01, "below": 1, "at_or_above": -1}
TREES = [
    {"weight": 1, "tree": {"input": "A", "threshold": FLOAT32_OF_3_7, "below": 1, "at_or_above": -1}},
    {"weight": 1, "tree": {"input": "R", "threshold": 16, "below": -1, "at_or_above": NARROW_PEAK}},
]


def compiled(folder, description=DESCRIPTION, encoding="utf-8"):
    (folder / "toy.toml").write_text(description, encoding)
    (folder / "trees.json").write_text(json.dumps({"divisor": 2, "trees": TREES}), encoding)
    return main(
        ["compile", str(folder / "toy.toml"), "--trees", str(folder / "trees.json"), "--out", str(folder / "toy")]
    )


def test_thresholds_are_met_in_float64_and_a_range_finds_a_narrow_peak(tmp_path):
    assert compiled(tmp_path) == 0
    model = load_package(tmp_path / "toy")
    risks = [model.estimate({"albumin": Fact(value), "rdw": Fact(20)}).risks[0].risk for value in (3.7, FLOAT32_OF_3_7)]
    assert risks == pytest.approx([0.5, 0.5 + 0.5 * math.erf(-1)], abs=1e-6)
    (risk,) = model.estimate({"albumin": Fact(3), "rdw": NOT_RECORDED}).risks
    assert (risk.low, risk.high) == pytest.approx((0.5, 1 - (0.5 - 0.5 * math.erf(0.5)) / math.e), abs=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("percent = 50", "percent = 50.1", "worked example 1"),
        ("score = 0,", "score = 0.001,", "worked example 1"),
        ('["A", "R"]', '["A", "X"]', "a tree uses R"),
        ("[3, 20]", "[3]", "one entry for each input"),
        (", supported = [0, 6]", "", "supported range"),
        ('title = "Toy"', "", "title"),
        ("[about]", '[about]\ntiming = { days_old = 9, days_apart = 9, may_be_newer = ["age"] }', "timing names age"),
    ],
)
def test_a_faulty_description_leaves_no_package(tmp_path, capsys, old, new, message):
    assert compiled(tmp_path, DESCRIPTION.replace(old, new)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "toy").exists()


@pytest.mark.parametrize(
    ("old", "new"), [("[about]", "[about"), ("survival =", "survivl ="), ("[3, 20]", "[3]"), ('title = "Toy"', "")]
)
def test_an_error_names_the_file_once(tmp_path, capsys, old, new):
    assert compiled(tmp_path, DESCRIPTION.replace(old, new)) == 2
    assert capsys.readouterr().err.count("toy.toml") == 1


def test_files_may_begin_with_a_byte_order_mark(tmp_path):
    assert compiled(tmp_path, encoding="utf-8-sig") == 0
