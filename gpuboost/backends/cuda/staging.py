"""Large uploads, through a few page-locked buffers.

The card reads only page-locked memory. Given any other, the driver copies it there itself, on one
thread, and may first wait for the stream. Here several threads fill the next buffers while the card
reads the earlier ones, and the host waits only if it has filled them all.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.compiler import count_threads

MOST_DIRECT_BYTES = 2**16  # The driver takes so few along with the command, and does not wait.
BUFFER_BYTES = 2**22
MOST_BUFFERS = 8
MOST_THREADS = 4  # Together they copy about as fast as PCIe 4 carries.

Bytes = NDArray[np.uint8]


class Staging:
    """The buffers of one stream, made as they are needed."""

    def __init__(self) -> None:
        self._sent: deque[tuple[Bytes, Any]] = deque()  # Each with the event behind its copy

    def upload(
        self, host: NDArray[Any], pin: Callable[[int], Bytes], send: Callable[[int, Bytes], Any]
    ) -> None:
        """`send(offset, bytes)` queues a copy of the next bytes, in C order, and gives an event."""
        chunks, offset = list(_chunks(host)), 0
        n_threads = min(count_threads(), MOST_THREADS, len(chunks))
        filling: deque[tuple[Bytes, int, Callable[[], object]]] = deque()
        with ThreadPoolExecutor(n_threads) as pool:
            for number, chunk in enumerate(chunks, 1):
                buffer = self._take(pin, len(filling))
                place = buffer[: chunk.nbytes].view(chunk.dtype).reshape(chunk.shape)
                finish: Callable[[], object] = functools.partial(np.copyto, place, chunk)
                if n_threads > 1:
                    try:
                        finish = pool.submit(finish).result
                    except RuntimeError:  # No more threads can start.
                        pool.shutdown()  # It has queued the copy, which must not come late.
                filling.append((buffer, chunk.nbytes, finish))
                while len(filling) >= (n_threads if number < len(chunks) else 1):
                    buffer, n_bytes, finish = filling.popleft()
                    finish()
                    self._sent.append((buffer, send(offset, buffer[:n_bytes])))
                    offset += n_bytes

    def _take(self, pin: Callable[[int], Bytes], n_taken: int) -> Bytes:
        if self._sent and self._sent[0][1].done:
            return self._sent.popleft()[0]
        if len(self._sent) + n_taken >= MOST_BUFFERS:
            self._sent[0][1].synchronize()
            return self._sent.popleft()[0]
        try:
            return pin(BUFFER_BYTES)
        except MemoryError:  # The system limits locked memory. Any other is only slower.
            return np.empty(BUFFER_BYTES, np.uint8)


def _chunks(host: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Views that each fit a buffer, in C order."""
    if host.flags.c_contiguous:
        host = host.reshape(-1).view(np.uint8)
    if step := BUFFER_BYTES // host[0].nbytes:
        yield from (host[start : start + step] for start in range(0, len(host), step))
    else:
        for row in host:
            yield from _chunks(row)
