"""Bulk exports for tests, and the tables that come of them."""

import csv
import json
from math import exp
from random import Random

from heartcard.cli import main
from tests.charts import *


def of(patient_id, resources, reference="Patient/{}"):
    """The chart builders' resources, made another patient's."""
    text = json.dumps(resources).replace('"Patient/p"', json.dumps(reference.format(patient_id)))
    return [
        resource | {"id": patient_id} if resource["resourceType"] == "Patient" else resource
        for resource in json.loads(text)
    ]


def write_export(folder, resources):
    folder.mkdir(exist_ok=True)
    for kind in {resource["resourceType"] for resource in resources}:
        lines = [json.dumps(resource) + "\n" for resource in resources if resource["resourceType"] == kind]
        (folder / f"{kind}.ndjson").write_text("".join(lines))
    return folder


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def table(command, export, *options):
    """The rows by patient."""
    out = export.parent / f"{command}.csv"
    assert main([command, str(export), "--out", str(out), "--replace", "--quiet", *map(str, options)]) == 0
    return {row["patient"]: row for row in read_rows(out)}


def simulated_clinic(patients, seed=0, first=0, days=(1100, 400)):
    """Charts by patient, with each one's index in days ago. Age and creatinine set the hazard of death.

    For testing the machinery: these patients are no evidence of anything.
    """
    random = Random(seed)
    clinic = {}
    for number in range(first, first + patients):
        index, age, creatinine = random.randint(*days[::-1]), random.randint(45, 88), round(random.uniform(0.7, 2.6), 2)
        survives = 1 + random.expovariate(exp((age - 67) / 12 + 1.3 * (creatinine - 1.6)) / 1100)
        followed = min(index - 1, random.uniform(100, 3000))
        died = survives < followed
        chart = [
            patient(age, random.choice(["male", "female"]), deceasedDateTime=ago(index - survives) if died else None),
            condition(HEART_FAILURE, index + 900),
            *([condition(DIABETES, index + 900)] if random.random() < 0.3 else []),
            observation(LVEF, random.randint(15, 35), "%", index),
            observation(CREATININE, creatinine, "mg/dL", index + 2),
            observation(SYSTOLIC, random.randint(95, 150), "mm[Hg]", index + 1),
            observation(BMI, random.randint(20, 36), "kg/m2", index + 1),
            observation("72166-2", days=index + 1, valueCodeableConcept=concept("266919005")),
            nyha(random.choice([2, 3]), index + 1),
            order("bisoprolol 5 mg tablet", index + 200),
            order("ramipril 5 mg capsule", index + 200),
            procedure("80146002", 9000),
            device("337414009"),
            encounter("AMB", *(index - min(survives, followed) + hours for hours in (0.2, 0.1))),
        ]
        clinic[f"pt-{number}"] = index, of(f"pt-{number}", chart)
    return clinic
