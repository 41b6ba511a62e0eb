"""Runs the shipped CUDA source and launchers on the CPU, checking every access.

Inside `with emulated_cuda() as gpu:`, `device="cuda"` works. See docs/emulator.md.
"""

import contextlib
import dataclasses
import shutil
import sys

from emulator.errors import EmulatorError, KernelError
from emulator.machine import PROFILES, Machine, machines
from emulator.memory import arena
from emulator.native import LOCK
from emulator.standins.packages import build_modules
from tests.optional import skip_or_fail

__all__ = ["PROFILES", "EmulatorError", "KernelError", "emulated_cuda"]


@contextlib.contextmanager
def emulated_cuda(profile="H100", seed=0, *, devices=1, count=False, **overrides):
    """Replace cupy and pynvml with an emulated machine, and yield it.

    `profile` is a name in PROFILES or a Profile, or a list of them for unlike cards. `overrides`
    replace its fields: `memory_bytes`, `multiprocessors`, `max_shared_bytes`, `context_bytes`.
    `seed` fixes the order of blocks and threads. `count` turns on the costly counters.
    """
    if sys.platform != "linux" or shutil.which("g++") is None:
        skip_or_fail("the CUDA emulator needs g++ on Linux")
    with LOCK:
        arena()
    chosen = profile if isinstance(profile, list) else [profile] * devices
    profiles = [PROFILES[card] if isinstance(card, str) else card for card in chosen]
    machine = Machine([dataclasses.replace(card, **overrides) for card in profiles], seed, count)
    hidden = _swap_modules(build_modules())
    machines.append(machine)
    try:
        yield machine
        machine.finish()
        for fault in machine.faults:
            raise fault
    finally:
        with LOCK:
            machine.discard_work()
        machines.remove(machine)
        _swap_modules(hidden)


def _swap_modules(modules):
    names = [name for name in list(sys.modules) if name.startswith(("cupy.", "cupyx."))]
    names += [
        name for name in ("cupy", "cupyx", "cuda.pathfinder", "pynvml") if name in sys.modules
    ]
    removed = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    return removed
