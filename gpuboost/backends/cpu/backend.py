"""The CPU back end: NumPy arrays, and compiled loops on a pool of threads."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuboost.backends.cpu import memory
from gpuboost.backends.cpu.pages import CpuPageLink
from gpuboost.backends.cpu.runtime import schedule
from gpuboost.backends.cpu.runtime.launch import Loop, Task, entry, share_of
from gpuboost.backends.cpu.runtime.marks import specialise
from gpuboost.backends.cpu.runtime.threads import Threads
from gpuboost.backends.cpu.runtime.words import unpack
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.backends.device import Communicator
from gpuboost.backends.host_arrays import span
from gpuboost.backends.queue import InTurn, WorkQueue
from gpuboost.backends.stages import LazyStages
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill

PROGRAM: Any = None  # Bound by `specialise`.


@entry
def _each(task: Task, words: Any) -> None:
    count, arguments = unpack(words)
    start, stop = share_of(task, count)
    for index in range(start, stop):
        PROGRAM(index, *arguments)


@portable
def _copy_element(index: int, source: Array, destination: Array) -> None:
    destination[index] = source[index]


def _as_words(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1).view(np.uint8 if array.nbytes % 8 else np.int64)


class CpuBackend(LazyStages):
    """Implements `Backend` in host memory. Work that is not held back is done when it returns."""

    kind = name = "cpu"
    shares_host_memory = True
    tile_rows = 512  # Enough for vector instructions, and few enough for the first-level cache.

    def __init__(self, nthread: int, comm: Communicator) -> None:
        team = Threads(nthread)
        self.queue = WorkQueue(partial(schedule.run, team), partial(schedule.prepare, team))
        self.comm: Communicator = InTurn(comm, self.queue)
        self.threads = Threads(team.count, self.queue.host_turn)  # For loops that are not launches

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        self.queue.note_allocation(array.nbytes)
        return array

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        if self.queue.is_plain:
            return np.zeros(shape, dtype)  # Pages that are never touched then take no memory.
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: NDArray[Any]) -> None:
        if self.queue.is_plain:
            _as_words(array).fill(0)
        else:
            words = _as_words(array)
            self.for_each(fill, words.size, words, 0)

    def upload(self, host: ArrayLike) -> NDArray[Any]:
        self.queue.host_turn()
        return np.asarray(host, order="C")

    def upload_into(self, destination: NDArray[Any], host: ArrayLike) -> None:
        self.queue.host_turn()
        np.copyto(destination, np.reshape(host, destination.shape), casting="no")

    def download(self, array: NDArray[Any]) -> NDArray[Any]:
        self.queue.host_turn()
        if array.dtype.names is None:
            return array.copy()
        # NumPy would copy records a field at a time.
        return array.view(f"V{array.itemsize}").copy().view(array.dtype)

    def copy_into(self, destination: NDArray[Any], source: NDArray[Any]) -> None:
        is_match = destination.dtype == source.dtype and destination.size == source.size
        if self.queue.is_plain or not is_match:  # NumPy then names the mismatch.
            self.upload_into(destination, source)
        else:
            words = _as_words(source)
            self.for_each(_copy_element, words.size, words, _as_words(destination))

    def borrow(self, foreign: Any) -> tuple[NDArray[Any], tuple[int, ...], tuple[int, ...]]:
        self.queue.host_turn()
        if is_device_array(foreign):
            from gpuboost.backends.cuda.process import device_of
            from gpuboost.backends.cuda.runtime import Runtime

            runtime = Runtime(device_of(foreign))
            flat, shape, strides = runtime.borrow(foreign)
            return runtime.download(flat), shape, strides
        return span(np.asarray(foreign))

    def export(self, array: NDArray[Any]) -> NDArray[Any]:
        return self.download(array)

    def synchronize(self) -> None:
        self.queue.host_turn()

    def page_link(self, page_bytes: int) -> CpuPageLink:
        return CpuPageLink(self.queue)

    def free_bytes(self) -> int:
        return memory.free_bytes()

    def kept(self, owner: object, kind: str, key: Any, make: Any) -> Any:
        return make()

    def require_memory(self, needed_bytes: int, advice: str) -> None:
        """The operating system decides."""

    def for_each(self, program: Any, count: int, *arguments: Any, cost: int = 1) -> None:
        if "each" not in program.derived:
            program.derived["each"] = Loop(specialise(_each, PROGRAM=program))
        n_tasks, total = self.threads.tasks_for(count, cost), int(count * cost)
        self.queue.submit(program.derived["each"].bind(n_tasks, count, arguments, cost=total))

    def sort(self, keys: NDArray[Any]) -> NDArray[Any]:
        self.queue.host_turn()
        return np.sort(keys)

    def argsort(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        self.queue.host_turn()
        return np.argsort(keys, kind="stable")
