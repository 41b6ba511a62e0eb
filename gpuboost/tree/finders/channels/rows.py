"""The passes over dense or sparse rows: sending them to their nodes, and adding them to bins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.channels import RowSums
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.partition import bin_at, child_for_bin
from gpuboost.backends.stages.predict import absent_value, entry_value, find_sorted
from gpuboost.data import transfer
from gpuboost.layout import LEAF, MISSING_BIN, Array, Cuts, Page, SparseValues
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add, only_if
from gpuboost.tree.finders.channels.layout import (
    Histograms,
    cell_of,
    index_of,
    mark,
    place_of,
    slot_of,
)


class SparsePage(NamedTuple):
    """As `Page`, for every row's stored entries. Its bins are those that the dense form gets."""

    first_row: int
    n_rows: int
    indptr: Array
    features: Array
    bins: Array  # int32, for each entry
    absent: Array  # int32: each feature's bin for the rows that have no entry


class Routed(NamedTuple):
    growth: Growth
    features: Features
    sums: RowSums
    leaves: Array  # int32 (n_rows,)
    targets: Array  # int32 (n_rows,): `slot * n_classes + class`, or -1 if the row is not added


@portable
def _bin_of(value: float, lows: Array, first: int, last: int) -> int:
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
def _bin_entry(
    index: int, values: SparseValues, offsets: Array, lows: Array, page: SparsePage
) -> None:
    """The first indices are the features, for their absent entries, and the rest are entries."""
    entry = index - values.n_features
    feature = index if entry < 0 else values.indices[entry]
    value = absent_value(values.missing, False) if entry < 0 else entry_value(values, entry, False)
    bin = _bin_of(value, lows, offsets[feature], offsets[feature + 1])
    if entry < 0:
        page.absent[feature] = bin
    else:
        page.bins[entry] = bin


def bin_sparse(backend: Backend, values: SparseValues, cuts: Cuts) -> SparsePage:
    stored: Any = transfer.upload(backend, values)
    page = SparsePage(
        0,
        values.n_rows,
        stored.indptr,
        stored.indices,
        backend.empty(stored.indices.size, np.int32),
        backend.empty(values.n_features, np.int32),
    )
    offsets, lows = backend.upload(cuts.offsets), backend.upload(cuts.lows)
    count = values.n_features + stored.indices.size
    backend.for_each(_bin_entry, count, stored, offsets, lows, page, cost=20)
    return page


@portable
def _sparse_bin_at(features: Features, page: SparsePage, feature: int, row: int) -> int:
    entry = find_sorted(page.features, page.indptr[row], page.indptr[row + 1], feature)
    return page.absent[feature] if entry < 0 else page.bins[entry]


@portable
def _sparse_entries(page: SparsePage, row: int, n_features: int) -> tuple[int, int]:
    return page.indptr[row], page.indptr[row + 1]


@portable
def _sparse_entry(features: Features, page: SparsePage, row: int, entry: int) -> int:
    return features.offsets[page.features[entry]] + page.bins[entry]


@portable
def _dense_entries(page: Page, row: int, n_features: int) -> tuple[int, int]:
    return 0, n_features


@portable
def _dense_entry(features: Features, page: Page, row: int, feature: int) -> int:
    return features.offsets[feature] + bin_at(features, page, feature, row)


class RowPrograms(NamedTuple):
    route: Callable[..., None]
    mark: Callable[..., None]
    add: Callable[..., None]


@functools.cache
def row_programs(is_sparse: bool) -> RowPrograms:
    read_bin: Any = _sparse_bin_at if is_sparse else bin_at
    entries_of: Any = _sparse_entries if is_sparse else _dense_entries
    bin_of_entry: Any = _sparse_entry if is_sparse else _dense_entry  # Among all features' bins

    @portable
    def route_row(row: int, routed: Routed, page: Any) -> None:
        growth, at = routed.growth, page.first_row + row
        node = routed.leaves[at] if growth.state[0].first_child >= 0 else 0
        feature = growth.nodes[node].feature
        if feature != LEAF:
            node = child_for_bin(growth, node, read_bin(routed.features, page, feature, row))
        slot, own_class = slot_of(growth, node), routed.sums.classes[at]
        pair, target = growth.pairs[max(slot, 0) >> 1], slot * routed.sums.n_classes + own_class
        # The larger child's rows are not added if its sums come by subtraction.
        subtracted = pair.larger if pair.source >= 0 else -1
        is_added = min(min(slot, own_class), abs(node - subtracted) - 1) >= 0
        routed.leaves[at], routed.targets[at] = node, only_if(is_added, target + 1) - 1

    @portable
    def mark_row(
        row: int, routed: Routed, page: Any, n_features: int, histograms: Histograms
    ) -> None:
        target = routed.targets[page.first_row + row]
        if target >= 0:
            start, stop = entries_of(page, row, n_features)
            slot = target // routed.sums.n_classes
            for entry in range(start, stop):
                mark(histograms, slot, bin_of_entry(routed.features, page, row, entry))

    @portable
    def add_rows(
        index: int,
        routed: Routed,
        page: Any,
        n_features: int,
        histograms: Histograms,
        run_rows: int,
    ) -> None:
        """An index is a tile of amounts and a run of rows. A run of all rows shares no cell."""
        sums, n_runs = routed.sums, (page.n_rows + run_rows - 1) // run_rows
        tile, run = index // n_runs, index % n_runs
        for row in range(run * run_rows, min((run + 1) * run_rows, page.n_rows)):
            target = routed.targets[page.first_row + row]
            if target < 0:
                continue
            slot = target // sums.n_classes
            channel = (target - slot * sums.n_classes) * sums.width + tile * sums.tile
            amounts = (tile * sums.n_rows + page.first_row + row) * sums.tile
            start, stop = entries_of(page, row, n_features)
            for entry in range(start, stop):
                place = place_of(histograms, slot, bin_of_entry(routed.features, page, row, entry))
                first = index_of(histograms, cell_of(histograms, slot, place), channel)
                for number in range(sums.tile):
                    if n_runs == 1:
                        histograms.cells[first + number] += sums.amounts[amounts + number]
                    else:
                        atomic_add(histograms.cells, first + number, sums.amounts[amounts + number])

    return RowPrograms(route_row, mark_row, add_rows)
