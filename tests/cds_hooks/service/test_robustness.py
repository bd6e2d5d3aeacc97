"""Whatever arrives, the answer is well-formed and no 5xx."""

import gzip
import json
import random
import re
from functools import cache
from pathlib import Path
from uuid import UUID

import pytest
import schemathesis
from fhir.resources.R4B.servicerequest import ServiceRequest
from hypothesis import HealthCheck, given, settings

from cds_hooks.cards import CardWriter
from cds_hooks.service import services
from fhir_mapping.catalog.catalog import default_catalog
from heartcard.demo.patients import demo_patients
from heartcard.record.archive import read_all
from heartcard.record.reproduce import reproduce
from heartcard.settings import QuestionSettings
from tests.charts import heart_failure_chart, procedure
from tests.hooks import *

pytestmark = pytest.mark.slow

SERVICE_OF = {service.hook: name for name, service in services.SERVICES.items()}
ODD = [
    None,
    True,
    0,
    -1,
    1e308,
    10**30,
    "",
    " ",
    "\x00",
    "<b>~x~</b>",
    "0001-01-01",
    "9999-12-31T23:59:59-14:00",
    [],
    [None],
    [[]],
    {},
    {"coding": 1},
]


@cache
def all_on():
    return client_for(
        discharge_order_codes=("urn:heartcard:demo|discharge",),
        questions={"cardiac-arrest": QuestionSettings(mode="on")},
    )


def post(body, service=VIEW, **headers):
    return all_on().post(f"/cds-services/{service}", content=body, headers=headers)


def demo_requests():
    return [request_for(story.resources, SERVICE_OF[story.hook]) for story in demo_patients(default_catalog()).values()]


def places(value):
    if not isinstance(value, dict | list):
        return
    for key, inner in list(value.items() if isinstance(value, dict) else enumerate(value)):
        yield value, key
        yield from places(inner)


def check(response):
    assert response.status_code < 500, response.text
    body = response.json()
    assert body == {"cards": []} or not [key for holder, key in places(body) if holder[key] in (None, "", [], {})]
    assert ("cards" in body) != (body.get("resourceType") == "OperationOutcome")
    for card in body.get("cards", ()):
        assert len(card["summary"]) < 140
        assert UUID(card["uuid"])
        assert re.fullmatch("[A-Za-z0-9]{1,100}", card["source"]["topic"]["code"])
        assert all(reason.keys() == {"system", "code", "display"} for reason in card["overrideReasons"])
        assert ("suggestions" in card) == (card.get("selectionBehavior") == "any")
        assert not re.search(r"(?<!\\)[<~\[]", card["detail"])
        assert "a fault of ours" not in card["detail"].lower()
    return body.get("cards", [])


def mutate_and_send(requests, rounds):
    draw = random.Random(7)
    for _ in range(rounds):
        request = json.loads(json.dumps(draw.choice(requests)))
        service = SERVICE_OF.get(request["hook"], VIEW) if "hook" in request else f"{VIEW}/feedback"
        spots = list(places(request))
        for holder, key in draw.sample(spots, min(len(spots), draw.randint(1, 4))):
            other, other_key = draw.choice(spots)
            holder[key] = json.loads(json.dumps(draw.choice([*ODD, other[other_key]])))
        body = json.dumps(request).encode()
        at = draw.randrange(len(body))
        check(post(body if draw.random() < 0.9 else body[:at] + draw.randbytes(1) + body[at + 1 :], service))


def test_every_demo_card_is_well_formed_and_can_be_reproduced():
    received = [
        card for request in demo_requests() for card in check(post(json.dumps(request), SERVICE_OF[request["hook"]]))
    ]
    assert len({card["source"]["topic"]["code"] for card in received}) == 4
    for suggestion in (offered for card in received for offered in card.get("suggestions", ())):
        (action,) = suggestion["actions"]
        ServiceRequest.model_validate(action["resource"])
    server = all_on().server
    assert {same for row in read_all(server.store.engine) for _, same in reproduce(row, server.setup.assessor)} == {
        True
    }


def test_mutated_requests():
    mutate_and_send(demo_requests(), 300)


def test_outside_requests_get_the_right_status_and_survive_mutation(outside):
    files = [
        path
        for path in sorted(outside.glob("cds-requests/*/*.json"))
        if path.parent.name != "schema" and path.stem != "jwks"
    ]
    requests = [json.loads(path.read_bytes()) for path in files]
    assert len(requests) >= 32
    for path, request in zip(files, requests, strict=True):
        if "feedback" in request:
            service, expected = f"{VIEW}/feedback", 404  # about cards that we never gave
        elif request["hook"] not in SERVICE_OF or "patientId" not in request["context"]:
            service, expected = VIEW, 400
        elif request["hook"] == "order-sign":
            service, expected = ORDER, 200  # none signs a discharge
        else:
            service, expected = VIEW, 412  # they answer other services' templates, and their servers are not ours
        response = post(path.read_bytes(), service)
        assert (path.name, response.status_code, check(response)) == (path.name, expected, [])
    mutate_and_send(requests, 150)


@pytest.mark.parametrize("path", ["/cds-services/{id}", "/cds-services/{id}/feedback"])
@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis(path, mode):
    operation = schemathesis.openapi.from_path(Path(__file__).parents[3] / "docs/openapi.yaml")[path]["POST"]

    @given(operation.as_strategy(mode))
    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    def run(case):
        hook = case.body.get("hook") if isinstance(case.body, dict) else None
        url = path.format(id=SERVICE_OF.get(str(hook), VIEW))
        response = all_on().post(
            url, content=case.body if isinstance(case.body, bytes) else json.dumps(case.body, default=str)
        )
        check(response)
        operation.validate_response(response, case=case)

    run()


def test_a_body_may_be_compressed_or_begin_with_a_byte_order_mark():
    body = json.dumps(request_for(heart_failure_chart())).encode()
    assert check(post(gzip.compress(body), **{"Content-Encoding": "gzip"}))
    assert check(post(b"\xef\xbb\xbf" + body))
    assert check(post(body + b" " * 2**21))
    assert check(all_on().post(f"/cds-services//{VIEW}", content=body))


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (lambda: gzip.compress(b" " * (2**25 + 1), 1), "gzip", 413),
        (lambda: gzip.compress(b"{}")[:-4], "gzip", 400),
        (lambda: b"{}", "gzip", 400),
        (lambda: b"{}", "br", 415),
        (lambda: iter([b" " * 2**20] * 33), "", 413),
        (lambda: b"[" + b"1," * 2_500_001 + b"1]", "", 413),
        (lambda: b"[" + (b"[" * 500 + b"]" * 500 + b",") * 5_001 + b"1]", "", 413),
    ],
)
def test_limits(body, encoding, status):
    assert post(body(), **{"Content-Encoding": encoding}).status_code == status


@pytest.mark.parametrize(
    ("path", "before", "resource", "after"),
    [
        (f"/cds-services/{VIEW}", b'{"prefetch":{"conditions":{"entry":[', b'{"resource":{}},', b"1]}}}"),
        (f"/cds-services/{VIEW}", b'{"context":{"draftOrders":{"entry":[', b'{"\\u0072esource":{}},', b"1]}}}"),
        ("/assess", b'{"entry":[', b'{"resource":{}},', b'1],"entry":null}'),
        ("/assess", b'{"contained":[', b"{},", b"{}]}"),
        ("/assess", b"[", b"{},", b"{}]"),
        ("/assess", b"", b"{}\n", b""),
    ],
    ids=["prefetch", "escaped key", "repeated key", "contained", "array", "ndjson"],
)
def test_resources_are_counted_however_they_are_written(path, before, resource, after):
    bodies = [before + resource.rjust(20) * count + after for count in (99_990, 100_001)]
    assert [all_on().post(path, content=body).status_code for body in bodies] == [400, 413]


def nested(depth):
    return "[" * depth + "]" * depth


def test_nesting_is_refused_or_harmless_at_every_depth():
    body = json.dumps(request_for(heart_failure_chart())).replace('"code": {', '"code": {"extension": DEEP, ')
    statuses = {depth: post(body.replace("DEEP", nested(depth))) for depth in (500, *range(800, 1000, 9), 50_000)}
    assert all(check(response) or response.status_code == 400 for response in statuses.values())
    assert (statuses[500].status_code, statuses[50_000].status_code) == (200, 400)


def test_no_text_of_a_chart_reaches_the_markdown():
    for request in demo_requests():
        for holder, key in places(request["prefetch"]):
            if key in ("text", "display", "unit") or (key == "id" and holder["resourceType"] != "Patient"):
                holder[key] += " www.planted.example"
        assert not any(
            "planted" in card["detail"] + card["summary"]
            for card in check(post(json.dumps(request), SERVICE_OF[request["hook"]]))
        )


def test_a_card_that_cannot_be_drawn_costs_no_other(monkeypatch):
    def draw(writer, chart, assessment, uuid, real=CardWriter.card):
        assert assessment.question != "heart-failure" or assessment.status == "no-comment"
        return real(writer, chart, assessment, uuid)

    monkeypatch.setattr(CardWriter, "card", draw)
    both = cards([*heart_failure_chart(), procedure("773996000", 10)])
    assert {question: is_unavailable(card) for question, card in both.items()} == {"heart-failure": True, "tavi": False}


def test_a_wrong_path_or_method_is_an_operation_outcome():
    replies = [all_on().get(path) for path in ("/nowhere", f"/cds-services/{VIEW}")]
    assert [(reply.status_code, check(reply)) for reply in replies] == [(404, []), (405, [])]
