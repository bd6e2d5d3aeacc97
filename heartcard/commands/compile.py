"""Compile a published score, written in TOML, into a model package."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartcard.commands.train import training_extra


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("score", type=Path, metavar="SCORE", help="the score's TOML file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the package")
    parser.add_argument("--trees", type=Path, metavar="FILE", help="the trees as JSON, if it is not a points score")
    parser.add_argument("--replace", action="store_true", help="replace a package that is already there")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the site file, if it defines the score's facts")


def run(arguments: Namespace) -> int:
    from fhir_mapping.catalog.site import site_catalog
    from heartcard.settings import Settings
    from heartcard_support.toml import read_toml

    with training_extra():
        from training.export.ensembles import compile_ensemble, read_ensemble
        from training.export.packaging import staged_package
        from training.export.points import compile_score, read_score

    # Not the whole set-up: the site file may already name the package that is being made.
    settings = read_toml(arguments.config, Settings) if arguments.config else Settings()
    catalog = site_catalog(settings, (arguments.config or Path()).parent, settings.orders)
    with staged_package(arguments.out, arguments.replace) as folder:
        if arguments.trees:
            compile_ensemble(read_ensemble(arguments.score), arguments.trees, folder, catalog)
        else:
            compile_score(read_score(arguments.score), folder, catalog)
    print(f"The package is in {arguments.out}.")
    return 0
