"""The demo page's addresses."""

from collections.abc import Callable

import msgspec
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from cds_hooks.limits import MAX_BODY_BYTES, Refusal, in_thread_if, too_long
from cds_hooks.service.http import json_response, read_body
from cds_hooks.service.services import SERVICES
from fhir_mapping.catalog.searches import SEARCHES_OF_TYPE
from heartcard.demo.ehr import searchset
from heartcard.demo.spoiling import WAYS
from heartcard.demo.visits import Choice, DemoVisit, Ehr
from heartcard.pages.rendering import page
from heartcard.pages.routes import as_page, read_form
from heartcard_support.errors import InputError

_MOMENTS = {
    "patient-view": "Open the chart",
    "order-sign": "Sign the discharge order",
    "encounter-discharge": "Discharge",
}
_SHOWN_BYTES = 100_000


class DemoPage:
    def __init__(self, ehr: Ehr, address: str, sandbox_link: Callable[[str], str]) -> None:
        self._ehr = ehr
        self._address = address
        self._sandbox_link = sandbox_link

    def routes(self) -> list[Route]:
        return [
            Route("/", as_page("demo", self._new_visit)),
            Route("/visits/{id}", as_page("demo", self._earlier_visit), methods=["GET", "POST"]),
            Route("/visits/{id}/request", as_page("demo", self._request_of_visit)),
            Route("/own", self._load, methods=["POST"]),
            Route("/demo/{patient}", self._chart),
            Route("/demo/{patient}/{service}", self._ready_request),
        ]

    async def _new_visit(self, request: Request) -> Response:
        return await self._show(request, await self._ehr.visit(self._choice(request.query_params)))

    def _choice(self, query: QueryParams) -> Choice:
        patient = query.get("patient") or next(iter(self._ehr.patients))
        synthetic = self._ehr.patients.get(patient)
        best = synthetic.hook if synthetic else "patient-view"
        # The rest of the form was filled in for another patient.
        if query.get("was", patient) != patient:
            return Choice(patient, best)
        hook = query.get("moment", "")
        ways = {name.removeprefix("spoil."): way for name, way in query.items() if name.startswith("spoil.") and way}
        user = {"user": query["user"][:16]} if "user" in query else {}
        return Choice(patient, hook if hook in _MOMENTS else best, ways, tuple(query.getlist("fail")), **user)

    async def _earlier_visit(self, request: Request) -> Response:
        visit = self._visit(request)
        if request.method != "POST":
            return await self._show(request, visit)
        form = dict(await read_form(request))
        await self._ehr.give_feedback(visit, form)
        return RedirectResponse(f"/visits/{visit.id}#feedback-{form['card']}", 303)

    async def _request_of_visit(self, request: Request) -> Response:
        return json_response(msgspec.Raw(self._visit(request).request))

    def _visit(self, request: Request) -> DemoVisit:
        if not (visit := self._ehr.visits.get(request.path_params["id"])):
            raise Refusal("not-found", "The demo no longer holds that call. Start again from its first page")
        return visit

    async def _show(self, request: Request, visit: DemoVisit) -> Response:
        patients = self._ehr.patients
        synthetic = patients.get(visit.choice.patient)
        # Titles read "question, what it shows".
        menu: dict[str, dict[str, str]] = {}
        for patient in patients.values():
            question, _, story = patient.title.partition(", ")
            menu.setdefault(question, {})[patient.id] = story
        if self._ehr.own:
            menu["Your own"] = {name: f"Patient {own.patient_id}" for name, own in self._ehr.own.items()}
        cardless = visit.response.status_code in (200, 412) and not visit.cards
        return page(
            request,
            "demo.html",
            visit=visit,
            synthetic=synthetic,
            absent=[kind for kind, keys in SEARCHES_OF_TYPE.items() if set(keys).isdisjoint(visit.keys)],
            titles=self._ehr.model_titles,
            menu=menu,
            moments=_MOMENTS,
            ways=WAYS,
            feedback={card["uuid"]: await self._ehr.feedback_on(card["uuid"]) for card in visit.cards},
            why_no_card=self._ehr.why_no_card(visit) if cardless else [],
            sent=_laid_out(visit.request),
            received=_laid_out(visit.response.content),
            address=self._address,
            sandbox=self._sandbox_link((synthetic or next(iter(patients.values()))).id),
        )

    async def _load(self, request: Request) -> Response:
        """The file is the body, so that no part of it is spooled to disk as an upload would be."""

        def hold(size: int) -> None:
            if size > MAX_BODY_BYTES:
                raise too_long()

        try:
            content = await read_body(request, hold)
            return json_response({"patient": await in_thread_if(True, lambda: self._ehr.load(content))})
        except InputError as error:
            return json_response({"error": str(error)}, 400)

    async def _chart(self, request: Request) -> Response:
        if not (patient := self._ehr.patients.get(request.path_params["patient"])):
            return self._what_there_is()
        # A type that a file merely lacks is unknown. An empty search says that there is none.
        absent = sorted(SEARCHES_OF_TYPE.keys() - {resource["resourceType"] for resource in patient.resources})
        empty = [searchset([]) | {"link": [{"relation": "self", "url": f"{t}?patient={patient.id}"}]} for t in absent]
        entries = [{"resource": resource} for resource in (*patient.resources, *empty)]
        return json_response({"resourceType": "Bundle", "type": "collection", "entry": entries})

    async def _ready_request(self, request: Request) -> Response:
        patient, service = request.path_params["patient"], SERVICES.get(request.path_params["service"])
        if not (service and patient in self._ehr.patients):
            return self._what_there_is()
        return json_response(self._ehr.request(patient, service.hook))

    def _what_there_is(self) -> Response:
        known = f"The patients are {', '.join(self._ehr.patients)}.\nThe services are {', '.join(SERVICES)}.\n"
        return PlainTextResponse(known, 404)


def _laid_out(document: bytes) -> str:
    text = msgspec.json.format(document)
    shown = text[:_SHOWN_BYTES].decode(errors="ignore")
    if len(text) > _SHOWN_BYTES:
        shown += "\n… cut short here; the commands above print it in full"
    return shown
