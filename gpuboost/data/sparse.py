"""SciPy's sparse matrices and arrays. An absent entry is 0, as in the dense form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.arrays import ArrayTable
from gpuboost.data.columns import as_floats, column_levels
from gpuboost.data.schema import MAX_FEATURES, Category
from gpuboost.data.table import Request, Table, check_shape, stored_missing
from gpuboost.layout import SparseValues, Values

DAMAGED = "data is a damaged sparse matrix: its indices do not fit its shape; build it again"


class SparseTable(Table):
    """A CSR matrix with no repeated entries and ascending columns in each row."""

    is_sparse = True

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.n_rows, self.n_columns = map(int, matrix.shape)

    @classmethod
    def read(cls, matrix: Any) -> SparseTable:
        check_sparse_shape(matrix)
        if matrix.format in ("csr", "csc"):
            _check_indices(matrix)
        return cls(canonical(matrix))

    def levels(self, column: int, weights: Any) -> Sequence[Category]:
        return column_levels(self._matrix[:, [column]].toarray()[:, 0], weights)

    def values(self, backend: Backend, request: Request) -> Values:
        matrix = self._matrix
        if request.recoded:
            return ArrayTable(matrix.toarray()).values(backend, request)
        if not request.in_order:
            matrix = canonical(matrix[:, request.columns])
        return SparseValues(
            np.ascontiguousarray(as_floats(matrix.data[: matrix.nnz])),
            np.ascontiguousarray(matrix.indices[: matrix.nnz], np.int32),
            np.ascontiguousarray(matrix.indptr, np.int64),
            self.n_rows,
            len(request.columns),
            stored_missing(request.missing, matrix.dtype),
        )

    def take(self, rows: NDArray[np.int64]) -> Table:
        return SparseTable(canonical(self._matrix[rows]))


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


def _check_indices(matrix: Any) -> None:
    """SciPy does not check this when it builds a matrix, and compiled loops rely on it."""
    n_runs, limit = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    starts = matrix.indptr
    if len(starts) != n_runs + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError(DAMAGED)
    indices = matrix.indices[: starts[-1]]
    if starts[-1] > min(len(indices), len(matrix.data)):
        raise ValueError(DAMAGED)
    if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
        raise ValueError(DAMAGED)
