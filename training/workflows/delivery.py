"""A fitted study as a model package."""

from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from pathlib import Path
from typing import Literal

import numpy as np

from fhir_mapping.catalog.catalog import Catalog
from models_onnx.manifest import (
    CutOffs,
    Groups,
    Input,
    Interval,
    Manifest,
    Output,
    Performance,
    Provenance,
)
from training.arrays import Floats
from training.cohort.sample import Sample, Variable
from training.evaluation.figures_as_text import interval_text
from training.evaluation.performance import Accuracy
from training.evaluation.study import Study
from training.evaluation.verdict import WEAK_AUC, could_be_chance
from training.export.graph import INPUTS, Graph
from training.export.packaging import write_package
from training.fitting.features import reach
from training.fitting.learners.bedside import BedsideScore

# With fewer gaps than this in training, the model's way with that gap has not been tested.
_FEWEST_GAPS = 5
_PARITY_ROWS = 1000


def deliver(study: Study, folder: Path, catalog: Catalog) -> tuple[Manifest, float]:
    """Returns the manifest, and the largest difference between the graph and the native model."""
    predictor = study.fitted.predictor
    sample = study.cohort.sample.only(predictor.columns)
    manifest = _manifest(study, sample)
    if manifest.missing != "native":
        predictor = replace(predictor, imputer=None)
    graph = Graph()
    exported = graph.serialize(len(manifest.inputs), predictor.export(graph, INPUTS))
    rows = _parity_rows(sample, with_gaps=manifest.missing == "native")
    return manifest, write_package(
        folder, manifest, exported, rows, {"risks": predictor.risks_from_inputs(rows)}, catalog
    )


def _parity_rows(sample: Sample, with_gaps: bool) -> Floats:
    """Real rows, mixtures of them, and values halfway between theirs, which is where trees split."""
    random = np.random.default_rng(0)
    real = (sample if with_gaps else sample.filled()).matrix[random.permutation(len(sample))[:_PARITY_ROWS]]
    mixed = random.permuted(real, axis=0)
    is_number = [not variable.choices for variable in sample.variables]
    halfway = np.where(is_number, (real + mixed) / 2, mixed)
    gapped = np.where(random.random(real.shape) < 0.2 * with_gaps, np.nan, mixed)
    return np.vstack([real, gapped, halfway])


def _manifest(study: Study, sample: Sample) -> Manifest:
    spec, endpoint, learner = study.spec, study.cohort.endpoint, study.fitted.predictor.learner
    score = learner.score if isinstance(learner, BedsideScore) else None
    optional = np.isnan(sample.matrix).sum(axis=0) >= _FEWEST_GAPS * (not learner.marginalises)
    missing: Literal["range", "native", "decline"] = "native" if optional.any() else "decline"
    if learner.linear and (spec.serve_ranges or score or not optional.any()):
        missing = "range"
    inputs = tuple(
        Input(
            fact=variable.key,
            unit=variable.unit,
            choices=variable.choices,
            supported=_supported(variable, values),
            required=missing == "native" and not may_lack,
            probes=()
            if variable.choices or missing == "decline"
            else score.probes(variable.key)
            if score
            else learner.probes(at) or reach(values),
            typical=variable.value(typical),
            shares=tuple(
                round(float(np.mean(values[~np.isnan(values)] == n)), 2) for n in range(len(variable.choices))
            ),
        )
        for at, (variable, values, typical, may_lack) in enumerate(
            zip(sample.variables, sample.matrix.T, sample.typical, optional, strict=True)
        )
    )
    risks = study.fitted.predictor.risks_from_inputs(sample.matrix[study.cohort.judged[:20_000]])
    outputs = tuple(
        Output(
            outcome=endpoint.name or "", label=endpoint.label or "", horizon_days=days, favourable=endpoint.favourable
        )
        for days in sample.outcome.horizons[-risks.shape[1] :]
    )
    cut_offs = _cut_offs(study, len(outputs) - 1)
    # A flexible model's risks for its own patients are more extreme than any that it will give again.
    thirds = np.quantile(risks[:, -1] if learner.linear else study.risks, [1 / 3, 2 / 3]).tolist()
    groups = Groups(
        names=("low", "intermediate", "high"), edges=tuple(thirds), basis="training-thirds", output=len(outputs) - 1
    )
    results: dict[int | None, Accuracy] = {sample.outcome.horizons[-1]: study.metrics.selected}
    results.update(study.metrics.earlier_horizons.items())
    return Manifest(
        format_version=1,
        id=endpoint.id or "",
        version=spec.version,
        title=endpoint.title or "",
        evidence=spec.evidence,
        purpose=endpoint.purpose or f"{'Chance' if endpoint.favourable else 'Risk'} of {endpoint.label}.",
        inputs=inputs,
        outputs=outputs,
        items=score.described_items() if score else (),
        missing=missing,
        most_missing=_most_missing(sample) if missing == "native" and not learner.marginalises else None,
        population=(*spec.include, *spec.population, *endpoint.population),
        groups=None if cut_offs else groups,
        cut_offs=cut_offs,
        provenance=Provenance(
            source=spec.source.name,
            years=spec.source.years,
            method=_method(study),
            patients=study.metrics.sample_size.patients,
            citations=spec.source.citations,
            notice=spec.source.notice,
            cohort_digests=tuple(filter(None, [study.cohort.origin.digest])),
            holds_patient_rows=learner.holds_patient_rows(len(sample)),
        ),
        performance=tuple(
            _performance(study, o.horizon_days, results[o.horizon_days])
            for o in outputs[::-1]
            if o.horizon_days in results
        ),
        cautions=endpoint.cautions or _weakness(study.metrics.selected.auc),
        limits=(*endpoint.limits, "It has been tested only on held-out patients of the cohort that it was fitted on."),
        graph_sha256="",
    )


def _most_missing(sample: Sample) -> int:
    """Half of the inputs, or more where training met that many gaps together; never all."""
    inputs = len(sample.variables)
    met = int(np.sort(np.isnan(sample.matrix).sum(axis=1))[-_FEWEST_GAPS])
    return min(max(met, inputs // 2), inputs - 1)


def _supported(variable: Variable, values: Floats) -> tuple[float, float] | None:
    """What training saw and a tenth more, rounded outwards so that it is no one patient's value."""
    if variable.choices or variable.spec.supported:
        return variable.spec.supported
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = (high - low) / 10
    floor = low / 2 if low >= 0 else -np.inf
    return (
        float(Context(3, ROUND_FLOOR).create_decimal_from_float(max(low - margin, floor))),
        float(Context(3, ROUND_CEILING).create_decimal_from_float(high + margin)),
    )


def _cut_offs(study: Study, output: int) -> CutOffs | None:
    """With both sides closed, a model that ranks patients gives risk groups, and one that does not says nothing."""
    if study.spec.reject.method == "none":
        return None
    cut = study.fitted.cut_offs[study.spec.reject.method]
    if cut.low is None and cut.high is None and not could_be_chance(study.metrics.selected.auc):
        return None
    return CutOffs(
        method=cut.method,
        low=cut.low,
        high=cut.high,
        target_npv=cut.target_npv,
        target_ppv=cut.target_ppv,
        output=output,
    )


def _method(study: Study) -> str:
    predictor, outcome = study.fitted.predictor, study.cohort.sample.outcome
    steps = [f"{method} selection" for method in study.spec.selection.methods]
    steps += ["one fit for each competing cause"] * bool(predictor.learner.needs_time and outcome.cause.max() > 1)
    steps += ["sigmoid calibration"] * bool(predictor.calibration)
    return "; ".join([predictor.learner.label, *steps]) + "."


def _weakness(auc: Interval) -> tuple[str, ...]:
    return (f"This model is weak: AUC {interval_text(auc)}.",) * (auc.value < WEAK_AUC)


def _performance(study: Study, horizon: int | None, result: Accuracy) -> Performance:
    among = " and ".join(criterion.text for criterion in study.spec.report.among) or "all patients"
    return Performance(
        population=f"{study.spec.source.name}: {among}",
        method=study.metrics.validation,
        outcome=study.metrics.outcome,
        horizon_days=horizon,
        patients=result.patients,
        events=result.events,
        auc=result.auc,
        calibration_slope=result.calibration_slope,
        observed_to_expected=result.observed_to_expected,
    )
