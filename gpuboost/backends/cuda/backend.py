"""The CUDA back end: device arrays, and kernels queued on one stream."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuboost.backends.cuda import devices, process
from gpuboost.backends.cuda.arrays import DeviceArray, is_device_array
from gpuboost.backends.cuda.pages import CudaPageLink
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.source import Arguments, Source
from gpuboost.backends.device import Communicator
from gpuboost.backends.host_arrays import span
from gpuboost.backends.queue import InTurn
from gpuboost.backends.stages import LazyStages

_BLOCK = 128
_local = threading.local()


def _thread_runtime(device: int) -> Runtime:
    """A thread's back ends share a stream, so each sees the arrays that the others left."""
    if getattr(_local, "cupy", False) is not sys.modules.get("cupy"):
        _local.runtimes = {}
    if device not in _local.runtimes:
        _local.runtimes[device] = Runtime(device)
        _local.cupy = sys.modules["cupy"]
    return _local.runtimes[device]


def release_gpu_memory() -> None:
    """Give the GPU memory that finished fits and predictions left idle back to the driver.

    It is kept to make the next ones quicker, in CuPy's pool and as copies of a DMatrix's data and a
    model's trees. PyTorch, JAX and other processes cannot use it meanwhile. Models and data are
    not affected. If no GPU was used, this does nothing.
    """
    state = process.so_far()
    for device in () if state.is_forked else sorted(state.opened):
        _thread_runtime(device).release()


class CudaBackend(LazyStages):
    """Implements `Backend` on one card."""

    kind = "cuda"
    shares_host_memory = False
    tile_rows = 1  # The lanes of a warp then read adjacent rows.

    def __init__(self, device: int, comm: Communicator) -> None:
        self.name = f"cuda:{device}"
        self.runtime = _thread_runtime(device)
        self.queue = self.runtime.queue
        self.comm: Communicator = InTurn(comm, self.queue)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self.runtime.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self.runtime.zeros(shape, dtype)

    def clear(self, array: DeviceArray) -> None:
        self.runtime.clear(array)

    def upload(self, host: ArrayLike) -> DeviceArray:
        return self.runtime.upload(host)

    def upload_into(self, destination: DeviceArray, host: ArrayLike) -> None:
        self.runtime.upload_into(destination, host)

    def download(self, array: DeviceArray) -> NDArray[Any]:
        return self.runtime.download(array)

    def copy_into(self, destination: DeviceArray, source: DeviceArray) -> None:
        self.runtime.copy_into(destination, source)

    def borrow(self, foreign: Any) -> tuple[DeviceArray, tuple[int, ...], tuple[int, ...]]:
        if is_device_array(foreign):
            return self.runtime.borrow(foreign)
        flat, shape, strides = span(np.asarray(foreign))
        return self.upload(flat), shape, strides

    def export(self, array: DeviceArray) -> Any:
        return self.runtime.export(array)

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def page_link(self, page_bytes: int) -> CudaPageLink:
        return CudaPageLink(self.runtime, page_bytes)

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def kept(self, owner: object, kind: str, key: Any, make: Callable[[], Any]) -> Any:
        return self.runtime.kept(owner, kind, key, make)

    def require_memory(self, needed_bytes: int, advice: str) -> None:
        devices.require_memory(self.runtime, needed_bytes, advice)

    def for_each(self, program: Any, count: int, *arguments: Any, cost: int = 1) -> None:
        spread = Arguments(arguments)
        printed = program.derived.get(spread.kinds) or for_each_kernel(program, arguments)
        self.runtime.kernel(*printed)(-(-int(count) // _BLOCK), _BLOCK, count, *spread.values)

    def expect_histograms(self, in_lanes: bool) -> None:
        self._load("histogram", "Histogram").expect(in_lanes)

    def sort(self, keys: DeviceArray) -> DeviceArray:
        return self.runtime.sort(keys)

    def argsort(self, keys: DeviceArray) -> DeviceArray:
        return self.runtime.argsort(keys)


def for_each_kernel(program: Any, arguments: tuple[Any, ...]) -> tuple[str, str]:
    """The source and name of a kernel in which each thread runs the program for one index."""
    spread = Arguments(arguments)
    if spread.kinds in program.derived:
        return program.derived[spread.kinds]
    source = Source()
    function = source.function(program, 0, *arguments)
    name = f"each_{program.__name__.strip('_')}"
    comma = ", " if arguments else ""
    source.append(
        # Without the 1, the compiler spills registers to fit more blocks.
        f'extern "C" __global__ void __launch_bounds__({_BLOCK}, 1)\n'
        f"{name}(long long count{comma}{spread.parameters}) {{\n"
        f"    const long long index = (long long)blockIdx.x * {_BLOCK} + threadIdx.x;\n"
        f"    if (index < count) {function}(index{comma}{spread.call});\n"
        "}"
    )
    return program.derived.setdefault(spread.kinds, (source.text, name))
