"""The stand-ins offer only what the real CuPy and pynvml offer, and are as strict about streams."""

import importlib
import inspect
import re
import sys

import numpy as np
import pytest
import scipy.sparse

from emulator import EmulatorError, emulated_cuda
from emulator.standins.packages import build_modules
from tests.optional import skip_or_fail

MODULES = build_modules()


def real_module(name):
    try:
        if name in ("cupy.cuda.driver", "cupy.cuda.nvrtc"):  # Attributes, not submodules.
            return getattr(importlib.import_module("cupy.cuda"), name.rpartition(".")[2])
        return importlib.import_module(name)
    except ImportError as error:
        return skip_or_fail(f"comparing with the real package needs it installed ({error})")


def public(namespace):
    return {name: value for name, value in vars(namespace).items() if not name.startswith("_")}


def parameter_names(function):
    """From the signature, or the one that Cython puts in the docstring; else None."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        declared = re.match(r"\s*[\w.]+\((.*)\)", function.__doc__ or "")
        if declared is None:
            return None
        parts = [part.split("=")[0].split(":")[0].split() for part in declared[1].split(",")]
        names = [words[-1].lstrip("*") for words in parts if words and words != ["*"]]
    return [name for name in names if name != "self"]


def positional_names(function):
    parameters = inspect.signature(function).parameters.values()
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [each.name for each in parameters if each.kind is kind and each.name != "self"]


def assert_same_call(fake, real):
    theirs = parameter_names(real)
    if theirs is not None and "args" not in theirs[:1]:
        ours = positional_names(fake)
        assert ours == theirs[: len(ours)], fake


@pytest.mark.parametrize("name", MODULES)
def test_names_constants_and_parameters_are_the_real_ones(name):
    real = real_module(name)
    for member, fake in public(MODULES[name]).items():
        if inspect.ismodule(fake):
            continue
        original = getattr(real, member)
        if isinstance(fake, int):
            assert fake == original, member
        elif inspect.isfunction(fake):
            assert_same_call(fake, original)
        elif inspect.isclass(fake) and not issubclass(fake, Exception | np.generic):
            assert_same_call(fake, original)
            for attribute, value in public(fake).items():
                assert hasattr(original, attribute), f"{member}.{attribute}"
                if inspect.isfunction(value):
                    assert_same_call(value, getattr(original, attribute))


def test_real_cupy_has_what_the_runtime_takes_from_its_objects():
    cuda = real_module("cupy").cuda
    assert issubclass(cuda.memory.OutOfMemoryError, MemoryError)
    assert issubclass(cuda.runtime.CUDARuntimeError, RuntimeError)
    assert {"type", "device"} <= set(dir(cuda.runtime.PointerAttributes))
    assert "abs_path" in real_module("cuda.pathfinder").LoadedDL.__dataclass_fields__
    assert hasattr(cuda.MemoryPointer, "ptr")


def test_the_modules_come_back_on_leaving():
    real = real_module("pynvml")
    before = sys.modules.get("cupy")
    with emulated_cuda():
        assert importlib.import_module("pynvml") is not real
    assert (sys.modules["pynvml"], sys.modules.get("cupy")) == (real, before)


def test_arrays_compute_on_the_device_and_hide_from_numpy():
    host = np.arange(12.0).reshape(3, 4)
    with emulated_cuda() as gpu:
        import cupy

        x = cupy.asarray(host)
        y = 1 / (1 + cupy.exp(-x.T[1:, ::2])) - x[0, 1]
        assert gpu.bytes_to_host == 0
        np.testing.assert_array_equal(cupy.asnumpy(y), 1 / (1 + np.exp(-host.T[1:, ::2])) - 1)
        for misuse in (lambda: np.asarray(x), lambda: x + host):
            with pytest.raises(TypeError):
                misuse()


def test_leaving_a_device_opens_the_one_before():
    with emulated_cuda(devices=3) as gpu:
        import cupy

        assert (cupy.cuda.runtime.getDeviceCount(), gpu.open_cards) == (3, [])
        with cupy.cuda.Device(2):
            x = cupy.ones(3)
            assert gpu.open_cards == [2]
        assert gpu.open_cards == [0, 2]
        assert cupy.asarray(x).device.id == 0
        with pytest.raises(ValueError, match="not the current device"):
            x.astype(np.int8)


def test_bytes_that_were_never_written_cannot_be_downloaded():
    with emulated_cuda():
        import cupy

        api, memory, host = cupy.cuda.runtime, cupy.cuda.alloc(8), np.empty(8, np.uint8)
        api.memsetAsync(memory.ptr, 0, 7, 0)
        api.memcpyAsync(host.ctypes.data, memory.ptr, 7, api.memcpyDefault, 0)
        with pytest.raises(EmulatorError, match="never written"):
            api.memcpyAsync(host.ctypes.data, memory.ptr, 8, api.memcpyDefault, 0)


def test_sparse_matrices_hold_device_arrays():
    host = scipy.sparse.csr_matrix(np.array([[0, 2.0], [3, 0]]))
    with emulated_cuda():
        from cupyx.scipy import sparse

        matrix = sparse.coo_matrix(host).tocsc()
        assert sparse.issparse(matrix)
        assert (matrix.data.get().tolist(), matrix.indices.get().tolist()) == ([3, 2], [1, 0])


def test_reading_from_another_stream_needs_a_wait():
    with emulated_cuda():
        import cupy

        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = cupy.ones(3)
        with pytest.raises(EmulatorError, match="uninitialised"):
            x.get()
        cupy.cuda.get_current_stream().wait_event(stream.record())
        assert x.get().tolist() == [1, 1, 1]


def test_a_graph_keeps_no_memory_alive_and_refuses_syncs():
    with emulated_cuda():
        import cupy

        with cupy.cuda.Stream(non_blocking=True) as stream:
            memory = cupy.cuda.alloc(8)
            stream.begin_capture()
            cupy.cuda.runtime.memsetAsync(memory.ptr, 0, 8, stream.ptr)
            graph = stream.end_capture()
            graph.launch()
            del memory  # Safe: the launch above is earlier on the same stream.
            stream.synchronize()
            graph.launch()
            with pytest.raises(EmulatorError, match="use after free"):
                stream.synchronize()
            stream.begin_capture()
            with pytest.raises(RuntimeError, match="capturing"):
                stream.synchronize()
            with pytest.raises(RuntimeError, match="Invalidated"):
                stream.end_capture()
