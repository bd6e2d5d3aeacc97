"""What is known of a fact that has no one value, and whether that puts a patient in a model's population."""

from fhir_mapping.fact import Fact, Missing
from models_onnx.manifest import Criterion

Bounds = tuple[float, float]


def bounds_of(fact: Fact) -> Bounds | None:
    """Bounds that are missing for another reason, such as their age, say nothing of the present."""
    return fact.bounds if fact.reason in (Missing.BOUND_ONLY, Missing.CONFLICTING) else None


def meets(criterion: Criterion, fact: Fact) -> bool | None:
    """None if too little is known to tell."""
    value = fact.value
    if value is None:
        bounds = bounds_of(fact)
        return _bounds_meet(criterion, *bounds) if bounds else None
    if criterion.between:
        return not isinstance(value, str) and criterion.between[0] <= value <= criterion.between[1]
    return value in criterion.allowed


def _bounds_meet(criterion: Criterion, low: float, high: float) -> bool | None:
    if criterion.between:
        least, most = criterion.between
        if high < least or low > most:
            return False
        return True if least <= low and high <= most else None
    if not all(type(value) is int for value in criterion.allowed):
        return None
    covered = {value for value in criterion.allowed if low <= float(value) <= high}
    if not covered:
        return False
    return True if {low, high} <= covered and len(covered) == high - low + 1 else None
