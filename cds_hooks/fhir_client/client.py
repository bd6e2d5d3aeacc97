"""Reading from the FHIR servers that a site has named, and from no other."""

import logging
import re
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

import httpx
import msgspec
from msgspec.structs import replace

from cds_hooks import metrics
from cds_hooks.limits import HEAVY_BYTES, decoded, in_thread_if
from cds_hooks.outbound import Allowance, new_client
from fhir_mapping.catalog.searches import OLDER_TYPE_NAMES
from fhir_mapping.chart.chart import entries_of, links_of
from fhir_mapping.fhir.references import parse_reference
from fhir_mapping.fhir.resources import Entry, Observation, Resource, decode_resource

MAX_PAGES = 20
MAX_REDIRECTS = 3

# IIS, in front of many an EHR, refuses a longer query string unless told otherwise.
_LONG_QUERY = 2048
_NOT_UNDERSTOOD = (400, 404, 414, 431, 501)
# What a server might resolve to a path outside the base.
_EVASIVE = re.compile(rb"\.\.|\\|%(?:2e|2f|5c|25)", re.IGNORECASE)
_TOKEN = re.compile(r"[!-~]+")
_OLDER_NAME = {now: then for then, now in OLDER_TYPE_NAMES.items()}
_decode_code = msgspec.json.Decoder(str).decode

log = logging.getLogger("heartcard")


class FetchError(Exception):
    """Its text is one of a few words of ours, and safe to log."""

    def __init__(self, result: str, status: int = 0) -> None:
        super().__init__(result)
        self.status = status


def _joined(earlier: Resource | None, page: Resource) -> Resource:
    """One Bundle that says truly whether there is more. Raises ValueError for what is no page of a search."""
    links = links_of(page)
    if page.resourceType != "Bundle" or (page.type and _decode_code(page.type) != "searchset"):
        raise ValueError
    if earlier is None:
        return page
    # Pages overlap when the list changes meanwhile, and then a count of entries would hide one that was missed.
    have = {_identity(entry) for entry in entries_of(earlier)} - {None}
    entries = [*entries_of(earlier), *(entry for entry in entries_of(page) if _identity(entry) not in have)]
    links["self"] = links_of(earlier).get("self", "")
    link = msgspec.Raw(msgspec.json.encode([{"relation": name, "url": url} for name, url in links.items()]))
    total = max((bundle.total for bundle in (earlier, page) if type(bundle.total) is int), default=None)
    return replace(page, entry=entries, link=link, total=total)


def _identity(entry: Any) -> str | None:
    resource = entry.resource if isinstance(entry, Entry) else None
    if isinstance(resource, Observation) and type(resource.id) is str and resource.resourceType != "OperationOutcome":
        return resource.source
    return None


class FhirSession:
    """One chart's worth of requests to one server. Failures are logged and counted; the caller sets the deadline."""

    def __init__(self, http: httpx.AsyncClient, base: str, token: str) -> None:
        self._http = http
        self._base = httpx.URL(f"{base}/")
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/fhir+json, application/json+fhir"}
        self._allowance = Allowance()

    async def read(self, reference: str) -> Resource | None:
        """The resource that `Type/id`, or its full URL, names."""
        try:
            resource = await self._request(reference)
        except FetchError as error:
            _report(error)
            return None
        return resource if resource.source == parse_reference(reference).relative else None

    async def search(self, query: str, so_far: Resource | None = None) -> AsyncIterator[Resource]:
        """The whole answer so far, after each page. It goes on from the `next` link of `so_far`, if there is one."""
        followed: set[str] = set()
        try:
            if so_far is None or "next" not in links_of(so_far):
                so_far = _joined(so_far, await self._first_page(query))
                yield so_far
            while (url := links_of(so_far).get("next")) is not None:
                if url in followed or len(followed) + 1 >= MAX_PAGES:
                    raise FetchError("too-many-pages")
                followed.add(url)
                so_far = _joined(so_far, await self._request(url))
                yield so_far
        except FetchError as error:
            _report(error)
        except ValueError:
            _report(FetchError("unreadable"))

    async def _first_page(self, query: str) -> Resource:
        kind, _, parameters = query.partition("?")
        try:
            return await self._request(query)
        except FetchError as error:
            if error.status in _NOT_UNDERSTOOD and len(parameters) > _LONG_QUERY:
                return await self._request(f"{kind}/_search", parameters)
            if error.status in _NOT_UNDERSTOOD and kind in _OLDER_NAME:
                return await self._request(f"{_OLDER_NAME[kind]}?{parameters}")
            raise

    async def _request(self, target: str, form: str | None = None) -> Resource:
        url = self._base
        headers = self._headers | ({"Content-Type": "application/x-www-form-urlencoded"} if form else {})
        try:
            for _ in range(MAX_REDIRECTS + 1):
                url = self._within_base(url.join(target))
                async with self._http.stream("POST" if form else "GET", url, headers=headers, content=form) as response:
                    if response.has_redirect_location:
                        target = response.headers["location"]
                        continue
                    if response.status_code != 200:
                        raise FetchError(f"status-{response.status_code // 100}xx", response.status_code)
                    body = await self._allowance.read(response)
                resource = await in_thread_if(len(body) > HEAVY_BYTES, partial(decoded, decode_resource, body, "FHIR"))
                metrics.FETCHES.labels("ok").inc()
                return resource
        except (httpx.HTTPError, OSError):
            raise FetchError("unreachable") from None
        except (httpx.InvalidURL, ValueError):
            raise FetchError("unreadable") from None
        raise FetchError("too-many-redirects")

    def _within_base(self, url: httpx.URL) -> httpx.URL:
        """The token is for this server alone, so even another that is configured will not do."""
        base, path = self._base, url.raw_path.partition(b"?")[0] + b"/"
        same_origin = (url.scheme, url.netloc, url.userinfo) == (base.scheme, base.netloc, b"")
        if not (same_origin and path.startswith(base.raw_path)) or _EVASIVE.search(path, len(base.raw_path)):
            raise FetchError("not-allowed")
        return url


class FhirClient:
    def __init__(self, bases: Iterable[str]) -> None:
        self._bases = {base.rstrip("/") for base in bases}
        self._http = new_client()

    def session(self, base: str, token: str) -> FhirSession | None:
        """None unless the base is configured and the token can go in a header."""
        if base.rstrip("/") in self._bases and _TOKEN.fullmatch(token):
            return FhirSession(self._http, base.rstrip("/"), token)
        _report(FetchError("not-allowed"))
        return None

    async def close(self) -> None:
        await self._http.aclose()


def _report(error: FetchError) -> None:
    metrics.FETCHES.labels(str(error)).inc()
    log.warning("a FHIR request failed: %s", f"status {error.status}" if error.status else error)
