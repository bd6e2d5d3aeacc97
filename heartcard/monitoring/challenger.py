"""A challenger against the model in use, on the same unseen patients."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from fhir_mapping.catalog.catalog import Catalog
from heartcard.settings import unfit_to_show
from heartcard_support.errors import InputError
from models_onnx.manifest import Interval, Manifest
from models_onnx.runtime import Model
from training.arrays import Flags, Floats, Integers
from training.cohort.cohort import FEWEST_EVENTS
from training.cohort.sample import Status
from training.evaluation import metrics
from training.evaluation.figures_as_text import interval_text
from training.evaluation.performance import Figures
from training.spec import Endpoint, Spec
from training.tables.table import Table
from training.workflows.predict import estimate_table
from training.workflows.site_table import ask, read_patients
from training.workflows.validate import judge_package, write_findings

# Ours: the share of patients by which a challenger may answer fewer.
_REACH_LOST = 0.1

Verdict = Literal["better", "better-with-faults", "worse", "no-clear-difference", "too-few"]

_HEADLINES: dict[Verdict, str] = {
    "better": "The challenger is better.",
    "better-with-faults": "The challenger is more accurate, but has a fault: keep the current model.",
    "worse": "The challenger is worse: keep the current model.",
    "no-clear-difference": "The challenger is not clearly better: keep the current model.",
    "too-few": "Too few unseen patients have an outcome to compare the models: keep the current one.",
}


class Side(Figures, kw_only=True):
    id: str
    version: str
    graph_sha256: str
    answered: int
    """Of the unseen patients, as it would be served."""
    auc: Interval | None = None
    brier: float | None = None


class Contest(Figures, kw_only=True):
    """`comparison.json`. Differences are the challenger's figure less the current model's."""

    verdict: Verdict
    headline: str
    findings: list[str]
    unseen: int
    compared: int
    """Those to whom both models give a risk."""
    challenger: Side
    current: Side
    differences: dict[str, Interval]


def check_comparable(manifest: Manifest, endpoint: Endpoint) -> None:
    """A score that gives only points is compared by its ranking alone."""
    horizon = endpoint.horizons[-1] if endpoint.horizons else None
    if manifest.outputs and (endpoint.name, horizon) not in [(o.outcome, o.horizon_days) for o in manifest.outputs]:
        given = ", ".join(o.outcome + f" by day {o.horizon_days}" * bool(o.horizon_days) for o in manifest.outputs)
        raise InputError(
            f"{manifest.id} predicts {given}, and not {endpoint.name}{f' by day {horizon}' if horizon else ''}; "
            "give the same --horizon, and the same outcome as the column's header or as `name` in a spec"
        )


def contest(models: list[Model], table: Table, held_out: Flags, spec: Spec, catalog: Catalog, folder: Path) -> Contest:
    """The challenger comes first. With enough patients, `folder` gets the report that `validate` would write."""
    cohort = read_patients(table, spec, models[0].manifest, catalog)
    unseen = cohort.judged[held_out[cohort.judged]]
    new, old = answers = [ask(model, table, spec, cohort, catalog) for model in models]
    rows = new.among(old.among(unseen))
    challenger, current = sides = [_side(model, table, unseen, spec, catalog) for model in models]
    status = cohort.everything.outcome[rows].status
    findings = [
        f"Neither model has seen {len(unseen):,} patients. Both give a figure to {len(rows):,}, of whom "
        f"{status.event.sum():,} had the event.",
        f"As served, the challenger answers {challenger.answered:,} and the current model {current.answered:,}.",
    ]
    verdict: Verdict = "too-few"
    differences: dict[str, Interval] = {}
    if len(rows) and status.rarer_count >= FEWEST_EVENTS:
        flow = [*cohort.flow, ("Seen by neither model", len(unseen)), ("Given a figure by both", len(rows))]
        cohort = replace(cohort, judged=rows, flow=flow)
        judged = [judge_package(said, cohort, spec, answers, fitted_on_these="no") for said in answers]
        write_findings(folder, cohort, spec, answers, judged, "a challenger and the current model, on unseen patients")
        for side, each in zip(sides, judged, strict=True):
            side.auc, side.brier = each.auc, each.accuracy.brier if each.accuracy else None
        (against,) = judged[0].against.values()
        differences["auc"] = against.auc
        findings.append(_line("AUC (higher is better)", judged[0].auc.value, judged[1].auc.value, against.auc))
        signs = {_sign(against.auc)}
        if challenger.brier is not None and current.brier is not None:
            brier = differences["brier"] = _brier_difference(new.risks[rows], old.risks[rows], status)
            findings.append(_line("Brier score (lower is better)", challenger.brier, current.brier, brier))
            signs.add(-_sign(brier))
        verdict = "worse" if -1 in signs else "better" if 1 in signs else "no-clear-difference"
    faults = list(filter(None, [unfit_to_show(new.manifest)]))
    if challenger.answered < current.answered - _REACH_LOST * len(unseen):
        faults.append("answers far fewer patients; see `reject` in the spec")
    verdict = "better-with-faults" if faults and verdict == "better" else verdict
    return Contest(
        verdict=verdict,
        headline=_HEADLINES[verdict],
        findings=findings + [f"The challenger {fault}." for fault in faults],
        unseen=len(unseen),
        compared=len(rows),
        challenger=challenger,
        current=current,
        differences=differences,
    )


def _side(model: Model, table: Table, unseen: Integers, spec: Spec, catalog: Catalog) -> Side:
    answered = np.array([each.status == "answered" for each in estimate_table(model, table, catalog, spec.columns)[0]])
    of = model.manifest
    return Side(id=of.id, version=of.version, graph_sha256=of.graph_sha256, answered=int(answered[unseen].sum()))


def _line(measure: str, new: float, old: float, difference: Interval) -> str:
    return f"{measure}: {new:.3f} against {old:.3f}, a difference of {interval_text(difference, '+.3f')}."


def _sign(interval: Interval) -> int:
    return 1 if (interval.low or 0) > 0 else -1 if (interval.high or 0) < 0 else 0


def _brier_difference(new: Floats, old: Floats, status: Status) -> Interval:
    each, weight = (status.event - new) ** 2 - (status.event - old) ** 2, status.weight / status.weight.sum()
    mean = float(each @ weight)
    reach = metrics.Z * float(np.linalg.norm(weight * (each - mean)))
    return Interval(value=mean, low=mean - reach, high=mean + reach)
