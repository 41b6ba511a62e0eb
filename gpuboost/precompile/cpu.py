"""Compiles all built-in CPU code, for this processor or for a wheel.

Run as a program, it builds into the package that it is part of. build_backend.py does that.
"""

from __future__ import annotations

import gc
import multiprocessing
import shutil
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from gpuboost.backends.code_cache import ADVICE, users_cache
from gpuboost.backends.cpu.runtime import built, loading
from gpuboost.backends.cpu.runtime.machine_code import this_processor
from gpuboost.backends.cpu.runtime.threads import usable_cores
from gpuboost.precompile.rehearsals import REHEARSALS, rehearse

MOST_PROCESSES = 6  # Each takes some 600 MB.


def fill_cache() -> None:
    """Put the code for this processor in the user's cache."""
    if failure := users_cache("cpu").write("probe", b""):
        raise RuntimeError(f"The CPU code cannot be kept: {failure}. {ADVICE}")
    _rehearse_with(_for_this_processor)


def build() -> None:
    """Put the code for several levels of instruction set in the package."""
    shutil.rmtree(built.FOLDER, ignore_errors=True)
    if built.levels():
        source = built.current_source()
        _rehearse_with(partial(_for_every_level, source))
        built.write_manifest(source)


def _for_this_processor(request: loading.Request) -> bytes:
    return request.code_for(this_processor())


def _for_every_level(source: str, request: loading.Request) -> bytes:
    usable = []
    for level in built.levels_to_build():
        code = request.code_for(level.target)
        built.Built(level, source).write(request.name, code)
        usable += [code] if built.runs_here(level) else []
    return usable[0] if usable else _for_this_processor(request)


def _rehearse_with(code_source: Callable[[loading.Request], bytes]) -> None:
    """In processes, since Numba and LLVM each compile on one thread at a time."""
    count, context = min(usable_cores(), MOST_PROCESSES), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, _start_process, (code_source,)) as pool:
        list(pool.map(rehearse, REHEARSALS))


def _start_process(code_source: Callable[[loading.Request], bytes]) -> None:
    loading.code_source = code_source
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The parent reports Ctrl-C.
    gc.set_threshold(100_000)  # Numba makes many objects, and keeps most.


if __name__ == "__main__":
    build()
