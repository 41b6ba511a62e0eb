"""Gets a source's machine code: from the user's cache, or from NVRTC, on a pool of threads."""

from __future__ import annotations

import contextlib
import os
from concurrent.futures import Future, ThreadPoolExecutor

from gpuboost.backends import code_cache
from gpuboost.backends.cuda.nvrtc import Nvrtc
from gpuboost.interrupts import free_import_lock

MOST_THREADS = 8
_TEGRA = (72, 87, 88, 101)  # These run no other architecture's code.


def count_threads() -> int:
    """How many should compile at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


class Compiler:
    """For one architecture."""

    def __init__(self, nvrtc: Nvrtc, architecture: int) -> None:
        self._nvrtc, self._architecture = nvrtc, architecture
        self._cache = code_cache.users_cache("cuda")
        self._pool = ThreadPoolExecutor(max(count_threads() - 1, 1))  # The caller compiles too.
        self._begun: dict[str, Future[bytes]] = {}

    def begin(self, source: str) -> None:
        """Start on code that will soon be asked for."""
        if source not in self._begun:
            with contextlib.suppress(RuntimeError):  # No thread can start, so `code` does the work.
                self._begun[source] = self._pool.submit(self._fetch, source)

    def code(self, source: str) -> bytes:
        """The caller's thread does the work, unless another has started it."""
        free_import_lock()
        job = self._begun.pop(source, None)
        return self._fetch(source) if job is None or job.cancel() else job.result()

    def keep(self, source: str) -> str | None:
        """See that the cache has the code. Gives the reason if it cannot."""
        return None if self._read(source, self._architecture) else self._compile(source)[1]

    def _fetch(self, source: str) -> bytes:
        """A card also runs the code for the first of its generation: sm_89 runs sm_80's."""
        own, first = self._architecture, self._architecture // 10 * 10
        code = self._read(source, own)
        if code is None and first != own and first in self._nvrtc.architectures:
            code = None if own in _TEGRA else self._read(source, first)
        return code or self._compile(source)[0]

    def _read(self, source: str, architecture: int) -> bytes | None:
        return self._cache.read(self._key(source, architecture))

    def _compile(self, source: str) -> tuple[bytes, str | None]:
        code, _ = self._nvrtc.compile(source, self._nvrtc.options(self._architecture))
        return code, self._cache.write(self._key(source, self._architecture), code)

    def _key(self, source: str, architecture: int) -> str:
        return code_cache.key_of(source, self._nvrtc.options(architecture), self._nvrtc.version)
