"""Compiles all built-in CPU code, for this processor or for a wheel.

Run as a program, it builds into the package that it is part of. build_backend.py does that.
"""

from __future__ import annotations

import gc
import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from gpuboost.backends.cpu import memory
from gpuboost.backends.cpu.runtime import built, loading
from gpuboost.backends.cpu.runtime.machine_code import this_processor
from gpuboost.backends.cpu.runtime.threads import usable_cores
from gpuboost.precompile.rehearsals import REHEARSALS, rehearse

MOST_PROCESSES = 6
PROCESS_BYTES = 2**30


def fill_cache() -> None:
    """Put in the user's cache whatever code for this processor the package lacks."""
    _rehearse_with(partial(loading.find_code, is_awaited=False))


def build() -> None:
    """Put the code for several levels of instruction set in the package."""
    if built.levels():
        source = built.current_source()
        _rehearse_with(partial(_for_every_level, source))
        built.write_manifest(source)


def _for_every_level(source: str, request: loading.Request) -> bytes:
    usable = []
    for level in built.levels_to_build():
        code = request.code_for(level.target)
        built.Built(level, source).write(request.name, code)
        usable += [code] if built.runs_here(level) else []
    return usable[0] if usable else request.code_for(this_processor())


def _rehearse_with(code_source: Callable[[loading.Request], bytes]) -> None:
    """In processes, since Numba and LLVM each compile on one thread at a time."""
    count = max(min(usable_cores(), MOST_PROCESSES, memory.free_bytes() // PROCESS_BYTES), 1)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, _start_process, (code_source,)) as pool:
        list(pool.map(rehearse, REHEARSALS))


def _start_process(code_source: Callable[[loading.Request], bytes]) -> None:
    loading.code_source = code_source
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The parent reports Ctrl-C.
    gc.set_threshold(100_000)  # Numba makes many objects, and keeps most.


if __name__ == "__main__":
    build()
