"""How pages reach the CPU."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


class CpuPageLink:
    """Implements `PageLink`. The CPU works on a page where it was read."""

    def allocate(self, n_bytes: int) -> NDArray[np.uint8]:
        return np.empty(n_bytes, np.uint8)

    def send(self, page: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return page

    def finish(self) -> None:
        pass
