"""Sums across GPUs through NCCL, queued on a runtime's stream like any kernel.

When a peer dies, only an abort frees the others. NCCL's guide to fault tolerance allows one on two
conditions: the communicator is non-blocking, and no other thread is inside a call on it. CuPy's
wrapper makes only blocking communicators, so the library is called directly.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.runtime import Runtime

# From nccl.h.
_SUCCESS, _IN_PROGRESS = 0, 7
_INT64, _SUM = 4, 0
_CONFIG_MAGIC, _CONFIG_VERSION = 0xCAFEBEEF, 21400

_QUICK_POLLS, _POLL_SECONDS = 1000, 0.001  # A sum is queued at once; joining takes seconds.


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class _Config(ctypes.Structure):
    """ncclConfig_t as of NCCL 2.14. Later versions give their further fields the defaults."""

    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int))


_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "ncclGetErrorString": (c_int,),
    "ncclGetUniqueId": (POINTER(_UniqueId),),
    "ncclCommInitRankConfig": (POINTER(c_void_p), c_int, _UniqueId, c_int, POINTER(_Config)),
    "ncclCommGetAsyncError": (c_void_p, POINTER(c_int)),
    "ncclAllReduce": (c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p),
    "ncclCommAbort": (c_void_p,),
}


def _library() -> Any:
    return _load(importlib.import_module("cuda.pathfinder"))


@functools.cache
def _load(pathfinder: Any) -> Any:
    library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nccl").abs_path)
    for name, parameters in _PARAMETERS.items():
        getattr(library, name).argtypes = parameters
    library.ncclGetErrorString.restype = c_char_p
    return library


def _describe(status: int) -> str:
    return f"NCCL failed: {_library().ncclGetErrorString(status).decode()}"


def why_unusable() -> str | None:
    try:
        _library()
    except (RuntimeError, OSError, AttributeError):  # Not found, not loadable, or too old.
        return "NCCL is missing; install gpuboost's nccl12 or nccl13 extra, to match its CUDA extra"
    return None


def new_id() -> bytes:
    """The token by which the ranks find each other. One of them makes it."""
    token = _UniqueId()
    if status := _library().ncclGetUniqueId(byref(token)):
        raise RuntimeError(_describe(status))
    return bytes(token)


class Clique:
    """One GPU's place among several. One thread joins and sums; any may call `fault` or `close`.

    Joining and summing raise ConnectionError if NCCL fails or the clique is closed.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._nccl = runtime, _library()
        self._raw = c_void_p()
        self._lock = threading.Lock()  # Held for each call into NCCL. Only an abort blocks.
        self._is_closed = False

    def join(self, token: bytes, rank: int, size: int) -> None:
        """Wait until all `size` ranks have joined with this token."""
        config = _Config(ctypes.sizeof(_Config), _CONFIG_MAGIC, _CONFIG_VERSION, blocking=0)
        arguments = byref(self._raw), size, _UniqueId.from_buffer_copy(token), rank, byref(config)
        self._complete(lambda: self._nccl.ncclCommInitRankConfig(*arguments))

    def allreduce(self, array: DeviceArray) -> None:
        """Queue replacing an int64 array with its sum over the GPUs."""
        runtime = self._runtime
        runtime._refuse_in_capture("summing across GPUs")
        runtime._use(array)
        arguments = array.ptr, array.ptr, array.size, _INT64, _SUM, self._raw, runtime._stream.ptr
        self._complete(lambda: self._nccl.ncclAllReduce(*arguments))

    def fault(self) -> str | None:
        """A failure, as of the network, that would keep a queued sum from ever finishing."""
        if not self._lock.acquire(blocking=False):  # Its holder is polling, or closing.
            return None
        try:
            status = self._status() if self._raw else _SUCCESS
        finally:
            self._lock.release()
        return None if status in (_SUCCESS, _IN_PROGRESS) else _describe(status)

    def close(self) -> None:
        """Give up joining and any unfinished sums, which frees a thread that waits for them."""
        self._is_closed = True
        with self._lock, self._runtime._on_card():
            if self._raw:
                self._nccl.ncclCommAbort(self._raw)
                self._raw.value = None

    def _complete(self, call: Callable[[], int]) -> None:
        """Make a call, and poll until NCCL has done its part on the host.

        Until then a sum may not be on the stream yet, and later kernels would overtake it.
        """
        with self._runtime._on_card():
            status, polls = self._unless_closed(call), 0
            while status == _IN_PROGRESS:
                polls += 1
                time.sleep(0 if polls < _QUICK_POLLS else _POLL_SECONDS)
                status = self._unless_closed(self._status)
        if status != _SUCCESS:
            raise ConnectionError(_describe(status))

    def _unless_closed(self, call: Callable[[], int]) -> int:
        with self._lock:
            if self._is_closed:
                raise ConnectionError("the GPUs' communicator has been closed")
            return call()

    def _status(self) -> int:
        status = c_int()
        return self._nccl.ncclCommGetAsyncError(self._raw, byref(status)) or status.value
