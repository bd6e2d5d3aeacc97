import gzip
import json
import re

import pytest

from cds_hooks.fhir_client.client import MAX_PAGES
from tests.charts import *
from tests.hooks import *
from tests.servers import FhirServer

CHART = heart_failure_chart()
TOKEN = "token-of-this-call"
POINTS = 30  # MAGGIC's worked example


@pytest.fixture(scope="module")
def _both():
    with FhirServer() as first, FhirServer() as second:
        yield first, second
        for server in (first, second):
            server.reset()
            server.shutdown()


@pytest.fixture
def fhir(_both):
    _both[0].reset(CHART)
    return _both[0]


@pytest.fixture
def other(_both):
    _both[1].reset(CHART)
    return _both[1]


@pytest.fixture(scope="module")
def client(_both):
    with client_for(fhir_servers=(_both[0].base + "/",), deadline_seconds=20) as client:
        yield client


def asking(server, chart=CHART, bare=False, **prefetch):
    request = request_for(chart, **prefetch) | {"fhirServer": server.base, "fhirAuthorization": {"access_token": TOKEN}}
    return request | {"prefetch": {}} if bare else request


def beta_blocker(cards):
    fact = assessment(cards[0])["facts"]["beta_blocker"]
    return fact.get("value", fact.get("reason"))


def first_page(url, *resources, **fields):
    return bundle(*resources or [order("atorvastatin")], link=[{"relation": "next", "url": url}], **fields)


@pytest.mark.parametrize("page_size", [100, 1])
def test_a_call_without_prefetch_gets_the_card_of_one_with(client, fhir, page_size):
    fhir.page_size = page_size
    (card,) = send(client, asking(fhir, bare=True))
    assert estimates(card)["maggic"]["points"] == POINTS
    assert assessment(card) == assessment(cards(CHART)["heart-failure"])
    assert {headers["Authorization"] for _, headers in fhir.seen} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize("answer", [..., "garbage", outcome("error", "timeout"), bundle(total=2), bundle(link=7)])
def test_only_what_is_missing_is_fetched(client, fhir, answer):
    assert beta_blocker(send(client, asking(fhir, medication_requests=answer))) is True
    assert fhir.asked_for() == {"MedicationRequest"}


@pytest.mark.parametrize(
    "answer", [None, bundle(), bundle(outcome(code="processing", epic="4101"), total=0), bundle(outcome(epic="59204"))]
)
def test_an_answer_is_not_asked_for_again(client, fhir, answer):
    send(client, asking(fhir, medication_requests=answer))
    assert not fhir.seen


def test_out_of_scope_only_the_lists_that_decide_it_are_read(client, fhir):
    fhir.resources = healthy = heart_failure_chart(diagnosis=None, lvef=observation(LVEF, 60, "%"))
    assert send(client, asking(fhir, healthy, laboratory=..., medication_requests=..., encounters=...)) == []
    assert send(client, asking(fhir, heart_failure_chart(patient=patient(9)), conditions=...)) == []
    assert not fhir.seen
    assert send(client, asking(fhir, healthy, bare=True)) == []
    assert fhir.asked_for() == {"Patient", "Condition", "Procedure", "Device", "ServiceRequest", "Observation"}
    assert not any(code in path for path, _ in fhir.seen for code in (CREATININE, SYSTOLIC))


def test_nothing_is_contacted_without_a_configured_base_and_a_token(client, fhir, other):
    spoiled = [
        (default_client(), asking(fhir, bare=True)),
        (client, asking(other, bare=True)),
        (client, asking(fhir, bare=True) | {"fhirServer": f"{fhir.base}/../admin"}),
        (client, asking(fhir, bare=True) | {"fhirAuthorization": None}),
        (client, asking(fhir, bare=True) | {"fhirAuthorization": {"access_token": "a\r\nX-Other: b"}}),
        (client, asking(fhir, bare=True) | {"context": {"userId": "Practitioner/1", "patientId": "p,q&_id=r"}}),
    ]
    assert [caller.post(f"/cds-services/{VIEW}", json=request).status_code for caller, request in spoiled] == [412] * 6
    assert not fhir.seen + other.seen


@pytest.mark.parametrize(
    "target",
    [
        "{other}/x",
        "//{other_host}/fhir/x",
        "http://{host}@{other_host}/fhir/x",
        "{base}x/y",
        "{base}/../x",
        "{base}/%2e%2e/x",
        "{base}/..;/x",
        "/x",
        "http://[",
        "file:///x",
    ],
)
def test_links_and_redirects_stay_within_the_base(client, fhir, other, target):
    url = target.format(
        base=fhir.base, other=other.base, host=fhir.base.split("/")[2], other_host=other.base.split("/")[2]
    )
    assert beta_blocker(send(client, asking(fhir, medication_requests=first_page(url)))) == "not-fetched"
    assert not fhir.seen
    fhir.fault = lambda path: (302, b"", {"Location": url})
    assert beta_blocker(send(client, asking(fhir, medication_requests=...))) == "not-fetched"
    assert (len(fhir.seen), other.seen) == (1, [])


def test_a_redirect_within_the_base_is_followed_and_no_cookie_is_kept(client, fhir):
    fhir.fault = lambda path: (
        path == "page2" and (307, b"", {"Location": "MedicationRequest?patient=p", "Set-Cookie": "a=b"})
    )
    assert beta_blocker(send(client, asking(fhir, medication_requests=first_page(f"{fhir.base}/page2")))) is True
    assert [headers["Cookie"] for _, headers in fhir.seen] == [None, None]


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (lambda path: (500, b"", {}), 1),
        (lambda path: (401, bundle(), {}), 1),
        (lambda path: (200, b"<html>Sign in</html>", {}), 1),
        (lambda path: (200, b'{"resourceType": "Bundle", "entry": [', {}), 1),
        (lambda path: (200, b"[" * 5000, {}), 1),
        (lambda path: (200, outcome("error", "exception"), {}), 1),
        (lambda path: (200, bundle(type="batch-response"), {}), 1),
        (lambda path: (200, bundle(total=3), {}), 1),
        (lambda path: (200, bundle(order("bisoprolol", subject={"reference": "Patient/q"})), {}), 1),
        (
            lambda path: (
                200,
                gzip.compress(json.dumps(bundle()).encode() + b" " * 2**25, 1),
                {"Content-Encoding": "gzip"},
            ),
            1,
        ),
        (lambda path: (302, b"", {"Location": path}), 4),
        (lambda path: (200, first_page("same"), {}), 2),
        (lambda path: (200, first_page(path + "x"), {}), MAX_PAGES),
    ],
)
def test_a_bad_server_gives_a_range_that_holds_the_truth(client, fhir, reply, requests):
    fhir.fault = reply
    cards = send(client, asking(fhir, medication_requests=...))
    maggic = estimates(cards[0])["maggic"]
    assert beta_blocker(cards) == "not-fetched"
    assert maggic["points_low"] <= POINTS < maggic["points_high"]
    assert len(fhir.seen) == requests


def test_overlapping_pages_do_not_hide_a_missed_entry(client, fhir):
    statin = order("atorvastatin")
    fhir.fault = lambda path: (200, bundle(statin, total=2), {})
    request = asking(fhir, medication_requests=first_page(f"{fhir.base}/2", statin, total=2))
    assert beta_blocker(send(client, request)) == "not-fetched"


def test_a_list_that_hangs_costs_neither_the_card_nor_the_other_lists(fhir):
    fhir.fault = lambda path: path.startswith(("Device", "MedicationRequest")) and fhir.hang()
    with client_for(fhir_servers=(fhir.base,), deadline_seconds=1.6) as client:
        cards = send(client, asking(fhir, bare=True))
    assert beta_blocker(cards) == "not-fetched"
    assert assessment(cards[0])["facts"]["creatinine"]["state"] == "known"


def test_412_when_the_server_cannot_tell_the_scope(client, fhir):
    fhir.fault = lambda path: (503, b"", {})
    response = client.post(f"/cds-services/{VIEW}", json=asking(fhir, bare=True))
    assert (response.status_code, response.json()["resourceType"]) == (412, "OperationOutcome")
    assert "MedicationRequest" not in fhir.asked_for()


def test_another_patient_is_not_taken_for_ours(client, fhir):
    fhir.fault = lambda path: (200, patient(40, id="q"), {})
    assert assessment(send(client, asking(fhir, patient=...))[0])["status"] == "no-comment"


def test_older_type_names_and_a_limit_on_urls(client, fhir):
    fhir.resources = json.loads(json.dumps(CHART).replace("MedicationRequest", "MedicationOrder"))
    fhir.fault = lambda path: re.match(r"MedicationRequest|Observation\?.{2049}", path) and (404, b"", {})
    assert estimates(send(client, asking(fhir, bare=True))[0])["maggic"]["points"] == POINTS


def test_a_medication_with_no_name_is_looked_up(client, fhir):
    by_reference = order(None, medicationReference={"reference": "Medication/m"})
    chart = heart_failure_chart(beta_blocker=by_reference)
    assert beta_blocker(send(client, asking(fhir, chart))) == "unmapped"
    fhir.resources = [{"resourceType": "Medication", "id": "m", "code": {"text": "bisoprolol"}}]
    assert beta_blocker(send(client, asking(fhir, chart))) is True
