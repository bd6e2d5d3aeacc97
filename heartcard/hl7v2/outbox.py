"""The outbox: a row for each result that is owed. Every function here is one step of a transaction.

    waiting -> ready -> delivered       failed: given up, until it is replayed
            -> silent                   withdrawn: cancelled, dismissed, or overtaken by a death

A worker takes a row by moving its `due` ahead. If the worker dies, the row falls due again; if it is only slow, what
it writes is ignored, because `due` is no longer the one that it set.
"""

import time
from collections.abc import Callable, Sequence
from hashlib import sha256
from importlib import import_module
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, func, select, update

from heartcard.hl7v2.messages import CONTROL_ID_LENGTH
from heartcard.hl7v2.triggers import Trigger
from heartcard.record.schema import outbox

CLIENT = "hl7"
OPEN = ("waiting", "ready")

Retract = Callable[[str, str], str]
"""From a result, and a new control id, to the message that takes it back."""

_row = outbox.c


def accept(connection: Connection, triggers: Sequence[Trigger], retract: Retract) -> list[str]:
    """What became of each, in a word."""
    return [_ACTIONS[trigger.action](connection, trigger, retract) for trigger in triggers]


def _add_trigger(connection: Connection, trigger: Trigger, retract: Retract) -> str:
    row = {"id": trigger.id, "event": trigger.event, "request": trigger.control_id, "reference": trigger.reference}
    row |= {"identifier": trigger.keys[0], "patient": "", "trigger": msgspec.json.encode(trigger).decode()}
    return "trigger" if _add(connection, row | {"state": "waiting"}) else "resend"


def _cancel(connection: Connection, cancel: Trigger, retract: Retract) -> str:
    same_event = _row.identifier.in_(cancel.keys) & (_row.event == cancel.event)
    rows = connection.execute(
        select(_row.id, _row.reference, _row.cancelled_by).where(same_event).order_by(_row.time)
    ).all()
    if any(row.cancelled_by == cancel.id for row in rows):
        return "resend"
    chosen = _cancelled_ids(rows, cancel)
    withdraw = update(outbox).where(_row.id.in_(chosen), _row.cancelled_by.is_(None))
    withdraw = withdraw.values(state="withdrawn", cancelled_by=cancel.id, problem=None, error=None)
    for row in connection.execute(withdraw.returning(outbox)).all():
        if row.maybe_sent:
            key = _derived_id(row.id, "withdrawn")
            retraction = {"id": key, "event": "withdrawal", "request": cancel.control_id, "state": "ready"}
            # Not before an attempt that is under way has ended, or it could overtake what it takes back.
            _add(connection, _about(row) | retraction | {"message": retract(row.message, key), "due": row.due})
    return "cancellation" if chosen else "dropped"


def _cancelled_ids(rows: Sequence[Row[Any, Any, Any]], cancel: Trigger) -> list[str]:
    """`rows` are the patient's, oldest first."""
    if cancel.reference:
        numbered = [row.id for row in rows if row.reference == cancel.reference and not row.cancelled_by]
        if numbered:
            return numbered
        rows = [row for row in rows if not row.reference]
    # With no number to go by, it is about the latest.
    return [rows[-1].id] if rows and cancel.action == "cancel" else []


def _note_death(connection: Connection, notice: Trigger, retract: Retract) -> str:
    unsent = _row.identifier.in_(notice.keys) & _row.state.in_((*OPEN, "failed")) & (_row.event != "withdrawal")
    connection.execute(update(outbox).where(unsent).values(state="withdrawn", problem=None, error=None))
    return "death"


_ACTIONS = {"assess": _add_trigger, "cancel": _cancel, "cancel-if-ours": _cancel, "died": _note_death}


def take(connection: Connection, state: str, seconds: float) -> Row[Any] | None:
    """The row that has been due longest, for this worker alone for so many seconds."""
    now = time.time()
    first = select(_row.id).where(_row.state == state, _row.due <= now).order_by(_row.due).limit(1)
    taken = update(outbox).where(_row.id == first.with_for_update(skip_locked=True).scalar_subquery())
    values = {"due": now + seconds, "attempts": _row.attempts + 1, "maybe_sent": state == "ready"}
    return connection.execute(taken.values(values).returning(outbox)).first()


def settle(connection: Connection, row: Row[Any], **values: Any) -> bool:
    """False if the row has been withdrawn, erased, or taken by another since."""
    still_held = update(outbox).where(_row.id == row.id, _row.state == row.state, _row.due == row.due)
    return connection.execute(still_held.values({"due": time.time()} | values)).rowcount == 1


def counts(connection: Connection) -> dict[str, int]:
    """Of the states that need watching."""
    watched = (*OPEN, "failed")
    found = connection.execute(select(_row.state, func.count()).where(_row.state.in_(watched)).group_by(_row.state))
    return dict.fromkeys(watched, 0) | {row[0]: row[1] for row in found}


def replay(connection: Connection, row: Row[Any]) -> str | None:
    """The control id under which it will be sent. None if there is nothing to send, or the row has changed since."""
    now = time.time()
    if row.state == "failed" or (row.state == "delivered" and not row.problem):
        state = "ready" if row.message else "waiting"
        return row.id if settle(connection, row, state=state, attempts=0, trying_since=now) else None
    if row.state not in ("delivered", "silent") or not row.problem or not settle(connection, row, problem=None):
        return None
    # Another look at the chart gives another message, which a receiver must not take for a repeat.
    trigger = msgspec.json.decode(row.trigger, type=Trigger)
    trigger.id = _derived_id(row.id, "again")
    again = {"id": trigger.id, "event": row.event, "request": row.request, "state": "waiting"}
    _add(connection, _about(row) | again | {"trigger": msgspec.json.encode(trigger).decode()})
    return trigger.id


def dismiss(connection: Connection, row: Row[Any]) -> bool:
    """Take a result off the list of what went wrong. One that is still being tried cannot be."""
    state = "withdrawn" if row.state == "failed" else row.state
    return row.state not in OPEN and settle(connection, row, state=state, problem=None, error=None)


def _about(row: Row[Any]) -> dict[str, Any]:
    return {"identifier": row.identifier, "patient": row.patient, "reference": row.reference}


def _derived_id(of: str, purpose: str) -> str:
    return sha256(f"{of} {purpose}".encode()).hexdigest()[:CONTROL_ID_LENGTH]


def _add(connection: Connection, row: dict[str, Any]) -> bool:
    now = time.time()
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(outbox).on_conflict_do_nothing()
    fresh = {"time": now, "trying_since": now, "due": now, "attempts": 0, "maybe_sent": False, "client": CLIENT}
    return connection.execute(insert.returning(_row.id), fresh | row).first() is not None
