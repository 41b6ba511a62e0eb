"""The histogram method on the CPU: its arrays, and the launches of each operation."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu import partition, search
from gpuboost.backends.cpu.groups import WIDTH, copy_by_row, make_groups, regroup
from gpuboost.backends.cpu.growing import MOST_SPARE_BYTES
from gpuboost.backends.cpu.partition import AHEAD, Lists, PartitionScratch
from gpuboost.backends.cpu.runtime.launch import Launch
from gpuboost.backends.cpu.runtime.threads import WORTH_A_THREAD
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
_NO_LISTS = Lists(np.empty(0, np.int64), np.empty(0, np.int64), 0, np.empty(0, np.int32))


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
        else:  # Every page keeps two words for each node and shard. They must not outgrow its rows.
            n_shards = max(min(n_shards, n_rows // (2 * work.n_nodes)), 1)
        self.n_shards = n_shards
        # Workers add up their sums in the order of the groups, so all must have the same.
        trees_regroup = all(backend.comm.allgather(_trees_regroup(work)))
        self.groups = None if trees_regroup else make_groups(work.cuts, n_rows)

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


class _PageRows(NamedTuple):
    """A page's lists, which stay in memory when its bins do not, and the launches on them alone."""

    lists: Lists
    list_root: Launch
    plan: Launch
    mark_leaves: Launch


class _Tree:
    """Every step has the same launches, so only those that read a streamed page are bound anew."""

    def __init__(self, shared: _Shared, work: TreeWork) -> None:
        self._shared, self._work, self._submit = shared, work, shared.backend.queue.submit
        growth, packed, resident = work.growth, work.gradients.packed, shared.work.resident
        self._groups = groups = shared.groups or make_groups(
            shared.work.cuts, shared.work.page_rows, shared.work.n_drawn
        )
        step_width, n_groups = growth.pairs.size, len(groups.starts) - 1
        # Once the rows are listed, their entries hold the packed gradients.
        self.leaves = packed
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
        self._pages = [] if resident is None else [self._rows_of(resident)]
        lists = self._pages[0].lists if self._pages else _NO_LISTS
        self._search = search.search.bind(
            sums.n_tasks[1:],
            work,
            resident or _NO_PAGE,
            lists,
            groups,
            sums,
            shared.scratch,
            cost=shared.cost,
        )
        self._pick = search.pick.bind(1, growth, work.features, sums, n_groups)
        self._partition = resident and self._partition_on(resident, lists)
        self._sum_ahead = resident and self._sum_ahead_on(resident, lists)

    def _rows_of(self, page: Page) -> _PageRows:
        shared, work, growth = self._shared, self._work, self._work.growth
        n_shards, cost = shared.n_shards, shared.cost
        packed = self.leaves[page.first_row : page.first_row + page.n_rows]
        entries = np.zeros(page.n_rows + AHEAD, np.int64)
        lists = Lists(
            entries, np.empty(growth.nodes.size * n_shards * 2, np.int64), n_shards, packed
        )
        list_root = partition.list_root if shared.work.resident else partition.list_every_row
        return _PageRows(
            lists,
            list_root.bind(n_shards, lists, page, packed, cost=cost),
            search.plan.bind(
                1, growth, work.cache, lists, self._sums, self._groups, shared.threads_per_tree
            ),
            partition.mark_leaves.bind(n_shards, lists, page, growth, work.features, cost=cost),
        )

    def _partition_on(self, page: Page, lists: Lists) -> Launch:
        shared, work = self._shared, self._work
        arguments = lists, page, work.growth, work.features.places, shared.partition_scratch
        return partition.partition.bind(lists.n_shards, *arguments, cost=shared.cost)

    def _sum_ahead_on(self, page: Page, lists: Lists) -> Launch:
        shared, sums = self._shared, self._sums
        return search.sum_ahead.bind(
            sums.n_tasks[:1],
            self._work,
            page,
            lists,
            self._groups,
            sums,
            shared.scratch,
            cost=shared.cost,
        )

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        if number == len(self._pages):
            self._pages.append(
                self._rows_of(page._replace(narrow=_NO_PAGE.narrow, wide=_NO_PAGE.wide))
            )
        rows = self._pages[number]
        if not is_root:
            self._submit(self._partition or self._partition_on(page, rows.lists))
            return
        if self._shared.groups is None:
            self._submit(regroup.bind(1, self._groups, self._work.features))
            copy_by_row(self._shared.backend, self._groups, page)
        self._submit(rows.list_root)

    def accumulate(self, number: int, page: Page) -> None:
        rows = self._pages[number]
        self._submit(rows.plan)
        self._submit(self._sum_ahead or self._sum_ahead_on(page, rows.lists))

    def search(self, most_pairs: int) -> None:
        self._submit(self._search)
        self._submit(self._pick)

    def finish(self) -> None:
        for rows in self._pages:
            self._submit(rows.mark_leaves)
