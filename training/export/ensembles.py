"""Published tree ensembles: described in TOML, with the trees in a JSON file of their own, and compiled to ONNX."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from onnx import numpy_helper

from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Strict
from heartcard_support.toml import read_toml
from models_onnx.manifest import Input
from models_onnx.package import load_package
from training.arrays import Floats
from training.errors import SpecError
from training.export.graph import INPUTS, Graph
from training.export.packaging import write_package
from training.export.published import both_sides_of_edges, published_manifest


class TreeSplit(Strict, frozen=True, kw_only=True):
    input: str
    threshold: float
    at_or_above: "TreeSplit | float"
    below: "TreeSplit | float"


class WeightedTree(Strict, frozen=True, kw_only=True):
    weight: float
    tree: TreeSplit | float


class Trees(msgspec.Struct, frozen=True, kw_only=True):
    """The score is the weighted sum of the trees' leaves, over the divisor."""

    divisor: float
    trees: tuple[WeightedTree, ...]

    def splits(self) -> Iterator[TreeSplit]:
        waiting = [weighted.tree for weighted in self.trees]
        while waiting:
            node = waiting.pop()
            if isinstance(node, TreeSplit):
                yield node
                waiting += [node.below, node.at_or_above]

    def score(self, values: dict[str, float]) -> float:
        total = 0.0
        for weighted in self.trees:
            node = weighted.tree
            while isinstance(node, TreeSplit):
                node = node.at_or_above if values[node.input] >= node.threshold else node.below
            total += weighted.weight * node
        return total / self.divisor

    def export(self, graph: Graph, names: tuple[str, ...]) -> str:
        """Values meet thresholds in float64, where 3.7 is below 3.700000047683716. In float32 it is at it."""
        nodes = [
            node
            for tree_id, weighted in enumerate(self.trees)
            for node in _nodes(tree_id, weighted.tree, weighted.weight / self.divisor, names)
        ]
        leaves = [node for node in nodes if node.mode == "LEAF"]
        total = graph.op(
            "TreeEnsembleRegressor",
            INPUTS,
            domain="ai.onnx.ml",
            n_targets=1,
            nodes_treeids=[node.tree_id for node in nodes],
            nodes_nodeids=[node.node_id for node in nodes],
            nodes_modes=[node.mode for node in nodes],
            nodes_featureids=[node.column for node in nodes],
            nodes_values_as_tensor=numpy_helper.from_array(np.array([node.threshold for node in nodes], np.float64)),
            nodes_truenodeids=[node.below for node in nodes],
            nodes_falsenodeids=[node.at_or_above for node in nodes],
            nodes_missing_value_tracks_true=[0] * len(nodes),
            target_treeids=[leaf.tree_id for leaf in leaves],
            target_nodeids=[leaf.node_id for leaf in leaves],
            target_ids=[0] * len(leaves),
            target_weights_as_tensor=numpy_helper.from_array(np.array([leaf.value for leaf in leaves], np.float64)),
        )
        return graph.double(total)


class _OnnxNode(NamedTuple):
    """A split or a leaf, as ONNX's TreeEnsembleRegressor lists them."""

    tree_id: int
    node_id: int
    mode: str
    column: int = 0
    threshold: float = 0.0
    below: int = 0
    at_or_above: int = 0
    value: float = 0.0


def _nodes(tree_id: int, root: TreeSplit | float, weight: float, names: tuple[str, ...]) -> Iterator[_OnnxNode]:
    found = [root]
    # The list grows as it is walked, which numbers the nodes level by level.
    for node_id, node in enumerate(found):
        if isinstance(node, TreeSplit):
            column = names.index(node.input)
            yield _OnnxNode(tree_id, node_id, "BRANCH_LT", column, node.threshold, len(found), len(found) + 1)
            found += [node.below, node.at_or_above]
        else:
            yield _OnnxNode(tree_id, node_id, "LEAF", value=weight * node)


class SurvivalCurve(Strict, frozen=True, kw_only=True):
    """Survival is scale * (1 - gain * erf((score - centre) / width)), and decays exponentially from `tail_from`."""

    scale: float
    gain: float
    centre: float
    width: float
    tail_from: float
    tail_rate: float

    def risk(self, score: float) -> float:
        body = self.scale * (1 - self.gain * math.erf((min(score, self.tail_from) - self.centre) / self.width))
        return 1 - body * math.exp(-self.tail_rate * max(score - self.tail_from, 0))

    def export(self, graph: Graph, score: str) -> str:
        capped = graph.op("Min", score, self.tail_from)
        standard = graph.op("Div", graph.op("Sub", capped, self.centre), self.width)
        # onnxruntime has no Erf in float64. No comparison follows, so this costs only the seventh decimal.
        erf = graph.double(graph.op("Erf", graph.single(standard)))
        body = graph.affine(erf, [[-self.scale * self.gain]], [self.scale])
        tail = graph.op("Exp", graph.op("Mul", graph.op("Sub", capped, score), self.tail_rate))
        return graph.op("Sub", 1.0, graph.op("Mul", body, tail))


class WorkedExample(Strict, frozen=True, kw_only=True):
    values: tuple[float, ...]
    score: float
    """To six decimals."""
    percent: float
    """To one decimal."""


class Ensemble(Strict, frozen=True, kw_only=True):
    about: dict[str, Any]
    """The manifest's fields, apart from those that the trees give."""
    inputs: tuple[Input, ...]
    names_in_trees: tuple[str, ...]
    """What the trees call each input."""
    survival: SurvivalCurve
    examples: tuple[WorkedExample, ...]


def read_ensemble(path: Path) -> Ensemble:
    ensemble = read_toml(path, Ensemble)
    try:
        _check_ensemble(ensemble)
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None
    return ensemble


def _check_ensemble(ensemble: Ensemble) -> None:
    if not ensemble.examples:
        raise SpecError("it needs a worked example")
    listed = (ensemble.names_in_trees, *(example.values for example in ensemble.examples))
    if any(len(entries) != len(ensemble.inputs) for entries in listed):
        raise SpecError("names_in_trees and every example need one entry for each input")
    if not all(given.supported for given in ensemble.inputs):
        raise SpecError("every input needs its supported range")
    published_manifest(ensemble.about, ensemble.inputs)


def _read_trees(path: Path, ensemble: Ensemble) -> Trees:
    try:
        trees = msgspec.json.decode(path.read_text("utf-8-sig"), type=Trees)
        if not (trees.trees and trees.divisor):
            raise ValueError("it needs trees, and a divisor other than 0")
        if unknown := {split.input for split in trees.splits()} - set(ensemble.names_in_trees):
            raise ValueError(f"a tree uses {min(unknown)}, which is not in names_in_trees")
    except ValueError as error:
        raise SpecError(f"{path}: {error}") from None
    return trees


def compile_ensemble(ensemble: Ensemble, trees_file: Path, folder: Path, catalog: Catalog) -> None:
    trees = _read_trees(trees_file, ensemble)
    names = ensemble.names_in_trees
    inputs = [_with_probes(given, name, trees) for given, name in zip(ensemble.inputs, names, strict=True)]
    manifest = published_manifest({**ensemble.about, "stepwise": True}, inputs)
    graph = Graph()
    risk = ensemble.survival.export(graph, trees.export(graph, names))
    exported = graph.serialize(len(inputs), {"risks": (risk, 1)})
    rows = both_sides_of_edges(inputs)
    risks = [[ensemble.survival.risk(trees.score(dict(zip(names, row, strict=True))))] for row in rows.tolist()]
    write_package(folder, manifest, exported, rows, {"risks": np.array(risks)}, catalog)
    worked = np.array([example.values for example in ensemble.examples])
    _check_examples(ensemble, trees, load_package(folder, catalog).run(worked)["risks"])


def _with_probes(given: Input, name: str, trees: Trees) -> Input:
    assert given.supported
    least, most = given.supported
    edges = {split.threshold for split in trees.splits() if split.input == name and least < split.threshold <= most}
    return msgspec.structs.replace(given, probes=(least, *sorted(edges or {most})))


def _check_examples(ensemble: Ensemble, trees: Trees, risks: Floats) -> None:
    for number, (example, (risk,)) in enumerate(zip(ensemble.examples, risks.tolist(), strict=True), 1):
        score = trees.score(dict(zip(ensemble.names_in_trees, example.values, strict=True)))
        if abs(score - example.score) > 1e-6 or abs(100 * risk - example.percent) > 0.05:
            raise SpecError(
                f"worked example {number} gives a score of {score:.6f} and {risk:.1%}, "
                f"not {example.score:.6f} and {example.percent:.1f}%"
            )
