"""The margins (rows, outputs): the start, plus the trees or the linear terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.predict import CODE_LIMIT
from gpuboost.formats.node_table import NodeTable, join_trees, join_vectors, starts_of
from gpuboost.formats.onnx.graph import Graph
from gpuboost.formats.onnx.inputs import Inputs
from gpuboost.layout import EVERY_OUTPUT, LEAF
from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model

_LESS, _AT_LEAST, _MEMBER = 1, 2, 6  # TreeEnsemble's modes of a split.
# In a set, a missing value is a member like any other, and the codes follow it. ONNX Runtime
# keeps small sets of numbers from 1 as masks of bits.
_MISSING_MEMBER, _FIRST_MEMBER = 1.0, 2.0
# Leaves and splits are numbered apart. ONNX Runtime 1.23 takes a root for a leaf if its children
# have equal numbers. After two unused leaves, a root's leaf has a higher number than its sibling.
_UNUSED_LEAVES = 2


def add_up(graph: Graph, model: Model, inputs: Inputs) -> str:
    """The margins of the rounds that prediction uses."""
    margins = inputs.start()
    if isinstance(model.learner, Linear):
        return _add_linear(graph, model, model.learner, inputs, margins)
    forest = model.learner[slice(*model.resolve_rounds(None))]
    has_splits = np.array([len(tree.nodes) > 1 for tree in forest.trees], np.bool_)
    is_vector = np.equal(forest.outputs, EVERY_OUTPUT)
    for add, chosen in (
        (_add_single_leaves, ~has_splits),
        (_add_scalar_trees, has_splits & ~is_vector),
        (_add_vector_trees, has_splits & is_vector),
    ):
        if chosen.any():
            margins = add(graph, model, forest.select(np.flatnonzero(chosen)), inputs, margins)
    return margins


def _add_linear(graph: Graph, model: Model, linear: Linear, inputs: Inputs, margins: str) -> str:
    apply = graph.apply
    margins = apply("Add", margins, linear.bias)
    if not (features := model.used_features()):
        return margins
    values = inputs.features(features)
    values = apply("Where", apply("IsNaN", values), 0.0, values)
    return apply("Add", margins, apply("MatMul", values, linear.weights[features]))


def _add_single_leaves(
    graph: Graph, model: Model, forest: Forest, inputs: Inputs, margins: str
) -> str:
    forest = forest.as_scalar_trees()
    values = join_trees(forest.trees).nodes["value"] * forest.weights
    return graph.apply("Add", margins, np.bincount(forest.outputs, values, model.n_outputs))


def _add_scalar_trees(
    graph: Graph, model: Model, forest: Forest, inputs: Inputs, margins: str
) -> str:
    table = join_trees(forest.trees)
    trees = _trees_of_leaves(table)
    values = table.nodes["value"][table.nodes["feature"] == LEAF] * np.take(forest.weights, trees)
    outputs = np.take(forest.outputs, trees)
    sums = _ensemble(graph, model, inputs, table, values, outputs, model.n_outputs)
    return graph.apply("Add", margins, sums)


def _add_vector_trees(
    graph: Graph, model: Model, forest: Forest, inputs: Inputs, margins: str
) -> str:
    """A leaf of TreeEnsemble holds one number, so each tree gives the number of its vector."""
    table = join_trees(forest.trees)
    trees = _trees_of_leaves(table)
    numbers = np.arange(len(trees), dtype=np.float64)
    leaves = _ensemble(graph, model, inputs, table, numbers, trees, len(forest.trees))
    vectors = join_vectors(forest.trees) * np.take(forest.weights, trees)[:, None]
    return graph.add_rows(margins, vectors, graph.cast(leaves, np.int64))


def _trees_of_leaves(table: NodeTable) -> NDArray[np.int64]:
    trees = np.repeat(np.arange(len(table.tree_sizes)), table.tree_sizes)
    return trees[table.nodes["feature"] == LEAF]


def _ensemble(
    graph: Graph,
    model: Model,
    inputs: Inputs,
    table: NodeTable,
    leaf_values: NDArray[np.float64],
    leaf_targets: NDArray[np.int64],
    n_targets: int,
) -> str:
    """(rows, n_targets): for each target, the sum of its leaves that a row reaches.

    No split has a flag for missing values, because ONNX Runtime merges splits that differ only in
    that flag. Each asks a question that is false for NaN, or has "missing" in its set.
    """
    nodes, sizes, codes = table
    is_leaf = nodes["feature"] == LEAF
    numbers = np.where(is_leaf, _UNUSED_LEAVES + np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    roots = starts_of(sizes)[:-1]
    left = (nodes["left"] + np.repeat(roots, sizes))[~is_leaf]
    splits = nodes[~is_leaf]
    is_set, missing_goes_left = splits["category_count"] > 0, splits["default_left"] != 0
    modes = np.where(is_set, _MEMBER, np.where(missing_goes_left, _AT_LEAST, _LESS))
    if_true, if_false = left + (modes != _LESS), left + (modes == _LESS)

    columns = np.empty(len(splits), np.int64)
    compared, columns[~is_set] = np.unique(splits["feature"][~is_set], return_inverse=True)
    looked_up, columns[is_set] = np.unique(splits["feature"][is_set], return_inverse=True)
    columns[is_set] += len(compared)
    blocks, sets = [], dict[str, Any]()
    if len(compared):
        blocks.append(_values(graph, model, inputs, compared.tolist()))
    if len(looked_up):
        blocks.append(_as_members(graph, _values(graph, model, inputs, looked_up.tolist())))
        sets["membership_values"] = _members(splits[is_set], codes)
    return graph.apply(
        "TreeEnsemble",
        graph.side_by_side(blocks),
        n_targets=n_targets,
        tree_roots=numbers[roots].tolist(),
        nodes_modes=modes.astype(np.uint8),
        nodes_featureids=columns.tolist(),
        nodes_splits=np.where(is_set, 0.0, splits["threshold"]),
        nodes_truenodeids=numbers[if_true].tolist(),
        nodes_trueleafs=is_leaf[if_true].astype(int).tolist(),
        nodes_falsenodeids=numbers[if_false].tolist(),
        nodes_falseleafs=is_leaf[if_false].astype(int).tolist(),
        leaf_targetids=np.pad(leaf_targets, (_UNUSED_LEAVES, 0)).tolist(),
        leaf_weights=np.pad(leaf_values, (_UNUSED_LEAVES, 0)),
        **sets,
    )


def _values(graph: Graph, model: Model, inputs: Inputs, features: Sequence[int]) -> str:
    values = inputs.features(features)
    return graph.cast(graph.cast(values, np.float32), np.float64) if model.xgboost_rules else values


def _as_members(graph: Graph, codes: str) -> str:
    """Codes that a user passed may be fractions, which round down, or negative, so in no set."""
    apply = graph.apply
    whole = apply("Where", apply("Less", codes, 0.0), CODE_LIMIT, apply("Floor", codes))
    return apply(
        "Where", apply("IsNaN", codes), _MISSING_MEMBER, apply("Add", whole, _FIRST_MEMBER)
    )


def _members(splits: NDArray[np.void], codes: NDArray[np.int64]) -> NDArray[np.float64]:
    """The sets that go right, end to end, with NaN after each."""
    ends = np.cumsum(splits["category_count"], dtype=np.int64)
    with_missing = ends[splits["default_left"] == 0]
    extras = np.repeat([_MISSING_MEMBER, math.nan], [len(with_missing), len(ends)])
    return np.insert(codes + _FIRST_MEMBER, np.concatenate([with_missing, ends]), extras)
