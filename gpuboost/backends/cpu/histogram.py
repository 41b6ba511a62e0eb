"""The histogram method on the CPU: its arrays, and the launches of each operation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu import partition, search
from gpuboost.backends.cpu.groups import WIDTH, copy_by_row, make_groups, regroup
from gpuboost.backends.cpu.growing import MOST_SPARE_BYTES
from gpuboost.backends.cpu.partition import AHEAD, Lists, PartitionScratch
from gpuboost.backends.cpu.runtime.launch import Launch
from gpuboost.backends.cpu.runtime.threads import WORTH_A_THREAD
from gpuboost.backends.cpu.streaming import MOVE, route_streamed
from gpuboost.backends.cpu.summing import STRIDE
from gpuboost.backends.stages.growing import SPLIT
from gpuboost.backends.stages.histogram import (
    SharedHistograms,
    SharedWork,
    TreeHistograms,
    TreeWork,
)
from gpuboost.backends.stages.quantize import RUN
from gpuboost.layout import NARROW_BINS, Page

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

CELL_NANOSECONDS = 2  # Of a whole tree, for each row and feature.
ROWS_PER_SHARD = 2048  # At least.
SHARDS_PER_THREAD = 8  # At most.
N_LOCKS = 64
MOST_DRAWN = 0.9  # The share of the features up to which a tree repays a copy of its own.

_NO_PAGE = Page(0, 0, np.empty(0, np.uint8), np.empty(0, np.int32))


class CpuHistogram:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def share(self, work: SharedWork) -> SharedHistograms:
        return _Shared(self._backend, work)


def _trees_regroup(work: SharedWork) -> bool:
    """Whether each tree lays out the features that it drew, so that the others cost it nothing."""
    n_features = work.cuts.n_features
    if work.resident is None or work.n_drawn > MOST_DRAWN * n_features:
        return False
    return (work.n_trees * work.n_drawn - n_features) * work.page_rows <= MOST_SPARE_BYTES


class _Shared:
    def __init__(self, backend: CpuBackend, work: SharedWork) -> None:
        self.backend, self.work = backend, work
        n_rows, n_threads, self.n_bins = (
            work.page_rows,
            backend.threads.count,
            work.cuts.offsets[-1],
        )
        self.cost = CELL_NANOSECONDS * (n_rows * work.cuts.n_features + 64 * int(self.n_bins))
        self.threads_per_tree = max(min(n_threads // work.n_trees, self.cost // WORTH_A_THREAD), 1)
        n_shards = max(min(self.threads_per_tree, n_rows // ROWS_PER_SHARD), 1)
        if work.resident is not None:  # Smaller shards need less scratch.
            n_shards *= max(min(n_rows // (n_shards * RUN), SHARDS_PER_THREAD), 1)
        self.n_shards = n_shards
        self.groups = None if _trees_regroup(work) else make_groups(work.cuts, n_rows)

        most_bins = int(np.diff(work.cuts.offsets).max(initial=NARROW_BINS))
        n_cells = max(WIDTH * STRIDE, most_bins)
        self.scratch = search.Scratch(
            n_threads,
            cells=np.zeros((n_threads, n_cells), np.int64),
            held=np.empty((n_threads, RUN), np.int32),
            sums=np.zeros((n_threads, 2 * n_cells), np.int64),
            smaller=np.empty((n_threads, 2 * most_bins), np.int64),
            larger=np.empty((n_threads, 2 * most_bins), np.int64),
            keys=np.empty((n_threads, 3 * most_bins), np.float64),
            codes=np.empty((n_threads, 3 * most_bins), np.int32),
        )
        self.partition_scratch = PartitionScratch(
            n_threads,
            sides=np.zeros((n_threads, most_bins), np.uint8),
            rights=np.empty((n_threads, n_rows // n_shards + 1), np.int64),
        )

    def running_starts(self) -> NDArray[np.int64]:
        offsets = self.work.cuts.offsets.astype(np.int64)
        return np.column_stack([2 * offsets[:-1], offsets[:-1] + offsets[1:]])

    def load(self, page: Page) -> None:
        if self.groups is not None:
            copy_by_row(self.backend, self.groups, page)

    def for_tree(self, work: TreeWork) -> TreeHistograms:
        return _Tree(self, work)


class _Tree:
    """Every step has the same launches, so they are bound once unless pages are streamed."""

    def __init__(self, shared: _Shared, work: TreeWork) -> None:
        self._shared, self._work, self._submit = shared, work, shared.backend.queue.submit
        growth, packed, resident = work.growth, work.gradients.packed, shared.work.resident
        n_shards, cost = shared.n_shards, shared.cost
        self._groups = groups = shared.groups or make_groups(
            shared.work.cuts, shared.work.page_rows, shared.work.n_drawn
        )
        step_width, n_groups = growth.pairs.size, len(groups.starts) - 1
        # Once the rows are listed, their entries hold the packed gradients.
        self.leaves = np.empty_like(packed) if resident is None else packed
        self._lists = lists = Lists(
            np.zeros(shared.work.page_rows + AHEAD + 8 * n_shards, np.int64),
            np.empty(growth.nodes.size * n_shards * 2, np.int64),
            n_shards,
            self.leaves,
        )
        self.summed = np.zeros((shared.work.n_summed, 2 * shared.n_bins), np.int64)
        self.slots = np.empty(work.cache.n_slots * 2 * shared.n_bins, np.int64)
        self._sums = sums = search.Sums(
            slots=self.slots,
            summed=self.summed,
            always_ahead=resident is None or shared.backend.comm.size > 1,
            is_summed_ahead=np.zeros(step_width, np.bool_),
            jobs=np.empty(4 * 2 * step_width * shared.threads_per_tree, np.int64),
            n_tasks=np.zeros(2, np.int64),
            locks=np.zeros(N_LOCKS, np.int64),
            candidates=np.zeros(2 * step_width * n_groups, SPLIT),
            listed=np.empty(2 * step_width * n_groups * growth.list_size, np.int32),
        )
        self._plan = search.plan.bind(
            1, growth, work.cache, lists, sums, groups, shared.threads_per_tree
        )
        self._search = search.search.bind(
            sums.n_tasks[1:],
            work,
            resident or _NO_PAGE,
            lists,
            groups,
            sums,
            shared.scratch,
            cost=cost,
        )
        self._pick = search.pick.bind(1, growth, work.features, sums, n_groups)
        if resident is None:
            self._moves = np.empty((n_shards, growth.nodes.size + 2), MOVE)
            return
        places, scratch = work.features.places, shared.partition_scratch
        self._sum_ahead = self._sum_ahead_on(resident)
        self._list_root = partition.list_root.bind(n_shards, lists, resident, packed, cost=cost)
        self._partition = partition.partition.bind(
            n_shards, lists, resident, growth, places, scratch, cost=cost
        )
        self._mark_leaves = partition.mark_leaves.bind(
            n_shards, lists, resident, growth, work.features, cost=cost
        )

    def _sum_ahead_on(self, page: Page) -> Launch:
        shared, sums = self._shared, self._sums
        return search.sum_ahead.bind(
            sums.n_tasks[:1],
            self._work,
            page,
            self._lists,
            self._groups,
            sums,
            shared.scratch,
            cost=shared.cost,
        )

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        if self._shared.work.resident is not None:
            if is_root and self._shared.groups is None:
                self._submit(regroup.bind(1, self._groups, self._work.features))
                copy_by_row(self._shared.backend, self._groups, page)
            self._submit(self._list_root if is_root else self._partition)
            return
        work, lists = self._work, self._lists
        launch = route_streamed.bind(
            lists.n_shards,
            lists,
            page,
            work.growth,
            work.features,
            work.gradients.packed,
            listing,
            self._moves,
            cost=self._shared.cost,
        )
        self._submit(launch)

    def accumulate(self, number: int, page: Page) -> None:
        is_resident = self._shared.work.resident is not None
        self._submit(self._plan)
        self._submit(self._sum_ahead if is_resident else self._sum_ahead_on(page))

    def search(self, most_pairs: int) -> None:
        self._submit(self._search)
        self._submit(self._pick)

    def finish(self) -> None:
        if self._shared.work.resident is not None:
            self._submit(self._mark_leaves)
