"""Sums across GPUs through NCCL, queued on a runtime's stream like any kernel."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.runtime import Runtime


def _library() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # CuPy warns of a missing NCCL; `why_unusable` reports it.
        return importlib.import_module("cupy.cuda.nccl")


def why_unusable() -> str | None:
    if _library().available:
        return None
    return "NCCL is missing; install gpuboost's nccl12 or nccl13 extra, to match its CUDA extra"


def new_id() -> bytes:
    """The token by which the ranks find each other. One of them makes it."""
    return _library().get_unique_id()


class Clique:
    """This GPU's place among `size` of them. Making one waits for all the others."""

    def __init__(self, runtime: Runtime, token: bytes, rank: int, size: int) -> None:
        self._runtime, self._nccl = runtime, _library()
        with runtime._current():
            self._raw = self._nccl.NcclCommunicator(size, token, rank)

    def allreduce(self, array: DeviceArray) -> None:
        """Queue replacing an int64 array with its sum over the GPUs."""
        runtime, nccl = self._runtime, self._nccl
        runtime._refuse_in_capture("summing across GPUs")
        runtime._use(array)
        with runtime._current():
            self._raw.allReduce(
                array.ptr,
                array.ptr,
                array.size,
                nccl.NCCL_INT64,
                nccl.NCCL_SUM,
                runtime._stream.ptr,
            )

    def close(self) -> None:
        """Give up unfinished sums, which frees a thread that waits for them. Any thread may."""
        self._raw.abort()
