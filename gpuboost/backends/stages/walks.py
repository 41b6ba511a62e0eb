"""Portable programs that walk trees as they are: for few rows, few trees or very many columns.

A step waits for one load after another, so each index takes four rows and steps them together.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuboost.backends.stages.predict import JoinedForest, child, dense_value, sparse_value
from gpuboost.layout import EVERY_OUTPUT, LEAF, Array, SparseValues, Tree, Values, VectorTree
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.backends.device import Device

GROUP = 4
NANOSECONDS = 100  # For a group of rows in a tree.
BREAK_EVEN = 0.5


class Walks:
    """As `Prediction`, for a joined forest."""

    def __init__(self, backend: Device) -> None:
        self._backend = backend

    def break_even(self, forest: JoinedForest, trees: range, values: Values) -> float:
        """The steps for each column below which `add_margins` beats ranking the values."""
        return BREAK_EVEN

    def add_margins(
        self, forest: JoinedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        target = _Margins(margins, margins.shape[0], margins.shape[1], first_row)
        arguments = forest, trees.start, trees.stop, values, target
        self._run(_programs_for(values).add_margins, values, len(trees), arguments)

    def find_leaves(
        self, forest: JoinedForest, trees: range, values: Values, leaves: Array, first_row: int
    ) -> None:
        arguments = forest, trees.start, trees.stop, values, leaves, first_row
        self._run(_programs_for(values).find_leaves, values, len(trees), arguments)

    def add_tree(
        self, tree: Tree, scale: float, xgboost_rules: bool, values: Values, margins: Array
    ) -> None:
        """Add `scale` times each row's leaf to `margins` (values.n_rows,)."""
        arguments = tree, scale, xgboost_rules, values, margins
        self._run(_programs_for(values).add_tree, values, 1, arguments)

    def add_vector_tree(
        self,
        tree: VectorTree,
        scale: float,
        xgboost_rules: bool,
        values: Values,
        margins: Array,
        first_row: int,
    ) -> None:
        """Add `scale` times each row's leaf to `margins` (n_outputs, n_rows), from `first_row`."""
        target = _Margins(margins, margins.shape[0], margins.shape[1], first_row)
        self._backend.for_each(
            _programs_for(values).add_vector_tree,
            -(-values.n_rows // GROUP),
            tree,
            scale,
            xgboost_rules,
            values,
            target,
            cost=NANOSECONDS + GROUP * target.n_outputs,
        )

    def _run(self, program: Any, values: Values, n_trees: int, arguments: tuple[Any, ...]) -> None:
        n_groups = -(-values.n_rows // GROUP)
        self._backend.for_each(program, n_groups, *arguments, cost=NANOSECONDS * n_trees)


class _Margins(NamedTuple):
    """A data set's margins, and the row at which the batch that is walked starts."""

    cells: Array  # float64 (n_outputs, n_rows)
    n_outputs: int
    n_rows: int
    first_row: int


class _Programs(NamedTuple):
    add_margins: Callable[..., None]
    add_vector_tree: Callable[..., None]
    find_leaves: Callable[..., None]
    add_tree: Callable[..., None]


def _programs_for(values: Values) -> _Programs:
    return _programs(isinstance(values, SparseValues))


@portable
def _member(rank: int, a: int, b: int, c: int, d: int) -> int:
    return (a if rank == 0 else b) if rank < 2 else (c if rank == 2 else d)


@portable
def _add_vectors(
    margins: _Margins,
    row: int,
    count: int,
    scale: float,
    vectors: Array,
    starts: tuple[int, int, int, int],
) -> None:
    """Add a vector to each of a group's `count` rows, whose margins are neighbours in memory."""
    a, b, c, d = starts
    for output in range(margins.n_outputs):
        for rank in range(count):
            cell = output * margins.n_rows + margins.first_row + row + rank
            value = vectors[_member(rank, a, b, c, d) + output]
            margins.cells[cell] = margins.cells[cell] + scale * value


@functools.cache
def _programs(is_sparse: bool) -> _Programs:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def step(
        nodes: Array, categories: Array, node: int, values: Values, row: int, xgboost_rules: bool
    ) -> int:
        feature = nodes[node].feature
        if feature == LEAF:
            return node
        return child(nodes, categories, node, read(values, row, feature, xgboost_rules))

    @portable
    def descend(
        nodes: Array, categories: Array, root: int, values: Values, row: int, xgboost_rules: bool
    ) -> tuple[int, int, int, int]:
        """The leaves of a group of rows. The last row stands in for those past it."""
        last = values.n_rows - 1
        a, b, c, d = root, root, root, root
        while (nodes[a].feature & nodes[b].feature & nodes[c].feature & nodes[d].feature) != LEAF:
            a = step(nodes, categories, a, values, row, xgboost_rules)
            b = step(nodes, categories, b, values, min(row + 1, last), xgboost_rules)
            c = step(nodes, categories, c, values, min(row + 2, last), xgboost_rules)
            d = step(nodes, categories, d, values, min(row + 3, last), xgboost_rules)
        return a, b, c, d

    @portable
    def add_margins(
        group: int, forest: JoinedForest, start: int, stop: int, values: Values, margins: _Margins
    ) -> None:
        row = group * GROUP
        count = min(GROUP, values.n_rows - row)
        for tree in range(start, stop):
            root = forest.trees[tree].root
            a, b, c, d = descend(
                forest.nodes, forest.categories, root, values, row, forest.xgboost_rules
            )
            output = forest.trees[tree].output
            if output == EVERY_OUTPUT:
                a, b = forest.vector_starts[a], forest.vector_starts[b]
                c, d = forest.vector_starts[c], forest.vector_starts[d]
                _add_vectors(margins, row, count, 1.0, forest.vectors, (a, b, c, d))
                continue
            for rank in range(count):
                cell = output * margins.n_rows + margins.first_row + row + rank
                value = forest.nodes[_member(rank, a, b, c, d)].value
                margins.cells[cell] = margins.cells[cell] + value

    @portable
    def add_vector_tree(
        group: int,
        tree: VectorTree,
        scale: float,
        xgboost_rules: bool,
        values: Values,
        margins: _Margins,
    ) -> None:
        row = group * GROUP
        a, b, c, d = descend(tree.nodes, tree.categories, 0, values, row, xgboost_rules)
        count, size = min(GROUP, values.n_rows - row), margins.n_outputs
        starts = (a * size, b * size, c * size, d * size)
        _add_vectors(margins, row, count, scale, tree.values, starts)

    @portable
    def find_leaves(
        group: int,
        forest: JoinedForest,
        start: int,
        stop: int,
        values: Values,
        leaves: Array,
        first_row: int,
    ) -> None:
        row = group * GROUP
        for tree in range(start, stop):
            root = forest.trees[tree].root
            a, b, c, d = descend(
                forest.nodes, forest.categories, root, values, row, forest.xgboost_rules
            )
            for rank in range(min(GROUP, values.n_rows - row)):
                cell = (first_row + row + rank) * (stop - start) + tree - start
                leaves[cell] = _member(rank, a, b, c, d) - root

    @portable
    def add_tree(
        group: int, tree: Tree, scale: float, xgboost_rules: bool, values: Values, margins: Array
    ) -> None:
        row = group * GROUP
        a, b, c, d = descend(tree.nodes, tree.categories, 0, values, row, xgboost_rules)
        for rank in range(min(GROUP, values.n_rows - row)):
            value = tree.nodes[_member(rank, a, b, c, d)].value
            margins[row + rank] = margins[row + rank] + scale * value

    return _Programs(add_margins, add_vector_tree, find_leaves, add_tree)
