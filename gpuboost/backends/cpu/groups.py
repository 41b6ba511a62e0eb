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
from gpuboost.backends.cpu.runtime.vectors import counted_loop, vector_at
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


@primitive(lambda columns, places, *rest: (None, columns, places, int, int, int, rest[-1]))
def _transpose(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Copy rows `start` to `stop`, a positive multiple of WIDTH, of the columns at `places`.

    A vector holds WIDTH rows of one column in each half. Three rounds of zips within the halves
    leave it with two rows of eight columns in each.
    """
    _columns, places, n_rows, start, stop, rows = values
    kinds, number, half = signature.args, start.type, WIDTH // 2
    width, firsts = parts_of(context, builder, kinds[1], places).nitems, []
    for lane in map(number, range(WIDTH)):
        used = builder.select(builder.icmp_signed("<", lane, width), lane, number(0))
        place = builder.load(address(context, builder, kinds[1], places, used))
        firsts.append(builder.mul(builder.sext(place, number), n_rows))
    order, both = ir.VectorType(ir.IntType(32), 2 * WIDTH), range(2 * WIDTH)
    zips = [
        order([at + i // WIDTH * WIDTH + i % WIDTH // 2 + i % 2 * 2 * WIDTH for i in both])
        for at in (0, half)
    ]
    by_row = order([half * quarter + i for quarter in (0, 2, 1, 3) for i in range(half)])

    def copy_square(row: Any) -> tuple[()]:
        ats = (builder.add(first, row) for first in firsts)
        columns = [
            builder.load(vector_at(context, builder, kinds[0], values[0], at, WIDTH), align=1)
            for at in ats
        ]
        pairs = zip(columns[:half], columns[half:], strict=True)
        vectors = [builder.shuffle_vector(*pair, order(list(both))) for pair in pairs]
        for _ in range(3):
            pairs = zip(vectors[: half // 2], vectors[half // 2 :], strict=True)
            vectors = [builder.shuffle_vector(*pair, zipped) for pair in pairs for zipped in zips]
        for index, bins in enumerate(vectors):
            at = builder.mul(builder.add(row, number(2 * index)), number(WIDTH))
            place = vector_at(context, builder, kinds[5], rows, at, 2 * WIDTH)
            builder.store(builder.shuffle_vector(bins, bins, by_row), place, align=1)
        return ()

    counted_loop(builder, (start, stop, number(WIDTH)), copy_square)


@loop
def _copy_rows(task: Task, groups: Groups, page: Page) -> None:
    (start, stop), n_rows, rows = share_of(task, page.n_rows), page.n_rows, groups.by_row
    tail = stop - (stop - start) % WIDTH
    for group in range(groups.n_by_row):
        places = groups.places[groups.starts[group] : groups.starts[group + 1]]
        if start < tail and len(places):
            _transpose(page.narrow, places, n_rows, start, tail, rows[group * n_rows * WIDTH :])
        for row in range(tail, stop):
            for lane in range(len(places)):
                bin = load(page.narrow, load(places, lane) * n_rows + row)
                store(rows, (group * n_rows + row) * WIDTH + lane, bin)


def copy_by_row(backend: CpuBackend, groups: Groups, page: Page) -> None:
    cost = 2 * groups.n_by_row
    n_tasks = backend.threads.tasks_for(page.n_rows, cost)
    backend.queue.submit(_copy_rows.bind(n_tasks, groups, page, cost=cost * page.n_rows))
