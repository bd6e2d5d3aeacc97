"""What an HL7 v2 message asks of us: an assessment, a withdrawal, or nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import tzinfo
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from fhir_mapping.times import DAY, parse_time
from heartcard.assess_api.hl7_times import as_iso
from heartcard.engine_settings import Hl7Settings
from heartcard.hl7v2.messages import CONTROL_ID_LENGTH, Fault, Message, Segment

MAX_IDENTIFIERS = 10
MAX_KEY_LENGTH = 256

Action = Literal["assess", "cancel", "cancel-if-ours", "died"]

_ADT: dict[str, tuple[Action, str]] = {
    "A16": ("assess", "A16"),
    "A25": ("cancel", "A16"),
    "A03": ("assess", "A03"),
    "A13": ("cancel", "A03"),
}
_ORDER_MESSAGES = ("ORM", "OMG")
# HL7 tables 0119 and 0112.
_ORDER_ENDED = ("CA", "CR", "OC", "DC", "DR", "OD")
_DIED = ("20", "40", "41", "42")
_ECHOED = {"MSH": (3, 4, 5, 6), "PID": (5, 7, 8, 18), "PV1": (2, 3, 19)}


class Trigger(Struct, kw_only=True):
    id: str
    """The same for a resend, and the control id of the result."""
    action: Action
    event: str
    """A16, A03 or order: the event that is reported, or cancelled."""
    control_id: str
    identifiers: list[tuple[str, str]]
    """FHIR systems and values, in the order of `lookup.authorities`."""
    reference: str
    """The visit's number, or the order's."""
    born: str
    as_of: float
    echo: dict[str, dict[int, str]]
    """What the result repeats, by segment and field."""

    @property
    def keys(self) -> list[str]:
        return ["|".join(identifier) for identifier in self.identifiers]


class Rules:
    def __init__(self, settings: Hl7Settings, authorities: Mapping[str, str], zone: tzinfo) -> None:
        self._settings = settings
        self._authorities = authorities
        self._zone = zone

    def triggers(self, message: Message, now: float, cut_short: bool = False) -> list[Trigger]:
        """Raises Fault."""
        header = message.header
        if not (header.get(9) and header.get(10)):
            raise Fault(101, "MSH-9 and MSH-10 are required")
        # Some senders write the structure, ADT_A03, for the type. Before 2.2, and with some since, EVN names the event.
        kind, _, structure = header.get(9).upper().partition("_")
        event = kind == "ADT" and _ADT.get((header.get(9, 2) or message.first("EVN").get(1) or structure).upper())
        may_order = kind in _ORDER_MESSAGES and bool(self._settings.discharge_orders)
        if cut_short and (event or may_order):
            raise Fault(102, "The message is larger than 1 MB; send it without attachments")
        asked = [(*event, message.first("PV1").get(19))] if event else list(self._orders(message)) if may_order else []
        return [trigger for each in asked if (trigger := self._trigger(message, now, *each))]

    def _orders(self, message: Message) -> Iterator[tuple[Action, str, str]]:
        orders: list[tuple[Segment, list[Segment]]] = []
        for name, segment in message.segments("ORC", "OBR"):
            if name == "ORC":
                orders.append((segment, []))
            elif orders:
                orders[-1][1].append(segment)
        for order, details in orders:
            number = next(filter(None, (each.get(field) for field in (2, 3) for each in (order, *details))), "")
            is_discharge = any(
                code in self._settings.discharge_orders
                for each in details
                for first in (1, 4)
                for code in (each.get(4, first), f"{each.get(4, first)}^{each.get(4, first + 2)}")
            )
            if order.get(1) == "NW" and is_discharge:
                yield "assess", "order", number
            # A cancellation need not say what was ordered.
            elif order.get(1) in _ORDER_ENDED and (is_discharge or (number and not details)):
                yield "cancel" if is_discharge else "cancel-if-ours", "order", number

    def _trigger(self, message: Message, now: float, action: Action, event: str, reference: str) -> Trigger | None:
        header, patient, visit = (message.header, message.first("PID"), message.first("PV1"))
        settings, disposition = self._settings, visit.get(36)
        if action == "assess":
            has_died = patient.get(30).upper() in ("Y", "YES") or patient.get(29).strip("0")
            if has_died or disposition in (*_DIED, *settings.death_dispositions):
                action = "died"
            elif visit.get(2).upper() in settings.ignored_classes or disposition in settings.hospice_dispositions:
                return None
        identifiers, echoed = self._identifiers(patient)
        if action != "assess" and (not identifiers or header.get(11) != settings.processing_id):
            return None
        if header.get(11) != settings.processing_id:
            raise Fault(202, f"MSH-11 must be {settings.processing_id}, as hl7.processing_id says")
        if not patient.get(3) and not identifiers:
            raise Fault(101, "PID-3 is required")
        if not identifiers:
            raise Fault(204, "No identifier in PID-3 has an assigning authority in lookup.authorities")
        keys = [header.get(10), reference, *(value for _, value in identifiers)]
        if len(identifiers) > MAX_IDENTIFIERS or any(
            len(key) > MAX_KEY_LENGTH or not key.isprintable() for key in keys
        ):
            raise Fault(102, "MSH-10, PID-3, or the visit or order number is too long or not printable")
        segments = {"MSH": header, "PID": patient, "PV1": visit}
        echo = {name: {field: segments[name].copy(field) for field in fields} for name, fields in _ECHOED.items()}
        echo["PID"][3] = echoed
        # Senders reuse control ids, so one alone does not make a resend.
        same = msgspec.json.encode([header.copy(3), header.copy(4), keys, action, event])
        born = as_iso(patient.get(7))[:10]
        return Trigger(
            id=sha256(same).hexdigest()[:CONTROL_ID_LENGTH],
            action=action,
            event=event,
            control_id=header.get(10),
            identifiers=identifiers,
            reference=reference,
            born="" if born.startswith("0000") else born,
            as_of=self._as_of(visit.get(45) if event == "A03" else "", now),
            echo=echo,
        )

    def _identifiers(self, patient: Segment) -> tuple[list[tuple[str, str]], str]:
        """Those of a known authority, and the same as PID-3. Others, such as a social security number, are not kept."""
        found: dict[tuple[str, str], str] = {}
        repeats = list(zip(patient.repeats(3), patient.copy(3).split("~"), strict=False))
        for authority, system in self._authorities.items():
            for components, written in repeats:
                # The authority's own name or its universal id; "" stands for a sender that gives neither.
                names = list(filter(None, components[3][:2] if len(components) > 3 else ())) or [""]
                if components[0][0] and authority in names:
                    found[system, components[0][0]] = written
        return list(found), "~".join(found.values())

    def _as_of(self, left: str, now: float) -> float:
        """A discharge that reaches us days late is assessed as it stood, not as a discharge today."""
        with suppress(ValueError, OverflowError):
            if 0 < (then := parse_time(as_iso(left), self._zone).end) < now - DAY:
                return then
        return float(int(now) + 1)
