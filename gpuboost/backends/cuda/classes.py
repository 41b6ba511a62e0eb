"""Class histograms on a GPU. The kernel is in classes.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from gpuboost.backends.cuda.source import Source
from gpuboost.backends.stages.classes import BinColumns
from gpuboost.layout import NARROW_BINS, Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
BLOCK_ROWS = 16_384  # Enough to pay for clearing and flushing a block's shared cells.
SHARED_CELLS = 6144  # 48 KB


@functools.cache
def _source() -> str:
    return Source().constants(THREADS=THREADS, BLOCK_ROWS=BLOCK_ROWS).file("classes.cu").text


class CudaClasses:
    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def add(self, columns: BinColumns, channels: Array, amounts: Array, histograms: Array) -> None:
        n_columns, n_rows = columns.bins.shape
        n_channels, n_bins = histograms.shape
        n_cells = min(SHARED_CELLS, n_channels * NARROW_BINS)
        name = "add_narrow_classes" if columns.bins.dtype.itemsize == 1 else "add_wide_classes"
        blocks = n_columns * -(-n_rows // BLOCK_ROWS)
        shape = n_columns, n_rows, n_channels, n_bins, n_cells
        self._runtime.kernel(_source(), name)(
            blocks, THREADS, *columns, channels, amounts, histograms, *shape, shared=8 * n_cells
        )
