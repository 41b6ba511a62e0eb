"""LambdaMART's top pairs on a GPU. The kernel is in pairs.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cuda.examples import FLOATS, LONGS, declare
from gpuboost.backends.cuda.source import Source
from gpuboost.backends.stages import pairs
from gpuboost.backends.stages.pairs import Pairing, Ranked
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS, MOST_THREADS = 128, 512  # The most are for queries too few to fill the card.
TILE_CELLS = 32 * 33  # A gap after each row, so that rows and columns both read without conflict.


@functools.cache
def pairs_source() -> str:
    names = "UP", "DOWN", "HESSIAN", "BETTER_COST", "WORSE_COST", "N_SUMS"
    source = Source().constants(MOST_THREADS=MOST_THREADS, TILE_CELLS=TILE_CELLS)
    source.constants(**{name: getattr(pairs, name) for name in names})
    ranked = Ranked(0, LONGS, LONGS, LONGS, *[FLOATS] * 7)
    pairing = Pairing(0, 0, True, 0, FLOATS)
    calls: list[tuple[Any, ...]] = [
        (pairs.describe_query, ranked, pairing, 0),
        (pairs.pair_terms, ranked, pairing, (0, 0.0, True), 0, 0),
    ]
    return declare(source, (ranked, pairing), calls).file("pairs.cu").text


class CudaPairs:
    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def sum_top(self, ranked: Ranked, pairing: Pairing, sums: Array) -> None:
        runtime, n_queries = self._runtime, ranked.inverse_ideals.size
        threads = THREADS if n_queries > 2 * runtime.multiprocessors else MOST_THREADS
        shared = 8 * TILE_CELLS * (4 if pairing.n_positions else 2)
        kernel = runtime.kernel(pairs_source(), "sum_top_pairs")
        kernel(n_queries, threads, ranked, pairing, sums, shared=shared)
