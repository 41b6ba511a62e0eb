"""The finder for criteria with channels: how much it takes on at once, and the order of a step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Cache, assign_slots
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.tree.batch import Batch
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Visit
from gpuboost.tree.finders.channels.binned import BinnedRows
from gpuboost.tree.finders.channels.categories import find_categorical
from gpuboost.tree.finders.channels.search import Bests, begin_pair
from gpuboost.tree.finders.channels.steps import Scoring, TreeSteps
from gpuboost.tree.finders.features import describe_features
from gpuboost.tree.state import GrowingTree

# For a tree's histograms of one step, unless the back end has more to spare, and for its cache.
# Neither changes a result.
STEP_BYTES, CACHE_BYTES = 2**26, 2**29
PLACE_BYTES = 24  # Besides its sums.
MEMORY_ADVICE = "Lower max_bin or, for vector trees, set sketch_size."


class _Kept(NamedTuple):
    slots: Cache
    bests: Bests


@portable
def _note_pair(growth: Growth, number: int, kept: _Kept) -> None:
    assign_slots(growth, number, kept.slots)
    begin_pair(growth, number, kept.bests)


class ChannelFinder:
    """A `Finder`. With `is_sparse`, it visits the stored entries alone."""

    note_pair = staticmethod(_note_pair)
    prunes, shared_bytes = False, 0

    def __init__(
        self, batch: Batch, sampler: FeatureSampler, scoring: Scoring, is_sparse: bool
    ) -> None:
        self._batch, self._backend, self._sampler = batch, batch.backend, sampler
        self._scoring, self._binned = scoring, BinnedRows(batch, is_sparse)
        self._cuts_each_tree, is_alone = batch.params.tree_method == "approx", self._binned.is_alone
        self.is_self_contained = is_alone
        self.most_trees = batch.backend.growing.most_trees if is_alone else len(batch.specs)
        self._place_bytes = 8 * scoring.n_channels + PLACE_BYTES
        self.step_width = self._fit_step_width()
        room = CACHE_BYTES // (self._place_bytes * self._binned.n_bins)
        is_deep = any(spec.depth_limit > 1 for spec in batch.specs)
        self._n_kept = min(batch.most_kept(), room) if is_deep else 0
        self._histogram_bytes = self._step_bytes(self.step_width)
        if not self._binned.is_compact(2 * self.step_width):
            self._histogram_bytes += self._n_kept * self._place_bytes * self._binned.n_bins
        row_bytes = 12 + (0 if self._binned.is_sparse else batch.schema.n_features)
        self.bytes_per_tree = self._histogram_bytes + row_bytes * batch.n_rows

    def _step_bytes(self, step_width: int) -> int:
        binned, n_slots = self._binned, 2 * step_width
        return self._place_bytes * binned.most_places(n_slots, binned.is_compact(n_slots))

    def _fit_step_width(self) -> int:
        """Half the width halves the dense layout, and the marks and fixed bins of the compact."""
        binned, width, room = self._binned, self._batch.widest_step(), STEP_BYTES
        if self._step_bytes(width) > room:
            room = max(room, self._backend.growing.spare_bytes() // 4, 2 * self._step_bytes(1) - 1)
        while width > 1:
            has_many_marks = (
                binned.is_compact(2 * width) and width * binned.n_bins > 32 * binned.n_entries
            )
            if self._step_bytes(width) <= room and not has_many_marks:
                break
            width //= 2
        return min(self._backend.comm.allgather(width))

    def attach(self, trees: Sequence[GrowingTree]) -> None:
        self._steps: list[TreeSteps] = []
        if not self._cuts_each_tree:
            self._make_steps(trees)

    def prepare(self, tree: GrowingTree, weights: Array) -> None:
        self._steps, self._binned = [], BinnedRows(self._batch, self._binned.is_sparse, weights)
        self._make_steps([tree])

    def _make_steps(self, trees: Sequence[GrowingTree]) -> None:
        backend, binned, n_slots = self._backend, self._binned, 2 * self.step_width
        if len(trees) * self._histogram_bytes > STEP_BYTES:
            backend.require_memory(len(trees) * self._histogram_bytes, MEMORY_ADVICE)
        categorical = find_categorical(backend, binned.cuts, self._scoring.pull_of is not None)
        features = describe_features(self._batch, binned.cuts, self._sampler)
        for tree in trees:
            highest, chosen = (backend.empty(n_slots, np.int64) for _ in range(2))
            slots = Cache(self._n_kept, backend.empty(tree.growth.nodes.size, np.int32))
            tree.cache = _Kept(slots, Bests(backend.zeros(1, np.int64), highest, chosen))
            tree.leaves = backend.empty(self._batch.n_rows, np.int32)
            own = features._replace(allowed=self._sampler.allowed[tree.lane])
            self._steps.append(TreeSteps(backend, binned, self._scoring, tree, own, categorical))

    def visit(self, trees: Sequence[GrowingTree], visit: Visit) -> None:
        together, n_slots = (
            self._backend.queue.together,
            1 if visit.is_root else 2 * visit.most_pairs,
        )

        def visit_page(page: Any, tree: GrowingTree) -> None:
            self._steps[tree.lane].route(page)
            if visit.search:
                self._steps[tree.lane].accumulate(page, n_slots)

        def search(tree: GrowingTree) -> None:
            self._sampler.draw_for_step(tree)
            self._steps[tree.lane].search(n_slots)

        for page in self._binned.pages():
            together(functools.partial(visit_page, page), trees)
        if visit.search:
            for tree in trees if self._backend.comm.size > 1 else ():
                self._steps[tree.lane].add_up_workers()
            together(search, trees)

    def finish(self, tree: GrowingTree) -> None:
        """Routing has kept `leaves` complete."""
