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

# A cell's keys are all the same if the bits set in any of them are those set in every one.
TALLY = np.dtype([(name, np.int64) for name in ("rows", "weight", "any", "every")])
CLOSED = -1


class Workspace(NamedTuple):
    """What a thread needs to cut one column after another."""

    tally: Array
    cursors: Array  # By cell: CLOSED, or where its next key goes among the entries.
    cells: Array  # By entry.
    column: SortedColumns
    choice: Choice

    @classmethod
    def new(cls, n_rows: int, n_cells: int, n_bins: int) -> Workspace:
        """Only the memory that gets used is ever touched."""
        keys, cumulative, kinds = (np.empty(n_rows, dtype) for dtype in ("i8", "i8", "u1"))
        room, start = min(n_bins, n_rows), np.zeros(2, np.int64)
        return cls(
            np.empty(n_cells, TALLY),
            np.empty(n_cells, np.int32),
            np.empty(n_rows, np.int32),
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
def _count(rows: Rows, tally: Array, cursors: Array) -> None:
    for cell in range(rows.n_cells):
        tally[cell].rows = 0
        tally[cell].weight = 0
        tally[cell].any = 0
        tally[cell].every = -1
        cursors[cell] = CLOSED
    for row in range(rows.length):
        weight = rows.weights[row] if rows.weighted else 1
        if weight > 0:
            key, cell = rows.keys[row], rows.cells[row]
            tally[cell].rows += 1
            tally[cell].weight += weight
            tally[cell].any |= key
            tally[cell].every &= key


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
def _lay_out(
    n_cells: int, tally: Array, cursors: Array, cells: Array, column: SortedColumns
) -> int:
    """An entry for each closed cell and room for each open one. Gives the number of entries."""
    length = 0
    for cell in range(n_cells - 1):
        if cursors[cell] != CLOSED:
            cursors[cell] = length
            length += tally[cell].rows
        elif tally[cell].rows > 0:
            column.keys[length] = tally[cell].any
            column.cumulative[length] = tally[cell].weight
            column.kinds[length] = VALUE if tally[cell].any == tally[cell].every else GAP
            cells[length] = cell
            length += 1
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
            _sort(column.keys, column.cumulative, cursors[cell] - tally[cell].rows, cursors[cell])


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


@kernel
def cut_column(rows: Rows, n_bins: int, work: Workspace) -> None:
    """Leave the column's bins in `work.choice`."""
    _count(rows, work.tally, work.cursors)
    opened = 0
    while True:
        length = _lay_out(rows.n_cells, work.tally, work.cursors, work.cells, work.column)
        if opened:
            _fetch(rows, work.tally, work.cursors, work.column)
        _accumulate(work.column, length)
        choose_bins(0, work.column, n_bins, work.choice)
        opened = _open_wanted(work.column, work.cells, work.cursors)
        if not opened:
            return
