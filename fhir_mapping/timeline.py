"""Time as an argument: when we ask, which stretch of time a fact is about, and what was true in it."""

from collections.abc import Iterable
from math import inf
from typing import Literal

from msgspec import Struct

from fhir_mapping.fact import Fact, Missing
from fhir_mapping.fhir.resources import Resource
from fhir_mapping.times import DAY, HOUR, Span

NEVER = Span(inf, inf)


class Moment(Struct, frozen=True):
    time: float
    discharge: bool = False
    current: bool = False
    """The chart shows things as they stand at `time`, so a status needs no date. Not so when looking back."""


class Window(Struct, frozen=True, gc=False):
    end: float
    start: float = -inf
    pick: Literal["latest", "first", "peak", "lowest"] = "latest"
    during: bool = False
    """A yes or no is about the whole stretch, not only about its end."""


class Episode(Struct, gc=False):
    """An illness, a procedure, a device, a therapy or a stay."""

    resource: Resource
    begin: Span
    end: Span = NEVER
    may_predate: bool = False
    """`begin` is when it was written down; it may have begun at any time before."""
    doubt: Fact | None = None
    """Why it cannot make a yes."""
    is_history: bool = False
    """Coded as "history of"."""


def happened(span: Span, time: float, moment: Moment) -> bool | None:
    """Whether something was before `time`, or None if its date is too vague to tell."""
    if span.end <= time:
        return True
    if span.start > time:
        return False
    # What is on the chart has happened by now, if dated today or not at all. Earlier times get no such benefit.
    if time == moment.time and (moment.current or span.end == inf or span.end - span.start <= DAY + HOUR):
        return True
    return None


def ended_undated(begin: Span, last_updated: float, moment: Moment) -> Span:
    """The end of something whose status says that it is over, but not since when."""
    return Span(min(begin.start, last_updated), min(last_updated, moment.time if moment.current else inf))


def holds(episode: Episode, window: Window, moment: Moment, ever: bool = False) -> bool | None:
    begin, end = episode.begin, NEVER if ever else episode.end
    if begin.start > moment.time:
        return False
    began = happened(begin, window.end, moment)
    if began is False and not episode.may_predate:
        return False
    if ever and window.during:
        if begin.end < window.start:
            return False
        return True if began and begin.start >= window.start and not episode.may_predate else None
    since = window.start if window.during else window.end
    if end.end <= since:
        return False
    began_since = window.during and begin.start >= since
    return True if began and (end.start > since or began_since) else None


def verdict(episodes: Iterable[Episode], window: Window, moment: Moment, ever: bool = False) -> Fact | None:
    """Yes if any episode holds, missing if one may, and None if none does."""
    sure: list[tuple[float, str, Episode]] = []
    doubts: list[Fact] = []
    for episode in episodes:
        answer = holds(episode, window, moment, ever)
        if answer and not episode.doubt:
            sure.append((episode.begin.start, episode.resource.source, episode))
        elif answer is not False:
            doubt = episode.doubt or _DATES_UNCLEAR
            # What was written down in the window may well be from then, unless its code says "past" or "in place".
            is_standing = episode.is_history or (episode.doubt is BROAD_CODE and not answer)
            time = episode.begin if window.during and episode.begin.text and not is_standing else None
            doubts.append(Fact(reason=doubt.reason, note=doubt.note, source=episode.resource.source, time=time))
    # By time and then by id, so that the order of the resources cannot matter.
    if sure:
        _, source, episode = max(sure, key=lambda found: found[:2])
        return Fact(True, time=episode.begin if episode.begin.text else None, source=source)
    return weightiest(doubts) if doubts else None


def weightiest(doubts: Iterable[Fact]) -> Fact:
    return min(doubts, key=lambda doubt: (not doubt.time, doubt.reason, doubt.source))


_DATES_UNCLEAR = Fact(reason=Missing.NOT_RECORDED, note="on the chart, but its dates do not settle it")
BROAD_CODE = Fact(reason=Missing.UNMAPPED, note="an entry may mean it, but its code is too broad to say")
MALFORMED = Fact(reason=Missing.UNREADABLE, note="an entry is malformed")
UNCONFIRMED = Fact(reason=Missing.NOT_RECORDED, note="on the chart, but not confirmed")
