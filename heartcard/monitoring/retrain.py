"""`heartcard retrain`: when a refit is due, a challenger, and its comparison with the model in use."""

import csv
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.times import whole_months
from heartcard.monitoring.challenger import Contest, check_comparable, contest
from heartcard_support.errors import InputError
from heartcard_support.output import private_folder
from models_onnx.package import load_package, shipped_ids
from training.arrays import Flags
from training.cohort.origin import origin_of
from training.cohort.outcomes import completed, read_outcome
from training.cohort.registry import patient_column, patient_ids
from training.cohort.sample import Outcome
from training.export.packaging import write_json
from training.spec import Spec
from training.tables.cells import plain
from training.tables.table import Table, read_table
from training.workflows.train import read_cohorts, train

PACKAGE, COMPARISON, _PATIENTS = "package", "comparison.json", "patients.json"


class Run(Struct):
    """What later runs must know of one. Patients are digests of their ids."""

    time: float
    with_outcome: set[str]
    seen: dict[str, set[str]]
    """By the SHA-256 of a model's graph, the patients that it was fitted on."""
    column: str = ""
    """The header of those ids."""


@dataclass(frozen=True)
class Rule:
    months: int
    new_outcomes: int
    hold_out: float
    force: bool


@dataclass(frozen=True)
class _Patients:
    table: Table
    column: str
    ids: list[str]
    outcome: Outcome
    recorded: Flags
    digest: str | None

    @property
    def with_outcome(self) -> set[str]:
        """Somebody who is alive, and short of the horizon, has no outcome yet."""
        outcome = self.outcome[self.recorded]
        return set(np.array(self.ids)[self.recorded][outcome.status.known].tolist())


class Retrainer:
    def __init__(self, spec: Spec, data: Path, current: str, folder: Path, catalog: Catalog) -> None:
        if len(spec.endpoints) != 1:
            raise InputError("name the one outcome to retrain for, with --outcome")
        self.spec, self.data, self.current_name, self.folder, self.catalog = spec, data, current, folder, catalog
        self.current = load_package(current, catalog)
        self.patients = self._read(data)
        self.endpoint = completed(spec.endpoints[0], self.patients.table)
        check_comparable(self.current.manifest, self.endpoint)
        self.runs = sorted(map(_read_run, folder.glob(f"[!.]*/{_PATIENTS}")), key=lambda run: run.time)
        self._check_same_ids(self.runs[-1].column if self.runs else self.patients.column)

    def _check_same_ids(self, column: str) -> None:
        """Under other ids, the patients whom a model has seen would pass for new ones."""
        if not self.spec.table.patient and plain(column) != plain(self.patients.column):
            raise InputError(
                f"patients were identified by {column!r} before, and {self.data.name} seems to use "
                f"{self.patients.column!r}; name the column that holds the same ids with --patient"
            )

    def _read(self, path: Path) -> _Patients:
        layout = self.spec.table
        table = read_table(path, layout.sheet, layout.decimal)
        if (found := patient_column(table, layout.patient)) is None:
            raise InputError(
                f"{table.name}: runs must recognise each patient; name the column of their ids with --patient"
            )
        column = table.column(found)
        digests = list(map(_digest, patient_ids(column)))
        ids = [digests[code] for code in column.codes]
        outcome, recorded = read_outcome(table, completed(self.spec.endpoints[0], table), self.catalog)
        return _Patients(table, column.header, ids, outcome, recorded, origin_of(table, outcome).digest)

    def origin(self, trained_on: Sequence[Path], elsewhere: bool) -> Run:
        """Whom the current model has seen, and when. A wrong guess would flatter it, so nothing is guessed."""
        manifest = self.current.manifest
        graph, digests = manifest.graph_sha256, manifest.provenance.cohort_digests
        if earlier := [run for run in self.runs if graph in run.seen]:
            return earlier[0]
        tables = [self._read(path) for path in trained_on] or [self.patients] * (self.patients.digest in digests)
        for each in tables:
            self._check_same_ids(each.column)
            if each.digest not in digests:
                raise InputError(
                    f"{manifest.id} was not fitted on {each.table.name} for this outcome; check --trained-on"
                )
        if not tables:
            if not (elsewhere or self.current_name in shipped_ids() or manifest.evidence != "cohort"):
                raise InputError(
                    f"it is not known which patients {manifest.id} has seen; give the table that it was fitted on with "
                    "--trained-on, or add --trained-elsewhere if it has seen none of these"
                )
            return Run(0, set(), {graph: set()})
        written = Path(self.current_name, "manifest.json")
        return Run(
            written.stat().st_mtime if written.is_file() else 0,
            set().union(*(each.with_outcome for each in tables)),
            {graph: {patient for each in tables for patient in each.ids}},
        )

    def why_due(self, origin: Run, rule: Rule) -> tuple[bool, str]:
        last = max([origin, *self.runs], key=lambda run: run.time)
        if not last.time:
            return True, "no model has been fitted here yet"
        new = len(self.patients.with_outcome - last.with_outcome)
        months = whole_months(last.time, time.time(), self.catalog.zone)
        since = datetime.fromtimestamp(last.time, self.catalog.zone).date()
        why = f"{new:,} new outcomes (of {rule.new_outcomes:,}) and {months} months (of {rule.months}) since {since}"
        return rule.force or new >= rule.new_outcomes or months >= rule.months, why

    def refit(self, origin: Run, rule: Rule, jobs: int) -> tuple[Path, Contest]:
        """The run's folder appears whole or not at all, so a run that fails is due again."""
        # Whatever is wrong with the table is reported with its own row numbers.
        read_cohorts(self.spec, self.data, self.catalog)
        patients, graph = self.patients, self.current.manifest.graph_sha256
        seen = origin.seen[graph]
        # The same patients stay held out for as long as this model is in use.
        held_out = np.array(
            [each not in seen and int(_digest(graph + each), 16) < rule.hold_out * 2**64 for each in patients.ids]
        )
        today = datetime.now(self.catalog.zone).date()
        name = next(name for number in count(1) if not (self.folder / (name := f"{today}.{number}")).exists())
        layout = replace(self.spec.table, patient=patients.column, sheet=None)
        spec = replace(self.spec, version=name, table=layout)
        with private_folder(self.folder, "retrain") as scratch:
            (new := Path(scratch, name)).mkdir()
            table = _write(Path(scratch, f"{self.data.stem}.csv"), patients.table, ~held_out)
            train(spec, table, new / PACKAGE, catalog=self.catalog, jobs=jobs)
            challenger = load_package(new / PACKAGE, self.catalog)
            result = contest([challenger, self.current], patients.table, held_out, spec, self.catalog, new)
            write_json(new / COMPARISON, result)
            fitted_on = set(np.array(patients.ids)[~held_out].tolist())
            by_model = {challenger.manifest.graph_sha256: fitted_on, graph: seen}
            run = Run(time.time(), patients.with_outcome, by_model, patients.column)
            (new / _PATIENTS).touch(0o600)
            (new / _PATIENTS).write_bytes(msgspec.json.encode(run, order="sorted"))
            return new.rename(self.folder / name), result


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read_run(path: Path) -> Run:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Run)
    except msgspec.DecodeError:
        raise InputError(f"{path} is damaged; restore it, or move its folder away") from None


def _write(path: Path, table: Table, rows: Flags) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=table.separator or ",").writerows([table.headers, *table.cells[rows].tolist()])
    return path
