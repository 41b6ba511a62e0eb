"""Bins a table a few columns at a time, so that it is never converted to floats as a whole."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data import calendar
from gpuboost.data.binning.bins import Bins, make_bins, side_by_side
from gpuboost.data.binning.cuts import join_cuts
from gpuboost.data.inputs.table import Request, Table
from gpuboost.data.schema import DateParts
from gpuboost.layout import Array, DenseValues

LARGE_CELLS = 2**21
GROUPS = 8


def saves_memory(backend: Backend, table: Table, request: Request) -> bool:
    """Only one process on the CPU is sure to keep each group's bins in one page."""
    return (
        backend.shares_host_memory
        and backend.comm.size == 1
        and table.n_rows * len(request.columns) > LARGE_CELLS
        and table.is_converted_on_host(request)
    )


def bin_by_groups(
    backend: Any, table: Table, request: Request, weights: Array | None, max_bin: int
) -> Bins:
    """The bins that `make_bins` gives for the whole table. Each thread gets a column or more."""
    features, threads = range(len(request.columns)), backend.threads.count
    width = threads * max(len(features) // (GROUPS * threads), 1)

    def read(group: slice) -> Any:
        return table.select(request.columns[group]).values(backend, request.part(features[group]))

    def bin_group(group: slice) -> Bins:
        n_categories = request.schema.n_categories[: len(features)][group]
        return make_bins(backend, read(group), n_categories, weights, max_bin)

    def bin_date(date: DateParts) -> Bins:
        column, n_parts = read(slice(date.column, date.column + 1)), len(date.parts)
        seconds = np.where(column.data == np.float64(column.missing), np.nan, column.data)
        cells = calendar.parts_of(seconds, date.zone, date.parts).ravel()
        values = DenseValues(cells, table.n_rows, n_parts, 1, table.n_rows, np.nan)
        return make_bins(backend, values, np.zeros(n_parts, np.int64), weights, max_bin)

    parts = [bin_group(slice(first, first + width)) for first in features[::width]]
    parts += map(bin_date, request.schema.calendar)
    cuts = join_cuts([part.cuts for part in parts])
    return side_by_side(backend, cuts, [next(part.pages()) for part in parts])
