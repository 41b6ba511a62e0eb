"""Finished trees, kept on the back end and brought to the host many at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import NODE, Array, Tree, VectorTree
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add
from gpuboost.tree.state import GrowingTree

LOG_BYTES = 2**21
ROUND_BYTES = 2**26  # The log grows up to this size to hold a whole round.
MOST_TREES = 4096

# The log's index has a row of counts, and then a row for each tree in the order that they came.
N_TREES, N_NODES, N_LISTED = range(3)
ROUND, POSITION, FIRST_NODE, SIZE, FAILED = range(5)
WIDTH = 5


class Log(NamedTuple):
    index_rows: Array  # int64 (1 + room, WIDTH)
    nodes: Array
    categories: Array
    values: Array  # float64 (nodes, n_values)
    n_values: int
    first_nodes: Array  # int64 for each lane: where its tree is being copied to


@portable
def enter_tree(
    _: int, growth: Growth, first_state: Array, position: int, lane: int, log: Log
) -> None:
    """Find room for the tree, and set the round in which the next one of its spec begins."""
    state, rows = growth.state[0], log.index_rows
    at = WIDTH * (1 + atomic_add(rows, N_TREES, 1))
    log.first_nodes[lane] = atomic_add(rows, N_NODES, state.n_nodes)
    rows[at + ROUND], rows[at + POSITION], rows[at + FAILED] = state.round, position, state.failed
    rows[at + FIRST_NODE], rows[at + SIZE] = log.first_nodes[lane], state.n_nodes
    first_state[0].round = state.round + 1


@portable
def _copy_node(node: int, growth: Growth, values: Array, lane: int, log: Log) -> None:
    if node >= growth.state[0].n_nodes:
        return
    at = log.first_nodes[lane] + node
    log.nodes[at] = growth.nodes[node]
    for output in range(log.n_values):
        log.values[at * log.n_values + output] = values[node * log.n_values + output]
    size, source = growth.nodes[node].category_count, growth.nodes[node].category_start
    if size > 0:
        place = atomic_add(log.index_rows, N_LISTED, size)
        log.nodes[at].category_start = place
        for index in range(size):
            log.categories[place + index] = growth.categories[source + index]


class TreeLog:
    """A replay keeps trees without telling the host, which counts a whole round as each begins."""

    def __init__(self, backend: Backend, round_size: int) -> None:
        self._backend, self._round_size = backend, round_size
        self._n_expected = self._room = 0
        self._trees: list[Tree | VectorTree] = []

    def attach(self, trees: Sequence[GrowingTree]) -> None:
        """Log the trees that grow in these lanes."""
        self._fetch()
        backend, growth, values = self._backend, trees[0].growth, trees[0].values
        capacity = trees[0].capacity
        n_listed = capacity // 2 * growth.list_size
        tree_bytes = capacity * NODE.itemsize + values.nbytes + 4 * n_listed
        for_a_round = min(self._round_size, ROUND_BYTES // tree_bytes)
        room = max(min(LOG_BYTES // tree_bytes + 1, MOST_TREES), for_a_round, len(trees))
        self._room = room
        self._log = Log(
            backend.zeros((1 + room, WIDTH), np.int64),
            backend.empty(room * capacity, NODE),
            backend.empty(room * n_listed, np.int32),
            backend.empty((room * capacity, values.shape[1]), np.float64),
            values.shape[1],
            backend.empty(len(trees), np.int64),
        )

    def begin_round(self) -> None:
        if self._n_expected + self._round_size > self._room:
            self._fetch()
            self._n_expected = 0
        self._n_expected += self._round_size

    def make_room(self) -> None:
        """Needed before each group of trees is kept."""
        if self._round_size > self._room:
            self._fetch()
        self._n_expected = self._n_expected or self._round_size  # After a `take` within a round

    def keep(self, tree: GrowingTree, position: int, first_state: Array) -> None:
        """`position` is the tree's in its round."""
        backend, growth, log = self._backend, tree.growth, self._log
        backend.for_each(enter_tree, 1, growth, first_state, position, tree.lane, log)
        backend.for_each(_copy_node, tree.capacity, growth, tree.values, tree.lane, log)

    def take(self) -> list[Tree | VectorTree]:
        self._fetch()
        trees, self._trees, self._n_expected = self._trees, [], 0
        return trees

    def _fetch(self) -> None:
        if not (self._n_expected and self._room):
            return
        download, log = self._backend.download, self._log
        counts, *rows = download(log.index_rows[: 1 + self._n_expected]).tolist()
        rows = sorted(rows[: counts[N_TREES]])
        for row in rows:
            if row[FAILED]:
                raise ValueError(
                    f"a gradient or hessian was NaN or infinite in round {row[ROUND]}. Check what "
                    "the objective returns, or lower eta or set max_delta_step if the margins ran "
                    "away."
                )
        if not rows:
            return
        nodes, listed = download(log.nodes[: counts[N_NODES]]), np.empty(0, np.int32)
        if counts[N_LISTED]:
            listed = download(log.categories[: counts[N_LISTED]])
        parts = [slice(row[FIRST_NODE], row[FIRST_NODE] + row[SIZE]) for row in rows]
        trees: list[Tree | VectorTree] = [*_trees(nodes, listed, parts)]
        if log.n_values:
            values = download(log.values[: counts[N_NODES]])
            pairs = zip(trees, parts, strict=True)
            trees = [VectorTree(tree.nodes, tree.categories, values[part]) for tree, part in pairs]
        self._trees += trees
        self._backend.clear(log.index_rows[0])


def _trees(nodes: NDArray[np.void], listed: NDArray[np.int32], parts: list[slice]) -> list[Tree]:
    """Trees with their own categories, in the order of their nodes. `parts` cover the nodes."""
    if listed.size == 0:
        return [Tree(nodes[part], listed) for part in parts]
    sizes, roots = nodes["category_count"], [part.start for part in parts]
    starts, tree_starts = np.r_[0, np.cumsum(sizes)], np.zeros(len(nodes), np.int64)
    tree_starts[roots] = starts[roots]
    sources = np.repeat(nodes["category_start"] - starts[:-1], sizes)
    listed = listed[sources + np.arange(sources.size)]
    nodes["category_start"] = (starts[:-1] - np.maximum.accumulate(tree_starts)) * (sizes > 0)
    return [Tree(nodes[part], listed[starts[part.start] : starts[part.stop]]) for part in parts]
