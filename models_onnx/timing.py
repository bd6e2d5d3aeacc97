"""Which of a patient's inputs are too old for a model that describes one moment."""

from collections.abc import Mapping

from fhir_mapping.fact import Fact
from fhir_mapping.times import DAY
from models_onnx.bounds import bounds_of
from models_onnx.manifest import InputTiming


def too_old(timing: InputTiming, inputs: Mapping[str, Fact], now: float | None) -> tuple[str, ...]:
    """A vague date counts from its start. A fact with no time was typed in or is from a table, and counts as new."""
    usable = {key: fact for key, fact in inputs.items() if fact.value is not None or bounds_of(fact)}
    taken = {key: fact.time.start for key, fact in usable.items() if fact.time}
    newest = max([time for key, time in taken.items() if key not in timing.may_be_newer], default=None)
    limits = [(now, timing.days_old), (newest, timing.days_apart)]
    old = []
    for key, time in taken.items():
        own = timing.seldom_measured.get(key)
        applying = limits if own is None else [(now, own), (newest, own)]
        # Whole days, so that a date with no hour is not a day older than the same date with one.
        if any(end is not None and (end - time) // DAY > days for end, days in applying):
            old.append(key)
    return tuple(old)
