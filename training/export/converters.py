"""Fitted scikit-learn and XGBoost estimators as parts of a graph, by skl2onnx and onnxmltools."""

from typing import Any

import onnxmltools
import skl2onnx
from onnx import ModelProto
from onnxmltools.convert.common import data_types as onnxmltools_types
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType
from sklearn.base import is_classifier
from xgboost import XGBClassifier

from training.export.graph import INPUTS, OPSETS, Graph


def event_probability(graph: Graph, classifier: Any, columns: str) -> str:
    """[rows, 1], in float64 throughout."""
    return graph.columns(graph.include(_convert(classifier, DoubleTensorType), columns, "probabilities"), [1])


def event_frequency(graph: Graph, tree_or_forest: Any, inputs: str) -> str:
    """[rows, 1]. The inputs must have no gaps: skl2onnx does not send them the way that scikit-learn does."""
    # scikit-learn rounds the inputs to float32. They are then widened again, so that onnxruntime adds the leaves up in
    # float64: in float32, a forest of 1,000 trees is out by 1e-5.
    rounded = graph.double(graph.single(inputs))
    frequencies = graph.include(_convert(tree_or_forest, FloatTensorType), rounded, "probabilities")
    return graph.double(graph.columns(frequencies, [1]))


def sum_of_leaves(graph: Graph, boosted: XGBClassifier, inputs: str) -> str:
    """[rows, 1]: what the trees add to the log odds of the base score."""
    # Converted as a regressor from 0. For a classifier whose first tree is a bare leaf, onnxmltools takes the base
    # score for log odds; and onnxruntime's float32 sigmoid is too coarse near 0 to be calibrated afterwards.
    booster = boosted.get_booster().copy()
    booster.set_param({"objective": "reg:squarederror", "base_score": 0})
    takes = [(INPUTS, onnxmltools_types.FloatTensorType([None, boosted.n_features_in_]))]
    converted = onnxmltools.convert_xgboost(booster, initial_types=takes)
    return graph.double(graph.include(converted, graph.single(inputs), "variable"))


def tree_prediction(graph: Graph, tree: Any, rounded_inputs: str) -> str:
    """[rows, 1] in float32, as the inputs are: a regression tree's value, or a classification tree's class."""
    converted = _convert(tree, FloatTensorType)
    if not is_classifier(tree):
        return graph.include(converted, rounded_inputs, "variable")
    return graph.single(graph.op("Unsqueeze", graph.include(converted, rounded_inputs, "label"), [1]))


def _convert(estimator: Any, tensor_type: Any) -> ModelProto:
    converted: ModelProto = skl2onnx.convert_sklearn(
        estimator,
        initial_types=[(INPUTS, tensor_type([None, estimator.n_features_in_]))],
        target_opset=OPSETS,
        options={"zipmap": False} if is_classifier(estimator) else None,
    )
    return converted
