"""Splitting the lists of `partition` by sparse features, on the CPU.

A common feature has a column of bins, as in dense data. For a rare one, each cell has a list of its
rows. A split marks those that part from the rows with no entry, and the marks serve as a column.
Where that would take longer, as in a small node, the feature is looked up in each row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuboost.backends.cpu import sides
from gpuboost.backends.cpu.partition import (
    AHEAD,
    Lists,
    mark_listed,
    range_of,
    set_range,
    shard_rows,
)
from gpuboost.backends.cpu.runtime.launch import Task, kernel, loop, share_of
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import load, part_of, prefetch, store, to_int
from gpuboost.backends.stages.binning import offsets_of
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.partition import child_for_bin
from gpuboost.backends.stages.sparse import SparseBins, bin_in_row, bin_of, is_narrow, owners_of
from gpuboost.layout import LEAF, Array, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

COMMON = 16  # A feature is common if one in so many rows lists it, and its bins fit a byte.
MARKS_PER_LOOKUP = 4  # That take the same time.


class Columns(NamedTuple):
    bins: SparseBins
    page: Page  # Of the common features.
    places: Array  # int32 (n_features,): the row in `page.narrow`, or -1
    starts: Array  # int64 (n_shards * n_cells + 1,): in `rows`, of each shard's cells
    rows: Array  # int32, for the rare features
    marks: Array  # uint8 (n_rows,): zeros, between uses. Each tree has its own.


@loop
def _count_rows(task: Task, bins: SparseBins, every_count: Array) -> None:
    """A task is a shard, here and below."""
    counts = part_of(every_count, task.number, task.n_tasks)
    start, stop = share_of(task, bins.n_rows)
    for cell in bins.cells[bins.row_starts[start] : bins.row_starts[stop]]:
        store(counts, cell, load(counts, cell) + 1)


@loop
def _fill_columns(task: Task, columns: Columns, owners: Array, every_cursor: Array) -> None:
    """`owners` has each cell's feature."""
    bins, cursors = columns.bins, part_of(every_cursor, task.number, task.n_tasks)
    start, stop = share_of(task, bins.n_rows)
    for row in range(start, stop):
        for at in range(load(bins.row_starts, row), load(bins.row_starts, row + 1)):
            cell = load(bins.cells, at)
            feature = load(owners, cell)
            place = load(columns.places, feature)
            if place >= 0:
                bin = bin_of(bins.columns[feature], cell)
                store(columns.page.narrow, place * bins.n_rows + row, bin)
            else:
                store(columns.rows, load(cursors, cell), row)
                store(cursors, cell, load(cursors, cell) + 1)


def make_columns(backend: CpuBackend, bins: SparseBins, n_shards: int) -> Columns:
    features, cost = bins.columns, 2 * bins.cells.size
    counts = np.zeros((n_shards, bins.n_cells), np.int64)
    backend.queue.submit(_count_rows.bind(n_shards, bins, counts, cost=cost))
    backend.queue.host_turn()
    owners = owners_of(features)
    is_common = COMMON * np.bincount(owners, counts.sum(axis=0), len(features)) >= bins.n_rows
    is_common &= is_narrow(features)
    narrow = np.repeat(features["absent"][is_common].astype(np.uint8), bins.n_rows)
    starts = offsets_of((counts * ~is_common[owners]).ravel())
    columns = Columns(
        bins,
        Page(0, bins.n_rows, narrow, np.empty(0, np.int32)),
        np.where(is_common, np.cumsum(is_common) - 1, -1).astype(np.int32),
        starts,
        rows=np.empty(starts[-1], np.int32),
        marks=np.empty(0, np.uint8),
    )
    cursors = starts[:-1].copy()
    backend.queue.submit(_fill_columns.bind(n_shards, columns, owners, cursors, cost=cost))
    return columns


@inline
def fetch_row(bins: SparseBins, entries: Array, at: int) -> None:
    """Prefetch for later entries: first where a row starts, and then its cells."""
    prefetch(bins.row_starts, load(entries, at + AHEAD) >> 32)
    prefetch(bins.cells, load(bins.row_starts, load(entries, at + AHEAD // 2) >> 32))


@inline
def _mark(columns: Columns, growth: Growth, node: int, shard: int, mark: int) -> None:
    """Set the marks of the rows that do not go with the absent bin."""
    column = columns.bins.columns[growth.nodes[node].feature]
    bulk = child_for_bin(growth, node, column.absent)
    for cell in range(column.start, column.stop):
        if child_for_bin(growth, node, bin_of(column, cell)) != bulk:
            place = shard * columns.bins.n_cells + cell
            for at in range(load(columns.starts, place), load(columns.starts, place + 1)):
                store(columns.marks, load(columns.rows, at), mark)


@kernel
def split_list(
    columns: Columns, lists: Lists, growth: Growth, node: int, shard: int, rights: Array
) -> None:
    bins, branch, entries = columns.bins, growth.nodes[node], lists.entries
    feature, (start, stop) = to_int(branch.feature), range_of(lists, node, shard)
    column, place = bins.columns[feature], load(columns.places, feature)
    starts = columns.starts[shard * bins.n_cells :]
    shift, last = 1 - branch.default_left, to_int(growth.splits[node].bin)
    if place >= 0:
        narrow = columns.page.narrow[place * bins.n_rows :]
        middle = sides.split_list(entries, (start, stop), rights, narrow, None, shift, last)
    elif starts[column.stop] - starts[column.start] < MARKS_PER_LOOKUP * (stop - start):
        bulk = child_for_bin(growth, node, column.absent) - branch.left
        _mark(columns, growth, node, shard, 1)
        middle = sides.split_list(entries, (start, stop), rights, columns.marks, None, bulk, bulk)
        _mark(columns, growth, node, shard, 0)
    else:
        n_right = 0
        for at in range(start, stop):
            fetch_row(bins, entries, at)
            entry = load(entries, at)
            store(entries, at - n_right, entry)
            store(rights, n_right, entry)
            bin = bin_in_row(bins, entry >> 32, feature)
            n_right += child_for_bin(growth, node, bin) - branch.left
        middle = stop - n_right
        for index in range(n_right):
            store(entries, middle + index, load(rights, index))
    set_range(lists, branch.left, shard, start, middle)
    set_range(lists, branch.left + 1, shard, middle, stop)


@loop
def mark_leaves(task: Task, growth: Growth, columns: Columns, lists: Lists) -> None:
    shard, bins = task.number, columns.bins
    mark_listed(lists, growth, shard)
    for at in range(range_of(lists, 0, shard)[1], shard_rows(lists, columns.page, shard)[1]):
        row, node = load(lists.entries, at) >> 32, 0
        while growth.nodes[node].feature != LEAF:
            feature = to_int(growth.nodes[node].feature)
            place = load(columns.places, feature)
            if place >= 0:
                bin = load(columns.page.narrow, place * bins.n_rows + row)
            else:
                bin = bin_in_row(bins, row, feature)
            node = child_for_bin(growth, node, bin)
        store(lists.leaves, row, node)
