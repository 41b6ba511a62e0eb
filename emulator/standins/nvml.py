"""Stands in for pynvml. A handle is the card itself."""

import types

from emulator.machine import active, collect

__all__ = [
    "NVMLError",
    "nvmlDeviceGetCount",
    "nvmlDeviceGetCudaComputeCapability",
    "nvmlDeviceGetHandleByPciBusId",
    "nvmlDeviceGetMemoryInfo",
    "nvmlDeviceGetName",
    "nvmlInit",
    "nvmlShutdown",
    "nvmlSystemGetCudaDriverVersion",
    "nvmlSystemGetDriverVersion",
]


class NVMLError(Exception):
    pass


def _cards():
    if not active().nvml_users:
        raise NVMLError("Uninitialized")
    return active().cards


def nvmlInit():
    active().nvml_users += 1
    active().nvml_starts += 1


def nvmlShutdown():
    _cards()
    active().nvml_users -= 1


def nvmlSystemGetDriverVersion():
    _cards()
    return "580.0 (emulated)"


def nvmlSystemGetCudaDriverVersion():
    _cards()
    return 13000


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByPciBusId(pciBusId):
    return {card.bus_id: card for card in _cards()}[pciBusId]


def nvmlDeviceGetName(handle):
    return handle.profile.name


def nvmlDeviceGetCudaComputeCapability(handle):
    return handle.profile.compute_capability


def nvmlDeviceGetMemoryInfo(handle):
    collect()
    total, free = handle.profile.memory_bytes, handle.free_bytes
    return types.SimpleNamespace(total=total, free=free, used=total - free)
