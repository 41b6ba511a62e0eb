"""Which cards there are, whether they can be used, and whether a job fits. Asked through NVML.

NVML creates no CUDA context, so looking at a card costs none of its memory. It also ignores
CUDA_VISIBLE_DEVICES, so cards are numbered by CUDA and matched by PCI bus id.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuboost.backends.cuda import runtime


@dataclass(frozen=True)
class Device:
    """A card. `index` is the N of `cuda:N`; `free_bytes` includes CuPy's idle pool."""

    index: int
    name: str
    total_bytes: int
    free_bytes: int
    compute_capability: tuple[int, int]


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    nvml = importlib.import_module("pynvml")
    nvml.nvmlInit()
    try:
        yield nvml
    finally:
        nvml.nvmlShutdown()


def driver_version() -> str | None:
    """The NVIDIA driver's version, or None without a driver."""
    try:
        with _nvml() as nvml:
            return str(nvml.nvmlSystemGetDriverVersion())
    except importlib.import_module("pynvml").NVMLError:
        return None


def why_unusable() -> str | None:
    """What stops us from using a GPU and what to do about it, or None if nothing does."""
    try:
        with _nvml() as nvml:
            cards = nvml.nvmlDeviceGetCount()
            cuda_major = nvml.nvmlSystemGetCudaDriverVersion() // 1000
    except importlib.import_module("pynvml").NVMLError as error:
        return (
            f"no NVIDIA driver was found ({error}); install one, "
            "or start the container with --gpus all"
        )
    if cards == 0:
        return "the NVIDIA driver sees no card; check what nvidia-smi lists"
    if cuda_major < 12:
        return f"the NVIDIA driver supports only CUDA {cuda_major}; update it to 525 or later"
    install = f"install gpuboost with its cuda{min(cuda_major, 13)} extra"
    try:
        visible = runtime.visible_bus_ids()
    except ImportError as error:
        return f"CuPy cannot be imported ({error}); {install}"
    except RuntimeError as error:
        if "cudaErrorNoDevice" not in str(error):
            return f"CUDA does not start ({error}); to match the driver, {install}"
        visible = []
    if not visible:
        return "CUDA sees no card although the driver does; check CUDA_VISIBLE_DEVICES"
    try:
        runtime.nvrtc_version()
    except (ImportError, OSError, RuntimeError) as error:
        return f"NVRTC, the CUDA compiler library, is missing ({error}); {install}"
    return None


def list_devices() -> list[Device]:
    """The cards this process can use. Empty if `why_unusable()` gives a reason."""
    if why_unusable() is not None:
        return []
    with _nvml() as nvml:
        return [_describe(nvml, *card) for card in enumerate(runtime.visible_bus_ids())]


def _describe(nvml: Any, index: int, bus_id: str) -> Device:
    handle = nvml.nvmlDeviceGetHandleByPciBusId(bus_id)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        free, total = memory.free + runtime.pooled_bytes(index), memory.total
    except nvml.NVMLError:  # MIG slices, and cards that share the host's memory.
        free, total = runtime.memory_info(index)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Device(index, nvml.nvmlDeviceGetName(handle), total, free, (major, minor))


def _usable_devices() -> list[Device]:
    if devices := list_devices():
        return devices
    raise RuntimeError(f"no GPU can be used: {why_unusable()}")


def choose_device() -> int:
    """The card with the most free memory; the first of them in a tie."""
    return max(_usable_devices(), key=lambda device: device.free_bytes).index


def require_memory(device: int, needed_bytes: int, advice: str) -> None:
    """Raise MemoryError, ending with `advice`, unless the card has `needed_bytes` free."""
    devices = _usable_devices()
    if not 0 <= device < len(devices):
        raise ValueError(
            f"device cuda:{device} does not exist: CUDA shows {len(devices)} device(s)"
        )
    card = devices[device]
    if needed_bytes > card.free_bytes:
        raise MemoryError(
            f"the job does not fit on cuda:{device} ({card.name}): {needed_bytes:,} bytes needed, "
            f"{card.free_bytes:,} bytes free. {advice}"
        )
