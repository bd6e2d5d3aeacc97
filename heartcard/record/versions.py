"""What made an assessment: the JSON in `assessments.versions`."""

from hashlib import sha256
from importlib import metadata

import msgspec
from msgspec import Struct

from clinical_questions.assessor import ConfiguredQuestion
from models_onnx.manifest import Manifest


class ModelVersion(Struct, frozen=True, omit_defaults=True):
    version: str
    graph_sha256: str
    package_sha256: str | None = None
    """The key in `model_packages`. Rows from before migration 0004 have none."""


class RuleVersions(Struct, frozen=True):
    off: tuple[str, ...]


class Versions(Struct, frozen=True, omit_defaults=True):
    heartcard: str
    models: dict[str, ModelVersion]
    rules: RuleVersions | None = None
    """The first release recorded none."""


def versions_of(configured: ConfiguredQuestion) -> Versions:
    manifests = [model.manifest for model in configured.models]
    return Versions(
        heartcard=metadata.version("heartcard"),
        models={
            manifest.id: ModelVersion(manifest.version, manifest.graph_sha256, package_digest(manifest))
            for manifest in manifests
        },
        rules=RuleVersions(off=tuple(sorted(configured.rules_off))),
    )


def package_digest(manifest: Manifest) -> str:
    """It covers the graph too, as a manifest holds its graph's SHA-256."""
    return sha256(msgspec.json.encode(manifest)).hexdigest()
