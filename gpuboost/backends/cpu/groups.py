"""Groups of features that are summed together, and their bins laid out row by row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir

from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.primitives import (
    address,
    load,
    parts_of,
    primitive,
    store,
)
from gpuboost.backends.stages.binning import page_places
from gpuboost.backends.stages.histogram import Features
from gpuboost.layout import Array, Cuts, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

WIDTH = 16  # The most features in a group, and its bytes for a row: none lies across cache lines.


class Groups(NamedTuple):
    """Group i is `order[starts[i]:starts[i + 1]]`. The first `n_by_row` have a row-major copy.

    Each of the others is one wide feature, which is read from the page's column. After `regroup`,
    a group of either kind may be empty.
    """

    order: Array
    starts: Array
    offsets: Array  # Of the bins of each feature in `order`.
    places: Array  # Of each feature in `order`: see Features.
    n_by_row: int
    by_row: Array  # uint8 (n_by_row, the page's rows, WIDTH). Spare lanes hold any bins.


def make_groups(cuts: Cuts, page_rows: int, n_drawn: int | None = None) -> Groups:
    """Of all the features, or with room for any `n_drawn` of them, which `regroup` then names."""
    narrow, wide = cuts.narrow[:n_drawn], cuts.wide[:n_drawn]
    n_by_row = -(-len(narrow) // WIDTH)
    order = np.r_[narrow, wide].astype(np.int64)
    starts = np.r_[
        np.arange(n_by_row) * len(narrow) // max(n_by_row, 1),
        np.arange(len(narrow), len(order) + 1),
    ]
    offsets = np.r_[0, np.cumsum(np.diff(cuts.offsets)[order])]
    by_row = np.zeros(n_by_row * page_rows * WIDTH, np.uint8)
    return Groups(order, starts, offsets, page_places(cuts)[order], n_by_row, by_row)


@loop
def regroup(task: Task, groups: Groups, features: Features) -> None:
    """Take only the features that a new tree drew, which `features.allowed` starts with."""
    count = n_narrow = 0
    for is_wide in range(2):
        n_narrow = count
        for feature in range(len(features.places)):
            if features.allowed[feature] and (features.places[feature] < 0) == is_wide:
                groups.order[count], groups.places[count] = feature, features.places[feature]
                n_bins = features.offsets[feature + 1] - features.offsets[feature]
                groups.offsets[count + 1] = groups.offsets[count] + n_bins
                count += 1
    for group in range(groups.n_by_row):
        groups.starts[group] = group * n_narrow // groups.n_by_row
    for group in range(groups.n_by_row, len(groups.starts)):
        groups.starts[group] = min(n_narrow + group - groups.n_by_row, count)


@primitive(lambda columns, places, a, b, rows, c: (None, columns, places, int, int, rows, int))
def _transpose(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Copy WIDTH rows, from `row`, of the columns at `places`, to `rows[destination:]`."""
    _columns, places, n_rows, row, _rows, destination = values
    vector, number = ir.VectorType(ir.IntType(8), WIDTH).as_pointer(), row.type

    def place(argument: int, index: Any) -> Any:
        return address(context, builder, signature.args[argument], values[argument], index)

    square, width = [], parts_of(context, builder, signature.args[1], places).nitems
    for lane in map(number, range(WIDTH)):
        used = builder.select(builder.icmp_signed("<", lane, width), lane, number(0))
        column = builder.mul(builder.sext(builder.load(place(1, used)), number), n_rows)
        bins = builder.bitcast(place(0, builder.add(column, row)), vector)
        square.append(builder.load(bins, align=1))
    half, mask = WIDTH // 2, ir.VectorType(ir.IntType(32), WIDTH)
    zips = [mask([at + i // 2 + i % 2 * WIDTH for i in range(WIDTH)]) for at in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
    for index, bins in enumerate(square):
        at = builder.add(destination, number(index * WIDTH))
        builder.store(bins, builder.bitcast(place(4, at), vector), align=1)


@loop
def _copy_rows(task: Task, groups: Groups, page: Page) -> None:
    (start, stop), n_rows, rows = share_of(task, page.n_rows), page.n_rows, groups.by_row
    tail = stop - (stop - start) % WIDTH
    for group in range(groups.n_by_row):
        places = groups.places[groups.starts[group] : groups.starts[group + 1]]
        for row in range(start, tail if len(places) else start, WIDTH):
            _transpose(page.narrow, places, n_rows, row, rows, (group * n_rows + row) * WIDTH)
        for row in range(tail, stop):
            for lane in range(len(places)):
                bin = load(page.narrow, load(places, lane) * n_rows + row)
                store(rows, (group * n_rows + row) * WIDTH + lane, bin)


def copy_by_row(backend: CpuBackend, groups: Groups, page: Page) -> None:
    cost = 2 * groups.n_by_row
    n_tasks = backend.threads.tasks_for(page.n_rows, cost)
    backend.queue.submit(_copy_rows.bind(n_tasks, groups, page, cost=cost * page.n_rows))
