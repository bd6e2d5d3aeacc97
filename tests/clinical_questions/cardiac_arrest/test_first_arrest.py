"""Each step of the scope, with its cases. Times are in hours before now."""

from math import inf

import pytest

from clinical_questions.cardiac_arrest import first_arrest as steps
from fhir_mapping.chart.completeness import NOT_WHOLE, WHOLE
from fhir_mapping.times import HOUR, instant
from tests.charts import *


def arrest(hours, **fields):
    return condition("410429000", hours / 24, **fields)


def cpr(hours, **fields):
    return procedure("89666000", hours / 24, **fields)


def written_down(hours):
    return condition("410429000", None, recordedDate=ago(hours=hours))


def before_now(hours):
    return NOW.timestamp() - hours * HOUR


def entries_of(*resources):
    return steps.arrest_entries(facts_of(*resources))


@pytest.mark.parametrize(
    ("entry", "counts"),
    [
        (arrest(96), True),
        (cpr(96), True),
        (arrest(-2), False),
        (condition("429007001", 4), False),  # History of cardiac arrest
    ],
)
def test_arrest_entries(entry, counts):
    assert bool(entries_of(entry)) is counts


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (arrest(99), False),
        (arrest(100), True),
        (arrest(123), True),
        (arrest(124), False),
        (written_down(101), False),
    ],
)
def test_arrested_before_an_admission_100_hours_ago(entry, expected):
    assert steps.arrested_before_admission(entries_of(entry), instant(before_now(100))) is expected


@pytest.mark.parametrize(
    ("resources", "first", "second"),
    [
        ([arrest(96)], 96, None),
        ([arrest(96), cpr(95)], 96, None),
        ([arrest(96), cpr(94.9)], 96, 94.9),
        ([cpr(10), cpr(50), arrest(96)], 96, 50),
        ([arrest(120, verification="provisional"), cpr(96)], 96, None),
        ([written_down(120), cpr(96)], 96, None),
        ([condition("410429000", None, onsetDateTime=ago(4)[:10]), cpr(96)], 96, None),
    ],
)
def test_first_arrest(resources, first, second):
    found = steps.first_arrest(entries_of(*resources))
    assert (found.time.start, found.time.end) == (before_now(first), before_now(first))
    assert found.next_arrest == (inf if second is None else before_now(second))


@pytest.mark.parametrize(
    "entry", [written_down(96), arrest(96, verification="provisional"), condition("410429000", None)]
)
def test_there_is_no_first_arrest_without_a_certain_and_dated_entry(entry):
    assert steps.first_arrest(entries_of(entry)) is None


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([encounter("IMP", 7)], False),
        ([encounter("IMP", 7), given("arrest_location", "icu", days=4)], False),
        ([encounter("IMP", 7), given("arrest_location", "other", days=4)], True),
        ([encounter("EMER", 4.1, 3.9), encounter("IMP", 3.9)], True),
    ],
)
def test_was_outside_the_wards(resources, expected):
    assert steps.was_outside_the_wards(facts_of(*resources, index=ago(4))) is expected


@pytest.mark.parametrize(
    ("hours", "status", "answers", "expected"),
    [
        (0.5, "completed", [], True),
        (0.5, "in-progress", [], False),
        (1, "in-progress", [], True),
        (96, "completed", [given("return_of_circulation", True, days=4)], True),
        (96, "completed", [given("return_of_circulation", False, days=4)], False),
    ],
)
def test_circulation_restored(hours, status, answers, expected):
    facts = facts_of(encounter("IMP", 7), cpr(hours, status=status), *answers, index=ago(hours=hours))
    assert steps.circulation_restored(facts, steps.first_arrest(steps.arrest_entries(facts))) is expected


@pytest.mark.parametrize(
    ("resources", "failed_searches", "status"),
    [
        ([encounter("IMP", 7)], [], "not-applicable"),
        ([encounter("IMP", 7)], ["conditions"], "undetermined"),
        ([encounter()], ["conditions"], "not-applicable"),
        ([], ["conditions", "encounters"], "undetermined"),
        ([arrest(96), encounter()], [], "not-applicable"),
        ([arrest(29 * 24)], ["encounters"], "hidden"),
        ([arrest(30 * 24)], ["encounters"], "undetermined"),
        ([arrest(96, verification="provisional")], ["encounters"], "undetermined"),
    ],
)
def test_scope_without_an_arrest_or_without_a_stay(resources, failed_searches, status):
    facts = facts_of(condition(HYPERTENSION), *resources)
    facts.chart.from_files = False
    facts.chart.note(["procedures"], WHOLE)
    facts.chart.note(failed_searches, NOT_WHOLE)
    assert steps.scope(facts).status == status
