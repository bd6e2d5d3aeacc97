"""Yes-or-no facts about illnesses, procedures and devices. A no needs lists that are whole and readable."""

from fhir_mapping.catalog.catalog import Lists
from fhir_mapping.catalog.schema import History
from fhir_mapping.chart.index import ChartIndex
from fhir_mapping.fact import NO, NOT_RECORDED, Fact
from fhir_mapping.readers.episodes import episodes_of
from fhir_mapping.timeline import Episode, Window, verdict, weightiest

_LISTS = {"Condition": "conditions", "Procedure": "procedures", "Device": "devices"}


def episodes(records: ChartIndex, name: str) -> list[Episode]:
    """Of a fact and all that it includes."""
    mentions = records.mentions
    found: list[Episode] = []
    for member in records.catalog.members[name]:
        for mention in mentions.get(member, ()):
            found += episodes_of(records, mention)
    return found


def select_history(records: ChartIndex, name: str, window: Window) -> Fact:
    catalog, mentions = records.catalog, records.mentions
    if mentions.keys().isdisjoint(catalog.members[name]):
        return none_found(records, name)
    doubts: list[Fact] = []
    for member in catalog.members[name]:
        if member in mentions and isinstance(definition := catalog.definitions[member], History):
            own = [episode for mention in mentions[member] for episode in episodes_of(records, mention)]
            found = verdict(own, window, records.moment, ever=definition.lasts == "ever")
            if found and found.value:
                return found
            if found:
                doubts.append(found)
    return weightiest(doubts) if doubts else none_found(records, name)


def none_found(records: ChartIndex, name: str) -> Fact:
    """Most facts are absent, and many have their codes in the same lists and systems, so they share the answer."""
    lists = records.catalog.lists_of[name]
    if (absent := records.absent.get(lists)) is None:
        absent = records.absent[lists] = _what_absence_means(records, lists)
    return absent


def _what_absence_means(records: ChartIndex, lists: Lists) -> Fact:
    for kind, systems in lists:
        if _LISTS[kind] in records.catalog.searches_off and kind != "Condition":
            continue
        if reason := records.lacks(_LISTS[kind], kind, systems):
            return Fact(reason=reason)
    return NO if lists else NOT_RECORDED
