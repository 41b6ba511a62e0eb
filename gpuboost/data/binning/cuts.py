"""Cuts: exact weighted quantiles, which depend only on a column's values and weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import Lows, choose, key_at, make_cuts, offsets_of
from gpuboost.backends.stages.quantiles import MISSING_KEY, SortedColumns
from gpuboost.data import transfer
from gpuboost.layout import Array, Cuts, SparseValues
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill
from gpuboost.portable.intrinsics import atomic_add, atomic_max, float_bits, rint
from gpuboost.portable.keys import ordered_key

WEIGHT_BITS = 30  # The weights of 2**32 rows add up within int64.
RUN = 32
ONE_KEY = ordered_key(1.0)


@portable
def _find_largest(index: int, weights: Array, n_rows: int, largest_bits: Array) -> None:
    largest = 0.0
    for row in range(index * RUN, min((index + 1) * RUN, n_rows)):
        if weights[row] > largest:
            largest = weights[row]
    atomic_max(largest_bits, 0, float_bits(largest))


@portable
def _round_weight(row: int, weights: Array, unit: float, whole: Array) -> None:
    whole[row] = 0
    if weights[row] > 0.0:
        whole[row] = max(int(rint(min(weights[row] / unit, float(1 << WEIGHT_BITS)))), 1)


def whole_weights(backend: Backend, weights: Array | None) -> Array | None:
    """The weights as int64, scaled by a power of two. Only a weight of 0 or less becomes 0."""
    largest = None
    if weights is not None:
        bits = backend.zeros(1, np.int64)
        backend.for_each(
            _find_largest, -(-weights.size // RUN), weights, weights.size, bits, cost=RUN
        )
        largest = float(backend.download(bits).view(np.float64)[0])
    exponent = math.frexp(max(each or 0.0 for each in backend.comm.allgather(largest)))[1]
    if weights is None:
        return None
    unit = max(math.ldexp(1.0, exponent - WEIGHT_BITS), math.ulp(0.0))
    whole = backend.empty(weights.size, np.int64)
    backend.for_each(_round_weight, weights.size, weights, unit, whole, cost=2)
    return whole


class _Columns(NamedTuple):
    """Sparse values by feature. Its last two entries stand for all its ones and absent values.

    So one-hot columns, and most of a table of counts, need no sorting.
    """

    starts: Array
    keys: Array
    weights: Array


@portable
def _count_row(row: int, values: SparseValues, weights: Array, lengths: Array) -> None:
    if weights[row] > 0:
        for entry in range(values.indptr[row], values.indptr[row + 1]):
            if key_at(values.data, entry, values.missing) != ONE_KEY:
                atomic_add(lengths, values.indices[entry], 1)


@portable
def _spread_row(
    row: int, values: SparseValues, weights: Array, cursors: Array, columns: _Columns
) -> None:
    if weights[row] > 0:
        for entry in range(values.indptr[row], values.indptr[row + 1]):
            feature, key = values.indices[entry], key_at(values.data, entry, values.missing)
            tally = columns.starts[feature + 1] - 2
            if key != ONE_KEY:
                place, tally = atomic_add(cursors, feature, 1), tally + 1
                columns.keys[place], columns.weights[place] = key, weights[row]
            atomic_add(columns.weights, tally, weights[row])


@portable
def _write_tallies(feature: int, columns: _Columns, total: Array, missing: float) -> None:
    """The cap keeps sums small. It moves no cut: what weighs as much as the rest is heavy."""
    place = columns.starts[feature + 1] - 1
    ones = columns.weights[place - 1]
    columns.keys[place - 1] = ONE_KEY if ones > 0 else MISSING_KEY
    stored = ones + columns.weights[place]
    columns.weights[place] = min(total[0] - stored, max(stored, 1))
    columns.keys[place] = MISSING_KEY if stored == total[0] or missing == 0.0 else 0


def sparse_cuts(
    backend: Backend,
    values: SparseValues,
    n_categories: NDArray[np.int64],
    weights: Array | None,
    max_bin: int,
) -> Cuts:
    """The cuts that `make_bins` gives the dense form, at a cost that follows the stored entries."""
    if backend.comm.size > 1:
        raise ValueError("sparse data cannot be spread over workers; make it dense, or use one")
    n_rows, n_features, whole = values.n_rows, values.n_features, whole_weights(backend, weights)
    if whole is None:
        whole = backend.empty(n_rows, np.int64)
        backend.for_each(fill, n_rows, whole, 1)
    total = backend.reduce.cumsum(whole)[-1:] if n_rows else backend.zeros(1, np.int64)
    stored, cost = transfer.upload(backend, values), 1 + 10 * values.data.size // max(n_rows, 1)
    counts = backend.zeros(n_features, np.int64)
    backend.for_each(_count_row, n_rows, stored, whole, counts, cost=cost)
    lengths = backend.download(counts) + 2
    starts = offsets_of(lengths)
    arrays = backend.empty(starts[-1], np.int64), backend.zeros(starts[-1], np.int64)
    columns = _Columns(backend.upload(starts), *arrays)
    cursors = backend.upload(starts.copy())
    backend.for_each(_spread_row, n_rows, stored, whole, cursors, columns, cost=cost)
    backend.for_each(_write_tallies, n_features, columns, total, values.missing)
    keys, whole = backend.binning.sort_columns(*columns)
    cumulative, no_kinds = backend.reduce.cumsum(whole), backend.empty(0, np.uint8)
    ordered = SortedColumns(columns.starts, keys, cumulative, True, no_kinds, False)
    del stored, arrays, columns, whole
    lows = choose(backend, ordered, lengths, max_bin - 1)
    del ordered, keys, cumulative
    numeric = n_categories == 0
    lows = Lows(lows.counts[numeric], lows.keys[np.repeat(numeric, lows.counts)])
    return make_cuts(n_categories, lows)


def join_cuts(parts: Sequence[Cuts]) -> Cuts:
    """The cuts of runs of features, side by side."""
    return Cuts(
        offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.lows for part in parts]),
        np.concatenate([part.is_categorical for part in parts]),
    )
