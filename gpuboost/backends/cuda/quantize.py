"""Rounding the gradients on a GPU. The kernels are in quantize.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cuda.examples import GRADIENTS, STATES, declare
from gpuboost.backends.cuda.source import Source
from gpuboost.backends.stages import quantize
from gpuboost.backends.stages.growing import STATE
from gpuboost.backends.stages.quantize import Gradients
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256


@functools.cache
def quantize_source() -> str:
    source = Source().constants(THREADS=THREADS, EXPONENTS=quantize.EXPONENTS)
    calls: list[tuple[Any, ...]] = [
        (quantize.exponent_of, 0.0),
        (quantize.least_exponent, STATES, 0),
        (quantize.ranks_wanted, 0, 0),
        (quantize.set_scale, STATES, True, 0, 0, 0, 0),
        (quantize.note_failure, STATES, 0),
        (quantize.pack, 0, 0),
        (quantize.square, 0),
        (quantize.whole_row, STATES, GRADIENTS, 0),
    ]
    declare(source.record("State", STATE), [GRADIENTS], calls)
    return source.file("block.cuh").file("quantize.cu").text


class CudaQuantize:
    def __init__(self, backend: CudaBackend) -> None:
        self._most_blocks = 8 * backend.runtime.multiprocessors
        self._count, self._set_scales, self._round = (
            backend.runtime.kernel(quantize_source(), name)
            for name in ("count_exponents", "set_scales", "round_gradients")
        )

    def _grid(self, n_rows: int) -> int:
        return min(-(-n_rows // (8 * THREADS)), self._most_blocks)

    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        self._count(self._grid(gradients.n_rows), THREADS, state, gradients)

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        self._set_scales(1, THREADS, state, gradients)
        self._round(self._grid(gradients.n_rows), THREADS, state, gradients)
