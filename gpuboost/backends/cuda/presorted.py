"""Searching sorted columns on a GPU. Grids are fixed, and kernels read their work on the device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.source import Arguments, Pointer, Record, Source
from gpuboost.backends.stages import presorted as columns
from gpuboost.backends.stages import quantize as rounding
from gpuboost.backends.stages import split as scores
from gpuboost.backends.stages.growing import PAIR, SPLIT, STATE, TOTALS, Gradients, Growth
from gpuboost.backends.stages.presorted import OFFER, ColumnWork, Search, Sorted
from gpuboost.layout import NODE, Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
OWN = 4  # Entries of a tile for each thread.
BLOCKS_PER_MULTIPROCESSOR = 8
_KERNELS = "plan_tiles total_tiles scan_totals move_entries search_tiles pick_offers"


class Tiles(NamedTuple):
    ranges: Array  # int64 (capacity, 2): each node's entries
    pair_firsts: Array  # int64 (batch + 1,): the first tile of each pair's parent
    fresh_firsts: Array  # int64 (2 * batch + 1,)
    before: Array  # int64 (tiles + 1, 2): running sums as each tile starts
    within: Array  # int64 (tiles, warps, 2): from there to where each warp's part starts
    offers: Array  # OFFER (tiles,)


@functools.cache
def columns_source() -> str:
    ints, longs, floats, flags = (Pointer(kind) for kind in (np.int32, np.int64, float, bool))
    state, tree, total = Pointer(STATE), Record(STATE), Record(TOTALS)
    growth = Growth(
        state, Pointer(NODE), Pointer(TOTALS), Pointer(SPLIT), Pointer(PAIR), ints, 0, ints
    )
    gradients = Gradients(floats, floats, 0, ints, longs, longs)
    entries = Sorted(longs, 0, 0, 0, ints, ints, 0, flags, 0)
    work = ColumnWork(growth, gradients, entries, Pointer(np.uint8), Pointer(OFFER))
    tiles, best = Tiles(longs, longs, longs, longs, longs, Pointer(OFFER)), (0.0, 0, 0, 0)
    source = Source().constants(THREADS=THREADS, OWN=OWN)
    source.record("Totals", TOTALS).record("Offer", OFFER).bundle("Best", best)
    for bundle in (entries, work, tiles):
        source.bundle(type(bundle).__name__, bundle)
    calls: list[tuple[Any, ...]] = [
        (rounding.unpacked_row, state, gradients, 0),
        (scores.may_split, growth, entries, 0, 0),
        (columns.row_of, entries, 0),
        (columns.first_entry, entries, 0, 0),
        (columns.first_at_least, longs, 0, 0, 0),
        (columns.describe_segment, total, 0, 0, 0, 0, 0),
        (columns.try_entry, tree, total, entries, 0, (0,) * 4, (0,) * 3, (0,) * 4, best),
        (columns.write_offer, Record(OFFER), best, 0, 0),
    ]
    for program, *examples in calls:
        source.function(program, *examples, name=program.__name__)
    return source.file("block.cuh").file("presorted.cu").text


class _CudaSearch:
    def __init__(self, runtime: Runtime, work: ColumnWork) -> None:
        self._kernels = {name: runtime.kernel(columns_source(), name) for name in _KERNELS.split()}
        self._work = Arguments(work).values  # Flat: nested structs have the same layout.
        self._n_fresh, batch = work.offers.size, work.growth.pairs.size
        n_tiles = work.columns.n_entries // (THREADS * OWN) + 2 * batch
        self._grid = min(n_tiles, BLOCKS_PER_MULTIPROCESSOR * runtime.multiprocessors)
        self._tiles = Tiles(
            runtime.empty((work.growth.nodes.size, 2), np.int64),
            runtime.empty(batch + 1, np.int64),
            runtime.empty(2 * batch + 1, np.int64),
            runtime.empty((n_tiles + 1, 2), np.int64),
            runtime.empty((n_tiles, THREADS // 32, 2), np.int64),
            runtime.empty(n_tiles, OFFER),
        )

    def _launch(self, name: str, grid: int, *arguments: Any) -> None:
        self._kernels[name](grid, THREADS, self._work, self._tiles, *arguments)

    def _sum_tiles(self, searching: bool) -> None:
        self._launch("plan_tiles", 1, searching)
        self._launch("total_tiles", self._grid, searching)
        self._launch("scan_totals", 1, searching)

    def run(self, is_root: bool) -> None:
        if not is_root:
            self._sum_tiles(searching=False)
            self._launch("move_entries", self._grid)
        self._sum_tiles(searching=True)
        self._launch("search_tiles", self._grid)
        self._launch("pick_offers", self._n_fresh)


class CudaColumns:
    copies = 3

    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def search(self, work: ColumnWork, starts: NDArray[np.int64]) -> Search:
        return _CudaSearch(self._runtime, work)
