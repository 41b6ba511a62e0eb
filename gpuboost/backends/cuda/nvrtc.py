"""Compiles a source with NVRTC. That needs no card, and other threads run meanwhile."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

_door = threading.RLock()  # Shut while the process forks.
_compiling: weakref.WeakSet[Any] = weakref.WeakSet()  # Each compile holds one of these locks.


class CompileError(RuntimeError):
    """NVRTC refused a source."""


class Nvrtc:
    """`api` is `cupy.cuda.nvrtc`. An architecture is a compute capability as a number, like 90."""

    def __init__(self, api: Any) -> None:
        self._api = api
        self.version: tuple[int, int] = tuple(api.getVersion())
        self.architectures: tuple[int, ...] = tuple(api.getSupportedArchs())

    def options(self, architecture: int) -> list[str]:
        """A card that this NVRTC does not know gets PTX, which its driver compiles further."""
        known = max(each for each in self.architectures if each <= architecture)
        options = [
            f"-arch={'sm' if known == architecture else 'compute'}_{known}",
            *("--std=c++17", "--fmad=false", "-ftz=true", "--device-as-default-execution-space"),
        ]
        if self.version >= (12, 4):
            options.append("--minimal")  # Skips declarations that no kernel uses.
        if self.version >= (12, 9):
            options.append("--no-cache")  # The driver's cache would start CUDA.
        return options

    def compile(self, source: str, options: Sequence[str]) -> tuple[bytes, str]:
        """The cubin or PTX, and the compiler's log."""
        api, is_ptx = self._api, any(option.startswith("-arch=compute") for option in options)
        with (lock := threading.Lock()):
            with _door:
                _compiling.add(lock)
            program = api.createProgram(source, "kernel.cu", (), ())
            try:
                api.compileProgram(program, options)
                code = api.getPTX(program) if is_ptx else api.getCUBIN(program)
                return code + b"\0", api.getProgramLog(program)  # CuPy strips the last byte.
            except api.NVRTCError as error:
                raise CompileError(f"{error}\n{api.getProgramLog(program)}") from None
            finally:
                api.destroyProgram(program)


def _finish_compiles() -> None:
    """A child would inherit NVRTC's own locks, held by threads that it does not have."""
    _door.acquire()
    for lock in list(_compiling):
        with lock:
            pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_finish_compiles, after_in_parent=_door.release, after_in_child=_door.release
    )
