"""One stream of one device: what the runtime, its kernels and its graphs all work through."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from gpuboost.backends.cuda import process
from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.kept import Entry, Kept
from gpuboost.backends.cuda.loans import Loans
from gpuboost.backends.queue import WorkQueue


class Stream:
    """The base of `Runtime`. Its private names are for this package."""

    def __init__(self, device: int, queue: WorkQueue) -> None:
        self._stream: Any = None
        self._process = process.current()
        self._cupy = self._process.cupy
        self._cuda = self._cupy.cuda
        self._api = api = self._cuda.runtime
        if not 0 <= device < (count := self._process.count_devices()):
            raise ValueError(f"device cuda:{device} does not exist: CUDA shows {count} device(s)")
        self.device = device
        self.multiprocessors: int = api.deviceGetAttribute(
            api.cudaDevAttrMultiProcessorCount, device
        )
        self.max_shared_bytes: int = api.deviceGetAttribute(
            api.cudaDevAttrMaxSharedMemoryPerBlockOptin, device
        )
        self.queue, self._loans = queue, Loans()
        self._kept = self._process.kept.setdefault(device, Kept())
        self._unwritten: WeakSet[Entry] = WeakSet()
        self._captured: list[DeviceArray] | None = None
        try:
            self._stream = self._process.idle_streams[device].pop()
        except IndexError:
            self._stream = self._open_stream()

    def prepare(self, source: str) -> None:
        """Start compiling, on another thread, a source whose kernels will soon be launched."""
        if (self.device, source) not in self._process.modules:
            self._process.compiler(self.device).begin(source)

    def _on_card(self) -> process.OnCard:
        return process.OnCard(self._cuda, self.device)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        with self._on_card(), self._stream:
            yield

    def _open_stream(self) -> Any:
        try:
            with self._on_card():
                stream = self._cuda.Stream(non_blocking=True)
        except self._api.CUDARuntimeError as error:
            raise RuntimeError(
                f"cuda:{self.device} cannot be opened ({error}). If nvidia-smi shows it full or "
                "taken by another process, use another card or device='cpu'."
            ) from error
        self._process.opened.add(self.device)
        self._process.settle_default(self.device)
        return stream

    def _host_turn(self, action: str) -> None:
        self._refuse_in_capture(action)
        self.queue.host_turn()

    def _refuse_in_capture(self, action: str) -> None:
        if self._captured is not None:
            raise RuntimeError(f"{action} is not possible while a graph is being captured")

    def _use(self, *arguments: object) -> None:
        """Announce work on these arrays, just before it is queued."""
        self._loans.has_queued_work = True
        for array in arguments:
            if isinstance(array, tuple):
                self._use(*array)
            elif isinstance(array, DeviceArray):
                if array.device != self.device:
                    raise ValueError(f"{array} cannot be used on cuda:{self.device}")
                if self._captured is not None:
                    self._captured.append(array)

    def _copy(self, destination: int, source: int, nbytes: int, stream: Any) -> None:
        if nbytes:
            with self._on_card():
                kind = self._api.memcpyDefault
                self._api.memcpyAsync(destination, source, nbytes, kind, stream.ptr)

    def _wait_for_stream(self) -> None:
        with self._on_card():
            self._stream.synchronize()
        self._loans.drop_all()
        for entry in self._unwritten:
            entry.is_written = True
        self._unwritten.clear()
