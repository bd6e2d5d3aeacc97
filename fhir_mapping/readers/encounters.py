"""Where the patient is: encounters, and the stay in hospital around a time."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from math import inf

from msgspec import Struct

from fhir_mapping.catalog.catalog import ENCOUNTER_CLASS
from fhir_mapping.catalog.schema import Value
from fhir_mapping.chart.index import ChartIndex, status_of
from fhir_mapping.fact import NOT_FETCHED, NOT_RECORDED, Fact, Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.timeline import NEVER, Episode, Window, ended_undated, holds
from fhir_mapping.times import DAY, UNDATED, Span

_OPEN = ("in-progress", "arrived", "triaged", "onleave")
_LONGEST_OPEN = 90 * DAY
_BY_ACUITY = ("inpatient", "emergency", "outpatient")


class Visit(Struct, gc=False):
    episode: Episode

    @property
    def disposition(self) -> set[str | None]:
        """HL7's discharge dispositions, such as `exp` (died) and `hosp` (hospice)."""
        with suppress(ValueError):
            if concept := datatypes.hospitalization(self.episode.resource.hospitalization).dischargeDisposition:
                return {c.code for c in concept.coding if (c.system or "").endswith("/discharge-disposition")}
        return set()


class Stays:
    def __init__(self, records: ChartIndex) -> None:
        self._records = records
        self._read: dict[Value | None, list[Visit]] = {}

    def setting(self, window: Window) -> Fact:
        moment, chart = self._records.moment, self._records.chart
        now = window.end == moment.time
        if now and moment.discharge:
            return Fact("inpatient")
        for setting in (*_BY_ACUITY, None):
            # A clinic visit is often opened before it starts or after it is closed.
            visits = self._opened_in(setting) if now and setting == "outpatient" else []
            if visits := visits or [visit for visit in self._visits(setting) if self._covers(visit, window.end)]:
                begin, source = visits[-1].episode.begin, visits[-1].episode.resource.source
                if setting is None:
                    return Fact(reason=Missing.UNMAPPED, source=source)
                return Fact(setting, time=begin if begin.text else None, source=source)
        return NOT_RECORDED if chart.whole("encounters") else NOT_FETCHED

    def current(self) -> Visit | None:
        """The stay in hospital that is going on, or from which the patient is being discharged."""
        moment = self._records.moment
        stays = self._stays(lambda visit: self._covers(visit, moment.time))
        if stays or not moment.discharge:
            return stays[0] if stays else None
        # The encounter may be closed already, or be of a class that we cannot read.
        for setting in ("inpatient", None):
            visits = self._visits(setting)
            recent = [v for v in visits if v.episode.begin.start <= moment.time <= v.episode.end.end + DAY]
            if stays := self._opened_in(setting) or recent:
                return stays[-1]
        return None

    def why_no_stay(self) -> Fact:
        """`not-recorded` if the patient is known to be elsewhere, or the encounters show none."""
        moment = self._records.moment
        setting = NOT_RECORDED if moment.discharge else self.setting(Window(moment.time))
        if moment.discharge and not self._records.chart.whole("encounters"):
            return NOT_FETCHED
        return NOT_RECORDED if setting.value else setting

    def around(self, event: Span) -> Visit | None:
        """The stay in hospital in which an event fell."""
        stays = self._stays(lambda v: v.episode.begin.start <= event.end and event.start <= _surely_until(v))
        return stays[-1] if stays else None

    def is_for(self, name: str) -> bool:
        """Whether an encounter that is going on has one of a fact's codes as its type."""
        by_type: defaultdict[bytes, list[Resource]] = defaultdict(list)
        for encounter in self._records.chart.resources["Encounter"]:
            if encounter.type and (encounter.status != "finished" or not self._records.moment.current):
                by_type[bytes(encounter.type)].append(encounter)
        meanings, now = self._records.catalog.terminology.meanings, self._records.moment.time
        for types, same in by_type.items():
            with suppress(ValueError):
                typed = any(
                    (name, "Procedure", True) in meanings(each) for each in datatypes.as_list(datatypes.concepts(types))
                )
                if typed and any(self._covers(visit, now) for visit in self._in_order(same)):
                    return True
        return False

    def all(self) -> list[Visit]:
        """Every stay in hospital, oldest first, whatever the moment."""
        return self._visits("inpatient")

    def last_ended(self) -> Visit | None:
        stays = self._stays(lambda visit: visit.episode.end.end <= self._records.moment.time)
        return stays[-1] if stays else None

    def _stays(self, condition: Callable[[Visit], bool]) -> list[Visit]:
        return list(filter(condition, self._visits("inpatient")))

    @cached_property
    def _encounters(self) -> dict[Value | None, list[Resource]]:
        """By setting, which is None for a class that we cannot read."""
        by_class: defaultdict[bytes, list[Resource]] = defaultdict(list)
        for encounter in self._records.chart.resources["Encounter"]:
            by_class[bytes(encounter.class_)].append(encounter)
        by_setting: defaultdict[Value | None, list[Resource]] = defaultdict(list)
        for same in by_class.values():
            settings: set[Value | None] = set()
            with suppress(ValueError):
                settings = self._records.catalog.coded_answers(ENCOUNTER_CLASS, self.class_of(same[0]))
            by_setting[settings.pop() if len(settings) == 1 else None] += same
        return by_setting

    def _visits(self, setting: Value | None) -> list[Visit]:
        if setting not in self._read:
            self._read[setting] = self._in_order(self._encounters[setting])
        return self._read[setting]

    def _opened_in(self, setting: Value | None) -> list[Visit]:
        opened = self._records.chart.encounter_id
        return self._in_order([each for each in self._encounters[setting] if opened and each.id == opened])

    def _in_order(self, encounters: list[Resource]) -> list[Visit]:
        visits = []
        for encounter in encounters:
            with suppress(ValueError):
                if episode := self._episode(encounter):
                    visits.append(Visit(episode))
        return sorted(visits, key=lambda visit: (visit.episode.begin.start, visit.episode.resource.source))

    def _covers(self, visit: Visit, time: float) -> bool:
        return bool(holds(visit.episode, Window(time), self._records.moment))

    def _episode(self, encounter: Resource) -> Episode | None:
        records, status = self._records, status_of(encounter)
        if status in ("planned", "cancelled", "entered-in-error"):
            return None
        records.check(encounter)
        start, end = records.period(encounter.period) if encounter.period else (None, None)
        begin = start or UNDATED
        if status in _OPEN:
            # One that nobody closed must not keep a patient in hospital for ever.
            is_sure = not start or encounter.id == records.chart.encounter_id
            open_end = NEVER if is_sure else Span(begin.end + _LONGEST_OPEN, inf)
            return Episode(encounter, begin, Span(end.end, end.end) if end else open_end)
        if not end:
            end = Span(begin.start, inf) if status == "unknown" else ended_undated(begin, inf, records.moment)
        return Episode(encounter, begin, end)

    def class_of(self, encounter: Resource) -> datatypes.Concept:
        """A bare code in DSTU2; a Coding since, whose system is often left out."""
        coded = datatypes.coding_or_code(encounter.class_) if encounter.class_ else ""
        if isinstance(coded, str):
            return datatypes.Concept(text=coded)
        coded.system = coded.system or self._records.catalog.terminology.search_uri("act")
        return datatypes.Concept((coded,))


def _surely_until(visit: Visit) -> float:
    end = visit.episode.end
    return end.start if end.end == inf else end.end
