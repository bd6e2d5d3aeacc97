"""Completing a chart from the FHIR server, taking no more than the patient's case calls for."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from cds_hooks import metrics
from cds_hooks.limits import in_thread_if
from cds_hooks.recording import is_heavy
from cds_hooks.request import ChartSource, Prefetch
from clinical_questions.assessment import Assessment
from clinical_questions.assessor import Assessor, log_failure
from clinical_questions.question import Mode
from fhir_mapping.catalog.searches import SEARCHES
from fhir_mapping.catalog.searches import queries as search_queries
from fhir_mapping.chart.chart import Chart, entries_of, links_of
from fhir_mapping.fact import Missing
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.references import ParsedReference, parse_reference
from fhir_mapping.fhir.resources import NotAnObject, Resource
from fhir_mapping.readers.medications import DRUG_TYPES
from fhir_mapping.timeline import Moment

if TYPE_CHECKING:
    from cds_hooks.fhir_client.client import FhirSession

MAX_MEDICATIONS = 30

_DECIDE_SCOPE = frozenset(
    {"patient", "conditions", "procedures", "devices", "service_requests", "assessments", "given_facts"}
)
# FHIR's, at any length for Epic's sake. Anything else could change the query that it is put in.
_ID = re.compile(r"[\w.-]+", re.ASCII)

log = logging.getLogger("heartcard")


def query_templates(assessor: Assessor, *modes: Mapping[str, Mode]) -> dict[str, str]:
    """By prefetch key, the queries for each question that is not off in all of `modes`."""
    needed = {fact for by_question in modes for fact in assessor.facts_needed(by_question)}
    return {
        "patient": "Patient/{{context.patientId}}",
        "encounter": "Encounter/{{context.encounterId}}",
        **search_queries(assessor.catalog, needed, "{{context.patientId}}"),
    }


def lacking(templates: Mapping[str, str], prefetch: Prefetch, chart: Chart) -> dict[str, str]:
    """The queries, by key, that a request to the server could still improve on."""
    if not _ID.fullmatch(chart.patient_id):
        return {}
    wanted = [key for key in templates if key in SEARCHES and not chart.whole(key) and _has_more(prefetch.get(key))]
    if not chart.patient:
        wanted.append("patient")
    encounter_id = chart.encounter_id or ""
    if _ID.fullmatch(encounter_id) and all(encounter.id != encounter_id for encounter in chart.resources["Encounter"]):
        wanted.append("encounter")
    return {
        key: templates[key]
        .replace("{{context.patientId}}", chart.patient_id)
        .replace("{{context.encounterId}}", encounter_id)
        for key in wanted
    }


def _has_more(answer: Resource | NotAnObject) -> bool:
    """A list that is in doubt for what it holds, such as a withheld-results warning, would only come back the same."""
    if not (bundle := _readable_bundle(answer)):
        return True
    return "next" in links_of(bundle) or (type(bundle.total) is int and bundle.total > len(entries_of(bundle)))


def _readable_bundle(answer: Resource | NotAnObject) -> Resource | None:
    with suppress(ValueError):
        if isinstance(answer, Resource) and answer.resourceType == "Bundle":
            links_of(answer)
            return answer
    return None


def unnamed_medications(chart: Chart) -> list[str]:
    """References to Medications that are neither on hand nor named by a display."""
    found = set()
    for raw in {bytes(drug.medicationReference) for kind in DRUG_TYPES for drug in chart.resources[kind]} - {b""}:
        with suppress(ValueError):
            link = datatypes.reference(raw)
            url = link.reference or ""
            is_named = link.display or chart.medications.resolve(url)
            if not is_named and _is_medication(parse_reference(url)):
                found.add(url)
    return sorted(found)


def _is_medication(reference: ParsedReference) -> bool:
    return reference.type == "Medication" and reference.id is not None


class Completion:
    """One call's fetching: first the lists that decide scope, and the rest only if the patient may be in it."""

    def __init__(
        self,
        session: "FhirSession",
        source: ChartSource,
        assessor: Assessor,
        moment: Moment,
        modes: Mapping[str, Mode],
    ) -> None:
        """What arrives is put in `source`."""
        self._session = session
        self._prefetch = source.prefetch
        self._build = partial(source.chart, assessor.catalog)
        self._assess = partial(assessor.assess, moment=moment, modes=modes)
        self._tasks: list[asyncio.Task[object]] = []

    async def complete(self, chart: Chart, queries: Mapping[str, str], deadline: float) -> Chart:
        """The best chart that can be had by the deadline. What did not come stays not whole."""
        try:
            chart = await self._in_stages(chart, queries, deadline)
        except Exception as error:
            log_failure("fetching", error)
        finally:
            for task in self._tasks:
                task.cancel()
        return chart

    async def _in_stages(self, chart: Chart, queries: Mapping[str, str], deadline: float) -> Chart:
        assessments = await self.assessed(chart)
        if all(map(_needs_no_list, assessments)):
            return chart
        first = {key: query for key, query in queries.items() if key in _DECIDE_SCOPE}
        self._start(first)
        if first and not any(map(_surely_in_scope, assessments)):
            chart, assessments = await self._decide_scope(chart, deadline)
        failed = any(key in SEARCHES and not chart.whole(key) for key in first)
        if any(_may_be_in_scope(assessment, failed) for assessment in assessments) and time.monotonic() < deadline:
            self._start({key: query for key, query in queries.items() if key not in first})
            await self._wait(deadline)
            chart = await in_thread_if(is_heavy(chart), self._build)
            await self._name_medications(chart, unnamed_medications(chart)[:MAX_MEDICATIONS], deadline)
        self._report_late()
        return chart

    async def _decide_scope(self, chart: Chart, deadline: float) -> tuple[Chart, Sequence[Assessment]]:
        # One list that hangs must not use up the time of all the others.
        for until in ((time.monotonic() + deadline) / 2, deadline):
            all_here = await self._wait(until)
            chart = await in_thread_if(is_heavy(chart), self._build)
            assessments = await self.assessed(chart)
            if all_here or any(assessment.has_card for assessment in assessments):
                break
        return chart, assessments

    def _report_late(self) -> None:
        if late := sum(not task.done() for task in self._tasks):
            metrics.FETCHES.labels("too-slow").inc(late)
            log.warning("%d FHIR requests were not answered by the deadline", late)

    async def assessed(self, chart: Chart) -> Sequence[Assessment]:
        return await in_thread_if(is_heavy(chart), lambda: self._assess(chart))

    def _start(self, queries: Mapping[str, str]) -> None:
        self._tasks += [asyncio.create_task(self._fetch(key, query)) for key, query in queries.items()]

    async def _wait(self, until: float) -> bool:
        """Whether every request has ended by then."""
        if not self._tasks:
            return True
        _, pending = await asyncio.wait(self._tasks, timeout=until - time.monotonic())
        return not pending

    async def _fetch(self, key: str, query: str) -> None:
        if key not in SEARCHES:
            self._prefetch[key] = await self._session.read(query)
            return
        async for so_far in self._session.search(query, _readable_bundle(self._prefetch.get(key))):
            self._prefetch[key] = so_far

    async def _name_medications(self, chart: Chart, references: Iterable[str], deadline: float) -> None:
        async def read(reference: str) -> None:
            if medication := await self._session.read(reference):
                chart.medications.add(reference, medication)

        if time.monotonic() < deadline:
            self._tasks += [asyncio.create_task(read(reference)) for reference in references]
            await self._wait(deadline)


def _needs_no_list(assessment: Assessment) -> bool:
    """As for a child or the dead."""
    return assessment.status == "not-applicable" and assessment.facts.keys() <= {"age"}


def _surely_in_scope(assessment: Assessment) -> bool:
    return assessment.has_card and not assessment.reasons


def could_not_look(assessment: Assessment) -> bool:
    return assessment.status == "undetermined" and any(
        reason.fact and assessment.facts[reason.fact].reason is Missing.NOT_FETCHED for reason in assessment.reasons
    )


def _may_be_in_scope(assessment: Assessment, failed: bool) -> bool:
    """If a list that decides scope has failed, the others cannot make up for it."""
    return assessment.has_card or (not failed and could_not_look(assessment))
