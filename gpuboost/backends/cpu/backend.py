"""The CPU back end: NumPy arrays, and compiled loops on a pool of threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuboost.backends.cpu import memory
from gpuboost.backends.cpu.pages import CpuPageLink
from gpuboost.backends.cpu.runtime.jit import flatten, kernel, specialise
from gpuboost.backends.cpu.runtime.threads import Threads
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.backends.host_arrays import span
from gpuboost.backends.protocol import Communicator
from gpuboost.backends.stages import LazyStages

PROGRAM: Any = None  # Bound by `specialise`.


@kernel
def _each(start: int, stop: int, arguments: Any) -> None:
    for index in range(max(start, 0), stop):
        PROGRAM(index, *arguments)


class CpuBackend(LazyStages):
    """Implements `Backend` in host memory. Work is done by the time a call returns."""

    kind = name = "cpu"
    shares_host_memory = True
    tile_rows = 512  # Enough for vector instructions, and few enough for the first-level cache.

    def __init__(self, nthread: int, comm: Communicator) -> None:
        self.comm = comm
        self.threads = Threads(nthread)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros(shape, dtype)

    def clear(self, array: NDArray[Any]) -> None:
        array.reshape(-1).view(np.uint8).fill(0)

    def upload(self, host: ArrayLike) -> NDArray[Any]:
        return np.asarray(host, order="C")

    def upload_into(self, destination: NDArray[Any], host: ArrayLike) -> None:
        np.copyto(destination, np.reshape(host, destination.shape), casting="no")

    def download(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.copy()

    def copy_into(self, destination: NDArray[Any], source: NDArray[Any]) -> None:
        self.upload_into(destination, source)

    def borrow(self, foreign: Any) -> tuple[NDArray[Any], tuple[int, ...], tuple[int, ...]]:
        if is_device_array(foreign):
            from gpuboost.backends.cuda.process import device_of
            from gpuboost.backends.cuda.runtime import Runtime

            runtime = Runtime(device_of(foreign))
            flat, shape, strides = runtime.borrow(foreign)
            return runtime.download(flat), shape, strides
        return span(np.asarray(foreign))

    def export(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.copy()

    def synchronize(self) -> None:
        """Every call has finished its work when it returns."""

    def page_link(self, page_bytes: int) -> CpuPageLink:
        return CpuPageLink()

    def free_bytes(self) -> int:
        return memory.free_bytes()

    def require_memory(self, needed_bytes: int, advice: str) -> None:
        """The operating system decides."""

    def for_each(self, program: Any, count: int, *arguments: Any, cost: int = 1) -> None:
        if "each" not in program.derived:
            program.derived["each"] = specialise(_each, PROGRAM=program).dispatcher
        self.threads.split(program.derived["each"], count, flatten(arguments), cost=cost)

    def sort(self, keys: NDArray[Any]) -> NDArray[Any]:
        return np.sort(keys)

    def argsort(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        return np.argsort(keys, kind="stable")

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        return work
