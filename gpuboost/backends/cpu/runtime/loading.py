"""Finds a loop's machine code: built into the package, or in the user's cache, or by compiling.

Neither LLVM nor Numba's import survives being cut short. So all of this happens on a thread that
signals do not reach, and a fork or the end of the process waits for the loop in hand.
"""

from __future__ import annotations

import atexit
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite

from gpuboost.backends.code_cache import ADVICE, key_of, users_cache
from gpuboost.backends.cpu.runtime.fingerprint import fingerprint, name_of
from gpuboost.backends.cpu.runtime.marks import Compiled
from gpuboost.interrupts import free_import_lock
from gpuboost.lazy import cached_property

if TYPE_CHECKING:
    from gpuboost.backends.cpu.runtime.built import Built
    from gpuboost.backends.cpu.runtime.machine_code import Target

_log = logging.getLogger("gpuboost")
_busy = threading.RLock()


class Request:
    """`entry(task, words)` for some types of task and of arguments, as `kind_of` gives them."""

    def __init__(self, entry: Compiled, task: Any, arguments: Any) -> None:
        self._entry, self._kinds = entry, (task, arguments)
        self.name = name_of((entry, arguments))

    def code_for(self, target: Target, is_awaited: bool = False) -> bytes:
        """From the user's cache, or else compiled and kept there.

        If a user's work `is_awaited`, a compile is announced, and failing to keep it is no error.
        """
        from gpuboost.backends.cpu.runtime import machine_code

        cache = users_cache("cpu")
        key = key_of(self.name, fingerprint(self._entry.function), _compilers_version(), target)
        if (code := cache.read(key)) is None:
            if is_awaited:
                _announce()
            code = machine_code.compile_ir(self._ir, target)
            if failure := cache.write(key, code):
                message = f"the compiled code cannot be kept for next time: {failure}. {ADVICE}"
                if not is_awaited:
                    raise RuntimeError(message)
                _say_once(message)
        return code

    @cached_property
    def _ir(self) -> Any:
        from gpuboost.backends.cpu.runtime import compiler

        return compiler.to_ir(self._entry, *self._kinds)


@functools.cache
def _compilers_version() -> tuple[Any, ...]:
    from gpuboost.backends.cpu.runtime import built, machine_code

    here = Path(__file__).parent
    files = [here / f"{name}.py" for name in ("compiler", "intrinsics", "lowering", "machine_code")]
    files += [here / "primitives.py", built.PACKAGE / "portable" / "syntax.py"]
    versions = sys.version_info[:2], llvmlite.__version__, machine_code.platform()
    return built.hash_of_source(files), *versions


@functools.cache
def chosen() -> tuple[Built | None, str]:
    """The built code that this process uses, if any, and why."""
    from gpuboost.backends.cpu.runtime import built

    return built.choose()


def find_code(request: Request, is_awaited: bool = True) -> bytes:
    from gpuboost.backends.cpu.runtime import machine_code

    built = chosen()[0]
    if built and (code := built.read(request.name)):
        return code
    return request.code_for(machine_code.this_processor(), is_awaited)


code_source: Callable[[Request], bytes] = find_code  # `precompile` puts its own here.


def _announce() -> None:
    built, reason = chosen()
    if built:
        _say_once(
            "compiling CPU code that the install lacks. That is normal for a loss of your own. "
            "Otherwise a built file may be damaged, and installing again will mend it"
        )
    else:
        _say_once(
            f"compiling CPU code, because {reason}. There will be a pause at the first use of each "
            "feature; `gpuboost compile` does them all at once"
        )


@functools.cache
def _say_once(message: str) -> None:
    _log.warning("gpuboost: %s", message)


def address_of(request: Request) -> int:
    """Load the code. Ctrl-C ends the wait for it, and leaves the work to finish."""
    outcome: list[Any] = []
    running = threading.Lock()

    def load() -> None:
        try:
            with _busy:
                from gpuboost.backends.cpu.runtime import machine_code

                outcome.append(machine_code.load(code_source(request)))
        except BaseException as error:
            outcome.append(error)
        running.release()

    running.acquire()
    free_import_lock()
    threading.Thread(target=load, name="gpuboost-compiler", daemon=True).start()
    while not running.acquire(timeout=0.05):  # An endless wait can miss a signal as it begins.
        pass
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    return outcome[0]


@atexit.register
def _wait() -> None:
    with _busy:
        pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release
    )
