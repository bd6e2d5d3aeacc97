"""A discrete Bayesian network, which answers exactly from any subset of its inputs."""

from itertools import pairwise, product
from math import prod
from string import ascii_lowercase
from typing import Any, ClassVar

import numpy as np
import opt_einsum
from sklearn.linear_model import LogisticRegression

from training.arrays import Floats, Integers
from training.cohort.sample import Sample, Variable
from training.export.graph import Graph
from training.fitting.learners.base import Learner, Settings, Tensors
from training.fitting.learners.structure import MISSING, Edge, count, learn_parents
from training.spec import EVERY_COLUMN, OUTCOME
from training.tables.columns import spell

_PATIENT, _LETTERS = ascii_lowercase[0], ascii_lowercase[1:]
_MOST_CELLS = 200_000
_ROWS_AT_ONCE = 1024


class Classes:
    """One variable's discretisation. A number is cut at the spec's `bands`, or else into thirds."""

    def __init__(self, variable: Variable, values: Floats) -> None:
        self.probes: tuple[float, ...] = ()
        if variable.choices:
            self._group_choices(variable)
        else:
            self._cut_at(sorted(set(variable.spec.bands)) or _thirds(values))

    def _group_choices(self, variable: Variable) -> None:
        merged = tuple(choice for choice in variable.choices if choice in variable.spec.together)
        groups = [merged if choice in merged else (choice,) for choice in variable.choices]
        distinct = list(dict.fromkeys(groups))
        self.names = [spell(group).replace(", ", " or ").replace("_", " ") for group in distinct]
        self._edges = np.arange(1.0, len(groups))
        self._members = np.eye(len(distinct))[[distinct.index(group) for group in groups]]

    def _cut_at(self, edges: list[float]) -> None:
        between = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
        self.names = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"]
        self._edges = np.array(edges, np.float64)
        self._members = np.eye(len(edges) + 1)
        self.probes = (edges[0] - (abs(edges[0]) / 10 or 1), *edges)

    def evidence(self, values: Floats) -> Floats:
        """[rows, classes]: 1 for each class that the value allows, which is all of them if it is missing."""
        return np.where(np.isnan(values)[:, None], 1, self._members[np.digitize(values, self._edges)])

    def states(self, values: Floats) -> Integers:
        return np.where(np.isnan(values), MISSING, self.evidence(values).argmax(axis=1))

    def export(self, graph: Graph, column: str) -> str:
        # Each edge that a value reaches moves its 1 from one class to the next. NaN reaches none.
        reached = graph.double(graph.op("GreaterOrEqual", column, self._edges))
        known = graph.affine(reached, np.diff(self._members, axis=0), self._members[0])
        return graph.op("Where", graph.op("IsNaN", column), 1.0, known)


def _thirds(values: Floats) -> list[float]:
    """The edges between thirds, to three digits. There is always at least one."""
    known = values[~np.isnan(values)]
    if not len(known):
        return [0.0]
    edges = {float(f"{edge:.3g}") for edge in np.quantile(known, [1 / 3, 2 / 3])}
    return sorted(edge for edge in edges if edge > known.min()) or [float(known.max())]


class Network(Learner):
    """Nodes are numbered as the sample's variables, with the outcome last. A table's last axis is its own node."""

    label = "Bayesian network"
    search: ClassVar = {"prior_weight": (20,)}
    calibrated = True
    takes_gaps = True
    marginalises = True

    def __init__(self, sample: Sample, settings: Settings, seed: int) -> None:
        if len(sample.variables) >= len(_LETTERS):
            raise ValueError(f"a network takes at most {len(_LETTERS) - 1} inputs; shortlist or select fewer")
        status = sample.outcome.status
        self.variables = sample.variables
        self.classes = [Classes(*pair) for pair in zip(sample.variables, sample.matrix.T, strict=True)]
        self._sizes = [*[len(classes.names) for classes in self.classes], 2]
        columns = [classes.states(values) for classes, values in zip(self.classes, sample.matrix.T, strict=True)]
        states = np.column_stack([*columns, np.where(status.known, status.event, MISSING)])
        self.required, forbidden = self._expert_edges()
        if prod(self._sizes[parent] for parent, child in self.required if child == len(columns)) > _MOST_CELLS:
            raise ValueError(f"the outcome's table would have over {_MOST_CELLS:,} rows; let fewer columns lead to it")
        self.parents = learn_parents(states, self._sizes, self.required, forbidden)
        self.counts = [count(states, self._sizes, [node]) for node in range(len(self._sizes))]
        self.tables = [self._input_table(states, node) for node in range(len(columns))]
        outcomes = count(states, self._sizes, [*self.parents[-1], len(columns)], status.weight)
        self.tables.append(_shrunk(outcomes, self._main_effects(sample), settings["prior_weight"]))
        self._plan_inference()

    def _input_table(self, states: Integers, node: int) -> Floats:
        """Its chances given its parents, drawn towards its chances among all patients."""
        seen = self.counts[node] + 0.5
        return _shrunk(count(states, self._sizes, [*self.parents[node], node]), seen / seen.sum(), len(seen))

    def _plan_inference(self) -> None:
        """The order in which to multiply the tables by the evidence and sum the inputs out."""
        outcome = len(self.variables)
        families = ["".join(_LETTERS[at] for at in (*parents, node)) for node, parents in enumerate(self.parents)]
        observed = [_PATIENT + letter for letter in _LETTERS[:outcome]]
        self._equation = f"{','.join(families + observed)}->{_PATIENT}{_LETTERS[outcome]}"
        shapes = [table.shape for table in self.tables] + [(32, size) for size in self._sizes[:-1]]
        self._path, plan = opt_einsum.contract_path(self._equation, *shapes, shapes=True, optimize="greedy")
        self._steps = [(step[0], step[2]) for step in plan.contraction_list]

    def _expert_edges(self) -> tuple[set[Edge], set[Edge]]:
        """Required and forbidden. An edge to a column that was left out of the study is dropped with it."""
        nodes = {variable.key: at for at, variable in enumerate(self.variables)}
        outcome = nodes[OUTCOME] = len(self.variables)
        required, forbidden = set(), set()
        for at, variable in enumerate(self.variables):
            required |= {(at, nodes[key]) for key in variable.spec.leads_to if key in nodes}
            barred = nodes if EVERY_COLUMN in variable.spec.not_from else variable.spec.not_from
            # The outcome comes later than every input.
            forbidden |= {(outcome, at), *[(nodes[key], at) for key in barred if key in nodes]}
        return required, forbidden - required

    def _main_effects(self, sample: Sample) -> Floats:
        """The outcome's table by a ridge logistic regression on its parents' classes. Most rows of the table have no
        patient, and this is what fills them."""
        status, parents = sample.outcome.status, self.parents[-1]
        if not parents:
            return np.array([1 - status.rate, status.rate])
        shares = [self.classes[at].evidence(sample.matrix[:, at]) * (self.counts[at] + 0.5) for at in parents]
        terms = np.hstack([share / share.sum(axis=1, keepdims=True) for share in shares])
        fit = LogisticRegression(C=0.3).fit(terms, status.event, status.weight)
        sizes = [self._sizes[at] for at in parents]
        cells = np.array(list(product(*map(range, sizes))))
        table: Floats = fit.predict_proba(np.hstack([np.eye(size)[cells[:, at]] for at, size in enumerate(sizes)]))
        return table.reshape(*sizes, 2)

    def probes(self, position: int) -> tuple[float, ...]:
        return self.classes[position].probes

    def risks(self, matrix: Floats) -> Floats:
        parts = []
        for rows in np.split(matrix, range(_ROWS_AT_ONCE, len(matrix), _ROWS_AT_ONCE)):
            evidence = [classes.evidence(values) for classes, values in zip(self.classes, rows.T, strict=True)]
            parts.append(opt_einsum.contract(self._equation, *self.tables, *evidence, optimize=self._path))
        joint: Floats = np.vstack(parts)
        risks: Floats = joint[:, 1:] / joint.sum(axis=1, keepdims=True)
        return risks

    def export(self, graph: Graph, inputs: str) -> Tensors:
        """Two tensors at a time: one large Einsum is far slower."""
        evidence = [classes.export(graph, graph.columns(inputs, [at])) for at, classes in enumerate(self.classes)]
        operands: list[Any] = [*self.tables, *evidence]
        for positions, equation in self._steps:
            operands.append(graph.op("Einsum", *[operands.pop(at) for at in positions], equation=equation))
        total = graph.op("ReduceSum", operands[0], np.array([1], np.int64))
        return {"risks": (graph.op("Div", graph.columns(operands[0], [1]), total), 1)}


def _shrunk(counts: Floats, prior: Floats, weight: float) -> Floats:
    """The posterior mean, under a Dirichlet prior worth `weight` patients in each row."""
    if weight <= 0:
        raise ValueError("prior_weight must be above 0")
    table: Floats = (counts + weight * prior) / (counts.sum(axis=-1, keepdims=True) + weight)
    return table
