"""A hook call, and the chart in its prefetch."""

from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct

from cds_hooks.limits import Refusal, decoded
from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.searches import SEARCHES
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.completeness import WHOLE
from fhir_mapping.fhir.resources import Entry, NotAnObject, Observations, Resource

# These go into the record's indexes. FHIR's ids have 64 characters at most, Epic's about 200.
Name = Annotated[str, Meta(max_length=256, pattern=r"^[^\x00-\x1f]*\Z")]
Text = Annotated[Name, Meta(min_length=1)]

# Epic has no encounter-discharge. Its discharge section fires patient-view with this trigger.
_EPIC_TRIGGER = "com.epic.cdshooks.request.bpa-trigger-action"
_EPIC_DISCHARGE = "27"

if TYPE_CHECKING:
    Prefetch = dict[str, Resource | NotAnObject]
else:
    # Each of our keys is decoded as what it should hold, and any other is skipped.
    _ANSWERS = {
        key: Observations if search.resource_type == "Observation" else Resource for key, search in SEARCHES.items()
    }
    _ANSWERS |= {"patient": Resource, "encounter": Resource}
    Prefetch = TypedDict("Prefetch", {key: kind | NotAnObject for key, kind in _ANSWERS.items()}, total=False)


class Context(Struct, rename="camel"):
    user_id: Text
    patient_id: Text
    encounter_id: Name | None = None
    draft_orders: Resource | None = None

    def __post_init__(self) -> None:
        # Bare ids by the specification, but some clients send references.
        self.patient_id = self.patient_id.removeprefix("Patient/")
        if not self.patient_id:
            raise ValueError("`patientId` names no patient")
        self.encounter_id = self.encounter_id and self.encounter_id.removeprefix("Encounter/")


class FhirAuthorization(Struct):
    access_token: str = ""

    def __repr__(self) -> str:
        return "FhirAuthorization(...)"


class ChartSource(Struct, kw_only=True):
    """Whose chart it is, and the answers so far to the queries that make it up. Fetching adds to them."""

    patient_id: str
    server: str | None
    prefetch: Prefetch
    encounter_id: str | None = None
    draft_orders: Resource | None = None

    def chart(self, catalog: Catalog) -> Chart:
        """Raises Refusal."""
        # A copy, as fetched lists may arrive while a large chart is built in another thread.
        prefetch = dict(self.prefetch)
        chart = Chart(catalog, self.patient_id, self._patient(prefetch.get("patient")), server=self.server)
        chart.encounter_id = self.encounter_id
        for key, answer in prefetch.items():
            if answer is None and key in SEARCHES:
                chart.note([key], WHOLE)
            elif isinstance(answer, Resource) and key in SEARCHES:
                chart.add_search(key, answer)
            elif isinstance(answer, Resource) and key == "encounter":
                chart.add([Entry(resource=answer)])
        if self.draft_orders:
            chart.add_drafts(self.draft_orders)
        return chart

    def _patient(self, answer: Resource | NotAnObject) -> Resource | None:
        if not isinstance(answer, Resource) or answer.resourceType != "Patient":
            return None
        if answer.id != self.patient_id:
            raise Refusal("invalid", "prefetch.patient is not the Patient that context.patientId names")
        return answer


class HookCall(Struct, rename="camel"):
    hook: Text
    hook_instance: Text
    context: Context
    fhir_server: Name | None = None
    fhir_authorization: FhirAuthorization | None = None
    prefetch: Prefetch | None = None
    extension: dict[str, Any] | None = None

    @property
    def user_is_clinician(self) -> bool:
        return {"Patient", "RelatedPerson"}.isdisjoint(self.context.user_id.split("/")[:-1])

    @property
    def from_discharge_section(self) -> bool:
        return str((self.extension or {}).get(_EPIC_TRIGGER)) == _EPIC_DISCHARGE

    def chart_source(self) -> ChartSource:
        return ChartSource(
            patient_id=self.context.patient_id,
            server=self.fhir_server,
            prefetch=self.prefetch or {},
            encounter_id=self.context.encounter_id,
            draft_orders=self.context.draft_orders,
        )


_decode = msgspec.json.Decoder(HookCall).decode


def parse_call(body: bytes) -> HookCall:
    return decoded(_decode, body, "a CDS Hooks request")


def chart_of(call: HookCall, catalog: Catalog) -> Chart:
    return call.chart_source().chart(catalog)
