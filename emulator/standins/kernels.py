"""Stands in for cupy.RawModule and cupy.RawKernel."""

import ctypes
import math

import numpy as np

from emulator import compiler, native
from emulator.errors import CUDARuntimeError, EmulatorError, KernelError
from emulator.machine import active
from emulator.memory import arena
from emulator.standins import cuda, runtime
from emulator.standins.arrays import ndarray

DEFAULT_SHARED_BYTES = 48 << 10
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)


class RawModule:
    def __init__(self, code=None, *, options=()):
        if "--fmad=false" not in options:
            raise EmulatorError("the emulator never fuses a multiply and an add: pass --fmad=false")
        self.code = code

    def get_function(self, name):
        active().sources.add(self.code)
        return RawKernel(self.code, name)


class RawKernel:
    def __init__(self, code, name):
        self.name = name
        with native.LOCK:
            arena()
            self._module = compiler.load(code)
        self._description, self._sizes = self._module.describe(name)
        self._allowed_shared = {}  # by device

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._allowed_shared.get(runtime.getDevice(), DEFAULT_SHARED_BYTES)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, nbytes):
        if nbytes > active().card().profile.max_shared_bytes:
            raise self._refusal(f"{nbytes} bytes of shared memory")
        self._allowed_shared[runtime.getDevice()] = nbytes

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        machine, description = active(), self._description
        queue = runtime.own_queue((stream or cuda.get_current_stream()).ptr)
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if not all(
            1 <= n <= most for n, most in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)
        ):
            raise self._refusal(f"grid {grid} of blocks {block}")
        if math.prod(block) > min(description.max_threads, 1024):
            raise self._refusal(
                f"{math.prod(block)} threads; its bound is {description.max_threads}"
            )
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise self._refusal(f"{shared_mem} bytes of shared memory")
        shared_limit = DEFAULT_SHARED_BYTES
        if queue.device in self._allowed_shared:
            shared_limit = machine.cards[queue.device].profile.max_shared_bytes
        launch = native.Launch(
            description.entry,
            self._pack(args),
            grid,
            block,
            shared_mem,
            shared_limit,
            counting=machine.counting,
            image_begin=description.image_begin,
            image_end=description.image_end,
        )
        queue.submit(lambda: self._run(machine, launch))

    def _pack(self, args):
        values = [
            (np.uint64(arg.data.ptr) if isinstance(arg, ndarray) else np.asarray(arg)).tobytes()
            for arg in args
        ]
        if (sizes := [len(value) for value in values]) != self._sizes:
            raise EmulatorError(
                f"kernel {self.name} takes arguments of {self._sizes} bytes, got {sizes}"
            )
        return b"".join(value + bytes(-len(value) % 16) for value in values)

    def _run(self, machine, launch):
        counts, site = machine.counts_for(self.name), ctypes.c_uint64()
        counts.launches += 1
        counts.dynamic_shared_bytes = max(counts.dynamic_shared_bytes, launch.dynamic_shared)
        launch.counts = ctypes.addressof(counts.values)
        seed = machine.random.getrandbits(64)
        fault = native.core().emulator_launch(ctypes.byref(launch), seed, ctypes.byref(site))
        if fault is not None:
            lines = self._module.locate(site.value - launch.image_begin)
            raise KernelError(f"kernel {self.name}: {fault.decode()}{lines}")

    def _refusal(self, what):
        return CUDARuntimeError(f"CUDA_ERROR_INVALID_VALUE: kernel {self.name} cannot have {what}")
