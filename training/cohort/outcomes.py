"""An end point's columns as causes and times."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from fhir_mapping.catalog.catalog import YES_OR_NO, Catalog
from fhir_mapping.catalog.schema import Value
from training.arrays import Flags, Floats
from training.cohort.sample import Outcome
from training.errors import SpecError
from training.spec import Column, Endpoint
from training.tables.cells import code_of, is_blank, plain
from training.tables.columns import answer, header_key, read_own_numbers
from training.tables.table import Table, TextColumn

_DAYS_IN = {"days": 1, "weeks": 7, "months": 365 / 12, "years": 365}
_TIME_UNITS = {
    "days": "day days d",
    "weeks": "week weeks wk wks",
    "months": "month months mo mos mth mths mon",
    "years": "year years yr yrs y",
}
_DEAD = {"dead": True, "died": True, "deceased": True, "death": True, "alive": False, "survived": False}
_YES = {"1", "yes", "y", "true"}
_GOOD_NEWS = re.compile(r"^(?!.*\b(no|non|not|status)\b).*\b(surviv|alive|favou?rable|good)")
_UNKNOWN = -1
_EXTRACTED = {"index_time", "follow_up_days"}


def completed(endpoint: Endpoint, table: Table) -> Endpoint:
    """With names for whatever the spec left unnamed."""
    label = endpoint.label or endpoint.name or _label_from(endpoint.column)
    name = endpoint.name or _name_from(label)
    says_dead = _speaks_of_death(table.column(table.find(endpoint.column))) and not endpoint.event
    is_death = says_dead or (_DEAD.get(name, False) and _codes(endpoint.event) <= _YES)
    if is_death and not (endpoint.name or endpoint.label):
        name = label = "death"
    return replace(
        endpoint,
        name=name,
        label=label,
        favourable=endpoint.favourable or (not says_dead and _is_good_news(label, endpoint.event)),
        id=endpoint.id or f"local-{name.replace('_', '-')}",
        title=endpoint.title or f"Local model of {label}",
        horizons=tuple(sorted(set(endpoint.horizons))),
    )


def _label_from(header: str) -> str:
    """Without the key to its codes, as in `died (1=yes)`."""
    return " ".join(re.sub(r"\(.*[=:].*\)", "", header).replace("_", " ").split())


def _name_from(label: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", plain(label)).strip("_") or "outcome"


def _speaks_of_death(column: TextColumn) -> bool:
    """In its cells, or in its header's key to its codes."""
    words = [*column.texts, *header_key(column.header).values()]
    return any(plain(word) in _DEAD for word in words)


def _is_good_news(label: str, event: Sequence[Value]) -> bool:
    """A column called "survival status" does not say which way its 1 points."""
    values = _codes(event)
    if values and all(_DEAD.get(value) is False for value in values):
        return True
    return values <= _YES and bool(_GOOD_NEWS.match(plain(label)))


def read_outcome(table: Table, endpoint: Endpoint, catalog: Catalog) -> tuple[Outcome, Flags]:
    """The outcome of every row, and whether it is recorded."""
    column = table.column(table.find(endpoint.column))
    causes = [cause for cause in endpoint.causes or (endpoint.event, endpoint.competing) if cause]
    counted = _counted_causes(endpoint, causes) if endpoint.event or causes else (1,)
    by_text = _listed_causes(column, causes, endpoint.no_event) if causes else _yes_or_no(column, catalog)
    cause = np.array(by_text)[column.codes]
    if not endpoint.time:
        if set(map(plain, _EXTRACTED)) <= set(map(plain, table.headers)):
            raise SpecError(
                f"in {table.name}, patients were followed for different times, so a yes or a no alone would give "
                "wrong rates; add --time follow_up_days"
            )
        if len(endpoint.horizons) > 1:
            raise SpecError(f"end point {endpoint.name}: several horizons need a `time` column")
        return Outcome(np.maximum(cause, 0), counted, None, endpoint.horizons or (None,)), cause != _UNKNOWN
    if not endpoint.horizons:
        raise SpecError(f"end point {endpoint.name}: a time to event needs a horizon in days (--horizon)")
    days = _days(table.column(table.find(endpoint.time)), endpoint.time_unit)
    return Outcome(np.maximum(cause, 0), counted, days, endpoint.horizons), (cause != _UNKNOWN) & ~np.isnan(days)


def _codes(values: Sequence[Value]) -> set[str]:
    return set(map(code_of, values))


def _counted_causes(endpoint: Endpoint, causes: list[tuple[Value, ...]]) -> tuple[int, ...]:
    event, competing = _codes(endpoint.event), _codes(endpoint.competing)
    if not event or event & competing or (event | competing) & _codes(endpoint.no_event):
        raise SpecError(f"end point {endpoint.name}: give `event`, and let no value mean two things")
    listed = [code for cause in causes for code in _codes(cause)]
    is_mixed = any(codes & event and codes - event for codes in map(_codes, causes))
    if sorted(listed) != sorted(event | competing) or is_mixed:
        raise SpecError(f"end point {endpoint.name}: `causes` must divide the values of `event` and of `competing`")
    return tuple(number for number, cause in enumerate(causes, 1) if _codes(cause) <= event)


def _listed_causes(column: TextColumn, causes: list[tuple[Value, ...]], no_event: Sequence[Value]) -> list[int]:
    numbers = {code: number for number, cause in enumerate([no_event, *causes]) for code in _codes(cause)}
    codes = [code_of(text) for text in column.texts]
    unlisted = [at for at, code in enumerate(codes) if code not in numbers and not is_blank(code)]
    if unlisted and not no_event:
        # One value may go without saying. A second could be a typing error, or another event.
        numbers[codes[max(unlisted, key=column.counts.__getitem__)]] = 0
    for at in unlisted:
        if codes[at] not in numbers:
            raise column.error("list this value under --event, --competing or --no-event", at)
    return [numbers.get(code, _UNKNOWN) for code in codes]


def _yes_or_no(column: TextColumn, catalog: Catalog) -> list[int]:
    key = {code: _DEAD[plain(word)] for code, word in header_key(column.header).items() if plain(word) in _DEAD}
    if set(key) == {"1"}:
        key["0"] = not key["1"]
    causes = []
    for at, text in enumerate(column.texts):
        happened = key.get(code_of(text), _DEAD.get(plain(text), answer(catalog, YES_OR_NO, text, column.header)))
        if happened is None and not is_blank(text):
            raise column.error("this is not a yes or a no; name the values that mean the event with --event", at)
        causes.append(_UNKNOWN if happened is None else int(happened))
    return causes


def _days(column: TextColumn, unit: str | None) -> Floats:
    reading = read_own_numbers(column, Column())
    for at, value in enumerate(reading.values):
        if at in reading.bounds or float(value or 0) < 0:
            raise column.error("a time must be a number, zero or more", at)
    days: Floats = np.array(reading.values, np.float64)[column.codes] * _DAYS_IN[unit or _time_unit(column.header)]
    return np.round(days, 6)


def _time_unit(header: str) -> str:
    spaced = plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))
    # In "5 year follow-up", the year is no unit.
    words = set(re.findall(r"[a-z]+", re.sub(r"\d+[ -]?[a-z]+", "", spaced)))
    for unit, spellings in _TIME_UNITS.items():
        if words.intersection(spellings.split()):
            return unit
    return "days"
