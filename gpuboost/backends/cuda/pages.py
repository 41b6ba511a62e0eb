"""How pages reach a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.runtime import Runtime


class CudaPageLink:
    """Implements `PageLink`. A page is copied into one buffer while kernels work on the other."""

    def __init__(self, runtime: Runtime, n_bytes: int) -> None:
        self._runtime = runtime
        self._buffers = [runtime.empty(n_bytes, np.uint8) for _ in range(2)]
        self._copied: Any = None
        self._spare_is_free: Any = None

    def allocate(self, n_bytes: int) -> NDArray[np.uint8]:
        return self._runtime.pinned(n_bytes)

    def send(self, page: NDArray[np.uint8]) -> DeviceArray:
        self._buffers.reverse()
        free, self._spare_is_free = self._spare_is_free, self._runtime.record()
        buffer = self._buffers[0][: len(page)]
        self._copied = self._runtime.upload_async(buffer, page, after=free)
        self._runtime.wait(self._copied)
        return buffer

    def finish(self) -> None:
        if self._copied is not None:
            self._copied.synchronize()
