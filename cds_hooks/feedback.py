"""What a clinician did with a card."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from cds_hooks.limits import decoded

MAX_ITEMS = 1000

_Short = Annotated[str, Meta(max_length=1024)]
_EPIC_REASON = "com.epic.cdshooks.feedback.overrideReason."


class ReasonCoding(Struct, omit_defaults=True):
    code: _Short | None = None
    system: _Short | None = None
    display: _Short | None = None


class OverrideReason(Struct, rename="camel", omit_defaults=True):
    reason: ReasonCoding | None = None
    user_comment: Annotated[str, Meta(max_length=20_000)] | None = None
    extension: "EpicReason | None" = None


class EpicReason(Struct, omit_defaults=True, rename=lambda name: f"{_EPIC_REASON}reason{name.title()}"):
    """For a reason that was defined in Epic, this comes in place of a Coding."""

    category: _Short | int | None = None
    display: _Short | None = None
    title: _Short | None = None


class AcceptedSuggestion(Struct):
    id: _Short


class Feedback(Struct, rename="camel", omit_defaults=True):
    card: Annotated[str, Meta(pattern=r"^[!-~]{1,128}\Z")]
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: datetime
    accepted_suggestions: Annotated[list[AcceptedSuggestion], Meta(max_length=100)] | None = None
    override_reason: OverrideReason | None = None
    override_reasons: OverrideReason | None = None
    """Epic's spelling, which is moved to the specification's."""

    def __post_init__(self) -> None:
        if self.outcome == "accepted" and not self.accepted_suggestions:
            raise ValueError("`acceptedSuggestions` is required when the outcome is accepted")
        self.card = self.card.lower()
        self.outcome_timestamp = self.outcome_timestamp.replace(tzinfo=self.outcome_timestamp.tzinfo or UTC)
        self.override_reason, self.override_reasons = self.override_reason or self.override_reasons, None


class _Batch(Struct):
    feedback: Annotated[list[Feedback], Meta(min_length=1, max_length=MAX_ITEMS)]


_decode = msgspec.json.Decoder(_Batch).decode


def parse_feedback(body: bytes) -> list[Feedback]:
    return decoded(_decode, body, "CDS Hooks feedback").feedback
