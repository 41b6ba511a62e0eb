"""The sum of linear base learners."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array, DenseValues, SparseValues
from gpuboost.portable import portable


@dataclass(eq=False)
class Linear:
    """Output k adds `bias[k]`, then `value * weights[feature, k]` for each feature in turn.

    Missing values and zeros add nothing. Rounds are merged, so they cannot be sliced.
    """

    weights: NDArray[np.float64]  # (n_features, n_outputs)
    bias: NDArray[np.float64]  # (n_outputs,)
    n_rounds: int = 0

    def add_row(
        self, row: NDArray[np.float64], missing: float, margins: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """`margins` plus one host row's terms, added in the same order as on a back end."""
        counted = (row == row) & (row != missing) & (row != 0.0)
        terms = np.vstack([margins + self.bias, row[counted, None] * self.weights[counted]])
        return np.cumsum(terms, axis=0)[-1]


@portable
def has_term(value: float, missing: float) -> bool:
    return value == value and value != missing and value != 0.0


@portable
def add_dense_terms(
    row: int,
    weights: Array,
    bias: Array,
    n_outputs: int,
    values: DenseValues,
    margins: Array,
    first_row: int,
    n_rows: int,
) -> None:
    for output in range(n_outputs):
        cell = output * n_rows + first_row + row
        margin = margins[cell] + bias[output]
        for feature in range(values.n_features):
            value = values.data[row * values.row_stride + feature * values.column_stride]
            if has_term(value, values.missing):
                margin += value * weights[feature * n_outputs + output]
        margins[cell] = margin


@portable
def add_sparse_terms(
    row: int,
    weights: Array,
    bias: Array,
    n_outputs: int,
    values: SparseValues,
    margins: Array,
    first_row: int,
    n_rows: int,
) -> None:
    for output in range(n_outputs):
        cell = output * n_rows + first_row + row
        margin = margins[cell] + bias[output]
        for entry in range(values.indptr[row], values.indptr[row + 1]):
            value = values.data[entry]
            if has_term(value, values.missing):
                margin += value * weights[values.indices[entry] * n_outputs + output]
        margins[cell] = margin
