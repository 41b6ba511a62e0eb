"""Finding splits from histograms of binned features: in memory, from disk or across workers."""

from __future__ import annotations

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Features, Gradients, Growth, HistogramWork
from gpuboost.data.binning.bins import Bins
from gpuboost.data.dataset import Dataset
from gpuboost.data.schema import Schema
from gpuboost.layout import Array
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.portable.elementary import log
from gpuboost.tree.feature_sampling import Permits
from gpuboost.tree.state import depth_limit, is_best_first, widest_step

# For the histograms of one step, and again for those kept for subtraction. It changes no result.
HISTOGRAM_BYTES = 2**29


@portable
def _n_log_n(n: int, table: Array) -> None:
    table[n] = float(n) * log(float(max(n, 1)))


class HistogramFinder:
    """A `Finder` for tree_method hist, and for approx, which cuts again for each tree."""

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
        self._backend, self._params, self._dataset, self._schema = backend, params, dataset, schema
        self._gradients, self._permits, self._hessians = gradients, permits, hessians
        self._cuts_each_tree = params.tree_method == "approx"
        self._bins = dataset.bins(backend, schema, params.max_bin)
        self.replayable = (
            self._bins.resident and backend.comm.size == 1 and not self._cuts_each_tree
        )

        room = max(HISTOGRAM_BYTES // (16 * max(int(self._bins.cuts.offsets[-1]), 1)), 2)
        parents = 2 ** min(max(depth_limit(params) - 2, 0), 30)  # Of nodes that are searched.
        wanted = n_leaves if is_best_first(params) else min(n_leaves, parents)
        self.n_slots = min(wanted, room)
        self.batch = widest_step(params, n_leaves)
        per_pair = 1 if wanted <= room else 2
        if per_pair * min(self.batch, parents) > room:
            self.batch = min(self.batch, room // per_pair)
        # Only pairs that are searched are staged, and those come first in a step.
        self._n_staged = min(self.batch, parents) if per_pair == 1 else 2 * self.batch
        self._allowed = permits.allocate(self.batch)
        is_pooled = np.zeros(schema.n_features if schema.categorical else 0, np.bool_)
        is_pooled[list(schema.pooled)] = True
        self._is_pooled = (
            backend.upload(is_pooled) if is_pooled.size else backend.empty(0, np.bool_)
        )
        most_categories = int(schema.n_categories.max(initial=-1)) or -1
        self._n_log_n = backend.empty(most_categories + 1, np.float64)
        if self._n_log_n.size:
            backend.for_each(_n_log_n, self._n_log_n.size, self._n_log_n, cost=10)

    def attach(self, growth: Growth) -> None:
        self._growth = growth
        if not self._cuts_each_tree:
            self._use(self._bins)

    def prepare(self, output: int) -> None:
        if self._cuts_each_tree:
            weights = self._hessians[output]
            self._use(
                self._dataset.bins(self._backend, self._schema, self._params.max_bin, weights)
            )

    def _use(self, bins: Bins) -> None:
        self._bins, cuts, upload = bins, bins.cuts, self._backend.upload
        places = np.empty(cuts.n_features, np.int32)
        places[cuts.narrow] = np.arange(len(cuts.narrow))
        places[cuts.wide] = ~np.arange(len(cuts.wide))
        features = Features(
            upload(cuts.offsets),
            upload(cuts.lows),
            upload(cuts.is_categorical),
            self._is_pooled,
            upload(places),
            self._allowed,
            self._permits.stride,
            self._n_log_n,
        )
        resident = next(bins.pages()) if bins.resident else None
        sizes = bins.page_rows, self.n_slots, self._n_staged
        work = HistogramWork(self._growth, self._gradients, features, cuts, resident, *sizes)
        self._histograms = self._backend.growing.histograms(work)
        self.leaves = self._histograms.leaves

    def start(self) -> None:
        self._visit(is_root=True, search=True)

    def step(self, search: bool) -> None:
        self._histograms.choose()
        self._visit(is_root=False, search=search)

    def _visit(self, is_root: bool, search: bool) -> None:
        histograms = self._histograms
        for number, page in enumerate(self._bins.pages()):
            histograms.route(number, page, is_root, listing=search)
            if search:
                histograms.accumulate(number, page)
        if not search:
            return
        if self._backend.comm.size > 1:
            self._add_up_workers()
        if self._permits.stride:
            histograms.flush()
            self._permits.draw_for_step(self._growth)
        histograms.search(1 if is_root else min(self._n_staged, self.batch))

    def _add_up_workers(self) -> None:
        self._histograms.flush()
        n_pairs = int(self._backend.download(self._growth.state)["n_pairs"][0])
        for first in range(0, self._n_staged if n_pairs else 0, self.batch):
            self._backend.comm.allreduce(self._histograms.staged[first : first + n_pairs])

    def flush(self) -> None:
        self._histograms.flush()

    def finish(self) -> None:
        self._histograms.finish()
