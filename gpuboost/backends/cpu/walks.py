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

from gpuboost.backends.cpu.runtime.launch import Task, kernel, loop, share_of
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import part_of
from gpuboost.backends.stages.predict import TREE_HEADER, JoinedForest
from gpuboost.backends.stages.walks import Walks
from gpuboost.layout import LEAF, Array, DenseValues, Tree, Values
from gpuboost.portable.intrinsics import bits_float, float_bits

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

BLOCK_ROWS = 64
ROW_NANOSECONDS = 15  # In each tree.
FORKS_BREAK_EVEN = 3.0  # See `Walks.break_even`.

# A row goes to `next[sign * value >= threshold]`. A leaf leads to itself, and has its value in
# place of a threshold.
FORK = np.dtype([("threshold", "f8"), ("sign", "f8"), ("offset", "u8"), ("next", "u4", 2)])


class CpuWalks(Walks):
    _backend: CpuBackend

    def break_even(self, forest: JoinedForest, trees: range, values: Values) -> float:
        is_quick = _suits(values, forest, trees)
        return FORKS_BREAK_EVEN if is_quick else super().break_even(forest, trees, values)

    def add_margins(
        self, forest: JoinedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        if _suits(values, forest, trees):
            flat = margins.reshape(-1)[first_row:]
            self._add(forest, trees, 1.0, values, flat, margins.shape[1])
        else:
            super().add_margins(forest, trees, values, margins, first_row)

    def add_tree(
        self, tree: Tree, scale: float, xgboost_rules: bool, values: Values, margins: Array
    ) -> None:
        # The tree may not have grown yet, so it has sets if it has room for them.
        header = np.array([(0, 2**31 - 1, 0, tree.categories.size > 0)], TREE_HEADER)
        forest = JoinedForest(tree.nodes, tree.categories, header, xgboost_rules)
        if _suits(values, forest, range(1)):
            self._add(forest, range(1), scale, values, margins, 0)
        else:
            super().add_tree(tree, scale, xgboost_rules, values, margins)

    def _add(
        self,
        forest: JoinedForest,
        trees: range,
        scale: float,
        values: DenseValues,
        margins: Array,
        stride: int,
    ) -> None:
        backend, (start, stop) = self._backend, _nodes_of(forest, trees)
        forks, headers = backend.empty(stop, FORK), forest.trees[trees.start : trees.stop]
        backend.queue.submit(
            _make_forks.bind(1, forest.nodes, start, scale, values.column_stride, forks)
        )
        cost = ROW_NANOSECONDS * len(trees)
        n_tasks = backend.threads.tasks_for(values.n_rows, cost)
        scratch = backend.empty((n_tasks, BLOCK_ROWS), np.uint32)
        launch = _add_blocks.bind(
            n_tasks, headers, forks, values, margins, stride, scratch, cost=cost * values.n_rows
        )
        backend.queue.submit(launch)


def _nodes_of(forest: JoinedForest, trees: range) -> list[int]:
    """The trees' first node, and the one past their last."""
    roots, ends = forest.trees["root"], (trees.start, trees.stop)
    return [int(roots[tree]) if tree < len(roots) else len(forest.nodes) for tree in ends]


def _suits(values: Values, forest: JoinedForest, trees: range) -> TypeGuard[DenseValues]:
    """Whether the values can be compared as they are, and are enough to repay making forks."""
    start, stop = _nodes_of(forest, trees)
    return (
        isinstance(values, DenseValues)
        and len(forest.vectors) == 0  # A fork has room for one value.
        and not forest.trees["has_sets"][trees.start : trees.stop].any()
        and values.n_features > 0
        and math.isnan(values.missing)
        and not (forest.xgboost_rules and values.data.itemsize == 8)
        and values.n_rows * len(trees) > stop - start
    )


@inline
def _next_above(value: float) -> float:
    """For a value that is not zero or infinitely high."""
    return bits_float(float_bits(value) + (1 if value > 0.0 else -1))


@loop
def _make_forks(
    task: Task, nodes: Array, start: int, scale: float, column_stride: int, forks: Array
) -> None:
    """Fill `forks` from `start` on."""
    for index in range(start, len(forks)):
        node, fork = nodes[index], forks[index]
        fork.threshold, fork.sign = node.threshold, 1.0
        fork.offset = max(node.feature, 0) * column_stride
        if node.feature == LEAF:
            fork.threshold, fork.next[0], fork.next[1] = scale * node.value, index, index
        elif node.default_left or node.threshold == -np.inf:
            fork.next[0], fork.next[1] = node.left + (node.default_left == 0), node.left + 1
        else:
            fork.threshold, fork.sign = _next_above(-node.threshold), -1.0
            fork.next[0], fork.next[1] = node.left + 1, node.left
            if node.threshold == 0.0:  # Scaled up, since a thread may read denormals as zero.
                fork.threshold, fork.sign = 2.0**-1014, -(2.0**60)


@loop
def _add_blocks(
    task: Task,
    trees: Array,
    forks: Array,
    values: DenseValues,
    margins: Array,
    stride: int,
    scratch: Array,
) -> None:
    start, stop = share_of(task, values.n_rows)
    ends = part_of(scratch, task.number, task.n_tasks)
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
