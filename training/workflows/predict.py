"""`heartcard predict`: a table scored by the serving runtime."""

import csv
from collections.abc import Iterator, Mapping
from itertools import repeat
from pathlib import Path

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity, Value
from fhir_mapping.fact import NOT_RECORDED, Fact, Missing
from heartcard_support.errors import InputError
from heartcard_support.output import whole_file
from models_onnx.estimate import Estimate, Reason, no_comment
from models_onnx.manifest import Manifest
from models_onnx.runtime import Model
from training.errors import TableError
from training.spec import Column
from training.tables import columns
from training.tables.cells import as_text, plain
from training.tables.headers import fact_name, find_input
from training.tables.table import Table, TextColumn

_IMPLAUSIBLE = Fact(reason=Missing.IMPLAUSIBLE)


def estimate_table(
    model: Model, table: Table, catalog: Catalog, mapped: Mapping[str, Column]
) -> tuple[Iterator[Estimate], list[str]]:
    """An estimate for each row, and the inputs that the table has no column for."""
    manifest = model.manifest
    # What the model expects of a table's own column: nothing listed means a number.
    expected: dict[str, tuple[Value, ...]] = {each.fact: each.allowed for each in manifest.population}
    expected |= {given.fact: given.choices for given in manifest.inputs}
    facts: dict[str, list[Fact]] = {}
    columns_used: dict[int, str] = {}
    for key, choices in expected.items():
        spec = mapped.get(key, Column())
        headers = [spec.header] if isinstance(spec.header, str) else spec.header or ()
        found: list[int | None] = [*map(table.find, headers)] if headers else [find_input(table, key, catalog)]
        # A fact's bare name will do for a model that uses it once. It cannot stand for two times.
        is_guessed = not headers and any(given.fact == key for given in manifest.inputs)
        if is_guessed and found[0] is not None and (other := columns_used.setdefault(found[0], key)) != key:
            raise TableError(f"{table.name}: {manifest.id} uses both {other} and {key}; name a column for each")
        read = [_facts(table.column(at), key, choices, spec, catalog) for at in found if at is not None]
        if read:
            facts[key] = read[0] if len(read) == 1 else list(map(_any_yes, *read))
    absent = [given.fact for given in manifest.inputs if given.fact not in facts]
    needed = [given.fact for given in manifest.inputs if given.required or manifest.missing == "decline"]
    if lacking := absent if len(absent) == len(manifest.inputs) else [key for key in needed if key in absent]:
        raise TableError(f"{table.name} has no column for {', '.join(map(repr, lacking))}, which {manifest.id} needs")
    population = [criterion for criterion in manifest.population if criterion.fact in facts]
    keys = [*facts, *absent]
    rows = zip(*facts.values(), *[repeat(NOT_RECORDED)] * len(absent), strict=False)
    estimates = model.estimate_all((dict(zip(keys, row, strict=True)) for row in rows), population=population)
    # An impossible value is an error in the row, which a range would hide.
    faults = {at: key for key, column in facts.items() for at, fact in enumerate(column) if fact is _IMPLAUSIBLE}
    return (
        no_comment(manifest, Reason(code="out-of-range", fact=faults[at])) if at in faults else estimate
        for at, estimate in enumerate(estimates)
    ), absent


def _any_yes(*facts: Fact) -> Fact:
    return min(facts, key=lambda fact: {True: 0, None: 1}.get(fact.value, 2))  # type: ignore[arg-type]


def _facts(column: TextColumn, key: str, choices: tuple[Value, ...], spec: Column, catalog: Catalog) -> list[Fact]:
    definition = catalog.definitions.get(fact_name(key))
    if definition:
        reading = columns.read_fact(column, key, spec, catalog)
    elif choices and isinstance(choices[0], bool | str):
        reading = columns.read_own_choices(column, spec, catalog, yes_or_no=isinstance(choices[0], bool))
    else:
        reading = columns.read_own_numbers(column, spec)
    if not spec.missing:
        columns.drop_not_applicable(reading)
    if column.counts[reading.implausible].sum() > len(column.codes) / 2:
        raise columns.implausible_error(reading, key, catalog)
    facts = [NOT_RECORDED if value is None else Fact(value, reading.unit) for value in reading.values]
    for code, side in reading.bounds.items():
        if isinstance(definition, Quantity):
            limit, (low, high) = float(reading.values[code] or 0), definition.plausible
            bounds = (low, max(low, limit * (1 - 1e-8))) if side == "<" else (limit, max(limit, high))
            facts[code] = Fact(reason=Missing.BOUND_ONLY, bounds=bounds)
    for code in set(reading.implausible) - reading.bounds.keys():
        facts[code] = _IMPLAUSIBLE
    return [facts[code] for code in column.codes.tolist()]


def added_headers(manifest: Manifest) -> list[str]:
    risks = [f"risk_{each.outcome}" + f"_{each.horizon_days}" * bool(each.horizon_days) for each in manifest.outputs]
    spans = [name + end for name in risks for end in ("", "_low", "_high")]
    return ["status", "reason", "points", "group", *spans, "points_low", "points_high", "evidence", "facts_at_issue"]


def _cells(estimate: Estimate, outputs: int) -> list[object]:
    reasons = estimate.reasons
    at_least = "at-least" if estimate.risks and estimate.risks[0].at_least else None
    risks = [figure for risk in estimate.risks for figure in (risk.risk, risk.low, risk.high)]
    at_issue = [reason.fact for reason in reasons if reason.fact] if reasons else estimate.missing
    return [
        estimate.status,
        reasons[0].code if reasons else at_least,
        estimate.points,
        estimate.group or " to ".join(estimate.groups),
        *(risks or [None] * 3 * outputs),
        estimate.points_low,
        estimate.points_high,
        estimate.evidence,
        as_text("; ".join(at_issue)) if at_issue else None,
    ]


def write_predictions(path: Path, table: Table, manifest: Manifest, estimates: Iterator[Estimate]) -> int:
    """The input's rows with the estimates beside them, whole or not at all. Returns how many were answered."""
    added = added_headers(manifest)
    # A registry's own `status` or `group` is kept, under a name that cannot be taken for ours.
    headers = [f"input_{header}" if plain(header) in map(plain, added) else header for header in table.headers]
    escaped = {cell: as_text(cell) for cell in set(table.cells.ravel())}
    answered = 0
    with whole_file(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, [*headers, *added]))
        for row, estimate in zip(table.cells, estimates, strict=True):
            answered += estimate.status == "answered"
            writer.writerow([*map(escaped.get, row.tolist()), *_cells(estimate, len(manifest.outputs))])
    return answered


def check_output(path: Path, table: Path) -> None:
    """Only an empty file or earlier predictions may be replaced."""
    if path.exists() and path.samefile(table):
        raise InputError(f"{path} is the input; name another file for --out")
    if path.exists() and (not path.is_file() or path.stat().st_size):
        with path.open("rb") as file:
            if not file.readline(1_000_000).rstrip().endswith(b",facts_at_issue"):
                raise InputError(f"{path} exists and does not hold earlier predictions; name another file for --out")
    if path.suffix.casefold() in (".xlsx", ".parquet", ".tsv"):
        raise InputError(f"{path}: predictions are written as CSV; give --out a name that ends in .csv")
