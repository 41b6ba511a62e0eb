"""Stands in for cupy.cuda.Module, its functions, and the driver call that sets their limits."""

import ctypes
import math
import weakref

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
MAX_DYNAMIC_SHARED = 8  # The driver's number for that attribute of a function.

_functions = weakref.WeakValueDictionary()  # by handle


class Module:
    """Belongs to the card that is current when it is loaded."""

    def load(self, cubin):
        machine = active()
        self._device = machine.use_card()
        target, _, source = cubin.decode().removesuffix("\0").partition("\n")
        kind, _, number = target.partition("_")
        built, card = divmod(int(number), 10), machine.card().profile.compute_capability
        if built > card or (kind == "sm" and built[0] != card[0]):
            raise CUDARuntimeError(f"CUDA_ERROR_NO_BINARY_FOR_GPU: {target} on a card of {card}")
        machine.sources.add(source)
        with native.LOCK:
            arena()
            self._compiled = compiler.load(source)

    def get_function(self, name):
        return Function(self, name)


def funcSetAttribute(f, attribute, value):
    assert attribute == MAX_DYNAMIC_SHARED
    if value > active().card().profile.max_shared_bytes:
        raise _functions[f]._refusal(f"{value} bytes of shared memory")
    _functions[f]._allowed_shared = value


class Function:
    def __init__(self, module, funcname):
        self.name, self._module, self._device = funcname, module._compiled, module._device
        self._description, self._sizes = self._module.describe(funcname)
        self._allowed_shared = None
        self.ptr = id(self)
        _functions[self.ptr] = self

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        machine, description = active(), self._description
        queue = runtime.own_queue((stream or cuda.get_current_stream()).ptr)
        if queue.device != self._device:
            raise CUDARuntimeError("CUDA_ERROR_INVALID_HANDLE: the kernel is another device's")
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if not all(
            1 <= n <= most for n, most in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)
        ):
            raise self._refusal(f"grid {grid} of blocks {block}")
        if math.prod(block) > min(description.max_threads, 1024):
            raise self._refusal(
                f"{math.prod(block)} threads; its bound is {description.max_threads}"
            )
        if shared_mem > (self._allowed_shared or DEFAULT_SHARED_BYTES):
            raise self._refusal(f"{shared_mem} bytes of shared memory")
        shared_limit = DEFAULT_SHARED_BYTES
        if self._allowed_shared is not None:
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
