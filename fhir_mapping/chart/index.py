"""A chart's resources sorted by the facts that they speak of. Each distinct code is looked up once."""

from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from enum import Enum, auto
from functools import cached_property
from math import inf
from typing import Any

from msgspec import Raw, Struct, json

from fhir_mapping.catalog.catalog import ANY_FACT, Lists
from fhir_mapping.catalog.terminology import FACT_SYSTEM, Meaning
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.completeness import NOT_WHOLE, WHOLE
from fhir_mapping.fact import Fact, Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import BaseResource, CodedValue, Observation, Resource, decode_components
from fhir_mapping.timeline import BROAD_CODE, MALFORMED, Moment
from fhir_mapping.times import UNDATED, Span, parse_time

_ROLES = {"Condition": ("Condition", "past", "maybe"), "ServiceRequest": ("Procedure", "Observation")}
_NOT_REAL = frozenset({"entered-in-error", "refuted", "cancelled", "not-done"})
_SOUNDS_LIKE_IT = Fact(reason=Missing.UNMAPPED, note="an entry may mean it, but its code does not say so")
_NO_REASON = Fact(reason=Missing.UNMAPPED, note="the procedure's code and reason do not say what it was for")


class _DoneFor(Enum):
    """What a procedure's reason says of a condition."""

    THAT_CONDITION = auto()
    SOMETHING_ELSE = auto()
    NOT_STATED = auto()
    """Or not in codes that we know."""


class ResultsOfCode(Struct, gc=False):
    """Observations with one code, and of each the part that holds the value."""

    parts: list[tuple[Observation, CodedValue]]
    given: bool
    """Not under a code of the fact's own search."""
    broken: bool = False
    is_sorted: bool = False


class Mention(Struct, gc=False):
    """Conditions, Procedures, Devices or orders with one code."""

    kind: str
    resources: list[Resource]
    meaning: Meaning
    doubt: Fact | None = None


class ChartIndex:
    """Shared by all the questions that one call asks of a chart."""

    def __init__(self, chart: Chart, moment: Moment) -> None:
        self.chart = chart
        self.catalog = chart.catalog
        self.moment = moment
        self.systems: defaultdict[str, set[str]] = defaultdict(set)
        """By resource type, the code systems in use that we know."""
        self.listed: set[str] = set()
        """Resource types with at least one real entry."""
        self.unreadable = set(chart.damaged)
        was_searched = not (chart.from_files or "given_facts" in self.catalog.searches_off)
        self.given_facts = chart.completeness.get("given_facts", NOT_WHOLE) if was_searched else WHOLE
        """From when on the given facts are all here. Any fact can be given, so every no and every latest needs them."""
        self.absent: dict[Lists, Fact] = {}
        """What finding nothing in those lists means, once it has been worked out."""
        self._times: dict[str, Span] = {}

    def time(self, text: Any) -> Span:
        """Raises ValueError."""
        if type(text) is not str or (span := self._times.get(text)) is None:
            span = self._times[text] = parse_time(text, self.catalog.zone)
        return span

    @cached_property
    def birth(self) -> Span | None:
        try:
            birth = self.time(self.chart.patient and self.chart.patient.birthDate)
        except ValueError:
            return None
        return birth if birth.text else None

    def period(self, raw: Raw) -> tuple[Span | None, Span | None]:
        return self.ends(datatypes.period(raw))

    def ends(self, period: datatypes.Period) -> tuple[Span | None, Span | None]:
        start = self.time(period.start) if period.start else UNDATED
        end = self.time(period.end) if period.end else UNDATED
        if start.start > end.end:
            raise ValueError("the period ends before it starts")
        return (start if start.start != -inf else None), (end if end.end != inf else None)

    def last_updated(self, resource: Resource) -> float:
        updated = datatypes.meta(resource.meta).lastUpdated if resource.meta else None
        return self.time(updated).end if updated else inf

    def check(self, resource: BaseResource) -> None:
        """Raises ValueError if it is unclear whose the resource is, or an extension may reverse its meaning."""
        is_modified = resource.modifierExtension and _holds_extension(resource.modifierExtension)
        if is_modified or id(resource) in self.chart.unplaced:
            raise ValueError("the resource cannot be interpreted")

    def lacks(self, search: str, kind: str, systems: Set[str] | None = None) -> Missing | None:
        """Why finding nothing in a list proves nothing, if so. `systems` are those in which the fact has codes."""
        if not self.chart.whole(search):
            return Missing.NOT_FETCHED
        if kind in self.unreadable and kind != "Observation":
            return Missing.UNREADABLE
        if kind not in self.listed:
            return None
        in_use = self.systems[kind]
        comparable = in_use if systems is None else in_use & systems
        return None if comparable else Missing.UNMAPPED

    @cached_property
    def results(self) -> dict[str, list[ResultsOfCode]]:
        by_code: defaultdict[bytes, list[tuple[Observation, CodedValue]]] = defaultdict(list)
        malformed: defaultdict[bytes, list[tuple[Observation, CodedValue]]] = defaultdict(list)
        for observation in self.chart.observations:
            by_code[bytes(observation.code)].append((observation, observation))
            if observation.component:
                try:
                    for component in decode_components(observation.component):
                        by_code[bytes(component.code)].append((observation, component))
                except ValueError:
                    malformed[bytes(observation.component)].append((observation, observation))
        results: defaultdict[str, list[ResultsOfCode]] = defaultdict(list)
        for code, parts in by_code.items():
            concept, meanings = self._look_up("Observation", code)
            if meanings:
                given = concept is not None and {coding.system for coding in concept.coding} == {FACT_SYSTEM}
                _add_result(ResultsOfCode(parts, given, broken=concept is None), meanings, results)
        for components, parts in malformed.items():
            meanings = self._possible_meanings("Observation", components)
            _add_result(ResultsOfCode(parts, given=False, broken=True), meanings, results)
        return results

    @cached_property
    def mentions(self) -> dict[str, list[Mention]]:
        mentions: defaultdict[str, list[Mention]] = defaultdict(list)
        for kind in ("Condition", "Procedure", "Device"):
            self._index(kind, self.chart.resources[kind], mentions)
        return mentions

    @cached_property
    def orders(self) -> dict[str, list[Mention]]:
        """Requests for a procedure or a test, signed or not."""
        orders: defaultdict[str, list[Mention]] = defaultdict(list)
        kind = "ServiceRequest"
        self._index(kind, [*self.chart.resources[kind], *self.chart.drafts[kind]], orders)
        return orders

    def _index(self, kind: str, resources: Sequence[Resource], into: defaultdict[str, list[Mention]]) -> None:
        for code, entered in _by_code(kind, resources).items():
            real = filter(is_real, entered)
            if (first := next(real, None)) is None:
                continue
            concept, meanings = self._look_up(kind, code)
            if concept and meanings:
                meanings = self._narrowed_by_wording(concept, meanings)
            sounds = self.sounds_like(concept, kind) if concept else ()
            if kind == "Device" and concept and self._says_nothing(concept):
                self.unreadable.add(kind)
            # Most codes mean nothing to us, and their other entries are never read.
            if not (meanings or sounds):
                continue
            same = [first, *real]
            for mention in _mentions(kind, same, meanings, sounds, is_malformed=concept is None):
                into[mention.meaning.fact].append(mention)
            if meanings and kind != "Condition":
                self._index_by_reason(kind, same, meanings, into)

    def _says_nothing(self, concept: datatypes.Concept) -> bool:
        return not (concept.wording() or self.catalog.terminology.systems_of(concept))

    def _narrowed_by_wording(self, concept: datatypes.Concept, meanings: list[Meaning]) -> list[Meaning]:
        """A code for any ventricular tachycardia leaves no doubt about a sustained one if it reads "non-sustained"."""
        if all(meaning.role != "maybe" for meaning in meanings):
            return meanings
        worded = self.catalog.history_words.find(concept.wording())
        ruled_out = {meaning.fact for meaning in worded if meaning.role == "excludes"}
        return [meaning for meaning in meanings if not (meaning.role == "maybe" and meaning.fact in ruled_out)]

    def _index_by_reason(
        self, kind: str, same: list[Resource], meanings: list[Meaning], into: defaultdict[str, list[Mention]]
    ) -> None:
        """A general procedure counts as a specific one if its reason says so, whatever its wording suggests."""
        for name, (procedure, condition) in self.catalog.done_for.items():
            meaning = Meaning(name, "Procedure", True)
            if (procedure, "Procedure", True) in meanings and meaning not in meanings:
                into[name] = [mention for mention in into[name] if mention.resources is not same]
                for resource in same:
                    done_for = self._done_for(resource, condition)
                    if done_for is _DoneFor.THAT_CONDITION:
                        into[name].append(Mention(kind, [resource], meaning))
                    elif done_for is _DoneFor.NOT_STATED:
                        into[name].append(Mention(kind, [resource], meaning, _NO_REASON))

    def _done_for(self, procedure: Resource, condition: str) -> _DoneFor:
        terminology = self.catalog.terminology
        try:
            reasons = datatypes.as_list(datatypes.concepts(procedure.reasonCode)) if procedure.reasonCode else []
            for link in datatypes.as_list(datatypes.references(procedure.reasonReference or b"[]")):
                target = self.chart.encounters_and_conditions.resolve(link.reference)
                reasons.append(datatypes.concept(target.code) if target else datatypes.Concept())
        except ValueError:
            return _DoneFor.NOT_STATED
        meanings = [meaning for reason in reasons for meaning in terminology.meanings(reason)]
        roles = {meaning.role for meaning in meanings if meaning.fact in self.catalog.members[condition]}
        if "Condition" in roles:
            return _DoneFor.THAT_CONDITION
        if reasons and "maybe" not in roles and all(map(terminology.systems_of, reasons)):
            return _DoneFor.SOMETHING_ELSE
        return _DoneFor.NOT_STATED

    def sounds_like(self, concept: datatypes.Concept, kind: str) -> Collection[Meaning]:
        if not (found := self.catalog.history_words.find(concept.wording())):
            return ()
        ruled_out = {meaning.fact for meaning in found if meaning.role == "excludes"}
        if ANY_FACT in ruled_out:
            return ()
        possible = {meaning for meaning in found if meaning.fact not in ruled_out}
        if kind == "Condition":
            return possible
        listed_as = "Procedure" if kind == "ServiceRequest" else kind
        return {meaning for meaning in possible if (meaning.fact, listed_as) in self.catalog.terminology.systems_used}

    def _look_up(self, kind: str, code: bytes) -> tuple[datatypes.Concept | None, list[Meaning]]:
        """The concept is None if the element is malformed; the meanings are then those that it could have."""
        terminology = self.catalog.terminology
        self.listed.add(kind)
        try:
            concept = datatypes.concept(code or b"{}")
        except ValueError:
            return None, self._possible_meanings(kind, code)
        self.systems[kind] |= terminology.systems_of(concept)
        return concept, terminology.meanings(concept, procedure=kind in ("Procedure", "ServiceRequest"))

    def _possible_meanings(self, kind: str, malformed: bytes) -> list[Meaning]:
        """Any string in a malformed element could be a code, in any system."""
        self.unreadable.add(kind)
        by_code_alone = self.catalog.terminology.by_code_alone
        return [meaning for text in datatypes.strings_in(malformed) for meaning in by_code_alone(text)]


def _add_result(result: ResultsOfCode, meanings: list[Meaning], into: defaultdict[str, list[ResultsOfCode]]) -> None:
    for fact in {meaning.fact for meaning in meanings if meaning.role == "Observation"}:
        into[fact].append(result)


def _mentions(
    kind: str, resources: list[Resource], meanings: list[Meaning], sounds: Collection[Meaning], is_malformed: bool
) -> list[Mention]:
    """For each fact, a sure code comes before a broad one, and any code before the wording."""
    wanted = _ROLES.get(kind, (kind, "maybe"))
    mentions = []
    settled = set()
    for meaning in sorted(meanings, key=lambda meaning: meaning.role == "maybe"):
        if meaning.fact not in settled and meaning.role in wanted:
            mentions.append(Mention(kind, resources, meaning, _doubt(meaning, is_malformed)))
        if meaning.role in wanted or meaning.role == "excludes":
            settled.add(meaning.fact)
    for meaning in sounds:
        if meaning.fact not in settled:
            mentions.append(Mention(kind, resources, meaning, _SOUNDS_LIKE_IT))
    return mentions


def _doubt(meaning: Meaning, is_malformed: bool) -> Fact | None:
    if is_malformed:
        return MALFORMED
    return BROAD_CODE if meaning.role == "maybe" else None


def _holds_extension(element: Raw) -> bool:
    """Raises ValueError. Some senders write an empty list, or null, where there is none."""
    return any(isinstance(item, dict | list) for item in datatypes.as_list(datatypes.untyped(element)))


def status_of(resource: BaseResource) -> str:
    """Raises ValueError."""
    if resource.status is None:
        return "unknown"
    if type(resource.status) is not str:
        raise ValueError("a status must be a code")
    return resource.status.lower()


def is_real(resource: Resource) -> bool:
    """A malformed status passes, and spoils the facts that read it."""
    try:
        if resource.verificationStatus:
            return _NOT_REAL.isdisjoint(datatypes.statuses(resource.verificationStatus))
        return status_of(resource) not in _NOT_REAL and not resource.negated
    except ValueError:
        return True


def _by_code(kind: str, resources: Sequence[Resource]) -> dict[bytes, list[Resource]]:
    by_code: defaultdict[bytes, list[Resource]] = defaultdict(list)
    for resource in resources:
        by_code[_device_code(resource) if kind == "Device" else bytes(resource.code)].append(resource)
    return by_code


def _device_code(device: Resource) -> bytes:
    """Its type, or else its names as a concept's text."""
    if device.type:
        return bytes(device.type)
    try:
        names = [named.name for named in datatypes.as_list(datatypes.device_names(device.deviceName)) if named.name]
    except ValueError:
        names = []
    # No phrase has the word "0", so none can reach from one name into the next.
    return json.encode({"text": " 0 ".join(names)})
