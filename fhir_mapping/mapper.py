"""The mapper's front: `Facts(chart, moment)["creatinine"]`.

A key is a fact's name, or a name and a selector: `hemoglobin@baseline`. Facts are worked out when first asked for.
"""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Literal

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Drug, History
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.index import ChartIndex
from fhir_mapping.fact import NOT_RECORDED, Fact, Missing, start_of
from fhir_mapping.fact_key import FactKey
from fhir_mapping.readers.allergies import Reactions
from fhir_mapping.readers.conditions import select_history, select_order
from fhir_mapping.readers.derived import DERIVED
from fhir_mapping.readers.encounters import Stays, Visit
from fhir_mapping.readers.medications import Drugs
from fhir_mapping.readers.observations import select_result
from fhir_mapping.readers.yes_or_no import SIGNS, SUPPORT, with_given_answers, with_signs
from fhir_mapping.selectors import days_of
from fhir_mapping.timeline import Moment, Window, happened
from fhir_mapping.times import DAY, TICK, Span


def with_inputs(catalog: Catalog, keys: Iterable[str]) -> set[str]:
    """The names of these facts, and of all that they include or are worked out from."""
    names = {member for key in keys for member in catalog.members[FactKey.parse(key).name]}
    inputs = {each for name in names if name in DERIVED for each in DERIVED[name].inputs}
    inputs |= {sign.fact for name in names for sign in SIGNS.get(name, ())}
    inputs |= {each for name in names for each in SUPPORT.get(name, ())}
    return names | with_inputs(catalog, inputs) if inputs else names


class Facts:
    def __init__(self, chart: Chart, moment: Moment) -> None:
        self.chart = chart
        self.catalog = chart.catalog
        self.moment = moment
        self.records: ChartIndex = ChartIndex(chart, moment)
        self.index: Span | None = None
        self.index_until = inf
        self.used: dict[str, Fact] = {}
        """Every key that was asked for."""
        self._now = Window(moment.time)
        self._selected: dict[tuple[str, Window], Fact] = {}
        self.stays: Stays = Stays(self.records)
        self.drugs = Drugs(self.records, self.stays)
        self.reactions: Reactions = Reactions(self.records, self.drugs)

    @classmethod
    def without_a_chart(cls, catalog: Catalog, moment: Moment, known: Mapping[str, Fact]) -> "Facts":
        """These facts by key. Any other is not fetched."""
        facts = cls(Chart(catalog, ""), moment)
        facts.used = dict(known)
        return facts

    def fork(self) -> "Facts":
        """For another question: the work done on the chart is shared, the keys used are not."""
        fork = object.__new__(Facts)
        fork.__dict__ = self.__dict__ | {"used": {}}
        return fork

    def set_index_event(self, index: Span, until: float = inf) -> None:
        """Set the index event, which selectors and a few derived facts count from. `until` is when it came again."""
        self.index, self.index_until = index, until
        self._selected = {}

    def __getitem__(self, key: str) -> Fact:
        if (fact := self.used.get(key)) is None:
            name, selector = FactKey.parse(key)
            fact = self.used[key] = self._by_selector(name, selector) if selector else self.select(name, self._now)
        return fact

    def _by_selector(self, name: str, selector: str) -> Fact:
        if selector == "peak":
            return self.peak(name, self.moment.time)
        if selector == "ordered":
            return select_order(self.records, name)
        if selector == "allergy":
            return self.reactions.allergy(name)
        if selector == "stopped":
            return self.reactions.stopped(name)
        window = self._window(selector)
        return self.select(name, window) if window else NOT_RECORDED

    def select(self, name: str, window: Window) -> Fact:
        if (fact := self._selected.get((name, window))) is None:
            fact = self._selected[name, window] = self._work_out(name, window)
        return fact

    @property
    def stay(self) -> Visit | None:
        """That of the index event, or else the present one."""
        return (self.stays.around(self.index) if self.index else None) or self.stays.current()

    @property
    def deceased(self) -> bool:
        """A death that cannot be dated counts."""
        patient = self.chart.patient
        if not patient or patient.deceasedDateTime is None:
            return bool(patient and patient.deceasedBoolean)
        try:
            return happened(self.records.time(patient.deceasedDateTime), self.moment.time, self.moment) is not False
        except ValueError:
            return True

    def _work_out(self, name: str, window: Window) -> Fact:
        definition = self.catalog.definitions[name]
        if isinstance(definition, (History, Drug)):
            return self._yes_or_no(name, window, isinstance(definition, Drug))
        if name not in DERIVED:
            return select_result(self.records, name, window)
        derived = DERIVED[name].derive(self, name, window)
        if name not in self.records.results:
            return derived
        return _newer(select_result(self.records, name, window), derived)

    def _yes_or_no(self, name: str, window: Window, is_drug: bool) -> Fact:
        found = self.drugs.select(name, window) if is_drug else select_history(self.records, name, window)
        if name in SIGNS:
            support = (self.select(each, window) for each in SUPPORT.get(name, ()))
            found = found if found.value else next((each for each in support if each.value), found)
            found = with_signs(self.records, name, window, found)
        return with_given_answers(self.records, name, window, found)

    def peak(self, name: str, until: float) -> Fact:
        """In the week after the index event. A higher result that may or may not be after it leaves the peak open."""
        if not (index := self.index):
            return NOT_RECORDED
        end = min(until, index.end + 7 * DAY)
        peak = self.select(name, Window(end, index.end + TICK, "peak", during=True))
        if peak.value is None or index.start == index.end or name not in self.catalog.units:
            return peak
        widest = self.select(name, Window(end, index.start, "peak", during=True))
        note = "a higher result is from the same day as the event, which has no time"
        return peak if widest.value == peak.value else Fact(reason=Missing.CONFLICTING, source=widest.source, note=note)

    def _window(self, selector: str) -> Window | None:
        now, index = self.moment.time, self.index
        if days := days_of(selector):
            if not days.anchor:
                return days.window(now)
            anchor = self.select(days.anchor, self._now).time
            return days.window(now, anchor) if anchor else None
        if selector == "lowest":
            return Window(now, pick="lowest")
        if selector == "baseline":
            return Window(min(now, index.start - TICK)) if index else self._now
        if selector in ("first", "after"):
            pick: Literal["first", "latest"] = "first" if selector == "first" else "latest"
            return Window(now, index.end + TICK, pick, during=True) if index else None
        stay = self.stay
        admitted = stay.episode.begin.start if stay else -inf
        if selector == "before":
            return Window(index.start - TICK, admitted) if index else None
        if selector == "event":
            return Window(min(now, self.index_until - TICK), admitted, "first") if index else None
        if not stay:
            return None
        end = min(now, stay.episode.end.end)
        if selector == "stay":
            return Window(end, admitted, during=True)
        if selector == "discharge":
            return Window(end, index.end + TICK if index else admitted)
        raise KeyError(f"{selector} is not a selector")


def _newer(reported: Fact, derived: Fact) -> Fact:
    """Of a reported and a derived value the newer counts, usable or not. At one time, a usable reported one does."""
    if derived.value is not None and not derived.time:
        return derived
    if reported.source is None:
        return reported if reported.reason is Missing.NOT_FETCHED and derived.value is None else derived
    if derived.source is None:
        return reported
    return max(reported, derived, key=lambda fact: (start_of(fact), fact.value is not None))
