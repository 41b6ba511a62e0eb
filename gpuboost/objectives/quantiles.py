"""The exact weighted quantile of each leaf's residuals, by radix selection.

A residual becomes a 64-bit key that sorts alike. Each pass counts, in every leaf, the weight under
each value of the keys' next digit, among the rows whose earlier digits match the answer so far. The
counts are integers, so threads and workers add them in any order. Nothing waits for the device.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.layout import Array
from gpuboost.objectives.pointwise import Rows
from gpuboost.portable import portable
from gpuboost.portable.elementary import NOT_A_NUMBER
from gpuboost.portable.intrinsics import (
    atomic_add,
    atomic_min,
    floor,
    multiply_wrapping,
    rint,
    shift_right_logical,
)
from gpuboost.portable.keys import key_value, ordered_key

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

MAX_COUNTERS = 2**22
_LARGEST = 2**63 - 1

SELECTION = np.dtype(
    [
        ("prefix", np.int64),  # The answer's digits so far, as an unsigned key.
        ("needed", np.int64),  # The weight still to pass. 0 in an empty leaf.
        ("tied", np.int64),  # Whether the level falls exactly between the answer and the next key.
    ]
)


@portable
def _flip(key: int) -> int:
    """Between a key that sorts as a signed number and one that sorts as an unsigned one."""
    return ~(key ^ _LARGEST)


@portable
def _write_key(row: int, labels: Array, margins: Array, absolute: bool, keys: Array) -> None:
    residual = labels[row] - margins[row]
    keys[row] = _flip(ordered_key(abs(residual) if absolute else residual))


@portable
def _count_digit(
    row: int,
    rows: Rows,
    unit: float,
    keys: Array,
    leaves: Array,
    selections: Array,
    shift: int,
    bits: int,
    counts: Array,
) -> None:
    leaf = leaves[row]
    if leaf < 0:
        return
    digit = shift_right_logical(keys[row] ^ selections[leaf].prefix, shift)
    if (digit >> bits) == 0:
        weight = rows.weights[row] / unit if rows.weighted else 1.0
        if weight > 0.0:
            atomic_add(counts, (leaf << bits) + digit, max(1, int(rint(weight))))


@portable
def _choose_digit(
    leaf: int, counts: Array, level: float, shift: int, bits: int, selections: Array
) -> None:
    first = leaf << bits
    if shift + bits == 64:
        whole = 0
        for place in range(first, first + (1 << bits)):
            whole += counts[place]
        target = level * float(whole)
        selections[leaf].needed = min(whole, max(1, int(-floor(-target))))
        between = float(selections[leaf].needed) == target and selections[leaf].needed < whole
        selections[leaf].tied = 1 if between else 0
    needed = selections[leaf].needed
    if needed == 0:
        return
    digit = 0
    while counts[first + digit] < needed:
        needed -= counts[first + digit]
        digit += 1
    selections[leaf].needed = needed
    selections[leaf].prefix = selections[leaf].prefix | multiply_wrapping(digit, 1 << shift)
    if shift == 0 and counts[first + digit] != needed:
        selections[leaf].tied = 0


@portable
def _start_following(leaf: int, following: Array) -> None:
    following[leaf] = _LARGEST


@portable
def _find_following(
    row: int, rows: Rows, keys: Array, leaves: Array, selections: Array, following: Array
) -> None:
    leaf = leaves[row]
    if leaf < 0 or selections[leaf].tied == 0 or (rows.weighted and rows.weights[row] == 0.0):
        return
    if _flip(keys[row]) > _flip(selections[leaf].prefix):
        atomic_min(following, leaf, _flip(keys[row]))


@portable
def _read_quantile(
    leaf: int, selections: Array, following: Array, n_workers: int, capacity: int, out: Array
) -> None:
    value = key_value(_flip(selections[leaf].prefix))
    if selections[leaf].tied != 0:
        key = _LARGEST
        for worker in range(n_workers):
            key = min(key, following[worker * capacity + leaf])
        value = 0.5 * value + 0.5 * key_value(key)
    out[leaf] = value if selections[leaf].needed > 0 else NOT_A_NUMBER


def weight_unit(total_weight: float) -> float:
    """The power of two of which the total weight is about 2^52."""
    return math.ldexp(1.0, max(math.frexp(total_weight)[1] - 52, -1022))


def leaf_quantiles(
    backend: Backend,
    rows: Rows,
    unit: float,
    margins: Array,
    leaves: Array,
    capacity: int,
    level: float,
    absolute: bool = False,
) -> Array:
    """Float64 (capacity,): a quantile of label - margin, or of its size. NaN in an empty leaf.

    Where a whole interval qualifies, as for the median of two values, it is the middle of that.
    """
    n_rows, comm = leaves.size, backend.comm
    bits = next((bits for bits in (8, 4, 2) if capacity << bits <= MAX_COUNTERS), 1)
    keys = backend.empty(n_rows, np.int64)
    counts = backend.empty(capacity << bits, np.int64)
    selections = backend.zeros(capacity, SELECTION)
    backend.for_each(_write_key, n_rows, rows.labels, margins, absolute, keys)
    for shift in range(64 - bits, -1, -bits):
        backend.clear(counts)
        backend.for_each(
            _count_digit, n_rows, rows, unit, keys, leaves, selections, shift, bits, counts
        )
        comm.allreduce(counts)
        backend.for_each(_choose_digit, capacity, counts, level, shift, bits, selections, cost=100)

    # Each worker fills its own row, so that a sum gathers them.
    following = backend.zeros((comm.size, capacity), np.int64)
    backend.for_each(_start_following, capacity, following[comm.rank])
    backend.for_each(_find_following, n_rows, rows, keys, leaves, selections, following[comm.rank])
    comm.allreduce(following)
    out = backend.empty(capacity, np.float64)
    backend.for_each(_read_quantile, capacity, selections, following, comm.size, capacity, out)
    return out
