"""Cardiology risk cards from FHIR charts."""

from typing import TYPE_CHECKING, Any

import models_onnx  # noqa: F401  Turns onnxruntime's telemetry off before anything can import it.
from heartcard_support.errors import InputError

if TYPE_CHECKING:
    from heartcard.api import assess

__all__ = ["InputError", "assess"]


def __getattr__(name: str) -> Any:
    # On first use, so that `heartcard --help` loads no models.
    if name == "assess":
        from heartcard.api import assess

        return assess
    raise AttributeError(f"module 'heartcard' has no attribute {name!r}")
