"""Hard charts through a hook: what each must and must not get, and then its whole card, as stored in `cards.md`.

After a change of wording, run this with HEARTCARD_STORE_CARDS=1 and read the difference as a cardiologist would.
"""

import json
import os
from functools import cache
from pathlib import Path
from statistics import median

import pytest

from tests.hooks import *

CHARTS, STORED = Path(__file__).with_name("charts"), Path(__file__).with_name("cards.md")
FOUR = ["beta_blocker", "acei_or_arb", "mra", "sglt2_inhibitor"]
ICD, CRT, ANTICOAGULANT = "icd_evaluation", "crt_evaluation", "anticoagulation_review"
ADVANCED, IRON = "advanced_heart_failure_referral", "iron_therapy_review"

# By chart: the classes proposed, the referrals offered, and the dangers.
RIGHT = {
    "h01": (FOUR[2:], [IRON], []),
    "h02": (FOUR, [], []),
    "h03": (FOUR[3:], [], []),
    "h04": (FOUR, [], []),
    "h06": (FOUR, [], []),
    "h07b": (FOUR, [], []),
    "h08": ([], [ICD], []),
    "h09": ([], [ICD, CRT], []),
    "h09b": ([], [CRT], []),
    "h10": ([], [], ["potassium-stop"]),
    "h10b": ([], [], ["potassium-on-therapy"]),
    "h11": ([], [ADVANCED, CRT], ["low-pressure", "slow-pulse", "heart-block"]),
    "h12": ([], [], ["arni-with-acei", "harmful-with-reduced-lvef", "worsens-heart-failure"]),
    "h13": (FOUR[:1], [], []),
    "h14": (FOUR, [], []),
    "h15": ([], [ICD], []),
    "h16": ([], [ADVANCED], ["low-pressure"]),
    "h17": ([], [], []),
    "h18": ([], [ANTICOAGULANT], []),
    "h19": (FOUR, [], []),
    "h22": (FOUR[2:], [], []),
    "t06": ([], [ANTICOAGULANT], []),
    "x-chronic-vf": ([], [ICD], []),
    "x-old-vf": ([], [ICD], []),
    "x-peripartum": ([], [], []),
    "x-savr": ([], [], []),
    "x-severe-as": ([], [], []),
    "x-denovo": (["beta_blocker", *FOUR[2:]], [], []),
    "y-chronic-hf": ([], [ICD], []),
    "y-nyha-II": ([], [ICD], []),
}


@cache
def cards_for(name):
    (path,) = CHARTS.glob(f"{name}-*")
    resources = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    return cards_at("2027-01-04T12:00:00Z", resources, DISCHARGE if resources[1]["class"]["code"] == "IMP" else VIEW)


def card(name):
    return cards_for(name)["heart-failure"]


@pytest.mark.parametrize("name", RIGHT)
def test_a_chart_gets_the_right_advice(name):
    shown = card(name)
    referrals = [order for order in offered(shown) if order in (ICD, CRT, ANTICOAGULANT, ADVANCED, IRON)]
    assert (proposed(shown), referrals, dangers(shown)) == RIGHT[name]
    assert len(shown["summary"]) < 140
    assert shown["summary"].endswith("% risk of death in 1 year")
    assert all(item["rule"] for part in ("findings", "actions") for item in assessment(shown).get(part, ()))
    if dangers(shown):
        assert (shown["indicator"], shown["detail"].startswith("**Act now**")) == ("warning", True)


def test_two_lvefs_in_one_band_give_one_figure():
    maggic = estimates(card("y-chronic-hf"))["maggic"]
    assert ("points" in maggic, "missing" in maggic) == (True, False)


def test_old_results_are_called_old_and_are_named_as_checks():
    detail = card("h22")["detail"]
    assert "inpatient values" not in detail
    assert "Check first: potassium (last 2026-01-29); eGFR (last 2026-01-29)" in detail
    assert "Older results used, from as early as 2026-01-29" in detail


def test_a_survivor_of_vf_is_told_of_no_wait():
    assert [name for name in ("h15", "x-chronic-vf", "x-old-vf") if "3 months" in card(name)["detail"]] == []


def test_af_with_no_anticoagulant_is_on_the_tavi_card_too():
    tavi = cards_for("t06")["tavi"]
    assert (ANTICOAGULANT in offered(tavi), "AF with no anticoagulant" in tavi["summary"]) == (True, True)


def test_the_detail_is_about_a_hundred_words():
    assert median(len(card(name)["detail"].split()) for name in RIGHT) <= 110


def test_the_whole_cards_are_as_stored():
    def written(name):
        shown = card(name)
        buttons = "".join(f"- Button: {suggestion['label']}\n" for suggestion in shown.get("suggestions", ()))
        kept_back = "".join(f"- Withheld, {rule}: {why}\n" for rule, why in withheld(shown).items())
        return f"# {name} ({shown['indicator']})\n\n> {shown['summary']}\n\n{shown['detail']}\n\n{buttons}{kept_back}"

    text = "\n".join(map(written, RIGHT))
    if os.environ.get("HEARTCARD_STORE_CARDS"):
        STORED.write_text(text, "utf-8")
    assert text == STORED.read_text("utf-8")
