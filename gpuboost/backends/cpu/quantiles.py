"""One column's exact bins without sorting it.

The column is counted into the cells of a grid. A cell with one distinct key is an entry of the
sorted column as it stands, and any other is a gap. Only the gaps in which the rule for cuts would
start or end a bin are opened: their keys, a few percent of all, are fetched and sorted.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.stages.quantiles import (
    GAP,
    MISSING_KEY,
    VALUE,
    WANTED_GAP,
    Choice,
    SortedColumns,
    choose_bins,
)
from gpuboost.layout import Array
from gpuboost.portable import portable

# `counts` holds a cell's rows, and above them how often the key has changed from one to the next.
TALLY = np.dtype([("counts", np.int64), ("last_key", np.int64)])
CHANGE = 1 << 32
FEW_ROWS_A_BIN = 64  # Up to here so many gaps would be wanted that all are opened at once.
LONG_CELL = 64
CLOSED = -1


class Workspace(NamedTuple):
    """What a thread needs to cut one column after another."""

    tally: Array
    weights: Array  # By cell, if the rows have weights.
    cursors: Array  # By cell: CLOSED, or where its next key goes among the entries.
    cells: Array  # By entry.
    column: SortedColumns
    choice: Choice

    @classmethod
    def new(cls, n_rows: int, n_cells: int, n_bins: int) -> Workspace:
        """Only the memory that gets used is ever touched."""
        keys, cumulative, kinds = (np.empty(n_rows + 1, dtype) for dtype in ("i8", "i8", "u1"))
        room, start = min(n_bins, n_rows), np.zeros(2, np.int64)
        return cls(
            np.empty(n_cells, TALLY),
            np.empty(n_cells, np.int64),
            np.empty(n_cells, np.int32),
            np.empty(n_rows + 1, np.int32),
            SortedColumns(start.copy(), keys, cumulative, True, kinds, True),
            Choice(start, start.copy(), np.empty(room, np.int64), np.empty(2 * room, np.int64)),
        )


class Rows(NamedTuple):
    length: int
    keys: Array
    cells: Array
    n_cells: int  # The last is for missing values.
    weights: Array
    weighted: bool


@portable
def _count(rows: Rows, work: Workspace) -> None:
    tally = work.tally
    for cell in range(rows.n_cells):
        tally[cell].counts = 0
        tally[cell].last_key = MISSING_KEY
        work.cursors[cell] = CLOSED
    for cell in range(rows.n_cells if rows.weighted else 0):
        work.weights[cell] = 0
    for row in range(rows.length if rows.weighted else 0):
        work.weights[rows.cells[row]] += rows.weights[row]
    for row in range(rows.length):
        if not rows.weighted or rows.weights[row] > 0:
            key, cell = rows.keys[row], rows.cells[row]
            tally[cell].counts += 1 + CHANGE * int(key != tally[cell].last_key)
            tally[cell].last_key = key


@portable
def _rows_in(tally: Array, cell: int) -> int:
    return tally[cell].counts & (CHANGE - 1)


@portable
def _is_gap(tally: Array, cell: int) -> bool:
    return tally[cell].counts >= 2 * CHANGE


@portable
def _sort(keys: Array, weights: Array, start: int, stop: int) -> None:
    """Shell's sort: a cell's keys are few, and it compiles quickly."""
    step = stop - start
    while step > 1:
        step = step * 4 // 11 | 1 if step > 20 else 1
        for last in range(start + step, stop):
            key, weight, place = keys[last], weights[last], last
            while place - step >= start and keys[place - step] > key:
                keys[place] = keys[place - step]
                weights[place] = weights[place - step]
                place -= step
            keys[place] = key
            weights[place] = weight


@portable
def _swap(keys: Array, weights: Array, first: int, second: int) -> None:
    key, weight = keys[first], weights[first]
    keys[first], weights[first] = keys[second], weights[second]
    keys[second], weights[second] = key, weight


@portable
def _sort_cell(keys: Array, weights: Array, start: int, stop: int) -> None:
    """A long cell is most often one common value and a few others, so those are parted first."""
    low, high = stop, stop
    if stop - start > LONG_CELL:
        common, low, place = keys[(start + stop) >> 1], start, start
        while place < high:
            if keys[place] > common:
                high -= 1
                _swap(keys, weights, place, high)
                continue
            if keys[place] < common:
                _swap(keys, weights, place, low)
                low += 1
            place += 1
    _sort(keys, weights, start, low)
    _sort(keys, weights, high, stop)


@portable
def _lay_out(rows: Rows, work: Workspace) -> int:
    """An entry for each closed cell and room for each open one. Gives the number of entries."""
    tally, column, length = work.tally, work.column, 0
    for cell in range(rows.n_cells - 1):
        n_rows = _rows_in(tally, cell)
        if work.cursors[cell] != CLOSED:
            work.cursors[cell] = length
            length += n_rows
        else:  # An empty cell's entry is overwritten, since a branch would be mispredicted.
            column.keys[length] = tally[cell].last_key
            column.cumulative[length] = work.weights[cell] if rows.weighted else n_rows
            column.kinds[length] = GAP if _is_gap(tally, cell) else VALUE
            work.cells[length] = cell
            length += int(n_rows > 0)
    return length


@portable
def _fetch(rows: Rows, tally: Array, cursors: Array, column: SortedColumns) -> None:
    for row in range(rows.length):
        place = cursors[rows.cells[row]]
        if place != CLOSED:
            weight = rows.weights[row] if rows.weighted else 1
            if weight > 0:
                column.keys[place] = rows.keys[row]
                column.cumulative[place] = weight
                column.kinds[place] = VALUE
                cursors[rows.cells[row]] = place + 1
    for cell in range(rows.n_cells):
        if cursors[cell] != CLOSED:
            start = cursors[cell] - _rows_in(tally, cell)
            _sort_cell(column.keys, column.cumulative, start, cursors[cell])


@portable
def _accumulate(column: SortedColumns, length: int) -> None:
    """Turn the weights into running sums, and give each gap a key in its place."""
    total, key = 0, -MISSING_KEY
    for entry in range(length):
        total += column.cumulative[entry]
        key = column.keys[entry] if column.kinds[entry] == VALUE else key + 1
        column.cumulative[entry] = total
        column.keys[entry] = key
    column.starts[1] = length


@portable
def _open_wanted(column: SortedColumns, cells: Array, cursors: Array) -> int:
    opened = 0
    for entry in range(column.starts[1]):
        if column.kinds[entry] == WANTED_GAP:
            cursors[cells[entry]] = 0
            opened += 1
    return opened


@portable
def _open_all(n_cells: int, tally: Array, cursors: Array) -> int:
    opened = 0
    for cell in range(n_cells - 1):
        cursors[cell] = 0 if _is_gap(tally, cell) else CLOSED
        opened += int(_is_gap(tally, cell))
    return opened


@kernel
def cut_column(rows: Rows, n_bins: int, work: Workspace) -> None:
    """Leave the column's bins in `work.choice`."""
    _count(rows, work)
    is_short = rows.length <= FEW_ROWS_A_BIN * n_bins
    opened = _open_all(rows.n_cells, work.tally, work.cursors) if is_short else 0
    while True:
        length = _lay_out(rows, work)
        if opened:
            _fetch(rows, work.tally, work.cursors, work.column)
        _accumulate(work.column, length)
        choose_bins(0, work.column, n_bins, work.choice)
        opened = _open_wanted(work.column, work.cells, work.cursors)
        if not opened:
            return
