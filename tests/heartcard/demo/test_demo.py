import gzip
import json
from urllib.parse import parse_qs, urlsplit

import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.capabilitystatement import CapabilityStatement

import heartcard
from fhir_mapping.catalog.catalog import default_catalog
from heartcard.demo.patients import patients_now
from tests import charts
from tests.hooks import VIEW, assessment, send
from tests.pages import *

SANDBOX = {"Origin": "https://sandbox.cds-hooks.org"}


def bundle_of(patient, *without):
    """As Synthea writes one: references are to each entry's fullUrl."""
    resources = [
        resource
        for resource in patients_now(default_catalog())[patient].resources
        if resource["resourceType"] not in without
    ]
    entries = [{"fullUrl": f"urn:uuid:{number}", "resource": resource} for number, resource in enumerate(resources)]
    text = json.dumps({"resourceType": "Bundle", "type": "collection", "entry": entries})
    return json.loads(text.replace(f"Patient/{patient}", "urn:uuid:0").replace(patient, "visitor"))


def loaded(content):
    response = demo().post("/own", content=content)
    assert response.is_success, response.text
    return f"/?patient={response.json()['patient']}"


def answer_on(address):
    page = soup(demo().get(address))
    request = demo().get(page.find(id="curl").text.split()[2]).content
    return demo().post(f"/cds-services/{VIEW}", content=request).json()


def same_as_assess(content):
    """But for a no comment where a list is absent, which in a hook call means that its search failed."""
    expected = {assessed["question"]: assessed for assessed in heartcard.assess(json.loads(content))["assessments"]}
    got = [assessment(card) for card in answer_on(loaded(content)).get("cards", ())]
    answered = [
        {assessed["question"]: assessed["estimates"] for assessed in assessments if assessed["status"] == "answered"}
        for assessments in (got, expected.values())
    ]
    assert answered[0] == answered[1]
    return got


@pytest.mark.parametrize("without", [(), ("MedicationRequest",), ("Encounter",)])
def test_a_visitors_bundle_reads_as_it_does_in_assess(without):
    (assessed,) = same_as_assess(json.dumps(bundle_of("hf-high", *without)))
    # A type that the file lacks is not known, and is no "no".
    assert (assessed["facts"]["beta_blocker"]["state"] == "missing") == ("MedicationRequest" in without)


def test_outside_bundles_read_as_they_do_in_assess(outside):
    files = sorted(path for folder in ("synthea", "ips") for path in (outside / "fhir" / folder).glob("*.json*"))
    small = [path for path in files if path.stat().st_size < 150_000]
    assert small
    for path in small[:6]:
        same_as_assess(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"<Bundle/>", "this is XML"),
        (b"{", "truncated"),
        (b"\xff\xfe{}", "save it as UTF-8"),
        (b'{"resourceType": "Bundle"}', "exactly one Patient"),
    ],
)
def test_a_file_that_is_no_chart_is_refused(content, error):
    assert error in demo().post("/own", content=content).json()["error"]


def test_a_patient_with_no_id_is_told_so():
    assert "give the Patient an id" in demo().post("/own", json={"resourceType": "Patient"}).json()["error"]


def test_a_call_refused_for_absent_lists_still_says_why_each_question_gave_no_card():
    inpatient = charts.heart_failure_chart(encounter=charts.encounter("IMP", 6))
    text = words(soup(demo().get(loaded(json.dumps(charts.bundle(*inpatient))))).main)
    assert "refused with status 412" in text
    assert "answered at discharge only" in text


def test_a_bundle_with_no_encounter_can_be_discharged():
    address = loaded(json.dumps(charts.bundle(*charts.heart_failure_chart(encounter=None))))
    assert "25% risk of death" in words(soup(demo().get(f"{address}&moment=encounter-discharge")).main)


@pytest.mark.parametrize("metas", [({"versionId": "1"}, {"versionId": "2"}), ({}, {})])
def test_a_retracted_result_in_a_visitors_bundle_is_not_used(metas):
    lvef = charts.observation(charts.LVEF, 28, "%", meta=metas[0])
    chart = [*charts.heart_failure_chart(lvef=lvef), lvef | {"meta": metas[1], "status": "entered-in-error"}]
    text = words(soup(demo().get(loaded(json.dumps(charts.bundle(*chart))))).article)
    assert "28%" not in text
    assert "The range spans what is not known: LVEF" in text
    assert "25% risk of death" not in text


def test_a_visitors_bundle_is_served_to_nobody_else():
    address = loaded(json.dumps(bundle_of("hf-high")))
    request = soup(demo().get(address)).find(id="curl").text.split()[2]
    assert "visitor" in demo().get(request).text
    for path in (address, request):
        assert demo().get(path, headers=SANDBOX).status_code == 403
    assert demo().get(f"/demo/{address.partition('=')[2]}/{VIEW}").status_code == 404
    for path in ("Patient", "Patient/visitor", "Observation", "Condition?patient=visitor"):
        assert "visitor" not in demo().get(f"/fhir/{path}").text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": ADDRESS}, 200),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_other_sites_are_kept_out(headers, status):
    assert {demo().get(path, headers=headers).status_code for path in ("/models", "/fhir/metadata")} == {status}


def test_the_sandboxs_own_sequence_of_calls_gets_the_card():
    link = urlsplit(soup(demo().get("/?patient=tavi-high")).find(id="sandbox")["href"])
    assert link.netloc == "sandbox.cds-hooks.org"
    given = {name: value for name, (value,) in parse_qs(link.query).items()}
    fhir, patient = given["fhirServiceUrl"], given["patientId"]

    def ask(method, url, **options):
        asking = {
            "Access-Control-Request-Method": method,
            "Access-Control-Request-Headers": "authorization,content-type",
        }
        assert demo().options(url, headers=SANDBOX | asking).is_success
        response = demo().request(method, url, headers=SANDBOX, **options)
        assert response.headers["access-control-allow-origin"] == SANDBOX["Origin"]
        return response.json()

    CapabilityStatement.model_validate(ask("GET", f"{fhir}/metadata"))
    assert patient in [entry.resource.id for entry in Bundle.model_validate(ask("GET", f"{fhir}/Patient")).entry]
    prefetch = {"patient": ask("GET", f"{fhir}/Patient/{patient}")}
    for key, template in ask("GET", given["serviceDiscoveryURL"])["services"][0]["prefetch"].items():
        kind, _, query = template.replace("{{context.patientId}}", patient).partition("?")
        if query:
            prefetch[key] = ask("POST", f"{fhir}/{kind}/_search", data=parse_qs(query))
    context = {"userId": "Practitioner/COREPRACTITIONER1", "patientId": patient}
    call = {"hook": "patient-view", "hookInstance": "1", "fhirServer": fhir, "context": context, "prefetch": prefetch}
    (card,) = ask("POST", f"{given['serviceDiscoveryURL']}/{VIEW}", json=call)["cards"]
    assert card["summary"] == cards_of(patients_now(default_catalog())[patient].resources)[0]["summary"]


def test_the_fhir_endpoint_is_read_only_and_ignores_no_filter():
    assert demo().put("/fhir/Patient/hf-high", json={}).status_code == 405
    assert demo().post("/fhir/Patient", json={}).status_code == 405
    assert demo().get("/fhir/Observation?date=gt2020").status_code == 400


def test_nothing_is_fetched_from_a_server_that_a_request_names():
    from tests.servers import FhirServer

    with FhirServer() as named:
        request = demo().get(f"/demo/hf-high/{VIEW}").json()
        del request["prefetch"]["laboratory"]
        (card,) = send(demo(), request | {"fhirServer": named.base, "fhirAuthorization": {"access_token": "t"}})
        named.shutdown()
    assert assessment(card)["facts"]["creatinine"]["reason"] == "not-fetched"
    assert not named.seen


def test_a_patient_can_be_saved_as_a_chart_for_assess():
    chart = demo().get("/demo/hf-high").json()
    Bundle.model_validate(chart)
    # MAGGIC's worked example.
    heart_failure, *others = heartcard.assess(chart)["assessments"]
    assert (heart_failure["estimates"][0]["points"], heart_failure["actions"][0]["order"]) == (30, "icd_evaluation")
    assert {assessed["status"] for assessed in others} == {"not-applicable"}
    unknown = demo().get("/demo/nobody")
    assert (unknown.status_code, "hf-high" in unknown.text) == (404, True)
