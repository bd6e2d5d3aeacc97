"""The papers' studies: a ready spec for each, and the registry template that a site fills in."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity
from fhir_mapping.fact_key import FactKey
from heartcard_support.errors import InputError
from heartcard_support.output import check_destination
from training.spec import Column, Spec, read_spec
from training.tables.columns import spell
from training.tables.headers import header_of

SPECS = Path(__file__).parents[1] / "specs"

_WHEN = {
    "": "At enrolment, or at the index event",
    "baseline": "The latest before the procedure",
    "before": "In place as the event began",
    "event": "Of the event itself",
    "peak": "The highest in the week after the procedure",
    "after": "The latest after the procedure",
    "discharge": "The latest of the stay, after the procedure",
    "stay": "At any time in the stay",
}


def spec_path(name: str | Path) -> Path:
    """A file, or else a shipped spec's name."""
    shipped = {path.stem: path for path in sorted(SPECS.glob("*.toml"))}
    if Path(name).is_file():
        return Path(name)
    if str(name) not in shipped:
        raise InputError(f"{name} is neither a spec file nor a shipped study ({', '.join(shipped)})")
    return shipped[str(name)]


def study_spec(study: str) -> Spec:
    return read_spec(SPECS / f"{study}.toml")


def dictionary(spec: Spec, catalog: Catalog) -> Iterator[tuple[str, str, str, str]]:
    """For each column of the template: its header, meaning, time and values."""
    who = "; ".join(criterion.text for criterion in (*spec.include, *spec.population))
    meaning = "A code for the patient."
    if who:
        meaning += f" Enter only: {who}."
    yield str(spec.table.patient), meaning, "", "any text"
    if spec.table.site:
        yield spec.table.site, "The hospital.", "", "any text"
    if spec.table.date:
        yield spec.table.date, "The date of the index event.", "", "like 2020-12-31"
    for key, column in spec.columns.items():
        name, selector = FactKey.parse(key)
        definition = catalog.definitions[name]
        meaning = f"{definition.label}. {definition.note}".strip()
        yield header_of(key, catalog), meaning, _WHEN[selector], _allowed_values(name, column, catalog)
    for endpoint in {endpoint.column: endpoint for endpoint in reversed(spec.endpoints)}.values():
        values = spell([*endpoint.no_event, *endpoint.event, *endpoint.competing]) or "yes, no"
        yield endpoint.column, f"Outcome: {endpoint.label}. {endpoint.definition or ''}".strip(), "Follow-up", values
        if endpoint.time:
            meaning = f"Days from enrolment to what `{endpoint.column}` records, or else to the last contact."
            yield endpoint.time, meaning, "Follow-up", "a number, zero or more"


def _allowed_values(name: str, column: Column, catalog: Catalog) -> str:
    definition = catalog.definitions[name]
    if isinstance(definition, Quantity):
        values = "a number from {:g} to {:g}".format(*definition.plausible)
        if definition.units and not definition.unit.startswith("{"):
            values += f"; to use another unit ({', '.join(definition.units)}), put it in the header"
    else:
        values = spell(catalog.choices(name))
    if column.only_if:
        decider, answer = column.only_if
        values += f"; only if {decider} is {spell([answer])}"
    return f"{values}; empty if not known"


def write_template(study: str, folder: Path, catalog: Catalog) -> None:
    check_destination(folder, folder=True, otherwise="already holds other files")
    folder.mkdir(parents=True, exist_ok=True)
    columns = list(dictionary(study_spec(study), catalog))
    tables: dict[str, Sequence[Sequence[str]]] = {
        "registry": [[row[0] for row in columns]],
        "dictionary": [("column", "meaning", "when", "values"), *columns],
    }
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(rows)
    (folder / "study.toml").write_bytes((SPECS / f"{study}.toml").read_bytes())
