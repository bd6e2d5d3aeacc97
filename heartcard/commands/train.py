"""Fit a model on a registry table, and write its package and its report.

With no spec, --outcome is enough: every other column is a candidate. Options override the spec.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartcard_support.errors import InputError

if TYPE_CHECKING:
    from fhir_mapping.catalog.catalog import Catalog
    from training.evaluation.verdict import ModelVerdict
    from training.spec import Spec


def configure(parser: ArgumentParser) -> None:
    add_study_options(parser, out="a new or empty folder")
    parser.add_argument("--replace", action="store_true", help="replace the package that is already in DIR")


def add_study_options(parser: ArgumentParser, out: str) -> None:
    parser.add_argument("spec", type=Path, nargs="?", metavar="SPEC", help="a TOML file, or a shipped study's name")
    parser.add_argument("--data", type=Path, required=True, metavar="TABLE", help="a CSV, TSV, xlsx or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=out)
    parser.add_argument("--outcome", metavar="COLUMN", help="the column that says who had the event")
    parser.add_argument("--time", metavar="COLUMN", help="the time to the event or to the end of follow-up")
    parser.add_argument("--horizon", type=int, nargs="+", metavar="DAYS", help="the times to give risks for")
    parser.add_argument("--patient", metavar="COLUMN", help="the patient's identifier, if its header is not obvious")
    for option, metavar, text in (
        ("--event", "VALUE", "the values that mean the event, if they are not yes or 1"),
        ("--competing", "VALUE", "the values that mean another event, which rules this one out"),
        ("--no-event", "VALUE", "the values that mean no event, or censored"),
        ("--ignore", "COLUMN", "columns to leave out"),
        ("--trust", "COLUMN", "columns that look like the outcome, but are known at the time of prediction"),
        ("--learners", "NAME", "such as logistic, forest, xgboost, cox"),
    ):
        parser.add_argument(option, nargs="+", action="extend", metavar=metavar, help=text)
    parser.add_argument("--seed", type=int, help="the same table and seed give the same model")
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1), help="folds fitted at once")
    parser.add_argument("--package-patient-rows", action="store_true", help="let neighbours or an SVM be packaged")
    add_table_options(parser)


def add_table_options(parser: ArgumentParser) -> None:
    parser.add_argument("--sheet", help="the workbook's sheet, if several hold tables")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , if the table leaves it open")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the site file, if it defines facts of its own")


@contextmanager
def training_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed; run `pip install 'heartcard[train]'`") from None


def catalog_for(arguments: Namespace) -> "Catalog":
    from fhir_mapping.catalog.catalog import default_catalog

    if not arguments.config:
        return default_catalog()
    from fhir_mapping.catalog.site import site_catalog
    from heartcard.settings import Settings
    from heartcard_support.toml import read_toml

    settings = read_toml(arguments.config, Settings)
    return site_catalog(settings, arguments.config.parent, settings.orders)


def run(arguments: Namespace) -> int:
    with training_extra():
        from training.workflows.train import train

    studies = train(
        spec_from(arguments),
        arguments.data,
        arguments.out,
        catalog=catalog_for(arguments),
        overwrite=arguments.replace,
        jobs=max(1, arguments.jobs),
        progress=True,
    )
    for folder, study in studies.items():
        for note in study.metrics.notes:
            print(note, file=sys.stderr)
        print_verdict(f"{study.cohort.endpoint.title} ({study.metrics.selected.learner})", study.metrics.verdict)
        print(f"The package is in {folder}. Read {folder / 'report.html'}.")
    return 0


def print_verdict(title: str, verdict: "ModelVerdict") -> None:
    print(f"{title}: {verdict.headline}.")
    for check in verdict.checks:
        print(f"  {check.level:8}{check.question} {check.finding}")


def spec_from(arguments: Namespace) -> "Spec":
    import msgspec

    from training.spec import Spec, read_spec
    from training.workflows.template import spec_path

    spec = msgspec.to_builtins(read_spec(spec_path(arguments.spec)) if arguments.spec else Spec())
    spec |= _given(arguments, "learners", "seed")
    spec["package_patient_rows"] |= arguments.package_patient_rows
    spec["table"] |= _given(arguments, "sheet", "decimal", "patient")
    for name, headers in _given(arguments, "ignore", "trust").items():
        spec["table"][name] = [*spec["table"][name], *headers]
    if arguments.outcome:
        _keep_only_outcome(spec, arguments.outcome)
    changes = _given(arguments, "time", "event", "competing", "no_event")
    if arguments.horizon:
        changes["horizons"] = arguments.horizon
    spec["endpoints"] = [endpoint | changes for endpoint in spec["endpoints"]]
    try:
        return msgspec.convert(spec, Spec)
    except msgspec.ValidationError as error:
        raise InputError(f"an option is not valid: {error}") from None


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    options = vars(arguments)
    return {name: options[name] for name in names if options[name] is not None}


def _keep_only_outcome(spec: dict[str, Any], outcome: str) -> None:
    named, ignored = [], list(spec["table"]["ignore"])
    for endpoint in spec["endpoints"]:
        if outcome in (endpoint["name"], endpoint["column"]):
            named.append(endpoint)
        else:
            # The spec's other outcomes are still no predictors.
            ignored += [header for header in (endpoint["column"], endpoint["time"]) if header]
    spec["table"]["ignore"] = ignored
    spec["endpoints"] = named or [{"column": outcome}]
