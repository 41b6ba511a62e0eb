"""NumPy matrices. Float32 and float64 ones in C or Fortran order are read where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.census import Levels
from gpuboost.data.inputs.columns import as_floats, assemble, column_levels
from gpuboost.data.inputs.table import Request, Table, stored_missing
from gpuboost.layout import DenseValues


class ArrayTable(Table):
    """A two-dimensional array of booleans, integers or floats."""

    def __init__(
        self,
        array: NDArray[Any],
        names: Sequence[str] | None = None,
        types: Sequence[str] | None = None,
    ) -> None:
        self._array = array
        self.n_rows, self.n_columns = array.shape
        self.names, self.types = names, types

    def column(self, column: int) -> NDArray[Any]:
        return self._array[:, column]

    def levels(self, column: int, weights: Any) -> Levels:
        return column_levels(self.column(column), weights)

    def values(self, backend: Backend, request: Request) -> DenseValues:
        array = self._array
        if request.is_computed or not request.in_order:
            is_by_row = request.in_order and array.flags.c_contiguous
            return assemble(self.column, len(array), request, array if is_by_row else None)
        missing = stored_missing(request.missing, array.dtype)
        array = as_floats(array)
        if not (array.flags.forc and array.flags.aligned):
            array = array.copy("K")
        if array.flags.c_contiguous:
            return DenseValues(
                array.reshape(-1), self.n_rows, self.n_columns, self.n_columns, 1, missing
            )
        return DenseValues(
            array.T.reshape(-1), self.n_rows, self.n_columns, 1, self.n_rows, missing
        )

    def take(self, rows: NDArray[np.int64]) -> Table:
        return ArrayTable(self._array[rows], self.names, self.types)

    def is_converted_on_host(self, request: Request) -> bool:
        as_it_is = self._array.dtype in (np.float32, np.float64) and self._array.flags.forc
        return request.is_computed or not (as_it_is and request.in_order)

    def select(self, columns: Sequence[int]) -> Table:
        return ArrayTable(self._array[:, columns])
