"""Groups of features that are summed together, and their bins laid out row by row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir

from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.primitives import address, load, primitive, store, to_int
from gpuboost.backends.stages.binning import page_places
from gpuboost.layout import Array, Cuts, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

WIDTH = 16  # The most features in a group, and the side of a square that is transposed at once.


class Groups(NamedTuple):
    """Group i is `order[starts[i]:starts[i + 1]]`. The first `n_by_row` have a row-major copy.

    Each of the others is one wide feature, which is read from the page's column.
    """

    order: Array
    starts: Array
    offsets: Array  # Of the bins of each feature in `order`.
    places: Array  # Of each feature in `order`: see Features.
    n_by_row: int
    row_bytes: int  # Even. Lanes past a group's last feature hold 0.
    by_row: Array  # uint8 (n_by_row, the page's rows, row_bytes), and a word to spare


def make_groups(cuts: Cuts, page_rows: int) -> Groups:
    n_narrow = len(cuts.narrow)
    n_groups = -(-n_narrow // WIDTH)
    width = 2 * -(-n_narrow // (2 * n_groups)) if n_groups else 1  # Even, as the loops' widths are.
    starts = np.r_[np.arange(0, n_narrow, width), np.arange(n_narrow, cuts.n_features + 1)]
    order = np.r_[cuts.narrow, cuts.wide].astype(np.int64)
    offsets = np.r_[0, np.cumsum(np.diff(cuts.offsets)[order])]
    n_by_row = -(-n_narrow // width)
    by_row = np.zeros(n_by_row * page_rows * width + 4, np.uint8)
    return Groups(order, starts, offsets, page_places(cuts)[order], n_by_row, width, by_row)


@primitive(lambda columns, a, b, c, rows, d, e: (None, columns, int, int, int, rows, int, int))
def _transpose(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Copy WIDTH rows of `width` columns. Each row is written as WIDTH bytes, over the next."""
    columns, source, column_bytes, width, rows, destination, row_bytes = values
    vector, number = ir.VectorType(ir.IntType(8), WIDTH), width.type

    def place(argument: int, array: Any, first: Any, stride: Any, index: Any) -> Any:
        at = builder.add(first, builder.mul(stride, index))
        byte = address(context, builder, signature.args[argument], array, at)
        return builder.bitcast(byte, vector.as_pointer())

    square = []
    for lane in map(number, range(WIDTH)):
        exists = builder.icmp_signed("<", lane, width)
        column = place(0, columns, source, column_bytes, builder.select(exists, lane, number(0)))
        square.append(builder.select(exists, builder.load(column, align=1), vector(None)))
    half, mask = WIDTH // 2, ir.VectorType(ir.IntType(32), WIDTH)
    zips = [mask([at + i // 2 + i % 2 * WIDTH for i in range(WIDTH)]) for at in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
    for row, bins in enumerate(square):
        builder.store(bins, place(4, rows, destination, row_bytes, number(row)), align=1)


@loop
def _copy_rows(task: Task, groups: Groups, page: Page) -> None:
    start, stop = share_of(task, page.n_rows)
    n_rows, row_bytes = page.n_rows, groups.row_bytes
    # The last rows go one by one, so that no square spills into another thread's.
    tail = start + max(stop - start - WIDTH // 2, 0) // WIDTH * WIDTH
    for group in range(groups.n_by_row):
        first, width = groups.starts[group], groups.starts[group + 1] - groups.starts[group]
        source, rows = to_int(groups.places[first]) * n_rows, groups.by_row
        for row in range(start, tail, WIDTH):
            at = (group * n_rows + row) * row_bytes
            _transpose(page.narrow, source + row, n_rows, width, rows, at, row_bytes)
        for row in range(tail, stop):
            for lane in range(row_bytes):
                bin = load(page.narrow, source + lane * n_rows + row) if lane < width else 0
                store(rows, (group * n_rows + row) * row_bytes + lane, bin)


def copy_by_row(backend: CpuBackend, groups: Groups, page: Page) -> None:
    cost = 2 * groups.n_by_row
    n_tasks = backend.threads.tasks_for(page.n_rows, cost)
    backend.queue.submit(_copy_rows.bind(n_tasks, groups, page, cost=cost * page.n_rows))
