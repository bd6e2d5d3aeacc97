"""The patients of one end point's study: who is in it, and with which candidate predictors."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fhir_mapping.catalog.catalog import Catalog
from models_onnx.manifest import Criterion
from training.arrays import Flags, Integers
from training.cohort.applicable import Applicable
from training.cohort.leaks import why_it_leaks
from training.cohort.origin import CohortOrigin, origin_of
from training.cohort.outcomes import completed, read_outcome
from training.cohort.registry import Registry
from training.cohort.sample import Sample
from training.errors import SpecError, StudyError
from training.spec import Endpoint, Spec
from training.tables.cells import code_of, plain
from training.tables.headers import OWN_COLUMN

FEWEST_EVENTS = 20


@dataclass(frozen=True)
class Cohort:
    endpoint: Endpoint
    everything: Sample
    """With the variables that only describe, compare or divide the patients too."""
    candidates: list[int]
    judged: Integers
    """One row for each patient in whom the model is judged: their first."""
    sites: Integers | None
    site_names: list[str]
    dates: Integers | None
    flow: list[tuple[str, int]]
    """Each step from the table to the cohort, with the rows that are left after it."""
    notes: list[str]
    origin: CohortOrigin = field(default_factory=CohortOrigin)

    @cached_property
    def sample(self) -> Sample:
        return self.everything.only(self.candidates)


def position(sample: Sample, key: str) -> int:
    keys = [variable.key for variable in sample.variables]
    if key in keys:
        return keys.index(key)
    for at, known in enumerate(keys):
        if plain(known) in (plain(key), plain(OWN_COLUMN + key)):
            return at
    raise SpecError(f"the spec refers to {key!r}, which is not one of its columns: {', '.join(keys)}")


def meets(sample: Sample, criterion: Criterion) -> Flags:
    at = position(sample, criterion.fact)
    variable, values = sample.variables[at], sample.matrix[:, at]
    gaps = np.isnan(values)
    levels = np.nan_to_num(values).astype(np.intp)
    if criterion.between:
        if variable.choices:
            if isinstance(variable.choices[0], str):
                raise SpecError(f"{criterion.fact} is not a number; use `allowed` in place of `between`")
            values = np.array(variable.choices, np.float64)[levels]
        met = (criterion.between[0] <= values) & (values <= criterion.between[1])
    elif variable.choices:
        allowed = {*criterion.allowed, *map(code_of, criterion.allowed)}
        met = np.array([choice in allowed for choice in variable.choices])[levels]
    else:
        met = np.isin(values, criterion.allowed)
    return np.where(gaps, criterion.when_found, met)


def build_cohort(registry: Registry, spec: Spec, endpoint: Endpoint, catalog: Catalog) -> Cohort:
    table = registry.table
    endpoint = completed(endpoint, table)
    outcome, kept = read_outcome(table, endpoint, catalog)
    if not registry.variables:
        raise StudyError(f"{table.name} has no column that could predict {endpoint.label}. {' '.join(registry.notes)}")
    whole = Sample(tuple(registry.variables), np.column_stack(registry.values), outcome, registry.patients)
    flow = [("Rows in the table", len(whole)), ("With a recorded outcome", int(kept.sum()))]
    for criterion in spec.include:
        kept &= meets(whole, criterion)
        flow.append((f"Only {criterion.text}", int(kept.sum())))
    _require_events(whole[kept], registry, endpoint)
    notes = list(registry.notes)
    listed = [position(whole, key) for key in spec.selection.shortlist] or list(range(len(whole.variables)))
    _stop_on_leaks(whole[kept], listed, registry, spec, endpoint)
    candidates, matrix = [], Applicable(whole)(whole.matrix)
    for at in dict.fromkeys(listed):
        values = matrix[kept, at]
        if np.isnan(values).mean() > 0.5 or np.nanmin(values) == np.nanmax(values):
            notes.append(f"{whole.variables[at].label}: left out, because it is mostly missing or does not vary.")
        else:
            candidates.append(at)
    if not candidates:
        raise StudyError(f"{table.name}: every candidate predictor is mostly missing or does not vary")
    if spec.missing == "complete-cases":
        kept &= ~np.isnan(matrix[:, candidates]).any(axis=1)
        flow.append(("With every candidate predictor", int(kept.sum())))
    rows = registry.rows_by_date(kept)
    sample = whole[rows]
    judged = sample.first_rows
    flow.append(("Different patients (the model is fitted on all their rows)", len(judged)))
    for criterion in spec.report.among:
        judged = judged[meets(sample, criterion)[judged]]
        flow.append((f"Judged among {criterion.text}", len(judged)))
    _require_events(sample[judged], registry, endpoint)
    sites, dates = (None if values is None else values[rows] for values in (registry.sites, registry.dates))
    origin = origin_of(table, outcome)
    return Cohort(endpoint, sample, candidates, judged, sites, registry.site_names, dates, flow, notes, origin)


def _require_events(sample: Sample, registry: Registry, endpoint: Endpoint) -> None:
    status = sample.outcome.status
    events, others = (len(np.unique(sample.patients[side])) for side in (status.event, status.known & ~status.event))
    if min(events, others) < FEWEST_EVENTS:
        by = f" by day {endpoint.horizons[-1]}" if endpoint.time else ""
        raise StudyError(
            f"{registry.table.name}: column {endpoint.column!r}: too few events: {events} patients had the event{by} "
            f"and {others} did not; a study needs at least {FEWEST_EVENTS} of each"
        )
    days, horizon = sample.outcome.days, sample.outcome.horizons[-1]
    if days is not None and horizon and (days >= horizon).sum() < FEWEST_EVENTS:
        raise StudyError(
            f"{registry.table.name}: column {endpoint.time!r}: fewer than {FEWEST_EVENTS} patients were followed to "
            f"day {horizon}; choose an earlier horizon, or check the column's unit"
        )


def _stop_on_leaks(sample: Sample, listed: list[int], registry: Registry, spec: Spec, endpoint: Endpoint) -> None:
    table = registry.table
    outcomes = {table.headers[table.find(header)] for header in spec.outcome_headers}
    trusted = {table.headers[table.find(header)] for header in spec.table.trust}
    leaks = []
    for at in listed:
        header = registry.headers[at][0]
        if outcomes.intersection(registry.headers[at]):
            leaks.append(f"{header.strip()!r} (it is part of an end point)")
        elif header not in trusted:
            reason = why_it_leaks(sample.variables[at], header, sample.matrix[:, at], sample.outcome)
            if reason:
                leaks.append(f"{header.strip()!r} ({reason})")
    if leaks:
        raise StudyError(
            f"{table.name}: these columns give {endpoint.label} away: {'; '.join(leaks)}. Leave them out with "
            "--ignore, or name any that is truly known at the time of prediction with --trust"
        )
