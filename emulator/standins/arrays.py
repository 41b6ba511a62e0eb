"""Stands in for cupy.ndarray and a few array functions. Their work is queued like a kernel's."""

import math

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from emulator.errors import EmulatorError
from emulator.machine import active
from emulator.memory import WRITTEN, arena
from emulator.standins import cuda, runtime

__all__ = [
    "array",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "asnumpy",
    "empty",
    "from_dlpack",
    "full",
    "ndarray",
    "ones",
    "ones_like",
    "sort",
    "where",
    "zeros",
    "zeros_like",
]


class ndarray(NDArrayOperatorsMixin):
    """`_view` is a NumPy view of the arena. Only queued operations may touch its elements."""

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {dtype}")
        self.data = memptr or cuda.alloc(math.prod(np.atleast_1d(shape).tolist()) * dtype.itemsize)
        offset = self.data.ptr - arena().base if self.data.ptr else 0
        self._view = np.ndarray(shape, dtype, arena().bytes, offset, strides, order)

    shape = property(lambda self: self._view.shape)
    strides = property(lambda self: self._view.strides)
    dtype = property(lambda self: self._view.dtype)
    size = property(lambda self: self._view.size)
    ndim = property(lambda self: self._view.ndim)
    nbytes = property(lambda self: self._view.nbytes)
    flags = property(lambda self: self._view.flags)
    device = property(lambda self: cuda.Device(self.data.device_id))
    T = property(lambda self: self._sharing(self._view.T))

    def __len__(self):
        return len(self._view)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        if not all(part is None or isinstance(part, int | slice | type(...)) for part in index):
            raise NotImplementedError("the stand-in supports only slices and integers")
        return self._sharing(self._view[index if ... in index else (*index, ...)])

    def __setitem__(self, index, value):
        _compute(self[index], lambda values: values, value)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,)):
        if method != "__call__":
            return NotImplemented
        return _elementwise(ufunc, *inputs, out=out[0])

    def reshape(self, *shape):
        source = self if self.flags.c_contiguous else self.copy()
        return source._sharing(source._view.reshape(*shape))

    def ravel(self):
        return self.reshape(-1)

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and dtype == self.dtype and order == "K":
            return self
        if order == "K":
            order = "F" if self.flags.f_contiguous else "C"
        return _compute(empty(self.shape, dtype, order), lambda values: values, self)

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def get(self, stream=None):
        with self.device:
            (stream or cuda.get_current_stream()).synchronize()
        active().bytes_to_host += self.nbytes
        _check_written(self._view)
        return self._view.copy()

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.data.ptr, False),
            "strides": None if self.flags.c_contiguous else self.strides,
            "stream": cuda.get_current_stream().ptr or 1,
            "version": 3,
        }

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None):
        """Makes the consumer's stream wait for the current one. The array is its own capsule."""
        producer = cuda.get_current_stream()._queue
        active().queue(stream or 1).wait_for(producer, producer.position)
        return self

    def _sharing(self, view):
        memory = self.data.mem
        offset = view.ctypes.data - memory.ptr if view.size else 0
        return ndarray(view.shape, view.dtype, cuda.MemoryPointer(memory, offset), view.strides)


def _states(view):
    """The state of each byte of each element of a view of the arena."""
    offset = view.ctypes.data - arena().base
    shape, strides = (*view.shape, view.itemsize), (*view.strides, 1)
    return np.ndarray(shape, np.uint8, arena().states, offset, strides)


def _check_written(view):
    if view.size and (_states(view) != WRITTEN).any():
        raise EmulatorError("a CuPy operation read uninitialised or freed device memory")


def _compute(result, function, *inputs):
    """Queue `result[...] = function(*inputs)` on the current stream."""
    for array in (result, *inputs):
        if isinstance(array, ndarray) and array.data.device_id != runtime.getDevice():
            raise ValueError("The device where the array resides is not the current device")
    target, views = result._view, [x._view for x in inputs if isinstance(x, ndarray)]
    values = [x._view if isinstance(x, ndarray) else x for x in inputs]

    def run():
        for view in views:
            _check_written(view)
        if target.size:
            if not _states(target).all():
                raise EmulatorError("a CuPy operation wrote to freed device memory")
            with np.errstate(all="ignore"):
                target[...] = function(*values)
            _states(target)[...] = WRITTEN

    cuda.get_current_stream()._queue.submit(run)
    return result


def _elementwise(function, *inputs, out=None):
    if any(isinstance(x, np.ndarray) and x.ndim for x in inputs):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if out is None:
        shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in inputs))
        samples = [np.empty(0, x.dtype) if isinstance(x, ndarray) else x for x in inputs]
        out = empty(shape, function(*samples).dtype)
    return _compute(out, function, *inputs)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None):
    return _compute(empty(shape, dtype or np.result_type(fill_value)), lambda: fill_value)


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def ones(shape, dtype=float):
    return full(shape, 1, dtype)


def zeros_like(a):
    return zeros(a.shape, a.dtype)


def ones_like(a):
    return ones(a.shape, a.dtype)


def where(condition, x=None, y=None):
    return _elementwise(np.where, condition, x, y)


def asarray(a, dtype=None, order=None):
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = _from_interface(a)
    if isinstance(a, ndarray) and a.data.device_id != runtime.getDevice():
        a = a.get()  # CuPy copies it to the current device.
    if isinstance(a, ndarray):
        return a.astype(dtype or a.dtype, order or "K", copy=False)
    host = np.array(a, dtype, order=order or "K")
    active().bytes_to_device += host.nbytes
    order = "C" if host.flags.c_contiguous else "F"
    return _compute(empty(host.shape, host.dtype, order), lambda: host)


def array(obj, dtype=None):
    return asarray(obj, dtype).copy("K")


def ascontiguousarray(a, dtype=None):
    return asarray(a, dtype, "C")


def asfortranarray(a, dtype=None):
    return asarray(a, dtype, "F")


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def _from_interface(owner):
    interface = owner.__cuda_array_interface__
    if interface.get("stream") is not None:
        active().host_wait(active().queue(interface["stream"]))
    address = interface["data"][0]
    active().use_card()
    device = active().device_at(address) if address else runtime.getDevice()
    pointer = cuda.MemoryPointer(cuda.UnownedMemory(address, 0, owner, device), 0)
    return ndarray(interface["shape"], interface["typestr"], pointer, interface.get("strides"))


def from_dlpack(array):
    with cuda.Device(array.__dlpack_device__()[1]):
        return array.__dlpack__(stream=cuda.get_current_stream().ptr or 1)


def sort(a):
    return _compute(empty(a.shape, a.dtype), np.sort, a)
