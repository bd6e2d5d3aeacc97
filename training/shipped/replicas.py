"""The shipped replicas: each paper's study and winning learner, on patients simulated from its tables."""

import tempfile
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from fhir_mapping.catalog.catalog import Catalog
from training.cohort.cohort import Cohort
from training.spec import Reject, Report, Spec, Validation
from training.workflows.simulate import read_simulation, simulate
from training.workflows.template import study_spec
from training.workflows.train import read_cohorts


class Replica(NamedTuple):
    study: str
    title: str
    changes: dict[str, Any]
    """To the study's spec."""
    limits: tuple[str, ...]


REPLICAS = {
    "malavi-replica": Replica(
        "tavi",
        "MALAVI replica",
        {"learners": ("forest",), "reject": Reject(method="empirical")},
        (
            "Its cut-offs are empirical, as the paper's were: they met their targets in training, with no margin.",
            "Those who died in the paper were younger, so it takes youth for a risk.",
        ),
    ),
    "af-network-replica": Replica(
        "af-ablation", "AF network replica", {"report": Report()}, ("Every effect size in its patients is our own.",)
    ),
    "ihca-xgboost-replica": Replica(
        "cardiac-arrest",
        "Arrest XGBoost replica",
        {"learners": ("xgboost",), "validation": Validation(design="time", test_from=date(2009, 10, 21))},
        ("The frequency and effect of each illness in its patients are our own.",),
    ),
}


def replica_study(name: str, catalog: Catalog) -> tuple[Spec, list[Cohort]]:
    replica = REPLICAS[name]
    spec = study_spec(replica.study)
    (endpoint,) = spec.endpoints
    limits = ("It was fitted on simulated patients, and is no evidence about anybody.", *replica.limits)
    spec = replace(
        spec,
        endpoints=(replace(endpoint, id=name, title=replica.title, limits=(*limits, *endpoint.limits)),),
        evidence="simulated",
        source=replace(spec.source, name=f"patients simulated from {read_simulation(replica.study).source}"),
        **replica.changes,
    )
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, f"{replica.study}.csv")
        simulate(replica.study, catalog).to_csv(table, index=False)
        return spec, read_cohorts(spec, table, catalog)
