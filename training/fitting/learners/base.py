"""What a learner is: a class whose constructor fits it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from training.arrays import Floats
from training.cohort.sample import Sample
from training.export.graph import Graph
from training.spec import Spec

Settings = Mapping[str, float]
Tensors = dict[str, tuple[str, int]]
"""By the name of a graph's output, its tensor and number of columns."""


class Learner(ABC):
    label: ClassVar[str]
    search: ClassVar[Mapping[str, tuple[float, ...]]] = {}
    """Each hyperparameter that a spec may set, with the values tried by default. With none, the learner decides."""
    linear: ClassVar[bool] = False
    """Its extremes lie at the ends of each input's range, so a missing input can be given as a range."""
    needs_time: ClassVar[bool] = False
    calibrated: ClassVar[bool] = False
    """Its risks are used as they come."""
    takes_gaps: ClassVar[bool] = False
    marginalises: ClassVar[bool] = False
    """It answers exactly from any subset of its inputs, so it needs none and nothing is imputed for it."""

    @abstractmethod
    def __init__(self, sample: Sample, settings: Settings, seed: int) -> None: ...

    @classmethod
    def narrow(cls, sample: Sample, spec: Spec) -> list[int]:
        """The variables to keep, for a learner with a selection of its own."""
        return list(range(len(sample.variables)))

    @classmethod
    def holds_patient_rows(cls, rows: int) -> bool:
        """Whether the graph of a fit on this many rows contains some of them."""
        return False

    @abstractmethod
    def risks(self, matrix: Floats) -> Floats:
        """[rows, horizons]: every horizon of the outcome, or only the last."""

    @abstractmethod
    def export(self, graph: Graph, inputs: str) -> Tensors: ...

    def probes(self, position: int) -> tuple[float, ...]:
        """One value of a number from each class, for a learner that cuts it into classes."""
        return ()

    def described(self) -> list[list[str]]:
        """The fitted model as a table with a header row, where it is small enough to read."""
        return []
