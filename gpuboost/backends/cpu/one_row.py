"""Prediction a row at a time, on the calling thread. It is so quick that each call counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import uint64

from gpuboost.backends.cpu.predict import add_vector
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline, specialise
from gpuboost.backends.stages.predict import (
    MISSING_RANK,
    SET_FLAG,
    RankedForest,
    compared_value,
    in_set,
    rank_of,
)
from gpuboost.layout import EVERY_OUTPUT, Array

Convert = Callable[[float], float]
"""A portable function of one margin."""

CONVERT: Any = None  # Bound by `specialise`.
_UINT32 = np.dtype(np.uint32)


class OneRow:
    def __init__(self, forest: RankedForest) -> None:
        self._forest, self._n_cells = forest, 2 * len(forest.features) + len(forest.trees)
        self._calls: dict[Convert, Callable[..., None]] = {}

    def add(
        self, trees: range, rows: Array, missing: float, margins: Array, convert: Convert
    ) -> None:
        """Add the trees to the margins, and convert each.

        Both arrays must be flat and contiguous float64, row after row, with at least one row.
        """
        scratch = np.empty(self._n_cells, _UINT32)
        if (call := self._calls.get(convert)) is None:
            loop, examples = specialise(_add, CONVERT=convert), (0, 0, 0.0, rows, scratch, margins)
            call = self._calls[convert] = loop.unchecked((self._forest,), examples)
        call(
            trees.start,
            trees.stop,
            missing,
            id(rows),
            len(rows),
            id(scratch),
            self._n_cells,
            id(margins),
            len(margins),
        )


@inline
def _walk(
    forest: RankedForest, trees: Array, row: Array, missing: float, scratch: Array, ends: Array
) -> None:
    """Write the row's leaf in each tree to `ends`. `scratch` is uint32, with room for the slots.

    All trees take a step before any takes the next, so their cache misses overlap.
    """
    nodes = forest.nodes
    for column, feature in enumerate(forest.features):
        value = compared_value(row[uint64(feature)], missing, forest.xgboost_rules)
        rank = rank_of(forest, column, value)
        scratch[2 * column], scratch[2 * column + 1] = rank, 0 if rank == MISSING_RANK else rank
    depth = 0
    for tree in range(len(trees)):
        ends[tree], depth = trees[tree].root, max(depth, trees[tree].depth)
    for _ in range(depth):
        progress = uint64(0)
        for tree in range(uint64(len(trees))):
            node: Any = uint64(ends[tree])
            slot = uint64(nodes[node].slot)
            if slot < SET_FLAG:
                goes_right = scratch[slot] > nodes[node].rank
            else:
                goes_right = in_set(forest, node, scratch[slot - uint64(SET_FLAG)])
            ends[tree] = child = uint64(nodes[node].left) + uint64(goes_right)
            progress |= child ^ node
        if not progress:
            break


@kernel
def _add(
    forest: RankedForest,
    start: int,
    stop: int,
    missing: float,
    rows: Array,
    scratch: Array,
    margins: Array,
) -> None:
    trees, ends = forest.trees[start:stop], scratch[2 * len(forest.features) :]
    n_features = len(forest.columns)
    n_rows = len(rows) // n_features
    n_outputs = len(margins) // n_rows
    for row in range(n_rows):
        _walk(forest, trees, rows[row * n_features :], missing, scratch, ends)
        own = margins[row * n_outputs :]
        for tree in range(len(trees)):
            if trees[tree].output == EVERY_OUTPUT:
                add_vector(forest, ends[tree], own, uint64(0), n_outputs)
            else:
                own[np.uint32(trees[tree].output)] += forest.values[ends[tree]]
    for cell in range(len(margins)):
        margins[cell] = CONVERT(margins[cell])
