"""Building ONNX graphs.

Graphs are written here from the fitted parameters. The converter libraries compute in float32 and send a missing value
down the wrong branch of a scikit-learn tree; these compute in float64 wherever the native model does.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

INPUTS = "inputs"


class Tree(NamedTuple):
    """Arrays by node. A leaf has -1 as its left child, and its value is added to output column `target`."""

    left: Any
    right: Any
    feature: Any
    threshold: Any
    missing_goes_left: Any
    value: Any
    target: int = 0


def sklearn_tree(estimator: Any, values: ArrayLike, target: int = 0) -> Tree:
    tree = estimator.tree_
    # scikit-learn compares float32 values with a float64 threshold. Rounding it down keeps every comparison.
    threshold = tree.threshold.astype(np.float32)
    threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, np.float32(-np.inf)), threshold)
    return Tree(
        tree.children_left, tree.children_right, tree.feature, threshold, tree.missing_go_to_left, values, target
    )


class Graph:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """Add a node, and return its output's name. An operand is such a name, or a constant."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = f"{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def columns(self, matrix: str, positions: ArrayLike) -> str:
        return self.op("Gather", matrix, np.asarray(positions, np.int64), axis=1)

    def affine(self, matrix: str, weights: ArrayLike, offset: ArrayLike) -> str:
        return self.op("Gemm", matrix, np.asarray(weights, np.float64), np.asarray(offset, np.float64))

    def double(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=TensorProto.DOUBLE)

    def look_up(self, table: ArrayLike, positions: str) -> str:
        return self.op("Gather", np.asarray(table, np.float64), self.op("Cast", positions, to=TensorProto.INT64))

    def nearest(self, distances: str, count: int) -> str:
        """The positions of the smallest in each row."""
        self.op("TopK", distances, np.array([count], np.int64), largest=0)
        self._nodes[-1].output.append(positions := f"positions{len(self._nodes)}")
        return positions

    def trees(
        self,
        matrix: str,
        trees: Iterable[Tree],
        targets: int = 1,
        goes_left: str = "BRANCH_LEQ",
        in_float64: bool = False,
    ) -> str:
        """The sum of the trees' leaves, [rows, targets].

        Values meet thresholds as the native model's do: in float32, 3.7 is at 3.700000047683716; in float64, below it.
        """
        fields: dict[str, Any] = defaultdict(list)
        for number, tree in enumerate(trees):
            is_leaf = np.asarray(tree.left) < 0
            leaves = np.flatnonzero(is_leaf)
            for name, values in {
                "nodes_treeids": np.full(len(is_leaf), number),
                "nodes_nodeids": np.arange(len(is_leaf)),
                "nodes_modes": np.where(is_leaf, "LEAF", goes_left),
                "nodes_featureids": np.where(is_leaf, 0, tree.feature),
                "nodes_values": np.where(is_leaf, 0.0, tree.threshold),
                "nodes_truenodeids": np.where(is_leaf, 0, tree.left),
                "nodes_falsenodeids": np.where(is_leaf, 0, tree.right),
                "nodes_missing_value_tracks_true": np.asarray(tree.missing_goes_left, int),
                "target_treeids": np.full(len(leaves), number),
                "target_nodeids": leaves,
                "target_ids": np.full(len(leaves), tree.target),
                "target_weights": np.asarray(tree.value, float)[leaves],
            }.items():
                fields[name] += values.tolist()
        if in_float64:
            for name in ("nodes_values", "target_weights"):
                fields[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(fields.pop(name), np.float64))
        else:
            matrix = self.op("Cast", matrix, to=TensorProto.FLOAT)
        return self.double(self.op("TreeEnsembleRegressor", matrix, domain="ai.onnx.ml", n_targets=targets, **fields))

    def serialize(self, width: int, outputs: Mapping[str, tuple[str, int]]) -> bytes:
        """`outputs` holds, by public name, the tensor and its number of columns."""
        renames = [helper.make_node("Identity", [tensor], [name]) for name, (tensor, _) in outputs.items()]
        graph = helper.make_graph(
            [*self._nodes, *renames],
            "heartcard",
            [helper.make_tensor_value_info(INPUTS, TensorProto.DOUBLE, ["patients", width])],
            [
                helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["patients", columns])
                for name, (_, columns) in outputs.items()
            ],
            self._constants,
        )
        # onnx's default opset is newer than onnxruntime loads.
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())

    def _constant(self, values: ArrayLike) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name
