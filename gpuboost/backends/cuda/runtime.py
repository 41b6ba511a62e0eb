"""The CUDA runtime: memory, copies, sorts, kernels and graphs, on one stream of one device.

CuPy is imported on first use. Work is queued in order on the runtime's stream. Before handing an
array to another runtime, synchronize the one that wrote it.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuboost.backends.cuda import launches, process
from gpuboost.backends.cuda.arrays import DeviceArray, Shape, as_shape, dlpack_cuda_device
from gpuboost.backends.cuda.handles import Graph, Kernel
from gpuboost.backends.cuda.kept import Entry
from gpuboost.backends.cuda.transfers import Transfers
from gpuboost.backends.queue import Work, WorkQueue


class Runtime(Transfers):
    """One device and a stream of its own. Any thread may call it, one at a time."""

    def __init__(self, device: int) -> None:
        # A proxy, since a cycle would keep the stream until the garbage collector next ran.
        as_graph = functools.partial(_as_graph, weakref.proxy(self))
        super().__init__(device, WorkQueue(launches.run, as_graph, looks_ahead=True))

    def __del__(self) -> None:
        if self._stream is not None and self._process.is_live:
            if self._loans.holds_arrays or self._copies:
                self.synchronize()
            self._process.idle_streams[self.device].append(self._stream)

    # Memory

    def empty(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """A new array with undefined contents."""
        shape, dtype = as_shape(shape), np.dtype(dtype)
        if min(shape, default=0) < 0 or dtype.hasobject:
            raise ValueError(f"cannot make a device array of shape {shape} and dtype {dtype}")
        nbytes = math.prod(shape) * dtype.itemsize
        self.queue.note_allocation(nbytes)
        with self._current():
            memory = self._allocate(nbytes, lambda: self._cuda.alloc(nbytes))
        return DeviceArray(memory.ptr, shape, dtype, self.device, memory)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """A new array of zero bytes."""
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: DeviceArray) -> None:
        """Queue setting every byte to zero. May be captured."""

        def fill() -> None:
            self._use(array)
            if array.nbytes:
                with self._on_card():
                    self._api.memsetAsync(array.ptr, 0, array.nbytes, self._stream.ptr)

        self.queue.submit(fill)

    def upload(self, host: ArrayLike) -> DeviceArray:
        """A device copy of a host array."""
        host = np.asarray(host)
        array = self.empty(host.shape, host.dtype.newbyteorder("="))
        self.upload_into(array, host.astype(array.dtype, copy=False))
        return array

    def free_bytes(self) -> int:
        """Bytes that can still be allocated."""
        return process.memory_info(self.device)[0]

    def kept(self, owner: object, kind: str, key: Any, make: Callable[[], Any]) -> Any:
        """As `Device.kept`."""
        self._host_turn("looking for kept arrays")  # A replay would not look again.
        entry = self._kept.find(owner, kind, key, self._stream)
        if entry is None:
            # The driver and the user's own code cannot take idle memory back, so leave them half.
            if (idle := self._kept.idle_bytes()) and 2 * idle > self.free_bytes():
                self._kept.drop_idle()
            entry = Entry(key, make(), self._stream)
            self.queue.host_turn()
            self._unwritten.add(entry)
            self._kept.add(owner, kind, entry)
        return entry.lease(self._stream, self._loans)

    def release(self) -> None:
        """Finish queued work, then give back the users' arrays and all idle memory."""
        self.synchronize()
        self._kept.drop_idle()
        with self._current():
            self._cupy.get_default_memory_pool().free_all_blocks()

    # Sorts, kernels and graphs

    def sort(self, keys: DeviceArray, in_place: bool = False) -> DeviceArray:
        """A sorted copy of one-dimensional integer keys, or else the keys themselves."""
        return self._sorted(keys, gives_order=False, in_place=in_place)

    def argsort(self, keys: DeviceArray) -> DeviceArray:
        """The int64 positions that sort the keys. Equal keys keep their order."""
        return self._sorted(keys, gives_order=True)

    def kernel(self, source: str, name: str) -> Kernel:
        """The `extern "C" __global__` function `name`. Its whole source is compiled with it."""
        return Kernel(self, source, name)

    def capture(self, function: Callable[[], object]) -> Graph:
        """Record the launches, clears and device copies of `function()` without running them."""
        self._refuse_in_capture("starting another capture")
        arrays: list[DeviceArray] = []
        with self._on_card():
            self._stream.begin_capture()
            self._captured = arrays
            try:
                function()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # The capture may already be invalid.
                    self._stream.end_capture()
                raise
            finally:
                self._captured = None
            return Graph(self, self._stream.end_capture(), arrays)

    # Other libraries' arrays

    def borrow(self, obj: Any) -> tuple[DeviceArray, tuple[int, ...], tuple[int, ...]]:
        """A user's device array as (flat array spanning it, shape, strides in elements).

        Later work on this runtime sees all that the user had queued for the array. Only an array
        with negative or fractional strides is copied, on the device.
        """
        self._host_turn("borrowing an array")
        cupy = self._cupy
        with self._on_card():
            self._loans.drop_finished(self._mark)
            foreign = not isinstance(obj, cupy.ndarray) and dlpack_cuda_device(obj) is not None
            if (device := process.device_of(obj)) != self.device:
                raise ValueError(
                    f"the array is on cuda:{device} but the work runs on cuda:{self.device}; "
                    f"move the array, or set device='cuda:{device}'"
                )
            array = cupy.from_dlpack(obj) if foreign else cupy.asarray(obj)
            itemsize = array.dtype.itemsize
            if any(stride < 0 or stride % itemsize for stride in array.strides):
                array = self._allocate(array.nbytes, array.copy)
            self._stream.wait_event(self._cuda.get_current_stream().record())
        shape, strides = array.shape, tuple(stride // itemsize for stride in array.strides)
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        span = last + 1 if array.size else 0
        owner = self._loans.lend(array)
        return DeviceArray(array.data.ptr, (span,), array.dtype, self.device, owner), shape, strides

    def export(self, array: DeviceArray) -> Any:
        """A CuPy copy, ready for use on the user's current stream.

        It is a copy because the pool would hand a freed view straight back to our stream, while
        the user's stream might still be reading it.
        """
        self._host_turn("exporting an array")
        layout = array.shape, array.dtype
        with self._on_card():
            stream = self._cuda.get_current_stream()
            result = self._allocate(array.nbytes, lambda: self._cupy.empty(*layout))
            self._use(array)
            stream.wait_event(self._stream.record())
            self._copy(result.data.ptr, array.ptr, array.nbytes, stream)
            self._stream.wait_event(stream.record())
        return result

    def _allocate(self, nbytes: int, make: Callable[[], Any]) -> Any:
        """`make()`, which takes about `nbytes`. If memory is short, all that can be is freed."""
        self._refuse_in_capture("allocating")
        self._allocated_since_copy = True
        with contextlib.suppress(MemoryError):
            return make()
        self.release()
        try:
            return make()
        except MemoryError as error:
            raise MemoryError(
                f"cuda:{self.device} is out of memory: {nbytes:,} bytes needed, "
                f"{self.free_bytes():,} bytes free. Use device='cpu', fewer rows or more GPUs."
            ) from error

    def _sorted(self, keys: DeviceArray, gives_order: bool, in_place: bool = False) -> DeviceArray:
        """Thrust is called directly, since `cupy.sort` would compile a kernel to copy the keys."""
        if keys.ndim != 1 or keys.dtype.kind not in "iu":
            raise TypeError(f"keys must be one-dimensional integers, got {keys}")
        self._host_turn("sorting")
        self._use(keys)
        dtype, cuda = np.dtype(np.int64) if gives_order else keys.dtype, self._cuda
        if keys.size == 0:
            return self.empty(0, dtype)

        def sort() -> Any:
            copy = keys if in_place else cuda.alloc(keys.nbytes)
            self._use(keys)  # An earlier try may have waited for the stream.
            if not in_place:
                self._copy(copy.ptr, keys.ptr, keys.nbytes, self._stream)
            if not gives_order:
                cuda.thrust.sort(keys.dtype, copy.ptr, 0, keys.shape)
                return copy
            order = cuda.alloc(8 * keys.size)
            cuda.thrust.argsort(keys.dtype, order.ptr, copy.ptr, 0, keys.shape)
            return order

        # The result, and as much again for the radix sort's second buffer.
        needed = (2 - in_place) * keys.nbytes + (16 * keys.size if gives_order else 0)
        with self._current():
            memory = self._allocate(needed, sort)
        return DeviceArray(memory.ptr, keys.shape, dtype, self.device, memory)


def _as_graph(runtime: Runtime, work: Work) -> Callable[[], None]:
    fused = launches.fuse(work)
    launches.load(fused)
    return runtime.capture(lambda: launches.run(fused)).launch
