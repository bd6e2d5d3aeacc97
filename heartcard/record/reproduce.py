"""Running a model again on the facts that the record holds."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from clinical_questions.assessor import Assessor
from fhir_mapping.fact import Fact, Missing
from heartcard.record.archive import Recorded
from heartcard.record.packages import KeptPackage, recorded_model
from models_onnx.estimate import Estimate
from models_onnx.runtime import Model

_FIGURES = ("status", "points", "points_low", "points_high", "group", "groups")


def reproduce(
    recorded: Recorded, assessor: Assessor, kept: Mapping[str, KeptPackage] | None = None
) -> Iterator[tuple[Estimate, bool]]:
    """Each answered estimate made again, and whether its figures are those on record. Raises ModelUnavailable.

    Without `kept`, which is from `read_kept`, only the installed models can be used.
    """
    assessment = recorded.read_assessment()
    recorded_facts = assessment.read_facts(assessor.catalog.zone)
    for then in assessment.estimates:
        if then.status != "answered":
            continue
        model, facts = recorded_model(recorded, then.model, assessor, kept or {}), recorded_facts
        if recorded.versions.rules is None:
            model, facts = _as_in_the_first_release(model, facts)
        now = model.estimate(facts, recorded.as_of)
        # A question may leave out rates that do not suit the moment.
        same_risks = not then.risks or now.risks == then.risks
        yield now, same_risks and all(getattr(now, name) == getattr(then, name) for name in _FIGURES)


def _as_in_the_first_release(model: Model, facts: Mapping[str, Fact]) -> tuple[Model, dict[str, Fact]]:
    """A kept package cannot stand in for the runtime that ran it.

    That one used bounds only for a score's numbers, only if they were bound-only, and did not hold them to what is
    supported. An estimate that it answered had passed every criterion of its day, and questions have added others.
    """
    manifest = model.manifest
    in_bands = {given.fact for given in manifest.inputs if manifest.items and not given.choices}
    seen = {
        key: fact if key in in_bands and fact.reason is Missing.BOUND_ONLY else replace(fact, bounds=None)
        for key, fact in facts.items()
    }
    inputs = tuple(replace(given, supported=None) for given in manifest.inputs)
    return model.described_by(replace(manifest, inputs=inputs, population=())), seen
