"""A network's edges: those that an expert requires, and pgmpy's hill climb for the rest."""

from collections.abc import Sequence
from math import log, prod

import numpy as np
import pandas as pd
from scipy.special import xlogy

from training.arrays import Floats, Integers

Edge = tuple[int, int]

MISSING = -1


def count(states: Integers, sizes: Sequence[int], nodes: Sequence[int], weights: Floats | None = None) -> Floats:
    """The joint counts of some nodes, among the rows that have them all."""
    chosen, shape = states[:, nodes], [sizes[node] for node in nodes]
    whole = (chosen != MISSING).all(axis=1)
    cells = np.ravel_multi_index(tuple(chosen[whole].T), shape)
    return np.bincount(cells, None if weights is None else weights[whole], prod(shape)).reshape(shape).astype(float)


def gain_in_bic(states: Integers, sizes: Sequence[int], node: int, parents: Sequence[int]) -> float:
    """Over having no parents. Both are judged on the same rows, so gaps favour neither; pgmpy's BIC needs none."""
    counts = count(states, sizes, [*parents, node]).reshape(-1, sizes[node])
    cells, rows, columns, total = (xlogy(n, n).sum() for n in (counts, counts.sum(1), counts.sum(0), counts.sum()))
    return float(cells - rows - columns + total - log(len(states)) / 2 * (len(counts) - 1) * (sizes[node] - 1))


def learn_parents(states: Integers, sizes: Sequence[int], required: set[Edge], forbidden: set[Edge]) -> list[list[int]]:
    # It takes seconds to import, which no other learner should pay.
    from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch
    from pgmpy.structure_score import BaseStructureScore

    class GainInBic(BaseStructureScore):  # type: ignore[misc]
        def _local_score(self, variable: int, parents: tuple[int, ...]) -> float:
            # Rounded, so that two directions that fit alike tie on every machine.
            return round(gain_in_bic(states, sizes, variable, parents), 6)

    # The score holds the data. pgmpy needs only the nodes, and numbers, unlike names, hash alike in every run.
    nodes = pd.DataFrame(np.zeros((2, len(sizes)), int))
    knowledge = ExpertKnowledge(required_edges=required, forbidden_edges=forbidden)
    search = HillClimbSearch(GainInBic(nodes), expert_knowledge=knowledge, return_type="dag", show_progress=False)
    graph = search.fit(nodes).causal_graph_
    return [sorted(map(int, graph.get_parents(node))) for node in range(len(sizes))]
