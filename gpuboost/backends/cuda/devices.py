"""Which cards there are, whether they can be used, and whether a job fits.

Cards are looked at through NVML, which opens none of them. It ignores CUDA_VISIBLE_DEVICES, so
they are numbered by CUDA and matched by PCI bus id.
"""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuboost.backends.cuda import process

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Runtime

OLDEST_CUPY = (14, 1)  # Earlier sorts return wrong data when they run out of memory.
OLDEST_CARD = (7, 0)  # The kernels match values across a warp.

_FORKED = (
    "CUDA cannot be used after a fork from a process that had started it; start workers with "
    "multiprocessing's 'spawn' or 'forkserver' method"
)


@dataclass(frozen=True)
class Device:
    """A card. `index` is the N of `cuda:N`; `free_bytes` includes what we hold idle."""

    index: int
    name: str
    total_bytes: int
    free_bytes: int
    compute_capability: tuple[int, int]
    why_unusable: str | None = None


class _Card(NamedTuple):
    """What stays true of a card for the life of a process."""

    device: int
    bus_id: str
    handle: Any  # NVML's
    name: str
    compute_capability: tuple[int, int]
    why_unusable: str | None


class _Unusable(RuntimeError):
    """No card can be used. The message says why, and what to do about it."""


def why_unusable(device: int | None = None) -> str | None:
    """What stops us from using that card, or any card, and what to do. None if nothing does."""
    try:
        cards = _cards()
    except _Unusable as reason:
        return str(reason)
    return next((card.why_unusable for card in cards if card.device == device), None)


def driver_version() -> str | None:
    """The NVIDIA driver's version, or None without a driver."""
    try:
        return str(_nvml().nvmlSystemGetDriverVersion())
    except _Unusable:
        return None


def list_devices() -> list[Device]:
    """The cards that this process sees. Empty if `why_unusable()` gives a reason."""
    return [] if why_unusable() else [_describe(card) for card in _cards()]


def usable_bus_ids() -> dict[int, str]:
    """The PCI bus id of each usable card, by CUDA's number for it."""
    return {card.device: card.bus_id for card in _cards() if not card.why_unusable}


def choose_device() -> int:
    """The card that this process used first, or else the one with the most free memory.

    The choice is kept. Our own context makes a card look fuller, so to choose afresh each time
    would open one card after another.
    """
    usable = [card for card in _cards() if not card.why_unusable]
    state = process.current()
    if state.default_device is not None:
        return state.default_device
    emptiest = max(usable, key=lambda card: _memory_by_nvml(card) or (0, 0))
    return state.settle_default(emptiest.device)


def require_memory(runtime: Runtime, needed_bytes: int, advice: str) -> None:
    """Raise MemoryError, ending with `advice`, unless the card can have `needed_bytes` free."""
    if needed_bytes <= runtime.free_bytes():
        return
    runtime.release()
    if needed_bytes > (free := runtime.free_bytes()):
        raise MemoryError(
            f"the job does not fit on cuda:{runtime.device} ({_cards()[runtime.device].name}): "
            f"{needed_bytes:,} bytes needed, {free:,} bytes free. {advice}"
        )


def _describe(card: _Card) -> Device:
    free, total = _memory_by_nvml(card) or process.memory_info(card.device)
    return Device(card.device, card.name, total, free, card.compute_capability, card.why_unusable)


def _memory_by_nvml(card: _Card) -> tuple[int, int] | None:
    """Free and total bytes. NVML has none for a MIG slice, or a card that shares host memory."""
    nvml = _nvml()
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(card.handle)
    except nvml.NVMLError:
        return None
    return memory.free + process.idle_bytes(card.device), memory.total


def _nvml() -> Any:
    return _start(importlib.import_module("pynvml"))


def _cards() -> list[_Card]:
    if process.so_far().is_forked:
        raise _Unusable(_FORKED)
    return _survey(_nvml())


# These two keep only a success, so a user can install what was missing and try again.


@functools.cache
def _start(nvml: Any) -> Any:
    """NVML is slow to start, so it is never shut down."""
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise _Unusable(
            f"no NVIDIA driver was found ({error}); install one, "
            "or start the container with --gpus all"
        ) from None
    return nvml


@functools.cache
def _survey(nvml: Any) -> list[_Card]:
    """The cards that CUDA shows, in its order, of which at least one is usable."""
    try:
        install = _check_driver(nvml)
        bus_ids = _start_cuda(install)
        oldest_compiled = _check_compiler(install)
        cards = [_read_card(nvml, *card, oldest_compiled) for card in enumerate(bus_ids)]
    except nvml.NVMLError as error:
        raise _Unusable(f"the NVIDIA driver does not answer ({error}); try nvidia-smi") from None
    if all(card.why_unusable for card in cards):
        raise _Unusable(cards[0].why_unusable)
    return cards


def _check_driver(nvml: Any) -> str:
    """Gives the advice on what to install for this driver."""
    if nvml.nvmlDeviceGetCount() == 0:
        raise _Unusable("the NVIDIA driver sees no card; check what nvidia-smi lists")
    if (major := nvml.nvmlSystemGetCudaDriverVersion() // 1000) < 12:
        raise _Unusable(f"the NVIDIA driver supports only CUDA {major}; update it to 525 or later")
    return f"install gpuboost with its cuda{min(major, 13)} extra"


def _start_cuda(install: str) -> list[str]:
    """Gives the PCI bus id of each device that CUDA shows."""
    try:
        state = process.current()
    except ImportError as error:
        raise _Unusable(f"CuPy cannot be imported ({error}); {install}") from None
    version = state.cupy.__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_CUPY:
        needed = ".".join(map(str, OLDEST_CUPY))
        raise _Unusable(f"CuPy {version} is older than {needed}; {install}")
    try:
        count = state.count_devices()
    except RuntimeError as error:
        if "cudaErrorInitializationError" in str(error):  # Another library started it.
            raise _Unusable(f"CUDA does not start ({error}). {_FORKED}") from None
        if "cudaErrorNoDevice" not in str(error):
            advice = f"to match the driver, {install}"
            raise _Unusable(f"CUDA does not start ({error}); {advice}") from None
        count = 0
    if count == 0:
        raise _Unusable("CUDA sees no card although the driver does; check CUDA_VISIBLE_DEVICES")
    return [state.cupy.cuda.runtime.deviceGetPCIBusId(device) for device in range(count)]


def _check_compiler(install: str) -> tuple[int, int]:
    """Gives the oldest compute capability that NVRTC compiles for."""
    try:
        oldest = min(process.current().cupy.cuda.nvrtc.getSupportedArchs())
    except (ImportError, OSError, RuntimeError) as error:
        reason = f"NVRTC, the CUDA compiler library, is missing ({error})"
        raise _Unusable(f"{reason}; {install}") from None
    # Our kernels include no header, but CuPy's operations on a user's arrays need them.
    if importlib.import_module("cuda.pathfinder").find_nvidia_header_directory("cudart") is None:
        raise _Unusable(f"CUDA's headers are missing; {install}, or set CUDA_PATH")
    return divmod(oldest, 10)


def _read_card(nvml: Any, device: int, bus_id: str, oldest_compiled: tuple[int, int]) -> _Card:
    handle = nvml.nvmlDeviceGetHandleByPciBusId(bus_id)
    name = nvml.nvmlDeviceGetName(handle)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    about, reason = f"cuda:{device} ({name}) has compute capability {major}.{minor}", None
    if (major, minor) < OLDEST_CARD:
        reason = f"{about}, and gpuboost needs {OLDEST_CARD[0]}.{OLDEST_CARD[1]} or later"
    elif (major, minor) < oldest_compiled:
        reason = f"{about}, which this CUDA has dropped; use gpuboost's cuda12 extra in its place"
    return _Card(device, bus_id, handle, name, (major, minor), reason)
