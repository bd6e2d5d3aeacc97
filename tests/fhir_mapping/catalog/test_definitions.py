import csv
from contextlib import suppress
from pathlib import Path

import pytest
from ucumvert import PintUcumRegistry

from fhir_mapping.catalog.catalog import default_catalog
from fhir_mapping.catalog.schema import Quantity
from fhir_mapping.catalog.terminology import listed_codes
from fhir_mapping.fact_page import reference
from fhir_mapping.fhir.datatypes import Coding, Concept

CATALOG = default_catalog()
LOOK_ALIKES = {
    "not_lvef": "lvef", "not_current_weight": "weight", "not_bmi": "bmi", "not_serum_creatinine": "creatinine",
    "not_hemoglobin": "hemoglobin", "not_nt_probnp": "nt_probnp", "not_nyha_class": "nyha", "not_osa": "sleep_apnea",
    "not_diabetes": "diabetes", "not_in_hospital_cardiac_arrest": "cardiac_arrest", "not_cpr": "cpr", "not_tavi": "tavi",
    "not_pvi": "af_ablation", "not_systemic_beta_blocker": "beta_blocker", "not_drug_vasopressor": "vasopressor",
}  # fmt: skip


def codes_in(system):
    return {
        code
        for definition in CATALOG.definitions.values()
        for _, _, codes in listed_codes(definition)
        for code in codes.get(system, ())
    }


def facts_shown_by(row):
    concept = Concept((Coding(row["system"], row["code"]),))
    meanings = [meaning for procedure in (False, True) for meaning in CATALOG.terminology.meanings(concept, procedure)]
    return {meaning.fact for meaning in meanings if meaning.role not in ("excludes", "maybe")}


@pytest.fixture(scope="module")
def checked_codes(outside):
    with (outside.parent / "reference" / "codes.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_no_look_alike_shows_the_fact_that_it_resembles(checked_codes):
    rows = [row for row in checked_codes if row["concept"].startswith("not_")]
    assert {row["concept"] for row in rows} == set(LOOK_ALIKES)
    assert [row["code"] for row in rows if LOOK_ALIKES[row["concept"]] in facts_shown_by(row)] == []


def test_no_unverified_code_is_a_default(checked_codes):
    assert [row["code"] for row in checked_codes if row["status"] != "CHECKED" and facts_shown_by(row)] == []


def test_loinc_check_digits():
    def luhn(number):
        digits = [int(digit) * (2 - place % 2) for place, digit in enumerate(reversed(number))]
        return -sum(digit // 10 + digit % 10 for digit in digits) % 10

    terms = [code.split("-") for code in codes_in("loinc") if not code.startswith("LA")]
    assert [number for number, check in terms if luhn(number) != int(check)] == []


def test_pure_scale_factors_agree_with_ucum():
    registry, compared = PintUcumRegistry(), 0
    for name, definition in CATALOG.definitions.items():
        for unit in definition.units if isinstance(definition, Quantity) else ():
            expected = None
            # Mass to molar, equivalents and annotations are beyond a generic converter.
            with suppress(Exception):
                expected = (7 * registry.from_ucum(unit) / registry.from_ucum(definition.unit)).to("").magnitude
            if isinstance(expected, int | float):
                compared += 1
                assert CATALOG.convert(name, 7, unit) == pytest.approx(expected, rel=1e-4), (name, unit)
    assert compared > 50


@pytest.mark.parametrize("edge", [90, 110, 130, 150, 170, 210, 250])
def test_a_band_edge_survives_the_trip_through_another_unit(edge):
    assert CATALOG.convert("creatinine", edge, "umol/L", "umol/L") == edge


def test_the_fact_reference_is_that_of_the_definitions():
    assert (Path(__file__).parents[3] / "docs" / "facts.md").read_text("utf-8") == reference(CATALOG)
