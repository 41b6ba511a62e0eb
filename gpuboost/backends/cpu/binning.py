"""Binning on the CPU. A task copies a few columns out as keys, then works on one at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.jit import flatten, kernel
from gpuboost.backends.cpu.search import locate, make_guide
from gpuboost.backends.cpu.sorting import Entries, index, sort_entries
from gpuboost.backends.stages.binning import (
    Binning,
    Edges,
    Lows,
    keys_of,
    page_places,
    places_in,
)
from gpuboost.backends.stages.quantiles import (
    MISSING_KEY,
    Choice,
    SortedColumns,
    choose_bins,
    is_counted,
)
from gpuboost.layout import MISSING_BIN, Array, Cuts, DenseValues, Page
from gpuboost.portable.keys import ordered_key

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

GROUP_COLUMNS = 16  # A cache line of a float32 row.
GROUP_KEYS = 2**22  # What a thread holds while it sorts, unless one column is more.
TILE_ROWS = 256
RUN_ROWS = 2**16
THREADED_CELLS = 2**15


@kernel
def gather(values: DenseValues, features: Array, start: int, stop: int, keys: Array) -> None:
    """`keys[k, : stop - start]` become the keys of `features[k]` in these rows."""
    data, stride = values.data, index(values.row_stride)
    for first in range(start, stop, TILE_ROWS):
        for column in range(len(features)):
            tile = keys[column, first - start : min(first + TILE_ROWS, stop) - start]
            origin = index(first * values.row_stride + features[column] * values.column_stride)
            for row in range(len(tile)):
                value = np.float64(data[origin + index(row) * stride])
                counted = is_counted(value, values.missing)
                tile[index(row)] = ordered_key(value) if counted else MISSING_KEY


@kernel(allocates=True)
def _cut_column(
    entries: Entries, weights: Array, spare: Entries, n_bins: int, choice: Choice
) -> None:
    """Cut a column from its keys in row order. The entries' weights are filled in here."""
    keys, count = entries.keys, index(0)
    for row in range(len(keys)):
        key = keys[count] = keys[index(row)]
        counted = key != MISSING_KEY
        if entries.weighted:
            entries.weights[count] = weights[index(row)]
            counted &= weights[index(row)] > 0
        count += index(counted)
    starts = np.zeros(2, np.int64)
    starts[1] = count
    sort_entries(entries, spare, starts[0], starts[1])
    for place in range(1, starts[1] if entries.weighted else 0):
        entries.weights[index(place)] += entries.weights[index(place - 1)]
    no_kinds = np.empty(0, np.uint8)
    columns = SortedColumns(
        starts, entries.keys, entries.weights, entries.weighted, no_kinds, np.bool_(False)
    )
    choose_bins(starts[0], columns, n_bins, choice)


@kernel(allocates=True)
def _assign_columns(
    keys: Array, features: Array, edges: Edges, categorical: Array, places: Array, page: Page
) -> None:
    """Bin these keys, whose rows start at `page.first_row` within the page."""
    bins = np.empty(page.n_rows, np.int32)
    for column in range(len(features)):
        feature, own = features[column], keys[column, : page.n_rows]
        lows = edges.keys[edges.offsets[feature] + 1 : edges.offsets[feature + 1]]
        locate(make_guide(lows), own, bins)
        for row in range(len(bins)):
            bins[index(row)] = (
                MISSING_BIN if own[index(row)] == MISSING_KEY else bins[index(row)] + 1
            )
        if categorical[feature]:
            for row in range(len(bins)):
                if bins[row] != MISSING_BIN and own[row] != lows[bins[row] - 1]:
                    bins[row] = MISSING_BIN
        if places[feature] >= 0:
            narrow = page.narrow[places[feature], page.first_row :]
            for row in range(len(bins)):
                narrow[index(row)] = bins[index(row)]
        else:
            wide = page.wide[~places[feature], page.first_row :]
            for row in range(len(bins)):
                wide[index(row)] = bins[index(row)]


def new_entries(length: int, weighted: bool) -> Entries:
    return Entries(np.empty(length, np.int64), np.empty(length * weighted, np.int64), weighted)


class CpuBinning(Binning):
    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def cut(
        self, values: DenseValues, features: NDArray[np.int64], weights: Array | None, n_bins: int
    ) -> Lows:
        (values,) = flatten((values,))
        n_rows, weighted, room = values.n_rows, weights is not None, min(n_bins, values.n_rows)
        weights = np.empty(0, np.int64) if weights is None else weights
        counts, lows = np.empty(len(features), np.int64), np.empty((len(features), room))
        shares = np.array_split(np.arange(len(features)), self._n_tasks(n_rows * len(features)))

        def cut_share(task: int) -> None:
            share = shares[task]
            width = max(min(GROUP_COLUMNS, GROUP_KEYS // max(n_rows, 1), len(share)), 1)
            keys = np.empty((width, n_rows), np.int64)
            carried, spare = np.empty_like(weights), new_entries(n_rows, weighted)
            slots, picks = np.zeros(1, np.int64), np.empty(2 * room, np.int64)
            for first in range(0, len(share), width):
                group = share[first : first + width]
                gather(values, features[group], 0, n_rows, keys)
                for own, column in zip(keys, group, strict=False):
                    choice = Choice(slots, counts[column:], lows[column], picks)
                    _cut_column(Entries(own, carried, weighted), weights, spare, n_bins, choice)

        self._backend.threads.run(cut_share, len(shares))
        return Lows(counts, lows.reshape(-1)[places_in(np.arange(len(features)) * room, counts)])

    def assign(self, values: DenseValues, cuts: Cuts, page: Page) -> None:
        edges, places = Edges(cuts.offsets, keys_of(cuts.lows)), page_places(cuts)

        def assign_run(keys: Array, features: Array, start: int, stop: int) -> None:
            run = Page(start, stop - start, page.narrow, page.wide)
            _assign_columns(keys, features, edges, cuts.is_categorical, places, run)

        self._visit(values, np.arange(values.n_features), assign_run)

    def _n_tasks(self, cells: int) -> int:
        return min(self._backend.threads.count, cells // THREADED_CELLS + 1)

    def _visit(
        self,
        values: DenseValues,
        features: NDArray[np.int64],
        visit: Callable[[Array, Array, int, int], None],
    ) -> None:
        """Call `visit(keys, some features, start, stop)` in parallel, until all is covered."""
        (values,) = flatten((values,))
        n_rows, n_tasks = values.n_rows, self._n_tasks(values.n_rows * len(features))
        width = min(GROUP_COLUMNS, -(-len(features) // n_tasks)) or 1
        pieces = [
            (features[first : first + width], start, min(start + RUN_ROWS, n_rows))
            for first in range(0, len(features), width)
            for start in range(0, n_rows, RUN_ROWS)
        ]

        def visit_share(task: int) -> None:
            keys = np.empty((width, min(n_rows, RUN_ROWS)), np.int64)
            for group, start, stop in pieces[task::n_tasks]:
                gather(values, group, start, stop, keys)
                visit(keys, group, start, stop)

        self._backend.threads.run(visit_share, n_tasks)
