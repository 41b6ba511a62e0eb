"""The order of the rows within each query."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.layout import Array, Targets
from gpuboost.portable import portable
from gpuboost.portable.keys import ordered_key

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

MOST_TO_COUNT = 512  # Ranking by counting is quadratic, but beats two sorts on short queries.


@portable
def _find_query(row: int, starts: Array, n_queries: int, queries: Array) -> None:
    low = 0
    high = n_queries
    while high - low > 1:
        middle = (low + high) >> 1
        if starts[middle] <= row:
            low = middle
        else:
            high = middle
    queries[row] = low


@portable
def _descending_key(row: int, values: Array, keys: Array) -> None:
    keys[row] = -ordered_key(values[row])


@portable
def _place_by_counting(row: int, keys: Array, starts: Array, queries: Array, order: Array) -> None:
    start = max(starts[queries[row]], 0)
    key = keys[row]
    place = start
    for other in range(start, starts[queries[row] + 1]):
        place += 1 if keys[other] < key + (1 if other < row else 0) else 0
    order[place] = row


@portable
def _gather(index: int, values: Array, indices: Array, out: Array) -> None:
    out[index] = values[indices[index]]


class Queries:
    """Query q owns the rows from `starts[q]` up to `starts[q + 1]`. With no qid there is one."""

    def __init__(self, backend: Backend, targets: Targets) -> None:
        self._backend, self._n_rows = backend, targets.n_rows
        self.starts = targets.query_starts
        if self.starts is None:
            self.starts = backend.upload(np.unique(np.array([0, targets.n_rows], np.int64)))
        self.count = self.starts.size - 1
        self.longest = int(np.diff(backend.download(self.starts)).max(initial=0))
        self.of_row = backend.empty(targets.n_rows, np.int64)
        backend.for_each(_find_query, self._n_rows, self.starts, self.count, self.of_row, cost=20)

    def order(self, values: Array) -> Array:
        """int64 (n_rows,): the rows by query, then by falling value. Ties keep their order."""
        backend, n_rows = self._backend, self._n_rows
        keys, order = backend.empty(n_rows, np.int64), backend.empty(n_rows, np.int64)
        backend.for_each(_descending_key, n_rows, values, keys)
        if self.longest <= MOST_TO_COUNT:
            backend.for_each(
                _place_by_counting, n_rows, keys, self.starts, self.of_row, order, cost=30
            )
        else:
            by_value = backend.reduce.argsort(keys)
            backend.for_each(_gather, n_rows, self.of_row, by_value, keys)
            backend.for_each(_gather, n_rows, by_value, backend.reduce.argsort(keys), order)
        return order
