"""Judge model packages on a site's own table, and compare them.

Columns are named as for `predict`. With a site column, the report has a funnel plot of observed against expected.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from heartcard.commands.train import add_table_options, catalog_for, print_verdict, spec_from, training_extra

if TYPE_CHECKING:
    from training.spec import Spec
    from training.workflows.validate import Findings


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="shipped models' ids, or packages' folders")
    add_cohort_options(parser)


def add_cohort_options(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="TABLE", help="a CSV, TSV, xlsx or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--spec", type=Path, help="a training spec, or a study's name, that describes the table")
    parser.add_argument("--outcome", metavar="COLUMN", help="the column that says who had the model's outcome")
    parser.add_argument("--time", metavar="COLUMN", help="the time to the event or to the end of follow-up")
    parser.add_argument("--horizon", type=int, nargs=1, metavar="DAYS", help="the time at which to judge the outcome")
    for option in ("--event", "--competing", "--no-event"):
        parser.add_argument(option, nargs="+", action="extend", metavar="VALUE", help="as for `train`")
    for role in ("patient", "site"):
        parser.add_argument(f"--{role}", metavar="COLUMN", help=f"the {role}'s column, if its header is not obvious")
    parser.add_argument("--new-patients", action="store_true", help="your own package was fitted on none of them")
    add_table_options(parser)
    parser.set_defaults(learners=None, seed=None, ignore=None, trust=None, package_patient_rows=False)


def cohort_spec(arguments: Namespace) -> "Spec":
    from msgspec.structs import replace

    spec = spec_from(arguments)
    return spec if arguments.site is None else replace(spec, table=replace(spec.table, site=arguments.site))


def show(findings: "Findings", out: Path) -> None:
    for package in findings.packages:
        print_verdict(package.title, package.verdict)
    print(f"Read {out / 'report.html'}.")


def run(arguments: Namespace) -> int:
    with training_extra():
        from models_onnx.package import load_package
        from training.workflows.validate import validate

    catalog = catalog_for(arguments)
    models = [load_package(name, catalog) for name in dict.fromkeys(arguments.models)]
    findings = validate(models, cohort_spec(arguments), arguments.data, arguments.out, catalog, arguments.new_patients)
    show(findings, arguments.out)
    return 0
