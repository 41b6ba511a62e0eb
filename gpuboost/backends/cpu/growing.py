"""Growing on the CPU: rounding the gradients, and choosing the nodes to split."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cpu.runtime.jit import kernel
from gpuboost.backends.cpu.runtime.primitives import load, store
from gpuboost.backends.cpu.runtime.threads import WORTH_A_THREAD
from gpuboost.backends.stages import nodes
from gpuboost.backends.stages import quantize as rounding
from gpuboost.backends.stages.growing import Gradients, Growth, Histograms, HistogramWork
from gpuboost.backends.stages.quantize import EXPONENTS
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_add

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend


@kernel
def _count(start: int, stop: int, state: Array, gradients: Gradients, counts: Array) -> None:
    for at in range(state[0].first + start, state[0].first + stop):
        g = rounding.exponent_of(load(gradients.g, at))
        h = rounding.exponent_of(load(gradients.h, at)) + EXPONENTS
        store(counts, g, load(counts, g) + 1)
        store(counts, h, load(counts, h) + 1)


@kernel
def _set_scales(state: Array, gradients: Gradients) -> None:
    n_slight = 0
    for side in range(1, -1, -1):  # The hessians first, for n_slight.
        counts = gradients.exponents[side * EXPONENTS :]
        rounding.note_failure(state, counts[EXPONENTS - 1])
        count = 0
        for exponent in range(1, EXPONENTS - 1):
            count += load(counts, exponent)
        for exponent in range(1, rounding.least_exponent(state, count) * side):
            n_slight += load(counts, exponent)
        median_rank, high_rank = rounding.ranks_wanted(count, n_slight)
        median = high = top = seen = 0
        while seen < count:
            top += 1
            median = top if seen < median_rank else median
            high = top if seen < high_rank else high
            seen += load(counts, top)
        rounding.set_scale(state, side == 1, count, median, high, top)
    for index in range(2 * EXPONENTS):
        store(gradients.exponents, index, 0)
    gradients.sums[0] = gradients.sums[1] = gradients.sums[2] = 0


@kernel
def _round(start: int, stop: int, state: Array, gradients: Gradients) -> None:
    first, g_scale, h_scale = state[0].first, state[0].g_scale, state[0].h_scale
    sum_g = sum_h = sum_squares = 0
    for row in range(start, stop):
        g = rounding.whole(load(gradients.g, first + row), g_scale)
        h = rounding.whole(load(gradients.h, first + row), h_scale)
        store(gradients.packed, row, rounding.pack(g, h))
        sum_g, sum_h, sum_squares = sum_g + g, sum_h + h, sum_squares + rounding.square(g)
    atomic_add(gradients.sums, 0, sum_g)
    atomic_add(gradients.sums, 1, sum_h)
    atomic_add(gradients.sums, 2, sum_squares)


@kernel
def choose(growth: Growth) -> None:
    tree = growth.state[0]
    first, stop = tree.head, min(tree.head + tree.batch, tree.n_nodes)
    head = stop
    if tree.best_first:
        highest, first, stop, head = 0.0, 0, 0, tree.n_nodes
        for node in range(tree.n_nodes):
            priority = nodes.priority(growth, node)
            if priority > highest:
                highest, first, stop, head = priority, node, node + 1, 0
    n_pairs, room = 0, nodes.room_for_pairs(growth)
    for node in range(first, stop):
        if n_pairs < room and nodes.priority(growth, node) > 0.0:
            nodes.split_node(growth, node, n_pairs)
            n_pairs += 1
    nodes.end_step(growth, n_pairs, head)


class CpuGrowing:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend, self._threads = backend, backend.threads

    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        n_rows = gradients.n_rows
        n = min(self._threads.count, n_rows // WORTH_A_THREAD)
        if n < 2:
            _count(0, n_rows, state, gradients, gradients.exponents)
            return
        parts = np.zeros((n, 2 * EXPONENTS), np.int64)
        self._threads.run(
            lambda i: _count(n_rows * i // n, n_rows * (i + 1) // n, state, gradients, parts[i]), n
        )
        gradients.exponents[:] += parts.sum(axis=0)

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        _set_scales(state, gradients)
        self._threads.split(_round, gradients.n_rows, state, gradients)

    def choose(self, growth: Growth) -> None:
        choose(growth)

    def histograms(self, work: HistogramWork) -> Histograms:
        from gpuboost.backends.cpu.histogram import CpuHistograms

        return CpuHistograms(self._backend, work)
