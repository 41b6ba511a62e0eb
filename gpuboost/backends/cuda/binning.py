"""Binning on a GPU. Many columns share one radix sort, under keys that lead with the column."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.columns import upload_columns
from gpuboost.backends.cuda.examples import INTS, LONGS
from gpuboost.backends.cuda.source import Pointer, Source
from gpuboost.backends.stages.binning import (
    Batch,
    Binning,
    Choices,
    Edges,
    Found,
    Lows,
    Net,
    empty_page,
    is_caught,
    key_at,
    keys_of,
    make_cuts,
    offsets_of,
    page_places,
)
from gpuboost.backends.stages.quantiles import (
    MISSING_KEY,
    Choice,
    SortedColumns,
    choose_bins,
    choose_in_two_passes,
    first_above,
)
from gpuboost.layout import MISSING_BIN, Array, Cuts, DenseValues, Page
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add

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


class Cells(NamedTuple):
    """Some of a batch's columns. A thread owns a cell, and neighbours are close in memory."""

    values: DenseValues
    features: Array
    width: int
    weights: Array
    weighted: bool


class Catch(NamedTuple):
    """Each column's keys and weights go to its own range, from its cursor up to its stop."""

    cursors: Array
    stops: Array
    keys: Array
    weights: Array


@portable
def _cell(index: int, cells: Cells) -> tuple[int, int]:
    """A cell's row and column."""
    if cells.values.column_stride < cells.values.row_stride:
        return index // cells.width, index % cells.width
    return index % cells.values.n_rows, index // cells.values.n_rows


@portable
def _read(index: int, cells: Cells) -> tuple[int, int, int]:
    """A cell's column, key and weight. A row of weight 0 reads as missing."""
    row, column = _cell(index, cells)
    place = row * cells.values.row_stride + cells.features[column] * cells.values.column_stride
    weight = cells.weights[row] if cells.weighted else 1
    key = key_at(cells.values.data, place, cells.values.missing) if weight > 0 else MISSING_KEY
    return column, key, weight


@portable
def _write_keys(index: int, cells: Cells, short: bool, keys: Array) -> None:
    column, key, _weight = _read(index, cells)
    keys[index] = (column << SHORT_BITS) + (key >> UNUSED_BITS) + SHORT_ZERO if short else key


@portable
def _restore_keys(index: int, keys: Array) -> None:
    short = keys[index] & ((1 << SHORT_BITS) - 1)
    keys[index] = (
        MISSING_KEY if short == SHORT_MISSING else (short - SHORT_ZERO) * (1 << UNUSED_BITS)
    )


@portable
def _write_columns(index: int, order: Array, cells: Cells, columns: Array) -> None:
    _row, column = _cell(order[index], cells)
    columns[index] = column


@portable
def _write_weights(index: int, order: Array, cells: Cells, weights: Array) -> None:
    row, _column = _cell(order[index], cells)
    weights[index] = cells.weights[row]


@portable
def _find_columns(index: int, order: Array, starts: Array, width: int, columns: Array) -> None:
    columns[index] = first_above(starts, 1, width, order[index]) - 1


@portable
def _find_edge(edges: Edges, column: int, key: int) -> int:
    return first_above(edges.keys, edges.offsets[column] + 1, edges.offsets[column + 1], key) - 1


@portable
def _count_cell(index: int, cells: Cells, edges: Edges, tally: Array) -> None:
    column, key, weight = _read(index, cells)
    if key != MISSING_KEY:
        edge = _find_edge(edges, column, key)
        place = 4 * edge + (0 if key == edges.keys[edge] else 2)
        atomic_add(tally, place, 1)
        atomic_add(tally, place + 1, weight)


@portable
def _collect_cell(
    index: int, cells: Cells, edges: Edges, strides: Array, seed: int, catch: Catch
) -> None:
    column, key, weight = _read(index, cells)
    stride = strides[_find_edge(edges, column, key)]
    if key != MISSING_KEY and is_caught(stride, seed, index):
        place = atomic_add(catch.cursors, column, 1)
        if place < catch.stops[column]:
            catch.keys[place] = key
            catch.weights[place] = weight


@portable
def _take(index: int, items: Array, order: Array, out: Array) -> None:
    out[index] = items[order[index]]


def example_calls(values: DenseValues) -> list[tuple[Any, ...]]:
    """(program, *arguments) for each program run here, to compile them ahead of time."""
    cells, edges = Cells(values, LONGS, 0, LONGS, True), Edges(LONGS, LONGS)
    columns = SortedColumns(LONGS, LONGS, LONGS, True, Pointer(np.uint8), True)
    choice = Choice(LONGS, LONGS, LONGS, LONGS)
    return [
        (_write_keys, cells, True, LONGS),
        (_restore_keys, LONGS),
        (_write_columns, LONGS, cells, Pointer(np.int16)),
        (_write_weights, LONGS, cells, LONGS),
        (_find_columns, LONGS, LONGS, 0, INTS),
        (_count_cell, cells, edges, LONGS),
        (_collect_cell, cells, edges, LONGS, 0, Catch(LONGS, LONGS, LONGS, LONGS)),
        (_take, LONGS, LONGS, LONGS),
        (choose_in_two_passes, columns, 0, choice, True),
        (choose_bins, columns, 0, choice),
    ]


@functools.cache
def binning_source(dtype: np.dtype) -> str:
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

    def bin(
        self,
        values: DenseValues,
        n_categories: NDArray[np.int64],
        weights: Array | None,
        n_bins: int,
    ) -> tuple[Cuts, Page]:
        backend, n_rows, room = self._backend, max(values.n_rows, 1), None
        if isinstance(values.data, np.ndarray):
            room = backend.empty(values.n_rows * values.n_features, values.data.dtype)
        backend.require_memory(
            SORT_BYTES * n_rows, "Sorting one column needs that much: use fewer rows or more GPUs"
        )
        cells = min(GROUP_CELLS, backend.free_bytes() // (2 * SORT_BYTES))
        width = min(max(cells // n_rows, 1), GROUP_COLUMNS)
        n_chosen = int(np.count_nonzero(n_categories == 0)) * (min(n_rows, n_bins) + 1)
        choices, runs, first = Choices(backend, n_bins, min(n_chosen, cells // 8)), [], 0
        arriving = (
            [values] if room is None else upload_columns(backend.runtime, values, room, width)
        )
        for run in arriving:
            features = np.flatnonzero(n_categories[first : first + run.n_features] == 0)
            for start in range(0, len(features), width):
                group = self._cells(run, features[start : start + width], weights)
                self._cut_group(group, n_bins, choices)
            runs.append(run)
            first += run.n_features
        cuts = make_cuts(n_categories, Lows.join(choices.fetch()))
        page = empty_page(backend, cuts, values.n_rows)
        self._assign(runs, cuts, page)
        return cuts, page

    def assign(self, values: DenseValues, cuts: Cuts, page: Page) -> None:
        self._assign([values], cuts, page)

    def _assign(self, runs: list[DenseValues], cuts: Cuts, page: Page) -> None:
        """The runs of columns lie side by side."""
        backend, first = self._backend, 0
        low_keys, offsets = backend.upload(keys_of(cuts.lows)), backend.upload(cuts.offsets)
        is_categorical = backend.upload(cuts.is_categorical.view(np.uint8))
        places = backend.upload(page_places(cuts))
        for run in runs:
            backend.runtime.kernel(binning_source(run.data.dtype), "assign_bins")(
                -(-run.n_rows // TILE_ROWS) * -(-run.n_features // TILE),
                THREADS,
                *run,
                offsets[first:],
                low_keys,
                is_categorical[first:],
                places[first:],
                page.narrow,
                page.wide,
            )
            first += run.n_features

    def sort_columns(self, starts: Array, keys: Array, weights: Array) -> tuple[Array, Array]:
        backend = self._backend
        order, columns = backend.argsort(keys), backend.empty(keys.size, np.int32)
        backend.for_each(_find_columns, keys.size, order, starts, starts.size - 1, columns)
        order = self._take(order, backend.argsort(columns))
        return self._take(keys, order), self._take(weights, order)

    def count(self, batches: Iterable[Batch], features: NDArray[np.int64], edges: Edges) -> Array:
        backend = self._backend
        tally = backend.zeros((len(edges.keys), 2, 2), np.int64)
        edges = Edges(*map(backend.upload, edges))
        for values, weights in batches:
            cells = self._cells(values, features, weights)
            backend.for_each(_count_cell, values.n_rows * cells.width, cells, edges, tally)
        return tally

    def collect(
        self, batches: Iterable[Batch], features: NDArray[np.int64], net: Net
    ) -> list[Found]:
        backend, weighted = self._backend, False
        starts = offsets_of(net.expected + net.expected // 8)  # Only a random catch can overflow.
        arrays = [backend.zeros(starts[-1], np.int64) for _ in range(2)]  # Downloaded whole.
        catch = Catch(backend.upload(starts[:-1]), backend.upload(starts[1:]), *arrays)
        edges, strides = Edges(*map(backend.upload, net.edges)), backend.upload(net.strides)
        for seed, (values, weights) in enumerate(batches, net.seed):
            cells, weighted = self._cells(values, features, weights), weights is not None
            count = values.n_rows * cells.width
            backend.for_each(_collect_cell, count, cells, edges, strides, seed, catch)
        stops = np.minimum(backend.download(catch.cursors), starts[1:])
        keys = backend.download(catch.keys)
        weights = backend.download(catch.weights) if weighted else keys[:0]
        return [Found(keys[own], weights[own]) for own in map(slice, starts, stops)]

    def _cells(
        self, values: DenseValues, features: NDArray[np.int64], weights: Array | None
    ) -> Cells:
        given = self._backend.empty(0, np.int64) if weights is None else weights
        columns = self._backend.upload(features)
        return Cells(values, columns, len(features), given, weights is not None)

    def _cut_group(self, cells: Cells, n_bins: int, choices: Choices) -> None:
        backend, n_rows, width = self._backend, cells.values.n_rows, cells.width
        short, cumulative = cells.values.data.dtype == np.float32, cells.weights
        keys = backend.empty(width * n_rows, np.int64)
        backend.for_each(_write_keys, keys.size, cells, short, keys)
        if (short or width == 1) and not cells.weighted:
            backend.runtime.sort(keys, in_place=True)
        else:
            order = backend.argsort(keys)
            if width > 1 and not short:
                columns = backend.empty(keys.size, np.int16)
                backend.for_each(_write_columns, keys.size, order, cells, columns)
                order = self._take(order, backend.argsort(columns))
            keys = self._take(keys, order)
            if cells.weighted:
                weights = backend.empty(keys.size, np.int64)
                backend.for_each(_write_weights, keys.size, order, cells, weights)
                cumulative = backend.reduce.cumsum(weights)
        if short:
            backend.for_each(_restore_keys, keys.size, keys)
        starts, no_kinds = backend.upload(np.arange(width + 1) * n_rows), backend.empty(0, np.uint8)
        ordered = SortedColumns(starts, keys, cumulative, cells.weighted, no_kinds, False)
        choice, n_ranks = choices.add(np.full(width, n_rows)), max(min(n_rows, n_bins), 1)
        backend.for_each(choose_in_two_passes, width * n_ranks, ordered, n_ranks, choice, True)
        backend.for_each(choose_in_two_passes, width, ordered, n_bins, choice, False)

    def _take(self, items: Array, order: Array) -> Array:
        taken = self._backend.empty(order.size, np.int64)
        self._backend.for_each(_take, order.size, items, order, taken)
        return taken
