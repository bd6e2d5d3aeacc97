import gzip
import json

import pytest

from heartcard_support.errors import InputError
from tests.charts import *

CREATININES = [observation(CREATININE, value, "mg/dL", days) for days, value in ((1, 1.1), (5, 1.5), (9, 1.9))]
HOME = "http://one.example/fhir"


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        (bundle(*CREATININES, next_page=True), 1.1),
        (bundle(*CREATININES[::-1], next_page=True), "not-fetched"),
        (bundle(CREATININES[1], next_page=True), "not-fetched"),
        (bundle(observation(LVEF, 30, "%", 1), CREATININES[1], next_page=True), "not-fetched"),
        (bundle(*CREATININES, outcome("information", "informational", epic="59205")), "not-fetched"),
        (bundle(*CREATININES, outcome("information", "incomplete")), "not-fetched"),
        (bundle(*CREATININES[::-1], total=40), "not-fetched"),
        (bundle(*CREATININES, outcome(epic="59204")), "not-fetched"),
        (bundle(*CREATININES, outcome("error", "timeout")), "not-fetched"),
        (bundle(*CREATININES, outcome("information", "informational")), 1.1),
        (bundle(*CREATININES, outcome(code="processing", epic="4101")), 1.1),
        (bundle(*CREATININES[1:], CREATININES[0] | {"subject": {"reference": "Patient/q"}}), "not-fetched"),
    ],
)
def test_latest_needs_a_list_that_is_whole_or_seen_to_be_newest_first(search, expected):
    assert said(facts_of(search)["creatinine"]) == expected


def test_a_first_page_proves_what_it_holds_and_nothing_else():
    facts = facts_of(bundle(condition(DIABETES), next_page=True), bundle(*CREATININES, next_page=True))
    assert [said(facts[name]) for name in ("diabetes", "copd", "sodium")] == [True, "not-fetched", "not-fetched"]


def test_included_resources_do_not_make_a_short_list_whole():
    search = bundle(order("atorvastatin"), {"resourceType": "Medication", "id": "m"}, total=2)
    assert said(facts_of(search)["beta_blocker"]) == "not-fetched"


def test_all_pages_together_are_whole():
    first = bundle(condition(DIABETES), link=[{"relation": "next", "url": f"{HOME}/page2"}])
    second = bundle(condition(HYPERTENSION), link=[{"relation": "self", "url": f"{HOME}/page2"}])
    assert said(facts_of(first, second)["copd"]) is False


@pytest.mark.parametrize(
    ("subject", "entry_url", "used"),
    [
        ({"reference": "Patient/p"}, f"{HOME}/Condition/1", True),
        ({"reference": "Patient/p/_history/3"}, None, True),
        ({"reference": f"{HOME}/Patient/p"}, None, True),
        ({"reference": "urn:uuid:p"}, None, True),
        ({"identifier": {"system": LOCAL, "value": "7"}}, None, True),
        ({"reference": f"Patient?identifier={LOCAL}|7"}, None, True),
        ({"identifier": {"system": LOCAL, "value": "8"}}, None, False),
        ({"reference": "http://two.example/fhir/Patient/p"}, None, False),
        ({"reference": "Patient/p"}, "http://two.example/fhir/Condition/1", False),
        ({"reference": "Group/p"}, None, False),
        ({"reference": "Patient/pp"}, None, False),
        ({"display": "Somebody"}, None, False),
    ],
)
def test_another_patients_resource_is_never_used(subject, entry_url, used):
    entries = [
        {"fullUrl": f"{HOME}/Patient/p", "resource": patient(identifier=[{"system": LOCAL, "value": "7"}])},
        {"fullUrl": entry_url, "resource": condition(DIABETES, subject=subject)},
    ]
    chart = Export(default_catalog(), read_resources([{"resourceType": "Bundle", "entry": entries}])).chart()
    assert Facts(chart, Moment(NOW.timestamp()))["diabetes"].value is (True if used else None)


def test_an_export_decides_once_which_lists_are_whole():
    other = [patient(id="q"), condition(DIABETES, subject={"reference": "urn:uuid:q"})]
    export = Export(default_catalog(), read_resources([patient(), *other]))
    moment = Moment(NOW.timestamp())
    assert {chart.patient_id: said(Facts(chart, moment)["diabetes"]) for chart in export.charts()} == {
        "p": False,
        "q": True,
    }
    assert said(Facts(export.chart("p"), moment)["diabetes"]) is False
    with pytest.raises(InputError, match="2 patients"):
        export.chart()


RESOURCES = [patient(), condition(DIABETES)]
LINES = "\r\n\r\n".join(map(json.dumps, RESOURCES)).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chart.json", json.dumps(bundle(*RESOURCES), indent=2).encode("utf-8-sig")),
        ("chart.txt", LINES),
        ("chart.ndjson.GZ", gzip.compress(LINES)),
        ("chart.json", json.dumps(RESOURCES).encode()),
    ],
)
def test_files_are_read_by_content(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    chart = Export(default_catalog(), read_resources([tmp_path / name])).chart()
    assert (chart.patient_id, len(chart.resources["Condition"])) == ("p", 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ndjson", LINES + b'\n{"resourceType": ', "a.ndjson, line 4"),
        ("a.json", b'{"resourceType": "Bundle", "entry": [', "a.json: .*truncated"),
        ("a.json", b"<Bundle/>", "XML"),
        ("a.json", b"", "no FHIR resource"),
        ("a.json", b'{"a": 1}', "no FHIR resource"),
        ("a.json", "{}".encode("utf-16"), "not UTF-8"),
        ("a.json.gz", gzip.compress(LINES)[:40], "a.json.gz"),
        ("a.json", b'{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_resources([tmp_path / name]))


@pytest.mark.parametrize(
    ("url", "more", "expected"),
    [
        ("https://ehr.example/fhir/Condition?patient=p&_count=50", {}, False),
        ("Condition?subject=Patient%2Fp", {"total": 0}, False),
        ("https://ehr.example/fhir/Condition?patient=p", {"total": 3}, "not-fetched"),
        ("https://ehr.example/fhir/Condition?patient=q", {}, "not-fetched"),
        ("https://ehr.example/fhir/Condition?patient=p&code=1", {}, "not-fetched"),
        ("https://ehr.example/fhir/Condition?patient=p&_count=0", {}, "not-fetched"),
        ("https://ehr.example/fhir/Condition?patient=p", {"entry": [{"fullUrl": "urn:x"}]}, "not-fetched"),
        ("https://ehr.example/fhir/Device?patient=p", {}, "not-fetched"),
    ],
)
def test_an_empty_search_for_everything_says_that_there_is_none(url, more, expected):
    assert said(facts_of(bundle(link=[{"relation": "self", "url": url}], **more))["copd"]) == expected


def test_no_drug_needs_both_lists_to_be_empty():
    empty = [
        bundle(link=[{"relation": "self", "url": f"Medication{kind}?patient=p"}]) for kind in ("Request", "Statement")
    ]
    assert [said(facts_of(*lists)["statin"]) for lists in (empty[:1], empty[1:], empty)] == ["not-fetched"] * 2 + [
        False
    ]


def test_a_devices_name_is_read_whatever_json_escapes_in_it():
    icd = device(None, type=None, deviceName=[{"name": 'Implantable cardioverter defibrillator "Zoë"'}])
    assert (
        facts_of(icd, device("337414009"))["icd_present"].note == "an entry may mean it, but its code does not say so"
    )
