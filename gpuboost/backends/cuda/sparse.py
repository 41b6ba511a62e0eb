"""Histograms of sparse data on a GPU. Rows are routed and listed as in `histogram`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda import devices, histogram
from gpuboost.backends.cuda.examples import (
    FEATURES,
    GROWTH,
    INTS,
    LONGS,
    ONE_STATE,
    ONE_TOTAL,
    declare,
)
from gpuboost.backends.cuda.histogram import HISTOGRAM_THREADS, histogram_source, tree_blocks
from gpuboost.backends.cuda.partition import ROUTING_BLOCKS, THREADS, Router
from gpuboost.backends.cuda.source import Pointer, Record
from gpuboost.backends.stages import sparse
from gpuboost.backends.stages.growing import SPLIT
from gpuboost.backends.stages.histogram import TreeWork
from gpuboost.backends.stages.sparse import COLUMN, SharedSparse, SparseBins, SparseTree, SparseWork
from gpuboost.layout import Array, Page

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

TILE_CELLS = 2 * THREADS
_FILES = "lists.cuh histogram.cuh sparse.cu"
_KERNELS = "look_up_bins sparse_histogram search_cells pick_tiles"
_MEMORY_ADVICE = "Use a lower max_depth or max_bin, or device='cpu'."


class CellSums(NamedTuple):
    tiles: Array  # int64 (n_tiles + 1,): the first feature of each
    owners: Array  # int32 (n_cells,): each cell's feature
    slots: Array  # int64 (n_slots, n_cells, 2)
    summed: Array  # The same, for each pair that is searched.
    offers: Array  # SPLIT (children searched, n_tiles)


@functools.cache
def sparse_source() -> str:
    bins, column = SparseBins(LONGS, Pointer(np.uint16), Pointer(COLUMN), 0, 0), Record(COLUMN)
    two, best = (0, 0), (0.0, 0, 0, 0)
    source = histogram.declarations().record("Column", COLUMN)
    source.bundle("Two", two).bundle("Best", best)
    calls: list[tuple[Any, ...]] = [
        (sparse.bin_in_row, bins, 0, 0),
        (sparse.threshold_of, column, 0),
        (sparse.has_missing_cell, column),
        (sparse.run_up, column, ONE_TOTAL, LONGS, LONGS),
        (sparse.try_threshold, ONE_STATE, ONE_TOTAL, 0, 0, two, two, best),
        (sparse.pick_split, 0, GROWTH, FEATURES, Pointer(SPLIT), 0),
    ]
    declare(source, (bins, CellSums(LONGS, INTS, LONGS, LONGS, Pointer(SPLIT))), calls)
    for name in _FILES.split():
        source.file(name)
    return source.text


class CudaSparse:
    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend

    def share(self, work: SparseWork) -> SharedSparse:
        return _Shared(self._backend, work)


class _Shared:
    def __init__(self, backend: CudaBackend, work: SparseWork) -> None:
        self.work, self.runtime = work, backend.runtime
        runtime, columns = backend.runtime, work.columns
        self.kernels = {name: runtime.kernel(sparse_source(), name) for name in _KERNELS.split()}
        for name in histogram.MODULES["routing"][1].split():
            self.kernels[name] = runtime.kernel(histogram_source("routing"), name)
        self.tiles = runtime.upload(sparse.cut_into_tiles(columns, TILE_CELLS))
        self.owners = runtime.upload(sparse.owners_of(columns))
        self.is_narrow = bool(sparse.is_narrow(columns).all())
        self.places = runtime.upload(np.full(len(columns), 0 if self.is_narrow else ~0, np.int32))

    def for_tree(self, work: TreeWork) -> SparseTree:
        return _Tree(self, work)


class _Tree:
    def __init__(self, shared: _Shared, work: TreeWork) -> None:
        self._shared, self._work, self._kernels = shared, work, shared.kernels
        runtime, bins, n_summed = shared.runtime, shared.work.bins, shared.work.n_summed
        n_rows, self._n_tiles = bins.n_rows, shared.tiles.size - 1
        n_bytes = 20 * n_rows + 16 * bins.n_cells * (work.cache.n_slots + n_summed)
        if n_bytes > 2**24:  # Asking costs more than a small job does.
            devices.require_memory(runtime, n_bytes, _MEMORY_ADVICE)
        narrow = runtime.zeros(n_rows if shared.is_narrow else 0, np.uint8)
        self._page = Page(0, n_rows, narrow, runtime.zeros(n_rows - narrow.size, np.int32))
        routed = work._replace(features=work.features._replace(places=shared.places))
        n_blocks = tree_blocks(runtime, ROUTING_BLOCKS, shared.work.n_trees)
        self._router = Router(runtime, shared.kernels, routed, n_rows, n_blocks, self._page)
        self.leaves = self._router.leaves
        self._sums = CellSums(
            shared.tiles,
            shared.owners,
            slots=runtime.empty((work.cache.n_slots, 2 * bins.n_cells), np.int64),
            summed=runtime.zeros((n_summed, 2 * bins.n_cells), np.int64),
            offers=runtime.empty(2 * n_summed * self._n_tiles, SPLIT),
        )

    def route(self, is_root: bool, summing: bool) -> None:
        shared, kernels, page, lists = self._shared, self._kernels, self._page, self._router.lists
        growth, gradients, bins = self._work.growth, self._work.gradients, shared.work.bins
        if not is_root:
            grid = -(-page.n_rows // THREADS)
            kernels["look_up_bins"](grid, THREADS, growth, bins, page, lists, shared.is_narrow)
        self._router.route(0, page, listing=summing)
        if summing:
            grid = tree_blocks(shared.runtime, 2, shared.work.n_trees)
            rows = growth, gradients, page, lists
            kernels["sparse_histogram"](grid, HISTOGRAM_THREADS, *rows, bins, self._sums.summed)

    def search(self, most_pairs: int) -> None:
        growth, features, sums = self._work.growth, self._work.features, self._sums
        grid, bins = (self._n_tiles, most_pairs), self._shared.work.bins
        self._kernels["search_cells"](grid, THREADS, growth, features, bins, sums)
        n_blocks = -(-2 * most_pairs // THREADS)
        self._kernels["pick_tiles"](
            n_blocks, THREADS, growth, features, sums, self._n_tiles, self._router.lists
        )

    def finish(self) -> None:
        self._router.reach_leaves(None)
