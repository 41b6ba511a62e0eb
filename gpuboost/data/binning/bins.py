"""A data set's features as bin numbers, which is all that the histogram method reads."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.host_arrays import as_matrix
from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import Batch, empty_page, make_cuts
from gpuboost.data import transfer
from gpuboost.data.binning.cuts import join_cuts, whole_weights
from gpuboost.data.binning.pages import (
    Bins,
    HostStore,
    ResidentBins,
    StreamedBins,
    bin_page,
    fill_pages,
    ring_size,
    row_bytes,
)
from gpuboost.data.binning.refining import refine, sample_step
from gpuboost.layout import NARROW_BINS, Array, Cuts, DenseValues, Page

__all__ = ["Bins", "ResidentBins", "bin_columns", "bins_fit", "make_bins", "refined_cuts"]

GROUP_BYTES = 2**28  # Of a host matrix that is uploaded a few columns at a time.
PAGE_BYTES = 2**25
LEAST_PAGES = 16  # So that copies overlap with most of the kernels.

# What training needs beside the bins, roughly.
GROWER_ROW_BYTES = 64
GROWER_BIN_BYTES = 512
GROWER_MOST_BIN_BYTES = 2**30


def make_bins(
    backend: Backend,
    values: DenseValues,
    n_categories: NDArray[np.int64],
    weights: Array | None,
    max_bin: int,
) -> Bins:
    """Cut and bin features that are on the host or the back end. `weights` are on the back end.

    `max_bin` counts the bin for missing values, and does not limit categorical features.
    """
    on_host = isinstance(values.data, np.ndarray)  # The bins of device input must fit.
    resident = not on_host or bins_fit(backend, values.n_rows, n_categories, max_bin)
    if resident and backend.comm.size == 1:
        return ResidentBins(*bin_columns(backend, values, n_categories, weights, max_bin))

    weights = whole_weights(backend, weights)
    whole: Any = None
    if resident and transfer.fits(backend, values):
        whole = transfer.upload(backend, values)
    cuts = refined_cuts(
        backend,
        lambda: transfer.upload_in_batches(backend, values) if whole is None else [(0, whole)],
        lambda step: values._replace(
            n_rows=-(-values.n_rows // step), row_stride=values.row_stride * step
        ),
        values.n_rows,
        n_categories,
        weights,
        max_bin,
    )
    if whole is not None:
        return ResidentBins(cuts, bin_page(backend, whole, cuts))
    if not resident:
        return _stream_from_host(backend, values, cuts)
    groups = _column_groups(backend, values)
    pages = [bin_page(backend, group, _some_cuts(cuts, features)) for features, group in groups]
    return side_by_side(backend, cuts, pages)


def refined_cuts(
    backend: Backend,
    scan: Callable[[], Iterable[tuple[int, Any]]],
    sample: Callable[[int], DenseValues],
    n_rows: int,
    n_categories: NDArray[np.int64],
    weights: Array | None,
    max_bin: int,
) -> Cuts:
    """Cuts over every process's rows, from a few passes over this one's `n_rows`.

    `scan()` gives (first row, features on the back end), and `sample(k)` one row in k, anywhere.
    `weights` come from `whole_weights`.
    """

    def batches() -> Iterator[Batch]:
        for first, values in scan():
            yield Batch(values, None if weights is None else weights[first : first + values.n_rows])

    numeric, total = np.flatnonzero(n_categories == 0), sum(backend.comm.allgather(n_rows))
    rows = sample(sample_step(total, len(numeric), max_bin - 1))
    return make_cuts(n_categories, refine(backend, batches, rows, numeric, total, max_bin - 1))


def bins_fit(backend: Backend, n_rows: int, n_categories: NDArray[np.int64], max_bin: int) -> bool:
    """Whether the back end can hold the bins, by column and by row."""
    if backend.shares_host_memory or n_rows == 0:
        return True
    n_bins = np.where(n_categories > 0, n_categories + 1, min(max_bin, n_rows + 1))
    width = int(np.where(n_bins > NARROW_BINS, 4, 2).sum()) + GROWER_ROW_BYTES
    needed = n_rows * width + min(GROWER_BIN_BYTES * int(n_bins.sum()), GROWER_MOST_BIN_BYTES)
    try:
        backend.require_memory(needed + needed // 8, "")
    except MemoryError:
        return False
    return True


def bin_columns(
    backend: Backend,
    values: DenseValues,
    n_categories: NDArray[np.int64],
    weights: Array | None,
    max_bin: int,
) -> tuple[Cuts, Page]:
    """As `make_bins`, for one process whose bins fit its back end."""
    weights = whole_weights(backend, weights)
    if transfer.fits(backend, values):
        return backend.binning.bin(values, n_categories, weights, max_bin - 1)
    parts = [
        backend.binning.bin(group, n_categories[features], weights, max_bin - 1)
        for features, group in _column_groups(backend, values)
    ]
    cuts, pages = zip(*parts, strict=True)
    joined = side_by_side(backend, join_cuts(cuts), pages)
    return joined.cuts, next(joined.pages())


def _stream_from_host(backend: Backend, values: DenseValues, cuts: Cuts) -> Bins:
    n_rows, width = values.n_rows, row_bytes(cuts)
    page_rows = max(
        min(transfer.working_bytes(backend, PAGE_BYTES) // width, -(-n_rows // LEAST_PAGES)), 1
    )
    logging.getLogger("gpuboost").warning(
        "gpuboost: %s bytes of bins do not fit on %s, so they stream from host memory in %d pages",
        f"{n_rows * width:,}",
        backend.name,
        -(-n_rows // page_rows),
    )
    store = HostStore(fill_pages(backend, [values], cuts, n_rows, page_rows))
    return StreamedBins(backend, cuts, n_rows, page_rows, store, ring_size(backend, store.n_lanes))


def _column_groups(backend: Backend, values: DenseValues) -> Iterator[tuple[slice, Any]]:
    """Runs of whole columns on the back end, of a host matrix that is too large for it."""
    n_rows, by_row = values.n_rows, values.column_stride < values.row_stride
    fitting = transfer.working_bytes(backend, GROUP_BYTES) // (n_rows * values.data.itemsize)
    width = max(min(fitting, values.n_features // 8), 1)
    for first in range(0, values.n_features, width):
        group = as_matrix(values)[:, first : first + width]
        data, n_features = backend.upload(group.ravel("C" if by_row else "F")), group.shape[1]
        down, across = (n_features, 1) if by_row else (1, n_rows)
        on_card = DenseValues(data, n_rows, n_features, down, across, values.missing)
        yield slice(first, first + n_features), on_card


def _some_cuts(cuts: Cuts, features: slice) -> Cuts:
    first, stop, _ = features.indices(cuts.n_features)
    offsets = cuts.offsets[first : stop + 1]
    lows = cuts.lows[offsets[0] : offsets[-1]]
    return Cuts(offsets - offsets[0], lows, cuts.is_categorical[features])


def side_by_side(backend: Backend, cuts: Cuts, pages: Any) -> Bins:
    if len(pages) == 1:
        return ResidentBins(cuts, pages[0])
    whole = empty_page(backend, cuts, pages[0].n_rows)
    for kind in ("narrow", "wide"):
        first = 0
        for part in (getattr(page, kind) for page in pages):
            if part.size:
                backend.copy_into(getattr(whole, kind)[first : first + len(part)], part)
            first += len(part)
    return ResidentBins(cuts, whole)
