"""The histogram method on a GPU. Grids are fixed, and the kernels read their work on the device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda import devices
from gpuboost.backends.cuda.examples import (
    FEATURES,
    FLAGS,
    FLOATS,
    GRADIENTS,
    GROWTH,
    INTS,
    LONGS,
    ONE_STATE,
    ONE_TOTAL,
    STATES,
    declare,
)
from gpuboost.backends.cuda.launches import for_lanes
from gpuboost.backends.cuda.partition import (
    FORK_BYTES,
    NEWEST_NODES,
    ROUTING_BLOCKS,
    ROWS_PER_THREAD,
    THREADS,
    Lists,
    Router,
)
from gpuboost.backends.cuda.quantize import quantize_source
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.source import Pointer, Record, Source, read_file
from gpuboost.backends.stages import histogram, partition, quantize, split
from gpuboost.backends.stages.growing import PAIR, SPLIT, STATE, TOTALS
from gpuboost.backends.stages.histogram import (
    SharedHistograms,
    SharedWork,
    TreeHistograms,
    TreeWork,
)
from gpuboost.layout import MISSING_BIN, Array, Cuts, Page

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

HISTOGRAM_THREADS = 512
SEARCH_THREADS = 64
SPARE_PLACES = 384  # In a shortlist of categories, beside its two ends. At least THREADS.
SHARED_BYTES = 256 * 64 * 4
SEARCH_BLOCKS_PER_MULTIPROCESSOR = 48  # Several waves, so that the last one matters little.
WAVES = 4  # Of the histogram kernels' blocks, where trees share them: their work is unequal.
# Each module's files and kernels. Those that only some fits launch have modules of their own.
MODULES = {
    "tree": (
        "lists.cuh histogram.cuh histogram.cu split.cuh split_screen.cuh split.cu",
        "histogram search_numbers pick_splits",
    ),
    "routing": ("lists.cuh partition.cu", "route_rows reach_leaves"),
    "rows": ("histogram_rows.cu", "copy_by_row"),
    "wide": ("lists.cuh histogram.cuh histogram_wide.cu", "wide_histogram"),
    "categories": ("split.cuh split_sorting.cuh split_categories.cu", "search_categories"),
}
_MEMORY_ADVICE = "Use a PagedDMatrix, more GPUs, a lower max_depth or max_bin, or device='cpu'."


class Sums(NamedTuple):
    slots: Array  # int64 (n_slots, n_bins, 2)
    summed: Array
    n_bins: int
    is_short: Array  # bool (n_summed, n_groups): see histogram.cu
    n_groups: int
    candidates: Array  # SPLIT (children searched, n_features)
    n_features: int
    listed: Array  # int32 (children searched, n_lists, list_size)
    n_lists: int  # One for each categorical feature.


@functools.cache
def histogram_source(module: str) -> str:
    return _declared() + "\n".join(map(read_file, MODULES[module][0].split()))


@functools.cache
def _declared() -> str:
    return declarations().text


def declarations() -> Source:
    source = Source().constants(
        THREADS=THREADS,
        HISTOGRAM_THREADS=HISTOGRAM_THREADS,
        SEARCH_THREADS=SEARCH_THREADS,
        ROWS_PER_THREAD=ROWS_PER_THREAD,
        ROUTING_BLOCKS=ROUTING_BLOCKS,
        NEWEST_NODES=NEWEST_NODES,
        FORK_BYTES=FORK_BYTES,
        MISSING_BIN=MISSING_BIN,
        OUTLIER=quantize.OUTLIER,
        RUN=quantize.RUN,
        FLUSH_COST=1024,
        WIDE_BINS=6144,
    )
    records = {"State": STATE, "Totals": TOTALS, "Split": SPLIT, "Pair": PAIR}
    for name, dtype in records.items():
        source.record(name, dtype)
    page, one_split = Page(0, 0, Pointer(np.uint8), INTS), Record(SPLIT)
    lists = Lists(INTS, INTS, INTS, INTS, INTS, Pointer(np.uint8), 0, INTS)
    sums = Sums(LONGS, LONGS, 0, FLAGS, 0, one_split, 0, INTS, 0)
    calls: list[tuple[Any, ...]] = [
        (quantize.whole_row, STATES, GRADIENTS, 0),
        (split.split_score, ONE_STATE, ONE_TOTAL, 0, 0, 0),
        (split.order_of, 0, 0, 0),
        (split.record_split, one_split, 0.0, 0.0, 0, 0, 0, 0),
        (split.may_split, GROWTH, FEATURES, 0, 0),
        (split.next_drawn, ONE_STATE, 0, 0, 0, 0),
        (split.category_key, ONE_STATE, ONE_TOTAL, 0, 0),
        (split.is_bulk, 0, 0),
        (split.owed_to_followers, ONE_STATE, ONE_TOTAL, 0.0, 0, 0, 0, 0),
        (split.has_lighter_twin, 0, 0, 0, 0),
        (split.subset_penalty, ONE_STATE, FLOATS, 0, 0),
        (histogram.adopt_split, GROWTH, FEATURES, 0, one_split),
        (histogram.adopt_category, GROWTH, 0, INTS, 0, 0, 0),
        (partition.child_for_bin, GROWTH, 0, 0),
    ]
    declare(source, (GROWTH, GRADIENTS, FEATURES, page, lists, sums), calls)
    return source.file("block.cuh")


def tree_blocks(runtime: Runtime, per_multiprocessor: int, n_trees: int) -> int:
    """One tree's part of a grid that fills the card."""
    whole = per_multiprocessor * runtime.multiprocessors
    return min(-(-WAVES * whole // n_trees), whole)


def _slot_bins(cuts: Cuts, n_groups: int, lane_bits: int) -> NDArray[np.int64]:
    """The first bin of the feature in each group's 32 slots, or -1 for padding."""
    firsts = np.full(32 * n_groups, -1, np.int64)
    firsts[: len(cuts.narrow)] = cuts.offsets[cuts.narrow]
    return firsts if lane_bits == 3 else np.resize(firsts[: 4 << lane_bits], 32)


class CudaHistogram:
    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend

    def expect(self, in_lanes: bool) -> None:
        """Start compiling what every tree launches."""
        runtime = self._backend.runtime
        for source in (histogram_source("tree"), histogram_source("routing"), quantize_source()):
            runtime.prepare(for_lanes(source) if in_lanes else source)
        runtime.prepare(histogram_source("rows"))

    def share(self, work: SharedWork) -> SharedHistograms:
        return _Shared(self._backend, work)


class _Shared:
    def __init__(self, backend: CudaBackend, work: SharedWork) -> None:
        self.work, self.runtime = work, backend.runtime
        runtime, cuts = backend.runtime, work.cuts
        self.is_alone = work.resident is not None and backend.comm.size == 1
        self.kernels = {
            name: runtime.kernel(histogram_source(module), name)
            for module, (_, names) in MODULES.items()
            for name in names.split()
        }
        self.n_groups = -(-len(cuts.narrow) // 32)
        self.lane_bits = min(max(len(cuts.narrow) - 1, 3).bit_length() - 2, 3)
        n_words = self.n_groups * work.page_rows << self.lane_bits
        self.require_memory(4 * n_words)
        self.by_row = runtime.empty(n_words, np.uint32)
        self.slot_bins = runtime.upload(_slot_bins(cuts, self.n_groups, self.lane_bits))
        self.wide = runtime.upload(cuts.wide.astype(np.int32))
        self.categorical = runtime.upload(np.flatnonzero(cuts.is_categorical).astype(np.int32))
        self.list_of = runtime.upload((np.cumsum(cuts.is_categorical) - 1).astype(np.int32))

    def require_memory(self, n_bytes: int) -> None:
        if n_bytes > 2**24:  # Asking costs more than a small job does.
            devices.require_memory(self.runtime, n_bytes, _MEMORY_ADVICE)

    def blocks(self, per_multiprocessor: int) -> int:
        return tree_blocks(self.runtime, per_multiprocessor, self.work.n_trees)

    def running_starts(self) -> None:
        return None

    def load(self, page: Page) -> None:
        grid = -(-(page.n_rows << self.lane_bits) // THREADS), min(self.n_groups, 1024)
        n_narrow = len(self.work.cuts.narrow)
        self.kernels["copy_by_row"](grid, THREADS, page, n_narrow, self.lane_bits, self.by_row)

    def for_tree(self, work: TreeWork) -> TreeHistograms:
        return _Tree(self, work)


class _Tree:
    def __init__(self, shared: _Shared, work: TreeWork) -> None:
        self._shared, self._work, self._kernels = shared, work, shared.kernels
        runtime, cuts, n_rows = shared.runtime, shared.work.cuts, shared.work.page_rows
        step_width, n_bins = work.growth.pairs.size, int(cuts.offsets[-1])
        n_slots, n_summed = work.cache.n_slots, shared.work.n_summed
        n_categorical, n_searched = shared.categorical.size, 2 * min(step_width, n_summed)
        shared.require_memory(
            12 * n_rows
            + 16 * n_bins * (n_slots + n_summed)
            + n_searched * cuts.n_features * SPLIT.itemsize
        )
        n_blocks = shared.blocks(ROUTING_BLOCKS)
        self._router = Router(runtime, shared.kernels, work, n_rows, n_blocks, shared.work.resident)
        self.leaves = self._router.leaves
        self.summed = runtime.zeros((n_summed, 2 * n_bins), np.int64)
        self.slots = runtime.empty((n_slots, 2 * n_bins), np.int64)
        self._sums = Sums(
            self.slots,
            self.summed,
            n_bins,
            runtime.zeros((n_summed, shared.n_groups), bool),
            shared.n_groups,
            runtime.empty(n_searched * cuts.n_features, SPLIT),
            cuts.n_features,
            runtime.empty(n_searched * n_categorical * work.growth.list_size, np.int32),
            n_categorical,
        )

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        self._router.route(number, page, listing)

    def accumulate(self, number: int, page: Page) -> None:
        shared, work, kernels, sums = self._shared, self._work, self._kernels, self._sums
        rows = work.growth, work.gradients, page, self._router.page_lists(number)
        if shared.n_groups:
            kernels["histogram"](
                shared.blocks(min(max(shared.runtime.max_shared_bytes // SHARED_BYTES, 1), 2)),
                HISTOGRAM_THREADS,
                *rows,
                shared.by_row,
                shared.slot_bins,
                shared.n_groups,
                shared.lane_bits,
                sums.n_bins,
                sums.summed,
                sums.is_short,
                shared.is_alone,
                shared=SHARED_BYTES,
            )
        if shared.wide.size:
            kernels["wide_histogram"](
                shared.blocks(2),
                HISTOGRAM_THREADS,
                *rows,
                work.features,
                shared.wide,
                shared.wide.size,
                sums.n_bins,
                sums.summed,
            )

    def search(self, most_pairs: int) -> None:
        shared, kernels, n_features = self._shared, self._kernels, self._shared.work.cuts.n_features
        histograms = self._work.growth, self._work.features, self._sums
        most_listed = self._work.growth.list_size - 1
        capacity = 2 * most_listed + max(most_listed, SPARE_PLACES)
        kernels["search_categories"](
            (shared.categorical.size, 2 * most_pairs),
            THREADS,
            *histograms,
            shared.categorical,
            capacity,
            shared=12 * capacity,
        )
        n_blocks = min(shared.blocks(SEARCH_BLOCKS_PER_MULTIPROCESSOR), n_features * most_pairs)
        kernels["search_numbers"](n_blocks, SEARCH_THREADS, *histograms)
        lists = self._router.lists
        kernels["pick_splits"](2 * most_pairs, THREADS, *histograms, shared.list_of, lists)

    def finish(self) -> None:
        self.reach_leaves(None)

    def reach_leaves(self, margins: Array | None) -> None:
        self._router.reach_leaves(margins)
