"""Finding splits in sparse data from histograms, where those are small beside the data."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.histogram import Cache, TreeWork, assign_slots
from gpuboost.backends.stages.sparse import MOST_CELLS, SparseWork
from gpuboost.data.binning.cuts import sparse_cuts
from gpuboost.data.binning.sparse_bins import lay_out, sparse_bins
from gpuboost.layout import Array, Cuts, SparseValues
from gpuboost.tree.batch import Batch
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Finder, Visit
from gpuboost.tree.finders.features import describe_features
from gpuboost.tree.finders.histogram import ROW_BYTES
from gpuboost.tree.finders.presorted import PresortedFinder
from gpuboost.tree.state import GrowingTree

# In all of a tree's histograms. With more, sorted columns are as quick, and take less memory.
HISTOGRAM_CELLS_PER_ENTRY = 2


def sparse_or_presorted(batch: Batch, sampler: FeatureSampler) -> Finder:
    """The quicker finder for sparse data or tree_method exact.

    Sorted columns cost each level a pass over the sampled rows' entries. Histograms cost it only
    the smaller children's, but cost each node all the cells and features.
    """
    backend, params = batch.backend, batch.params
    values = batch.dataset.features_for_fit(backend, batch.schema)
    if params.tree_method != "hist":
        return PresortedFinder(batch, sampler, values, None)
    assert isinstance(values, SparseValues)
    weights = batch.dataset.targets(backend).weights
    cuts = sparse_cuts(backend, values, batch.schema.n_categories, weights, params.max_bin)
    n_histograms = batch.most_kept() + _most_searched(batch)
    n_sampled = values.data.size * max(spec.params.subsample for spec in batch.specs)
    room = HISTOGRAM_CELLS_PER_ENTRY * n_sampled // n_histograms
    least_cells, most_cells = cuts.offsets[-1] - 2 * cuts.n_features, min(room, MOST_CELLS)
    if cuts.n_features <= room and least_cells <= most_cells:
        columns = lay_out(backend, values, cuts)  # Missing values may add cells.
        if 0 < columns["stop"][-1] <= most_cells:
            return SparseFinder(batch, sampler, values, cuts, columns)
    return PresortedFinder(batch, sampler, values, cuts)


def _most_searched(batch: Batch) -> int:
    """Of a step's pairs. They come first."""
    return min(batch.widest_step(), max(map(batch.most_parents, batch.specs)))


class SparseFinder:
    """The Newton criterion's `Finder` for sparse data with few values, such as one-hot columns."""

    note_pair = staticmethod(assign_slots)
    is_self_contained, prunes, shared_bytes = True, False, 0

    def __init__(
        self,
        batch: Batch,
        sampler: FeatureSampler,
        values: SparseValues,
        cuts: Cuts,
        columns: NDArray[np.void],
    ) -> None:
        self._batch, self._backend, self._sampler = batch, batch.backend, sampler
        self._cuts, self._columns = cuts, columns
        self._bins = sparse_bins(batch.backend, values, cuts, columns)
        self._n_slots, self._n_summed = batch.most_kept(), _most_searched(batch)
        self.step_width, self.most_trees = batch.widest_step(), batch.backend.growing.most_trees
        n_cells = self._bins.n_cells * (self._n_slots + self._n_summed)
        self.bytes_per_tree = ROW_BYTES * batch.n_rows + 16 * n_cells

    def attach(self, trees: Sequence[GrowingTree]) -> None:
        work = SparseWork(self._bins, self._columns, self._n_summed, len(trees))
        shared, self._trees = self._backend.sparse.share(work), []
        features = describe_features(self._batch, self._cuts, self._sampler)
        for tree in trees:
            tree.cache = Cache(self._n_slots, self._backend.empty(tree.growth.nodes.size, np.int32))
            own = features._replace(allowed=self._sampler.allowed[tree.lane])
            self._trees.append(
                shared.for_tree(TreeWork(tree.growth, tree.statistics, own, tree.cache))
            )
            tree.leaves = self._trees[-1].leaves

    def prepare(self, tree: GrowingTree, weights: Array) -> None:
        raise AssertionError("approx searches sorted columns")

    def visit(self, trees: Sequence[GrowingTree], visit: Visit) -> None:
        self._backend.queue.together(functools.partial(self._visit, visit), trees)

    def _visit(self, visit: Visit, tree: GrowingTree) -> None:
        self._trees[tree.lane].route(visit.is_root, summing=visit.search)
        if visit.search:
            self._sampler.draw_for_step(tree)
            self._trees[tree.lane].search(min(self._n_summed, visit.most_pairs))

    def finish(self, tree: GrowingTree) -> None:
        self._trees[tree.lane].finish()
