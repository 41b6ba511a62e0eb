"""Bins in pages, and how pages that are kept elsewhere reach a back end in time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import empty_page
from gpuboost.data import transfer
from gpuboost.layout import Array, Cuts, DenseValues, Page

Bytes: TypeAlias = NDArray[np.uint8]


class Bins(ABC):
    """The bins of this process's rows, in pages of at most `page_rows` rows."""

    cuts: Cuts
    n_rows: int
    page_rows: int
    resident: bool  # Whether there is one page, which stays on the back end.

    @abstractmethod
    def pages(self) -> Iterator[Page]:
        """The pages in order. Unless resident, one is valid only until the next is asked for."""


class ResidentBins(Bins):
    resident = True

    def __init__(self, cuts: Cuts, page: Page) -> None:
        self.cuts, self._page = cuts, page
        self.n_rows = self.page_rows = page.n_rows

    def pages(self) -> Iterator[Page]:
        return iter([self._page])


class Store(Protocol):
    """Pages as bytes. Page i lies in lane `i % n_lanes`, and lanes can be read at the same time."""

    n_lanes: int

    def load(self, index: int, buffer: Bytes) -> None:
        """Fill a buffer of exactly the page's size."""


class HostStore:
    n_lanes = 1

    def __init__(self, pages: Iterable[Bytes]) -> None:
        self._pages = [page.copy() for page in pages]

    def load(self, index: int, buffer: Bytes) -> None:
        np.copyto(buffer, self._pages[index])


def row_bytes(cuts: Cuts) -> int:
    return 4 * len(cuts.wide) + len(cuts.narrow)


def page_in(buffer: Array, cuts: Cuts, first_row: int, n_rows: int) -> Page:
    """The page that starts a buffer of bytes. Wide columns come first, for their alignment."""
    middle = 4 * len(cuts.wide) * n_rows
    wide = buffer[:middle].view(np.int32).reshape(len(cuts.wide), n_rows)
    narrow = buffer[middle : row_bytes(cuts) * n_rows].reshape(len(cuts.narrow), n_rows)
    return Page(first_row, n_rows, narrow, wide)


def bin_page(backend: Backend, values: DenseValues, cuts: Cuts) -> Page:
    """The bins of features that are on the back end."""
    page = empty_page(backend, cuts, values.n_rows)
    backend.binning.assign(values, cuts, page)
    return page


def fill_pages(
    backend: Backend, batches: Iterable[DenseValues], cuts: Cuts, n_rows: int, page_rows: int
) -> Iterator[Bytes]:
    """Bin host batches of `n_rows` rows in all. Each page is valid until the next is asked for."""
    buffer, first_row, filled = np.empty(row_bytes(cuts) * page_rows, np.uint8), 0, 0
    run_rows = transfer.working_bytes(backend, transfer.BATCH_BYTES) // (8 * cuts.n_features) + 1
    for batch in batches:
        start = 0
        while start < batch.n_rows:
            page = page_in(buffer, cuts, first_row, min(page_rows, n_rows - first_row))
            count = min(batch.n_rows - start, page.n_rows - filled, run_rows)
            values: Any = transfer.upload(backend, transfer.take_rows(batch, start, start + count))
            part = bin_page(backend, values, cuts)
            page.narrow[:, filled : filled + count] = backend.download(part.narrow)
            page.wide[:, filled : filled + count] = backend.download(part.wide)
            start, filled = start + count, filled + count
            if filled == page.n_rows:
                yield buffer[: row_bytes(cuts) * filled]
                first_row, filled = first_row + filled, 0


def ring_size(backend: Backend, n_lanes: int) -> int:
    """Buffers for the page in use and for each lane's next. A GPU's lanes each have one to spare.

    On the CPU those would push the page in use out of the cache.
    """
    return 1 + n_lanes * (1 if backend.shares_host_memory else 2)


class _Ring:
    """Host buffers that threads fill ahead of their use, with some pages in a repeating order."""

    def __init__(
        self, store: Store, sizes: dict[int, int], buffers: list[Bytes], read_ahead: bool
    ) -> None:
        self._store, self._sizes, self._order, self._free = store, sizes, list(sizes), buffers
        self._next = 0
        self._queue: deque[tuple[int, Bytes, Future[None]]] = deque()
        lanes = range(store.n_lanes if read_ahead else 0)
        self._readers = [ThreadPoolExecutor(1, "gpuboost-pages") for _ in lanes]

    def take(self, index: int) -> Bytes:
        """A buffer that starts with this page, to be given back before the next is taken."""
        if not self._readers:
            self._store.load(index, self._free[-1][: self._sizes[index]])
            return self._free.pop()
        if not self._queue or self._queue[0][0] != index:  # A first pass, or one cut short.
            while self._queue:
                _, buffer, loading = self._queue.pop()
                loading.exception()
                self._free.append(buffer)
            self._next = self._order.index(index)
            self._read_ahead()
        self._queue[0][2].result()
        return self._queue.popleft()[1]

    def give_back(self, buffer: Bytes) -> None:
        self._free.append(buffer)
        self._read_ahead()

    def _read_ahead(self) -> None:
        while self._free and self._readers:
            index, buffer = self._order[self._next], self._free.pop()
            reader = self._readers[index % len(self._readers)]
            loading = reader.submit(self._store.load, index, buffer[: self._sizes[index]])
            self._queue.append((index, buffer, loading))
            self._next = (self._next + 1) % len(self._order)


class StreamedBins(Bins):
    """Pages from a store, through `n_buffers` host buffers. Spare buffers keep a page for good."""

    resident = False

    def __init__(
        self,
        backend: Backend,
        cuts: Cuts,
        n_rows: int,
        page_rows: int,
        store: Store,
        n_buffers: int,
        read_ahead: bool = True,
    ) -> None:
        self.cuts, self.n_rows, self.page_rows, self._store = cuts, n_rows, page_rows, store
        firsts, width = range(0, n_rows, page_rows), row_bytes(cuts)
        self._sizes = [min(page_rows, n_rows - first) * width for first in firsts]
        self._link = backend.page_link(page_rows * width)
        n_pages = len(firsts)
        n_ring = 0 if n_pages <= n_buffers else min(ring_size(backend, store.n_lanes), n_buffers)
        n_kept = min(n_buffers - n_ring, n_pages)
        self._kept: dict[int, Bytes | None] = {k * n_pages // n_kept: None for k in range(n_kept)}
        streamed = {k: size for k, size in enumerate(self._sizes) if k not in self._kept}
        buffers = [self._link.allocate(page_rows * width) for _ in range(n_ring)]
        self._ring = _Ring(store, streamed, buffers, read_ahead)
        self._lent: Bytes | None = None

    def pages(self) -> Iterator[Page]:
        for index, size in enumerate(self._sizes):
            buffer = self._link.send(self._fetch(index)[:size])
            first_row = index * self.page_rows
            yield page_in(buffer, self.cuts, first_row, size // row_bytes(self.cuts))

    def _fetch(self, index: int) -> Bytes:
        if self._lent is not None:
            self._link.finish()
            self._ring.give_back(self._lent)
            self._lent = None
        if index not in self._kept:
            self._lent = self._ring.take(index)
            return self._lent
        buffer = self._kept[index]
        if buffer is None:
            buffer = self._link.allocate(self._sizes[index])
            self._store.load(index, buffer)
            self._kept[index] = buffer
        return buffer
