"""Inputs that apply to some patients only, as the time to shock does to a shockable rhythm."""

from typing import TYPE_CHECKING

import numpy as np

from training.arrays import Floats
from training.cohort.sample import Sample

if TYPE_CHECKING:  # `validate` builds no graph, and onnx is slow to import.
    from training.export.graph import Graph


class Applicable:
    """An input that is known not to apply is held at its typical value, so it cannot matter and is not missing."""

    def __init__(self, sample: Sample) -> None:
        keys = [variable.key for variable in sample.variables]
        self._typical = sample.typical
        self._deciders, self._needed = np.arange(len(keys)), np.full(len(keys), np.nan)
        for at, variable in enumerate(sample.variables):
            if (condition := variable.spec.only_if) and condition[0] in keys:
                self._deciders[at] = keys.index(condition[0])
                choices = sample.variables[self._deciders[at]].choices
                self._needed[at] = choices.index(condition[1]) if condition[1] in choices else -1

    def __bool__(self) -> bool:
        return not np.isnan(self._needed).all()

    def __call__(self, matrix: Floats) -> Floats:
        # No comparison with NaN holds, so an unknown decider changes nothing.
        return np.where(np.abs(matrix[:, self._deciders] - self._needed) > 0, self._typical, matrix) if self else matrix

    def export(self, graph: "Graph", inputs: str) -> str:
        if not self:
            return inputs
        distance = graph.op("Abs", graph.op("Sub", graph.columns(inputs, self._deciders), self._needed))
        return graph.op("Where", graph.op("Greater", distance, 0.0), self._typical, inputs)
