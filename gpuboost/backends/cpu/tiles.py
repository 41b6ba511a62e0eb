"""The ranks of a block of rows, written to a tile `[slot][row]` for prediction."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy import uint64

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import (
    address,
    load,
    parts_of,
    prefetch,
    primitive,
    store,
)
from gpuboost.backends.cpu.runtime.vectors import counted_loop, repeated, vector_at
from gpuboost.backends.stages.predict import (
    MISSING_RANK,
    RankedForest,
    absent_value,
    compared_value,
    entry_value,
    rank_of,
)
from gpuboost.layout import Array, DenseValues, SparseValues
from gpuboost.portable.intrinsics import only_if

BLOCK_ROWS = 128
LOOK_AHEAD = 16  # Features between the one that is read and the one that is fetched.
WINDOW = 16  # Thresholds that one value is compared with at once.
COUNTED_ROWS = 16  # Whose values and counts stay in registers while thresholds go by.
MOST_COUNTED = 64  # Thresholds that are sooner counted than searched.
LINE = 64  # Bytes.


class Scratch(NamedTuple):
    """A thread's arrays for one block."""

    tile: Array  # uint16
    ends: Array  # uint32 for each row: its ranks on their way to the tile, and then its leaves
    numbers: Array  # float64 for each row
    strips: Array  # uint8. See `leaf_codes`.
    codes: Array  # uint16 for each row


def make_scratch(n_columns: int, n_strips: int) -> Scratch:
    """Each array starts a cache line, since a vector that lies across two takes two loads."""
    n_bytes = (14 + n_strips + 4 * n_columns) * BLOCK_ROWS
    whole = np.zeros(n_bytes + LINE, np.uint8)
    room = whole[-whole.ctypes.data % LINE :][:n_bytes].reshape(-1, BLOCK_ROWS)
    return Scratch(
        numbers=room[:8].ravel().view(np.float64),
        ends=room[8:12].ravel().view(np.uint32),
        codes=room[12:14].ravel().view(np.uint16),
        strips=room[14 : 14 + n_strips].ravel(),
        tile=room[14 + n_strips :].ravel().view(np.uint16),
    )


@inline
def _store(tile: Array, row: int, column: int, rank: int) -> None:
    store(tile, 2 * column * BLOCK_ROWS + row, rank)
    store(tile, (2 * column + 1) * BLOCK_ROWS + row, 0 if rank == MISSING_RANK else rank)


@kernel
def fill_dense(
    forest: RankedForest,
    values: DenseValues,
    first: int,
    count: int,
    scratch: Scratch,
    is_first: bool,
) -> None:
    """Rank a block column by column."""
    tile, ranks, numbers = scratch.tile, scratch.ends, scratch.numbers
    data, stride, missing = values.data, values.row_stride, values.missing
    rounds = forest.xgboost_rules and data.itemsize == 8
    n_columns, line = len(forest.features), -1
    rows_per_line = max(LINE // max(stride * data.itemsize, 1), 1)
    for column in range(n_columns):
        offset = first * stride + forest.features[column] * values.column_stride
        previous, line = line, offset * data.itemsize // LINE
        for row in range(0, count * (line != previous), rows_per_line):
            prefetch(data, offset + row * stride + LOOK_AHEAD * values.column_stride)
        for row in range(count):
            numbers[row] = data[uint64(offset + row * stride)]
        for row in range(count):
            numbers[row] = compared_value(numbers[row], missing, rounds)
        start, stop = forest.threshold_starts[column], forest.threshold_starts[column + 1]
        if start == stop:
            for row in range(count):
                ranks[row] = rank_of(forest, column, numbers[row])
        else:
            _search(forest.thresholds[start:stop], numbers, count, ranks)
        for row in range(count):
            _store(tile, row, column, load(ranks, row))


@primitive(lambda thresholds, first, value: (int, thresholds, int, float))
def _count_at_most(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """How many of a WINDOW of thresholds are at most `value`."""
    thresholds, first, value = values
    place = vector_at(context, builder, signature.args[0], thresholds, first, WINDOW)
    window, copies = builder.load(place, align=8), repeated(builder, value, WINDOW)
    passed = builder.bitcast(builder.fcmp_ordered("<=", window, copies), ir.IntType(WINDOW))
    return builder.zext(builder.ctpop(passed), first.type)


@primitive(lambda thresholds, step, numbers, row, out: (None, thresholds, int, numbers, int, out))
def _count_passed(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """For COUNTED_ROWS rows, how many of `thresholds[step - 1 :: step]` are at most the number."""
    thresholds, step, numbers, row, out = values
    kinds, counters = signature.args, ir.VectorType(row.type, COUNTED_ROWS)
    own = builder.load(vector_at(context, builder, kinds[2], numbers, row, COUNTED_ROWS), align=8)

    def count(at: Any, counts: Any) -> tuple[Any]:
        threshold = builder.load(address(context, builder, kinds[0], thresholds, at))
        passed = builder.fcmp_ordered("<=", repeated(builder, threshold, COUNTED_ROWS), own)
        return (builder.sub(counts, builder.sext(passed, counters)),)

    length = parts_of(context, builder, kinds[0], thresholds).nitems
    span = builder.sub(step, step.type(1)), length, step
    (counts,) = counted_loop(builder, span, count, counters(0))
    place = vector_at(context, builder, kinds[4], out, row, COUNTED_ROWS)
    builder.store(builder.trunc(counts, ir.VectorType(ir.IntType(32), COUNTED_ROWS)), place, 4)


@kernel
def _search(thresholds: Array, numbers: Array, count: int, ranks: Array) -> None:
    """Rank `count` numbers. Both arrays have room up to a multiple of COUNTED_ROWS.

    Few thresholds are simply counted. Of many, some evenly spaced ones are, and then the rows'
    binary searches advance together, until what is left fits a window.
    """
    size = len(thresholds)
    step = 1 if size <= MOST_COUNTED else max((size + WINDOW - 1) // WINDOW, WINDOW)
    for row in range(0, count, COUNTED_ROWS):
        _count_passed(thresholds, step, numbers, row, ranks)
    if step > 1:
        for row in range(count):
            store(ranks, row, min(np.uint32(load(ranks, row) * step), np.uint32(size - step)))
        while step > WINDOW:
            half = step >> 1
            for row in range(count):
                at = load(ranks, row)
                is_passed = load(thresholds, at + half) <= load(numbers, row)
                store(ranks, row, at + only_if(is_passed, half))
            step -= half
        for row in range(count):
            at = min(load(ranks, row), size - WINDOW)
            store(ranks, row, at + _count_at_most(thresholds, at, load(numbers, row)))
    for row in range(count):
        number = load(numbers, row)
        store(ranks, row, MISSING_RANK if number != number else load(ranks, row) + 1)


@kernel
def fill_sparse(
    forest: RankedForest,
    values: SparseValues,
    first: int,
    count: int,
    scratch: Scratch,
    is_first: bool,
) -> None:
    """Undo the last block's entries and write this one's, so that work follows stored entries."""
    tile = scratch.tile
    absent = absent_value(values.missing, forest.xgboost_rules)
    if is_first:
        for column in range(len(forest.features)):
            rank = rank_of(forest, column, absent)
            for row in range(count):
                _store(tile, row, column, rank)
    for row in range(first if is_first else first - BLOCK_ROWS, first + count):
        for entry in range(values.indptr[row], values.indptr[row + 1]):
            column = forest.columns[values.indices[entry]]
            if column >= 0:
                value = entry_value(values, entry, forest.xgboost_rules)
                rank = rank_of(forest, column, value if row >= first else absent)
                _store(tile, (row - first) % BLOCK_ROWS, column, rank)
