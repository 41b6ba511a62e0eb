"""Finding, choosing and sizing up cards, and saying why none can be used."""

import sys

import numpy as np
import pytest

from gpuboost.backends.cuda import devices
from gpuboost.backends.cuda.runtime import Runtime
from tests.emulator import emulated_cuda


def raising(error):
    def call(*arguments):
        raise error

    return call


def test_cards_are_listed_and_the_freest_is_chosen():
    with emulated_cuda(["T4", "H100"]) as gpu:
        assert devices.why_unusable() is None
        assert devices.list_devices() == [
            devices.Device(0, "Emulated T4", 15 << 30, 15 << 30, (7, 5)),
            devices.Device(1, "Emulated H100", 80 << 30, 80 << 30, (9, 0)),
        ]
        assert devices.choose_device() == 1
        assert devices.driver_version().startswith("580")
        assert gpu.nvml_users == 0


def test_cards_are_numbered_as_cuda_shows_them():
    with emulated_cuda(["T4", "H100"]) as gpu:
        api = sys.modules["cupy"].cuda.runtime
        api.getDeviceCount, api.deviceGetPCIBusId = lambda: 1, lambda _: gpu.cards[1].bus_id
        assert [(card.index, card.name) for card in devices.list_devices()] == [
            (0, "Emulated H100")
        ]


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("nvml_knows_memory", [True, False])
def test_live_memory_counts_as_used_and_pooled_memory_as_free(device, nvml_knows_memory):
    with emulated_cuda(devices=2, memory_bytes=4096):
        if not nvml_knows_memory:
            nvml = sys.modules["pynvml"]
            nvml.nvmlDeviceGetMemoryInfo = raising(nvml.NVMLError("Not Supported"))
        held = Runtime(device).empty(1024, np.uint8)
        assert devices.choose_device() == 1 - device
        with pytest.raises(MemoryError, match=r"4,096 bytes needed, 3,072 bytes free\. Use less\."):
            devices.require_memory(device, 4096, "Use less.")
        del held
        devices.require_memory(device, 4096, "Use less.")
        with pytest.raises(ValueError, match="cuda:2 does not exist"):
            devices.require_memory(2, 1, "")


def test_no_driver_is_reported_without_importing_cupy():
    with emulated_cuda():
        nvml = sys.modules["pynvml"]
        nvml.nvmlInit = raising(nvml.NVMLError("NVML Shared Library Not Found"))
        del sys.modules["cupy"]
        assert "no NVIDIA driver" in devices.why_unusable()
        assert (devices.driver_version(), devices.list_devices()) == (None, [])
        with pytest.raises(RuntimeError, match="no NVIDIA driver"):
            devices.choose_device()
        assert "cupy" not in sys.modules


def test_no_card():
    with emulated_cuda(devices=0):
        assert "sees no card" in devices.why_unusable()


def test_no_cupy_names_the_extra_that_fits_the_driver():
    with emulated_cuda():
        sys.modules["cupy"] = None
        sys.modules["pynvml"].nvmlSystemGetCudaDriverVersion = lambda: 12040
        assert "cuda12 extra" in devices.why_unusable()


@pytest.mark.parametrize(
    ("module", "function", "replacement", "reason"),
    [
        ("pynvml", "nvmlSystemGetCudaDriverVersion", lambda: 11080, "only CUDA 11"),
        ("cupy.cuda.nvrtc", "getVersion", raising(RuntimeError("libnvrtc.so.13")), "NVRTC"),
        (
            "cupy.cuda.runtime",
            "getDeviceCount",
            raising(RuntimeError("cudaErrorNoDevice")),
            "CUDA_VISIBLE_DEVICES",
        ),
        (
            "cupy.cuda.runtime",
            "getDeviceCount",
            raising(RuntimeError("cudaErrorInsufficientDriver")),
            "to match the driver",
        ),
    ],
)
def test_other_reasons(module, function, replacement, reason):
    with emulated_cuda():
        setattr(sys.modules[module], function, replacement)
        assert reason in devices.why_unusable()
