"""A NumPy array of any layout as flat memory and strides, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gpuboost.layout import DenseValues


def span(array: NDArray[Any]) -> tuple[NDArray[Any], tuple[int, ...], tuple[int, ...]]:
    """(flat array, shape, strides in elements). A view where the array is nearly contiguous."""
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    size = array.itemsize
    extent = 1 + sum(
        (n - 1) * step // size for n, step in zip(array.shape, array.strides, strict=True)
    )
    if any(step < 0 or step % size for step in array.strides) or extent > 2 * array.size:
        array = np.ascontiguousarray(array)
    strides = tuple(step // size for step in array.strides)
    if array.flags.forc:
        return array.reshape(-1, order="A"), array.shape, strides
    return as_strided(array, (extent,), (size,)), array.shape, strides


def as_matrix(values: DenseValues) -> NDArray[Any]:
    """A view of host features as (rows, features)."""
    size = values.data.itemsize
    strides = values.row_stride * size, values.column_stride * size
    return as_strided(values.data, (values.n_rows, values.n_features), strides, writeable=False)
