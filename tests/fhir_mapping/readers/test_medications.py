import pytest

from tests.charts import *

STATIN = order("atorvastatin 20 mg")
METOPROLOL = {"resourceType": "Medication", "id": "m", "code": concept("6918", RXNORM)}


def referring(reference, **fields):
    return order(None, medicationReference=reference, **fields)


def course(start, end, **fields):
    bounds = {"start": ago(start), "end": ago(end)}
    return order("metoprolol", dosageInstruction=[{"timing": {"repeat": {"boundsPeriod": bounds}}}], **fields)


def statement(**fields):
    return resource(
        "MedicationStatement", medicationCodeableConcept={"text": "Bisoprolol"}, **{"status": "active"} | fields
    )


def dose(drug, hours, **fields):
    given_at = {
        "status": "completed",
        "medicationCodeableConcept": {"text": drug},
        "effectiveDateTime": ago(hours=hours),
    }
    return resource("MedicationAdministration", **given_at | fields)


CASES = {
    "ATC": ([order(concept("C07AB07", ATC))], True),
    "RxNorm ingredient": ([order(concept("20352", RXNORM))], True),
    "unlisted product, by its name": ([order(concept("999999", RXNORM, "Carvedilol 3.125 MG Oral Tablet"))], True),
    "brand": ([order("TOPROL-XL 50mg")], True),
    "contained": ([referring({"reference": "#m"}, contained=[METOPROLOL])], True),
    "referenced": ([referring({"reference": "Medication/m"}), METOPROLOL], True),
    "only a display": ([referring({"reference": "Medication/x", "display": "metoprolol (LOPRESSOR)"})], True),
    "name in an identifier": (
        [referring({"reference": "Medication/m"}), METOPROLOL | {"code": {}, "identifier": [{"value": "Metoprolol Tartrate"}]}],
        True,
    ),
    "ingredient": (
        [referring({"reference": "Medication/m"}), METOPROLOL | {"code": {}, "ingredient": [{"itemCodeableConcept": concept("C07AB02", ATC)}]}],
        True,
    ),
    "statement": ([statement()], True),
    "reported by the patient": ([order("metoprolol", intent="plan")], True),
    "given today": ([dose("metoprolol", 6)], True),
    "given last week": ([dose("metoprolol", 170)], False),
    "DSTU2": ([order("metoprolol", resourceType="MedicationOrder", authoredOn=None, dateWritten=ago(9))], True),
    "STU3, not taken": ([statement(taken="n")], False),
    "DSTU2, not taken": ([statement(wasNotTaken=True)], False),
    "stopped": ([order("metoprolol", status="stopped")], False),
    "on hold": ([order("metoprolol", status="on-hold")], False),
    "stopped early": ([course(30, -30, status="stopped")], False),
    "course over": ([course(30, 3)], False),
    "starts next week": ([course(-7, -30)], False),
    "prescription ran out": ([order("metoprolol", dispenseRequest={"validityPeriod": {"end": ago(9)}})], "not-recorded"),
    "unknown status": ([statement(status="unknown")], "not-recorded"),
    "as needed": ([order("labetalol", dosageInstruction=[{"asNeededBoolean": True, "route": {"text": "IV"}}])], "not-recorded"),
    "draft": ([order("metoprolol", status="draft")], False),
    "do not give": ([order("metoprolol", doNotPerform=True)], False),
    "eye drops by name": ([order("timolol 0.5% ophthalmic solution")], False),
    "eye drops by ATC": ([order(concept("S01ED01", ATC, "timolol"))], False),
    "eye drops by route": ([order("timolol", dosageInstruction=[{"route": concept("54485002")}])], False),
    "eye drops by the instruction": ([order("betaxolol", dosageInstruction=[{"text": "1 drop in each eye"}])], False),
    "an eye on the pulse": ([order("metoprolol", dosageInstruction=[{"text": "Keep an eye on your pulse"}])], True),
    "ordered but not taken": ([order("bisoprolol"), statement(status="not-taken", dateAsserted=ago(2))], "conflicting"),
    "another drug": ([order(concept("A02BC01", ATC))], False),
    "not returned": ([referring({"reference": "Medication/x"})], "unmapped"),
    "product code with no name": ([order(concept("999999", RXNORM))], "unmapped"),
    "unknown brand": ([order("Zorblatt 5 mg")], "unmapped"),
    "unknown brand, stopped": ([order("Zorblatt 5 mg", status="stopped")], False),
    "unknown brand beside the drug": ([order("Zorblatt 5 mg"), order("metoprolol")], True),
    "malformed": ([order("metoprolol", dosageInstruction="daily")], "unreadable"),
}  # fmt: skip


@pytest.mark.parametrize(("entries", "expected"), CASES.values(), ids=CASES)
def test_beta_blocker(entries, expected):
    assert said(facts_of(STATIN, *entries)["beta_blocker"]) == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (course(90, 10, status="stopped"), True),
        (course(90, 40, status="stopped"), False),
        (order("metoprolol", 90, status="stopped"), "not-recorded"),
        (course(200, -90, status="stopped", meta={"lastUpdated": ago(100)}), False),
        (order("metoprolol", 20), False),
    ],
)
def test_therapy_a_month_ago_is_judged_by_dates(entry, expected):
    assert said(facts_of(STATIN, entry, as_of=ago(30))["beta_blocker"]) == expected
    assert said(facts_of(STATIN, entry)["beta_blocker@30d-ago"]) == expected


def test_an_arni_counts_as_an_arb():
    assert facts_of(order("Entresto 49/51 mg"))["acei_or_arb"].value is True


def test_heparin_is_no_oral_anticoagulant():
    facts = facts_of(order(concept("B01AB05", ATC, "enoxaparin")))
    assert (said(facts["anticoagulant"]), said(facts["oral_anticoagulant"])) == (True, False)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            dose("norepinephrine", 0, effectiveDateTime=None, effectivePeriod={"start": ago(1)}, status="in-progress"),
            True,
        ),
        (dose("norepinephrine", 5), False),
        (order("phenylephrine 1 % nasal spray"), False),
        (order("phenylephrine 10 mg tablet"), False),
        (order(concept("1870230", RXNORM, "Epinephrine 1 MG/ML Auto-Injector")), False),
    ],
)
def test_a_vasopressor_must_be_infused(entry, expected):
    assert said(facts_of(entry, dose("acetaminophen", 2))["vasopressor"]) == expected
