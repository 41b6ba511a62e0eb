"""Sorts each column's values once, and packs them as the entries that a search reads."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import offsets_of
from gpuboost.backends.stages.predict import dense_value, entry_value
from gpuboost.backends.stages.presorted import Presorted, first_at_least, first_entry
from gpuboost.layout import MISSING_BIN, Array, Cuts, DenseValues, SparseValues, Values
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add, only_if
from gpuboost.portable.keys import NAN_KEY, key_value, ordered_key

INFINITY_KEY = ordered_key(math.inf)
MISSING_KEY = -INFINITY_KEY - 1  # Sorts first.
ABSENT_KEY = NAN_KEY  # Sorts last, and gets no entry.
BYTES_TO_SORT = 64  # For each value, at the peak on a GPU.


class Listing(NamedTuple):
    """Values by feature."""

    starts: Array  # int64 (n_features + 1,)
    keys: Array
    cells: Array  # int64: the feature, above 32 bits for the row
    zeros_absent: bool  # Otherwise the missing values are.


class BinLows(NamedTuple):
    """Cuts on the back end."""

    exact: bool  # If so, the arrays are empty.
    offsets: Array
    lows: Array


@portable
def _list(listing: Listing, place: int, row: int, feature: int, value: float) -> None:
    key = ordered_key(value)
    if listing.zeros_absent:
        key = MISSING_KEY if key == NAN_KEY else ABSENT_KEY if key == 0 else key
    listing.keys[place], listing.cells[place] = key, (feature << 32) | row


@portable
def _list_dense(place: int, values: DenseValues, listing: Listing) -> None:
    feature = place // values.n_rows
    row = place - feature * values.n_rows
    _list(listing, place, row, feature, dense_value(values, row, feature, False))


@portable
def _count_sparse(entry: int, indices: Array, lengths: Array) -> None:
    atomic_add(lengths, indices[entry], 1)


@portable
def _list_sparse(row: int, values: SparseValues, cursors: Array, listing: Listing) -> None:
    for entry in range(values.indptr[row], values.indptr[row + 1]):
        feature = values.indices[entry]
        place = atomic_add(cursors, feature, 1)
        _list(listing, place, row, feature, entry_value(values, entry, False))


@portable
def _rank(listing: Listing, feature: int, key: int) -> int:
    start = listing.starts[feature]
    return first_at_least(listing.keys, start, listing.starts[feature + 1], key) - start


@portable
def _count_present(feature: int, listing: Listing, lengths: Array) -> None:
    lengths[feature] = _rank(listing, feature, ABSENT_KEY)


@portable
def _bin(listing: Listing, cuts: BinLows, feature: int, key: int, rank: int) -> int:
    """Without cuts, a value's bin follows from how many are below it, with a gap for zero."""
    if key == MISSING_KEY:
        return MISSING_BIN
    if cuts.exact:
        return 1 + rank + int(key > 0)
    low, value = cuts.offsets[feature] + 1, key_value(key)
    size = cuts.offsets[feature + 1] - low
    while size > 1:
        half = size >> 1
        low += only_if(cuts.lows[low + half] <= value, half)
        size -= half
    return low - cuts.offsets[feature]


@portable
def _describe(feature: int, listing: Listing, cuts: BinLows, columns: Presorted) -> None:
    absent = 0 if listing.zeros_absent else MISSING_KEY
    columns.absent[feature] = _bin(listing, cuts, feature, absent, _rank(listing, feature, absent))
    rank = _rank(listing, feature, INFINITY_KEY)
    columns.last[feature] = _bin(listing, cuts, feature, INFINITY_KEY, rank)


@portable
def _pack(place: int, listing: Listing, cuts: BinLows, columns: Presorted, packed: Array) -> None:
    """`packed` may be the listing's cells. It gets -1 for a value that has no entry."""
    key, cell, entry = listing.keys[place], listing.cells[place], -1
    if key != ABSENT_KEY:
        feature = cell >> 32
        rank = place - listing.starts[feature]
        if cuts.exact and rank > 0 and listing.keys[place - 1] == key:
            rank = _rank(listing, feature, key)
        first = first_entry(columns, feature, _bin(listing, cuts, feature, key, rank))
        entry = first | (cell & 0xFFFFFFFF)
    packed[place] = entry


@portable
def _close_up(place: int, packed: Array, gaps: Array, columns: Presorted) -> None:
    entry = packed[place]
    if entry >= 0:
        columns.entries[place - gaps[entry >> columns.feature_shift]] = entry


class SortedValues:
    """Features that are on the back end, in order. `starts` counts the values that get entries."""

    def __init__(self, backend: Backend, values: Values) -> None:
        self._backend, n_rows, n_features = backend, values.n_rows, values.n_features
        lengths = backend.zeros(n_features, np.int64)
        if isinstance(values, SparseValues):
            backend.for_each(_count_sparse, values.indices.size, values.indices, lengths, cost=2)
            starts = offsets_of(backend.download(lengths))
        else:
            starts = np.arange(n_features + 1) * n_rows
        size = int(starts[-1])
        backend.require_memory(
            BYTES_TO_SORT * size, "Use dense data with tree_method='hist', or device='cpu'."
        )
        keys, cells = (backend.empty(size, np.int64) for _ in range(2))
        zeros_absent = isinstance(values, SparseValues) and values.missing != 0
        listing = Listing(backend.upload(starts), keys, cells, bool(zeros_absent))
        if isinstance(values, SparseValues):
            cursors, cost = backend.upload(starts.copy()), 1 + 10 * size // n_rows
            backend.for_each(_list_sparse, n_rows, values, cursors, listing, cost=cost)
        else:
            backend.for_each(_list_dense, size, values, listing, cost=5)
        if size:
            keys, cells = backend.binning.sort_columns(listing.starts, keys, cells)
        self._listing = listing._replace(keys=keys, cells=cells)
        backend.for_each(_count_present, n_features, self._listing, lengths, cost=50)
        self.starts = offsets_of(backend.download(lengths))
        self._gaps = backend.upload(starts - self.starts)  # Earlier features' values with no entry.

    def pack(self, cuts: Cuts | None, columns: Presorted, last: bool) -> BinLows:
        """Fill `columns`. Without cuts, each distinct value has a bin.

        The `last` time, the values make way for their entries, and so never need room for both.
        """
        backend, listing = self._backend, self._listing
        parts = (np.empty(0, np.int64), np.empty(0)) if cuts is None else (cuts.offsets, cuts.lows)
        lows = BinLows(cuts is None, *map(backend.upload, parts))
        backend.for_each(_describe, columns.absent.size, listing, lows, columns, cost=100)
        packed = listing.cells if last else backend.empty(listing.cells.size, np.int64)
        backend.for_each(_pack, packed.size, listing, lows, columns, packed, cost=10)
        if last:
            del listing, self._listing
        backend.for_each(_close_up, packed.size, packed, self._gaps, columns, cost=2)
        return lows
