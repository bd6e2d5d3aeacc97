"""What became of the patients on record, from a table such as `heartcard extract` writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fhir_mapping.catalog.catalog import YES_OR_NO, Catalog
from heartcard.bulk.extract import END
from heartcard.bulk.follow_up import DEATH
from training.arrays import Integers
from training.errors import TableError
from training.tables.cells import code_of, is_blank, plain
from training.tables.dates import read_dates
from training.tables.table import Table, TextColumn

NONE, EVENT, COMPETING = 0, 1, 2
_BLANK = -1

_DIED = ("died", "dead", "deceased", "death")


class Ending(NamedTuple):
    cause: int
    day: int | None
    """The ordinal of the day of the event, or of the last on which the patient was known to be free of it."""

    def had_outcome_before(self, day: int) -> bool:
        return self.cause != NONE and self.day is not None and self.day < day


class Outcomes:
    def __init__(self, tables: Sequence[Table], columns: Mapping[str, str], catalog: Catalog) -> None:
        """`columns` names the column of any outcome that is not called as its model calls it."""
        self._tables, self._columns, self._catalog = tables, columns, catalog
        for table in tables:
            table.find("patient")
        for header in columns.values():
            if not any(_has(table, header) for table in tables):
                raise TableError(f"--outcome: no table of outcomes has a column {header!r}")

    def of(self, outcome: str, timed: bool) -> dict[str, Ending] | None:
        """By patient. None if no table has this outcome."""
        for header in [self._columns[outcome]] if outcome in self._columns else [outcome, f"later_{outcome}"]:
            for table in self._tables:
                if _has(table, header):
                    return dict(self._endings(table, header, outcome == DEATH, timed))
        return None

    def _endings(self, table: Table, header: str, is_death: bool, timed: bool) -> Iterator[tuple[str, Ending]]:
        causes = self._causes(table.column(table.find(header)), is_death)
        if not is_death and _has(table, DEATH):
            died = self._causes(table.column(table.find(DEATH)), is_death=True) == EVENT
            causes[died & (causes == NONE)] = COMPETING
        known = causes != _BLANK
        table = replace(table, cells=table.cells[known], row_numbers=table.row_numbers[known])
        patients = table.column(table.find("patient"))
        if repeated := np.flatnonzero(patients.counts > 1).tolist():
            raise patients.error("this patient has several rows; keep one", repeated[0])
        if timed and not _has(table, END):
            raise TableError(f"{table.name} has no column {END!r}: the date of the event, or of the last contact")
        days = read_dates(table.column(table.find(END))).tolist() if timed and known.any() else [None] * known.sum()
        for code, cause, day in zip(patients.codes, causes[known].tolist(), days, strict=True):
            # The mark that keeps a cell from being a formula is no part of an id.
            yield patients.texts[code].removeprefix("'").removeprefix("Patient/"), Ending(cause, day)

    def _causes(self, column: TextColumn, is_death: bool) -> Integers:
        causes = []
        for at, text in enumerate(column.texts):
            answer = False if plain(text) == "alive" else self._catalog.answer(YES_OR_NO, code_of(text))
            if plain(text) in _DIED:
                causes.append(EVENT if is_death else COMPETING)
            elif answer is None and not is_blank(text):
                raise column.error("this is not yes, no or died", at)
            else:
                causes.append(_BLANK if answer is None else int(answer))
        return np.array(causes)[column.codes]


def _has(table: Table, header: str) -> bool:
    return plain(header) in map(plain, table.headers)
