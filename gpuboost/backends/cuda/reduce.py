"""Exact sums, running sums and sorting on a GPU. The kernels: reduce.cu, scan.cu and sort.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.cuda.source import Arguments, Pointer, Source
from gpuboost.backends.stages.reduce import Program, Reductions
from gpuboost.layout import Array
from gpuboost.portable.exact import LIMBS, split

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
ROUNDS = 8  # Values that a thread takes at the least, which pays for its block's set-up.
BLOCKS_PER_MULTIPROCESSOR = 4
SHARED_BYTES = 48 * 1024
SORT_ITEMS = 7  # Keys for each thread.
SORT_TILE = THREADS * SORT_ITEMS
MAX_KEYS = 2**32  # A position takes 32 bits between launches.

_sources: dict[tuple[Program, str, str], str] = {}


def reduce_source(stage: Program, width: int, arguments: tuple[Any, ...]) -> str:
    bound = Arguments(arguments)
    key = stage, bound.parameters, bound.call
    if key not in _sources:
        source = Source()
        source.constants(LIMBS=LIMBS, WIDTH=width, THREADS=THREADS)
        source.function(split, 0.0, name="split_term")
        name = source.function(stage, 0, 0, 0, Pointer(np.float64), *arguments)
        source.file("reduce.cu")
        parameters, call = (f", {bound.parameters}", f", {bound.call}") if arguments else ("", "")
        source.append(
            'extern "C" __global__ void __launch_bounds__(THREADS, 1)\n'
            f"reduce(long long count, int n_limbs, int copies, long long* sums{parameters}) {{\n"
            "    extern __shared__ unsigned cells[];\n"
            "    const auto terms_of = [&](long long index, double* terms) {\n"
            f"        return {name}(index, 0, 1, terms{call});\n"
            "    };\n"
            "    accumulate(terms_of, count, n_limbs, copies, cells, sums);\n"
            "}\n"
        )
        _sources[key] = source.text
    return _sources[key]


@functools.cache
def scan_source() -> str:
    source = Source()
    source.constants(THREADS=THREADS, ROUNDS=ROUNDS)
    source.file("scan.cu")
    return source.text


@functools.cache
def sort_source() -> str:
    return Source().constants(THREADS=THREADS, ITEMS=SORT_ITEMS).file("sort.cu").text


class CudaReductions(Reductions):
    _backend: CudaBackend

    def cumsum(self, values: Array) -> Array:
        backend, length = self._backend, values.shape[-1]
        sums = backend.empty(values.shape, np.int64)
        if values.size == 0:
            return sums
        n_rows, n_tiles = values.size // length, -(-length // (THREADS * ROUNDS))
        tile_sums = backend.empty((n_rows, n_tiles), np.int64)
        if n_tiles > 1:
            sum_tiles = backend.runtime.kernel(scan_source(), "sum_tiles")
            sum_tiles(tile_sums.size, THREADS, values, length, n_tiles, tile_sums)
            tile_sums = self.cumsum(tile_sums)
        scan_tiles = backend.runtime.kernel(scan_source(), "scan_tiles")
        scan_tiles(tile_sums.size, THREADS, values, length, n_tiles, tile_sums, sums)
        return sums

    def argsort(self, keys: Array) -> Array:
        backend, count = self._backend, keys.size
        if count > MAX_KEYS:
            raise ValueError(f"a GPU can sort at most {MAX_KEYS:,} keys, got {count:,}")
        n_tiles = -(-count // SORT_TILE)
        n_merges = max(n_tiles - 1, 0).bit_length()
        # Launches write to two pairs of (keys, positions) in turn, and the last leaves the result
        # where the first pair's keys were. An array that no launch uses has no elements.
        order = backend.empty(count, np.int64)
        other_keys = backend.empty(count if n_merges > 0 else 0, np.int64)
        pairs = (
            (order, backend.empty(count if n_merges > 1 else 0, np.uint32)),
            (other_keys, backend.empty(other_keys.size, np.uint32)),
        )
        target, source = pairs[::-1] if n_merges % 2 else pairs
        sort_tiles = backend.runtime.kernel(sort_source(), "sort_tiles")
        sort_tiles(n_tiles, THREADS, keys, count, n_merges == 0, *target)
        merge_runs = backend.runtime.kernel(sort_source(), "merge_runs")
        for merge in range(n_merges):
            source, target = target, source
            merge_runs(n_tiles, THREADS, *source, count, 2**merge, merge == n_merges - 1, *target)
        return order

    def _accumulate(
        self, stage: Program, count: int, width: int, arguments: tuple[Any, ...], sums: Array
    ) -> None:
        runtime, bound = self._backend.runtime, Arguments(arguments)
        launch = runtime.kernel(reduce_source(stage, width, arguments), "reduce")
        room = min(32, SHARED_BYTES // sums.nbytes)
        copies = 1 << (room.bit_length() - 1) if room else 0
        wanted = -(-count // (THREADS * ROUNDS))
        blocks = min(wanted, BLOCKS_PER_MULTIPROCESSOR * runtime.multiprocessors)
        values = count, sums.size if copies else 0, copies, sums, *bound.values
        launch(blocks, THREADS, *values, shared=copies * sums.nbytes)
