"""The passes over dense or sparse rows that a classification tree needs: count, and route."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuboost.backends.stages.binning import page_places
from gpuboost.backends.stages.classes import BinColumns
from gpuboost.backends.stages.predict import absent_value, entry_value, find_sorted
from gpuboost.data import transfer
from gpuboost.data.binning.cuts import sparse_cuts
from gpuboost.layout import LEAF, MISSING_BIN, Array, Cuts, Page, SparseValues
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.binning.bins import Bins

# A split on bins. Bins from `bin` up go right or, for a category, that bin and `second_bin`.
RULE = np.dtype(
    [
        (name, np.int32)
        for name in ("feature", "bin", "second_bin", "is_categorical", "default_left", "left")
    ]
)


class Entries(NamedTuple):
    """Sparse rows, with each entry's bin. `absent` is each feature's bin for the other rows."""

    indptr: Array
    features: Array
    bins: Array
    offsets: Array
    absent: Array


@portable
def child_of(rules: Array, node: int, bin: int) -> int:
    if bin == MISSING_BIN:
        return rules[node].left + 1 - rules[node].default_left
    if rules[node].is_categorical != 0:
        return rules[node].left + int(bin == rules[node].bin or bin == rules[node].second_bin)
    return rules[node].left + int(bin >= rules[node].bin)


@portable
def route_dense(row: int, page: Page, places: Array, rules: Array, leaves: Array) -> None:
    node = leaves[page.first_row + row]
    if rules[node].feature != LEAF:
        place = places[rules[node].feature]
        if place >= 0:
            bin = page.narrow[place * page.n_rows + row]
        else:
            bin = page.wide[~place * page.n_rows + row]
        leaves[page.first_row + row] = child_of(rules, node, bin)


class DenseRows:
    def __init__(self, backend: Backend, bins: Bins) -> None:
        self.cuts = cuts = bins.cuts
        self._backend, self._bins = backend, bins
        self._places = backend.upload(page_places(cuts))
        self._ranges = [
            (
                backend.upload(cuts.offsets[features]),
                backend.upload(np.diff(cuts.offsets)[features]),
            )
            for features in (cuts.narrow, cuts.wide)
        ]

    def count(self, channels: Array, amounts: Array, histograms: Array) -> None:
        for page in self._bins.pages():
            rows = slice(page.first_row, page.first_row + page.n_rows)
            for bins, ranges in zip((page.narrow, page.wide), self._ranges, strict=True):
                if bins.size:
                    columns = BinColumns(bins, *ranges)
                    self._backend.classes.add(columns, channels[rows], amounts[rows], histograms)

    def route(self, rules: Array, leaves: Array) -> None:
        for page in self._bins.pages():
            arguments = page, self._places, rules, leaves
            self._backend.for_each(route_dense, page.n_rows, *arguments, cost=3)


@portable
def bin_of(value: float, lows: Array, first: int, last: int) -> int:
    """The bin of a value among `lows[first:last]`."""
    if value != value:
        return MISSING_BIN
    low, high = first + 1, last
    while high - low > 1:
        middle = (low + high) >> 1
        if lows[middle] <= value:
            low = middle
        else:
            high = middle
    return low - first


@portable
def bin_entry(index: int, values: SparseValues, lows: Array, entries: Entries) -> None:
    """The first indices are the features, for their absent entries, and the rest are entries."""
    entry = index - values.n_features
    feature = index if entry < 0 else values.indices[entry]
    value = absent_value(values.missing, False) if entry < 0 else entry_value(values, entry, False)
    bin = bin_of(value, lows, entries.offsets[feature], entries.offsets[feature + 1])
    if entry < 0:
        entries.absent[feature] = bin
    else:
        entries.bins[entry] = bin


@portable
def count_entries(
    row: int, entries: Entries, channels: Array, amounts: Array, n_bins: int, histograms: Array
) -> None:
    if channels[row] >= 0:
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            bin = entries.offsets[entries.features[entry]] + entries.bins[entry]
            atomic_add(histograms, channels[row] * n_bins + bin, amounts[row])


@portable
def count_absent(
    index: int, entries: Entries, n_features: int, n_bins: int, histograms: Array
) -> None:
    """What a feature's entries leave of the channel's total, which is in its last bin."""
    first, feature = index // n_features * n_bins, index % n_features
    rest = histograms[first + n_bins - 1]
    for bin in range(entries.offsets[feature], entries.offsets[feature + 1]):
        rest -= histograms[first + bin]
    histograms[first + entries.offsets[feature] + entries.absent[feature]] += rest


@portable
def route_sparse(row: int, entries: Entries, rules: Array, leaves: Array) -> None:
    node = leaves[row]
    feature = rules[node].feature
    if feature != LEAF:
        entry = find_sorted(entries.features, entries.indptr[row], entries.indptr[row + 1], feature)
        bin = entries.absent[feature] if entry < 0 else entries.bins[entry]
        leaves[row] = child_of(rules, node, bin)


class SparseRows:
    """Visits the stored entries alone. The bins are those that the dense form would get."""

    def __init__(
        self, backend: Backend, values: SparseValues, weights: Array | None, max_bin: int
    ) -> None:
        self._backend, self._n_rows = backend, values.n_rows
        self.cuts: Cuts = sparse_cuts(
            backend, values, np.zeros(values.n_features, np.int64), weights, max_bin
        )
        stored = transfer.upload(backend, values)
        assert isinstance(stored, SparseValues)
        self._entries = Entries(
            stored.indptr,
            stored.indices,
            backend.empty(stored.indices.size, np.int32),
            backend.upload(self.cuts.offsets),
            backend.empty(values.n_features, np.int32),
        )
        count, lows = values.n_features + stored.indices.size, backend.upload(self.cuts.lows)
        backend.for_each(bin_entry, count, stored, lows, self._entries, cost=20)

    def count(self, channels: Array, amounts: Array, histograms: Array) -> None:
        backend, entries, n_features = self._backend, self._entries, self.cuts.n_features
        n_channels, n_bins = histograms.shape
        arguments = entries, channels, amounts, n_bins, histograms
        backend.for_each(count_entries, self._n_rows, *arguments, cost=100)
        sizes = n_features, n_bins
        backend.for_each(
            count_absent, n_channels * n_features, entries, *sizes, histograms, cost=50
        )

    def route(self, rules: Array, leaves: Array) -> None:
        self._backend.for_each(route_sparse, self._n_rows, self._entries, rules, leaves, cost=20)
