"""Labels, weights and query ids in GPU memory, which are read and checked there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuboost.backends import select_backend
from gpuboost.backends.cuda.process import device_of, on_card_of
from gpuboost.backends.protocol import Backend
from gpuboost.data.fields import matrix_shape
from gpuboost.layout import Array, DenseValues
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add, atomic_min

NAN = math.nan


@portable
def gather_cell(
    index: int, source: DenseValues, picked: bool, rows: Array, columns: Array, out: Array
) -> None:
    row = index % source.n_rows
    if picked:
        row = rows[row]
    column = columns[index // source.n_rows]
    value = source.data[row * source.row_stride + column * source.column_stride]
    out[index] = NAN if value == source.missing else value


@portable
def find_failure(
    index: int, values: Array, others: Array, low: float, high: float, length: int, first: Array
) -> None:
    value = values[index]
    if not (value >= low and value <= high and value == others[index]):
        atomic_min(first, 0, index % length)


@portable
def list_run(index: int, keys: Array, capacity: int, count: Array, runs: Array) -> None:
    if keys[index] != keys[max(index - 1, 0)] or index == 0:
        place = atomic_add(count, 0, 1)
        if place < capacity:
            runs[2 * place] = index
            runs[2 * place + 1] = keys[index]


def device_name(array: Any) -> str:
    return f"cuda:{device_of(array)}"


def backend_of(array: Any) -> Backend:
    """A back end on the card that holds a user's array."""
    return select_backend(device_name(array))


def borrow_floats(backend: Backend, array: Any) -> tuple[Array, tuple[int, ...], tuple[int, ...]]:
    """Like `backend.borrow`, but other types are converted to float32 or float64."""
    flat, shape, strides = backend.borrow(array)
    if flat.dtype not in (np.float32, np.float64):
        flat = converted(backend, flat, np.result_type(flat.dtype, np.float32))
    return flat, shape, strides


def converted(backend: Backend, flat: Array, dtype: DTypeLike) -> Array:
    """A back-end vector in the given dtype."""
    return flat if flat.dtype == dtype else backend.borrow(cast(backend.export(flat), dtype))[0]


def cast(array: Any, dtype: DTypeLike) -> Any:
    """A contiguous copy of a NumPy or CuPy array in another dtype, made where the array is."""
    if isinstance(array, np.ndarray):
        return array.astype(dtype)
    return on_card_of(array, lambda: array.astype(dtype))


def gather(
    backend: Backend,
    source: DenseValues,
    rows: NDArray[np.int64] | None,
    columns: Sequence[int],
    dtype: DTypeLike,
) -> Array:
    """A new (columns, rows) matrix of the chosen cells, with NaN for missing ones."""
    n_rows = source.n_rows if rows is None else len(rows)
    out = backend.empty((len(columns), n_rows), dtype)
    chosen = backend.upload(np.array(columns, np.int64))
    picks = chosen if rows is None else backend.upload(rows.astype(np.int64, copy=False))
    source = source._replace(n_rows=n_rows)
    backend.for_each(gather_cell, out.size, source, rows is not None, picks, chosen, out, cost=3)
    return out


def find_key_runs(backend: Backend, keys: Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each run of equal int64 keys starts, and its key. Only these reach the host."""
    count = backend.zeros(1, np.int64)
    backend.for_each(list_run, keys.size, keys, 0, count, count)
    n_runs = int(backend.download(count)[0])
    runs = backend.empty((n_runs, 2), np.int64)
    backend.clear(count)
    backend.for_each(list_run, keys.size, keys, n_runs, count, runs)
    found = backend.download(runs)
    starts, distinct = found[np.argsort(found[:, 0])].T
    return starts, distinct


def find_runs(ids: Any) -> tuple[tuple[int, ...], NDArray[np.int64], NDArray[Any]]:
    """The shape of a user's vector, where each run of equal values starts, and its value."""
    backend = backend_of(ids)
    flat, shape, strides = backend.borrow(ids)
    if not shape or 0 in shape:
        return shape, np.empty(0, np.int64), np.empty(0)
    dtype = np.float64 if flat.dtype.kind == "f" else np.int64
    vector = cast(backend.export(flat)[:: strides[0] or 1][: shape[0]], dtype)
    starts, keys = find_key_runs(backend, backend.borrow(vector)[0].view(np.int64))
    return shape, starts, keys.copy().view(dtype)


class DeviceNumbers:
    """A float64 (width, length) CuPy array that nothing else writes to."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape: tuple[int, int] = array.shape

    @classmethod
    def read(cls, name: str, data: Any, n_rows: int | None) -> DeviceNumbers:
        backend = backend_of(data)
        if backend.borrow(data)[0].dtype.kind == "c":
            raise ValueError(f"{name} must hold real numbers, but it holds complex ones")
        flat, shape, strides = borrow_floats(backend, data)
        length, width = matrix_shape(name, shape, n_rows)
        row_stride = strides[0] * (width if len(shape) == 1 else 1)
        source = DenseValues(flat, length, width, row_stride, strides[-1], NAN)
        return cls(backend.export(gather(backend, source, None, range(width), np.float64)))

    def on(self, backend: Backend) -> Array:
        return backend.borrow(self._array)[0].reshape(self.shape)

    def download(self) -> NDArray[np.float64]:
        backend = backend_of(self._array)
        return backend.download(self.on(backend))

    def take(self, rows: NDArray[np.int64]) -> DeviceNumbers:
        backend, (width, length) = backend_of(self._array), self.shape
        source = DenseValues(self.on(backend), length, width, 1, length, NAN)
        return DeviceNumbers(backend.export(gather(backend, source, rows, range(width), "f8")))

    def first_outside(self, low: float, high: float) -> tuple[int, float] | None:
        """The first row with a value that is NaN or outside the range, and that value."""
        row = self._first_failure(self, low, high)
        if row is None:
            return None
        values = self.take(np.array([row])).download()[:, 0].tolist()
        return row, next(value for value in values if not low <= value <= high)

    def first_difference(self, others: DeviceNumbers) -> int | None:
        return self._first_failure(others, -math.inf, math.inf)

    def _first_failure(self, others: DeviceNumbers, low: float, high: float) -> int | None:
        backend, length = backend_of(self._array), self.shape[1]
        values, first = self.on(backend), backend.upload(np.array([length]))
        arguments = values, others.on(backend), low, high, length, first
        backend.for_each(find_failure, values.size, *arguments)
        row = int(backend.download(first)[0])
        return row if row < length else None
