"""Binning on the CPU. A task copies a few columns out, then works on the keys of one at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.bin_lookup import (
    COARSE_BITS,
    Grid,
    Guide,
    fill_grid,
    fill_guide,
    find_cells,
    locate,
    make_grid,
    make_guide,
    most_cells,
)
from gpuboost.backends.cpu.quantiles import Rows, Workspace, cut_column
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.primitives import load, store
from gpuboost.backends.cpu.sorting import Entries, Spare, index, new_spare, sort_entries
from gpuboost.backends.stages.binning import (
    Batch,
    Binning,
    Edges,
    Found,
    Lows,
    Net,
    is_caught,
    key_at,
    keys_of,
    make_cuts,
    page_places,
)
from gpuboost.backends.stages.quantiles import MISSING_KEY
from gpuboost.layout import MISSING_BIN, NARROW_BINS, Array, Cuts, DenseValues, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

GROUP_COLUMNS = 16  # A cache line of a float32 row.
GROUP_BYTES = 2**24  # What a thread copies out at a time, unless it needs a longer column whole.
RUN_ROWS = 2**16
TILE_ROWS = 128
THREADED_CELLS = 2**15
NO_WEIGHTS = np.empty(0, np.int64)


class Run(NamedTuple):
    """A run of one column's rows. `cells` is room for `find_cells`."""

    keys: Array
    cells: Array


class Cutting(NamedTuple):
    """How whole columns are cut, and one thread's room to do it in."""

    n_bins: int
    weights: Array
    step: int  # One key in so many shapes the grid.
    typical: Array  # Room for those
    coarse: Array  # Of the Grid
    below: Array  # Of the Guide
    work: Workspace

    @classmethod
    def new(cls, n_rows: int, n_bins: int, weights: Array) -> Cutting:
        # Finer cells take longer to walk, and leave fewer keys to sort.
        step = int(2.5 * np.sqrt(n_rows / n_bins)) + 1
        typical, coarse = np.empty(-(-n_rows // step), "i8"), np.empty(1 << COARSE_BITS, "i8")
        n_cells = most_cells(len(typical))
        below, work = np.empty(n_cells + 1, np.uint32), Workspace.new(n_rows, n_cells, n_bins)
        return cls(n_bins, weights, step, typical, coarse, below, work)


@kernel
def _gather(
    values: DenseValues, features: Array, start: int, stop: int, columns: Array, length: int
) -> None:
    """Column k, of `length` cells, starts with the values of `features[k]` in these rows."""
    data, stride = values.data, index(values.row_stride)
    for first in range(start, stop, TILE_ROWS):
        for column in range(len(features)):
            tile = columns[column * length + first - start :][: min(TILE_ROWS, stop - first)]
            origin = index(first * values.row_stride + features[column] * values.column_stride)
            for row in range(len(tile)):
                tile[index(row)] = data[origin + index(row) * stride]


@kernel
def _write_keys(column: Array, missing: float, keys: Array) -> None:
    for row in range(len(keys)):
        keys[index(row)] = key_at(column, row, missing)


@kernel
def _assign_run(guide: Guide, run: Run, categorical: bool, bins: Array) -> None:
    for row in range(len(bins)):
        key = run.keys[index(row)]
        low = locate(guide, key, run.cells[index(row)])
        absent = (key == MISSING_KEY) | (categorical and key != guide.edges[low])
        bins[index(row)] = index(MISSING_BIN) if absent else low + index(1)


@kernel
def _count_run(guide: Guide, run: Run, weights: Array, tally: Array) -> None:
    for row in range(len(run.keys)):
        key = run.keys[index(row)]
        weight = (weights[index(row)] if len(weights) else 1) * (key != MISSING_KEY)
        edge = locate(guide, key, run.cells[index(row)])
        place = index(4) * edge + index(2) * index(key != guide.edges[edge])
        tally[place] += weight > 0
        tally[place + index(1)] += weight


@kernel
def _catch_run(guide: Guide, run: Run, weights: Array, strides: Array, seed: int) -> np.uint64:
    """The number of rows caught. They take the place of the first cells."""
    count = index(0)
    for row in range(len(run.keys)):
        key = run.keys[index(row)]
        stride = strides[locate(guide, key, run.cells[index(row)])]
        if stride > 1:
            stride = 1 * is_caught(stride, seed, row)
        counted = (key != MISSING_KEY) & (len(weights) == 0 or weights[index(row)] > 0)
        run.cells[count] = row
        count += index(stride * counted)
    return count


@kernel
def _sort_each(starts: Array, entries: Entries, spare: Spare) -> None:
    for column in range(len(starts) - 1):
        sort_entries(entries, spare, starts[column], starts[column + 1])


def _sort_columns(first: int, last: int, starts: Array, entries: Entries) -> None:
    own = starts[first : last + 1]
    _sort_each(own, entries, new_spare(int(np.diff(own).max(initial=0)), entries.weighted))


@kernel
def _cut_and_assign(cutting: Cutting, run: Run, bins: Array) -> None:
    """Choose a whole column's bins, in `cutting.work.choice`, and put its rows in them.

    One call does it all, since on a small table the calls take longer than the work.
    """
    n_bins, weights, step, typical, coarse, below, work = cutting
    for place in range(len(typical)):
        store(typical, place, load(run.keys, place * step))
    least, greatest, shift, n_cells = fill_grid(typical, coarse)
    grid = Grid(least, greatest, shift, n_cells, coarse)
    find_cells(grid, run.keys, run.cells)
    cut_column(
        Rows(len(bins), run.keys, run.cells, n_cells, weights, len(weights) > 0), n_bins, work
    )
    guide = Guide(work.choice.lows[: max(work.choice.counts[0], 1)], below[: n_cells + 1])
    fill_guide(grid, guide.edges, guide.below)
    _assign_run(guide, run, False, bins)


def _search(edges: Array) -> tuple[Grid, Guide]:
    grid = make_grid(edges[1:])
    return grid, make_guide(grid, edges)


def _assign(lows: Array, run: Run, categorical: bool, bins: Array) -> None:
    grid, guide = _search(keys_of(lows))
    find_cells(grid, *run)
    _assign_run(guide, run, categorical, bins)


class CpuBinning(Binning):
    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def bin(
        self,
        values: DenseValues,
        n_categories: NDArray[np.int64],
        weights: Array | None,
        n_bins: int,
    ) -> tuple[Cuts, Page]:
        n_rows, weights = values.n_rows, NO_WEIGHTS if weights is None else weights
        may_be_wide = np.where(n_categories > 0, n_categories, n_bins) >= NARROW_BINS
        narrow = np.empty((np.count_nonzero(~may_be_wide), n_rows), np.uint8)
        wide = np.empty((np.count_nonzero(may_be_wide), n_rows), np.int32)
        narrow_rows, wide_rows = iter(narrow), iter(wide)
        bins = [next(wide_rows if is_wide else narrow_rows) for is_wide in may_be_wide]
        lows = [np.empty(0, np.int64)] * values.n_features
        local = threading.local()

        def bin_column(feature: int, run: Run, rows: slice) -> None:
            if n_categories[feature]:
                _assign(np.arange(float(n_categories[feature])), run, True, bins[feature])
                return
            if not hasattr(local, "cutting"):
                local.cutting = Cutting.new(n_rows, n_bins, weights)
            _cut_and_assign(local.cutting, run, bins[feature])
            choice = local.cutting.work.choice
            lows[feature] = choice.lows[: choice.counts[0]].copy()

        self._visit(values, np.arange(values.n_features), bin_column, run_rows=n_rows)
        counts = np.array([len(own) for own in lows], np.int64)[n_categories == 0]
        cuts = make_cuts(n_categories, Lows(counts, np.concatenate([np.empty(0, np.int64), *lows])))
        if len(cuts.wide) < len(wide):  # Some features had fewer distinct values than bins.
            narrow = np.array([bins[feature] for feature in cuts.narrow], np.uint8)
            wide = wide[np.isin(np.flatnonzero(may_be_wide), cuts.wide)]
        return cuts, Page(0, n_rows, narrow, wide)

    def assign(self, values: DenseValues, cuts: Cuts, page: Page) -> None:
        places = page_places(cuts)

        def assign_run(feature: int, run: Run, rows: slice) -> None:
            place = places[feature]
            bins = page.narrow[place] if place >= 0 else page.wide[~place]
            lows = cuts.lows[cuts.offsets[feature] + 1 : cuts.offsets[feature + 1]]
            _assign(lows, run, bool(cuts.is_categorical[feature]), bins[rows])

        self._visit(values, np.arange(values.n_features), assign_run)

    def sort_columns(self, starts: Array, keys: Array, weights: Array) -> tuple[Array, Array]:
        width, entries = len(starts) - 1, Entries(keys, weights, True)
        cost = 20 * len(keys) // max(width, 1)
        self._backend.threads.split(_sort_columns, width, starts, entries, cost=cost)
        return keys, weights

    def count(self, batches: Iterable[Batch], features: NDArray[np.int64], edges: Edges) -> Array:
        tally = np.zeros((len(edges.keys), 2, 2), np.int64)

        def count_run(column: int, guide: Guide, run: Run, weights: Array) -> None:
            _count_run(guide, run, weights, tally[edges.offsets[column] :].reshape(-1))

        self._search_batches(batches, features, edges, count_run)
        return tally

    def collect(
        self, batches: Iterable[Batch], features: NDArray[np.int64], net: Net
    ) -> list[Found]:
        found: list[list[Found]] = [[] for _ in features]

        def collect_run(column: int, guide: Guide, run: Run, weights: Array) -> None:
            strides, seed = net.strides[net.edges.offsets[column] :], net.seed + len(found[column])
            rows = run.cells[: _catch_run(guide, run, weights, strides, seed)]
            found[column].append(Found(run.keys[rows], weights[rows] if len(weights) else weights))

        self._search_batches(batches, features, net.edges, collect_run)
        return [Found.join(found.pop(0)) for _ in features]

    def _search_batches(
        self,
        batches: Iterable[Batch],
        features: NDArray[np.int64],
        edges: Edges,
        visit: Callable[[int, Guide, Run, Array], None],
    ) -> None:
        searches = [_search(edges.keys[start:stop]) for start, stop in pairwise(edges.offsets)]

        def search_run(column: int, run: Run, rows: slice) -> None:
            grid, guide = searches[column]
            find_cells(grid, *run)
            visit(column, guide, run, NO_WEIGHTS if batch.weights is None else batch.weights[rows])

        for batch in batches:
            self._visit(batch.values, features, search_run)

    def _visit(
        self,
        values: DenseValues,
        features: NDArray[np.int64],
        visit: Callable[[int, Run, slice], None],
        run_rows: int = RUN_ROWS,
    ) -> None:
        """Call `visit(k, run, rows)` on runs of rows of `features[k]`. One thread owns each k."""
        n_rows, threads, data = values.n_rows, self._backend.threads, values.data
        if n_rows == 0 or len(features) == 0:
            return
        n_tasks = min(threads.count, len(features), n_rows * len(features) // THREADED_CELLS + 1)
        shares, run_rows = np.array_split(np.arange(len(features)), n_tasks), min(run_rows, n_rows)
        width = min(max(GROUP_BYTES // (run_rows * data.itemsize), 1), GROUP_COLUMNS)
        width = 1 if values.row_stride == 1 else min(width, len(shares[0]))
        # Allocated here, since malloc holds on to what other threads free. The padding keeps the
        # columns out of one another's cache sets.
        all_columns = np.empty((n_tasks, width, run_rows + 16), data.dtype)
        all_keys, all_cells = (np.empty((n_tasks, run_rows), kind) for kind in ("i8", "u4"))

        def visit_share(task: int) -> None:
            groups = np.array_split(shares[task], -(-len(shares[task]) // width))
            columns, keys, cells = all_columns[task], all_keys[task], all_cells[task]
            for group in groups:
                for start in range(0, n_rows, run_rows):
                    stop = min(start + run_rows, n_rows)
                    _gather(values, features[group], start, stop, columns, columns.shape[1])
                    run = Run(keys[: stop - start], cells[: stop - start])
                    for own, column in zip(columns, group.tolist(), strict=False):
                        _write_keys(own, values.missing, run.keys)
                        visit(column, run, slice(start, stop))

        threads.run(visit_share, n_tasks)
