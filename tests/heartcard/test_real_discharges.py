"""Real heart failure patients, through a hook."""

import csv
import gzip
import json

import pytest

from benchmarks.real_charts import ASKED, music
from clinical_questions.assessor import assess_question
from fhir_mapping.mapper import Facts
from tests.hooks import *

pytestmark = pytest.mark.slow


def test_every_mimic_discharge_gets_a_figure_and_an_action(outside):
    folder, summaries = outside / "fhir/mimic-iii-heart-failure", []
    for row in csv.DictReader((folder / "discharges.csv").read_text().splitlines()):
        resources = [
            entry["resource"] for entry in json.loads(gzip.decompress((folder / row["file"]).read_bytes()))["entry"]
        ]
        resources.sort(key=lambda r: (r["resourceType"] != "Patient", r.get("id") != row["file"].partition(".")[0]))
        if row["hospice"] == "no":
            card = cards_at(row["discharge"], resources, DISCHARGE)["heart-failure"]
            assert card["suggestions"]
            summaries.append(card["summary"])
    assert [summary.endswith("% risk of death in 1 year") for summary in summaries] == [True] * 29
    assert sum("\N{EN DASH}" not in summary for summary in summaries) >= 18


def test_music_keeps_its_referrals_without_a_class_or_an_onset_and_hears_of_crt(outside):
    def assessed(**options):
        return [assess_question(ASKED, Facts(*visit), at_bedside=True) for visit in music(outside, **options)]

    def referred(assessments):
        return [any(action.order == "icd_evaluation" for action in card.actions) for card in assessments]

    whole = assessed()
    assert (len(whole), referred(whole)) == (547, referred(assessed(with_class_and_onset=False)))
    assert sum(referred(whole)) > 300
    wide = [card for card in whole if card.facts["lbbb"].value and (card.facts["qrs_duration"].value or 0) >= 150]
    told = [card for card in wide if {"crt", "wide-qrs"} & {item.rule for item in (*card.actions, *card.findings)}]
    assert len(told) == sum(not card.facts["crt_present"].value for card in wide) > 100
