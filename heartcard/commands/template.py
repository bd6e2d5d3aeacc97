"""Write a study's empty registry, its data dictionary and its spec.

Fill in registry.csv, one row for each patient, and give it to `heartcard train`.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartcard.commands.train import training_extra

STUDIES = ("tavi", "af-ablation", "cardiac-arrest", "heart-failure")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def run(arguments: Namespace) -> int:
    from fhir_mapping.catalog.catalog import default_catalog

    with training_extra():
        from training.workflows.template import write_template

    out = arguments.out
    write_template(arguments.study, out, default_catalog())
    print(f"Fill in {out / 'registry.csv'} as {out / 'dictionary.csv'} describes, and then run:")
    print(f"  heartcard train {out / 'study.toml'} --data {out / 'registry.csv'} --out {out / 'model'}")
    return 0
