"""The forms are those of https://hl7.org/fhir/R4/references.html, and of conditional references in a transaction."""

import pytest

from fhir_mapping.fhir.references import ParsedReference, decode_reference, parse_reference, server_of

BASE = "https://ehr.example/Fhir/R4"


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("Patient/034AB16", {"type": "Patient", "id": "034AB16"}),
        ("Patient/Abc/_history/2", {"type": "Patient", "id": "Abc", "version": "2"}),
        (f"{BASE}/Medication/m.1", {"base": BASE, "type": "Medication", "id": "m.1"}),
        (f"{BASE}/Patient/p/_history/2", {"base": BASE, "type": "Patient", "id": "p", "version": "2"}),
        ("urn:uuid:04121321-4af5", {"id": "04121321-4af5", "is_urn": True}),
        ("Patient?identifier=http://a.example/Mrn/x|7", {"type": "Patient", "identifier": ("http://a.example/Mrn/x", "7")}),
        ("Patient?identifier=urn%3Amrn%7C7", {"type": "Patient", "identifier": ("urn:mrn", "7")}),
        ("Patient?identifier=7", {"type": "Patient"}),
        ("#contained", {}),
        ("034AB16", {}),
    ],
)  # fmt: skip
def test_the_parts_of_a_reference(url, parts):
    assert parse_reference(url) == ParsedReference(url, **parts)


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (b'{"identifier": {"system": "s", "value": "7"}}', ParsedReference(identifier=("s", "7"))),
        (b'{"reference": "Patient/p", "identifier": {"system": "s", "value": "7"}}', parse_reference("Patient/p")),
        (b'{"identifier": {"value": "7"}}', ParsedReference()),
        (b'"Patient/p"', ParsedReference()),
        (b"", ParsedReference()),
    ],
)
def test_a_url_comes_before_an_identifier_and_a_malformed_element_points_to_nothing(element, expected):
    assert decode_reference(element) == expected


def test_an_entrys_server():
    urls = (f"{BASE}/Condition/1", f"{BASE}/Condition/1/_history/2", "urn:uuid:1", None)
    assert [server_of(url) for url in urls] == [BASE, BASE, None, None]
