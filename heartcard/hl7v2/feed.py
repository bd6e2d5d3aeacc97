"""The HL7 feed at work: triggers are committed as they come, then looked up, assessed and sent."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, Row

from cds_hooks import metrics
from cds_hooks.limits import Refusal
from cds_hooks.recording import Caller, Origin, Recorder, StoreError
from clinical_questions.assessor import log_failure
from fhir_mapping.timeline import Moment
from fhir_mapping.times import DAY, HOUR
from heartcard.assess_api.lookup import Lookup
from heartcard.assess_api.report import no_comment_text, reports
from heartcard.hl7v2 import outbox
from heartcard.hl7v2.listener import Listener
from heartcard.hl7v2.receivers import Undelivered, receiver_of, retraction
from heartcard.hl7v2.triggers import Rules, Trigger
from heartcard.record.writer import Writer
from heartcard.settings import Setup
from heartcard_support.errors import InputError
from models_onnx.estimate import Reason

LOOKUPS_AT_ONCE = 2
POLL_SECONDS = 1.0
FIRST_WAIT, LONGEST_WAIT = 1.0, 300.0
TRIES_FOR_A_WHOLE_CHART = 7

# Mirth waits five seconds for an acknowledgement.
_COMMIT_SECONDS = 2.0
_COUNT_SECONDS = 15
_UNAVAILABLE = Reason(code="unavailable")

T = TypeVar("T")

log = logging.getLogger("heartcard")


class Feed:
    def __init__(self, setup: Setup, folder: Path, recorder: Recorder, writer: Writer, lookup: Lookup | None) -> None:
        """Raises InputError."""
        assert setup.settings.hl7
        if not (lookup and lookup.settings.authorities):
            raise InputError("hl7: a message is only the trigger, so [lookup] and [lookup.authorities] are needed too")
        self._settings = setup.settings.hl7
        self._modes = setup.modes
        self._recorder = recorder
        self._writer = writer
        self._lookup = lookup
        rules = Rules(self._settings, lookup.settings.authorities, setup.assessor.catalog.zone)
        self.listener = Listener(self._settings, folder, rules, self._accept)
        self._receiver = receiver_of(self._settings, folder)
        self._news = {state: asyncio.Event() for state in outbox.OPEN}

    @asynccontextmanager
    async def running(self, listening: socket.socket) -> AsyncIterator[None]:
        jobs = [self.listener.serve(listening), self._count(), self._work("ready", self._send)]
        jobs += [self._work("waiting", self._assess) for _ in range(LOOKUPS_AT_ONCE)]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._receiver.close()

    async def _committed(self, work: Callable[[Connection], T]) -> T:
        return await self._writer.run(work, time.monotonic() + _COMMIT_SECONDS)

    async def _accept(self, triggers: Sequence[Trigger]) -> list[str]:
        results = await self._committed(partial(outbox.accept, triggers=triggers, retract=retraction))
        for news in self._news.values():
            news.set()
        return results

    async def _work(self, state: str, step: Callable[[Row[Any]], Awaitable[dict[str, Any]]]) -> None:
        """`step` gives the row's new values."""
        news = self._news[state]
        take = partial(outbox.take, state=state, seconds=self._settings.timeout_seconds + 3 * _COMMIT_SECONDS)
        while True:
            news.clear()
            with suppress(StoreError):
                while row := await self._committed(take):
                    try:
                        values = await step(row)
                    except Exception as error:
                        log_failure("outbox", error)
                        values = self._later(row, "a fault of Heartcard's")
                    if await self._committed(partial(outbox.settle, row=row, **values)):
                        self._announce(row, values)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await news.wait()

    def _announce(self, row: Row[Any], values: dict[str, Any]) -> None:
        state = values.get("state", "retry")
        metrics.OUTBOX_STEPS.labels(state).inc()
        if state == "ready":
            self._news[state].set()
        if problem := values.get("error") or values.get("problem"):
            # The control id is left out: it is made from a patient's identifier.
            log.log(logging.ERROR if state == "failed" else logging.WARNING, "outbox, %s: %s", state, problem)

    def _later(self, row: Row[Any], why: str, final: bool = False) -> dict[str, Any]:
        if final or time.time() > row.trying_since + self._settings.give_up_hours * HOUR:
            return {"state": "failed", "error": why}
        return {"due": time.time() + min(FIRST_WAIT * 2 ** min(row.attempts - 1, 20), LONGEST_WAIT), "error": why}

    async def _assess(self, row: Row[Any]) -> dict[str, Any]:
        trigger = msgspec.json.decode(row.trigger, type=Trigger)
        modes = self._modes["order-sign" if trigger.event == "order" else "encounter-discharge"]
        # Always at discharge, where the cardiac arrest question gives no figure.
        moment = Moment(trigger.as_of, discharge=True, current=trigger.as_of >= time.time() - DAY)
        assessor, deadline = self._recorder.assessor, time.monotonic() + self._settings.timeout_seconds
        is_shown = "on" in modes.values()
        done = {"state": "ready" if is_shown else "silent", "attempts": 0, "error": None}
        try:
            chart, complete = await self._lookup.find(
                trigger.identifiers, assessor, moment, modes, deadline, trigger.born
            )
        except Refusal as refusal:
            if refusal.code == "transient":
                return self._later(row, str(refusal))
            message = None
            if is_shown:
                why = no_comment_text(str(refusal))
                message = await asyncio.to_thread(self._receiver.problem, refusal.code, why, trigger)
            return done | {"message": message, "problem": str(refusal)}
        problem = None if complete else "part of the chart could not be read"
        if problem and row.attempts < TRIES_FOR_A_WHOLE_CHART:
            return self._later(row, problem) | {"patient": chart.patient_id}
        caller = Caller(outbox.CLIENT, time.monotonic() + _COMMIT_SECONDS)
        origin = Origin(
            caller=caller, source=f"hl7-{trigger.event}", request=row.id, server=self._lookup.settings.fhir_server
        )
        outcomes = await self._recorder.assess_and_record(chart, moment, origin, modes)
        if faulty := [outcome for outcome in outcomes if _UNAVAILABLE in outcome.assessment.reasons]:
            # In scope, it is the record that failed, which will pass.
            if any(outcome.id for outcome in faulty):
                return self._later(row, "the assessment could not be recorded") | {"patient": chart.patient_id}
            problem = "a fault of Heartcard's stopped a question"
        message = None
        if is_shown:
            # The first RiskAssessment loads a library, which must not hold up hook calls.
            results = list(reports(outcomes, assessor))
            message = await asyncio.to_thread(self._receiver.result, results, trigger, chart.patient_id)
        return done | {"message": message, "problem": problem, "patient": chart.patient_id}

    async def _send(self, row: Row[Any]) -> dict[str, Any]:
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                await self._receiver.send(row.id, row.message)
        except TimeoutError:
            return self._later(row, "the receiver did not answer in time")
        except Undelivered as error:
            return self._later(row, str(error), error.final)
        return {"state": "delivered", "error": None}

    async def _count(self) -> None:
        while True:
            with suppress(StoreError):
                for state, count in (await self._committed(outbox.counts)).items():
                    metrics.OUTBOX.labels(state).set(count)
            await asyncio.sleep(_COUNT_SECONDS)
