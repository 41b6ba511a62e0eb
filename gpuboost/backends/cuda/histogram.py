"""The histogram method on a GPU. Grids are fixed, and the kernels read their work on the device."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda import devices
from gpuboost.backends.cuda.growing import (
    HISTOGRAM_THREADS,
    PLAN,
    ROWS_PER_THREAD,
    SEARCH_THREADS,
    THREADS,
    CudaGrowing,
    Lists,
    Sums,
    growing_source,
)
from gpuboost.backends.stages.growing import MOST_PAIRS, SPLIT, HistogramWork
from gpuboost.layout import Cuts, Page

SHARED_BYTES = 256 * 64 * 4
SEARCH_BLOCKS_PER_MULTIPROCESSOR = 48  # Several waves, so that the last one matters little.
_KERNELS = (
    "route_rows plan_lists histogram wide_histogram copy_by_row "
    "search_categories search_numbers pick_splits"
)


def _slot_bins(cuts: Cuts, n_groups: int, lane_bits: int) -> NDArray[np.int64]:
    """The first bin of the feature in each group's 32 slots, or -1 for padding."""
    firsts = np.full(32 * n_groups, -1, np.int64)
    firsts[: len(cuts.narrow)] = cuts.offsets[cuts.narrow]
    return firsts if lane_bits == 3 else np.resize(firsts[: 4 << lane_bits], 32)


class CudaHistograms:
    def __init__(self, growing: CudaGrowing, work: HistogramWork) -> None:
        self._growing, self._work, self._runtime = growing, work, growing.runtime
        runtime, cuts, n_rows = growing.runtime, work.cuts, work.page_rows
        self._kernels = {name: runtime.kernel(growing_source(), name) for name in _KERNELS.split()}
        self._kernels["histogram"].allow(SHARED_BYTES)
        self._n_groups = -(-len(cuts.narrow) // 32)
        self._lane_bits = min(max(len(cuts.narrow) - 1, 3).bit_length() - 2, 3)
        self._batch, n_bins = work.growth.pairs.size, int(cuts.offsets[-1])
        n_words = self._n_groups * n_rows << self._lane_bits
        categorical = np.flatnonzero(cuts.is_categorical).astype(np.int32)
        n_candidates = cuts.n_features + len(categorical)
        n_searched = 2 * min(self._batch, work.n_staged)
        needed = 4 * n_words + 12 * n_rows + 16 * n_bins * (work.n_slots + work.n_staged)
        needed += n_searched * n_candidates * SPLIT.itemsize
        if needed > 2**24:  # Asking costs more than a small job does.
            advice = "Use a PagedDMatrix, more GPUs, a lower max_depth or max_bin, or device='cpu'."
            devices.require_memory(runtime, needed, advice)

        self.leaves = runtime.empty(work.gradients.n_rows, np.int32)
        self._by_row = runtime.empty(n_words, np.uint32)
        self._slot_bins = runtime.upload(_slot_bins(cuts, self._n_groups, self._lane_bits))
        self._wide = runtime.upload(cuts.wide.astype(np.int32))
        self._categorical = runtime.upload(categorical)
        self._list_of = runtime.upload((np.cumsum(cuts.is_categorical) - 1).astype(np.int32))
        self._regions = [runtime.empty((work.growth.nodes.size, 2), np.int32)]  # For each page.
        self._lists = Lists(
            runtime.empty((n_rows, 2), np.int32),
            runtime.empty(n_rows, np.int32),
            runtime.zeros(2 * MOST_PAIRS + 1, np.int32),
            runtime.zeros(2 * self._batch, np.int32),
            runtime.empty(2 * self._batch + 1, PLAN),
        )
        self.staged = runtime.zeros((work.n_staged, 2 * n_bins), np.int64)
        self._sums = Sums(
            runtime.empty((work.n_slots, 2 * n_bins), np.int64),
            self.staged,
            n_bins,
            runtime.zeros((work.n_staged, self._n_groups), bool),
            self._n_groups,
            runtime.empty(n_searched * n_candidates, SPLIT),
            n_candidates,
            runtime.empty(2 * n_searched * len(categorical) * work.growth.list_size, np.int32),
        )
        if work.resident is not None:
            self._copy_by_row(work.resident)

    def _copy_by_row(self, page: Page) -> None:
        grid = -(-(page.n_rows << self._lane_bits) // THREADS), min(self._n_groups, 1024)
        n_narrow = len(self._work.cuts.narrow)
        self._kernels["copy_by_row"](grid, THREADS, page, n_narrow, self._lane_bits, self._by_row)

    def choose(self) -> None:
        self._growing.choose(self._work.growth)

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        work = self._work
        if number == len(self._regions):
            self._regions.append(self._runtime.empty(self._regions[0].shape, np.int32))
        self._kernels["route_rows"](
            -(-page.n_rows // (THREADS * ROWS_PER_THREAD)),
            THREADS,
            *(work.growth, work.features, page, self._lists, work.gradients.packed, self.leaves),
            *(self._regions[number], listing),
        )

    def accumulate(self, number: int, page: Page) -> None:
        work, kernels, lists, n_bins = self._work, self._kernels, self._lists, self._sums.n_bins
        state, n_multiprocessors = work.growth.state, self._runtime.multiprocessors
        is_alone = work.resident is not None and self._growing.comm.size == 1
        regions = self._regions[number]
        kernels["plan_lists"](1, THREADS, work.growth, lists, page.n_rows, regions, is_alone)
        if work.resident is None:
            self._copy_by_row(page)
        if self._n_groups:
            blocks = min(max(self._runtime.max_shared_bytes // SHARED_BYTES, 1), 2)
            kernels["histogram"](
                blocks * n_multiprocessors,
                HISTOGRAM_THREADS,
                *(state, work.gradients, page, lists, self.leaves),
                *(self._by_row, self._slot_bins, self._n_groups, self._lane_bits),
                *(n_bins, self.staged, self._sums.is_short),
                shared=SHARED_BYTES,
            )
        if self._wide.size:
            kernels["wide_histogram"](
                2 * n_multiprocessors,
                HISTOGRAM_THREADS,
                *(state, work.gradients, page, lists, self.leaves),
                *(work.features, self._wide, self._wide.size, n_bins, self.staged),
            )

    def search(self, most_pairs: int) -> None:
        work, kernels, n_features = self._work, self._kernels, self._work.cuts.n_features
        shared = work.growth, work.features, self._sums, n_features
        grid = 2 * self._categorical.size, 2 * most_pairs
        kernels["search_categories"](grid, THREADS, *shared, self._categorical)
        n_blocks = SEARCH_BLOCKS_PER_MULTIPROCESSOR * self._runtime.multiprocessors
        kernels["search_numbers"](min(n_blocks, n_features * most_pairs), SEARCH_THREADS, *shared)
        kernels["pick_splits"](2 * most_pairs, THREADS, *shared, self._list_of)

    def finish(self) -> None:
        """Routing has kept `leaves` complete."""

    def flush(self) -> None:
        """The stream keeps all work in order."""
