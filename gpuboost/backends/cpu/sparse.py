"""Histograms of sparse data on the CPU.

A step has two loops. In `_route` a task takes a shard: it splits the shard's lists, and adds the
smaller children's rows to `summed`. In `_search` it takes a tile of features through every pair.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu import partition
from gpuboost.backends.cpu.partition import AHEAD, Lists, range_of
from gpuboost.backends.cpu.runtime.launch import Task, kernel, loop
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import load, part_of, store, to_int
from gpuboost.backends.cpu.runtime.signals import lock, unlock
from gpuboost.backends.cpu.runtime.threads import WORTH_A_THREAD
from gpuboost.backends.cpu.sparse_partition import (
    Columns,
    fetch_row,
    make_columns,
    mark_leaves,
    split_list,
)
from gpuboost.backends.stages.growing import SPLIT
from gpuboost.backends.stages.histogram import TreeWork
from gpuboost.backends.stages.quantize import OUTLIER, RUN, unpacked_row
from gpuboost.backends.stages.sparse import (
    SharedSparse,
    SparseBins,
    SparseTree,
    SparseWork,
    cut_into_tiles,
    has_missing_cell,
    pick_split,
    run_up,
    threshold_of,
    try_threshold,
)
from gpuboost.backends.stages.split import NO_SPLIT, may_split, order_of, record_split
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

ENTRY_NANOSECONDS = 3  # In a whole tree.
SHARDS_PER_THREAD = 8  # At most.
TILES_PER_THREAD = 4


class Sums(NamedTuple):
    """One tree's. A histogram is (n_cells, 2), for g and h."""

    slots: Array
    summed: Array  # int64, a histogram for each pair: zeros, between steps
    locks: Array  # Of those histograms.
    offers: Array  # SPLIT (children searched, n_tiles)


class Scratch(NamedTuple):
    """Each array has a row for each thread."""

    n_threads: int
    rights: Array  # int64, for a shard's rows
    packed: Array  # int64 (n_cells,), with h above g: zeros, between uses


@kernel
def _add_packed(bins: SparseBins, entries: Array, packed: Array) -> int:
    """For at most RUN rows. Gives the number of outliers, which it leaves out.

    `entries` is part of the lists' array, which is long enough to prefetch from.
    """
    n_outliers = 0
    for at in range(len(entries)):
        fetch_row(bins, entries, at)
        entry = load(entries, at)
        if entry & 0xFFFF == OUTLIER:
            n_outliers += 1
            continue
        amount, row = to_int(np.int16(entry)) + (to_int(np.int16(entry >> 16)) << 32), entry >> 32
        for place in range(load(bins.row_starts, row), load(bins.row_starts, row + 1)):
            cell = load(bins.cells, place)
            store(packed, cell, load(packed, cell) + amount)
    return n_outliers


@inline
def _add_to_cell(histogram: Array, cell: int, g: int, h: int) -> None:
    store(histogram, 2 * cell, load(histogram, 2 * cell) + g)
    store(histogram, 2 * cell + 1, load(histogram, 2 * cell + 1) + h)


@kernel
def _add_list(
    work: TreeWork, bins: SparseBins, entries: Array, sums: Sums, number: int, packed: Array
) -> None:
    """Add a run of rows to a pair's histogram. A few would not repay a pass over `packed`."""
    histogram, n_rows = sums.summed[2 * number * bins.n_cells :], len(entries)
    is_short = 2 * n_rows * len(bins.cells) < bins.n_cells * bins.n_rows
    n_left = n_rows if is_short else _add_packed(bins, entries, packed)
    lock(sums.locks, number)
    for cell in range(0 if is_short else bins.n_cells):
        both = load(packed, cell)
        g = to_int(np.int32(both))
        _add_to_cell(histogram, cell, g, (both - g) >> 32)
        store(packed, cell, 0)
    for entry in entries[: n_rows if n_left else 0]:
        if is_short or entry & 0xFFFF == OUTLIER:
            row = entry >> 32
            g, h = unpacked_row(work.growth.state, work.gradients, row)
            for place in range(load(bins.row_starts, row), load(bins.row_starts, row + 1)):
                _add_to_cell(histogram, load(bins.cells, place), g, h)
    unlock(sums.locks, number)


@loop
def _route(
    task: Task,
    work: TreeWork,
    columns: Columns,
    lists: Lists,
    sums: Sums,
    scratch: Scratch,
    summing: bool,
) -> None:
    growth, shard = work.growth, task.number
    rights = part_of(scratch.rights, task.thread, scratch.n_threads)
    packed = part_of(scratch.packed, task.thread, scratch.n_threads)
    n_pairs = growth.state[0].n_pairs
    for turn in range(n_pairs):
        number = (turn + shard * n_pairs // task.n_tasks) % n_pairs  # So that few wait for a lock.
        pair = growth.pairs[number]
        if pair.parent >= 0:
            split_list(columns, lists, growth, to_int(pair.parent), shard, rights)
        if summing and pair.searched:
            start, stop = range_of(lists, pair.smaller, shard)
            for first in range(start, stop, RUN):
                run = lists.entries[first : min(first + RUN, stop)]
                _add_list(work, columns.bins, run, sums, number, packed)


@kernel
def _scan(
    work: TreeWork, columns: Array, first: int, stop: int, node: int, lefts: Array, offer: Any
) -> None:
    growth, best = work.growth, (NO_SPLIT, 0, 0, 0)
    state, total = growth.state[0], growth.totals[node]
    for feature in range(first, stop):
        column = columns[feature]
        if column.start == column.stop or not may_split(growth, work.features, node, feature):
            continue
        missing, sign = (0, 0), load(growth.signs, feature)
        if has_missing_cell(column):
            missing = load(lefts, 2 * column.start), load(lefts, 2 * column.start + 1)
        for cell in range(column.start, column.stop):
            left = load(lefts, 2 * cell), load(lefts, 2 * cell + 1)
            order = order_of(feature, threshold_of(column, cell), 0)
            best = try_threshold(state, total, sign, order, left, missing, best)
    record_split(offer, best[0], 0.0, best[1], best[2], best[3], 0)


@loop
def _search(task: Task, work: TreeWork, bins: SparseBins, tiles: Array, sums: Sums) -> None:
    growth, columns, size = work.growth, bins.columns, 2 * bins.n_cells
    state, first, stop = growth.state[0], tiles[task.number], tiles[task.number + 1]
    low, high = 2 * columns[first].start, 2 * columns[stop - 1].stop
    for number in range(state.n_pairs):
        pair = growth.pairs[number]
        if not pair.searched:
            continue
        summed = sums.summed[number * size :]
        smaller = sums.slots[pair.spare * size :] if pair.kept else summed
        larger = sums.slots[max(pair.source, 0) * size :]
        for column in columns[first:stop]:
            run_up(column, growth.totals[pair.smaller], summed, smaller)
        for at in range(low, high if pair.larger >= 0 else low):
            store(larger, at, load(larger, at) - load(smaller, at))
        for side in range(1 + (pair.larger >= 0)):
            node = to_int(pair.larger if side else pair.smaller)
            offer = sums.offers[(node - state.first_child) * task.n_tasks + task.number]
            _scan(work, columns, first, stop, node, larger if side else smaller, offer)
        for at in range(low, high):
            store(summed, at, 0)


class CpuSparse:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def share(self, work: SparseWork) -> SharedSparse:
        return _Shared(self._backend, work)


class _Shared:
    def __init__(self, backend: CpuBackend, work: SparseWork) -> None:
        self.backend, self.work = backend, work
        n_rows, n_cells, n_threads = work.bins.n_rows, work.bins.n_cells, backend.threads.count
        self.cost = ENTRY_NANOSECONDS * work.bins.cells.size
        per_tree = max(min(n_threads // work.n_trees, self.cost // WORTH_A_THREAD), 1)
        self.n_shards = per_tree * max(min(n_rows // (per_tree * RUN), SHARDS_PER_THREAD), 1)
        self.columns = make_columns(backend, work.bins, self.n_shards)
        self.tiles = cut_into_tiles(work.columns, n_cells // (TILES_PER_THREAD * per_tree) + 1)
        self.scratch = Scratch(
            n_threads,
            rights=np.empty((n_threads, n_rows // self.n_shards + 1), np.int64),
            packed=np.zeros((n_threads, n_cells), np.int64),
        )

    def for_tree(self, work: TreeWork) -> SparseTree:
        return _Tree(self, work)


class _Tree:
    def __init__(self, shared: _Shared, work: TreeWork) -> None:
        self._backend, self._work, self._submit = shared.backend, work, shared.backend.queue.submit
        n_shards, n_summed, cost = shared.n_shards, shared.work.n_summed, shared.cost
        columns = shared.columns._replace(marks=np.zeros(shared.work.bins.n_rows, np.uint8))
        self._n_tiles, n_cells = len(shared.tiles) - 1, columns.bins.n_cells
        self.leaves = packed = work.gradients.packed  # Written once all the sums are done.
        lists = Lists(
            np.zeros(columns.page.n_rows + AHEAD, np.int64),
            np.empty(work.growth.nodes.size * n_shards * 2, np.int64),
            n_shards,
            self.leaves,
        )
        self._sums = sums = Sums(
            slots=np.empty(work.cache.n_slots * 2 * n_cells, np.int64),
            summed=np.zeros(n_summed * 2 * n_cells, np.int64),
            locks=np.zeros(n_summed, np.int64),
            offers=np.zeros(2 * n_summed * self._n_tiles, SPLIT),
        )
        self._list_root = partition.list_root.bind(n_shards, lists, columns.page, packed, cost=cost)
        self._routes = [
            _route.bind(n_shards, work, columns, lists, sums, shared.scratch, summing, cost=cost)
            for summing in (False, True)
        ]
        self._search = _search.bind(
            self._n_tiles, work, columns.bins, shared.tiles, sums, cost=cost
        )
        self._mark_leaves = mark_leaves.bind(n_shards, work.growth, columns, lists, cost=cost)

    def route(self, is_root: bool, summing: bool) -> None:
        if is_root:
            self._submit(self._list_root)
        self._submit(self._routes[summing])

    def search(self, most_pairs: int) -> None:
        self._submit(self._search)
        growth, features, offers = self._work.growth, self._work.features, self._sums.offers
        self._backend.for_each(pick_split, 2 * most_pairs, growth, features, offers, self._n_tiles)

    def finish(self) -> None:
        self._submit(self._mark_leaves)
