"""Stands in for cupy.cuda.thrust, which sorts a vector in place on the current stream."""

import numpy as np

from emulator.standins import cuda
from emulator.standins.arrays import _compute, empty, ndarray

__all__ = ["argsort", "sort"]


def sort(dtype, data_start, keys_start, shape):
    """Thrust takes a second buffer of the data's size, and cannot be captured."""
    assert keys_start == 0 and len(shape) == 1, "the stand-in sorts only vectors"
    cuda.get_current_stream()._queue.refuse_in_capture()
    data, _scratch = _vector(data_start, shape, dtype), empty(shape, dtype)
    _compute(data, np.sort, data)


def argsort(dtype, idx_start, data_start, keys_start, shape):
    cuda.get_current_stream()._queue.refuse_in_capture()
    order, data = _vector(idx_start, shape, np.int64), _vector(data_start, shape, dtype)
    _compute(order, lambda keys: np.argsort(keys, kind="stable"), data)
    sort(dtype, data_start, keys_start, shape)


def _vector(address, shape, dtype):
    memory = cuda.UnownedMemory(address, shape[0] * np.dtype(dtype).itemsize, None)
    return ndarray(shape, dtype, cuda.MemoryPointer(memory, 0))
