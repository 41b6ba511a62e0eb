"""Bins a table a few columns at a time, so that it is never converted to floats as a whole."""

from __future__ import annotations

from typing import Any

from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.bins import Bins, make_bins, side_by_side
from gpuboost.data.binning.cuts import join_cuts
from gpuboost.data.inputs.table import Request, Table
from gpuboost.layout import Array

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

    def bin_group(group: slice) -> Bins:
        part = request.part(features[group])
        values: Any = table.select(request.columns[group]).values(backend, part)
        return make_bins(backend, values, part.schema.n_categories, weights, max_bin)

    parts = [bin_group(slice(first, first + width)) for first in features[::width]]
    cuts = join_cuts([part.cuts for part in parts])
    return side_by_side(backend, cuts, [next(part.pages()) for part in parts])
