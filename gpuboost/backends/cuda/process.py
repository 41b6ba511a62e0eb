"""What one process holds of CUDA: CuPy, compiled kernels, and the cards that it has opened.

A card is open once the process has a context on it. That takes hundreds of megabytes of the card
and fails if it is full, so nothing here opens a card that it was not asked to.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuboost.backends.cuda.arrays import dlpack_cuda_device
from gpuboost.backends.cuda.compiler import Compiler
from gpuboost.backends.cuda.kept import Kept
from gpuboost.backends.cuda.nvrtc import Nvrtc
from gpuboost.backends.cuda.staging import Staging


@dataclass(eq=False)
class Function:
    """A kernel on one card, and the dynamic shared memory it has been allowed so far."""

    source: str
    raw: Any = None  # CuPy's, once it is loaded.
    shared_bytes: int = 0


@dataclass
class Process:
    """What runtimes share. CuPy's pool keeps freed memory per stream, so streams are reused."""

    cupy: Any
    started_by: int | None = None  # The id of the process in which CUDA started.
    default_device: int | None = None  # What a bare "cuda" means, from its first use on.
    opened: set[int] = field(default_factory=set)
    compilers: dict[int, Compiler] = field(default_factory=dict)  # By architecture
    modules: dict[tuple[int, str], Any] = field(default_factory=dict)  # By device and source
    functions: dict[tuple[int, str, str], Function] = field(default_factory=dict)
    idle_streams: dict[int, list[Any]] = field(default_factory=lambda: defaultdict(list))
    staging: dict[int, Staging] = field(default_factory=dict)  # By a stream's handle
    kept: dict[int, Kept] = field(default_factory=dict)  # By device
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_forked(self) -> bool:
        """Whether CUDA started before a fork, which leaves it unusable in the child."""
        return self.started_by not in (None, os.getpid())

    @property
    def is_live(self) -> bool:
        """Whether its streams can still be used: not after a fork, nor once CuPy is unloaded."""
        return not self.is_forked and self.cupy is sys.modules.get("cupy")

    def count_devices(self) -> int:
        """How many devices CUDA shows. Asking starts CUDA, but opens none of them."""
        count = int(self.cupy.cuda.runtime.getDeviceCount())
        self.started_by = self.started_by or os.getpid()
        return count

    def compiler(self, device: int) -> Compiler:
        architecture = int(self.cupy.cuda.Device(device).compute_capability)
        if architecture not in self.compilers:
            compiler = Compiler(Nvrtc(self.cupy.cuda.nvrtc), architecture)
            self.compilers.setdefault(architecture, compiler)
        return self.compilers[architecture]

    def settle_default(self, device: int) -> int:
        """Make this the default device unless there is one already, and return the default."""
        with self.lock:
            if self.default_device is None:
                self.default_device = device
            return self.default_device


_process = Process(None)


def current() -> Process:
    """This process's state. Imports CuPy."""
    global _process
    cupy = importlib.import_module("cupy")
    if _process.cupy is not cupy:
        _process = Process(cupy)
    return _process


def so_far() -> Process:
    """As `current`, but blank if CuPy has not been used. Never imports it."""
    return _process if _process.cupy is sys.modules.get("cupy") else Process(None)


class OnCard:
    """Makes a card the thread's current one for the length of a `with` block.

    Making a card current opens it. `cupy.cuda.Device` always goes back to the card before, which
    in a new thread is card 0. This goes back only if the thread was really using that card.
    """

    __slots__ = ("_cuda", "_device", "_previous")

    def __init__(self, cuda: Any, device: int) -> None:
        self._cuda, self._device = cuda, device

    def __enter__(self) -> None:
        previous = self._cuda.runtime.getDevice()
        goes_back = previous != self._device and self._cuda.driver.ctxGetCurrent()
        self._previous = previous if goes_back else None
        self._cuda.runtime.setDevice(self._device)

    def __exit__(self, *exception: object) -> None:
        if self._previous is not None:
            self._cuda.runtime.setDevice(self._previous)


def device_of(obj: Any) -> int:
    """The device that holds an object for which `is_device_array` is true."""
    if (device := dlpack_cuda_device(obj)) is not None:
        return device
    # Not through cupy.asarray, which would copy the array to the current device.
    api, address = current().cupy.cuda.runtime, obj.__cuda_array_interface__["data"][0]
    return int(api.pointerGetAttributes(address).device if address else api.getDevice())


def on_card_of(array: Any, operation: Callable[[], Any]) -> Any:
    """Run one of CuPy's own operations on an array's card, making room for it if need be."""
    process, device = current(), device_of(array)
    with OnCard(process.cupy.cuda, device):
        if device in process.kept:
            with contextlib.suppress(MemoryError):
                return operation()
            process.kept[device].drop_idle()
        return operation()


def idle_bytes(device: int) -> int:
    """Bytes held only for reuse, by CuPy's pool or by us. 0 for a card not known to be open."""
    process = current()
    cuda = process.cupy.cuda
    is_in_use = cuda.driver.ctxGetCurrent() and cuda.runtime.getDevice() == device
    if device not in process.opened and not is_in_use:
        return 0
    kept = process.kept[device].idle_bytes() if device in process.kept else 0
    with OnCard(cuda, device):
        return kept + int(process.cupy.get_default_memory_pool().free_bytes())


def memory_info(device: int) -> tuple[int, int]:
    """Free and total bytes as CUDA sees them, with idle memory as free. Opens the card."""
    cuda = current().cupy.cuda
    with OnCard(cuda, device):
        free, total = cuda.runtime.memGetInfo()
        return free + idle_bytes(device), total
