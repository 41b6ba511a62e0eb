"""Portable programs that walk trees as they are: for few rows, few trees or very many columns.

A step waits for one load after another, so each index takes four rows and steps them together.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuboost.backends.stages.predict import JoinedForest, child, dense_value, sparse_value
from gpuboost.layout import LEAF, Array, Tree, Values
from gpuboost.portable import portable

GROUP = 4


class Walks(NamedTuple):
    """Programs over groups of rows, for one layout of the values."""

    add_margins: Callable[..., None]
    find_leaves: Callable[..., None]
    add_tree: Callable[..., None]


def n_groups(values: Values) -> int:
    return -(-values.n_rows // GROUP)


@portable
def _member(rank: int, a: int, b: int, c: int, d: int) -> int:
    return (a if rank == 0 else b) if rank < 2 else (c if rank == 2 else d)


@functools.cache
def walks(is_sparse: bool) -> Walks:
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
        group: int,
        forest: JoinedForest,
        start: int,
        stop: int,
        values: Values,
        margins: Array,
        first_row: int,
        n_rows: int,
    ) -> None:
        row = group * GROUP
        for tree in range(start, stop):
            root = forest.trees[tree].root
            a, b, c, d = descend(
                forest.nodes, forest.categories, root, values, row, forest.xgboost_rules
            )
            for rank in range(min(GROUP, values.n_rows - row)):
                cell = forest.trees[tree].output * n_rows + first_row + row + rank
                margins[cell] = margins[cell] + forest.nodes[_member(rank, a, b, c, d)].value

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

    return Walks(add_margins, find_leaves, add_tree)
