"""Adding a node's rows to the histograms of one group of features, on the CPU.

A group's cells fit the first-level cache. A cell holds h above g, so one 64-bit add serves both.
What the cells cannot hold goes to sums of full width: outliers, and each RUN of rows. Sums have a
feature's g, then its h, and then the next feature's. Whoever reads cells or sums leaves them zero.
"""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from gpuboost.backends.cpu.groups import WIDTH, Groups
from gpuboost.backends.cpu.partition import AHEAD, Lists, range_of
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import (
    WORD,
    address,
    load,
    prefetch,
    primitive,
    store,
    to_int,
)
from gpuboost.backends.stages.quantize import OUTLIER, RUN, Gradients, whole_row
from gpuboost.layout import Array, Page

STRIDE = 264  # Cells for a feature: not 256, or equal bins would fight for one cache set.


Source: TypeAlias = tuple[Lists, Page, Groups, Array, Gradients, Array, Array]
"""The rows, state and gradients; then a thread's cells, and RUN ints of scratch."""


@inline
def _amount(entry: int) -> int:
    return to_int(np.int16(entry)) + (to_int(np.int16(entry >> 16)) << 32)


@inline
def _unpacked(cell: int) -> tuple[int, int]:
    g = to_int(np.int32(cell))
    return g, (cell - g) >> 32


@primitive(lambda rows, first: (int, rows, int))
def _eight_bins(context: Any, builder: Any, signature: Any, rows: Any, first: Any) -> Any:
    """The first is the word's lowest byte."""
    place = address(context, builder, signature.args[0], rows, first)
    word = builder.load(builder.bitcast(place, WORD.as_pointer()), align=1)
    return word if sys.byteorder == "little" else builder.bswap(word)


@primitive(lambda cells, *_: (None, cells, int, int, int, int))
def _add_to_lanes(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Add to the cell of each of `width` lanes, whose bins are the bytes of two words.

    It jumps into a line of additions that runs from the last lane to the first.
    """
    cells, *words, amount, width = values
    cells = address(context, builder, signature.args[0], cells, WORD(0))
    blocks = [builder.append_basic_block() for _ in range(WIDTH + 1)]
    switch, half = builder.switch(width, builder.append_basic_block()), ir.IntType(32)
    builder.position_at_end(switch.default)
    builder.unreachable()
    for lane in range(WIDTH):
        switch.add_case(WORD(lane + 1), blocks[lane + 1])
        builder.position_at_end(blocks[lane + 1])
        four = builder.trunc(builder.lshr(words[lane // 8], WORD(32 * (lane // 4 % 2))), half)
        bin = builder.zext(builder.and_(builder.lshr(four, half(lane % 4 * 8)), half(255)), WORD)
        cell = builder.gep(cells, [builder.add(bin, WORD(lane * STRIDE))])
        builder.store(builder.add(builder.load(cell), amount), cell)
        builder.branch(blocks[lane])
    builder.position_at_end(blocks[0])


@inline
def _bins_of(rows: Array, entry: int) -> tuple[int, int]:
    first = (entry >> 32) * WIDTH
    return _eight_bins(rows, first), _eight_bins(rows, first + 8)


@primitive(lambda: (None,))
def _keep_apart(context: Any, builder: Any, signature: Any) -> None:
    """Forbid LLVM to copy this function into its only caller, where it would lack registers."""
    builder.function.attributes.add("noinline")


@kernel
def _add_by_row(
    entries: Array, start: int, stop: int, rows: Array, cells: Array, held: Array, width: int
) -> int:
    """Outliers are left in `held`. Gives their number.

    Bins are read one turn early. The processor then knows where each store goes by the time that it
    meets it, and holds back no loads for it.
    """
    _keep_apart()
    n_held, coming = 0, _bins_of(rows, load(entries, start))
    for at in range(start, min(start + AHEAD, stop)):
        prefetch(rows, (load(entries, at) >> 32) * WIDTH)
    for at in range(start, stop):
        prefetch(rows, (load(entries, at + AHEAD) >> 32) * WIDTH)
        entry, (low, high) = load(entries, at), coming
        coming = _bins_of(rows, load(entries, at + 1))
        if entry & 0xFFFF == OUTLIER:
            store(held, n_held, entry >> 32)
            n_held += 1
            continue
        _add_to_lanes(cells, low, high, _amount(entry), width)
    return n_held


@inline
def _add_column(
    entries: Array, start: int, stop: int, column: Array, cells: Array, held: Array
) -> int:
    n_held = 0
    for at in range(start, stop):
        prefetch(column, load(entries, at + AHEAD) >> 32)
        entry = load(entries, at)
        if entry & 0xFFFF == OUTLIER:
            store(held, n_held, entry >> 32)
            n_held += 1
            continue
        cell = load(column, entry >> 32)
        store(cells, cell, load(cells, cell) + _amount(entry))
    return n_held


@kernel
def _spill_feature(cells: Array, sums: Array) -> None:
    n_bins = len(sums) // 2
    for bin in range(n_bins):
        g, h = _unpacked(load(cells, bin))
        store(cells, bin, 0)
        store(sums, bin, load(sums, bin) + g)
        store(sums, n_bins + bin, load(sums, n_bins + bin) + h)


@kernel
def spill(cells: Array, groups: Groups, group: int, sums: Array) -> None:
    """Move a group's cells to its sums."""
    offsets = groups.offsets[groups.starts[group] : groups.starts[group + 1] + 1]
    for lane in range(len(offsets) - 1):
        start, stop = offsets[lane] - offsets[0], offsets[lane + 1] - offsets[0]
        _spill_feature(cells[lane * STRIDE :], sums[2 * start : 2 * stop])


@kernel
def add_node(
    source: Source, node: int, first_shard: int, end_shard: int, group: int, sums: Array
) -> bool:
    """Add some shards' rows to the cells. Says whether any went to `sums` instead."""
    lists, page, groups, state, gradients, cells, held = source
    first, width = groups.starts[group], groups.starts[group + 1] - groups.starts[group]
    if width == 0:
        return False
    offsets, n_rows = groups.offsets[first : first + width + 1], page.n_rows
    place, entries = to_int(groups.places[first]), lists.entries
    rows = groups.by_row[group * n_rows * WIDTH :]
    column = page.wide[max(~place, 0) * n_rows :]
    room, has_sums = RUN, False
    for shard in range(first_shard, end_shard):
        start, end = range_of(lists, node, shard)
        while start < end:
            stop = min(end, start + room)
            if place >= 0:
                n_held = _add_by_row(entries, start, stop, rows, cells, held, width)
            else:
                n_held = _add_column(entries, start, stop, column, cells, held)
            for row in held[:n_held]:
                g, h = whole_row(state, gradients, page.first_row + row)
                for lane in range(width):
                    bin = load(rows, row * WIDTH + lane) if place >= 0 else column[row]
                    at = 2 * (load(offsets, lane) - offsets[0]) + bin
                    store(sums, at, load(sums, at) + g)
                    at += load(offsets, lane + 1) - load(offsets, lane)
                    store(sums, at, load(sums, at) + h)
            room, start = room - (stop - start), stop
            has_sums = has_sums or n_held > 0 or room == 0
            if room == 0:
                spill(cells, groups, group, sums)
                room = RUN
    return has_sums


@kernel
def take_cells(cells: Array, carry: int, histogram: Array, needed: Array) -> None:
    """Move one feature's cells to its histogram: as running sums, if `carry` is -1 and not 0.

    A running sum fits a cell too, and so takes one chain of additions. That leaves time to fetch
    the histogram, and one that is `needed` next.
    """
    n_bins, running = len(histogram) // 2, 0
    for bin in range(n_bins if carry else 0):
        prefetch(histogram, 2 * bin)
        prefetch(needed, 2 * bin)
        running += load(cells, bin)
        store(cells, bin, running)
    for bin in range(n_bins):
        g, h = _unpacked(load(cells, bin))
        store(cells, bin, 0)
        store(histogram, bin, g)
        store(histogram, n_bins + bin, h)


@kernel
def take_sums(sums: Array, carry: int, histogram: Array) -> None:
    """As `take_cells`."""
    n_bins, g, h = len(histogram) // 2, 0, 0
    for bin in range(n_bins):
        g, h = (g & carry) + load(sums, bin), (h & carry) + load(sums, n_bins + bin)
        store(histogram, bin, g)
        store(histogram, n_bins + bin, h)
    for index in range(2 * n_bins):
        store(sums, index, 0)
