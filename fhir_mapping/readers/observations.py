"""Facts that are measured or answered: choosing among a patient's results."""

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from operator import attrgetter, itemgetter

from msgspec import Struct
from msgspec.structs import replace

from fhir_mapping.catalog.schema import Category, Definition, Observed, Quantity
from fhir_mapping.chart.completeness import NOT_WHOLE
from fhir_mapping.chart.index import ChartIndex, Result, status_of
from fhir_mapping.fact import NOT_FETCHED, NOT_RECORDED, Fact, Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Observation, Resource, Valued
from fhir_mapping.readers.conditions import none_found
from fhir_mapping.readers.episodes import episodes_of
from fhir_mapping.readers.observation_values import has_value, read_value
from fhir_mapping.timeline import MALFORMED, Window, happened
from fhir_mapping.times import DAY, UNDATED, Span

NOT_RESULTS = ("entered-in-error", "cancelled", "registered")
# Of two results at one time, the higher rank is the later word.
_RANKS = {"preliminary": 0, "unknown": 1, "final": 1, "amended": 2, "appended": 2, "corrected": 2}
_ZONES_APART = 2 * DAY
_OTHER_FORM = "~"
_ADULT = 18 * 365.25 * DAY
_START = attrgetter("time.start")
_UNDATED = Fact(reason=Missing.UNREADABLE, note="the result has no date")


class Candidate(Struct, gc=False):
    time: Span
    resource: Observation | Resource
    value: Valued | Fact
    search: str
    rank: int = 1
    in_order: bool = False
    """All that follow it are older, give or take their time zones."""


def select_result(records: ChartIndex, name: str, window: Window) -> Fact:
    if window.pick == "lowest":
        return _lowest(records, name, window)
    dated, undated = _in_window(records, name, window, every=window.pick != "latest")
    look_back = records.catalog.windows[name]
    if undated and (spoiled := [each for each in undated if each.value is MALFORMED]):
        # It could be the newest.
        return _agreed(records, name, spoiled)
    if not dated and undated:
        fact = _agreed(records, name, undated)
        timeless = look_back == inf and window.end == records.moment.time and window.start == -inf
        return fact if timeless and not _gap(records, name, undated, -inf) else replace(_UNDATED, source=fact.source)
    if not dated:
        return _none_found(records, name, window)
    if window.pick == "latest":
        newest = max(map(_START, dated))
        chosen = [each for each in dated if each.time.end >= newest]
        if _gap(records, name, chosen, newest):
            return NOT_FETCHED
        fact = _agreed(records, name, chosen)
        stale = fact.time is not None and fact.time.end < window.end - look_back
        return Fact(reason=Missing.STALE, time=fact.time, source=fact.source) if stale else fact
    if _gap(records, name, dated, window.start):
        return NOT_FETCHED
    if window.pick == "first":
        oldest = min(each.time.end for each in dated)
        return _agreed(records, name, [each for each in dated if each.time.start <= oldest])
    facts = series(records, name, window)
    choices = () if isinstance(records.catalog.definitions[name], Quantity) else records.catalog.choices(name)
    unusable = next((fact for fact in facts if fact.value is None), None)
    return unusable or max(facts, key=lambda fact: choices.index(fact.value) if choices else float(fact.value or 0))


def _lowest(records: ChartIndex, name: str, window: Window) -> Fact:
    """Of those on hand: it serves to show that a result was once low, which part of a list can do."""
    usable = [(fact.span[1], fact) for fact in series(records, name, window) if fact.span]
    return min(usable, key=itemgetter(0))[1] if usable else _none_found(records, name, window)


def series(records: ChartIndex, name: str, window: Window) -> list[Fact]:
    """Every result in the window, oldest first."""
    by_time: dict[tuple[float, float], list[Candidate]] = {}
    for each in _in_window(records, name, window, every=True)[0]:
        by_time.setdefault((each.time.start, each.time.end), []).append(each)
    return [_agreed(records, name, by_time[time]) for time in sorted(by_time)]


def coded_as(records: ChartIndex, name: str, window: Window, diagnosis: str) -> Fact:
    """Whether any of a fact's results is coded as a diagnosis. It has no time, so that no later result undoes it."""
    members = records.catalog.members[diagnosis]
    for candidate in sorted(_in_window(records, name, window, every=True)[0], key=_START, reverse=True):
        if isinstance(candidate.value, Valued) and candidate.value.valueCodeableConcept:
            with suppress(ValueError):
                meanings = records.catalog.terminology.meanings(datatypes.concept(candidate.value.valueCodeableConcept))
                if any(meaning.fact in members and meaning.role == "Condition" for meaning in meanings):
                    return Fact(True, source=candidate.resource.source)
    return NOT_RECORDED


def _in_window(records: ChartIndex, name: str, window: Window, every: bool) -> tuple[list[Candidate], list[Candidate]]:
    """The dated results in the window, and the undated ones. Unless `every` is set, those that cannot be the latest
    are not read."""
    definition = records.catalog.definitions[name]
    start = window.start
    if isinstance(definition, Quantity) and definition.adult_only and records.birth:
        start = max(start, records.birth.start + _ADULT - DAY)
    streams = [_observed(records, definition, result) for result in records.results.get(name, ())]
    if isinstance(definition, Category) and name in records.mentions:
        streams.append(_stated_by_diagnosis(records, name, window))
    dated, undated = [], []
    newest = start
    for stream in streams:
        for each in stream:
            time = each.time
            if time is UNDATED:
                undated.append(each)
            elif time.start >= start and (time.end <= window.end or happened(time, window.end, records.moment)):
                dated.append(each)
                newest = start if every else max(newest, time.start)
            if each.in_order and time.end < newest - _ZONES_APART:
                break
    return dated, undated


def _written_time(pair: tuple[Observation, Valued]) -> str:
    """Sorts results by local time without parsing it. Those in any other form sort as newest, so all are read."""
    text = pair[0].effectiveDateTime
    return text if type(text) is str and text[4:8:3] == "--" else _OTHER_FORM


def _observed(records: ChartIndex, definition: Definition, result: Result) -> Iterator[Candidate]:
    search = definition.search if isinstance(definition, Observed) and not result.given else "given_facts"
    if not result.is_sorted:
        result.parts.sort(key=_written_time, reverse=True)
        result.is_sorted = True
    for pair in result.parts:
        resource, part = pair
        try:
            status = status_of(resource)
            if status in NOT_RESULTS or not (part.valueQuantity or result.broken or has_value(part)):
                continue
            records.check(resource)
            value = MALFORMED if result.broken else part
            in_order = _written_time(pair) is not _OTHER_FORM
            yield Candidate(_time_of(records, resource), resource, value, search, _RANKS[status], in_order)
        except (ValueError, KeyError):
            yield Candidate(_time_or_undated(records, resource), resource, MALFORMED, search)


def _stated_by_diagnosis(records: ChartIndex, name: str, window: Window) -> Iterator[Candidate]:
    for mention in records.mentions.get(name, ()):
        search = "conditions" if mention.kind == "Condition" else "procedures"
        for episode in episodes_of(records, mention):
            if mention.kind == "Condition" and episode.end.end <= window.end:
                continue
            doubt = episode.doubt or (
                NOT_RECORDED if episode.end.start <= window.end and search == "conditions" else None
            )
            time = episode.begin
            if time.end == inf and time is not UNDATED:
                time = Span(time.start, max(time.start, records.moment.time), time.text)
            yield Candidate(time, episode.resource, doubt or Fact(mention.meaning.value), search)


def _time_of(records: ChartIndex, observation: Observation) -> Span:
    if (text := observation.effectiveDateTime) is not None or (text := observation.effectiveInstant) is not None:
        return records.time(text)
    start, end = records.period(observation.effectivePeriod) if observation.effectivePeriod else (None, None)
    if start and end:
        return Span(start.start, end.end, end.text)
    return start or end or (records.time(observation.issued) if observation.issued else UNDATED)


def _time_or_undated(records: ChartIndex, observation: Observation) -> Span:
    try:
        return _time_of(records, observation)
    except ValueError:
        return UNDATED


def _own_search(records: ChartIndex, name: str) -> str | None:
    definition = records.catalog.definitions[name]
    return definition.search if isinstance(definition, Observed) and definition.codes else None


def _gap(records: ChartIndex, name: str, chosen: list[Candidate], since: float) -> bool:
    """Whether a list that could hold a rival of these results is incomplete after `since`."""
    complete = records.chart.completeness
    own = _own_search(records, name)
    if not records.given_facts.covers(since):
        return True
    if (
        own
        and not complete.get(own, NOT_WHOLE).covers(since)
        and not (records.chart.from_files and own not in complete)
    ):
        return True
    return not any(complete.get(candidate.search, NOT_WHOLE).covers(since) for candidate in chosen)


def _none_found(records: ChartIndex, name: str, window: Window) -> Fact:
    search = _own_search(records, name)
    if search is None and records.catalog.lists_of[name]:
        reason = none_found(records, name).reason
    elif window.start > -inf and records.chart.completeness.get(search or "given_facts", NOT_WHOLE).covers(
        window.start
    ):
        reason = None
    else:
        reason = records.lacks(search or "given_facts", "Observation")
    return Fact(reason=reason) if reason else NOT_RECORDED


def _agreed(records: ChartIndex, name: str, rivals: list[Candidate]) -> Fact:
    """The one value of results that cannot be put in order."""
    if len(rivals) == 1:
        return _read(records, name, rivals[0])
    last_word: dict[tuple[float, float], int] = {}
    for each in rivals:
        last_word[each.time.start, each.time.end] = max(each.rank, last_word.get((each.time.start, each.time.end), 0))
    facts = [_read(records, name, each) for each in rivals if each.rank == last_word[each.time.start, each.time.end]]
    # Unusable before usable, and the more precise number first; then by id, so that order cannot matter.
    facts.sort(
        key=lambda fact: (
            fact.reason is None,
            fact.reason,
            _rounding(fact),
            fact.source,
            fact.time.start if fact.time else 0,
        )
    )
    first = facts[0]
    if first.value is not None and all(_same(first, fact) for fact in facts):
        return first
    ends = [end for fact in facts for end in fact.span or ()]
    bounds = (min(ends), max(ends)) if len(ends) == 2 * len(facts) else None
    if first.value is None:
        return replace(first, bounds=bounds)
    return Fact(None, first.unit, first.time, first.source, Missing.CONFLICTING, bounds)


def _read(records: ChartIndex, name: str, candidate: Candidate) -> Fact:
    value = candidate.value
    fact = value if isinstance(value, Fact) else read_value(records.catalog, name, value)
    time = None if candidate.time is UNDATED else candidate.time
    return Fact(fact.value, fact.unit, time, candidate.resource.source, fact.reason, fact.bounds, fact.note)


def _rounding(fact: Fact) -> float:
    """How far rounding to its last digit can have moved a number, but never more than 5%."""
    if not isinstance(fact.value, float):
        return 0.0
    decimals = len(f"{fact.value:.12f}".rstrip("0").partition(".")[2])
    return min(0.5 / 10.0**decimals, 0.05 * abs(fact.value))


def _same(precise: Fact, other: Fact) -> bool:
    """1.2 mg/dL and 106 umol/L are one result, reported twice."""
    if not (isinstance(precise.value, float) and isinstance(other.value, float)):
        return precise.value == other.value
    return abs(precise.value - other.value) <= max(_rounding(other), 0.005 * abs(precise.value))
