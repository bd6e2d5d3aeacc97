"""One patient's resources, and for each search whether its list is whole."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.searches import OLDER_TYPE_NAMES, SEARCHES, SEARCHES_OF_TYPE
from fhir_mapping.chart.completeness import NOT_WHOLE, WHOLE, Completeness
from fhir_mapping.fhir import datatypes
from fhir_mapping.fhir.resources import ABSENT, Entry, Observation, Resource
from fhir_mapping.times import TICK, parse_time

_PATIENT_URL = re.compile(r"(?:(.+)/)?Patient/([^/]+)(?:/_history/[^/]+)?")
# Epic's codes.
_NO_RESULTS = "4101"
_WITHHELD_FROM_CLIENT = "59204"
_WITHHELD_FROM_USER = "59205"
_PARTIAL = ("suppressed", "incomplete", "too-costly", "timeout")
_HARMLESS_WARNINGS = ("informational", "not-found", "not-supported")


class Directory:
    """Resources by what a reference may call them."""

    def __init__(self) -> None:
        self._unindexed: list[tuple[Any, Resource]] = []
        self._by_url: dict[str, Resource] = {}

    def add(self, full_url: Any, resource: Resource) -> None:
        self._unindexed.append((full_url, resource))

    def resolve(self, reference: str | None) -> Resource | None:
        while self._unindexed:
            full_url, resource = self._unindexed.pop()
            # NDJSON has `urn:uuid:` references but no fullUrl.
            self._by_url |= dict.fromkeys((str(full_url), f"urn:uuid:{resource.id}", resource.source), resource)
        if not reference:
            return None
        relative = "/".join(reference.partition("/_history/")[0].split("/")[-2:])
        return self._by_url.get(reference) or self._by_url.get(relative)


class Chart:
    def __init__(
        self,
        catalog: Catalog,
        patient_id: str,
        patient: Resource | None = None,
        full_url: str | None = None,
        server: str | None = None,
    ) -> None:
        """`full_url` is the Patient's in a Bundle; `server` is the FHIR base that a hook call names."""
        self.catalog = catalog
        self.patient_id = patient_id
        self.patient = patient
        self.encounter_id: str | None = None
        """The encounter in which the chart was opened."""
        self.resources: defaultdict[str, list[Resource]] = defaultdict(list)
        """By type. Read Observations through `observations`, as a hook's have only the fields of one."""
        self.drafts: defaultdict[str, list[Resource]] = defaultdict(list)
        """Orders that are being signed."""
        self.completeness: dict[str, Completeness] = {}
        """By search. A search that was never run has no entry."""
        self.withheld: list[str] = []
        """Searches taken as whole although the EHR withheld results, as the site allows."""
        self.damaged: set[str] = set()
        """Types whose list had an entry that is no resource."""
        self.unplaced: set[int] = set()
        """`id()` of resources that do not say whose they are, or which of their versions holds."""
        self.from_files = False
        """Nobody was asked for the lists that are absent."""
        self.medications = Directory()
        self.encounters_and_conditions = Directory()
        self._full_url = full_url
        named = _PATIENT_URL.fullmatch(full_url or "")
        self._home = named[1] if named else None
        self._server = server.rstrip("/") if server else self._home
        self._verdicts: dict[bytes, bool | None] = {}

    @property
    def observations(self) -> Sequence[Observation]:
        return self.resources["Observation"]

    def whole(self, search: str) -> bool:
        return self.completeness.get(search) == WHOLE

    def note(self, searches: Iterable[str], completeness: Completeness) -> None:
        """A list that comes in parts is as complete as its worst part."""
        for search in searches:
            self.completeness[search] = completeness.worse(self.completeness.get(search, WHOLE))

    def add_search(self, search: str, answer: Resource) -> None:
        """Take what a server answered to one of `SEARCHES`."""
        wanted = SEARCHES[search].resource_type
        if answer.resourceType != "Bundle":
            self.add([Entry(resource=answer)])
            self.note([search], NOT_WHOLE)
            return
        own, spoiled = self.add(entries_of(answer), wanted)
        answers_another_query = bool(own) and wanted not in own
        self.note([search], NOT_WHOLE if answers_another_query else self.reach(answer, [search], wanted in spoiled))

    def add_drafts(self, bundle: Resource) -> None:
        orders = Chart(self.catalog, self.patient_id, self.patient, server=self._server)
        orders.medications = self.medications
        orders.add(entries_of(bundle))
        self.drafts = orders.resources

    def add(self, entries: Sequence[Any], listed_type: str | None = None) -> tuple[set[str], set[str]]:
        """Keep this patient's resources. Gives the types seen, and those of which somebody else's was seen."""
        seen: set[str] = set()
        foreign: set[str] = set()
        ours = ABSENT
        kind = None
        kept: list[Any] = []
        for entry in entries:
            resource = entry.resource if isinstance(entry, Entry) else None
            if not isinstance(resource, Observation) or type(resource.resourceType) is not str:
                self.damaged.update([listed_type] if listed_type else SEARCHES_OF_TYPE)
                continue
            if resource.resourceType != kind:
                if (kind := self._kept_as(entry, seen)) is None:
                    continue
                kept = self.resources[kind]
            subject = resource.subject or resource.patient
            if not subject or subject != ours or self._home:
                verdict = self._is_ours(subject, entry.fullUrl)
                if verdict is False:
                    foreign.add(kind)
                    continue
                if verdict is None:
                    self.unplaced.add(id(resource))
                else:
                    ours = subject
            kept.append(resource)
            if kind in ("Encounter", "Condition") and isinstance(resource, Resource):
                self.encounters_and_conditions.add(entry.fullUrl, resource)
        return seen, foreign

    def _kept_as(self, entry: Any, seen: set[str]) -> str | None:
        """The type of the list that an entry belongs in, if any."""
        kind: str = OLDER_TYPE_NAMES.get(entry.resource.resourceType, entry.resource.resourceType)
        # What strays into a list of Observations is decoded as one, so it cannot be read, nor its own list prove a no.
        is_readable = kind == "Observation" or isinstance(entry.resource, Resource)
        if kind == "Medication" and is_readable:
            self.medications.add(entry.fullUrl, entry.resource)
        if kind not in SEARCHES_OF_TYPE:
            return None
        seen.add(kind)
        if not is_readable:
            self.damaged.add(kind)
        return kind if is_readable else None

    def reach(self, bundle: Resource, searches: Sequence[str], foreign: bool, last_page: bool = False) -> Completeness:
        """How far back a search's answer is complete. `last_page` says that the page after it is on hand too."""
        entries = entries_of(bundle)
        resources = [e.resource for e in entries if isinstance(e, Entry) and isinstance(e.resource, Observation)]
        # Included resources and outcomes are entries, but not matches.
        asides = [each for each in resources if each.resourceType in ("OperationOutcome", "Medication")]
        try:
            links = links_of(bundle)
            warnings = _warnings(asides) if asides else None
        except ValueError:
            return NOT_WHOLE
        if warnings == {_WITHHELD_FROM_CLIENT} and self.catalog.accept_withheld.issuperset(searches):
            self.withheld += [search for search in searches if search not in self.withheld]
        elif warnings or foreign:
            return NOT_WHOLE
        counted_more = type(bundle.total) is int and bundle.total > len(resources) - len(asides)
        if last_page or not ("next" in links or counted_more):
            return WHOLE
        return self._sorted_since(resources)

    def _sorted_since(self, resources: Sequence[Observation]) -> Completeness:
        """A first page serves for "latest" only if it is seen to be newest first: servers may ignore `_sort`."""
        try:
            times = [
                parse_time(resource.effectiveDateTime, self.catalog.zone)
                for resource in resources
                if resource.resourceType == "Observation" and resource.effectiveDateTime
            ]
        except ValueError:
            return NOT_WHOLE
        descending = all(older.start <= newer.end for newer, older in pairwise(times))
        # More results of the page's last time may be on the next page.
        return Completeness(times[-1].end + TICK) if times and descending else NOT_WHOLE

    def _is_ours(self, subject: Any, entry_url: Any) -> bool | None:
        """None when the reference names nobody that we can check."""
        key = bytes(subject)
        base = entry_url.rsplit("/", 2)[0] if type(entry_url) is str and entry_url.startswith("http") else None
        if base and self._home and base != self._home:
            return self._judge(key, base)
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(key, base)
        return self._verdicts[key]

    def _judge(self, subject: bytes, entry_base: str | None) -> bool | None:
        try:
            reference = datatypes.reference(subject)
            url = reference.reference
            if url and url in (self._full_url, f"urn:uuid:{self.patient_id}"):
                return True
            if url and url.startswith("Patient?identifier="):
                system, _, value = unquote(url.partition("=")[2]).rpartition("|")
                return self._has_identifier(datatypes.Identifier(system, value))
            if not url:
                return self._has_identifier(reference.identifier) if reference.identifier else None
        except ValueError:
            return None
        named = _PATIENT_URL.fullmatch(url)
        if not named or named[2] != self.patient_id:
            return False
        # The same id on another server is another person. A relative reference is to the server of its entry.
        if self._home:
            return (named[1] or entry_base or self._home) == self._home
        return not named[1] or not self._server or named[1] in (self._server, entry_base)

    def _has_identifier(self, identifier: datatypes.Identifier) -> bool | None:
        if not (self.patient and self.patient.identifier and identifier.system and identifier.value):
            return None
        comparable = [own for own in datatypes.identifiers(self.patient.identifier) if own.system == identifier.system]
        return identifier in comparable if comparable else None


def entries_of(bundle: Resource) -> Sequence[Any]:
    """Anything but a list counts as one entry that cannot be read."""
    return bundle.entry if type(bundle.entry) is list else () if bundle.entry is None else (None,)


def subject_id(resource: Resource) -> str | None:
    """Only to sort resources into charts; the chart checks the whole reference."""
    try:
        url = datatypes.reference(resource.subject or resource.patient).reference
    except ValueError:
        return None
    return re.split("[/:]", url.partition("/_history/")[0])[-1] if url else None


def links_of(bundle: Resource) -> dict[str | None, str]:
    return {link.relation: link.url for link in datatypes.links(bundle.link)} if bundle.link else {}


def _warnings(resources: Iterable[Observation]) -> set[str | None]:
    outcomes = [each for each in resources if each.resourceType == "OperationOutcome"]
    return {_warning(issue) for outcome in outcomes for issue in datatypes.issues(outcome.issue)} - {None}


def _warning(issue: datatypes.Issue) -> str | None:
    """The code of an issue that puts the list in doubt."""
    codes = [coding.code for coding in issue.details.coding if coding.code] if issue.details else []
    if issue.severity in ("error", "fatal"):
        return "error"
    says_partial = issue.code in _PARTIAL or not {_WITHHELD_FROM_CLIENT, _WITHHELD_FROM_USER}.isdisjoint(codes)
    is_harmless = issue.severity == "information" or issue.code in _HARMLESS_WARNINGS or codes == [_NO_RESULTS]
    return "+".join(codes) or "warning" if says_partial or not is_harmless else None
