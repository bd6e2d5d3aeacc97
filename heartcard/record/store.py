"""The record as the running server uses it."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any
from uuid import uuid4

import msgspec
from sqlalchemy import ClauseElement, Connection, Engine, bindparam, delete, exists, insert, select, text, update

from cds_hooks.fatigue import WITHOUT_AN_ENCOUNTER, Seen
from cds_hooks.feedback import Feedback
from cds_hooks.recording import Caller, Origin, QuestionOutcome, StoreError
from clinical_questions.assessor import Assessor
from fhir_mapping.chart.chart import Chart
from fhir_mapping.timeline import Moment
from heartcard.record.archive import Recorded, expire_some, read_one
from heartcard.record.database import insert_if_new
from heartcard.record.packages import KeptPackage, keep_packages, read_kept
from heartcard.record.schema import assessments, feedback, openings, used_tokens
from heartcard.record.versions import versions_of
from heartcard.record.writer import Writer

_PATIENCE = 2.0
_UPKEEP_SECONDS = 600


def _last_seen() -> ClauseElement:
    """The user's latest run for a question: whether it has warned in this encounter, and its latest feedback."""
    last, earlier = assessments.c, assessments.alias("earlier").c
    warned = exists().where(
        earlier.run == last.run,
        text("earlier.shown = 'warning'"),
        earlier.encounter == bindparam("encounter"),
        earlier.time > bindparam("warned_since"),
    )
    verdict = select(feedback.c.outcome).where(feedback.c.run == last.run).order_by(feedback.c.time.desc())
    return (
        select(last.advice_digest, last.run, warned, verdict.suffix_with("LIMIT 1").scalar_subquery())
        .where(*(last[name] == bindparam(name) for name in ("patient", "user_id", "question", "client")))
        .where(last.advice_digest.is_not(None))
        .order_by(last.time.desc())
        .suffix_with("LIMIT 1")
    )


class SqlStore:
    def __init__(self, engine: Engine, assessor: Assessor) -> None:
        """Raises InputError."""
        keep_packages(engine, assessor)
        self._assessor = assessor
        self.engine = engine
        self.writer = Writer(engine)
        self._versions = {
            name: msgspec.json.encode(versions_of(configured)).decode()
            for name, configured in assessor.questions.items()
        }
        # These two run for every card, and binding a statement anew costs SQLAlchemy more than the database takes.
        self._last_seen = str(_last_seen().compile(engine))
        self._insert = str(insert(assessments).compile(engine))
        self._insert_feedback = insert_if_new(engine, feedback)
        self._insert_token = insert_if_new(engine, used_tokens).returning(used_tokens.c.id)
        self._probe: asyncio.Task[bool] | None = None

    async def add(
        self, origin: Origin, chart: Chart, moment: Moment, outcomes: Sequence[QuestionOutcome], deadline: float
    ) -> None:
        call = {
            "time": time.time(),
            "as_of": moment.time,
            "discharge": moment.discharge,
            "client": origin.caller.client,
            "source": origin.source,
            "request": origin.request,
            "server": origin.server,
            "patient": chart.patient_id,
            "encounter": chart.encounter_id or "",
            "user_id": origin.user,
        }

        def write(connection: Connection) -> None:
            connection.exec_driver_sql(self._insert, [self._row(connection, call, outcome) for outcome in outcomes])

        def mark_withheld(connection: Connection) -> None:
            late = update(assessments).where(assessments.c.id.in_([outcome.id for outcome in outcomes]))
            connection.execute(late.values(shown="withheld"))

        await self.writer.run(write, deadline, mark_withheld)

    def _row(self, connection: Connection, call: dict[str, Any], outcome: QuestionOutcome) -> dict[str, Any]:
        question = outcome.assessment.question
        run, seen = self._run_of(connection, call, outcome)
        outcome.settle(seen)
        return call | {
            "id": outcome.id,
            "question": question,
            "status": outcome.assessment.status,
            "silent": outcome.silent,
            "shown": outcome.shown,
            "advice_digest": outcome.advice_digest,
            "run": run,
            "versions": self._versions[question],
            "assessment": outcome.json.decode(),
            "card": outcome.card_json and outcome.card_json.decode(),
        }

    def _run_of(
        self, connection: Connection, call: dict[str, Any], outcome: QuestionOutcome
    ) -> tuple[str | None, Seen]:
        """The run that a card continues or begins, and what the user has seen of it."""
        if not outcome.advice_digest:
            return None, Seen()
        since = 0.0 if call["encounter"] else call["time"] - WITHOUT_AN_ENCOUNTER
        parameters = call | {"question": outcome.assessment.question, "warned_since": since}
        if last := connection.exec_driver_sql(self._last_seen, parameters).first():
            digest, run, warned, verdict = last
            if digest == outcome.advice_digest:
                return run, Seen(warned=bool(warned), overridden=verdict == "overridden")
        return outcome.id, Seen()

    async def add_feedback(self, caller: Caller, items: Sequence[Feedback]) -> list[bool]:
        def write(connection: Connection) -> list[bool]:
            own = select(assessments.c.id, assessments.c.run).where(
                assessments.c.id.in_({item.card for item in items}),
                assessments.c.client == caller.client,
                assessments.c.card.is_not(None),
            )
            runs = {row.id: row.run for row in connection.execute(own)}
            if rows := [_feedback_row(item, runs[item.card]) for item in items if item.card in runs]:
                connection.execute(self._insert_feedback, rows)
            return [item.card in runs for item in items]

        return await self.writer.run(write, caller.deadline)

    async def first_use(self, token_id: str, expires: float, deadline: float) -> bool:
        row = {"id": token_id, "expires": expires}

        def write(connection: Connection) -> bool:
            return connection.execute(self._insert_token, row).first() is not None

        return await self.writer.run(write, deadline)

    async def open_assessment(self, assessment_id: str) -> Recorded | None:
        """One assessment for a person to look at, with that opening put on record. Raises StoreError."""

        def read(connection: Connection) -> Recorded | None:
            if found := read_one(connection, assessment_id):
                connection.execute(
                    insert(openings), {"id": str(uuid4()), "assessment_id": found.id, "time": time.time()}
                )
            return found

        return await self.writer.run(read, time.monotonic() + _PATIENCE)

    async def kept_packages(self, recorded: Recorded) -> dict[str, KeptPackage]:
        """As `read_kept`. Raises StoreError."""
        read = partial(read_kept, recorded=recorded, assessor=self._assessor)
        return await self.writer.run(read, time.monotonic() + _PATIENCE)

    async def ready(self) -> bool:
        """Whether an assessment could be recorded now. Those who ask at the same time share one trial."""
        if not self._probe or self._probe.done():
            self._probe = asyncio.create_task(self._try_a_write())
        return await asyncio.shield(self._probe)

    async def _try_a_write(self) -> bool:
        def write(connection: Connection) -> None:
            # Larger than any call's rows: a nearly full disk would still take a small one.
            row = {column.key: column.type.python_type() for column in assessments.c}
            row |= {"id": str(uuid4()), "assessment": "0" * 2**16}
            connection.exec_driver_sql(self._insert, row)
            connection.execute(delete(assessments).where(assessments.c.id == row["id"]))

        try:
            await self.writer.run(write, time.monotonic() + _PATIENCE / 2)
        except StoreError:
            return False
        return True

    async def keep_up(self, retention_days: float | None) -> None:
        """Delete what has expired, for as long as the server runs, in steps too small to hold up a call."""
        expire = partial(expire_some, retention_days=retention_days)
        while True:
            with suppress(StoreError):
                while await self.writer.run(expire, time.monotonic() + _PATIENCE):
                    await asyncio.sleep(0.05)
            await asyncio.sleep(_UPKEEP_SECONDS)


def _feedback_row(item: Feedback, run: str | None) -> dict[str, Any]:
    encoded = msgspec.json.encode(item)
    return {
        "id": sha256(encoded).hexdigest(),
        "assessment_id": item.card,
        "run": run,
        "time": item.outcome_timestamp.timestamp(),
        "outcome": item.outcome,
        "item": encoded.decode(),
    }
