"""Class histograms on the CPU. A thread owns whole columns, so no two write the same bin."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cpu.runtime.jit import kernel
from gpuboost.backends.stages.classes import BinColumns
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

TILE = 8192  # Rows whose channels and amounts stay in cache from one column to the next.


@kernel
def _add_columns(
    first: int, last: int, columns: BinColumns, channels: Array, amounts: Array, histograms: Array
) -> None:
    n_rows = len(channels)
    for tile in range(0, n_rows, TILE):
        for column in range(first, last):
            bins, start = columns.bins[column], columns.starts[column]
            for row in range(np.uint64(tile), np.uint64(min(tile + TILE, n_rows))):
                if channels[row] >= 0:
                    place = np.uint64(start + bins[row])
                    histograms[np.uint64(channels[row]), place] += amounts[row]


class CpuClasses:
    def __init__(self, backend: CpuBackend) -> None:
        self._threads = backend.threads

    def add(self, columns: BinColumns, channels: Array, amounts: Array, histograms: Array) -> None:
        arguments = columns, channels, amounts, histograms
        self._threads.split(_add_columns, len(columns.bins), *arguments, cost=len(channels))
