"""Matrices in GPU memory: CuPy's, and any that offer DLPack or the CUDA array interface.

An array that outlives a call is kept as the user's kind of array, and borrowed by each back end
that needs it. Borrowing orders that back end's stream after the work that made the array.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.data.census import Levels
from gpuboost.data.device_rows import backend_of, borrow_floats, device_name, gather
from gpuboost.data.inputs.arrays import ArrayTable
from gpuboost.data.inputs.device_calendar import write_parts
from gpuboost.data.inputs.device_levels import DeviceColumn
from gpuboost.data.inputs.table import Request, Table, check_shape, stored_missing
from gpuboost.layout import Array, DenseValues
from gpuboost.portable import portable

NAN = math.nan


@portable
def take_integer(index: int, source: DenseValues, rows: Array, n_rows: int, out: Array) -> None:
    row, column = rows[index % n_rows], index // n_rows
    out[index] = source.data[row * source.row_stride + column * source.column_stride]


def downloaded(array: Any) -> NDArray[Any]:
    """A host copy of a device array, in its own type."""
    flat, shape, strides = select_backend("cpu").borrow(array)
    return as_strided(flat, shape, [step * flat.itemsize for step in strides], writeable=False)


class DeviceTable(Table):
    """A matrix on a device. Float32 and float64 ones in C or Fortran order are not copied."""

    def __init__(self, array: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._array, self._dtype, self.device = array, dtype, device_name(array)
        self.n_rows, self.n_columns = shape

    @classmethod
    def read(cls, array: Any) -> DeviceTable:
        flat, shape, _ = backend_of(array).borrow(array)
        check_shape(shape, flat.dtype)
        return cls(array, shape, flat.dtype)

    def levels(self, column: int, weights: Any) -> Levels:
        return self._column(backend_of(self._array), column).levels(weights)

    def values(self, backend: Backend, request: Request) -> DenseValues:
        source = self._borrow(backend)._replace(
            missing=stored_missing(request.missing, self._dtype)
        )
        strides = source.row_stride, source.column_stride
        is_contiguous = strides in ((self.n_columns, 1), (1, self.n_rows))
        if is_contiguous and request.in_order and not request.is_computed:
            return source
        dates = [request.columns[column] for column, _ in request.schema.parts]
        columns, dtype = [*request.columns, *dates], np.float64 if dates else source.data.dtype
        matrix = gather(backend, source, None, columns, dtype)
        write_parts(backend, request.schema, matrix)
        for feature in request.recoded if self.n_rows else ():
            self._column(backend, request.columns[feature]).recode(
                feature, request, matrix[feature]
            )
        return DenseValues(matrix.reshape(-1), self.n_rows, len(columns), 1, self.n_rows, NAN)

    def take(self, rows: NDArray[np.int64]) -> Table:
        backend = backend_of(self._array)
        source = self._borrow_exactly(backend)
        if source.data.dtype.kind == "f":
            matrix = gather(backend, source, rows, range(self.n_columns), source.data.dtype)
        else:
            matrix = backend.empty((self.n_columns, len(rows)), np.int64)
            picks = backend.upload(rows.astype(np.int64, copy=False))
            backend.for_each(take_integer, matrix.size, source, picks, len(rows), matrix)
            matrix = matrix.view(self._dtype)
        return DeviceTable(backend.export(matrix).T, (len(rows), self.n_columns), self._dtype)

    def on_host(self) -> Table:
        return ArrayTable(downloaded(self._array))

    def _borrow(self, backend: Backend) -> DenseValues:
        flat, _, strides = borrow_floats(backend, self._array)
        return DenseValues(flat, self.n_rows, self.n_columns, strides[0], strides[1], NAN)

    def _borrow_exactly(self, backend: Backend) -> DenseValues:
        """64-bit integers, which floats would round, keep their bits as int64."""
        if self._dtype not in (np.int64, np.uint64):
            return self._borrow(backend)
        flat, _, strides = backend.borrow(self._array)
        bits = flat.view(np.int64)
        return DenseValues(bits, self.n_rows, self.n_columns, strides[0], strides[1], NAN)

    def _column(self, backend: Backend, column: int) -> DeviceColumn:
        return DeviceColumn(backend, self._borrow_exactly(backend), column, self._dtype)
