"""Reports as a Bundle of FHIR R4 RiskAssessments, one for each model."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any
from uuid import UUID, uuid4, uuid5

from cds_hooks.cards import TOPIC_SYSTEM, markdown
from clinical_questions.wording.narrative import Narrative
from fhir_mapping.times import iso
from heartcard.assess_api.report import Figure, Report, Result

Json = dict[str, Any]

_OURS = "urn:heartcard:"
_PERCENT = {"unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}


def bundle_of(reports: Sequence[Report], subject: Json, as_of: float) -> Json:
    """An OperationOutcome says what was not assessed, so that an absence is never left to speak for itself."""
    entries = [
        _entry(resource)
        for report in reports
        if report.assessment.status != "not-applicable"
        for resource in _resources(report, subject, as_of)
    ]
    left_out = [each.narrative.summary for each in reports if each.assessment.status == "not-applicable"]
    if left_out or not entries:
        entries.append(_outcome("information", "informational", left_out or ["No question is turned on."]))
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def problem_bundle(code: str, text: str) -> Json:
    return {"resourceType": "Bundle", "type": "collection", "entry": [_outcome("error", code, [text])]}


def withdrawn(bundle: Json, why: str) -> Json:
    """The same resources, entered in error, with no figure left in them."""
    kept = ("resourceType", "id", "identifier", "code", "method", "subject", "occurrenceDateTime")
    entries = [
        _entry({key: each[key] for key in kept if key in each} | {"status": "entered-in-error", "note": [_note(why)]})
        for each in (entry["resource"] for entry in bundle["entry"])
        if each["resourceType"] == "RiskAssessment"
    ]
    return bundle | {"entry": [*entries, _outcome("information", "informational", [why])]}


def _entry(resource: Json) -> Json:
    return {"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource}


def _outcome(severity: str, code: str, texts: Sequence[str]) -> Json:
    issues = [{"severity": severity, "code": code, "diagnostics": text} for text in texts]
    return _entry({"resourceType": "OperationOutcome", "id": str(uuid4()), "issue": issues})


def _resources(report: Report, subject: Json, as_of: float) -> Iterator[Json]:
    narrative, assessment = report.narrative, report.assessment
    common: Json = {
        "resourceType": "RiskAssessment",
        "code": {"coding": [{"system": TOPIC_SYSTEM, "code": assessment.question}], "text": report.title},
        "subject": subject,
        "occurrenceDateTime": iso(as_of),
        "performer": {"display": "Heartcard"},
    }
    if not report.results:
        status = [extension("status", valueCode=assessment.status)]
        yield common | {
            "id": str(uuid4()),
            "status": "cancelled",
            "extension": status,
            "note": [_note(narrative.summary)],
        }
    event, today = assessment.event, datetime.fromtimestamp(as_of, report.zone).date().isoformat()
    counted_from = (event.time.day if event.time and not event.planned else "") if event else today
    for result in report.results:
        estimate = result.estimate
        model = {"system": f"{_OURS}model", "version": estimate.version, "code": estimate.model}
        resource = common | {
            "id": str(uuid5(UUID(report.id), estimate.model)),
            "identifier": [{"system": f"{_OURS}estimate", "value": f"{report.id}/{estimate.model}"}],
            # FHIR's word for "not completed". A reader that takes only final results then takes no empty one.
            "status": "final" if estimate.status == "answered" else "cancelled",
            "method": {"coding": [model], "text": result.manifest.title},
            "extension": list(_extensions(result)),
            "note": [_note(result.text), _note(narrative.summary), {"text": markdown(narrative)}],
        }
        predictions = [_prediction(figure, counted_from) for figure in result.figures]
        if result.group and not predictions:
            predictions = [{"qualitativeRisk": {"text": f"{result.group} group"}}]
        yield resource | ({"prediction": predictions} if predictions else {})


def _extensions(result: Result) -> Iterator[Json]:
    yield extension("status", valueCode=result.estimate.status)
    yield extension("evidence", valueCode=result.estimate.evidence)
    for code in dict.fromkeys(reason.code for reason in result.estimate.reasons):
        yield extension("reason", valueCode=code)
    if points := result.points:
        exact = points[0] == points[1]
        yield extension("points", **({"valueInteger": points[0]} if exact else {"valueRange": _range(*points, {})}))
    if result.group:
        yield extension("group", valueString=result.group)


def _prediction(figure: Figure, counted_from: str) -> Json:
    prediction: Json = {
        "extension": [extension("favourable", valueBoolean=figure.favourable)],
        "outcome": {"coding": [{"system": f"{_OURS}outcome", "code": figure.code}], "text": figure.label},
    }
    if figure.low == figure.high is not None:
        # R4: "Decimal values are expressed as percentages as well (max = 100)."
        prediction["probabilityDecimal"] = figure.low
    else:
        prediction["probabilityRange"] = _range(figure.low, figure.high, _PERCENT)
    if figure.horizon_days and len(counted_from) == len("2027-01-31"):
        end = date.fromisoformat(counted_from) + timedelta(figure.horizon_days)
        prediction["whenPeriod"] = {"start": counted_from, "end": end.isoformat()}
    return prediction


def _range(low: float | None, high: float | None, unit: Json) -> Json:
    return {name: {"value": value, **unit} for name, value in (("low", low), ("high", high)) if value is not None}


def extension(name: str, **value: Any) -> Json:
    return {"url": f"{_OURS}extension:{name}", **value}


def _note(text: str) -> Json:
    """An Annotation's text is Markdown."""
    return {"text": markdown(Narrative("", text, []))}
