"""Cohorts drawn from the papers' tables, as described in `simulations/`. They check methods, and are no evidence.

Each variable is a standard normal, correlated with those that it `follows`, and then given its own distribution.
"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtr, ndtri  # quicker to import than scipy.stats

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Quantity, Strict, Value
from heartcard_support.toml import read_toml
from training.arrays import Floats
from training.cohort.origin import MARKER
from training.tables.columns import spell
from training.tables.headers import fact_name, header_of
from training.workflows.template import study_spec

SIMULATIONS = Path(__file__).parents[1] / "simulations"


class Drawn(Strict, frozen=True, kw_only=True):
    """A pair is for patients without the event and with it; a single entry is for all."""

    mean: tuple[float, ...] = ()
    sd: tuple[float, ...] = ()
    between: tuple[float, float] | None = None
    """The ends of a beta distribution. Without them it is log-normal, from `above`."""
    above: float = 0
    quartiles: tuple[tuple[float, float, float], ...] = ()
    decimals: int = 0
    percent: tuple[float, ...] = ()
    """Of yes."""
    classes: tuple[Value | tuple[Value, ...], ...] = ()
    """Several values in one class share it equally."""
    counts: tuple[tuple[float, ...], ...] = ()
    """By class; percentages do as well."""
    missing: tuple[float, ...] | None = None
    """Percent, as the paper gives it. Without it, `Simulation.missing` applies."""
    follows: dict[str, float] = {}
    """Weights on earlier variables, or on hidden traits."""
    assumed: bool = False
    """The paper does not give its distribution."""


class Simulation(Strict, frozen=True, kw_only=True):
    source: str
    patients: int
    assumptions: tuple[str, ...]
    traits: tuple[str, ...] = ()
    missing: float
    complete: tuple[str, ...]
    sites: int = 0
    dates: tuple[tuple[float, date], ...] = ()
    """The share of patients seen by each date."""
    variables: dict[str, Drawn]


def read_simulation(study: str) -> Simulation:
    return read_toml(SIMULATIONS / f"{study}.toml", Simulation)


def simulate(study: str, catalog: Catalog, patients: int | None = None, seed: int = 0) -> pd.DataFrame:
    """The study's template, filled in."""
    simulation, spec = read_simulation(study), study_spec(study)
    size, random = patients or simulation.patients, np.random.default_rng(seed)
    outcome = spec.endpoints[0].column
    drawn: dict[str, NDArray[Any]] = {}
    for key, normal in _normals(simulation, size, random):
        variable = simulation.variables[key]
        side = (drawn[outcome] == "yes").astype(int) if outcome in drawn else np.zeros(size, int)
        values = np.empty(size, object)
        # Position -1 is a pair's second entry, and also a single one.
        for at in (0, 1):
            values[side == at] = _values(variable, -at, normal[side == at], catalog.definitions.get(fact_name(key)))
        gaps = variable.missing or (0 if key in (outcome, *simulation.complete) else simulation.missing,)
        values[100 * random.random(size) < np.array(gaps)[-side]] = ""
        drawn[key] = values
    table: dict[str, Any] = {MARKER: "yes", str(spec.table.patient): [f"sim-{n}" for n in range(1, size + 1)]}
    if simulation.sites:
        shares = random.dirichlet(np.full(simulation.sites, 2))
        table["site"] = [f"hospital {n + 1:02}" for n in random.choice(simulation.sites, size, p=shares)]
    if simulation.dates:
        shares, days = np.array([(share, day.toordinal()) for share, day in simulation.dates]).T
        table[str(spec.table.date)] = [date.fromordinal(int(n)) for n in np.interp(random.random(size), shares, days)]
    for key, column in spec.columns.items():
        if column.only_if:
            drawn[key][drawn[column.only_if[0]] != spell(column.only_if[1:])] = ""
        table[header_of(key, catalog)] = drawn[key]
    return pd.DataFrame(table | {outcome: drawn[outcome]})


def _normals(simulation: Simulation, size: int, random: np.random.Generator) -> Iterator[tuple[str, Floats]]:
    names = [*simulation.traits, *simulation.variables]
    noise = random.standard_normal((len(names), size))
    loadings = dict(zip(names, np.eye(len(names)), strict=True))
    for key, variable in simulation.variables.items():
        shared = sum((weight * loadings[other] for other, weight in variable.follows.items()), np.zeros(len(names)))
        loadings[key] = shared + np.sqrt(1 - shared @ shared) * loadings[key]
        yield key, loadings[key] @ noise


def _values(variable: Drawn, side: int, normal: Floats, definition: object) -> list[str]:
    if variable.percent:
        return list(np.where(ndtr(-normal) < variable.percent[side] / 100, "yes", "no"))
    if variable.classes:
        classes = [values if isinstance(values, tuple) else (values,) for values in variable.classes]
        counted = zip(variable.counts[side], classes, strict=True)
        shares = np.array([count / len(values) for count, values in counted for _ in values])
        texts = np.array([spell([value]) for values in classes for value in values])
        return list(texts[np.digitize(ndtr(normal), np.cumsum(shares)[:-1] / shares.sum())])
    if variable.quartiles:
        low, median, high = np.log(variable.quartiles[side])
        numbers = np.exp(median + normal / ndtri(0.75) * np.where(normal < 0, median - low, high - median))
    elif variable.between:
        start, width = variable.between[0], variable.between[1] - variable.between[0]
        mean, sd = (variable.mean[side] - start) / width, variable.sd[side] / width
        total = mean * (1 - mean) / sd**2 - 1
        numbers = start + width * betaincinv(mean * total, (1 - mean) * total, ndtr(normal))
    else:
        mean = variable.mean[side] - variable.above
        variance = np.log1p((variable.sd[side] / mean) ** 2)
        numbers = variable.above + mean * np.exp(np.sqrt(variance) * normal - variance / 2)
    assert isinstance(definition, Quantity)
    return [f"{number:g}" for number in np.clip(np.round(numbers, variable.decimals) + 0.0, *definition.plausible)]


def assumptions(simulation: Simulation) -> Iterator[str]:
    """Everything that does not come from the paper."""
    yield from simulation.assumptions
    yield (
        f"{simulation.missing:g}% of each variable is missing at random, except {', '.join(simulation.complete)} and "
        "those whose gaps the paper gives. A value beyond what its fact allows is moved to that limit."
    )
    for key, variable in simulation.variables.items():
        if parts := list(_assumptions_of(variable)):
            yield f"{key}: {'; '.join(parts)}."


def _assumptions_of(variable: Drawn) -> Iterator[str]:
    if variable.assumed:
        for name in ("mean", "sd", "percent", "classes", "counts"):
            if figures := getattr(variable, name):
                yield f"{name} {msgspec.json.encode(figures).decode()}"
    if variable.between:
        yield "beta distribution from {:g} to {:g}".format(*variable.between)
    elif variable.quartiles:
        yield f"log-normal above {variable.above:g}, in two halves"
    elif variable.mean:
        yield f"log-normal above {variable.above:g}"
    for values in variable.classes:
        if isinstance(values, tuple):
            yield f"{spell(values)} equally often"
    for other, weight in variable.follows.items():
        yield f"follows {other} by {weight:+g}"
