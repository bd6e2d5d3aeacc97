"""What an HL7 v2 message asks of us: an assessment, a withdrawal, or nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import tzinfo
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from fhir_mapping.fhir.references import BusinessIdentifier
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
    identifiers: list[BusinessIdentifier]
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
        event = None
        if kind == "ADT":
            event = _ADT.get((header.get(9, 2) or message.first("EVN").get(1) or structure).upper())
        may_order = kind in _ORDER_MESSAGES and bool(self._settings.discharge_orders)
        if not (event or may_order):
            return []
        if cut_short:
            raise Fault(102, "The message is larger than 1 MB; send it without attachments")
        events = [(*event, message.first("PV1").get(19))] if event else list(self._order_events(message))
        triggers = (self._trigger(message, now, action, name, reference) for action, name, reference in events)
        return [trigger for trigger in triggers if trigger]

    def _order_events(self, message: Message) -> Iterator[tuple[Action, str, str]]:
        for order, details in _orders(message):
            control, number = order.get(1), _order_number([order, *details])
            is_discharge = any(map(self._is_discharge_order, details))
            if control == "NW" and is_discharge:
                yield "assess", "order", number
            elif control in _ORDER_ENDED and is_discharge:
                yield "cancel", "order", number
            # A cancellation need not say what was ordered.
            elif control in _ORDER_ENDED and number and not details:
                yield "cancel-if-ours", "order", number

    def _is_discharge_order(self, detail: Segment) -> bool:
        """By the code in OBR-4 or its alternate, with its system or without."""
        codes = []
        for first in (1, 4):
            code, system = detail.get(4, first), detail.get(4, first + 2)
            codes += [code, f"{code}^{system}"]
        return any(code in self._settings.discharge_orders for code in codes)

    def _trigger(self, message: Message, now: float, action: Action, event: str, reference: str) -> Trigger | None:
        header, patient, visit = (message.header, message.first("PID"), message.first("PV1"))
        if action == "assess" and self._has_died(patient, visit):
            action = "died"
        if action == "assess" and self._is_ignored(visit):
            return None
        identifiers, echoed = self._identifiers(patient)
        if fault := self._addressing_fault(header, patient, identifiers):
            # Only an assessment is owed an answer. Of such a patient there is nothing to withdraw.
            if action == "assess":
                raise fault
            return None
        keys = [header.get(10), reference, *(value for _, value in identifiers)]
        if len(identifiers) > MAX_IDENTIFIERS or not all(map(_is_fit_key, keys)):
            raise Fault(102, "MSH-10, PID-3, or the visit or order number is too long or not printable")
        echo = _echo({"MSH": header, "PID": patient, "PV1": visit})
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

    def _has_died(self, patient: Segment, visit: Segment) -> bool:
        has_date_of_death = bool(patient.get(29).strip("0"))
        has_expired = visit.get(36) in (*_DIED, *self._settings.death_dispositions)
        return patient.get(30).upper() in ("Y", "YES") or has_date_of_death or has_expired

    def _is_ignored(self, visit: Segment) -> bool:
        settings = self._settings
        return visit.get(2).upper() in settings.ignored_classes or visit.get(36) in settings.hospice_dispositions

    def _addressing_fault(
        self, header: Segment, patient: Segment, identifiers: list[BusinessIdentifier]
    ) -> Fault | None:
        """If the message is not for this system, or not about a patient whom it can look up."""
        if header.get(11) != self._settings.processing_id:
            return Fault(202, f"MSH-11 must be {self._settings.processing_id}, as hl7.processing_id says")
        if identifiers:
            return None
        if not patient.get(3):
            return Fault(101, "PID-3 is required")
        return Fault(204, "No identifier in PID-3 has an assigning authority in lookup.authorities")

    def _identifiers(self, patient: Segment) -> tuple[list[BusinessIdentifier], str]:
        """Those of a known authority, and the same as PID-3. Others, such as a social security number, are not kept."""
        found: dict[BusinessIdentifier, str] = {}
        repeats = list(zip(patient.repeats(3), patient.copy(3).split("~"), strict=False))
        for authority, system in self._authorities.items():
            for components, written in repeats:
                # The authority's own name or its universal id; "" stands for a sender that gives neither.
                names = list(filter(None, components[3][:2] if len(components) > 3 else ())) or [""]
                if components[0][0] and authority in names:
                    found[BusinessIdentifier(system, components[0][0])] = written
        return list(found), "~".join(found.values())

    def _as_of(self, left: str, now: float) -> float:
        """A discharge that reaches us days late is assessed as it stood, not as a discharge today."""
        with suppress(ValueError, OverflowError):
            then = parse_time(as_iso(left), self._zone).end
            if 0 < then < now - DAY:
                return then
        return float(int(now) + 1)


def _orders(message: Message) -> list[tuple[Segment, list[Segment]]]:
    """Each ORC, with the OBRs that follow it."""
    orders: list[tuple[Segment, list[Segment]]] = []
    for name, segment in message.segments("ORC", "OBR"):
        if name == "ORC":
            orders.append((segment, []))
        elif orders:
            orders[-1][1].append(segment)
    return orders


def _order_number(segments: list[Segment]) -> str:
    """The placer's, or else the filler's."""
    return next(filter(None, (segment.get(field) for field in (2, 3) for segment in segments)), "")


def _is_fit_key(key: str) -> bool:
    return len(key) <= MAX_KEY_LENGTH and key.isprintable()


def _echo(segments: Mapping[str, Segment]) -> dict[str, dict[int, str]]:
    return {name: {field: segments[name].copy(field) for field in fields} for name, fields in _ECHOED.items()}
