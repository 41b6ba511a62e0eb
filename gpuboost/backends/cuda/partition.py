"""Moving a tree's rows to their nodes on a GPU, and listing those whose histograms are summed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.stages.histogram import TreeWork
from gpuboost.layout import Array, Page

THREADS = 256
ROWS_PER_THREAD = 8
ROUTING_BLOCKS = 4  # To a multiprocessor
NEWEST_NODES = 4096  # Those whose splits routing finds through shared memory.
FORK_BYTES = 12


class Lists(NamedTuple):
    """See lists.cuh."""

    entries: Array  # int32 (page_rows, 2)
    outliers: Array  # int32 (page_rows,)
    cursors: Array  # int32 (2 * step_width + 1,)
    has_outliers: Array  # int32 (2 * step_width,): for each child
    regions: Array  # int32 (capacity, 2): each node's start and stop in one page's entries
    nodes: Array  # uint8 (n_planes, n_rows): each row's
    n_rows: int  # In all the pages.
    n_reached: Array  # int32 (1,): the tree's nodes when the rows were last routed


class Router:
    """The launches of partition.cu, for one tree. `resident` is the only page, if there is one."""

    def __init__(
        self,
        runtime: Runtime,
        kernels: Mapping[str, Callable[..., None]],
        work: TreeWork,
        page_rows: int,
        n_blocks: int,
        resident: Page | None,
    ) -> None:
        self._runtime, self._kernels, self._work = runtime, kernels, work
        self._n_blocks, self._resident = n_blocks, resident
        capacity, step_width = work.growth.nodes.size, work.growth.pairs.size
        n_rows, n_planes = work.gradients.n_rows, -(-(capacity - 1).bit_length() // 8)
        outliers = runtime.empty(max(page_rows, n_rows), np.int32)
        self.leaves = outliers[:n_rows]  # They are written after the last list has been read.
        self._regions = [runtime.empty((capacity, 2), np.int32)]  # For each page.
        self.lists = Lists(
            runtime.empty((page_rows, 2), np.int32),
            outliers,
            runtime.zeros(2 * step_width + 1, np.int32),
            runtime.zeros(2 * step_width, np.int32),
            self._regions[0],
            runtime.empty((n_planes, n_rows), np.uint8),
            n_rows,
            runtime.zeros(1, np.int32),
        )

    def page_lists(self, number: int) -> Lists:
        if number == len(self._regions):
            self._regions.append(self._runtime.empty(self._regions[0].shape, np.int32))
        return self.lists._replace(regions=self._regions[number])

    def route(self, number: int, page: Page, listing: bool) -> None:
        if not listing and self._resident is not None:
            return  # It is the last step, which `reach_leaves` takes.
        if listing and number > 0:  # The search empties the lists of the last page only.
            self._runtime.clear(self.lists.cursors)
        arguments = self.page_lists(number), self._work.gradients.packed, listing
        self._over_tiles("route_rows", page, *arguments)

    def reach_leaves(self, margins: Array | None) -> None:
        page = self._resident or Page(0, self.leaves.size, 0, 0)
        self._over_tiles("reach_leaves", page, self.lists, self.leaves, margins)

    def _over_tiles(self, kernel: str, page: Page, *arguments: Any) -> None:
        growth, n_tiles = self._work.growth, -(-page.n_rows // (THREADS * ROWS_PER_THREAD))
        # As `Step` in partition.cu lays them out.
        n_bytes = (FORK_BYTES + 8) * growth.pairs.size + 4
        n_bytes += 2 * min(growth.nodes.size, NEWEST_NODES)
        arguments = growth, self._work.features, page, *arguments
        self._kernels[kernel](min(n_tiles, self._n_blocks), THREADS, *arguments, shared=n_bytes)
