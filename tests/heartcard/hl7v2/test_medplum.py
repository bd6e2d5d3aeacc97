"""A real `serve` between Medplum's HL7 library and its FHIR router."""

import gzip
import re

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests import engines
from tests.engines import *
from tests.hooks import default_client

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_MEDPLUM, reason="needs `npm ci --prefix tests/medplum`")]


def test_every_acknowledged_trigger_yields_its_result_through_a_kill_and_an_outage(tmp_path):
    """benchmarks/hl7_outbox.py runs the same with 1,000."""
    with (tmp_path / "log").open("w") as log:
        codes, results = ordeal(tmp_path, count=24, kills=1, patients=2, workers=2, log=log)
    check_ordeal(24, codes, results)
    assert any(len(copies) > 1 for copies in results.values())


def outside_frames(outside):
    files = [path.read_bytes() for path in sorted((outside / "hl7v2").glob("*/*.hl7"))]
    stream = gzip.decompress((outside / "hl7v2/simhospital/messages.hl7.gz").read_bytes())
    return files + [b"MSH|" + rest for rest in re.split(rb"(?:^|(?<=[\r\n]))MSH\|", stream)[1:]]


def tidied(frame):
    text = re.sub(r"[\r\n]+", "\r", frame.decode("utf-8-sig")).strip()
    return text[text.index("MSH|") :]


def test_every_outside_message_gets_the_right_acknowledgement(outside, tmp_path, monkeypatch):
    frames = outside_frames(outside)
    tidy = [tidied(frame) for frame in frames]
    headers = [fields(text, "MSH")[0] for text in tidy]
    # None is a discharge of a living patient, and none is malformed.
    expected = [("AA", header[10]) for header in headers]
    assert len(frames) == 1049
    key = pem_of(rsa.generate_private_key(65537, 2048))
    monkeypatch.setattr(engines, "private_key", lambda: key)
    with medplum(chart_of("p")) as hospital, serving(site_file(tmp_path, hospital.base, hospital.send_to)) as server:
        as_saved = [exchange(server.port, frame) for frame in frames]
        by_medplum = hospital("send", port=server.port, messages=tidy)
        for replies in (as_saved, by_medplum):
            assert [(msa[1], msa[2]) for reply in replies for msa in fields(reply, "MSA")] == expected
        for control in ("c1", "c2"):
            hospital("send", port=server.port, messages=[message(control=control)])
            (result,) = until(lambda: hospital("received"))
            assert observed(result)["heart-failure.maggic.death_365"] == "^24.8"
        assert hospital("tokens") == 1
        answer = default_client().post("/assess?format=fhir", json=bundle(*heart_failure_chart(bmi=None))).json()
        issues = [issue for entry in answer["entry"] for issue in hospital("validate", resource=entry["resource"])]
        assert [issue for issue in issues if issue["severity"] == "error"] == []
