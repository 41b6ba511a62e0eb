"""Brings a host matrix to a card in runs of columns, so that one is sorted as the next arrives."""

from __future__ import annotations

from collections.abc import Iterator

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.host_arrays import as_matrix
from gpuboost.layout import DenseValues

MOST_RUNS = 8  # The card is idle only while the first arrives.
LEAST_ROW_BYTES = 2**10  # Of a matrix stored by row. The host reads shorter pieces slowly.


def upload_columns(
    runtime: Runtime, values: DenseValues, room: DeviceArray, multiple: int
) -> Iterator[DenseValues]:
    """Runs of a multiple of so many columns, each uploaded to `room` when it is asked for."""
    matrix, by_row = as_matrix(values), values.column_stride < values.row_stride
    least = max(-(-values.n_features // MOST_RUNS), LEAST_ROW_BYTES // matrix.itemsize * by_row, 1)
    width, n_rows = -(-least // multiple) * multiple, values.n_rows
    is_free = runtime.record()
    for first in range(0, values.n_features, width):
        run = matrix[:, first : first + width]
        data, n_features = room[first * n_rows :][: run.size], run.shape[1]
        runtime.upload_beside(data, run if by_row else run.T, after=is_free)
        down, across = (n_features, 1) if by_row else (1, n_rows)
        yield DenseValues(data, n_rows, n_features, down, across, values.missing)
