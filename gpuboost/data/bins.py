"""A data set's features as bin numbers, which is all that the histogram method reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data import transfer
from gpuboost.data.cuts import join_cuts, make_cuts, whole_weights
from gpuboost.layout import Array, Cuts, DenseValues, Page

GROUP_BYTES = 2**28  # Of a host matrix that is uploaded a few columns at a time.


class Bins(ABC):
    """The bins of this process's rows, in pages of at most `page_rows` rows."""

    cuts: Cuts
    n_rows: int
    page_rows: int
    resident: bool  # Whether there is one page, which stays on the back end.

    @abstractmethod
    def pages(self) -> Iterator[Page]:
        """The pages in order. Unless resident, one is valid only until the next is asked for."""


class ResidentBins(Bins):
    resident = True

    def __init__(self, cuts: Cuts, page: Page) -> None:
        self.cuts, self._page = cuts, page
        self.n_rows = self.page_rows = page.n_rows

    def pages(self) -> Iterator[Page]:
        return iter([self._page])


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
    weights = whole_weights(backend, weights)
    parts = []
    for features, group in _column_groups(backend, values):
        numeric = np.flatnonzero(n_categories[features] == 0)
        lows = backend.binning.cut(group, numeric, weights, max_bin - 1)
        cuts = make_cuts(n_categories[features], lows)
        parts.append((cuts, bin_page(backend, group, cuts)))
    if len(parts) == 1:
        return ResidentBins(*parts[0])
    cuts = join_cuts([cuts for cuts, _ in parts])
    page = empty_page(backend, cuts, values.n_rows)
    _stack(backend, page.narrow, [part.narrow for _, part in parts])
    _stack(backend, page.wide, [part.wide for _, part in parts])
    return ResidentBins(cuts, page)


def empty_page(backend: Backend, cuts: Cuts, n_rows: int) -> Page:
    narrow = backend.empty((len(cuts.narrow), n_rows), np.uint8)
    return Page(0, n_rows, narrow, backend.empty((len(cuts.wide), n_rows), np.int32))


def bin_page(backend: Backend, values: DenseValues, cuts: Cuts) -> Page:
    """The bins of features that are on the back end."""
    page = empty_page(backend, cuts, values.n_rows)
    backend.binning.assign(values, cuts, page)
    return page


def _column_groups(backend: Backend, values: DenseValues) -> Iterator[tuple[slice, DenseValues]]:
    """Runs of whole columns on the back end: one run, unless a host matrix is too large."""
    if transfer.fits(backend, values):
        yield slice(None), transfer.upload(backend, values)
        return
    n_rows, n_features, itemsize = values.n_rows, values.n_features, values.data.itemsize
    strides = values.row_stride * itemsize, values.column_stride * itemsize
    matrix = np.lib.stride_tricks.as_strided(values.data, (n_rows, n_features), strides)
    width = max(min(GROUP_BYTES // (n_rows * itemsize), n_features // 8), 1)
    for first in range(0, n_features, width):
        group = matrix[:, first : first + width]
        by_row = values.column_stride < values.row_stride
        data = backend.upload(group.ravel("C" if by_row else "F"))
        steps = (group.shape[1], 1) if by_row else (1, n_rows)
        yield slice(first, first + width), DenseValues(data, *group.shape, *steps, values.missing)


def _stack(backend: Backend, whole: Array, parts: list[Array]) -> None:
    first = 0
    for part in parts:
        if part.size:
            backend.copy_into(whole[first : first + len(part)], part)
        first += len(part)
