"""Brings features from the host to a back end, whole or in runs of rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuboost.backends.host_arrays import as_matrix
from gpuboost.backends.protocol import Backend
from gpuboost.layout import DenseValues, SparseValues, Values

BATCH_BYTES = 2**26
SHARE_OF_FREE_MEMORY = 4  # Raw features may take a quarter: bins and margins need the rest.
SAMPLED_CELLS = 2**16


def fits(backend: Backend, values: Values) -> bool:
    """Whether the features can stay on the back end in one piece."""
    if backend.shares_host_memory or not isinstance(values.data, np.ndarray):
        return True
    try:
        backend.require_memory(SHARE_OF_FREE_MEMORY * _size(values), "")
    except MemoryError:
        return False
    return True


def working_bytes(backend: Backend, wanted: int) -> int:
    """The size for a passing buffer: as wanted, unless the card is nearly full."""
    return wanted if backend.shares_host_memory else max(min(wanted, backend.free_bytes() // 8), 1)


def upload(backend: Backend, values: Values) -> Values:
    if backend.shares_host_memory or not isinstance(values.data, np.ndarray):
        return values
    parts: list[Any] = [backend.upload(x) if isinstance(x, np.ndarray) else x for x in values]
    return type(values)(*parts)


def fingerprint(values: Values) -> int:
    """A hash of evenly spaced rows of host features, or of their entries if they are sparse.

    It shows that a buffer was refilled or a column rewritten. To read every cell would take as long
    as to upload it.
    """
    parts = [as_matrix(values)] if isinstance(values, DenseValues) else values
    arrays = (part for part in parts if isinstance(part, np.ndarray))
    return hash(tuple(array[:: array.size // SAMPLED_CELLS + 1].tobytes() for array in arrays))


def upload_in_batches(backend: Backend, values: Values) -> Iterator[tuple[int, Values]]:
    """(first row, features) for runs of rows of at most about BATCH_BYTES."""
    n_batches = max(-(-_size(values) // working_bytes(backend, BATCH_BYTES)), 8)
    step = max(-(-values.n_rows // n_batches), 1)
    for start in range(0, values.n_rows, step):
        yield start, upload(backend, take_rows(values, start, min(start + step, values.n_rows)))


def upload_in_runs(backend: Backend, values: Values) -> Iterator[tuple[int, Values]]:
    """(first row, features) for one run of rows if they fit, and otherwise for several."""
    if fits(backend, values):
        return iter([(0, upload(backend, values))])
    return upload_in_batches(backend, values)


def filled_in(values: SparseValues, absent: float = 0.0) -> DenseValues:
    """Sparse host features with that number in each cell that has no entry."""
    n_rows, n_features = values.n_rows, values.n_features
    matrix = np.full((n_rows, n_features), absent, values.data.dtype)
    entries = slice(values.indptr[0], values.indptr[-1])
    owners = np.repeat(np.arange(n_rows), np.diff(values.indptr))
    matrix[owners, values.indices[entries]] = values.data[entries]
    return DenseValues(matrix.ravel(), n_rows, n_features, n_features, 1, values.missing)


def _size(values: Values) -> int:
    return sum(part.nbytes for part in values if isinstance(part, np.ndarray))


def take_rows(values: Values, start: int, stop: int) -> Values:
    """A run of the rows of host features."""
    n_rows, n_features = stop - start, values.n_features
    if not isinstance(values, DenseValues):
        indptr = values.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        data, indices = values.data[entries], values.indices[entries]
        return values._replace(data=data, indices=indices, indptr=indptr - indptr[0], n_rows=n_rows)
    if values.row_stride == n_features and values.column_stride == 1:
        data = values.data[start * n_features : stop * n_features]
        return values._replace(data=data, n_rows=n_rows)
    data = as_matrix(values)[start:stop].ravel("F")
    return values._replace(data=data, n_rows=n_rows, row_stride=1, column_stride=n_rows)
