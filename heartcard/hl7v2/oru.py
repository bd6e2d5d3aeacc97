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


class _Obx(NamedTuple):
    code: str
    label: str
    kind: str
    value: str
    """Escaped already."""
    unit: str = ""


def oru_of(reports: Sequence[QuestionReport], trigger: Trigger, processing_id: str) -> str:
    status = min((report.assessment.status for report in reports), key=_BY_PRECEDENCE.index)
    observations = [obx for report in reports for obx in _of_question(report)]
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
            text += segment(name, fields | {22: timestamp(time.time()), 25: "X"})
            text += segment("NTE", {1: "1", 3: escaped(why)})
        elif name == "OBX":
            text += segment(name, fields | {5: '""', 6: "", 11: "D"})
        else:
            text += segment(name, fields)
    return text


def _message(trigger: Trigger, processing_id: str, observations: Sequence[_Obx]) -> str:
    received, now, as_of = trigger.echo["MSH"], timestamp(time.time()), timestamp(trigger.as_of)
    header = {
        2: STANDARD[1:],
        3: "HEARTCARD",
        4: received[6],
        5: received[3],
        6: received[4],
        7: now,
        9: "ORU^R01^ORU_R01",
    }
    header |= {10: trigger.id, 11: escaped(processing_id), 12: "2.5.1", 18: "UNICODE UTF-8"}
    order = {
        1: "1",
        2: escaped(trigger.reference) if trigger.event == "order" else "",
        3: f"{trigger.id}^HEARTCARD",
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
    for number, obx in enumerate(observations, 1):
        seen[obx.code] = seen.get(obx.code, 0) + 1
        name = f"{escaped(obx.code)}^{escaped(obx.label.translate(_PLAIN))}^{_SYSTEM}"
        fields = {1: str(number), 2: obx.kind, 3: name, 4: str(seen[obx.code]), 5: obx.value, 6: obx.unit}
        segments.append(segment("OBX", fields | {11: "F", 14: as_of}))
    return "".join(segments)


def _of_question(report: QuestionReport) -> Iterator[_Obx]:
    question, title, narrative = report.assessment.question, report.title, report.narrative
    yield _words(f"{question}.status", f"{title}: status", report.assessment.status, "ST")
    yield _words(f"{question}.summary", title, narrative.summary)
    for result in report.results:
        yield from _of_model(f"{question}.{result.estimate.model}", result)
    lines = [narrative.lead]
    for heading, items in narrative.sections:
        lines += [f"{heading}:", *(f"- {item}" for item in items)]
    for line in filter(None, lines):
        yield _words(f"{question}.detail", f"{title}: detail", line)


def _of_model(code: str, result: ModelResult) -> Iterator[_Obx]:
    title = result.manifest.title
    yield _words(f"{code}.status", f"{title}: status", result.estimate.status, "ST")
    yield _words(f"{code}.text", title, result.text)
    for figure in result.figures:
        value = _numeric(figure.low, figure.high)
        yield _Obx(f"{code}.{figure.code}", f"{title}: {figure.label}", "SN", value, "%^^UCUM")
    if points := result.estimate.point_range:
        yield _Obx(f"{code}.points", f"{title}: points", "SN", _numeric(points.low, points.high))
    if result.group:
        yield _words(f"{code}.group", f"{title}: group", result.group, "ST")


def _words(code: str, label: str, text: str, kind: str = "TX") -> _Obx:
    return _Obx(code, label, kind, escaped(text.translate(_PLAIN)))


def _numeric(low: float | None, high: float | None) -> str:
    """A structured numeric: one number, a bound, or a range."""
    if high is None:
        return f">=^{low or 0:g}"
    if low is None:
        return f"<=^{high:g}"
    return f"^{low:g}" if low == high else f"^{low:g}^-^{high:g}"
