"""Rounding the gradients on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import larger, load, part_of, smaller, store, to_int
from gpuboost.backends.stages import quantize
from gpuboost.backends.stages.quantize import EXPONENTS, LARGEST, OUTLIER, Gradients, Writer
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_add, float_bits

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

ROWS_TO_COUNT = 4096  # That repay a task's pass over its own counts.
BLOCK = 256  # Rows that are looked through again, if one of them is large.

_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = float_bits(_ROUNDER)


@loop
def _count(task: Task, state: Array, gradients: Gradients, scratch: Array, n_threads: int) -> None:
    """`scratch` starts and ends as zeros."""
    start, stop = share_of(task, gradients.n_rows)
    is_alone = task.n_tasks == 1
    counts = gradients.exponents if is_alone else part_of(scratch, task.thread, n_threads)
    for at in range(state[0].first + start, state[0].first + stop):
        g = quantize.exponent_of(load(gradients.g, at))
        h = quantize.exponent_of(load(gradients.h, at)) + EXPONENTS
        store(counts, g, load(counts, g) + 1)
        store(counts, h, load(counts, h) + 1)
    for cell in range(0 if is_alone else 2 * EXPONENTS):
        if load(counts, cell) != 0:
            atomic_add(gradients.exponents, cell, load(counts, cell))
            store(counts, cell, 0)


@loop
def _set_scales(task: Task, state: Array, gradients: Gradients) -> None:
    n_slight = 0
    for side in range(1, -1, -1):  # The hessians first, for n_slight.
        counts = gradients.exponents[side * EXPONENTS :]
        quantize.note_failure(state, counts[EXPONENTS - 1])
        count = 0
        for exponent in range(1, EXPONENTS - 1):
            count += load(counts, exponent)
        for exponent in range(1, quantize.least_exponent(state, count) * side):
            n_slight += load(counts, exponent)
        median_rank, high_rank = quantize.ranks_wanted(count, n_slight)
        median = high = top = seen = 0
        while seen < count:
            top += 1
            median = top if seen < median_rank else median
            high = top if seen < high_rank else high
            seen += load(counts, top)
        quantize.set_scale(state, side == 1, count, median, high, top)
    for index in range(2 * EXPONENTS):
        store(gradients.exponents, index, 0)
    gradients.sums[0] = gradients.sums[1] = gradients.sums[2] = 0


@inline
def _round_small(scaled: float) -> int:
    """As `whole`, below LARGEST + 1. AVX2 has no conversion to int64, so an addition rounds."""
    limited = smaller(larger(scaled, -float(LARGEST)), float(LARGEST))
    return float_bits(limited + _ROUNDER) - _ROUNDER_BITS


@loop
def _round(task: Task, state: Array, gradients: Gradients) -> None:
    """The first loop vectorises. It only marks the rows that are too large for it."""
    first, g_scale, h_scale = state[0].first, state[0].g_scale, state[0].h_scale
    sum_g = sum_h = sum_squares = 0
    start, stop = share_of(task, gradients.n_rows)
    for block in range(start, stop, BLOCK):
        n_large, packed = 0, gradients.packed[block : min(block + BLOCK, stop)]
        for row in range(len(packed)):
            scaled_g = load(gradients.g, first + block + row) * g_scale
            scaled_h = load(gradients.h, first + block + row) * h_scale
            is_small = (abs(scaled_g) < LARGEST + 1.0) & (abs(scaled_h) < LARGEST + 1.0)
            g, h = (
                _round_small(scaled_g) & -to_int(is_small),
                _round_small(scaled_h) & -to_int(is_small),
            )
            store(packed, row, (h << 16) | (g & 0xFFFF) if is_small else OUTLIER)
            size = to_int(np.int32(g))
            sum_g, sum_h, sum_squares = sum_g + g, sum_h + h, sum_squares + size * size
            n_large += not is_small
        for row in range(len(packed) if n_large else 0):
            if load(packed, row) == OUTLIER:
                g, h = quantize.whole_row(state, gradients, block + row)
                store(packed, row, quantize.pack(g, h))
                sum_g, sum_h, sum_squares = sum_g + g, sum_h + h, sum_squares + quantize.square(g)
    atomic_add(gradients.sums, 0, sum_g)
    atomic_add(gradients.sums, 1, sum_h)
    atomic_add(gradients.sums, 2, sum_squares)


class CpuQuantize:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend, self._threads, self._queue = backend, backend.threads, backend.queue
        self._scratch = np.zeros((self._threads.count, 2 * EXPONENTS), np.int64)

    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        n_rows, n_threads = gradients.n_rows, self._threads.count
        n_tasks = max(min(n_threads, n_rows // ROWS_TO_COUNT), 1)
        launch = _count.bind(n_tasks, state, gradients, self._scratch, n_threads, cost=n_rows)
        self._queue.submit(launch)

    def write_and_count(self, state: Array, gradients: Gradients, writer: Writer) -> None:
        program, arguments, cost = writer
        self._backend.for_each(program, gradients.n_rows, *arguments, cost=cost)
        self.count_exponents(state, gradients)

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        n_tasks = self._threads.tasks_for(gradients.n_rows, 1)
        self._queue.submit(_set_scales.bind(1, state, gradients))
        self._queue.submit(_round.bind(n_tasks, state, gradients, cost=gradients.n_rows))
