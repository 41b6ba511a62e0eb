"""Finding splits in sorted columns: for tree_method exact, and for sparse data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Gradients, Growth
from gpuboost.backends.stages.predict import dense_value, sparse_value
from gpuboost.backends.stages.presorted import (
    DROPPED,
    OFFER,
    ColumnWork,
    Sorted,
    first_at_least,
    first_entry,
    row_of,
)
from gpuboost.backends.stages.split import NO_SPLIT, record_split
from gpuboost.backends.stages.thresholds import threshold_between
from gpuboost.data import transfer
from gpuboost.data.binning.cuts import sparse_cuts
from gpuboost.data.dataset import Dataset
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.schema import Schema
from gpuboost.layout import LEAF, MISSING_BIN, Array, SparseValues, Values
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.tree.feature_sampling import Permits
from gpuboost.tree.finders.sorted_values import BinLows, SortedValues
from gpuboost.tree.pruning import prune
from gpuboost.tree.state import widest_step

CELLS_PER_ENTRY = 8  # Sparse data with no more than this is binned as if it were dense.
MOST_PERMITS = 2**23  # Pairs times features, in a step whose nodes have features of their own.


def wants_columns(backend: Backend, params: Params, dataset: Dataset, schema: Schema) -> bool:
    """Whether to search sorted columns and not histograms. Raises if neither would do."""
    if params.tree_method == "exact":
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
    def route_row(row: int, work: ColumnWork, values: Values, leaves: Array) -> None:
        branch = work.growth.nodes[leaves[row]]
        if branch.feature != LEAF:
            value = read(values, row, branch.feature, False)
            side = int(value >= branch.threshold) if value == value else 1 - branch.default_left
            leaves[row] = branch.left + side
            work.sides[row] = side if work.gradients.packed[row] != 0 else DROPPED

    @portable
    def exact_threshold(work: ColumnWork, values: Values, offer: Any, split: Any) -> float:
        """Between the nearest values on each side, among the node's rows that count."""
        columns, feature, bin = work.columns, split.feature, split.bin
        entries, absent = columns.entries, columns.absent[feature]
        at = first_at_least(
            entries, offer.start, offer.stop, first_entry(columns, feature, bin + 1)
        )
        below, above = 0.0, math.inf
        if bin != absent:
            below = read(values, row_of(columns, entries[at - 1]), feature, False)
        while at < offer.stop and entries[at] >> columns.feature_shift == feature:
            row = row_of(columns, entries[at])
            if work.gradients.packed[row] != 0:
                above = read(values, row, feature, False)
                break
            at += 1
        if bin < absent and offer.order & 1 != 0:
            above = min(above, 0.0)
        return threshold_between(below, above)

    @portable
    def accept_offer(fresh: int, work: ColumnWork, values: Values, cuts: BinLows) -> None:
        tree, offer = work.growth.state[0], work.offers[fresh]
        if fresh < 2 * tree.n_pairs and offer.merit > NO_SPLIT:
            split = work.growth.splits[tree.first_fresh + fresh]
            record_split(split, offer.merit, 0.0, offer.order >> 1, offer.left_g, offer.left_h, 0)
            if split.bin == MISSING_BIN:
                split.threshold = -math.inf
            elif cuts.exact:
                split.threshold = exact_threshold(work, values, offer, split)
            else:
                split.threshold = cuts.lows[cuts.offsets[split.feature] + split.bin + 1]

    return route_row, accept_offer


class ColumnFinder:
    """A `Finder` whose time and memory follow the values that are present."""

    n_slots = 1

    def __init__(
        self,
        backend: Backend,
        params: Params,
        dataset: Dataset,
        schema: Schema,
        gradients: Gradients,
        permits: Permits,
        n_leaves: int,
        hessians: Array,
    ) -> None:
        self._backend, self._params, self._n_categories = backend, params, schema.n_categories
        self._gradients, self._permits, self._hessians = gradients, permits, hessians
        self._most_nodes, exact = 2 * n_leaves - 1, params.tree_method == "exact"
        self._prunes = exact and params.gamma > 0
        self.replayable = params.tree_method != "approx" and not self._prunes
        most_pairs = max(MOST_PERMITS // max(permits.stride, 1), 1)
        self.batch = min(widest_step(params, n_leaves), most_pairs)
        self.leaves = backend.empty(gradients.n_rows, np.int32)

        self._values = transfer.upload(backend, dataset.features(backend, schema))
        self._route, self._accept = _programs(isinstance(self._values, SparseValues))
        is_hist = params.tree_method == "hist"
        cuts = self._cut(dataset.targets(backend).weights) if is_hist else None
        ordered = SortedValues(backend, self._values)
        self._starts = ordered.starts
        self._columns = self._new_columns(schema.n_features, exact)
        if params.tree_method == "approx":
            self._ordered = ordered
        else:
            self._cuts = ordered.pack(cuts, self._columns, last=True)

    def _cut(self, weights: Array | None) -> Any:
        assert isinstance(self._values, SparseValues)
        arguments = self._values, self._n_categories, weights, self._params.max_bin
        return sparse_cuts(self._backend, *arguments)

    def _new_columns(self, n_features: int, exact: bool) -> Sorted:
        backend, n_rows, n_entries = self._backend, self._values.n_rows, int(self._starts[-1])
        n_bins = int(np.diff(self._starts).max()) + 3
        n_bins = n_bins if exact else min(n_bins, self._params.max_bin)
        bin_shift = n_rows.bit_length()
        feature_shift = bin_shift + n_bins.bit_length()
        if feature_shift + n_features.bit_length() > 63:
            raise ValueError(
                f"{n_rows:,} rows by {n_features:,} features with up to {n_bins:,} thresholds each "
                "are too many to sort; use tree_method='hist' with a lower max_bin"
            )
        return Sorted(
            backend.empty(backend.columns.copies * n_entries, np.int64),
            n_entries,
            bin_shift,
            feature_shift,
            backend.empty(n_features, np.int32),
            backend.empty(n_features, np.int32),
            int(exact),
            self._permits.allocate(self.batch),
            self._permits.stride,
        )

    def attach(self, growth: Growth) -> None:
        backend = self._backend
        sides, offers = (
            backend.empty(self.leaves.size, np.uint8),
            backend.empty(2 * self.batch, OFFER),
        )
        self._work = ColumnWork(growth, self._gradients, self._columns, sides, offers)
        self._search = backend.columns.search(self._work, self._starts)

    def prepare(self, output: int) -> None:
        if self._params.tree_method == "approx":
            cuts = self._cut(self._hessians[output])
            self._cuts = self._ordered.pack(cuts, self._columns, last=False)

    def start(self) -> None:
        self._backend.clear(self.leaves)
        self._find_splits(is_root=True)

    def step(self, search: bool) -> None:
        self._backend.growing.choose(self._work.growth)
        arguments = self._work, self._values, self.leaves
        self._backend.for_each(self._route, self.leaves.size, *arguments, cost=5)
        if search:
            self._find_splits(is_root=False)

    def _find_splits(self, is_root: bool) -> None:
        work = self._work
        if self._permits.stride:
            self._permits.draw_for_step(work.growth)
        self._search.run(is_root)
        self._backend.for_each(self._accept, work.offers.size, work, self._values, self._cuts)

    def flush(self) -> None:
        """Nothing is held back."""

    def finish(self) -> None:
        growth = self._work.growth
        if not self._prunes:
            return
        # A tree that ran out of room must be seen to have done so, and is grown again.
        capacity, download = growth.nodes.size, self._backend.download
        if capacity == self._most_nodes or download(growth.state)["n_nodes"][0] < capacity:
            prune(self._backend, growth, self._params.gamma, self.leaves)
