"""The histogram method on the CPU. Operations are queued, and run in one compiled call."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cpu import phases
from gpuboost.backends.cpu.groups import WIDTH, copy_by_row, make_groups
from gpuboost.backends.cpu.partition import AHEAD, Lists
from gpuboost.backends.cpu.runtime import team
from gpuboost.backends.cpu.runtime.jit import flatten
from gpuboost.backends.cpu.streaming import MOVE, route_streamed
from gpuboost.backends.cpu.summing import STRIDE
from gpuboost.backends.stages.growing import SPLIT, HistogramWork
from gpuboost.backends.stages.quantize import RUN
from gpuboost.layout import NARROW_BINS, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

CELLS_PER_THREAD = 50_000  # Rows times features that repay waking a thread for each tree.
ROWS_PER_SHARD = 2048  # At least.
SHARDS_PER_THREAD = 8  # At most.


class CpuHistograms:
    def __init__(self, backend: CpuBackend, work: HistogramWork) -> None:
        self._threads, self._work = backend.threads, work
        growth, n_rows, n_bins = work.growth, work.page_rows, int(work.cuts.offsets[-1])
        cells = n_rows * work.cuts.n_features + 64 * n_bins
        self._n_threads = max(min(backend.threads.count, cells // CELLS_PER_THREAD), 1)
        n_shards = max(min(self._n_threads, n_rows // ROWS_PER_SHARD), 1)
        if work.resident is not None:  # Smaller shards need less scratch.
            n_shards *= max(min(n_rows // (n_shards * RUN), SHARDS_PER_THREAD), 1)
        self._groups = groups = make_groups(work)
        self._page = Page(0, 0, np.empty(0, np.uint8), np.empty(0, np.int32))
        if work.resident is not None:
            self._page = flatten(work.resident)
            self._copy_by_row(self._page)
        # Once the rows are listed, their entries hold the packed gradients.
        packed = work.gradients.packed
        self.leaves = np.empty_like(packed) if work.resident is None else packed
        self._lists = Lists(
            np.zeros(n_rows + AHEAD + 8 * n_shards, np.int64),
            np.empty(growth.nodes.size * n_shards * 2, np.int64),
            n_shards,
            self.leaves,
        )
        batch, n_groups = growth.pairs.size, len(groups.starts) - 1
        self.staged = np.zeros((work.n_staged, 2 * n_bins), np.int64)
        self._sums = phases.Sums(
            np.empty(work.n_slots * 2 * n_bins, np.int64),
            self.staged.reshape(-1),
            work.resident is None or backend.comm.size > 1,
            np.zeros(batch, np.bool_),
            np.empty(4 * 2 * batch * self._n_threads, np.int64),
            np.zeros(2 * batch * n_groups, SPLIT),
            np.empty(2 * batch * n_groups * growth.list_size, np.int32),
        )
        most_bins = int(np.diff(work.cuts.offsets).max(initial=NARROW_BINS))
        self._scratch = [
            _scratch(most_bins, n_rows // n_shards + 1) for _ in range(self._n_threads)
        ]
        self._signals = team.new_signals()
        self._queue: list[int] = []

    def choose(self) -> None:
        self._queue.append(phases.CHOOSE)

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        work, lists = self._work, self._lists
        if work.resident is not None:
            self._queue.append(phases.LIST_ROOT if is_root else phases.PARTITION)
            return
        self.flush()
        shared = lists, flatten(page), work.growth, work.features, work.gradients.packed
        moves = np.empty((lists.n_shards, work.growth.nodes.size + 2), MOVE)
        self._threads.run(lambda i: route_streamed(*shared, listing, moves[i], i), lists.n_shards)

    def accumulate(self, number: int, page: Page) -> None:
        self._queue.append(phases.STAGE)
        if self._work.resident is None:
            page = flatten(page)
            self._copy_by_row(page)
            self._run(page)

    def search(self, most_pairs: int) -> None:
        self._queue += (phases.SEARCH, phases.PICK)

    def finish(self) -> None:
        if self._work.resident is not None:
            self._queue.append(phases.MARK)

    def flush(self) -> None:
        if self._queue:
            self._run(self._page)

    def _copy_by_row(self, page: Page) -> None:
        cost = 2 * self._groups.n_by_row
        self._threads.split(copy_by_row, page.n_rows, self._groups, page, cost=cost)

    def _run(self, page: Page) -> None:
        queue, self._queue = np.array(self._queue, np.int64), []
        work, signals, n_threads = self._work, self._signals, self._n_threads
        shared = page, work.growth, work.gradients, work.features, self._lists, self._groups

        def serve(thread: int) -> None:
            mine = queue[: 0 if thread else None], n_threads, signals, self._scratch[thread]
            try:
                phases.run_phases(*mine, *shared, self._sums)
            finally:  # Also if the leader never got started.
                if thread == 0:
                    signals[team.POST] = team.DISMISSAL

        signals[team.POST] = 0
        self._threads.run(serve, n_threads)


def _scratch(most_bins: int, shard_rows: int) -> phases.Scratch:
    n_cells = max(WIDTH * STRIDE, most_bins)
    return phases.Scratch(
        cells=np.zeros(n_cells, np.int64),
        held=np.empty(RUN, np.int32),
        built=np.zeros(2 * n_cells, np.int64),
        other=np.zeros(2 * n_cells, np.int64),
        keys=np.empty(2 * most_bins, np.float64),
        codes=np.empty(2 * most_bins, np.int32),
        sides=np.zeros(most_bins, np.uint8),
        rights=np.empty(shard_rows, np.int64),
    )
