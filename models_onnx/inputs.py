"""A patient's facts as one row of a model's inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan
from typing import Any, Protocol

import numpy as np

from fhir_mapping.catalog import Catalog
from fhir_mapping.facts import Fact, Missing
from models_onnx.estimate import Reason
from models_onnx.manifest import Criterion, Input, Manifest
from models_onnx.ranges import Options, Row

# What no further test could change comes first.
_GRAVEST_FIRST = ("outside-population", "out-of-range", "missing-input")


class FactSource(Protocol):
    def __getitem__(self, key: str, /) -> Fact: ...


class _Choices(dict[Any, float]):
    def __missing__(self, unknown: Any) -> float:
        return nan


class Column:
    """One input, with all that does not depend on the patient worked out."""

    def __init__(self, given: Input, manifest: Manifest, catalog: Catalog) -> None:
        self.fact, self.no_if_known = given.fact, given.no_if_known
        self.required = given.required or manifest.missing == "decline"
        self.least, self.most = given.supported or (-inf, inf)
        self._in_bands = bool(manifest.items) and not given.choices
        self._probes: Sequence[float] = range(len(given.choices)) or given.probes or (nan,)
        if manifest.missing == "range" and given.probes and not (manifest.items or given.choices):
            # With competing causes, a risk can be highest or lowest between the ends of an input's range.
            self._probes = np.linspace(min(given.probes), max(given.probes), 5).tolist()
        self.number: Callable[[Any], float] = float
        """From a fact's value to the graph's. NaN for a choice that the model does not know."""
        if given.choices:
            self.number = _Choices({choice: at for at, choice in enumerate(given.choices)}).__getitem__
        # A typical value is already in the model's unit.
        self.typical = None if given.typical is None else self.number(given.typical)
        units = catalog.units.get(given.fact.partition("@")[0])
        if units and given.unit and units.scale(given.unit) != (1, 0):
            self.number = partial(units.write, unit=given.unit)

    def options(self, missing: Fact) -> Sequence[float]:
        if not (self._in_bands and missing.reason is Missing.BOUND_ONLY and missing.bounds):
            return self._probes
        low, high = map(self.number, missing.bounds)
        return [low, *[probe for probe in self._probes if low < probe < high], high]


class Inputs:
    def __init__(self, manifest: Manifest, catalog: Catalog) -> None:
        self.columns = [Column(given, manifest, catalog) for given in manifest.inputs]
        # With little known, a model's own way with gaps would give the cohort's rate as this patient's.
        limit = len(self.columns) - 1 if manifest.most_missing is None else manifest.most_missing
        self._most_missing = limit if manifest.missing == "native" else inf

    def read(self, facts: FactSource, population: Sequence[Criterion]) -> tuple[Row, Options, list[Reason]]:
        """The row, what its gaps could hold, and why the model must decline, if it must."""
        objections = [reason for criterion in population if (reason := _objection(criterion, facts[criterion.fact]))]
        row: list[float] = []
        options = {}
        for column in self.columns:
            value = facts[column.fact].value
            if value is None and column.no_if_known and facts[column.no_if_known].value is not None:
                value = False
            if value is None:
                number, options[len(row)] = nan, column.options(facts[column.fact])
                if column.required:
                    objections.append(Reason(code="missing-input", fact=column.fact))
            elif not column.least <= (number := column.number(value)) <= column.most:
                objections.append(Reason(code="out-of-range", fact=column.fact))
            row.append(number)
        if len(options) > self._most_missing:
            objections += [Reason(code="missing-input", fact=self.columns[position].fact) for position in options]
        if objections:
            gravest = min([reason.code for reason in objections], key=_GRAVEST_FIRST.index)
            objections = [reason for reason in dict.fromkeys(objections) if reason.code == gravest]
        return tuple(row), options, objections


def _objection(criterion: Criterion, fact: Fact) -> Reason | None:
    value = fact.value
    if value is None:
        return None if criterion.when_found else Reason(code="missing-input", fact=criterion.fact)
    if criterion.between:
        meets = not isinstance(value, str) and criterion.between[0] <= value <= criterion.between[1]
    else:
        meets = value in criterion.allowed
    return None if meets else Reason(code="outside-population", fact=criterion.fact)
