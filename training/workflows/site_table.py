"""A site's own table, and what a finished package says of its patients."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.special import expit, logit

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.fact_key import FactKey
from models_onnx.estimate import Estimate
from models_onnx.manifest import Manifest, Output
from models_onnx.runtime import Model
from training.arrays import Flags, Floats, Integers
from training.cohort.cohort import Cohort, meets
from training.cohort.origin import origin_of
from training.cohort.outcomes import completed, read_outcome
from training.cohort.registry import read_registry
from training.cohort.sample import Sample
from training.errors import SpecError, StudyError
from training.spec import Column, Endpoint, Spec
from training.tables.headers import find_input
from training.tables.table import Table
from training.workflows.predict import estimate_table

EDGE = 1e-6


@dataclass(frozen=True)
class Predictions:
    """For each row of the table. NaN where the package gives no figure."""

    manifest: Manifest
    output: int | None
    """The one that is about this outcome and horizon. Without one, the package can only rank."""
    scores: Floats
    """Higher means that the event is more likely. A range counts as its middle."""
    low: Floats
    high: Floats
    ranged: Flags
    reasons: list[str]
    absent: list[str]
    """Inputs that the table has no column for."""

    @property
    def risks(self) -> Floats:
        return middle_of(self.low, self.high)

    def among(self, rows: Integers) -> Integers:
        return rows[~np.isnan(self.scores[rows])]


def floor_of(output: Output) -> float:
    """A published table's 0% counts as the middle of its interval: it has no log odds, and does not mean never."""
    return (output.zero_is_up_to or 0) / 2 or EDGE


def middle_of(low: Floats, high: Floats) -> Floats:
    middle: Floats = np.where(low == high, low, expit((logit(low) + logit(high)) / 2))
    return middle


def _given_endpoint(spec: Spec, manifest: Manifest) -> Endpoint:
    """The spec's only one, or the one that is named as the package's outcome."""
    outputs = manifest.outputs
    named = [endpoint for endpoint in spec.endpoints if outputs and endpoint.name == outputs[0].outcome]
    candidates = named or spec.endpoints
    if len(candidates) != 1:
        raise SpecError("name the outcome with --outcome COLUMN")
    return candidates[0]


def _endpoint(spec: Spec, table: Table, manifest: Manifest) -> Endpoint:
    """A column that the spec does not name is taken for the package's outcome, unless it reads as its opposite."""
    outputs = manifest.outputs
    given = _given_endpoint(spec, manifest)
    endpoint = completed(given, table)
    if given.name or not outputs:
        return endpoint
    opposed = endpoint.name == "death" if outputs[0].favourable else endpoint.favourable
    if opposed and not given.event:
        raise SpecError(
            f"column {given.column!r} reads as {endpoint.label}, and {manifest.id} predicts {outputs[0].label}; "
            "name the values that mean the latter with --event"
        )
    horizons = endpoint.horizons
    if not horizons and outputs[-1].horizon_days:
        horizons = (outputs[-1].horizon_days,)
    if len(outputs) > 1 and not (given.horizons or given.time):
        days = " and ".join(str(output.horizon_days) for output in outputs)
        raise SpecError(f"{manifest.id} gives risks at {days} days; say which the column records with --horizon")
    first = outputs[0]
    return replace(endpoint, name=first.outcome, label=first.label, favourable=first.favourable, horizons=horizons)


def _describing_columns(table: Table, spec: Spec, catalog: Catalog) -> dict[str, Column]:
    """Those that choose or divide the patients, without their links to columns that are not read."""
    criteria = (*spec.include, *spec.report.among, *spec.report.subgroups)
    columns = {criterion.fact: spec.columns.get(criterion.fact, Column()) for criterion in criteria}
    for name in ("age", "sex"):
        for key in (name, str(FactKey(name, "baseline"))):
            mapped = spec.columns.get(key, Column())
            if mapped.header or find_input(table, key, catalog) is not None:
                columns[key] = mapped
                break
    return {key: replace(column, only_if=None, leads_to=(), not_from=()) for key, column in columns.items()}


def read_patients(table: Table, spec: Spec, manifest: Manifest, catalog: Catalog) -> Cohort:
    """Its rows are all the table's, and `judged` holds the first eligible row of each patient."""
    endpoint = _endpoint(spec, table, manifest)
    columns = _describing_columns(table, spec, catalog)
    # A spec that names no column takes them all.
    layout = replace(spec.table, other_columns=False, ignore=() if columns else tuple(table.headers))
    registry = read_registry(table, Spec(table=layout, columns=columns), catalog)
    outcome, kept = read_outcome(table, endpoint, catalog)
    matrix = np.column_stack([np.zeros((len(kept), 0)), *registry.values])
    sample = Sample(tuple(registry.variables), matrix, outcome, registry.patients)
    flow = [("Rows in the table", len(sample)), ("With a recorded outcome", int(kept.sum()))]
    for criterion in (*spec.include, *spec.report.among):
        kept &= meets(sample, criterion)
        flow.append((f"Only {criterion.text}", int(kept.sum())))
    rows = registry.rows_by_date(kept)
    judged = np.sort(rows[sample[rows].first_rows])
    flow.append(("Different patients, each by their first row", len(judged)))
    sites, names, origin = registry.sites, registry.site_names, origin_of(table, outcome)
    return Cohort(endpoint, sample, [], judged, sites, names, registry.dates, flow, registry.notes, origin)


def ask(model: Model, table: Table, spec: Spec, cohort: Cohort, catalog: Catalog) -> Predictions:
    """Through the serving runtime, but with the figures that a card holds back as in doubt or too wide: leaving those
    patients out would flatter the model."""
    manifest, endpoint = model.manifest, cohort.endpoint
    horizon = cohort.everything.outcome.horizons[-1]
    ungrouped = copy.copy(model)
    ungrouped.manifest = replace(manifest, groups=None, cut_offs=None)
    estimates, absent = estimate_table(ungrouped, table, catalog, spec.columns)
    if len(absent) > len(manifest.inputs) / 2:
        raise StudyError(f"{table.name} lacks most inputs of {manifest.id}: {', '.join(absent)}; add their columns")
    output = _output_for(manifest, endpoint, horizon)
    at = -1 if output is None else output
    figures, reasons = _figures(estimates, len(table.cells), at)
    if manifest.outputs:
        figures[:, :2] = np.clip(figures[:, :2], floor_of(manifest.outputs[at]), 1 - EDGE)
    low, high, least, most = figures.T
    if manifest.items:
        # More points are always worse.
        scores, favourable = (least + most) / 2, False
    else:
        scores, favourable = middle_of(low, high), manifest.outputs[at].favourable
    if favourable != endpoint.favourable:
        scores = -scores
    return Predictions(manifest, output, scores, low, high, (low < high) | (least < most), reasons, absent)


def _output_for(manifest: Manifest, endpoint: Endpoint, horizon: int | None) -> int | None:
    for at, output in enumerate(manifest.outputs):
        if output.outcome == endpoint.name and (output.horizon_days or horizon) == horizon:
            return at
    return None


def _figures(estimates: Iterable[Estimate], rows: int, output: int) -> tuple[Floats, list[str]]:
    """For each row: the ends of its risk and of its points, and why it has none."""
    figures = np.full((rows, 4), np.nan)
    reasons: list[str] = []
    for row, estimate in zip(figures, estimates, strict=True):
        reasons.append(estimate.reasons[0].code if estimate.reasons else "")
        if estimate.risks:
            row[:2] = estimate.risks[output].low, estimate.risks[output].high
        if points := estimate.point_range:
            row[2:] = points
    return figures, reasons


def require_events(cohort: Cohort, rows: Integers, fewest: int, task: str) -> None:
    outcome = cohort.everything.outcome[rows]
    horizon = outcome.horizons[-1]
    rarer = outcome.status.rarer_count if len(rows) else 0
    if rarer < fewest:
        raise StudyError(
            f"too few events to {task}: it gives a figure for {len(rows):,} of {len(cohort.judged):,} patients, and "
            f"{rarer} of them had the rarer outcome; at least {fewest} are needed. `heartcard predict` says why a row "
            "gets no figure"
        )
    if outcome.days is not None and horizon and (outcome.days >= horizon).sum() < fewest:
        raise StudyError(f"cannot {task}: under {fewest} patients were followed to day {horizon}; lower --horizon")
