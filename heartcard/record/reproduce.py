"""Running a model again on the facts that the record holds."""

from collections.abc import Iterator, Mapping
from datetime import UTC, tzinfo
from math import inf
from typing import Any

import msgspec
from msgspec.structs import replace

from clinical_questions.assessor import Assessor
from fhir_mapping.fact import Fact, Missing
from fhir_mapping.times import parse_time
from heartcard.record.archive import Recorded
from heartcard_support.errors import InputError
from models_onnx.estimate import Estimate
from models_onnx.runtime import Model

_FIGURES = ("status", "points", "points_low", "points_high", "group", "groups")


def facts_of(recorded: Recorded, zone: tzinfo = UTC) -> dict[str, Fact]:
    """Ready for `Model.estimate`. `zone` is the site's, by which a date with no hour got its age."""
    return {key: _fact(fields, zone) for key, fields in recorded.assessment.get("facts", {}).items()}


def _fact(fields: dict[str, Any], zone: tzinfo) -> Fact:
    bounds = fields.get("bounds")
    return Fact(
        value=fields.get("value"),
        unit=fields.get("unit"),
        time=parse_time(fields["time"], zone) if "time" in fields else None,
        source=fields.get("source"),
        reason=Missing(fields["reason"]) if "reason" in fields else None,
        bounds=(bounds.get("low", -inf), bounds.get("high", inf)) if bounds else None,
        note=fields.get("note"),
    )


def _without_rules(model: Model, facts: Mapping[str, Fact]) -> tuple[Model, dict[str, Fact]]:
    """The model and the facts as the runtime saw them when records did not yet name their rules.

    It used bounds only for a score's numbers, only if they were bound-only, and did not hold them to what is supported.
    An estimate that it answered had passed every criterion of its day, and later ones must not undo that.
    """
    manifest = model.manifest
    in_bands = {given.fact for given in manifest.inputs if manifest.items and not given.choices}
    seen = {
        key: fact if key in in_bands and fact.reason is Missing.BOUND_ONLY else replace(fact, bounds=None)
        for key, fact in facts.items()
    }
    inputs = tuple(replace(given, supported=None) for given in manifest.inputs)
    return model.described_by(replace(manifest, inputs=inputs, population=())), seen


def reproduce(recorded: Recorded, assessor: Assessor) -> Iterator[tuple[Estimate, bool]]:
    """Each answered estimate made again, and whether its figures are those on record."""
    asked = assessor.questions.get(recorded.question)
    loaded = {(model.manifest.id, model.manifest.graph_sha256): model for model in (asked.models if asked else ())}
    facts = facts_of(recorded, assessor.catalog.zone)
    for then in msgspec.convert(recorded.assessment.get("estimates", ()), list[Estimate]):
        if then.status != "answered":
            continue
        digest = recorded.versions["models"][then.model]["graph_sha256"]
        if (model := loaded.get((then.model, digest))) is None:
            raise InputError(
                f"this was estimated by {then.model} version {then.version} (graph {digest[:12]}), which is not "
                f"loaded; give a --config that lists that package under questions.{recorded.question}.models"
            )
        model, seen = (model, facts) if "rules" in recorded.versions else _without_rules(model, facts)
        now = model.estimate(seen, recorded.as_of)
        # A question may leave out rates that do not suit the moment.
        same_risks = not then.risks or now.risks == then.risks
        yield now, same_risks and all(getattr(now, name) == getattr(then, name) for name in _FIGURES)
