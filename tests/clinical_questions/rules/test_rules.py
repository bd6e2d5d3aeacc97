"""The engine, and every example on the page of rules."""

from itertools import product
from pathlib import Path

import pytest

from clinical_questions.heart_failure.question import QUESTION
from clinical_questions.rules.advice import RuleSet
from clinical_questions.rules.clauses import AddsUp, Patient, Surely
from clinical_questions.rules.examples import NOT_KNOWN, shipped_examples
from clinical_questions.rules.readings import Found, Is, Measured
from clinical_questions.rules.rule import Rule, Suggestion
from clinical_questions.wording.rule_page import shipped_page
from fhir_mapping.catalog.catalog import default_catalog
from fhir_mapping.catalog.schema import Drug, History
from fhir_mapping.fact import NO, NOT_FETCHED, NOT_RECORDED, Fact, Missing
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.selectors import is_key
from fhir_mapping.timeline import Moment
from fhir_mapping.times import DAY, instant

CATALOG, NOW = default_catalog(), 1.8e9
RULES = RuleSet(QUESTION.rules)
EXAMPLES = shipped_examples()


def facts_from(discharge=False, **known):
    return Facts.without_a_chart(CATALOG, Moment(NOW, discharge, current=True), known)


def example_facts(example):
    given = EXAMPLES.usual | example.given

    def fact(key):
        name, selector = FactKey.parse(key)
        written = given.get(key, given.get(name) if "ago" in selector or selector == "lowest" else None)
        if written is None:
            return (
                NO if selector == "ordered" or isinstance(CATALOG.definitions[name], History | Drug) else NOT_RECORDED
            )
        value, days = written if isinstance(written, tuple) else (written, 0)
        return NOT_FETCHED if value == NOT_KNOWN else Fact(value, time=instant(NOW - days * DAY))

    # What an example says of the LVEF is not also said of its past.
    past = {"lvef@90d-ago": NOT_RECORDED, "lvef@90d-ago:lvef": NOT_RECORDED}
    return facts_from(example.discharge, **{key: fact(key) for key in RULES.keys} | past)


def outcome(rule_id, facts):
    others = {rule.id for rule in QUESTION.rules} - {rule_id}
    advice = RuleSet(QUESTION.rules, off=others).advise(facts)
    if advice.findings:
        return "a danger" if advice.findings[0].due_now else "a remark"
    if advice.withheld or not advice.actions:
        return "the offer withheld" if advice.withheld else "nothing"
    if advice.actions[0].condition:
        return "the offer, on a condition"
    return "the offer, with a check" if advice.actions[0].check_first else "the offer"


@pytest.mark.parametrize(
    ("rule_id", "example"), [(rule_id, example) for rule_id, listed in EXAMPLES.examples.items() for example in listed]
)
def test_an_example_gets_what_the_page_says(rule_id, example):
    assert set(example.given) - {"diabetes"} <= set(RULES.keys)
    assert outcome(rule_id, example_facts(example)) == example.gets


def test_every_rule_is_whole():
    ids = [rule.id for rule in QUESTION.rules]
    assert sorted(EXAMPLES.examples) == sorted(ids)
    assert [key for key in RULES.keys if not is_key(CATALOG, key)] == []
    for place, rule in enumerate(QUESTION.rules):
        assert set(rule.yields_to) <= set(ids[:place]), rule.id
        assert len({example.gets for example in EXAMPLES.examples[rule.id]}) > 1, rule.id


def test_the_page_is_that_of_the_rules():
    assert (Path(__file__).parents[3] / "docs" / "rules.md").read_text("utf-8") == shipped_page()


def truth(value):
    return NOT_FETCHED if value is None else Fact(value)


@pytest.mark.parametrize(("first", "second"), list(product((False, None, True), repeat=2)))
def test_clauses_follow_kleenes_three_values(first, second):
    order = [False, None, True]
    patient = Patient(facts_from(copd=truth(first), asthma=truth(second)))
    copd, asthma = Found("copd"), Found("asthma")
    both, either = min(first, second, key=order.index), max(first, second, key=order.index)
    assert patient.meets(copd & asthma) is both
    assert patient.meets(AddsUp((copd, asthma), 2)) is both
    assert patient.meets(copd | asthma) is either
    assert patient.meets(AddsUp((copd, asthma), 1)) is either
    assert patient.meets(~copd) is order[2 - order.index(first)]
    assert patient.meets(Surely(copd)) is (first is True)


@pytest.mark.parametrize(
    ("clause", "bounds", "expected"),
    [
        (Measured("lvef", "<=", 35), (30, 35), True),
        (Measured("lvef", "<=", 35), (35, 40), None),
        (Measured("lvef", "<=", 35), (36, 40), False),
        (Is("nyha", (2, 3)), (2, 3), True),
        (Is("nyha", (2, 3)), (3, 4), None),
        (Is("nyha", (4,)), (2, 3), False),
    ],
)
def test_bounds_settle_a_clause_when_they_lie_on_one_side(clause, bounds, expected):
    assert Patient(facts_from(**{clause.key: Fact(reason=Missing.BOUND_ONLY, bounds=bounds)})).meets(clause) is expected


@pytest.mark.parametrize(
    ("indication", "known_to_clinician", "contraindication", "expected"),
    [
        (True, (True, True), False, ["Refer", "Why."]),
        (True, (True, True), True, ["withheld: asthma"]),
        (True, (True, True), None, ["Refer", "Why. Check first: asthma."]),
        (True, (None, True), False, ["Refer, if hypertension", "Why."]),
        (True, (None, True), True, ["withheld: asthma"]),
        (True, (None, None), False, []),
        (True, (False, True), False, []),
        (None, (True, True), False, []),
        (False, (True, True), True, []),
    ],
)
def test_what_a_rule_does_with_yes_no_and_not_known(indication, known_to_clinician, contraindication, expected):
    rule = Rule(
        id="r", title="R", says=Suggestion(order="pacing_review", label="Refer", brief="b", why="Why."), source="", checked="",
        indication=Found("copd"), conditional_on=(Found("hypertension"), Found("diabetes")), contraindications=(Found("asthma"),),
    )  # fmt: skip
    values = zip(
        ("copd", "hypertension", "diabetes", "asthma"), (indication, *known_to_clinician, contraindication), strict=True
    )
    advice = RuleSet([rule]).advise(facts_from(**{key: truth(value) for key, value in values}))
    words = [text for action in advice.actions for text in (action.label, action.why)]
    assert words + [f"withheld: {item.why}" for item in advice.withheld] == expected
