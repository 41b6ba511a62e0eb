"""Finding splits from histograms of binned features: in memory, from disk or across workers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gpuboost.backends.queue import Replay
from gpuboost.backends.stages.growing import MOST_PAIRS
from gpuboost.backends.stages.histogram import Cache, LateLeaves, SharedWork, TreeWork, assign_slots
from gpuboost.data.binning.bins import Bins
from gpuboost.layout import Array, Page
from gpuboost.tree.batch import Batch
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Visit
from gpuboost.tree.finders.features import describe_features
from gpuboost.tree.finders.symmetric import LevelSearch
from gpuboost.tree.state import GrowingTree

# The budget is for a tree's histograms of one step, and again for its cache. It changes no result.
# The CPU has the least, and a GPU a share of its free memory, between the least and the most.
LEAST_HISTOGRAM_BYTES, HISTOGRAM_BYTES = 2**29, 2**33
SHARE_OF_FREE_MEMORY = 8
MOST_PAGE_REPLAYS = 2**10  # Counting one for each tree, at about 10 kB.
ROW_BYTES = 16  # Of a tree: its lists of rows, and their leaves.


class HistogramFinder:
    """The Newton criterion's `Finder` for tree_method hist, and for approx."""

    note_pair = staticmethod(assign_slots)
    prunes = False

    def __init__(self, batch: Batch, sampler: FeatureSampler) -> None:
        self._batch, self._backend, self._sampler = batch, batch.backend, sampler
        self._cuts_each_tree = batch.params.tree_method == "approx"
        self._bins = bins = batch.dataset.bins(batch.backend, batch.schema, batch.params.max_bin)
        self.is_self_contained = bins.resident and batch.backend.comm.size == 1
        # Trees that grow together share each pass over the pages.
        self.most_trees = batch.backend.growing.most_trees if bins.resident else len(batch.specs)
        histogram_bytes = 16 * max(int(bins.cuts.offsets[-1]), 1)
        self.shared_bytes = bins.page_rows * (len(bins.cuts.narrow) + 31)  # The bins by row
        self._fit_histograms(self._count_room(histogram_bytes))
        # A symmetric tree's search may need a copy of the cache.
        n_histograms = self._n_slots * (2 if batch.widest_level() else 1) + self._n_summed
        self.bytes_per_tree = ROW_BYTES * batch.n_rows + histogram_bytes * n_histograms

    def _count_room(self, histogram_bytes: int) -> int:
        """How many histograms the budget holds: the same number on every worker."""
        batch, backend = self._batch, self._backend
        room = max(min(LEAST_HISTOGRAM_BYTES, HISTOGRAM_BYTES) // histogram_bytes, 2)
        # A tree with no limits would take any budget, and more than this widens no step.
        wanted = min(batch.most_kept(), 2 * MOST_PAIRS)
        if wanted <= room:
            return room
        if not backend.shares_host_memory:
            free = backend.free_bytes() - self.shared_bytes - ROW_BYTES * batch.n_rows
            budget = min(free // SHARE_OF_FREE_MEMORY, HISTOGRAM_BYTES)
            room = max(min(budget // histogram_bytes, 2 * MOST_PAIRS), room)
        return min(backend.comm.allgather(room))

    def _fit_histograms(self, room: int) -> None:
        """With too few slots a pair may have to sum both children, and a step takes fewer pairs."""
        batch = self._batch
        n_parents, n_slots = max(map(batch.most_parents, batch.specs)), batch.most_kept()
        self._n_slots, self.step_width = min(n_slots, room), batch.widest_step()
        per_pair = 1 if n_slots <= room else 2
        if per_pair * min(self.step_width, n_parents) > room:
            self.step_width = min(self.step_width, room // per_pair)
        # Only pairs that are searched are summed, and those come first in a step.
        self._n_summed = min(self.step_width, n_parents) if per_pair == 1 else 2 * self.step_width
        if batch.widest_level() > min(self._n_slots, self.step_width):
            raise ValueError(
                f"grow_policy='symmetric' needs the histograms of {batch.widest_level():,} leaves "
                f"at once, and there is room for {room:,}. Lower max_depth or max_bin, or use a "
                "GPU with more free memory."
            )

    def attach(self, trees: Sequence[GrowingTree]) -> None:
        for tree in trees:
            tree.cache = Cache(self._n_slots, self._backend.empty(tree.growth.nodes.size, np.int32))
        if not self._cuts_each_tree:
            self._use(self._bins, trees)

    def prepare(self, tree: GrowingTree, weights: Array) -> None:
        batch = self._batch
        bins = batch.dataset.bins(batch.backend, batch.schema, batch.params.max_bin, weights)
        self._use(bins, [tree])

    def _use(self, bins: Bins, trees: Sequence[GrowingTree]) -> None:
        self._bins, self._histograms, self._levels = bins, [], []
        self._replays: dict[tuple[int, ...], Replay] = {}
        resident = next(bins.pages()) if bins.resident else None
        work = SharedWork(
            bins.cuts,
            resident,
            bins.page_rows,
            self._n_summed,
            n_trees=len(trees),
            n_drawn=self._sampler.n_drawn,
            n_nodes=trees[0].growth.nodes.size,
        )
        self._shared = self._backend.histogram.share(work)
        if resident is not None:
            self._shared.load(resident)
        features = describe_features(self._batch, bins.cuts, self._sampler)
        # A best-first tree is pruned once it has grown, which renumbers its leaves.
        keeps_numbers = not any(spec.is_best_first for spec in self._batch.specs)
        for tree in trees:
            own = features._replace(allowed=self._sampler.allowed[tree.lane])
            tree_work = TreeWork(tree.growth, tree.statistics, own, tree.cache)
            histograms = self._shared.for_tree(tree_work)
            self._histograms.append(histograms)
            tree.leaves = histograms.leaves
            if isinstance(histograms, LateLeaves) and keeps_numbers:
                tree.reach_leaves = histograms.reach_leaves
            if self._batch.widest_level():
                cache = histograms.slots, self._shared.running_starts()
                self._levels.append(LevelSearch(self._backend, bins.cuts, tree_work, *cache))

    def visit(self, trees: Sequence[GrowingTree], visit: Visit) -> None:
        together = self._backend.queue.together
        for number, page in enumerate(self._bins.pages()):
            work = functools.partial(self._visit_together, number, page, visit, trees)
            if replay := self._replay_for(number, page, visit, trees):
                replay.run(work)
            else:
                work()
        if visit.search:
            if self._backend.comm.size > 1:
                self._add_up_workers(trees)
            together(functools.partial(self._search, visit), trees)

    def _replay_for(
        self, number: int, page: Page, visit: Visit, trees: Sequence[GrowingTree]
    ) -> Replay | None:
        """A streamed page comes in one of a few buffers, so on the host its launches recur."""
        if self._bins.resident or not self._backend.shares_host_memory:
            return None
        lanes = [tree.lane for tree in trees]
        key = number, id(page.narrow.base), visit.is_root, visit.search, *lanes
        if key not in self._replays and len(self._replays) * len(lanes) < MOST_PAGE_REPLAYS:
            self._replays[key] = Replay(self._backend.queue)
        return self._replays.get(key)

    def _visit_together(
        self, number: int, page: Page, visit: Visit, trees: Sequence[GrowingTree]
    ) -> None:
        if visit.search and not self._bins.resident:
            self._shared.load(page)
        visit_page = functools.partial(self._visit_page, number, page, visit)
        self._backend.queue.together(visit_page, trees)

    def _visit_page(self, number: int, page: Page, visit: Visit, tree: GrowingTree) -> None:
        histograms = self._histograms[tree.lane]
        histograms.route(number, page, visit.is_root, listing=visit.search)
        if visit.search:
            histograms.accumulate(number, page)

    def _add_up_workers(self, trees: Sequence[GrowingTree]) -> None:
        for tree in trees:
            summed = self._histograms[tree.lane].summed
            n_pairs = int(self._backend.download(tree.growth.state)["n_pairs"][0])
            for first in range(0, self._n_summed if n_pairs else 0, self.step_width):
                self._backend.comm.allreduce(summed[first : first + n_pairs])

    def _search(self, visit: Visit, tree: GrowingTree) -> None:
        self._sampler.draw_for_step(tree)
        self._histograms[tree.lane].search(min(self._n_summed, visit.most_pairs))
        if tree.spec.is_symmetric:
            self._levels[tree.lane].search(visit.most_pairs)

    def finish(self, tree: GrowingTree) -> None:
        if tree.reach_leaves is None:
            self._histograms[tree.lane].finish()
