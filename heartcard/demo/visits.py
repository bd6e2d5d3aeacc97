"""The demo as a CDS Hooks client. Its calls go through the application's HTTP routes, as an EHR's do."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from secrets import token_hex
from typing import TypeVar

import httpx
import msgspec
from starlette.types import ASGIApp

from cds_hooks.limits import Refusal
from cds_hooks.request import chart_of, parse_call
from cds_hooks.service.services import SERVICES
from fhir_mapping.timeline import Moment
from fhir_mapping.times import iso
from heartcard.demo.ehr import hook_request, request_with
from heartcard.demo.own import OwnChart
from heartcard.demo.patients import DemoPatient, Json, patients_now
from heartcard.demo.spoiling import SpoilableResult, results_in, spoiled
from heartcard.record.archive import read_one
from heartcard.server.app import Server
from heartcard.terminal import as_text

SERVICE_OF = {service.hook: name for name, service in SERVICES.items()}

_KEPT_VISITS = 30
_KEPT_CHARTS = 3

T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    patient: str
    hook: str
    ways: Mapping[str, str] = field(default_factory=dict)
    failed: tuple[str, ...] = ()
    user: str = field(default_factory=lambda: token_hex(4))
    """A new one has seen no card yet, so none is toned down."""


@dataclass(frozen=True)
class DemoVisit:
    id: str
    choice: Choice
    service: str
    results: list[SpoilableResult]
    """Before they were spoiled."""
    keys: list[str]
    request: bytes
    response: httpx.Response
    cards: list[Json]


class Ehr:
    def __init__(self, server: Server, app: ASGIApp) -> None:
        self._server = server
        self._assessor = server.setup.assessor
        self._client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://demo", trust_env=False)
        models = [model for configured in self._assessor.questions.values() for model in configured.models]
        self.model_titles = {model.manifest.id: model.manifest.title for model in models}
        self.own: dict[str, OwnChart] = {}
        self.visits: dict[str, DemoVisit] = {}

    @property
    def patients(self) -> dict[str, DemoPatient]:
        return patients_now(self._assessor.catalog)

    def load(self, content: bytes) -> str:
        """The name under which the chart can be chosen. Raises InputError."""
        name = f"own-{token_hex(8)}"
        _keep(self.own, name, OwnChart(content, self._assessor.catalog, self._server.services.prefetch), _KEPT_CHARTS)
        return name

    def request(self, patient: str, hook: str) -> Json:
        """Raises Refusal."""
        if synthetic := self.patients.get(patient):
            return hook_request(hook, self._server.services.prefetch, synthetic.resources)
        if not (own := self.own.get(patient)):
            raise Refusal(
                "not-found", "There is no such patient. A Bundle of your own is forgotten when the demo stops"
            )
        context, prefetch = {"patientId": own.patient_id}, dict(own.prefetch)
        last = own.last_encounter or {}
        if last.get("id") and (hook != "patient-view" or last.get("status") == "in-progress"):
            context["encounterId"], prefetch["encounter"] = last["id"], last
        elif hook == "encounter-discharge":
            # The hook requires an id. Nothing is prefetched for it, so the stay remains unknown.
            context["encounterId"] = "not-in-the-file"
        return request_with(hook, context, prefetch) | ({"fhirServer": own.server} if own.server else {})

    async def visit(self, choice: Choice) -> DemoVisit:
        request = self.request(choice.patient, choice.hook)
        prefetch = request["prefetch"]
        results = results_in(prefetch, self._assessor.catalog)
        possible = {result.place: result.ways for result in results}
        ways = {place: way for place, way in choice.ways.items() if way in possible.get(place, ())}
        request["prefetch"] = spoiled(prefetch, ways, [key for key in choice.failed if key in prefetch])
        request["context"]["userId"] = f"Practitioner/demo-{choice.user}"
        body, service = msgspec.json.encode(request), SERVICE_OF[choice.hook]
        response = await self._client.post(f"/cds-services/{service}", content=body)
        cards = response.json().get("cards", [])
        visit = DemoVisit(request["hookInstance"], choice, service, results, list(prefetch), body, response, cards)
        _keep(self.visits, visit.id, visit, _KEPT_VISITS)
        return visit

    def why_no_card(self, visit: DemoVisit) -> list[str]:
        """An EHR is not told this. `heartcard assess` prints the same."""
        chart = chart_of(parse_call(visit.request), self._assessor.catalog)
        moment = Moment(time.time(), discharge=visit.choice.hook != "patient-view", current=True)
        lines = []
        for assessment in self._assessor.assess(chart, moment, self._server.setup.modes[visit.choice.hook]):
            if assessment.has_card:
                title = self._assessor.questions[assessment.question].question.title
                lines.append(f"{title}: you overrode this card, so it stays away until it changes.")
            else:
                lines.append(as_text(assessment, self._assessor))
        return lines

    async def give_feedback(self, visit: DemoVisit, form: Mapping[str, str]) -> None:
        """Raises Refusal."""
        card = next((card for card in visit.cards if card["uuid"] == form.get("card")), None)
        if not card:
            raise Refusal("not-found", "This call had no such card")
        item: Json = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": iso(time.time())}
        if "accept" in form:
            item |= {"outcome": "accepted", "acceptedSuggestions": [{"id": form["accept"]}]}
        elif reason := next(
            (offered for offered in card["overrideReasons"] if offered["code"] == form.get("reason")), None
        ):
            item["overrideReason"] = {"reason": reason}
        response = await self._client.post(f"/cds-services/{visit.service}/feedback", json={"feedback": [item]})
        if response.is_error:
            raise Refusal("invalid", response.json()["issue"][0]["diagnostics"])

    async def feedback_on(self, card: str) -> list[Json]:
        """As the record holds it."""
        recorded = await self._server.store.writer.run(lambda db: read_one(db, card), time.monotonic() + 5)
        return recorded.feedback if recorded else []


def _keep(kept: dict[str, T], name: str, value: T, most: int) -> None:
    kept[name] = value
    if len(kept) > most:
        del kept[next(iter(kept))]
