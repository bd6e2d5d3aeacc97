"""A fact: a value with its time and source, or the reason why there is none."""

from enum import StrEnum
from math import inf, isfinite
from typing import Any

from msgspec import Struct

from fhir_mapping.catalog.schema import Value
from fhir_mapping.times import Span


class Missing(StrEnum):
    NOT_RECORDED = "not-recorded"
    NOT_FETCHED = "not-fetched"
    STALE = "stale"
    UNKNOWN_UNIT = "unknown-unit"
    IMPLAUSIBLE = "implausible"
    BOUND_ONLY = "bound-only"
    CONFLICTING = "conflicting"
    UNMAPPED = "unmapped"
    UNREADABLE = "unreadable"


class Fact(Struct, frozen=True, gc=False):
    """Known when `value` is not None. A missing fact keeps the time and source of the entry that failed."""

    value: Value | None = None
    unit: str | None = None
    time: Span | None = None
    source: str | None = None
    reason: Missing | None = None
    bounds: tuple[float, float] | None = None
    """What is known of a `bound-only` or `conflicting` number."""
    note: str | None = None
    """More on why it is missing, in our words."""

    @property
    def ruled_out(self) -> bool:
        """The lists say no. That is enough to put a patient out of scope, though not always to score on."""
        return self.value is False or self is NO_UNLESS_GIVEN

    @property
    def span(self) -> tuple[float, float] | None:
        """The least and the most that a number can be."""
        if isinstance(self.value, bool | str):
            return None
        return self.bounds if self.value is None else (self.value, self.value)

    @property
    def unmeasured(self) -> bool:
        """A new test would help. It would not if there is a result that we merely cannot read."""
        return self.reason is Missing.STALE or (self.reason is Missing.NOT_RECORDED and not self.source)

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any]
        if self.value is None:
            fields = {"state": "missing", "reason": self.reason}
            if self.note:
                fields["note"] = self.note
        else:
            fields = {"state": "known", "value": self.value}
            if self.unit:
                fields["unit"] = self.unit
        # A score's range depends on these, so an estimate cannot be reproduced without them. An open end is left out.
        if self.bounds and any(map(isfinite, self.bounds)):
            fields["bounds"] = {end: at for end, at in zip(("low", "high"), self.bounds, strict=True) if isfinite(at)}
        if self.time and self.time.text:
            fields["time"] = self.time.iso()
        if self.source:
            fields["source"] = self.source
        return fields


NO = Fact(False)
NOT_RECORDED = Fact(reason=Missing.NOT_RECORDED)
NOT_FETCHED = Fact(reason=Missing.NOT_FETCHED)
NO_UNLESS_GIVEN = Fact(reason=Missing.NOT_FETCHED, note="not found, but the search for given facts failed")


def start_of(fact: Fact) -> float:
    return fact.time.start if fact.time else -inf
