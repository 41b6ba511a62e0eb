"""Prediction: the packed forest, and the rules of a split that both back ends share."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.layout import Array, Values

MISSING_LEFT = -(2**63) + 1  # Below the key of every threshold.
MISSING_RIGHT = 2**63 - 2  # Above the key of every threshold.
LEAF_KEY = 2**63 - 1  # No value reaches it, so a walk that has found its leaf stays there.

NUMERIC, BIT_SET, SORTED_SET = 0, 1, 2
KIND_SHIFT = 30
SLOT_MASK = (1 << KIND_SHIFT) - 1

PACKED_NODE = np.dtype(
    [
        ("key", np.int64),  # The threshold's ordered key; for a set, start << 32 | size in `sets`.
        ("slot", np.uint32),  # kind << KIND_SHIFT | 2 * column + whether missing values go left
        ("left", np.uint32),  # Counted from the forest's first node. A leaf points to itself.
    ],
    align=True,
)

PACKED_TREE = np.dtype(
    [("root", np.int32), ("depth", np.int32), ("output", np.int32), ("has_sets", np.int32)],
    align=True,
)


class PackedForest(NamedTuple):
    """All trees' nodes end to end, 16 bytes each. A column is a feature that some split reads."""

    nodes: Array  # PACKED_NODE
    values: Array  # float64 for each node: its value times its tree's weight
    trees: Array  # PACKED_TREE
    sets: Array  # int32: 32 bits a word for a BIT_SET, ascending codes for a SORTED_SET
    features: Array  # int32 for each column: its feature, or ~feature if that is categorical
    columns: Array  # int32 for each feature: its column, or -1
    absent: float  # What a sparse row holds where it has no entry: 0 or NaN.


class Prediction(Protocol):
    """Walks the rows of `values`, which are rows `first_row` onwards of the result."""

    def add_margins(
        self, forest: PackedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        """Add the trees, in order, to float64 `margins` (n_outputs, n_rows)."""

    def find_leaves(
        self, forest: PackedForest, trees: range, values: Values, leaves: Array, first_row: int
    ) -> None:
        """Write each row's leaf in each tree to int32 `leaves` (n_rows, len(trees))."""
