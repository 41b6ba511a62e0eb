"""The ranks of a block of rows, written to a tile `[group][slot][lane]` for prediction."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numpy import uint64

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import address, load, prefetch, primitive, store
from gpuboost.backends.stages.predict import (
    MISSING_RANK,
    WINDOW,
    RankedForest,
    absent_value,
    compared_value,
    entry_value,
    rank_of,
)
from gpuboost.layout import Array, DenseValues, SparseValues
from gpuboost.portable.intrinsics import only_if

LANES = 8
BLOCK_ROWS = 128
LOOK_AHEAD = 16  # Features between the one that is read and the one that is fetched.
LINE = 64  # Bytes.


@inline
def _store(tile: Array, n_slots: int, row: int, column: int, rank: int) -> None:
    cell = uint64(((row >> 3) * n_slots + 2 * column) * LANES + (row & 7))
    tile[cell] = rank
    tile[cell + uint64(LANES)] = 0 if rank == MISSING_RANK else rank


@kernel
def fill_dense(
    forest: RankedForest, values: DenseValues, first: int, count: int, scratch: Any, is_first: bool
) -> None:
    """Rank a block column by column."""
    tile, ranks, numbers = scratch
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
            _search(forest.thresholds[start:stop], numbers[:count], ranks)
        for group in range((count + LANES - 1) // LANES):
            cell, lanes = uint64((group * n_columns + column) * 2 * LANES), uint64(group * LANES)
            for lane in range(uint64(LANES)):
                rank = ranks[lanes + lane]
                tile[cell + lane] = rank
                tile[cell + lane + uint64(LANES)] = 0 if rank == MISSING_RANK else rank


@primitive(lambda thresholds, first, count, value: (int, thresholds, int, int, float))
def _count_at_most(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """How many of `count` thresholds are at most `value`, by comparing a whole WINDOW at once."""
    thresholds, first, count, value = values
    floats, number = ir.VectorType(value.type, WINDOW), count.type
    place = address(context, builder, signature.args[0], thresholds, first)
    window = builder.load(builder.bitcast(place, floats.as_pointer()), align=8)
    copies = floats(None)
    for lane in range(WINDOW):
        copies = builder.insert_element(copies, value, number(lane))
    small = ir.VectorType(ir.IntType(8), WINDOW)
    limits = small(None)
    for lane in range(WINDOW):
        limits = builder.insert_element(limits, builder.trunc(count, small.element), number(lane))
    counted = builder.icmp_signed("<", small(list(range(WINDOW))), limits)
    passed = builder.and_(builder.fcmp_ordered("<=", window, copies), counted)
    return builder.zext(builder.ctpop(builder.bitcast(passed, ir.IntType(WINDOW))), number)


@kernel
def _search(thresholds: Array, numbers: Array, ranks: Array) -> None:
    """The rows' binary searches advance together, until what is left fits a window."""
    remaining = len(thresholds)
    for row in range(len(numbers)):
        store(ranks, row, 0)
    while remaining > WINDOW:
        half = remaining >> 1
        for row in range(len(numbers)):
            at = load(ranks, row)
            store(ranks, row, at + only_if(load(thresholds, at + half) <= load(numbers, row), half))
        remaining -= half
    for row in range(len(numbers)):
        at, number = load(ranks, row), load(numbers, row)
        rank = at + 1 + _count_at_most(thresholds, at, remaining, number)
        store(ranks, row, rank | only_if(number != number, MISSING_RANK))


@kernel
def fill_sparse(
    forest: RankedForest, values: SparseValues, first: int, count: int, scratch: Any, is_first: bool
) -> None:
    """Undo the last block's entries and write this one's, so that work follows stored entries."""
    tile = scratch[0]
    n_slots = 2 * len(forest.features)
    absent = absent_value(values.missing, forest.xgboost_rules)
    if is_first:
        for column in range(len(forest.features)):
            rank = rank_of(forest, column, absent)
            for row in range(count):
                _store(tile, n_slots, row, column, rank)
    for row in range(first if is_first else first - BLOCK_ROWS, first + count):
        for entry in range(values.indptr[row], values.indptr[row + 1]):
            column = forest.columns[values.indices[entry]]
            if column >= 0:
                value = entry_value(values, entry, forest.xgboost_rules)
                rank = rank_of(forest, column, value if row >= first else absent)
                _store(tile, n_slots, (row - first) % BLOCK_ROWS, column, rank)
