"""Finished trees, kept on the back end and brought to the host many at a time."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import NODE, Array, Tree
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add

LOG_BYTES = 2**21
MOST_TREES = 4096

# The log's counts: categories so far, the round that failed, and where each tree starts.
_LISTED, _FAILED, _STARTS = 0, 1, 2


@portable
def _log_node(
    node: int, growth: Growth, tree: int, counts: Array, nodes: Array, categories: Array
) -> None:
    n_nodes, start = growth.state[0].n_nodes, counts[_STARTS + tree]
    if node == 0:
        counts[_STARTS + tree + 1], counts[_FAILED] = start + n_nodes, growth.state[0].failed_round
    if node < n_nodes:
        nodes[start + node] = growth.nodes[node]
        size, source = growth.nodes[node].category_count, growth.nodes[node].category_start
        if size > 0:
            place = atomic_add(counts, _LISTED, size)
            nodes[start + node].category_start = place
            for index in range(size):
                categories[place + index] = growth.categories[source + index]


class TreeLog:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._n_logged = 0
        self._trees: list[Tree] = []

    def attach(self, growth: Growth) -> None:
        """Log the trees that grow in these arrays."""
        self._fetch()
        self._growth, capacity = growth, growth.nodes.size
        n_listed = capacity // 2 * growth.list_size
        self._room = min(LOG_BYTES // (growth.nodes.nbytes + 4 * n_listed) + 1, MOST_TREES)
        self._counts = self._backend.zeros(_STARTS + self._room + 1, np.int64)
        self._nodes = self._backend.empty(self._room * capacity, NODE)
        self._categories = self._backend.empty(self._room * n_listed, np.int32)

    def keep(self) -> None:
        if self._n_logged == self._room:
            self._fetch()
        arguments = self._growth, self._n_logged, self._counts, self._nodes, self._categories
        self._backend.for_each(_log_node, self._growth.nodes.size, *arguments)
        self._n_logged += 1

    def take(self) -> list[Tree]:
        self._fetch()
        trees, self._trees = self._trees, []
        return trees

    def _fetch(self) -> None:
        if self._n_logged == 0:
            return
        download = self._backend.download
        counts = download(self._counts[: _STARTS + self._n_logged + 1]).tolist()
        if counts[_FAILED] >= 0:
            raise ValueError(
                f"a gradient or hessian was NaN or infinite in round {counts[_FAILED]}. Check what "
                "the objective returns, or lower eta or set max_delta_step if the margins ran away."
            )
        nodes = download(self._nodes[: counts[-1]])
        listed = np.empty(0, np.int32)
        if counts[_LISTED]:
            listed = download(self._categories[: counts[_LISTED]])
        trees = [_tree(nodes[start:stop], listed) for start, stop in pairwise(counts[_STARTS:])]
        self._trees, self._n_logged = self._trees + trees, 0
        self._backend.clear(self._counts)


def _tree(nodes: NDArray[np.void], listed: NDArray[np.int32]) -> Tree:
    """A tree with its own categories, in the order of its nodes."""
    if listed.size == 0:
        return Tree(nodes, listed)
    sizes = nodes["category_count"]
    starts = np.cumsum(sizes) - sizes
    sources = np.repeat(nodes["category_start"] - starts, sizes)
    nodes["category_start"] = starts * (sizes > 0)
    return Tree(nodes, listed[sources + np.arange(sources.size)])
