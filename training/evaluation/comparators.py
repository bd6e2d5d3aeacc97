"""What a model has to beat: published scores and single columns, on the same patients."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fhir_mapping.catalog.catalog import Catalog
from models_onnx.manifest import Input
from models_onnx.package import load_package, shipped_ids
from models_onnx.runtime import Model
from training.arrays import Floats
from training.cohort.cohort import Cohort, position
from training.cohort.sample import Sample
from training.errors import SpecError
from training.tables.headers import fact_name


@dataclass(frozen=True)
class Comparator:
    name: str
    scores: Floats
    """For each row of the cohort. Higher means that the event is more likely."""
    note: str = ""


def comparators(cohort: Cohort, named: tuple[str, ...] | None, catalog: Catalog) -> list[Comparator]:
    """If none is named, every shipped published score whose inputs the table holds."""
    sample = cohort.everything
    if named is None:
        shipped = (load_package(name, catalog) for name in shipped_ids())
        return [
            _package(cohort, model, catalog)
            for model in shipped
            if model.manifest.evidence == "published"
            and all(_source(sample, given) is not None for given in model.manifest.inputs)
        ]
    return [
        _package(cohort, load_package(name, catalog), catalog)
        if name in shipped_ids() or Path(name, "manifest.json").is_file()
        else _column(sample, name)
        for name in named
    ]


def _column(sample: Sample, name: str) -> Comparator:
    alone = sample.only([position(sample, name.removeprefix("-"))])
    gaps = int(np.isnan(alone.matrix).sum())
    scores = alone.filled().matrix[:, 0] * (-1 if name.startswith("-") else 1)
    return Comparator(f"{alone.variables[0].label} alone", scores, f"{gaps} gaps take the median." * bool(gaps))


def _source(sample: Sample, given: Input) -> int | None:
    keys = [variable.key for variable in sample.variables]
    return next((keys.index(key) for key in (given.fact, fact_name(given.fact)) if key in keys), None)


def _package(cohort: Cohort, model: Model, catalog: Catalog) -> Comparator:
    manifest, sample = model.manifest, cohort.everything
    filled = sample.filled().matrix
    columns, absent = [], []
    for given in manifest.inputs:
        name, at = fact_name(given.fact), _source(sample, given)
        if at is None:
            absent.append(catalog.definitions[name].label if name in catalog.definitions else name)
            columns.append(np.full(len(sample), given.probes[0] if given.probes else 0.0))
            continue
        variable = sample.variables[at]
        numbers, codes = np.unique(filled[:, at], return_inverse=True)
        values = [variable.value(number) for number in numbers]
        if given.choices:
            if not set(values) <= set(given.choices):
                raise SpecError(f"{manifest.title} cannot be compared: it does not take every {name} in this table")
            numbers = np.array([given.choices.index(value) for value in values])
        elif name in catalog.units and given.unit:
            numbers = np.array([catalog.units[name].write(float(value), given.unit) for value in values])
        columns.append(numbers[codes])
    if len(absent) > len(columns) / 2:
        raise SpecError(f"{manifest.title} cannot be compared: the table lacks {', '.join(absent)}")
    outputs = model.run(np.column_stack(columns).astype(np.float64))
    scores = outputs["points"].sum(axis=1) if manifest.items else outputs["risks"][:, -1]
    # More points are always worse.
    favourable = not manifest.items and manifest.outputs[-1].favourable
    note = f"The table lacks these, so they are the same for everyone: {', '.join(absent)}. " * bool(absent)
    scores = scores if favourable == cohort.endpoint.favourable else -scores
    return Comparator(manifest.title, scores, note + "Any gap takes the median or the commonest value.")
