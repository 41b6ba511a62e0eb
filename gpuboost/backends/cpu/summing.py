"""Adding a node's rows to the histograms of one group of features, on the CPU.

A group's cells fit the first-level cache. A cell holds h above g, so one 64-bit add serves both,
and moves to the full-width sums before it can overflow. Those are all of a group's g, then its h.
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
"""The rows, state and gradients; then scratch: cells that start and end zero, and RUN ints."""


@inline
def _amount(entry: int) -> int:
    return to_int(np.int16(entry)) + (to_int(np.int16(entry >> 16)) << 32)


@primitive(lambda cells, rows, first, amount, width: (None, cells, rows, int, int, int))
def _add_to_lanes(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Add to each lane's cell for the bin `rows[first + lane]`, for an even `width` of lanes.

    Spelled out for LLVM, which would unroll only half of such a loop, and load each byte alone.
    """
    cells, rows, first, amount, width = values
    number, done = width.type, builder.append_basic_block()
    cells = address(context, builder, signature.args[0], cells, number(0))
    words = address(context, builder, signature.args[1], rows, first)
    words = builder.bitcast(words, ir.IntType(32).as_pointer())
    for lane in range(WIDTH):
        if lane % 2 == 0:
            more = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed(">", width, number(lane)), more, done)
            builder.position_at_end(more)
        if lane % 4 == 0:
            word = builder.zext(
                builder.load(builder.gep(words, [number(lane // 4)]), align=1), number
            )
        byte = lane % 4 if sys.byteorder == "little" else 3 - lane % 4
        bin = builder.and_(builder.lshr(word, number(8 * byte)), number(255))
        cell = builder.gep(cells, [builder.add(bin, number(lane * STRIDE))])
        builder.store(builder.add(builder.load(cell), amount), cell)
    builder.branch(done)
    builder.position_at_end(done)


@inline
def _fetch(rows: Array, entry: int, width: int) -> None:
    """A row may lie across two cache lines."""
    prefetch(rows, (entry >> 32) * width)
    prefetch(rows, (entry >> 32) * width + width - 1)


@inline
def _add_rows(
    entries: Array, start: int, stop: int, rows: Array, cells: Array, held: Array, width: int
) -> int:
    """Outliers are left in `held`. Gives their number."""
    n_held = 0
    for at in range(start, min(start + AHEAD, stop)):
        _fetch(rows, load(entries, at), width)
    for at in range(start, stop):
        _fetch(rows, load(entries, at + AHEAD), width)
        entry = load(entries, at)
        if entry & 0xFFFF == OUTLIER:
            store(held, n_held, entry >> 32)
            n_held += 1
            continue
        _add_to_lanes(cells, rows, (entry >> 32) * width, _amount(entry), width)
    return n_held


@kernel
def _add_by_row(
    entries: Array, start: int, stop: int, rows: Array, cells: Array, held: Array, width: int
) -> int:
    """The common widths get loops of their own, in which the width is a constant."""
    if width == 16:
        return _add_rows(entries, start, stop, rows, cells, held, 16)
    if width == 14:
        return _add_rows(entries, start, stop, rows, cells, held, 14)
    return _add_rows(entries, start, stop, rows, cells, held, width)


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
def _spill(cells: Array, offsets: Array, sums: Array) -> None:
    """Move the cells to the sums."""
    span = offsets[-1] - offsets[0]
    for lane in range(len(offsets) - 1):
        first = offsets[lane] - offsets[0]
        for bin in range(offsets[lane + 1] - offsets[lane]):
            cell = load(cells, lane * STRIDE + bin)
            g = to_int(np.int32(cell))
            store(cells, lane * STRIDE + bin, 0)
            store(sums, first + bin, load(sums, first + bin) + g)
            store(sums, span + first + bin, load(sums, span + first + bin) + ((cell - g) >> 32))


@kernel
def add_node(
    source: Source, node: int, first_shard: int, end_shard: int, group: int, sums: Array
) -> None:
    """Overwrite `sums` with those of some shards' rows."""
    lists, page, groups, state, gradients, cells, held = source
    first, width = groups.starts[group], groups.starts[group + 1] - groups.starts[group]
    offsets, n_rows = groups.offsets[first : first + width + 1], page.n_rows
    span, place, entries = offsets[-1] - offsets[0], to_int(groups.places[first]), lists.entries
    rows = groups.by_row[group * n_rows * groups.row_bytes :]
    column = page.wide[max(~place, 0) * n_rows :]
    for index in range(2 * span):
        store(sums, index, 0)
    room = RUN
    for shard in range(first_shard, end_shard):
        start, end = range_of(lists, node, shard)
        while start < end:
            stop = min(end, start + room)
            if place >= 0:
                n_held = _add_by_row(entries, start, stop, rows, cells, held, groups.row_bytes)
            else:
                n_held = _add_column(entries, start, stop, column, cells, held)
            for row in held[:n_held]:
                g, h = whole_row(state, gradients, page.first_row + row)
                for lane in range(width):
                    bin = load(rows, row * groups.row_bytes + lane) if place >= 0 else column[row]
                    at = load(offsets, lane) - offsets[0] + bin
                    store(sums, at, load(sums, at) + g)
                    store(sums, span + at, load(sums, span + at) + h)
            room, start = room - (stop - start), stop
            if room == 0:
                _spill(cells, offsets, sums)
                room = RUN
    _spill(cells, offsets, sums)
    for lane in range(width, WIDTH if place >= 0 else 0):  # What the padding added.
        store(cells, lane * STRIDE, 0)
