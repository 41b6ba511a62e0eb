"""Growing on a GPU: the source of its kernels, rounding the gradients, and choosing nodes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.source import Pointer, Record, Source
from gpuboost.backends.stages import nodes
from gpuboost.backends.stages import quantize as rounding
from gpuboost.backends.stages import split as scores
from gpuboost.backends.stages.growing import (
    MOST_LISTED,
    MOST_PAIRS,
    PAIR,
    SPLIT,
    STATE,
    TOTALS,
    Features,
    Gradients,
    Growth,
    Histograms,
    HistogramWork,
)
from gpuboost.layout import NODE, Array, Page

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
HISTOGRAM_THREADS = 512
SEARCH_THREADS = 64
ROWS_PER_THREAD = 8

PLAN = np.dtype(
    [("start", np.int64), *((n, np.int32) for n in ("first", "count", "staged", "may_be_short"))],
    align=True,
)
"""A fresh node's list: its start in the line of work, its entries, and its row in `staged`."""


class Lists(NamedTuple):
    entries: Array  # int32 (page_rows, 2)
    outliers: Array  # int32 (page_rows,)
    cursors: Array  # int32: entries so far for each fresh node; at 2 * MOST_PAIRS, outliers
    has_outliers: Array  # int32 (2 * batch,): for each fresh node
    plan: Array  # PLAN (2 * batch + 1,)


class Sums(NamedTuple):
    slots: Array  # int64 (n_slots, n_bins, 2)
    staged: Array
    n_bins: int
    is_short: Array  # bool (n_staged, n_groups): see histogram.cu
    n_groups: int
    candidates: Array  # SPLIT (fresh nodes searched, n_candidates)
    n_candidates: int
    listed: Array  # int32 (fresh nodes searched, categorical features, 2, list_size)


@functools.cache
def growing_source() -> str:
    ints, longs, floats, flags = (Pointer(kind) for kind in (np.int32, np.int64, float, bool))
    state, tree, total, split = Pointer(STATE), Record(STATE), Record(TOTALS), Record(SPLIT)
    growth = Growth(
        state, Pointer(NODE), Pointer(TOTALS), Pointer(SPLIT), Pointer(PAIR), ints, 0, ints
    )
    gradients = Gradients(floats, floats, 0, ints, longs, longs)
    features = Features(longs, floats, flags, flags, ints, flags, 0, floats)
    page = Page(0, 0, Pointer(np.uint8), ints)
    source = Source().constants(
        THREADS=THREADS,
        HISTOGRAM_THREADS=HISTOGRAM_THREADS,
        SEARCH_THREADS=SEARCH_THREADS,
        ROWS_PER_THREAD=ROWS_PER_THREAD,
        MOST_PAIRS=MOST_PAIRS,
        MOST_LISTED=MOST_LISTED,
        EXPONENTS=rounding.EXPONENTS,
        OUTLIER=rounding.OUTLIER,
        RUN=rounding.RUN,
        FLUSH_COST=1024,
        WIDE_BINS=6144,
    )
    records = {"State": STATE, "Totals": TOTALS, "Split": SPLIT, "Pair": PAIR, "Plan": PLAN}
    for name, dtype in records.items():
        source.record(name, dtype)
    lists = Lists(ints, ints, ints, ints, Pointer(PLAN))
    sums = Sums(longs, longs, 0, flags, 0, split, 0, ints)
    for bundle in (growth, gradients, features, page, lists, sums):
        source.bundle(type(bundle).__name__, bundle)
    calls: list[tuple[Any, ...]] = [
        (rounding.exponent_of, 0.0),
        (rounding.least_exponent, state, 0),
        (rounding.ranks_wanted, 0, 0),
        (rounding.set_scale, state, True, 0, 0, 0, 0),
        (rounding.note_failure, state, 0),
        (rounding.pack, 0, 0),
        (rounding.square, 0),
        (rounding.whole_row, state, gradients, 0),
        (scores.split_score, tree, total, 0, 0, 0),
        (scores.order_of, 0, 0, 0),
        (scores.record_split, split, 0.0, 0.0, 0, 0, 0, 0),
        (scores.may_split, growth, features, 0, 0),
        (scores.category_key, tree, total, 0, 0),
        (scores.is_bulk, 0, 0),
        (scores.owed_to_followers, tree, total, 0.0, 0, 0, 0, 0),
        (scores.has_lighter_twin, 0, 0, 0, 0),
        (scores.subset_penalty, tree, floats, 0, 0),
        (nodes.priority, growth, 0),
        (nodes.split_node, growth, 0, 0),
        (nodes.room_for_pairs, growth),
        (nodes.end_step, growth, 0, 0),
        (nodes.adopt_split, growth, features, 0, split),
        (nodes.adopt_category, growth, 0, ints, 0, 0, 0),
        (nodes.child_of, growth, features, page, 0, 0),
    ]
    for program, *examples in calls:
        source.function(program, *examples, name=program.__name__)
    for name in ("block.cuh", "growing.cu", "partition.cu", "histogram.cu", "split.cu"):
        source.file(name)
    return source.text


class CudaGrowing:
    def __init__(self, backend: CudaBackend) -> None:
        self.runtime, self.comm = backend.runtime, backend.comm
        # Loaded now, since loading is not allowed while a graph is captured.
        self._count, self._set_scales, self._round, self._choose = (
            self.runtime.kernel(growing_source(), name)
            for name in ("count_exponents", "set_scales", "round_gradients", "choose_nodes")
        )

    def _grid(self, n_rows: int) -> int:
        return min(-(-n_rows // (8 * THREADS)), 8 * self.runtime.multiprocessors)

    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        self._count(self._grid(gradients.n_rows), THREADS, state, gradients)

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        self._set_scales(1, THREADS, state, gradients)
        self._round(self._grid(gradients.n_rows), THREADS, state, gradients)

    def choose(self, growth: Growth) -> None:
        self._choose(1, THREADS, growth)

    def histograms(self, work: HistogramWork) -> Histograms:
        from gpuboost.backends.cuda.histogram import CudaHistograms

        return CudaHistograms(self, work)
