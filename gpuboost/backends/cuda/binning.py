"""Binning on a GPU. Many columns share one radix sort, under keys that lead with the column."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.source import Pointer, Source
from gpuboost.backends.stages.binning import Binning, Lows, choose, keys_of, page_places
from gpuboost.backends.stages.quantiles import MISSING_KEY, SortedColumns, is_counted
from gpuboost.layout import MISSING_BIN, Array, Cuts, DenseValues, Page
from gpuboost.portable import portable
from gpuboost.portable.keys import ordered_key

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS, TILE, TILE_ROWS = 256, 32, 128
GROUP_CELLS = 2**25
GROUP_COLUMNS = 2**15  # Column numbers are sorted as int16.
SORT_BYTES = 64  # For each cell, at the height of a weighted sort.

# The key of a float32 value fits in the upper 35 bits. Moved down, it leaves room for the column.
UNUSED_BITS = 29
SHORT_BITS = 64 - UNUSED_BITS
SHORT_ZERO = 1 << (SHORT_BITS - 1)
SHORT_MISSING = (MISSING_KEY >> UNUSED_BITS) + SHORT_ZERO


@portable
def key_at(data: Array, place: int, missing: float) -> int:
    value = data[place]
    return ordered_key(value) if is_counted(value, missing) else MISSING_KEY


@portable
def _cell(index: int, values: DenseValues, width: int) -> tuple[int, int]:
    """The row and column of a cell. Cells are numbered so that neighbours are close in memory."""
    if values.column_stride < values.row_stride:
        return index // width, index % width
    return index % values.n_rows, index // values.n_rows


@portable
def _write_keys(
    index: int,
    values: DenseValues,
    features: Array,
    width: int,
    weights: Array,
    weighted: bool,
    short: bool,
    keys: Array,
) -> None:
    row, column = _cell(index, values, width)
    place = row * values.row_stride + features[column] * values.column_stride
    key = key_at(values.data, place, values.missing)
    if weighted and weights[row] == 0:
        key = MISSING_KEY
    if short:
        key = (column << SHORT_BITS) + (key >> UNUSED_BITS) + SHORT_ZERO
    keys[index] = key


@portable
def _restore_keys(index: int, keys: Array) -> None:
    short = keys[index] & ((1 << SHORT_BITS) - 1)
    keys[index] = (
        MISSING_KEY if short == SHORT_MISSING else (short - SHORT_ZERO) * (1 << UNUSED_BITS)
    )


@portable
def _write_columns(index: int, order: Array, values: DenseValues, width: int, out: Array) -> None:
    _row, column = _cell(order[index], values, width)
    out[index] = column


@portable
def _write_weights(
    index: int, order: Array, values: DenseValues, width: int, weights: Array, out: Array
) -> None:
    row, _column = _cell(order[index], values, width)
    out[index] = weights[row]


@portable
def _take(index: int, items: Array, order: Array, out: Array) -> None:
    out[index] = items[order[index]]


@functools.cache
def _source(dtype: np.dtype) -> str:
    source = Source()
    source.constants(THREADS=THREADS, TILE=TILE, TILE_ROWS=TILE_ROWS)
    source.constants(MISSING_KEY=MISSING_KEY, MISSING_BIN=MISSING_BIN)
    source.function(key_at, Pointer(dtype), 0, 0.0, name="key_at")
    source.append(f"typedef {'float' if dtype == np.float32 else 'double'} Value;")
    source.file("binning.cu")
    return source.text


class CudaBinning(Binning):
    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend

    def cut(
        self, values: DenseValues, features: NDArray[np.int64], weights: Array | None, n_bins: int
    ) -> Lows:
        n_rows = max(values.n_rows, 1)
        self._backend.require_memory(
            SORT_BYTES * n_rows, "Sorting one column needs that much: use fewer rows or more GPUs"
        )
        cells = min(GROUP_CELLS, self._backend.runtime.free_bytes() // (2 * SORT_BYTES))
        width = min(max(cells // n_rows, 1), GROUP_COLUMNS)
        groups = [features[first : first + width] for first in range(0, len(features), width)]
        return Lows.join([self._cut_group(values, group, weights, n_bins) for group in groups])

    def assign(self, values: DenseValues, cuts: Cuts, page: Page) -> None:
        backend = self._backend
        tables = cuts.offsets, keys_of(cuts.lows), cuts.is_categorical.view(np.uint8)
        backend.runtime.kernel(_source(values.data.dtype), "assign_bins")(
            -(-values.n_rows // TILE_ROWS) * -(-values.n_features // TILE),
            THREADS,
            *values,
            *map(backend.upload, (*tables, page_places(cuts))),
            page.narrow,
            page.wide,
        )

    def _cut_group(
        self, values: DenseValues, features: NDArray[np.int64], weights: Array | None, n_bins: int
    ) -> Lows:
        backend, width, weighted = self._backend, len(features), weights is not None
        short, cells = values.data.dtype == np.float32, width * values.n_rows
        weights = backend.empty(0, np.int64) if weights is None else weights
        keys = backend.empty(cells, np.int64)
        arguments = values, backend.upload(features), width, weights, weighted, short, keys
        backend.for_each(_write_keys, cells, *arguments)
        if (short or width == 1) and not weighted:
            keys = backend.sort(keys)
        else:
            order = backend.argsort(keys)
            if width > 1 and not short:
                columns = backend.empty(cells, np.int16)
                backend.for_each(_write_columns, cells, order, values, width, columns)
                order = self._take(order, backend.argsort(columns))
            keys = self._take(keys, order)
            if weighted:
                in_order = backend.empty(cells, np.int64)
                backend.for_each(_write_weights, cells, order, values, width, weights, in_order)
                weights = backend.reduce.cumsum(in_order)
        if short:
            backend.for_each(_restore_keys, cells, keys)
        starts, no_kinds = np.arange(width + 1) * values.n_rows, backend.empty(0, np.uint8)
        ordered = SortedColumns(backend.upload(starts), keys, weights, weighted, no_kinds, False)
        return choose(backend, ordered, np.diff(starts), n_bins)

    def _take(self, items: Array, order: Array) -> Array:
        taken = self._backend.empty(order.size, np.int64)
        self._backend.for_each(_take, order.size, items, order, taken)
        return taken
