"""The CPU and CUDA back ends, and the choice between them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from gpuboost.backends.device import Alone, Communicator
from gpuboost.backends.protocol import Backend
from gpuboost.config import get_config

_MakeBackend = Callable[[int, Communicator], Backend]
_cpu_substitute: ContextVar[_MakeBackend | None] = ContextVar("cpu_substitute", default=None)


def select_backend(
    device: str = "auto", nthread: int = 0, comm: Communicator | None = None
) -> Backend:
    """The back end for `auto`, `cpu`, `cuda` or `cuda:N`.

    `nthread` 0 is what `set_config` says, which at first is every core.
    """
    comm = Alone() if comm is None else comm
    if device != "cpu":
        from gpuboost.backends.cuda import devices

        named = re.fullmatch(r"auto|cuda(?::(\d+))?", device)
        if named is None:
            raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}")
        number = int(named[1]) if named[1] else None
        if (reason := devices.why_unusable(number)) is None:
            from gpuboost.backends.cuda.backend import CudaBackend

            return CudaBackend(devices.choose_device() if number is None else number, comm)
        if device != "auto":
            raise RuntimeError(f"device={device!r} was asked for, but {reason}")
    from gpuboost.backends.cpu.backend import CpuBackend

    return (_cpu_substitute.get() or CpuBackend)(nthread or get_config()["nthread"], comm)


@contextlib.contextmanager
def substitute_cpu(make: _MakeBackend) -> Iterator[None]:
    """Within the block and on this thread, the CPU's back end is `make(nthread, comm)`."""
    token = _cpu_substitute.set(make)
    try:
        yield
    finally:
        _cpu_substitute.reset(token)
