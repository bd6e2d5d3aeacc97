"""The pages' addresses. None takes an API key: a review has its signed link, and the others hold no patient data."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from cds_hooks import metrics
from cds_hooks.limits import Refusal
from cds_hooks.recording import StoreError
from cds_hooks.service.http import read_body
from clinical_questions.assessor import log_failure
from heartcard.pages.links import LinkError, ReviewLinks
from heartcard.record.store import SqlStore
from heartcard.settings import Setup

MAX_FORM_BYTES = 2**16

Endpoint = Callable[[Request], Awaitable[Response]]

_AGAIN = "Open the patient's chart again, and follow the link on the new card."
_NOT_LOW = "This says nothing about the patient's risk."
_REFUSED = {"altered": (403, "This link is not valid"), "expired": (410, "This link has expired")}


async def read_form(request: Request) -> list[tuple[str, str]]:
    """Raises Refusal."""

    def hold(size: int) -> None:
        if size > MAX_FORM_BYTES:
            raise Refusal("too-long", f"The form is larger than {MAX_FORM_BYTES >> 10} kB")

    if "content-encoding" in request.headers:
        raise Refusal("not-supported", "A form cannot be compressed")
    return parse_qsl((await read_body(request, hold)).decode(errors="replace"))


def as_page(name: str, endpoint: Endpoint) -> Endpoint:
    """A failure becomes a page too. `name` labels logs and metrics."""

    async def answer(request: Request) -> Response:
        from heartcard.pages.rendering import message

        began = time.monotonic()
        try:
            response = await endpoint(request)
        except LinkError as error:
            response = message(request, *_REFUSED[error.fault], _AGAIN)
        except Refusal as refusal:
            status = {"not-found": 404, "too-long": 413}.get(refusal.code, 400)
            response = message(request, status, "This page cannot be shown", f"{refusal}.")
        except StoreError:
            response = message(request, 503, "The record is not answering", f"Try again in a moment. {_NOT_LOW}")
        except Exception as error:
            log_failure(name, error)
            response = message(request, 500, "A fault of Heartcard's stopped this page", _NOT_LOW)
        metrics.REQUESTS.labels(name, response.status_code).observe(time.monotonic() - began)
        return response

    return answer


class Pages:
    def __init__(self, setup: Setup, store: SqlStore, links: ReviewLinks) -> None:
        self._assessor = setup.assessor
        self._store = store
        self._links = links
        # A simulated model that runs in silence is not for clinicians' eyes.
        self._manifests = {
            model.manifest.id: model.manifest
            for name, configured in setup.assessor.questions.items()
            for model in configured.models
            if model.manifest.evidence != "simulated" or any(modes[name] == "on" for modes in setup.modes.values())
        }

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/review/{token}", as_page("review", self._review), methods=["GET", "POST"]),
            Route("/models", as_page("models", self._models)),
            Route("/models/{id}", as_page("models", self._model)),
            Route("/rules", as_page("rules", self._rules)),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]

    async def _review(self, request: Request) -> Response:
        from heartcard.pages.entries import field_for
        from heartcard.pages.rendering import page
        from heartcard.pages.review import Review

        assessment_id = self._links.assessment_id(request.path_params["token"])
        form = dict(await read_form(request))
        recorded = await self._store.open_assessment(assessment_id)
        if not (recorded and recorded.card):
            raise Refusal("not-found", f"This assessment is not on record. {_AGAIN[:-1]}")
        kept = await self._store.kept_packages(recorded)
        review = await asyncio.to_thread(Review, recorded, self._assessor, kept)
        catalog = self._assessor.catalog
        fields = {key: field_for(catalog, key, inputs, form) for key, inputs in review.enterable.items()}
        entered = {key: field.fact for key, field in fields.items() if field.fact}
        # With part of what was typed left out, a figure would answer a question that nobody asked.
        in_error = any(field.error for field in fields.values())
        out_of_scope = "" if in_error else review.out_of_scope(entered)
        used = {} if in_error or out_of_scope else entered
        changed = review.with_consequences(used)
        advice = None if in_error or out_of_scope else review.advice(changed)
        return page(
            request,
            "review.html",
            catalog=catalog,
            review=review,
            panels=[] if in_error or out_of_scope else review.panels(used),
            changed=changed,
            advice=advice,
            trial_effects=review.trial_effects(advice, changed),
            fields=fields,
            in_error=in_error,
            out_of_scope=out_of_scope,
            token=request.path_params["token"],
        )

    async def _rules(self, request: Request) -> Response:
        from clinical_questions.wording.rule_page import parts
        from heartcard.pages.rendering import page

        rule_sets = [configured.rules for configured in self._assessor.questions.values()]
        rules = [rule for rule_set in rule_sets for rule in rule_set.rules]
        off = {rule_id for rule_set in rule_sets for rule_id in rule_set.off}
        return page(request, "rules.html", parts=parts(rules, self._assessor.catalog, off))

    async def _models(self, request: Request) -> Response:
        from heartcard.pages import model_facts
        from heartcard.pages.rendering import page

        return page(request, "models.html", manifests=self._manifests.values(), facts=model_facts)

    async def _model(self, request: Request) -> Response:
        from heartcard.pages import model_facts
        from heartcard.pages.rendering import page

        if not (manifest := self._manifests.get(request.path_params["id"])):
            raise Refusal("not-found", f"No such model is in use here. There are: {', '.join(self._manifests)}")
        parts = model_facts.label(manifest, self._assessor.catalog)
        return page(request, "model.html", manifest=manifest, parts=parts, facts=model_facts)
