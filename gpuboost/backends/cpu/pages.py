"""How pages reach the CPU."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.queue import WorkQueue


class CpuPageLink:
    """Implements `PageLink`. The CPU works on a page where it was read."""

    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue

    def allocate(self, n_bytes: int) -> NDArray[np.uint8]:
        return np.empty(n_bytes, np.uint8)

    def send(self, page: NDArray[np.uint8]) -> NDArray[np.uint8]:
        self._queue.host_turn()  # The buffer will hold other pages, so its work cannot be replayed.
        return page

    def finish(self) -> None:
        pass
