"""Brings features from the host to a back end, whole or in runs of rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.layout import DenseValues, Values

BATCH_BYTES = 2**26
SHARE_OF_FREE_MEMORY = 4  # Raw features may take a quarter: bins and margins need the rest.


def fits(backend: Backend, values: Values) -> bool:
    """Whether the features can stay on the back end in one piece."""
    if backend.name == "cpu" or not isinstance(values.data, np.ndarray):
        return True
    try:
        backend.require_memory(SHARE_OF_FREE_MEMORY * _size(values), "")
    except MemoryError:
        return False
    return True


def upload(backend: Backend, values: Values) -> Values:
    if backend.name == "cpu" or not isinstance(values.data, np.ndarray):
        return values
    return values._make(backend.upload(x) if isinstance(x, np.ndarray) else x for x in values)


def upload_in_batches(backend: Backend, values: Values) -> Iterator[tuple[int, Values]]:
    """(first row, features) for runs of rows of at most about BATCH_BYTES."""
    n_batches = max(-(-_size(values) // BATCH_BYTES), 8)
    step = max(-(-values.n_rows // n_batches), 1)
    for start in range(0, values.n_rows, step):
        yield start, upload(backend, _rows(values, start, min(start + step, values.n_rows)))


def _size(values: Values) -> int:
    return sum(part.nbytes for part in values if isinstance(part, np.ndarray))


def _rows(values: Values, start: int, stop: int) -> Values:
    n_rows, n_features = stop - start, values.n_features
    if not isinstance(values, DenseValues):
        indptr = values.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        data, indices = values.data[entries], values.indices[entries]
        return values._replace(data=data, indices=indices, indptr=indptr - indptr[0], n_rows=n_rows)
    if values.row_stride == n_features and values.column_stride == 1:
        data = values.data[start * n_features : stop * n_features]
        return values._replace(data=data, n_rows=n_rows)
    data = values.data.reshape(n_features, values.n_rows)[:, start:stop].ravel()
    return values._replace(data=data, n_rows=n_rows, column_stride=n_rows)
