"""A card that only records what it is asked to do, so the real Python can be timed at full size.

It stands in for CuPy and NVML. No kernel runs, and so a fit on it learns nothing. Device memory is
host memory whose pages are never touched: only small copies and fills are carried out, and
`made_up_results` writes the few values that steer the host.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from bench.made_up_results import RESULTS, take_step
from emulator.standins import nvrtc as stand_in_nvrtc
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.growing import CudaGrowing

MEMORY_BYTES, MULTIPROCESSORS, SHARED_BYTES = 80 << 30, 132, 227 << 10  # An H100's.
SMALL_BYTES = 1 << 20  # Larger uploads, fills and device copies are counted and left undone.


@dataclasses.dataclass
class Costs:
    """What the host has asked of the card, and the CPU time that it spent meanwhile."""

    launches: int = 0  # Kernels launched one by one
    graph_launches: int = 0
    graph_kernels: int = 0  # Kernels inside the launched graphs
    fills_and_copies: int = 0  # On the card, outside graphs
    allocations: int = 0
    sorts: int = 0  # Each is several of CuPy's own kernels.
    syncs: int = 0  # Waits for all that is queued
    buffer_waits: int = 0  # Waits for an earlier upload's buffer, if no copy ever finishes sooner
    uploads: int = 0
    uploaded_bytes: int = 0
    pageable_bytes: int = 0  # Of those, the ones that are not read from pinned memory
    downloads: int = 0
    downloaded_bytes: int = 0
    host_seconds: float = 0.0

    @property
    def submissions(self) -> int:
        """Everything that the host has put on the stream. A sort counts as one."""
        direct = self.launches + self.fills_and_copies + self.sorts
        return direct + self.graph_launches + self.uploads + self.downloads

    def __sub__(self, earlier: Costs) -> Costs:
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(earlier), strict=True)
        return Costs(*(now - then for now, then in pairs))


class Recorder:
    """What `recording_device()` yields."""

    def __init__(self, memory_bytes: int) -> None:
        self.counts, self.memory_bytes = Costs(), memory_bytes
        self.live_bytes = self.peak_bytes = 0
        self.pinned: list[np.ndarray] = []
        self.n_events = self.n_events_done = 0
        self.capture: _Graph | None = None
        self._blocks: dict[int, int] = {}  # Sizes by address
        self._own_seconds = 0.0

    @property
    def free_bytes(self) -> int:
        return self.memory_bytes - self.live_bytes

    def costs(self) -> Costs:
        """The totals so far. The time leaves out this device's own work on memory."""
        seconds = time.process_time() - self._own_seconds
        return dataclasses.replace(self.counts, host_seconds=seconds)

    def perform(self, effect: Callable[[], Any]) -> Any:
        """Do something to memory, off the clock. During a capture it becomes part of the graph."""
        if self.capture is not None:
            return self.capture.effects.append(effect)
        start = time.process_time()
        result = effect()
        self._own_seconds += time.process_time() - start
        return result

    def launch(self, grid: Any, block: Any, arguments: Any, **options: Any) -> None:
        if self.capture is None:
            self.counts.launches += 1
        else:
            self.capture.kernels += 1

    def synchronize(self) -> None:
        self.counts.syncs += 1
        self.n_events_done = self.n_events

    def pin(self, nbytes: int) -> np.ndarray:
        self.pinned.append(np.zeros(nbytes, np.uint8))
        return self.pinned[-1]

    def allocate(self, nbytes: int) -> _Memory:
        self.counts.allocations += 1
        memory = self.perform(lambda: _Memory(self, nbytes))
        self._blocks[memory.ptr] = nbytes
        self.live_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return memory

    def free(self, address: int) -> None:
        self.live_bytes -= self._blocks.pop(address)

    def fill(self, address: int, value: int, nbytes: int, stream: int) -> None:
        self.counts.fills_and_copies += self.capture is None
        if nbytes <= SMALL_BYTES:
            self.perform(lambda: ctypes.memset(address, value, nbytes))

    def copy(self, destination: int, source: int, nbytes: int, kind: int, stream: int) -> None:
        is_direct = self.capture is None

        def count_and_copy() -> None:
            is_download = not self._holds(destination)
            if is_download:
                self.counts.downloads += 1
                self.counts.downloaded_bytes += nbytes
            elif not self._holds(source):
                self.counts.uploads += 1
                self.counts.uploaded_bytes += nbytes
                if not any(0 <= source - each.ctypes.data < each.size for each in self.pinned):
                    self.counts.pageable_bytes += nbytes
            else:
                self.counts.fills_and_copies += is_direct
            if is_download or nbytes <= SMALL_BYTES:
                ctypes.memmove(destination, source, nbytes)

        self.perform(count_and_copy)

    def sort(self, *arguments: Any) -> None:
        self.counts.sorts += 1

    def _holds(self, address: int) -> bool:
        return any(0 <= address - start < size for start, size in self._blocks.copy().items())


class _Memory:
    def __init__(self, recorder: Recorder, nbytes: int) -> None:
        self._recorder, self._bytes = recorder, np.zeros(max(nbytes, 1), np.uint8)
        self.ptr = self._bytes.ctypes.data

    def __del__(self) -> None:
        self._recorder.free(self.ptr)


class _Graph:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self.kernels = recorder, 0
        self.effects: list[Callable[[], Any]] = []

    def launch(self, stream: _Stream) -> None:
        self._recorder.counts.graph_launches += 1
        self._recorder.counts.graph_kernels += self.kernels
        self._recorder.perform(lambda: [effect() for effect in self.effects])


class _Event:
    """It is done only once the host has waited for it or for something later: the worst case."""

    def __init__(self, recorder: Recorder, disable_timing: bool = False) -> None:
        self._recorder, self.number = recorder, 0

    @property
    def done(self) -> bool:
        return self.number <= self._recorder.n_events_done

    def synchronize(self) -> None:
        if self.number == self._recorder.n_events:
            return self._recorder.synchronize()
        self._recorder.counts.buffer_waits += 1
        self._recorder.n_events_done = max(self._recorder.n_events_done, self.number)


class _Stream(contextlib.nullcontext):
    ptr = 0

    def __init__(self, recorder: Recorder, non_blocking: bool = False) -> None:
        super().__init__()
        self._recorder, self.synchronize = recorder, recorder.synchronize

    def record(self, event: _Event) -> _Event:
        event.number = self._recorder.n_events = self._recorder.n_events + 1
        return event

    def wait_event(self, event: Any) -> None:
        """Only the card would wait."""

    def begin_capture(self) -> None:
        self._recorder.capture = _Graph(self._recorder)

    def end_capture(self) -> _Graph | None:
        graph, self._recorder.capture = self._recorder.capture, None
        return graph


def _modules(recorder: Recorder, nvrtc: Any) -> dict[str, dict[str, Any]]:
    """The names that a fit from host arrays takes from each package."""
    runtime = SimpleNamespace(
        CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
        cudaDevAttrMultiProcessorCount=MULTIPROCESSORS,
        cudaDevAttrMaxSharedMemoryPerBlockOptin=SHARED_BYTES,
        deviceGetAttribute=lambda attribute, device: attribute,  # Each is its own answer.
        deviceGetPCIBusId=lambda device: "0",
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        setDevice=lambda device: None,
        memGetInfo=lambda: (recorder.free_bytes, recorder.memory_bytes),
        memcpyAsync=recorder.copy,
        memcpyDefault=0,
        memsetAsync=recorder.fill,
        memoryTypeUnregistered=0,
        pointerGetAttributes=lambda address: SimpleNamespace(type=0),
    )
    launch = functools.partial(recorder.launch)
    vars(launch)["ptr"] = 0
    module = SimpleNamespace(load=lambda code: None, get_function=lambda name: launch)
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=SimpleNamespace(
            ctxGetCurrent=lambda: 1,
            funcSetAttribute=lambda *arguments: None,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=0,
        ),
        nvrtc=nvrtc,
        thrust=SimpleNamespace(sort=recorder.sort, argsort=recorder.sort),
        Device=lambda device: SimpleNamespace(compute_capability="90"),
        Module=lambda: module,
        alloc=recorder.allocate,
        Stream=functools.partial(_Stream, recorder),
        Event=functools.partial(_Event, recorder),
        PinnedMemory=recorder.pin,
        PinnedMemoryPointer=lambda memory, offset: memory,
    )
    pool = SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)
    return {
        "cupy": {
            "__version__": "14.1.0",
            "cuda": cuda,
            "get_default_memory_pool": lambda: pool,
        },
        "cuda.pathfinder": {"find_nvidia_header_directory": lambda name: ""},
        "pynvml": {
            "NVMLError": type("NVMLError", (Exception,), {}),
            "nvmlInit": lambda: None,
            "nvmlDeviceGetCount": lambda: 1,
            "nvmlSystemGetCudaDriverVersion": lambda: 13000,
            "nvmlDeviceGetHandleByPciBusId": lambda bus_id: bus_id,
            "nvmlDeviceGetName": lambda handle: "Recording device",
            "nvmlDeviceGetCudaComputeCapability": lambda handle: (9, 0),
            "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(
                free=recorder.free_bytes, total=recorder.memory_bytes
            ),
        },
    }


@contextlib.contextmanager
def recording_device(
    nvrtc: Any = stand_in_nvrtc, memory_bytes: int = MEMORY_BYTES
) -> Iterator[Recorder]:
    """Inside it, `device="cuda"` trains on a card that only records."""
    recorder, for_each, choose = Recorder(memory_bytes), CudaBackend.for_each, CudaGrowing.choose

    def for_each_with_results(
        backend: CudaBackend, program: Any, count: int, *arguments: Any, cost: int = 1
    ) -> None:
        for_each(backend, program, count, *arguments)
        if make_up := RESULTS.get(program):
            effect = functools.partial(make_up, count, *arguments)
            backend.queue.submit(lambda: recorder.perform(effect))

    def choose_with_results(growing: CudaGrowing, growth: Any, *arguments: Any) -> None:
        choose(growing, growth, *arguments)
        growing._runtime.queue.submit(lambda: recorder.perform(lambda: take_step(growth)))

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(CudaGrowing, "choose", choose_with_results))
        stack.enter_context(mock.patch.object(CudaBackend, "for_each", for_each_with_results))
        for name, members in _modules(recorder, nvrtc).items():
            if name in sys.modules:
                stack.callback(sys.modules.__setitem__, name, sys.modules[name])
            stack.callback(sys.modules.pop, name)
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name]).update(members)
        yield recorder
