"""Prediction: the two forms of a forest, and the rules of a split that both back ends share.

A `JoinedForest` holds the trees as they are, and walks.py walks it. With a `RankedForest`, each
value is first replaced by its rank among its column's thresholds, so a node takes 8 bytes and a
step compares two small integers, whatever the input's type:

    thresholds      0.5   2.0        a row goes right if its rank is above the node's
    node's rank      1     2
    value's rank  1     2     3      missing: 0 in the column's odd slot, 65535 in its even slot

In both forms a vector tree is walked once, like any other. Its output is EVERY_OUTPUT, and the leaf
at which a row ends adds `vectors[vector_starts[leaf] + output]` to the margin of each output.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.layout import Array, DenseValues, SparseValues, Values
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import bits_float, float_bits, only_if, rint

NAN, INFINITY = math.nan, math.inf
CODE_LIMIT = 2.0**24  # Values outside [0, CODE_LIMIT) are in no set of categories.
FLOAT32_STEP = 2.0**-149
FLOAT32_NORMAL = 2.0**-126
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

MISSING_RANK = 65535  # A leaf has this rank too: nothing is above it, so a walk stays there.
UNKNOWN_RANK = 65534  # A category's rank is its code + 1, up to this.
SET_FLAG = 1 << 15
NO_VECTOR = -1  # The vector start of a split, and of a scalar tree's leaf.

RANKED_NODE = np.dtype(
    [
        ("rank", np.uint16),  # For a set of categories, its highest rank.
        ("slot", np.uint16),  # 2 * column + whether missing values go left, and SET_FLAG
        ("left", np.uint32),  # Counted from the forest's first node. A leaf points to itself.
    ],
    align=True,
)

TREE_HEADER = np.dtype(
    [("root", np.int32), ("depth", np.int32), ("output", np.int32), ("has_sets", np.int32)],
    align=True,
)


class JoinedForest(NamedTuple):
    """All trees' nodes end to end. Indices count from the start, and values include weights."""

    nodes: Array  # layout.NODE
    categories: Array
    trees: Array  # TREE_HEADER
    xgboost_rules: bool
    vector_starts: Array = np.empty(0, np.int64)  # For each node. Empty with no vector trees.
    vectors: Array = np.empty(0, np.float64)  # The vector leaves' values, end to end.


class RankedForest(NamedTuple):
    """The same nodes in the same order. A column is a feature that some split reads."""

    nodes: Array  # RANKED_NODE
    values: Array  # float64 for each node
    trees: Array  # TREE_HEADER
    set_starts: Array  # int32 for each node: the first word of its set
    sets: Array  # int32 words with a bit for each rank
    features: Array  # int32 for each column
    columns: Array  # int32 for each feature: its column, or -1
    threshold_starts: Array  # int32 (columns + 1,). A categorical column has no thresholds.
    thresholds: Array  # float64, ascending within a column
    xgboost_rules: bool
    vector_starts: Array  # As in the joined forest.
    vectors: Array


class Prediction(Protocol):
    """Walks the rows of `values`, which are rows `first_row` onwards of the result."""

    def accepts(self, n_columns: int) -> bool:
        """Whether there is room for the ranks of that many columns."""

    def add_margins(
        self, forest: RankedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        """Add the trees, in order, to float64 `margins` (n_outputs, n_rows)."""

    def find_leaves(
        self, forest: RankedForest, trees: range, values: Values, leaves: Array, first_row: int
    ) -> None:
        """Write each row's leaf in each tree to int32 `leaves` (n_rows, len(trees))."""


@portable
def round_to_float32(value: float) -> float:
    size = abs(value)
    if size >= FLOAT32_OVERFLOW:
        return INFINITY if value > 0.0 else -INFINITY
    if size >= FLOAT32_NORMAL:
        bits = float_bits(value)
        return bits_float((bits + 0x0FFFFFFF + ((bits >> 29) & 1)) & ~0x1FFFFFFF)
    return rint(value / FLOAT32_STEP) * FLOAT32_STEP if size > 0.0 else value


@portable
def compared_value(value: float, missing: float, xgboost_rules: bool) -> float:
    """A raw value as splits see it. NaN stands for every missing value."""
    if value == missing:
        return NAN
    return round_to_float32(value) if xgboost_rules else value


@portable
def absent_value(missing: float, xgboost_rules: bool) -> float:
    """What a sparse row holds where it has no entry."""
    return NAN if xgboost_rules or missing == 0.0 else 0.0


@portable
def entry_value(values: Values, entry: int, xgboost_rules: bool) -> float:
    return compared_value(values.data[entry], values.missing, xgboost_rules)


@portable
def dense_value(values: DenseValues, row: int, feature: int, xgboost_rules: bool) -> float:
    entry = row * values.row_stride + feature * values.column_stride
    return entry_value(values, entry, xgboost_rules)


@portable
def sparse_value(values: SparseValues, row: int, feature: int, xgboost_rules: bool) -> float:
    position = find_sorted(values.indices, values.indptr[row], values.indptr[row + 1], feature)
    if position < 0:
        return absent_value(values.missing, xgboost_rules)
    return entry_value(values, position, xgboost_rules)


@portable
def find_sorted(items: Array, start: int, stop: int, wanted: int) -> int:
    """The position of `wanted` in the ascending `items[start:stop]`, or -1."""
    position = start
    count = stop - start
    while count > 1:
        half = count >> 1
        position += only_if(items[position + half] <= wanted, half)
        count -= half
    return position if count == 1 and items[position] == wanted else -1


@portable
def child(nodes: Array, categories: Array, node: int, value: float) -> int:
    """Where a value goes from a split."""
    left = nodes[node].left
    if value != value:
        return left if nodes[node].default_left != 0 else left + 1
    count = nodes[node].category_count
    if count == 0:
        return left + int(value >= nodes[node].threshold)
    if value < 0.0 or value >= CODE_LIMIT:
        return left
    start = nodes[node].category_start
    return left + int(find_sorted(categories, start, start + count, int(value)) >= 0)


@portable
def category_rank(value: float) -> int:
    return int(value) + 1 if value >= 0.0 and value < UNKNOWN_RANK else UNKNOWN_RANK


@portable
def rank_of(forest: RankedForest, column: int, value: float) -> int:
    if value != value:
        return MISSING_RANK
    start = forest.threshold_starts[column]
    count = forest.threshold_starts[column + 1] - start
    if count == 0:
        return category_rank(value)
    position = start
    while count > 1:
        half = count >> 1
        position += only_if(forest.thresholds[position + half] <= value, half)
        count -= half
    return position - start + 1 + int(forest.thresholds[position] <= value)


@portable
def in_set(forest: RankedForest, node: int, rank: int) -> bool:
    """Whether a rank goes right from a categorical split."""
    if rank > forest.nodes[node].rank:
        return rank == MISSING_RANK
    return (forest.sets[forest.set_starts[node] + (rank >> 5)] >> (rank & 31)) & 1 != 0
