"""Searching sorted columns on a GPU. Grids are fixed, and kernels read their work on the device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.examples import (
    FLAGS,
    GRADIENTS,
    GROWTH,
    INTS,
    LONGS,
    ONE_STATE,
    ONE_TOTAL,
    STATES,
    declare,
)
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.source import Arguments, Pointer, Record, Source
from gpuboost.backends.stages import presorted, quantize, split
from gpuboost.backends.stages.growing import TOTALS
from gpuboost.backends.stages.presorted import OFFER, Presorted, PresortedWork, Search
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
OWN = 4  # Entries of a tile for each thread.
BLOCKS_PER_MULTIPROCESSOR = 8
_KERNELS = "plan_tiles total_tiles scan_totals move_entries search_tiles pick_offers"


class Tiles(NamedTuple):
    ranges: Array  # int64 (capacity, 2): each node's entries
    pair_firsts: Array  # int64 (step_width + 1,): the first tile of each pair's parent
    child_firsts: Array  # int64 (2 * step_width + 1,)
    before: Array  # int64 (tiles + 1, 2): running sums as each tile starts
    within: Array  # int64 (tiles, warps, 2): from there to where each warp's part starts
    offers: Array  # OFFER (tiles,)


@functools.cache
def presorted_source() -> str:
    entries = Presorted(LONGS, 0, 0, 0, INTS, INTS, 0, FLAGS, 0)
    work = PresortedWork(GROWTH, GRADIENTS, entries, Pointer(np.uint8), Pointer(OFFER))
    tiles, best = Tiles(LONGS, LONGS, LONGS, LONGS, LONGS, Pointer(OFFER)), (0.0, 0, 0, 0)
    three, four = (0, 0, 0), (0, 0, 0, 0)
    source = Source().constants(THREADS=THREADS, OWN=OWN)
    source.record("Totals", TOTALS).record("Offer", OFFER).bundle("Best", best)
    calls: list[tuple[Any, ...]] = [
        (quantize.unpacked_row, STATES, GRADIENTS, 0),
        (split.may_split, GROWTH, entries, 0, 0),
        (presorted.row_of, entries, 0),
        (presorted.first_entry, entries, 0, 0),
        (presorted.first_at_least, LONGS, 0, 0, 0),
        (presorted.describe_segment, ONE_TOTAL, 0, 0, 0, 0, 0),
        (presorted.try_entry, ONE_STATE, ONE_TOTAL, entries, 0, four, three, four, best),
        (presorted.write_offer, Record(OFFER), best, 0, 0),
    ]
    declare(source, (entries, work, tiles), calls)
    return source.file("block.cuh").file("presorted.cu").text


class _CudaSearch:
    def __init__(self, runtime: Runtime, work: PresortedWork) -> None:
        self._kernels = {
            name: runtime.kernel(presorted_source(), name) for name in _KERNELS.split()
        }
        self._work = Arguments(work).values  # Flat: nested structs have the same layout.
        self._n_children, step_width = work.offers.size, work.growth.pairs.size
        n_tiles = work.presorted.n_entries // (THREADS * OWN) + 2 * step_width
        self._grid = min(n_tiles, BLOCKS_PER_MULTIPROCESSOR * runtime.multiprocessors)
        self._tiles = Tiles(
            runtime.empty((work.growth.nodes.size, 2), np.int64),
            runtime.empty(step_width + 1, np.int64),
            runtime.empty(2 * step_width + 1, np.int64),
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
        self._launch("pick_offers", self._n_children)


class CudaPresorting:
    copies = 3

    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def search(self, work: PresortedWork, starts: NDArray[np.int64]) -> Search:
        return _CudaSearch(self._runtime, work)
