"""Writing rows as CSV or Parquet, a batch at a time."""

import csv
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity, Value
from heartcard_support.errors import InputError
from heartcard_support.output import check_destination
from training.tables.cells import as_text
from training.tables.headers import fact_name, header_of

Row = dict[str, Value | None]
Columns = Mapping[str, type]

_ROWS_PER_GROUP = 20_000


def fact_column(catalog: Catalog, key: str) -> tuple[str, type]:
    """The header by which `train` and `predict` know a fact, and its type."""
    name = fact_name(key)
    kind = float if isinstance(catalog.definitions[name], Quantity) else type(catalog.choices(name)[0])
    return header_of(key, catalog), kind


def check_output(path: Path, columns: Columns, replace: bool) -> None:
    """Unless told to, only an empty file or an earlier table of the same kind is replaced."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"{path}: give --out a name that ends in .csv or .parquet")
    if suffix == ".parquet" and not find_spec("pyarrow"):
        raise InputError("Parquet needs pyarrow; run `pip install 'heartcard[cluster]'`, or write a .csv")
    check_destination(
        path,
        may_replace=lambda earlier: replace or _headers(earlier) == list(columns),
        otherwise="exists and has other columns",
        has_replace_option=True,
    )


def _headers(path: Path) -> list[str]:
    try:
        if path.suffix.lower() == ".parquet":
            from pyarrow import parquet

            return list(parquet.read_schema(path).names)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return next(csv.reader(file), [])
    except (ValueError, csv.Error):
        return []


def write_table(path: Path, columns: Columns, batches: Iterable[list[Row]]) -> None:
    path.touch(0o600)
    if path.suffix.lower() == ".parquet":
        _write_parquet(path, columns, batches)
    else:
        _write_csv(path, columns, batches)


def _cell(value: Value | None) -> Value | None:
    if type(value) is str:
        return as_text(value)
    if type(value) is bool:
        return "yes" if value else "no"
    return value


def _write_csv(path: Path, columns: Columns, batches: Iterable[list[Row]]) -> None:
    places = {name: at for at, name in enumerate(columns)}
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        for row in (row for rows in batches for row in rows):
            cells: list[Value | None] = [None] * len(places)
            for name, value in row.items():
                cells[places[name]] = _cell(value)
            writer.writerow(cells)


def _write_parquet(path: Path, columns: Columns, batches: Iterable[list[Row]]) -> None:
    import pyarrow
    from pyarrow import parquet

    types = {str: pyarrow.string(), float: pyarrow.float64(), int: pyarrow.int64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema({name: types[kind] for name, kind in columns.items()})
    waiting: list[Row] = []
    with parquet.ParquetWriter(path, schema) as writer:
        for rows in batches:
            waiting += rows
            if len(waiting) >= _ROWS_PER_GROUP:
                writer.write_table(pyarrow.Table.from_pylist(waiting, schema))
                waiting = []
        writer.write_table(pyarrow.Table.from_pylist(waiting, schema))
