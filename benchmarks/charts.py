"""Hook requests of a chosen size, with resources about as wordy as an EHR's."""

import gzip
import json
import random
import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from fhir_mapping.catalog.catalog import default_catalog
from fhir_mapping.catalog.schema import Quantity
from heartcard.demo.patients import demo_patients, write_chart

Json = dict[str, Any]

SNOMED = "http://snomed.info/sct"
_REPEATED = ("creatinine", "sodium", "potassium", "hemoglobin", "wbc", "crp", "albumin", "weight", "heart_rate")
_TYPICAL = (1.1, 139, 4.4, 13, 7, 4, 4, 74, 72)
# Codes and names as they occur in Synthea's charts.
_CONDITIONS = {"444814009": "Viral sinusitis", "64859006": "Osteoporosis", "65966004": "Fracture of forearm"}
_DRUGS = ("Ibuprofen 200 MG Oral Tablet", "Furosemide 40 MG Oral Tablet", "Simvastatin 20 MG Oral Tablet")


def _concept(system: str, code: str, text: str) -> Json:
    return {"coding": [{"system": system, "code": code, "display": text}], "text": text}


def _old_entry(draw: random.Random, time: str) -> Json:
    catalog, share = default_catalog(), draw.random()

    def measured(name: str, typical: float) -> Json:
        definition = catalog.definitions[name]
        assert isinstance(definition, Quantity)
        unit = {"unit": definition.unit, "system": "http://unitsofmeasure.org", "code": definition.unit}
        code = _concept("http://loinc.org", definition.codes["loinc"][0], definition.label)
        return {"code": code, "valueQuantity": {"value": round(typical * draw.uniform(0.9, 1.1), 2), **unit}}

    result = {
        "resourceType": "Observation",
        "status": "final",
        "category": [
            _concept("http://terminology.hl7.org/CodeSystem/observation-category", "laboratory", "Laboratory")
        ],
        "effectiveDateTime": time,
        "issued": time,
    }
    if share < 0.65:
        return result | measured(*draw.choice(list(zip(_REPEATED, _TYPICAL, strict=True))))
    if share < 0.75:
        components = [measured("systolic_bp", 125), measured("diastolic_bp", 75)]
        return result | {"code": _concept("http://loinc.org", "85354-9", "Blood pressure"), "component": components}
    if share < 0.82:
        status = _concept("http://terminology.hl7.org/CodeSystem/condition-clinical", "resolved", "Resolved")
        code = _concept(SNOMED, *draw.choice(list(_CONDITIONS.items())))
        return {"resourceType": "Condition", "clinicalStatus": status, "code": code, "onsetDateTime": time}
    if share < 0.92:
        drug = {"medicationCodeableConcept": {"text": draw.choice(_DRUGS)}, "authoredOn": time}
        return {"resourceType": "MedicationRequest", "status": "stopped", "intent": "order", **drug}
    if share < 0.96:
        code = _concept(SNOMED, "40701008", "Echocardiography")
        return {"resourceType": "Procedure", "status": "completed", "code": code, "performedDateTime": time}
    kind = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "AMB"}
    return {"resourceType": "Encounter", "status": "finished", "class": kind, "period": {"start": time, "end": time}}


def generated_chart(patient: str, size: int, seed: int = 0) -> list[Json]:
    """A demo patient, or under any other name one whom no question is about,
    with older entries added up to `size`. Every added result is one that we ask for and read."""
    draw, now = random.Random(seed), datetime.now(UTC).replace(microsecond=0)
    catalog, ordinary = default_catalog(), {"sex": "female", "age": 60, "hypertension": True, "statin": True}
    resources = (demo_patients(catalog).get(patient) or write_chart(catalog, patient, ordinary)).resources
    while len(resources) < size:
        time = (now - timedelta(days=30, minutes=draw.randrange(3_000_000))).isoformat()
        resources.append(_old_entry(draw, time) | {"id": f"{draw.getrandbits(128):032x}"})
    for resource in resources[1:]:
        resource |= {
            "meta": {"versionId": "1", "lastUpdated": now.isoformat(), "source": "urn:example:laboratory-system"},
            "identifier": [{"use": "usual", "system": "urn:example:records", "value": resource["id"]}],
            "subject": {"reference": f"Patient/{patient}", "display": "Synthetic patient"},
            "text": {"status": "generated", "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{"word " * 50}</div>'},
        }
        if resource["resourceType"] != "Encounter":
            resource["encounter"] = {"reference": f"Encounter/{draw.getrandbits(128):032x}", "display": "Office visit"}
    return resources


def synthea_chart(path: Path, as_of: date) -> list[Json]:
    """A Synthea patient as of a day, moved in time so that the day is today."""
    shift = datetime.now(UTC).date() - as_of
    text = gzip.decompress(path.read_bytes()).decode()
    moved = re.sub(r'(?<=")\d{4}-\d\d-\d\d(?=[T"])', lambda day: str(date.fromisoformat(day[0]) + shift), text)
    resources = [entry["resource"] for entry in json.loads(moved)["entry"]]
    return sorted(
        resources, key=lambda resource: (resource["resourceType"] != "Patient", resource["resourceType"] != "Encounter")
    )
