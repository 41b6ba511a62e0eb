"""Histograms with many channels on a GPU. The kernel is in channels.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.source import Source
from gpuboost.backends.stages.channels import Adder, RowSums
from gpuboost.layout import NARROW_BINS, Array, Cuts, Page

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
BLOCK_ROWS = 16_384  # Enough to pay for clearing and flushing a block's shared cells.
SHARED_CELLS = 6144  # 48 KB


@functools.cache
def channels_source() -> str:
    return Source().constants(THREADS=THREADS, BLOCK_ROWS=BLOCK_ROWS).file("channels.cu").text


class CudaChannels:
    tile = 1

    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def zeros(self, size: int) -> Array:
        return self._runtime.zeros(size, np.int64)

    def adder(self, cuts: Cuts, page_rows: int, rows: RowSums) -> Adder:
        return _CudaAdder(self._runtime, cuts, rows)


class _CudaAdder:
    def __init__(self, runtime: Runtime, cuts: Cuts, rows: RowSums) -> None:
        self._runtime, self._rows = runtime, rows
        self._ranges = [
            runtime.upload(np.column_stack([cuts.offsets[features], cuts.offsets[features + 1]]))
            for features in (cuts.narrow, cuts.wide)
        ]

    def load(self, page: Page) -> None:
        """The kernel reads the columns as they are."""

    def add(self, page: Page, targets: Array, histograms: Array) -> None:
        n_targets, width, n_bins, _ = histograms.shape
        n_cells = min(SHARED_CELLS, n_targets * NARROW_BINS)
        kinds = zip(("narrow", "wide"), (page.narrow, page.wide), self._ranges, strict=True)
        for kind, bins, ranges in kinds:
            self._runtime.kernel(channels_source(), f"add_{kind}_channels")(
                (len(ranges) * -(-page.n_rows // BLOCK_ROWS), width),
                THREADS,
                bins,
                ranges,
                len(ranges),
                page.n_rows,
                targets[page.first_row :],
                self._rows.amounts.reshape(-1)[page.first_row :],
                self._rows.n_rows,
                histograms,
                n_targets,
                n_bins,
                n_cells,
                shared=8 * n_cells,
            )
