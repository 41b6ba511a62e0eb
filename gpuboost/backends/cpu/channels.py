"""Histograms with many channels on the CPU.

Rows of one amount are added a column at a time, and a task owns its columns. Rows of several are
first listed by target. A task then takes a stretch of that list, a group of features and a tile of
amounts, which it adds to each bin with one vector instruction, in cells that stay in its cache.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir

from gpuboost.backends.cpu.groups import WIDTH, Groups, copy_by_row, make_groups
from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import (
    address,
    load,
    part_of,
    parts_of,
    prefetch,
    primitive,
    store,
)
from gpuboost.backends.cpu.runtime.signals import lock, unlock
from gpuboost.backends.stages.channels import Adder, RowSums
from gpuboost.layout import NARROW_BINS, Array, Cuts, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

TILE = 8  # Amounts: a cache line.
RUN = 8192  # Rows whose targets and amounts stay in cache from one column to the next.
AHEAD = 16  # Rows to prefetch for.
ROWS_PER_TASK = 4096  # At least, to pay for moving its cells to the histograms.
N_LOCKS = 64


class _Histograms(NamedTuple):
    cells: Array
    n_targets: int
    n_tiles: int
    n_bins: int


class _Lists(NamedTuple):
    rows: Array  # int32 (page_rows + AHEAD,), counted from the page's first
    ends: Array  # int64 (1 + n_targets,): first of the rows to skip, whose target is -1


@inline
def _add_amounts(
    cells: Array,
    stride: int,
    column: Array,
    targets: Array,
    amounts: Array,
    start: int,
    stop: int,
    tile: int,
) -> None:
    for row in range(start, stop):
        if load(targets, row) >= 0:
            at = (load(targets, row) * stride + load(column, row)) * tile
            for number in range(tile):
                store(
                    cells,
                    at + number,
                    load(cells, at + number) + load(amounts, row * tile + number),
                )


@loop
def _add_columns(
    task: Task,
    bins: Array,
    starts: Array,
    first_row: int,
    targets: Array,
    rows: RowSums,
    histograms: _Histograms,
) -> None:
    """A task takes some (column, tile) pairs. `starts` is where each column's bins do."""
    n_rows, cells, n_tiles = len(bins) // len(starts), histograms.cells, histograms.n_tiles
    first, stop = share_of(task, len(starts) * n_tiles)
    for run in range(0, n_rows, RUN):
        for pair in range(first, stop):
            column, tile = bins[pair // n_tiles * n_rows :], pair % n_tiles
            start = tile * histograms.n_bins + starts[pair // n_tiles]
            amounts = rows.amounts[(tile * rows.n_rows + first_row) * rows.tile :]
            own, stride = cells[start * rows.tile :], n_tiles * histograms.n_bins
            own_targets, stop_row = targets[first_row:], min(run + RUN, n_rows)
            if rows.tile == 1:
                _add_amounts(own, stride, column, own_targets, amounts, run, stop_row, 1)
            else:
                _add_amounts(own, stride, column, own_targets, amounts, run, stop_row, TILE)


@loop
def _list_rows(task: Task, targets: Array, lists: _Lists) -> None:
    """A counting sort, which leaves each target's rows in order."""
    ends, n_listed = lists.ends, 0
    for target in range(len(ends)):
        ends[target] = 0
    for row in range(len(targets)):
        bucket = load(targets, row) + 1
        store(ends, bucket, load(ends, bucket) + 1)
    for target in range(len(ends)):
        ends[target], n_listed = n_listed, n_listed + ends[target]
    for row in range(len(targets)):
        bucket = load(targets, row) + 1
        store(lists.rows, load(ends, bucket), row)
        store(ends, bucket, load(ends, bucket) + 1)


@primitive(
    lambda cells, firsts, bins, a, amounts, b: (None, cells, firsts, bins, int, amounts, int)
)
def _add_to_features(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Add the tile at `amounts[source]` to cell `firsts[k] + bins[start + k]`, for every k.

    Spelled out for each feature of a group, which halves the time that a loop takes.
    """
    _cells, firsts, _bins, start, _amounts, source = values
    vector = ir.VectorType(start.type, TILE).as_pointer()

    def place(argument: int, index: Any) -> Any:
        return address(context, builder, signature.args[argument], values[argument], index)

    tile = builder.load(builder.bitcast(place(4, source), vector), align=8)
    n_features = parts_of(context, builder, signature.args[1], firsts).nitems
    number, done = start.type, builder.append_basic_block()
    for feature in map(number, range(WIDTH)):
        more = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed(">", n_features, feature), more, done)
        builder.position_at_end(more)
        bin = builder.zext(builder.load(place(2, builder.add(start, feature))), number)
        cell = builder.add(builder.load(place(1, feature)), bin)
        sums = builder.bitcast(place(0, builder.mul(cell, number(TILE))), vector)
        builder.store(builder.add(builder.load(sums, align=8), tile), sums, align=8)
    builder.branch(done)
    builder.position_at_end(done)


@inline
def _move_cells(cells: Array, histogram: Array, n_bins: int) -> None:
    """Add one feature's cells to a histogram, and zero them."""
    for cell in range(n_bins * TILE):
        store(histogram, cell, load(histogram, cell) + load(cells, cell))
        store(cells, cell, 0)


class _Tiled(NamedTuple):
    groups: Groups
    first_cells: Array  # int64: of each feature in `groups.order`, within its group's cells
    first_bins: Array  # int64: of each, in the histograms
    n_threads: int
    cells: Array  # int64 (n_threads, WIDTH * NARROW_BINS, TILE): zeros, between uses
    locks: Array


@loop
def _add_tiles(
    task: Task, page: Page, lists: _Lists, rows: RowSums, tiled: _Tiled, histograms: _Histograms
) -> None:
    groups, n_tiles = tiled.groups, histograms.n_tiles
    n_kinds = groups.n_by_row * n_tiles
    kind, stretch = task.number % n_kinds, Task(task.number // n_kinds, task.n_tasks // n_kinds, 0)
    group, tile = kind % groups.n_by_row, kind // groups.n_by_row
    first, stop = groups.starts[group], groups.starts[group + 1]
    cells, firsts = (
        part_of(tiled.cells, task.thread, tiled.n_threads),
        tiled.first_cells[first:stop],
    )
    bins = groups.by_row[group * page.n_rows * WIDTH :]
    amounts = rows.amounts[(tile * rows.n_rows + page.first_row) * TILE :]
    start, end = share_of(stretch, lists.ends[-1] - lists.ends[0])
    start, end = lists.ends[0] + start, lists.ends[0] + end
    for target in range(histograms.n_targets):
        last = min(lists.ends[1 + target], end)
        if last <= start:
            continue
        for at in range(start, last):
            coming, row = load(lists.rows, at + AHEAD), load(lists.rows, at)
            prefetch(bins, coming * WIDTH)
            prefetch(amounts, coming * TILE)
            _add_to_features(cells, firsts, bins, row * WIDTH, amounts, row * TILE)
        start, first_bin = last, (target * n_tiles + tile) * histograms.n_bins
        lock(tiled.locks, target * n_kinds + kind)
        for position in range(first, stop):
            _move_cells(
                cells[tiled.first_cells[position] * TILE :],
                histograms.cells[(first_bin + tiled.first_bins[position]) * TILE :],
                groups.offsets[position + 1] - groups.offsets[position],
            )
        unlock(tiled.locks, target * n_kinds + kind)


class CpuChannels:
    tile = TILE

    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def zeros(self, size: int) -> Array:
        spare = self._backend.zeros(size + TILE, np.int64)
        return spare[-spare.ctypes.data // 8 % TILE :][:size]

    def adder(self, cuts: Cuts, page_rows: int, rows: RowSums) -> Adder:
        return _CpuAdder(self._backend, cuts, page_rows, rows)


class _CpuAdder:
    def __init__(self, backend: CpuBackend, cuts: Cuts, page_rows: int, rows: RowSums) -> None:
        self._backend, self._cuts, self._rows = backend, cuts, rows
        self._tiled: _Tiled | None = None
        if rows.tile == TILE and len(cuts.narrow):
            groups, n_threads = make_groups(cuts, page_rows), backend.threads.count
            group_firsts = groups.offsets[groups.starts[:-1]].repeat(np.diff(groups.starts))
            self._listed = np.zeros(page_rows + AHEAD, np.int32)
            self._tiled = _Tiled(
                groups,
                first_cells=groups.offsets[:-1] - group_firsts,
                first_bins=cuts.offsets[groups.order],
                n_threads=n_threads,
                cells=backend.channels.zeros(n_threads * WIDTH * NARROW_BINS * TILE),
                locks=np.zeros(N_LOCKS, np.int64),
            )

    def load(self, page: Page) -> None:
        if self._tiled is not None:
            copy_by_row(self._backend, self._tiled.groups, page)

    def add(self, page: Page, targets: Array, histograms: Array) -> None:
        sums = _Histograms(histograms, *histograms.shape[:3])
        if self._tiled is None:
            self._add_columns(page.narrow, self._cuts.narrow, page, targets, sums)
        else:
            self._add_tiles(self._tiled, page, targets, sums)
        self._add_columns(page.wide, self._cuts.wide, page, targets, sums)

    def _add_columns(
        self, bins: Array, features: Array, page: Page, targets: Array, sums: _Histograms
    ) -> None:
        if bins.size:
            count, starts = len(features) * sums.n_tiles, self._cuts.offsets[features]
            n_tasks = self._backend.threads.tasks_for(count, page.n_rows)
            launch = _add_columns.bind(
                n_tasks,
                bins,
                starts,
                page.first_row,
                targets,
                self._rows,
                sums,
                cost=count * page.n_rows,
            )
            self._backend.queue.submit(launch)

    def _add_tiles(self, tiled: _Tiled, page: Page, targets: Array, sums: _Histograms) -> None:
        backend, n_tiles = self._backend, sums.n_tiles
        lists = _Lists(self._listed, backend.empty(1 + sums.n_targets, np.int64))
        backend.queue.submit(_list_rows.bind(1, targets[page.first_row :][: page.n_rows], lists))
        n_kinds, n_threads = tiled.groups.n_by_row * n_tiles, tiled.n_threads
        wanted = -(-4 * n_threads // n_kinds) if n_threads > 1 else 1
        n_stretches = max(min(wanted, page.n_rows // ROWS_PER_TASK), 1)
        cost = page.n_rows * len(self._cuts.narrow) * n_tiles
        launch = _add_tiles.bind(
            n_stretches * n_kinds, page, lists, self._rows, tiled, sums, cost=cost
        )
        backend.queue.submit(launch)
