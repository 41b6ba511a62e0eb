"""Sparse values as the cells of a histogram, by row. `backends/stages/sparse.py` has the layout."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import offsets_of
from gpuboost.backends.stages.predict import entry_value
from gpuboost.backends.stages.sparse import COLUMN, SparseBins
from gpuboost.layout import MISSING_BIN, Array, Cuts, SparseValues
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import only_if


class _Lows(NamedTuple):
    """As in Cuts, but on the back end."""

    offsets: Array
    lows: Array


@portable
def _note_missing(entry: int, values: SparseValues, has_missing: Array) -> None:
    value = entry_value(values, entry, False)
    if value != value:
        has_missing[values.indices[entry]] = True


@portable
def _bin_of(values: SparseValues, cuts: _Lows, entry: int) -> int:
    value, feature = entry_value(values, entry, False), values.indices[entry]
    low = cuts.offsets[feature] + 1
    size = cuts.offsets[feature + 1] - low
    while size > 1:
        half = size >> 1
        low += only_if(cuts.lows[low + half] <= value, half)
        size -= half
    return low - cuts.offsets[feature] if value == value else MISSING_BIN


@portable
def _count_row(row: int, values: SparseValues, cuts: _Lows, columns: Array, counts: Array) -> None:
    """A stored value may share the absent bin, and then has no cell."""
    count = 0
    for entry in range(values.indptr[row], values.indptr[row + 1]):
        count += int(_bin_of(values, cuts, entry) != columns[values.indices[entry]].absent)
    counts[row + 1] = count


@portable
def _write_row(row: int, values: SparseValues, cuts: _Lows, bins: SparseBins) -> None:
    place = bins.row_starts[row]
    for entry in range(values.indptr[row], values.indptr[row + 1]):
        column = bins.columns[values.indices[entry]]
        above = _bin_of(values, cuts, entry) - column.absent
        if above != 0:
            bins.cells[place] = column.middle + above - int(above > 0)
            place += 1


def lay_out(backend: Backend, values: SparseValues, cuts: Cuts) -> NDArray[np.void]:
    """Each feature's COLUMN, on the host. `values` are on the back end."""
    if values.missing == 0:
        absent = first_bins = np.full(cuts.n_features, MISSING_BIN)
    else:
        has_missing = backend.zeros(cuts.n_features, np.bool_)
        backend.for_each(_note_missing, values.data.size, values, has_missing, cost=1)
        first_bins = 1 - backend.download(has_missing)
        absent = np.add.reduceat(cuts.lows <= 0, cuts.offsets[:-1], dtype=np.int64)
    edges = offsets_of(np.diff(cuts.offsets) - first_bins - 1)
    columns = np.empty(cuts.n_features, COLUMN)
    columns["start"], columns["stop"], columns["absent"] = edges[:-1], edges[1:], absent
    columns["middle"] = edges[:-1] + absent - first_bins
    return columns


def sparse_bins(
    backend: Backend, values: SparseValues, cuts: Cuts, columns: NDArray[np.void]
) -> SparseBins:
    n_rows, cost = values.n_rows, 1 + 8 * values.data.size // max(values.n_rows, 1)
    lows = _Lows(backend.upload(cuts.offsets), backend.upload(cuts.lows))
    uploaded, counts = backend.upload(columns), backend.zeros(n_rows + 1, np.int64)
    backend.for_each(_count_row, n_rows, values, lows, uploaded, counts, cost=cost)
    bins = SparseBins(
        backend.reduce.cumsum(counts),
        backend.empty(values.data.size, np.uint16),
        uploaded,
        n_rows,
        int(columns["stop"][-1]),
    )
    backend.for_each(_write_row, n_rows, values, lows, bins, cost=cost)
    return bins
