"""How much of a list we have."""

from math import inf
from typing import NamedTuple


class Completeness(NamedTuple):
    since: float
    """The list holds everything from this time on, as the first page of a sorted search does."""

    @property
    def is_whole(self) -> bool:
        return self.since == -inf

    def covers(self, start: float) -> bool:
        """Whether nothing from `start` on can be missing."""
        return self.since <= start

    def worse(self, other: "Completeness") -> "Completeness":
        return self if self.since >= other.since else other


WHOLE = Completeness(-inf)
NOT_WHOLE = Completeness(inf)
