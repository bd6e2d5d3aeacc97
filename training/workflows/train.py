"""`heartcard train`: a table and a spec in; a package, its metrics and its report out."""

from pathlib import Path

from msgspec.structs import replace

from fhir_mapping.catalog.catalog import Catalog
from training.cohort.cohort import Cohort, build_cohort, meets
from training.cohort.registry import read_registry
from training.errors import SpecError
from training.evaluation.comparators import comparators
from training.evaluation.network_subsets import compare_evidence
from training.evaluation.study import Study, conclude
from training.export.packaging import check_package_destination, staged_package, write_json
from training.fitting.learners import LEARNERS
from training.fitting.procedure import repeatable
from training.fitting.resampling import validate
from training.fitting.splits import plan_validation
from training.reports.training_report import write_report
from training.spec import Spec
from training.tables.table import read_table
from training.workflows.delivery import deliver

_FOR_BINARY = ("logistic", "forest", "xgboost")
_FOR_TIMES = ("cox", "logistic", "xgboost")


def train(
    spec: Spec,
    data: Path,
    out: Path,
    *,
    catalog: Catalog,
    overwrite: bool = False,
    jobs: int = 1,
    progress: bool = False,
) -> dict[Path, Study]:
    """One end point fills `out`; several get a folder each inside it. Returns the studies by folder."""
    check_package_destination(out, overwrite)
    studies = run_studies(spec, read_cohorts(spec, data, catalog), catalog, jobs, progress)
    if len(studies) == 1:
        folders = {Path(): studies[0]}
    else:
        folders = {Path(study.cohort.endpoint.id or ""): study for study in studies}
    with staged_package(out, overwrite) as scratch, repeatable():
        for folder, study in folders.items():
            manifest, parity = deliver(study, scratch / folder, catalog)
            write_json(scratch / folder / "metrics.json", study.metrics)
            write_report(scratch / folder / "report.html", study, manifest, parity)
    return {out / folder: study for folder, study in folders.items()}


def read_cohorts(spec: Spec, data: Path, catalog: Catalog) -> list[Cohort]:
    if not spec.endpoints:
        raise SpecError("name the outcome with --outcome COLUMN, or under [[endpoints]] in a spec")
    _check_learners(spec)
    registry = read_registry(read_table(data, spec.table.sheet, spec.table.decimal), spec, catalog)
    cohorts = [build_cohort(registry, spec, endpoint, catalog) for endpoint in spec.endpoints]
    if len({(cohort.endpoint.id or "").casefold() for cohort in cohorts}) < len(cohorts):
        raise SpecError("two end points have the same name; give each a `name` of its own")
    return cohorts


def run_studies(
    spec: Spec, cohorts: list[Cohort], catalog: Catalog, jobs: int = 1, progress: bool = False
) -> list[Study]:
    # Whatever can be refused is refused before the first fit.
    prepared = []
    for cohort in cohorts:
        cohort_spec = _spec_for(cohort, spec)
        for criterion in spec.report.subgroups:
            meets(cohort.everything, criterion)
        plan = plan_validation(cohort.sample, spec.validation, spec.seed, cohort.sites, cohort.dates)
        eligible = _eligible(cohort_spec, cohort)
        compared_with = comparators(cohort, spec.report.compare_with, catalog)
        prepared.append((cohort_spec, cohort, plan, eligible, compared_with))
    studies = []
    for cohort_spec, cohort, plan, eligible, compared_with in prepared:
        fitted, held_out = validate(cohort, cohort_spec, plan, eligible, jobs, progress)
        with repeatable():
            studies.append(conclude(cohort_spec, cohort, plan.description, fitted, held_out, compared_with))
        studies[-1].metrics.evidence_subsets = compare_evidence(cohort, cohort_spec, jobs, progress)
    return studies


def _spec_for(cohort: Cohort, spec: Spec) -> Spec:
    """With the learners that suit its end point, if none is named, and marked as simulated if its table is."""
    usual = _FOR_TIMES if cohort.endpoint.time else _FOR_BINARY
    spec = replace(spec, learners=tuple(dict.fromkeys(spec.learners)) or usual)
    if cohort.origin.simulated and spec.evidence != "simulated":
        return replace(spec, evidence="simulated", source=replace(spec.source, name="simulated patients", years=None))
    return spec


def _check_learners(spec: Spec) -> None:
    for name in (*spec.learners, *spec.settings):
        if name not in LEARNERS:
            raise SpecError(f"there is no learner {name!r}; choose among {', '.join(LEARNERS)}")
        for key in spec.settings.get(name, {}).keys() - LEARNERS[name].search.keys():
            raise SpecError(f"settings.{name} has no {key!r}; it has {', '.join(LEARNERS[name].search)}")


def _eligible(spec: Spec, cohort: Cohort) -> list[str]:
    """The learners that may win. The others are only compared."""
    for name in spec.learners:
        if LEARNERS[name].needs_time and not cohort.endpoint.time:
            raise SpecError(f"the learner {name} needs a time to event (--time and --horizon)")
    rows = len(cohort.sample)
    eligible = [
        name for name in spec.learners if spec.package_patient_rows or not LEARNERS[name].holds_patient_rows(rows)
    ]
    if not eligible:
        raise SpecError(
            f"a package of {' or '.join(spec.learners)} would carry patients' rows in its graph; "
            "add another learner, or allow it with --package-patient-rows"
        )
    return eligible
