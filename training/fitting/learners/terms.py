"""A linear model's coefficients, as a reader expects them."""

from collections.abc import Mapping, Sequence

import numpy as np

from training.arrays import Floats
from training.cohort.sample import Variable
from training.fitting.features import Design
from training.tables.columns import spell


def ratio_table(variables: Sequence[Variable], design: Design, coefficients: Mapping[str, Floats]) -> list[list[str]]:
    table = [["Input", "For", *coefficients]]
    for at, source in enumerate(design.sources):
        variable = variables[source]
        if variable.choices:
            step, change = 1.0, spell([variable.value(design.levels[at])])
        elif design.logs[at]:
            step, change = np.log(2), "each doubling"
        else:
            step = 10 ** np.round(np.log10(design.scale[at]))
            change = f"each {step:g} {variable.shown_unit}".strip()
        ratios = [np.exp(fit[at] / design.scale[at] * step) for fit in coefficients.values()]
        table.append([variable.label, change, *[f"{ratio:.2f}" for ratio in ratios]])
    return table
