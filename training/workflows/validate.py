"""`heartcard validate`: finished packages, judged on a site's own patients."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib import rc_context

from fhir_mapping.catalog.catalog import Catalog
from models_onnx.manifest import Interval, Manifest
from models_onnx.package import SHIPPED
from models_onnx.runtime import Model
from training.arrays import Integers
from training.cohort.cohort import FEWEST_EVENTS, Cohort
from training.evaluation import performance, verdict
from training.evaluation.metrics import Auc, c_index, observed_to_expected
from training.evaluation.performance import (
    FEWEST_TO_JUDGE,
    Accuracy,
    Difference,
    Figures,
    Rejection,
    Threshold,
)
from training.evaluation.subgroups import Subgroup, cohort_groups, judge_subgroups
from training.evaluation.verdict import FitnessCheck, ModelVerdict
from training.export.packaging import check_package_destination, staged_package, write_json
from training.fitting.cutoffs import IN_DOUBT, decide
from training.reports import figures
from training.reports.funnel import Funnel, draw_funnel, funnel
from training.reports.pages import pages
from training.spec import Source, Spec
from training.tables.table import read_table
from training.workflows.site_table import Predictions, ask, read_patients, require_events

FittedOnThese = Literal["yes", "perhaps", "no"]


class PackageValidation(Figures, kw_only=True):
    id: str
    version: str
    title: str
    fitted_on_these: FittedOnThese
    verdict: ModelVerdict
    patients: int
    events: int
    no_figure: dict[str, int]
    absent_inputs: list[str]
    ranged: int
    """Patients with a range. Each counts as its middle."""
    auc: Interval
    c_index: float | None
    against: dict[str, Difference]
    """On the patients to whom both give a figure."""
    accuracy: Accuracy | None = None
    """Absent if the package gives no risk of this outcome at this horizon."""
    observed_to_expected_range: tuple[float, float] | None = None
    """If every range were at its top, and at its bottom."""
    event_rate: float
    reject: Rejection | None = None
    thresholds: list[Threshold] = []
    subgroups: list[Subgroup] = []
    funnel: Funnel | None = None


class Findings(Figures, kw_only=True):
    outcome: str
    horizon_days: int | None
    simulated: bool
    method: str
    packages: list[PackageValidation]
    flow: list[tuple[str, int]]
    notes: list[str]


def validate(models: list[Model], spec: Spec, data: Path, out: Path, catalog: Catalog, new_patients: bool) -> Findings:
    check_package_destination(out)
    table = read_table(data, spec.table.sheet, spec.table.decimal)
    cohort = read_patients(table, spec, next((m for m in models if m.manifest.outputs), models[0]).manifest, catalog)
    all_predictions = [ask(model, table, spec, cohort, catalog) for model in models]
    for predictions in all_predictions:
        require_events(cohort, predictions.among(cohort.judged), FEWEST_EVENTS, f"validate {predictions.manifest.id}")
    judged = [
        judge_package(
            predictions, cohort, spec, all_predictions, fitted_on(predictions.manifest, cohort, spec, new_patients)
        )
        for predictions in all_predictions
    ]
    with staged_package(out) as folder:
        return write_findings(
            folder, cohort, spec, all_predictions, judged, "each package as it stands, with nothing refitted"
        )


def fitted_on(manifest: Manifest, cohort: Cohort, spec: Spec, new_patients: bool) -> FittedOnThese:
    """A package holds nobody's id, so a registry that has grown or been sorted cannot be recognised."""
    # Two local registries can share a name; a named cohort with its years is one set of people.
    same = spec.source != Source() and spec.source.years is not None
    same = same and (spec.source.name, spec.source.years) == (manifest.provenance.source, manifest.provenance.years)
    if same or cohort.origin.digest in manifest.provenance.cohort_digests:
        return "yes"
    is_shipped = any(manifest.graph_sha256.encode() in path.read_bytes() for path in SHIPPED.glob("*/manifest.json"))
    return "no" if new_patients or is_shipped or manifest.evidence != "cohort" else "perhaps"


def _name(manifest: Manifest) -> str:
    return f"{manifest.title}, version {manifest.version}"


def judge_package(
    predictions: Predictions,
    cohort: Cohort,
    spec: Spec,
    comparators: list[Predictions],
    fitted_on_these: FittedOnThese,
    decisions: Integers | None = None,
) -> PackageValidation:
    manifest, rows = predictions.manifest, predictions.among(cohort.judged)
    outcome = cohort.everything.outcome[rows]
    status, against = outcome.status, {}
    for comparator in comparators:
        both = comparator.among(rows)
        shared = cohort.everything.outcome[both].status
        if comparator is not predictions and shared.rarer_count >= FEWEST_TO_JUDGE:
            difference, p_value = Auc.of(predictions.scores[both], shared).against(
                Auc.of(comparator.scores[both], shared)
            )
            against[_name(comparator.manifest)] = Difference(auc=difference, p_value=p_value)
    result = PackageValidation(
        id=manifest.id,
        version=manifest.version,
        title=_name(manifest),
        fitted_on_these=fitted_on_these,
        verdict=verdict.summed_up([]),
        patients=len(rows),
        events=int(status.event.sum()),
        no_figure=dict(Counter(filter(None, (predictions.reasons[at] for at in cohort.judged)))),
        absent_inputs=predictions.absent,
        ranged=int(predictions.ranged[rows].sum()),
        auc=Auc.of(predictions.scores[rows], status).interval,
        c_index=c_index(predictions.scores[rows], outcome),
        against=against,
        event_rate=status.rate,
    )
    if predictions.output is not None:
        risks, cut = predictions.risks[rows], manifest.cut_offs
        result.accuracy = performance.accuracy(risks[None], outcome, {})
        # A score ranks by its points, which its table of risks can tie.
        result.accuracy.auc, result.accuracy.c_index = result.auc, result.c_index
        result.thresholds = performance.thresholds(risks, status)
        # Sites are compared in the funnel plot instead.
        groups = cohort_groups(replace(cohort, sites=None), rows, spec.report.subgroups)
        result.subgroups = judge_subgroups(groups, risks[None], outcome)
        result.funnel = funnel(cohort, rows, risks)
        if result.ranged:
            least, most = (observed_to_expected(end[rows], status).value for end in (predictions.high, predictions.low))
            result.observed_to_expected_range = least, most
        if cut and cut.output == predictions.output:
            low, high = decide(predictions.low[rows], cut), decide(predictions.high[rows], cut)
            decided = np.where(low == high, low, IN_DOUBT) if decisions is None else decisions[rows]
            result.reject = performance.rejection(cut, decided, status)
    result.verdict = verdict.summed_up(_checks(result, manifest, cohort, status.rarer_count))
    if cohort.origin.simulated and manifest.evidence != "simulated":
        result.verdict.headline = "No verdict: simulated patients say nothing about this model"
    return result


def _check(question: str, passes: bool, finding: str, otherwise: verdict.Level = "caution") -> FitnessCheck:
    return FitnessCheck(question=question, level="pass" if passes else otherwise, finding=finding)


def _checks(result: PackageValidation, manifest: Manifest, cohort: Cohort, rarer: int) -> list[FitnessCheck]:
    if result.accuracy:
        checks = verdict.judge(result.accuracy, result.subgroups, reject=result.reject).checks
    else:
        finding = "Not tested: it gives no risk of this outcome at this horizon, so only its ranking is judged."
        checks = [verdict.discrimination(result.auc), _check("Are its percentages right?", False, finding)]
    if cohort.origin.simulated or manifest.evidence == "simulated":
        who = "The table's patients" if cohort.origin.simulated else "The patients that it was fitted on"
        checks.insert(
            0, _check("Are the patients real?", False, f"No. {who} are simulated: this is no evidence.", "fail")
        )
    source = ", ".join(filter(None, (manifest.provenance.source, manifest.provenance.years)))
    finding = {
        "no": f"As far as can be told. It comes from: {source}. Any patient who was in both flatters it.",
        "perhaps": f"Not known. It comes from: {source}. Any patient who was in both flatters it; leave those out, "
        "and then add --new-patients.",
        "yes": "No. It was fitted on these patients, so these figures flatter it and validate nothing.",
    }[result.fitted_on_these]
    checks.append(_check("Were these patients new to it?", result.fitted_on_these == "no", finding))
    if result.absent_inputs or result.ranged:
        checks.append(_inputs_check(result))
    total, needed = len(cohort.judged), verdict.EVENTS_TO_VALIDATE
    finding = f"It gives a figure for {result.patients:,} of {total:,}."
    checks.append(_check("Does it cover these patients?", result.patients >= 0.8 * total, finding))
    finding = f"Judging it needs {needed} patients with the rarer outcome; there were {rarer:,}."
    return [*checks, _check("Was the sample large enough?", rarer >= needed, finding)]


def _inputs_check(result: PackageValidation) -> FitnessCheck:
    sentences = []
    if result.absent_inputs:
        sentences.append(f"The table has no column for {', '.join(result.absent_inputs)}.")
    if result.ranged:
        sentences.append(f"{result.ranged:,} patients get a range, and count as its middle.")
    if span := result.observed_to_expected_range:
        sentences.append(f"Observed / expected could be anything from {span[0]:.2f} to {span[1]:.2f}.")
    passes = not result.absent_inputs and result.ranged <= result.patients / 5
    return _check("Did it have its inputs?", passes, " ".join(sentences))


def write_findings(
    folder: Path,
    cohort: Cohort,
    spec: Spec,
    all_predictions: list[Predictions],
    judged: list[PackageValidation],
    method: str,
) -> Findings:
    findings = Findings(
        outcome=cohort.endpoint.name or "",
        horizon_days=cohort.everything.outcome.horizons[-1],
        simulated=cohort.origin.simulated,
        method=method,
        packages=judged,
        flow=cohort.flow,
        notes=cohort.notes,
    )
    with rc_context(figures.STYLE):
        drawn = [
            _draw(predictions, result, cohort) for predictions, result in zip(all_predictions, judged, strict=True)
        ]
    page = pages().get_template("validation.html").render(m=findings, endpoint=cohort.endpoint, drawn=drawn)
    (folder / "report.html").write_bytes(page.encode())
    write_json(folder / "metrics.json", findings)
    return findings


def _draw(predictions: Predictions, result: PackageValidation, cohort: Cohort) -> dict[str, str]:
    rows = predictions.among(cohort.judged)
    status, risks = cohort.everything.outcome[rows].status, predictions.risks[rows]
    drawn = {"roc": figures.roc({"This model": predictions.scores[rows]}, status)}
    if result.accuracy:
        drawn["calibration"] = figures.calibration(risks, status)
        drawn["decision"] = figures.decision_curve(risks, status)
        drawn["rejection"] = figures.error_by_rejection(risks, status)
        drawn["risks"] = figures.risk_overlap(risks, status)
    if result.funnel:
        drawn["funnel"] = draw_funnel(result.funnel)
    return {name: figures.data_address(figure) for name, figure in drawn.items()}
