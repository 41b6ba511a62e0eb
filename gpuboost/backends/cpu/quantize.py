"""Rounding the gradients on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.primitives import load, part_of, store
from gpuboost.backends.stages import quantize
from gpuboost.backends.stages.quantize import EXPONENTS, Gradients
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_add

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

ROWS_TO_COUNT = 16_384  # That repay a task's pass over its own counts.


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


@loop
def _round(task: Task, state: Array, gradients: Gradients) -> None:
    first, g_scale, h_scale = state[0].first, state[0].g_scale, state[0].h_scale
    sum_g = sum_h = sum_squares = 0
    start, stop = share_of(task, gradients.n_rows)
    for row in range(start, stop):
        g = quantize.whole(load(gradients.g, first + row), g_scale)
        h = quantize.whole(load(gradients.h, first + row), h_scale)
        store(gradients.packed, row, quantize.pack(g, h))
        sum_g, sum_h, sum_squares = sum_g + g, sum_h + h, sum_squares + quantize.square(g)
    atomic_add(gradients.sums, 0, sum_g)
    atomic_add(gradients.sums, 1, sum_h)
    atomic_add(gradients.sums, 2, sum_squares)


class CpuQuantize:
    def __init__(self, backend: CpuBackend) -> None:
        self._threads, self._queue = backend.threads, backend.queue
        self._scratch = np.zeros((self._threads.count, 2 * EXPONENTS), np.int64)

    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        n_rows, n_threads = gradients.n_rows, self._threads.count
        n_tasks = max(min(n_threads, n_rows // ROWS_TO_COUNT), 1)
        launch = _count.bind(n_tasks, state, gradients, self._scratch, n_threads, cost=n_rows)
        self._queue.submit(launch)

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        n_tasks = self._threads.tasks_for(gradients.n_rows, 1)
        self._queue.submit(_set_scales.bind(1, state, gradients))
        self._queue.submit(_round.bind(n_tasks, state, gradients, cost=gradients.n_rows))
