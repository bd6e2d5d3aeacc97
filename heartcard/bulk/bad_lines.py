"""What can still be read of a line that does not decode. That decides whose lists can no longer make a "no".

No JSON decoder reads a line that has lost its beginning or run into the next, so these are found by pattern. Nothing
that is found here becomes a fact.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from msgspec import ValidationError

from fhir_mapping.catalog.searches import OLDER_TYPE_NAMES, SEARCHES_OF_TYPE
from fhir_mapping.fhir.references import parse_reference

ANY_TYPE = "*"
LISTED_TYPES = {name: name for name in SEARCHES_OF_TYPE} | OLDER_TYPE_NAMES
"""By resourceType, the list that it belongs in."""

_TYPE = re.compile(r'"resourceType"\s*:\s*"(\w+)"', re.ASCII)
_SUBJECT = re.compile(r'"(?:subject|patient)"\s*:\s*(?:\{[^{}]*?"reference"\s*:\s*)?"((?:[^"\\]|\\/)+)"')
_ID = re.compile(r'"id"\s*:\s*"([\w.-]+)"', re.ASCII)


class Loss(NamedTuple):
    problem: str
    kind: str | None
    """The list that the line belonged in, or ANY_TYPE. None if no fact could have read it."""
    patients: Collection[str]
    """Empty if it could be anybody's."""


def loss_from(line: bytes, error: Exception) -> Loss:
    text = line.decode(errors="replace")
    is_json = isinstance(error, ValidationError)
    problem = _problem(text, error)
    types, subjects = _TYPE.findall(text), _SUBJECT.findall(text)
    patients = _patients(text, types, subjects)
    if set(types) == {"Patient"}:
        return Loss(problem, "Patient" if patients else None, patients)
    kinds = {LISTED_TYPES[name] for name in types if name in LISTED_TYPES}
    lost_its_beginning = not types and (bool(patients) or (not is_json and '":' in text))
    if lost_its_beginning or len(kinds) > 1:
        return Loss(problem, ANY_TYPE, patients)
    return Loss(problem, next(iter(kinds), None), patients)


def _problem(text: str, error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8"
    if isinstance(error, ValidationError) and not text.lstrip().startswith("["):
        return "no resourceType"
    return "not valid JSON"


def _patients(text: str, types: list[str], subjects: list[str]) -> set[str]:
    # Lines have run together, and one of them no longer says whose it is.
    if len(types) > max(1, len(subjects)) + text.count('"contained"'):
        return set()
    if set(types) == {"Patient"}:
        return set(_ID.findall(text)[:1])
    references = [parse_reference(url.replace("\\/", "/")) for url in subjects]
    return {patient_id for reference in references if (patient_id := reference.id_as("Patient"))}
