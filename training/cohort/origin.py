"""What a table's patients are, as far as a package has to remember it."""

import hashlib
from typing import NamedTuple

import numpy as np

from training.cohort.sample import Outcome
from training.tables.cells import code_of, is_blank, plain
from training.tables.table import Table

MARKER = "simulated"


class CohortOrigin(NamedTuple):
    simulated: bool = False
    digest: str | None = None
    """Recognises the same rows again, in any file format. It is of the outcome column alone."""


def marker_columns(table: Table) -> list[int]:
    return [at for at, header in enumerate(table.headers) if plain(header) == MARKER]


def origin_of(table: Table, outcome: Outcome) -> CohortOrigin:
    """One marked row is enough, and anything but a plain no is a mark."""
    marks = [text for at in marker_columns(table) for text in table.column(at).texts if not is_blank(text)]
    simulated = any(code_of(text) not in ("no", "n", "false", "0") for text in marks)
    return CohortOrigin(simulated, hashlib.sha256(np.packbits(outcome.cause > 0).tobytes()).hexdigest()[:16])
