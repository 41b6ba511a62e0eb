"""CuPy's sparse matrices, whose entries stay on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.process import on_card_of
from gpuboost.backends.protocol import Backend
from gpuboost.data import transfer
from gpuboost.data.census import Levels
from gpuboost.data.device_rows import backend_of, borrow_floats, converted, device_name
from gpuboost.data.inputs.device_arrays import DeviceTable, downloaded
from gpuboost.data.inputs.sparse import DAMAGED, SparseTable, canonical, check_sparse_shape
from gpuboost.data.inputs.table import Request, Table, stored_missing
from gpuboost.layout import Array, DenseValues, SparseValues, Values
from gpuboost.portable import portable


@portable
def check_row(row: int, source: SparseValues, n_entries: int, damaged: Array) -> None:
    start = source.indptr[row]
    stop = source.indptr[row + 1]
    if (
        start < 0
        or stop < start
        or stop > n_entries
        or (
            stop > start
            and (source.indices[start] < 0 or source.indices[stop - 1] >= source.n_features)
        )
    ):
        damaged[0] = 1


@portable
def spread_row(row: int, source: SparseValues, first: int, count: int, out: Array) -> None:
    for entry in range(source.indptr[row], source.indptr[row + 1]):
        column = source.indices[entry] - first
        if column >= 0 and column < count:
            out[column * source.n_rows + row] = source.data[entry]


@portable
def copy_row(place: int, source: SparseValues, rows: Array, out: SparseValues) -> None:
    shift = source.indptr[rows[place]] - out.indptr[place]
    for entry in range(out.indptr[place], out.indptr[place + 1]):
        out.data[entry] = source.data[entry + shift]
        out.indices[entry] = source.indices[entry + shift]


def as_dense(backend: Backend, values: SparseValues) -> DenseValues:
    """Sparse features, from the host or the back end, with their zeros filled in."""
    n_rows, n_features, cost = values.n_rows, values.n_features, 1 + values.n_features // 2
    data = backend.zeros(n_rows * n_features, values.data.dtype)
    stored = transfer.upload(backend, values)
    backend.for_each(spread_row, n_rows, stored, 0, n_features, data, cost=cost)
    return DenseValues(data, n_rows, n_features, 1, n_rows, values.missing)


class DeviceSparseTable(Table):
    """The CuPy arrays of a CSR matrix with ascending, distinct columns in each row."""

    is_sparse = True

    def __init__(self, data: Any, indices: Any, indptr: Any, n_columns: int) -> None:
        self._data, self._indices, self._indptr = data, indices, indptr
        self.n_rows, self.n_columns = len(indptr) - 1, n_columns
        self.device = device_name(indptr)

    @classmethod
    def read(cls, matrix: Any) -> DeviceSparseTable:
        check_sparse_shape(matrix)
        matrix = on_card_of(matrix.data, lambda: canonical(matrix))
        table = cls(matrix.data, matrix.indices, matrix.indptr, int(matrix.shape[1]))
        backend = backend_of(matrix.indptr)
        source, damaged = table._borrow(backend), backend.zeros(1, np.int64)
        n_entries = min(source.data.size, source.indices.size)
        backend.for_each(check_row, table.n_rows, source, n_entries, damaged)
        if backend.download(damaged)[0]:
            raise ValueError(DAMAGED)
        return table

    def levels(self, column: int, weights: Any) -> Levels:
        return self._dense(column, 1).levels(0, weights)

    def values(self, backend: Backend, request: Request) -> Values:
        if request.is_computed or not request.in_order:
            return self._dense(0, self.n_columns).values(backend, request)
        missing = stored_missing(request.missing, self._data.dtype)
        return self._borrow(backend)._replace(missing=missing)

    def take(self, rows: NDArray[np.int64]) -> Table:
        backend = backend_of(self._indptr)
        source = self._borrow(backend)
        indptr = np.append(0, np.cumsum(np.diff(backend.download(source.indptr))[rows]))
        out = source._replace(
            data=backend.empty(int(indptr[-1]), source.data.dtype),
            indices=backend.empty(int(indptr[-1]), np.int32),
            indptr=backend.upload(indptr),
        )
        backend.for_each(copy_row, len(rows), source, backend.upload(rows), out)
        data, indices, starts = map(backend.export, (out.data, out.indices, out.indptr))
        return DeviceSparseTable(data, indices, starts, self.n_columns)

    def on_host(self) -> Table:
        data, indices, indptr = map(downloaded, (self._data, self._indices, self._indptr))
        return SparseTable(data, indices, indptr, self.n_columns)

    def _borrow(self, backend: Backend) -> SparseValues:
        return SparseValues(
            borrow_floats(backend, self._data)[0],
            converted(backend, backend.borrow(self._indices)[0], np.int32),
            converted(backend, backend.borrow(self._indptr)[0], np.int64),
            self.n_rows,
            self.n_columns,
            np.nan,
        )

    def _dense(self, first: int, count: int) -> DeviceTable:
        """A run of columns with their zeros filled in."""
        backend = backend_of(self._indptr)
        source = self._borrow(backend)
        out = backend.zeros((count, self.n_rows), source.data.dtype)
        backend.for_each(spread_row, self.n_rows, source, first, count, out)
        return DeviceTable(backend.export(out).T, (self.n_rows, count), out.dtype)
