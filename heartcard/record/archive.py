"""Reading the record, and taking from it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Engine, Row, delete, select, tuple_

from clinical_questions.assessment import AssessmentJson
from fhir_mapping.times import DAY, iso
from heartcard.record.schema import assessments, feedback, metadata, openings, outbox, used_tokens
from heartcard.record.versions import Versions

_STEP = 200


class Recorded(Struct, kw_only=True):
    """One row of `schema.assessments`, with its JSON decoded."""

    id: str
    time: float
    as_of: float
    discharge: bool
    client: str
    source: str
    request: str
    server: str
    patient: str
    encounter: str
    user_id: str
    question: str
    status: str
    silent: bool
    shown: str | None
    versions: Versions
    assessment: dict[str, Any]
    """Key for key as it was sent, for export. `read_assessment` gives it its type."""
    card: dict[str, Any] | None
    """As it was sent, less its extension, which is `assessment`."""
    feedback: list[dict[str, Any]]
    """CDS Hooks feedback items, oldest first."""
    openings: list[float]

    def read_assessment(self) -> AssessmentJson:
        return msgspec.convert(self.assessment, AssessmentJson)

    def as_json(self) -> dict[str, Any]:
        times = {"time": iso(self.time), "as_of": iso(self.as_of), "openings": list(map(iso, self.openings))}
        fields = msgspec.structs.asdict(self) | times
        return {name: value for name, value in fields.items() if value or value is False}


_COLUMNS = [name for name in Recorded.__struct_fields__ if name in assessments.c]


def read_one(connection: Connection, assessment_id: str) -> Recorded | None:
    rows = connection.execute(select(assessments).where(assessments.c.id == assessment_id)).all()
    return next(_recorded(connection, rows), None)


def read_all(engine: Engine, since: float = -inf, until: float = inf, patient: str | None = None) -> Iterator[Recorded]:
    """Oldest first, in bounded memory. No transaction stays open, so a slow reader holds up nothing."""
    order = (assessments.c.time, assessments.c.id)
    wanted = select(assessments).where(assessments.c.time <= min(until, time.time())).order_by(*order).limit(_STEP)
    if patient is not None:
        wanted = wanted.where(assessments.c.patient == patient)
    after = (since, "")
    while True:
        with engine.connect() as connection:
            rows = connection.execute(wanted.where(assessments.c.time >= after[0], tuple_(*order) > after)).all()
            step = list(_recorded(connection, rows))
        if not step:
            return
        yield from step
        after = (step[-1].time, step[-1].id)


def _recorded(connection: Connection, rows: Sequence[Row[Any]]) -> Iterator[Recorded]:
    ids = [row.id for row in rows]
    items, opened = defaultdict(list), defaultdict(list)
    for row in connection.execute(select(feedback).where(feedback.c.assessment_id.in_(ids)).order_by("time")):
        items[row.assessment_id].append(msgspec.json.decode(row.item))
    for row in connection.execute(select(openings).where(openings.c.assessment_id.in_(ids)).order_by("time")):
        opened[row.assessment_id].append(row.time)
    for row in rows:
        fields: dict[str, Any] = {name: getattr(row, name) for name in _COLUMNS}
        fields["versions"] = msgspec.json.decode(row.versions, type=Versions)
        fields["assessment"] = msgspec.json.decode(row.assessment)
        fields["card"] = msgspec.json.decode(row.card) if row.card else None
        yield Recorded(**fields, feedback=items[row.id], openings=opened[row.id])


def read_outbox(engine: Engine, since: float, until: float, patient: str | None) -> Iterator[dict[str, Any]]:
    """HL7 triggers with their results, oldest first and in steps, like `read_all`."""
    order, after = (outbox.c.time, outbox.c.id), (since, "")
    wanted = select(outbox).where(outbox.c.time <= min(until, time.time())).order_by(*order).limit(_STEP)
    if patient is not None:
        wanted = wanted.where(_in_outbox(patient))
    while True:
        with engine.connect() as connection:
            rows = connection.execute(wanted.where(outbox.c.time >= after[0], tuple_(*order) > after)).all()
        if not rows:
            return
        for row in rows:
            fields = row._asdict() | {name: iso(getattr(row, name)) for name in ("time", "trying_since", "due")}
            fields["trigger"] = row.trigger and msgspec.json.decode(row.trigger)
            yield {name: value for name, value in fields.items() if value}
        after = (rows[-1].time, rows[-1].id)


def _in_outbox(patient: str) -> ColumnElement[bool]:
    """A trigger that is not looked up yet, or matched nobody, knows its patient only as `system|value`."""
    found = outbox.alias().c
    known_as = select(found.identifier).where(found.patient == patient, found.patient != "")
    return (outbox.c.identifier == patient) | outbox.c.identifier.in_(known_as)


def expire_some(connection: Connection, retention_days: float | None) -> bool:
    """Whether there may be more to do."""
    now = time.time()
    connection.execute(delete(used_tokens).where(used_tokens.c.expires < now))
    if retention_days is None:
        return False
    deleted = []
    for table in (assessments, outbox):
        old = select(table.c.id).where(table.c.time < now - retention_days * DAY).limit(_STEP)
        deleted.append(connection.execute(delete(table).where(table.c.id.in_(old))).rowcount)
    return _STEP in deleted


def erase(engine: Engine, patient: str, client: str | None = None) -> dict[str, int]:
    """From every table that has a `patient`, with the rows that hang on them. Gives the number by table."""
    erased = {}
    with engine.begin() as connection:
        for table in reversed(metadata.sorted_tables):
            if "patient" in table.c:
                deletion = delete(table).where(_in_outbox(patient) if table is outbox else table.c.patient == patient)
                if client is not None:
                    deletion = deletion.where(table.c.client == client)
                erased[table.name] = connection.execute(deletion).rowcount
    return erased


def scrub(engine: Engine) -> bool:
    """SQLite's log holds earlier copies of deleted rows. False if a reader kept it from being emptied."""
    with engine.connect() as connection:
        is_sqlite = engine.dialect.name == "sqlite"
        return not (is_sqlite and connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar())
