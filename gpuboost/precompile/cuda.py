"""Fills the cache of CUDA code ahead of time. It needs CuPy and NVRTC, but no card."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from gpuboost.backends.code_cache import ADVICE
from gpuboost.backends.cuda.compiler import Compiler, count_threads
from gpuboost.backends.cuda.devices import OLDEST_CARD
from gpuboost.backends.cuda.nvrtc import Nvrtc
from gpuboost.precompile.cuda_sources import every_source


def check_architectures(architectures: Sequence[str]) -> None:
    """Raise as `compile_cuda` would for a bad name or a missing NVRTC."""
    nvrtc = _find_nvrtc()
    for name in architectures:
        _number_of(name, nvrtc)


def compile_cuda(architectures: Sequence[str], rehearse: Callable[[], None]) -> int:
    """Keep code, for architectures like "sm_90", for all that `rehearse` does with device="cpu".

    Gives the number of modules for each architecture. Those already kept are not compiled again.
    Raises ValueError for a bad name, and RuntimeError if NVRTC is missing or code cannot be kept.
    """
    nvrtc = _find_nvrtc()
    compilers = [Compiler(nvrtc, _number_of(name, nvrtc)) for name in dict.fromkeys(architectures)]
    sources = sorted(every_source(rehearse), key=len, reverse=True)  # So threads end together.
    with ThreadPoolExecutor(count_threads()) as pool:
        try:
            jobs = [pool.submit(each.keep, source) for source in sources for each in compilers]
            for job in jobs:
                if reason := job.result():
                    raise RuntimeError(f"The CUDA code cannot be kept: {reason}. {ADVICE}")
        finally:
            pool.shutdown(cancel_futures=True)
    return len(sources)


def _find_nvrtc() -> Nvrtc:
    try:
        return Nvrtc(importlib.import_module("cupy").cuda.nvrtc)
    except (ImportError, OSError, RuntimeError) as error:
        raise RuntimeError(
            f"Compiling for a GPU needs CuPy and NVRTC ({error}). "
            "Install gpuboost with its cuda12 or cuda13 extra."
        ) from None


def _number_of(name: str, nvrtc: Nvrtc) -> int:
    known = {f"sm_{n}": n for n in nvrtc.architectures if divmod(n, 10) >= OLDEST_CARD}
    if name not in known:
        raise ValueError(
            f"{name!r} is not an architecture that gpuboost can compile for with NVRTC "
            f"{nvrtc.version[0]}.{nvrtc.version[1]}. Choose from {', '.join(known)}."
        )
    return known[name]
