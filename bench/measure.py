"""Timing rivals in turn, with the peak memory of each run."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gpuboost as gb
from gpuboost.backends.cuda import devices


@dataclass
class Runs:
    """One rival's runs. Memory is the peak above what the process held before the run."""

    seconds: list[float] = field(default_factory=list)
    host_bytes: list[int] = field(default_factory=list)
    device_bytes: list[int] = field(default_factory=list)
    result: Any = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def take_turns(
    rivals: Mapping[str, Callable[[], Any]], repeats: int, patience: float, device: str = "cpu"
) -> dict[str, Runs]:
    """Run each rival `repeats` times, or until it has used `patience` seconds."""
    runs = {name: Runs() for name in rivals}
    for _ in range(repeats):
        for name, run in rivals.items():
            own = runs[name]
            if sum(own.seconds) > patience:
                continue
            own.result = None
            gc.collect()
            with _host_peak(own.host_bytes), _device_peak(own.device_bytes, device):
                start = time.perf_counter()
                own.result = run()
                own.seconds.append(time.perf_counter() - start)
    return runs


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


@contextlib.contextmanager
def _host_peak(peaks: list[int]) -> Iterator[None]:
    """Linux's own high-water mark of resident memory. Elsewhere nothing is recorded."""
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or a run would reuse the last one's for free.
        Path("/proc/self/clear_refs").write_text("5")
        before = _status_bytes("VmRSS")
    except OSError:
        before = None
    yield
    if before is not None:
        peaks.append(_status_bytes("VmHWM") - before)


@contextlib.contextmanager
def _device_peak(peaks: list[int], device: str) -> Iterator[None]:
    """The most memory that NVML reports in use on the card, sampled every 5 ms."""
    if device == "cpu":
        yield
        return
    import pynvml

    gb.release_gpu_memory()  # The rivals' uploads share CuPy's pool.
    bus_id = devices.usable_bus_ids()[int(device[5:] or 0)]  # This has started NVML.
    card = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
    free, stop = [pynvml.nvmlDeviceGetMemoryInfo(card).free], threading.Event()

    def sample() -> None:
        while not stop.wait(0.005):
            free.append(pynvml.nvmlDeviceGetMemoryInfo(card).free)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        stop.set()
        sampler.join()
    peaks.append(free[0] - min(free))
