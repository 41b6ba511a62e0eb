"""SciPy's sparse matrices and arrays. An absent entry is 0, as in the dense form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.census import Levels
from gpuboost.data.inputs.arrays import ArrayTable
from gpuboost.data.inputs.columns import as_floats, column_levels
from gpuboost.data.inputs.table import Request, Table, check_shape, stored_missing
from gpuboost.data.schema import MAX_FEATURES
from gpuboost.layout import SparseValues, Values

DAMAGED = "data is a damaged sparse matrix: its indices do not fit its shape; build it again"


class SparseTable(Table):
    """The arrays of a CSR matrix with ascending, distinct columns in each row."""

    is_sparse = True

    def __init__(
        self, data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], n_columns: int
    ) -> None:
        self._data = np.ascontiguousarray(data[: indptr[-1]])
        self._indices = np.ascontiguousarray(indices[: indptr[-1]], np.int32)
        self._indptr = np.ascontiguousarray(indptr, np.int64)
        self.n_rows, self.n_columns = len(indptr) - 1, n_columns

    @classmethod
    def read(cls, matrix: Any) -> SparseTable:
        check_sparse_shape(matrix)
        if matrix.format in ("csr", "csc"):
            shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
            check_compressed(matrix.data, matrix.indices, matrix.indptr, *shape)
        matrix = canonical(matrix)
        return cls(matrix.data, matrix.indices, matrix.indptr, int(matrix.shape[1]))

    def levels(self, column: int, weights: Any) -> Levels:
        entries = np.flatnonzero(self._indices == column)
        dense = np.zeros(self.n_rows, self._data.dtype)
        dense[np.searchsorted(self._indptr, entries, "right") - 1] = self._data[entries]
        return column_levels(dense, weights)

    def values(self, backend: Backend, request: Request) -> Values:
        if request.is_computed:
            dense = np.zeros((self.n_rows, self.n_columns), self._data.dtype, "F")
            dense[self._entry_rows(), self._indices] = self._data
            return ArrayTable(dense).values(backend, request)
        table = self if request.in_order else self._select(request.columns)
        missing = stored_missing(request.missing, self._data.dtype)
        data, shape = as_floats(table._data), (table.n_rows, table.n_columns)
        return SparseValues(data, table._indices, table._indptr, *shape, missing)

    def take(self, rows: NDArray[np.int64]) -> Table:
        sizes = np.diff(self._indptr)[rows]
        indptr = np.append(0, np.cumsum(sizes))
        entries = np.repeat(self._indptr[rows] - indptr[:-1], sizes) + np.arange(indptr[-1])
        return SparseTable(self._data[entries], self._indices[entries], indptr, self.n_columns)

    def with_width(self, n_columns: int) -> SparseTable:
        """The table with columns of zeros added, or its last columns left out."""
        if n_columns < self.n_columns:
            return self._select(range(n_columns))
        return SparseTable(self._data, self._indices, self._indptr, n_columns)

    def has_ascending_rows(self) -> bool:
        return bool(((np.diff(self._indices) > 0) | (np.diff(self._entry_rows()) > 0)).all())

    def _entry_rows(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(self.n_rows), np.diff(self._indptr))

    def _select(self, columns: Sequence[int]) -> SparseTable:
        place = np.full(self.n_columns, -1, np.int32)
        place[list(columns)] = np.arange(len(columns))
        rows, indices = self._entry_rows(), place[self._indices]
        entries = np.lexsort((indices, rows))
        entries = entries[indices[entries] >= 0]
        indptr = np.searchsorted(rows[entries], np.arange(self.n_rows + 1))
        return SparseTable(self._data[entries], indices[entries], indptr, len(columns))


def check_sparse_shape(matrix: Any) -> None:
    check_shape(matrix.shape, matrix.dtype)
    if matrix.shape[1] > MAX_FEATURES:
        raise ValueError(f"data has {matrix.shape[1]} columns, but the most is {MAX_FEATURES}")


def canonical(matrix: Any) -> Any:
    """A SciPy or CuPy matrix as sorted CSR with repeats summed. The given one is left alone."""
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy() if rows is matrix else rows
        rows.sum_duplicates()
    return rows


def check_compressed(
    data: NDArray[Any], indices: NDArray[Any], starts: NDArray[Any], n_runs: int, limit: int
) -> None:
    """SciPy does not check this when it builds a matrix, and compiled loops rely on it."""
    if len(starts) != n_runs + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError(DAMAGED)
    indices = indices[: starts[-1]]
    if starts[-1] > min(len(indices), len(data)):
        raise ValueError(DAMAGED)
    if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
        raise ValueError(DAMAGED)
