"""Walks of many dense rows through numeric splits on the CPU.

A block of rows goes down one tree a level at a time, so the tree stays in cache and no step waits
for another. A step is one comparison, which NaN fails. Where missing values go right, both sides of
the comparison are negated and the children change places.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy import uint64

from gpuboost.backends.cpu.jit import flatten, kernel
from gpuboost.backends.stages.predict import TREE_HEADER, JoinedForest
from gpuboost.backends.stages.walks import Walks
from gpuboost.layout import LEAF, Array, DenseValues, Tree, Values

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

BLOCK_ROWS = 64
NANOSECONDS = 15  # For a row in a tree.
BREAK_EVEN = 3.0
ONE_TREE = np.array([(0, 2**31 - 1, 0, 0)], TREE_HEADER)

# A row goes to `next[sign * value >= threshold]`. A leaf leads to itself, and has its value in
# place of a threshold.
FORK = np.dtype([("threshold", "f8"), ("sign", "f8"), ("offset", "u8"), ("next", "u4", 2)])


class CpuWalks(Walks):
    def __init__(self, backend: CpuBackend) -> None:
        super().__init__(backend)
        self._threads = backend.threads

    def break_even(self, forest: JoinedForest, values: Values) -> float:
        is_quick = _suits(values, forest) and not forest.trees["has_sets"].any()
        return BREAK_EVEN if is_quick else super().break_even(forest, values)

    def add_margins(
        self, forest: JoinedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        chosen = forest._replace(trees=forest.trees[trees.start : trees.stop])
        if not self._add(chosen, 1.0, values, margins.reshape(-1)[first_row:], margins.shape[1]):
            super().add_margins(forest, trees, values, margins, first_row)

    def add_tree(
        self, tree: Tree, scale: float, xgboost_rules: bool, values: Values, margins: Array
    ) -> None:
        if not self._add(JoinedForest(*tree, ONE_TREE, xgboost_rules), scale, values, margins, 0):
            super().add_tree(tree, scale, xgboost_rules, values, margins)

    def _add(
        self, forest: JoinedForest, scale: float, values: Values, margins: Array, stride: int
    ) -> bool:
        """Does nothing, and gives False, where the portable walk must do the work."""
        if not _suits(values, forest):
            return False
        forks = np.empty(len(forest.nodes), FORK)
        if not _make_forks(forest.nodes, scale, int(values.column_stride), forks):
            return False
        arguments = flatten((forest.trees, forks, values, margins, stride))
        cost = NANOSECONDS * len(forest.trees)
        self._threads.split(_add_blocks, values.n_rows, *arguments, cost=cost)
        return True


def _suits(values: Values, forest: JoinedForest) -> TypeGuard[DenseValues]:
    """Whether the values can be compared as they are, and are enough to repay making forks."""
    return (
        isinstance(values, DenseValues)
        and values.n_features > 0
        and math.isnan(values.missing)
        and not (forest.xgboost_rules and values.data.itemsize == 8)
        and values.n_rows * len(forest.trees) >= len(forest.nodes)
    )


@kernel
def _make_forks(nodes: Array, scale: float, column_stride: int, forks: Array) -> bool:
    """Gives False at a split on categories."""
    for index in range(len(nodes)):
        node, fork = nodes[index], forks[index]
        fork.threshold, fork.sign = node.threshold, 1.0
        fork.offset = max(node.feature, 0) * column_stride
        if node.feature == LEAF:
            fork.threshold, fork.next[0], fork.next[1] = scale * node.value, index, index
        elif node.category_count:
            return False
        elif node.default_left or node.threshold == -np.inf:
            fork.next[0], fork.next[1] = node.left + (node.default_left == 0), node.left + 1
        else:
            fork.threshold, fork.sign = np.nextafter(-node.threshold, np.inf), -1.0
            fork.next[0], fork.next[1] = node.left + 1, node.left
    return True


@kernel(allocates=True)
def _add_blocks(
    start: int,
    stop: int,
    trees: Array,
    forks: Array,
    values: DenseValues,
    margins: Array,
    stride: int,
) -> None:
    ends = np.empty(BLOCK_ROWS, np.uint32)
    for first in range(start, stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - first)
        for tree in trees:
            ends[:] = tree.root
            for _ in range(tree.depth):
                if not _step_down(forks, values, first, ends[:count]):
                    break
            for row in range(count):
                margins[uint64(tree.output * stride + first + row)] += forks[ends[row]].threshold


@kernel
def _step_down(forks: Array, values: DenseValues, first: int, ends: Array) -> bool:
    """Says whether any row moved."""
    origin, moved = uint64(first * values.row_stride), uint64(0)
    for row in range(uint64(len(ends))):
        fork = forks[ends[row]]
        child = fork.next[uint64(fork.sign * values.data[origin + fork.offset] >= fork.threshold)]
        moved |= ends[row] ^ child
        ends[row] = child
        origin += uint64(values.row_stride)
    return moved != 0
