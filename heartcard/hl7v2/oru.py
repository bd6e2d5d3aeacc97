"""Reports as an ORU^R01 of HL7 2.5.1."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from heartcard.assess_api.report import ModelResult, QuestionReport
from heartcard.hl7v2.messages import STANDARD, Message, escaped, segment, timestamp
from heartcard.hl7v2.triggers import Trigger

# HL7 keeps the names that begin with 99 for local code systems.
_SYSTEM = "99HC"
# A receiver that drops or garbles what is not ASCII must not turn a range, a bound or a unit into another.
_PLAIN = str.maketrans(
    {
        "\N{EN DASH}": "-",
        "\N{EM DASH}": "-",
        "\N{MICRO SIGN}": "u",
        "\N{LESS-THAN OR EQUAL TO}": "<=",
        "\N{GREATER-THAN OR EQUAL TO}": ">=",
    }
)
_BY_PRECEDENCE = ("answered", "no-comment", "undetermined", "not-applicable")


class _Observation(NamedTuple):
    code: str
    label: str
    kind: str
    value: str
    """Escaped already."""
    unit: str = ""


def oru_of(reports: Sequence[QuestionReport], trigger: Trigger, processing_id: str) -> str:
    status = min((each.assessment.status for each in reports), key=_BY_PRECEDENCE.index)
    observations = [each for report in reports for each in _of_question(report)]
    return _message(trigger, processing_id, [_words("status", "Heartcard: status", status, "ST"), *observations])


def problem_oru(code: str, text: str, trigger: Trigger, processing_id: str) -> str:
    observations = [_words("status", "Heartcard: status", code, "ST"), _words("summary", "Heartcard", text)]
    return _message(trigger, processing_id, observations)


def withdrawn(oru: str, control_id: str, why: str) -> str:
    """The same order, cancelled, with each of its observations deleted."""
    message = Message(oru.split("\r"))
    header = {number: message.header.copy(number) for number in range(3, 19)}
    text = segment("MSH", header | {2: STANDARD[1:], 7: timestamp(time.time()), 10: control_id})
    for line in oru.split("\r")[1:-1]:
        name, *values = line.split("|")
        fields = dict(enumerate(values, 1))
        if name == "OBR":
            text += segment(name, fields | {22: timestamp(time.time()), 25: "X"}) + segment(
                "NTE", {1: "1", 3: escaped(why)}
            )
        else:
            text += segment(name, fields | ({5: '""', 6: "", 11: "D"} if name == "OBX" else {}))
    return text


def _message(trigger: Trigger, processing_id: str, observations: Sequence[_Observation]) -> str:
    theirs, now, as_of = trigger.echo["MSH"], timestamp(time.time()), timestamp(trigger.as_of)
    header = {2: STANDARD[1:], 3: "HEARTCARD", 4: theirs[6], 5: theirs[3], 6: theirs[4], 7: now, 9: "ORU^R01^ORU_R01"}
    header |= {10: trigger.id, 11: escaped(processing_id), 12: "2.5.1", 18: "UNICODE UTF-8"}
    order = {1: "1", 2: escaped(trigger.reference) * (trigger.event == "order"), 3: f"{trigger.id}^HEARTCARD"}
    order |= {
        4: f"heartcard^Heartcard at discharge^{_SYSTEM}",
        7: as_of,
        20: escaped(trigger.control_id),
        22: now,
        25: "F",
    }
    segments = [
        segment("MSH", header),
        segment("PID", {1: "1", **trigger.echo["PID"]}),
        segment("PV1", {1: "1", **trigger.echo["PV1"]} | {2: trigger.echo["PV1"][2] or "U"}),
        segment("OBR", order),
    ]
    seen: dict[str, int] = {}
    for number, each in enumerate(observations, 1):
        seen[each.code] = seen.get(each.code, 0) + 1
        name = f"{escaped(each.code)}^{escaped(each.label.translate(_PLAIN))}^{_SYSTEM}"
        fields = {1: str(number), 2: each.kind, 3: name, 4: str(seen[each.code]), 5: each.value, 6: each.unit}
        segments.append(segment("OBX", fields | {11: "F", 14: as_of}))
    return "".join(segments)


def _of_question(report: QuestionReport) -> Iterator[_Observation]:
    question, title, narrative = report.assessment.question, report.title, report.narrative
    yield _words(f"{question}.status", f"{title}: status", report.assessment.status, "ST")
    yield _words(f"{question}.summary", title, narrative.summary)
    for result in report.results:
        yield from _of_model(f"{question}.{result.estimate.model}", result)
    lines = [
        line for heading, lines in narrative.sections for line in (f"{heading}:", *(f"- {each}" for each in lines))
    ]
    for line in filter(None, (narrative.lead, *lines)):
        yield _words(f"{question}.detail", f"{title}: detail", line)


def _of_model(code: str, result: ModelResult) -> Iterator[_Observation]:
    title = result.manifest.title
    yield _words(f"{code}.status", f"{title}: status", result.estimate.status, "ST")
    yield _words(f"{code}.text", title, result.text)
    for figure in result.figures:
        value = _numeric(figure.low, figure.high)
        yield _Observation(f"{code}.{figure.code}", f"{title}: {figure.label}", "SN", value, "%^^UCUM")
    if points := result.estimate.point_range:
        yield _Observation(f"{code}.points", f"{title}: points", "SN", _numeric(points.low, points.high))
    if result.group:
        yield _words(f"{code}.group", f"{title}: group", result.group, "ST")


def _words(code: str, label: str, text: str, kind: str = "TX") -> _Observation:
    return _Observation(code, label, kind, escaped(text.translate(_PLAIN)))


def _numeric(low: float | None, high: float | None) -> str:
    """A structured numeric: one number, a bound, or a range."""
    if high is None:
        return f">=^{low or 0:g}"
    if low is None:
        return f"<=^{high:g}"
    return f"^{low:g}" if low == high else f"^{low:g}^-^{high:g}"
