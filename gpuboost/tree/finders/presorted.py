"""Finding splits in sorted columns: for tree_method exact, and sparse data with many values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.predict import dense_value, sparse_value
from gpuboost.backends.stages.presorted import (
    DROPPED,
    OFFER,
    Presorted,
    PresortedWork,
    first_at_least,
    first_entry,
    row_of,
)
from gpuboost.backends.stages.split import NO_SPLIT, record_split
from gpuboost.backends.stages.thresholds import threshold_between
from gpuboost.data.binning.cuts import sparse_cuts
from gpuboost.data.dataset import Dataset
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.schema import Schema
from gpuboost.layout import LEAF, MISSING_BIN, Array, Cuts, SparseValues, Values
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill
from gpuboost.tree.batch import Batch
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Visit, note_nothing
from gpuboost.tree.finders.sorted_values import BinLows, SortedValues
from gpuboost.tree.state import GrowingTree

CELLS_PER_ENTRY = 8  # Sparse data with no more than this is binned as if it were dense.
MOST_ALLOWED = 2**23  # Pairs times features, in a step whose nodes have features of their own.


def is_exact_or_sparse(batch: Batch) -> bool:
    """Whether dense bins are ruled out. Raises if the settings or the data also need them."""
    backend, dataset, schema = batch.backend, batch.dataset, batch.schema
    if batch.params.tree_method == "exact":
        if backend.comm.size > 1 or not isinstance(dataset, DMatrix):
            raise ValueError(
                "tree_method='exact' needs all rows in the memory of one process, not in pages or "
                "over workers. Use a DMatrix, or tree_method='hist'."
            )
        for feature in np.flatnonzero(schema.n_categories).tolist():
            raise ValueError(
                f"tree_method='exact' needs numeric features, but {schema.name(feature)!r} is "
                "categorical. Use tree_method='hist', or encode it as numbers."
            )
        return True
    # Drawn thresholds are the edges of bins, empty ones too, which sorted columns do not visit.
    is_sparse = is_mostly_absent(backend, dataset, schema)
    needs_bins = {
        "random_thresholds": any(spec.params.random_thresholds for spec in batch.specs),
        "grow_policy='symmetric'": any(spec.is_symmetric for spec in batch.specs),
    }
    for name in (name for name, is_set in needs_bins.items() if is_set and is_sparse):
        raise ValueError(
            f"{name} does not apply to sparse data with fewer than 1 in {CELLS_PER_ENTRY} cells "
            "stored. Leave it out, or make the data dense."
        )
    return is_sparse


def is_mostly_absent(backend: Backend, dataset: Dataset, schema: Schema) -> bool:
    """Whether the features are numbers, too sparse to be binned as if they were dense."""
    if not dataset.is_sparse or schema.categorical:
        return False
    values = dataset.features(backend, schema)
    sizes = backend.comm.allgather((values.data.size, values.n_rows * values.n_features))
    n_stored, n_cells = map(sum, zip(*sizes, strict=True))
    if n_cells > CELLS_PER_ENTRY * n_stored and backend.comm.size > 1:
        raise ValueError(
            f"sparse data with fewer than 1 in {CELLS_PER_ENTRY} cells stored cannot be spread "
            "over workers; make it dense, or train in one process"
        )
    return n_cells > CELLS_PER_ENTRY * n_stored


@functools.cache
def _programs(is_sparse: bool) -> tuple[Callable[..., None], Callable[..., None]]:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def route_row(row: int, work: PresortedWork, values: Values, leaves: Array) -> None:
        branch = work.growth.nodes[leaves[row]]
        if branch.feature != LEAF:
            value = read(values, row, branch.feature, False)
            side = int(value >= branch.threshold) if value == value else 1 - branch.default_left
            leaves[row] = branch.left + side
            work.sides[row] = side if work.gradients.packed[row] != 0 else DROPPED

    @portable
    def exact_threshold(work: PresortedWork, values: Values, offer: Any, split: Any) -> float:
        """Between the nearest values on each side, among the node's rows that count."""
        presorted, feature, bin = work.presorted, split.feature, split.bin
        entries, absent = presorted.entries, presorted.absent[feature]
        at = first_at_least(
            entries, offer.start, offer.stop, first_entry(presorted, feature, bin + 1)
        )
        below, above = 0.0, math.inf
        if bin != absent:
            below = read(values, row_of(presorted, entries[at - 1]), feature, False)
        while at < offer.stop and entries[at] >> presorted.feature_shift == feature:
            row = row_of(presorted, entries[at])
            if work.gradients.packed[row] != 0:
                above = read(values, row, feature, False)
                break
            at += 1
        if bin < absent and offer.order & 1 != 0:
            above = min(above, 0.0)
        return threshold_between(below, above)

    @portable
    def accept_offer(child: int, work: PresortedWork, values: Values, cuts: BinLows) -> None:
        state, offer = work.growth.state[0], work.offers[child]
        if child < 2 * state.n_pairs and offer.merit > NO_SPLIT:
            split = work.growth.splits[state.first_child + child]
            record_split(split, offer.merit, 0.0, offer.order >> 1, offer.left_g, offer.left_h, 0)
            if split.bin == MISSING_BIN:
                split.threshold = -math.inf
            elif cuts.exact:
                split.threshold = exact_threshold(work, values, offer, split)
            else:
                split.threshold = cuts.lows[cuts.offsets[split.feature] + split.bin + 1]

    return route_row, accept_offer


class PresortedFinder:
    """The Newton criterion's `Finder` whose time and memory follow the values that are present."""

    note_pair = staticmethod(note_nothing)
    shared_bytes = 0

    def __init__(
        self, batch: Batch, sampler: FeatureSampler, values: Values, cuts: Cuts | None
    ) -> None:
        """`values` are on the back end. Only tree_method hist has `cuts` for the whole fit."""
        self._batch, self._backend, self._sampler = batch, batch.backend, sampler
        backend, method = batch.backend, batch.params.tree_method
        self.prunes, self.is_self_contained = method == "exact", True
        self.most_trees = backend.growing.most_trees
        self.step_width = min(batch.widest_step(), max(MOST_ALLOWED // max(sampler.stride, 1), 1))

        self._values = values
        self._route, self._accept = _programs(isinstance(self._values, SparseValues))
        ordered = SortedValues(backend, self._values)
        self._starts = ordered.starts
        self._presorted = self._new_presorted(exact=method == "exact")
        self.bytes_per_tree = self._presorted.entries.nbytes + 5 * batch.n_rows
        if method == "approx":
            self._ordered = ordered
        else:
            self._cuts = ordered.pack(cuts, self._presorted, last=True)

    def _new_presorted(self, exact: bool) -> Presorted:
        backend, n_rows, n_features = self._backend, self._values.n_rows, self._values.n_features
        n_entries, n_bins = int(self._starts[-1]), int(np.diff(self._starts).max()) + 3
        n_bins = n_bins if exact else min(n_bins, self._batch.params.max_bin)
        bin_shift = n_rows.bit_length()
        feature_shift = bin_shift + n_bins.bit_length()
        if feature_shift + n_features.bit_length() > 63:
            raise ValueError(
                f"{n_rows:,} rows by {n_features:,} features with up to {n_bins:,} thresholds each "
                "are too many to sort; use tree_method='hist' with a lower max_bin"
            )
        return Presorted(
            backend.empty(backend.presorted.copies * n_entries, np.int64),
            n_entries,
            bin_shift,
            feature_shift,
            absent=backend.empty(n_features, np.int32),
            last=backend.empty(n_features, np.int32),
            unseen_left=int(exact),
            allowed=backend.empty(0, np.bool_),  # Each lane has its own.
            allowed_stride=self._sampler.stride,
        )

    def attach(self, trees: Sequence[GrowingTree]) -> None:
        backend, n_rows, n_entries = self._backend, self._batch.n_rows, self._presorted.n_entries
        self._work, self._searches = [], []
        for tree in trees:
            presorted = self._presorted._replace(allowed=self._sampler.allowed[tree.lane])
            if tree.lane > 0:
                entries = backend.empty(presorted.entries.size, np.int64)
                backend.copy_into(entries[:n_entries], presorted.entries[:n_entries])
                presorted = presorted._replace(entries=entries)
            sides, offers = (
                backend.empty(n_rows, np.uint8),
                backend.empty(2 * self.step_width, OFFER),
            )
            work = PresortedWork(tree.growth, tree.statistics, presorted, sides, offers)
            self._work.append(work)
            self._searches.append(backend.presorted.search(work, self._starts))
            tree.leaves = backend.empty(n_rows, np.int32)

    def prepare(self, tree: GrowingTree, weights: Array) -> None:
        assert isinstance(self._values, SparseValues)
        n_categories, max_bin = self._batch.schema.n_categories, self._batch.params.max_bin
        cuts = sparse_cuts(self._backend, self._values, n_categories, weights, max_bin)
        self._cuts = self._ordered.pack(cuts, self._presorted, last=False)

    def visit(self, trees: Sequence[GrowingTree], visit: Visit) -> None:
        self._backend.queue.together(functools.partial(self._visit, visit), trees)

    def _visit(self, visit: Visit, tree: GrowingTree) -> None:
        backend, work, values, leaves = (
            self._backend,
            self._work[tree.lane],
            self._values,
            tree.leaves,
        )
        if visit.is_root:
            backend.for_each(fill, leaves.size, leaves, 0)
        else:
            backend.for_each(self._route, leaves.size, work, values, leaves, cost=5)
        if visit.search:
            self._sampler.draw_for_step(tree)
            self._searches[tree.lane].run(visit.is_root)
            backend.for_each(self._accept, work.offers.size, work, values, self._cuts)

    def finish(self, tree: GrowingTree) -> None:
        """Routing has kept `leaves` complete."""
