"""Matrices in GPU memory: CuPy's, and any that offer DLPack or the CUDA array interface.

An array that outlives a call is kept as the user's kind of array, and borrowed by each back end
that needs it. Borrowing orders that back end's stream after the work that made the array.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.device_rows import backend_of, borrow_floats, device_name, find_key_runs, gather
from gpuboost.data.rows import rows_on
from gpuboost.data.schema import Category
from gpuboost.data.table import Request, Table, check_shape, stored_missing
from gpuboost.layout import Array, DenseValues
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_min
from gpuboost.portable.keys import key_value, ordered_key

NAN = math.nan


@portable
def level_keys(row: int, column: Array, weighted: bool, weights: Array, keys: Array) -> None:
    keys[row] = ordered_key(NAN if weighted and weights[row] == 0.0 else column[row])


@portable
def recode(
    row: int, column: Array, levels: Array, codes: Array, count: int, refuse: bool, unseen: Array
) -> None:
    """Replace a value by the code of its level. A refused one stays, for the error to quote."""
    value = column[row]
    low = 0
    high = count
    while low < high:
        middle = (low + high) // 2
        if levels[middle] < value:
            low = middle + 1
        else:
            high = middle
    if low < count and levels[low] == value:
        column[row] = float(codes[low])
    elif refuse and value == value:
        atomic_min(unseen, 0, row)
    else:
        column[row] = NAN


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

    def levels(self, column: int, weights: Any) -> Sequence[Category]:
        backend, n_rows = backend_of(self._array), self.n_rows
        values = gather(backend, self._borrow(backend), None, [column], np.float64)
        counted = values if weights is None else rows_on(backend, weights)
        keys = backend.empty(n_rows, np.int64)
        backend.for_each(level_keys, n_rows, values, weights is not None, counted, keys)
        levels = map(key_value, find_key_runs(backend, backend.sort(keys))[1].tolist())
        return [level for level in levels if not math.isnan(level)]

    def values(self, backend: Backend, request: Request) -> DenseValues:
        source = self._borrow(backend)._replace(
            missing=stored_missing(request.missing, self._dtype)
        )
        strides = source.row_stride, source.column_stride
        is_contiguous = strides in ((self.n_columns, 1), (1, self.n_rows))
        if is_contiguous and request.in_order and not request.recoded:
            return source
        matrix = gather(backend, source, None, request.columns, source.data.dtype)
        for feature in request.recoded if self.n_rows else ():
            self._recode(backend, matrix[feature], feature, request)
        return DenseValues(
            matrix.reshape(-1), self.n_rows, len(request.columns), 1, self.n_rows, NAN
        )

    def take(self, rows: NDArray[np.int64]) -> Table:
        backend = backend_of(self._array)
        source = self._borrow(backend)
        matrix = gather(backend, source, rows, range(self.n_columns), source.data.dtype)
        return DeviceTable(backend.export(matrix).T, (len(rows), self.n_columns), self._dtype)

    def _borrow(self, backend: Backend) -> DenseValues:
        flat, _, strides = borrow_floats(backend, self._array)
        return DenseValues(flat, self.n_rows, self.n_columns, strides[0], strides[1], NAN)

    def _recode(self, backend: Backend, column: Array, feature: int, request: Request) -> None:
        categories = request.numeric_categories(feature)
        order = np.argsort(categories)
        levels, codes = backend.upload(categories[order]), backend.upload(order)
        unseen = backend.empty(1, np.int64)
        backend.upload_into(unseen, np.array([self.n_rows]))
        refuse = request.refuse_unseen
        backend.for_each(recode, self.n_rows, column, levels, codes, len(order), refuse, unseen)
        if refuse and (row := int(backend.download(unseen)[0])) < self.n_rows:
            request.unseen(feature, row, backend.download(column[row : row + 1]).item())
