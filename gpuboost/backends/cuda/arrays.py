"""Arrays in device memory: an address, a shape, a dtype and the owner that keeps it allocated."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

Shape = int | np.integer[Any] | Sequence[int]

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def as_shape(shape: Shape) -> tuple[int, ...]:
    """A length or a sequence of lengths, as a tuple of Python integers."""
    lengths = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(operator.index(length) for length in lengths)


class DeviceArray:
    """A C-contiguous array on one device. Views share the owner; NumPy cannot read it."""

    __slots__ = ("__weakref__", "device", "dtype", "owner", "ptr", "shape", "size")

    def __init__(
        self, ptr: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: int, owner: object
    ) -> None:
        self.ptr = ptr
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.owner = owner
        self.size = math.prod(shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dimensional device array has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a device array cannot be read from the host; use Runtime.download")

    def __bool__(self) -> NoReturn:
        raise TypeError("a device array has no truth value; test its size, or download it")

    def reshape(self, *shape: Any) -> DeviceArray:
        """The same elements under another shape. One length may be -1."""
        lengths = as_shape(shape[0] if len(shape) == 1 else shape)
        known = -math.prod(lengths)
        if lengths.count(-1) == 1 and known > 0:
            lengths = tuple(self.size // known if length == -1 else length for length in lengths)
        if math.prod(lengths) != self.size or min(lengths, default=0) < 0:
            raise ValueError(f"cannot reshape a device array of shape {self.shape} to {shape}")
        return DeviceArray(self.ptr, lengths, self.dtype, self.device, self.owner)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """The same bytes as another dtype. The last axis grows or shrinks to fit."""
        dtype = np.dtype(dtype)
        shape = self.shape
        if dtype.itemsize != self.dtype.itemsize:
            row_bytes = math.prod(shape[-1:]) * self.dtype.itemsize
            if row_bytes % dtype.itemsize:
                raise ValueError(f"cannot view rows of {row_bytes} bytes as {dtype}")
            shape = (*shape[:-1], row_bytes // dtype.itemsize)
        return DeviceArray(self.ptr, shape, dtype, self.device, self.owner)

    def __getitem__(self, index: int | np.integer[Any] | slice) -> DeviceArray:
        """A view of one row, or of a run of rows."""
        rows = range(len(self))
        shape = self.shape[1:]
        row_bytes = math.prod(shape) * self.dtype.itemsize
        if isinstance(index, slice):
            rows = rows[index]
            if rows.step != 1:
                raise ValueError("a device array is contiguous, so its slices take no step")
            first, shape = rows.start, (len(rows), *shape)
        else:
            first = rows[operator.index(index)]
        return DeviceArray(self.ptr + first * row_bytes, shape, self.dtype, self.device, self.owner)


def dlpack_cuda_device(obj: Any) -> int | None:
    """The CUDA device that `obj` reports through DLPack, if it reports one."""
    if not hasattr(type(obj), "__dlpack_device__"):
        return None
    try:
        kind, device = obj.__dlpack_device__()
    except TypeError:  # Arrow refuses even this question for columns with nulls.
        return None
    return int(device) if kind in _DLPACK_CUDA_DEVICES else None


def is_device_array(obj: object) -> bool:
    """Whether `obj` is another library's array in CUDA memory. Never imports CuPy."""
    return dlpack_cuda_device(obj) is not None or hasattr(obj, "__cuda_array_interface__")
