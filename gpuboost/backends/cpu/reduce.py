"""Exact sums on the CPU: each thread fills sums of its own, which are then added as integers."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.cpu.runtime.jit import flatten, kernel, specialise
from gpuboost.backends.stages.reduce import Program, Reductions
from gpuboost.layout import Array
from gpuboost.portable.exact import LIMBS, split

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

CHUNK = 256
INDICES_PER_THREAD = 16_384

STAGE: Any = None  # Bound by `specialise`.


@kernel
def _add_chunk(count: int, width: int, groups: Array, terms: Array, sums: Array) -> None:
    one, two = np.uint64(1), np.uint64(2)  # Unsigned indices need no test for wrapping around.
    for column in range(width):
        column_terms = terms[column * CHUNK :]
        for place in range(count):
            if groups[place] >= 0:
                limb, low, middle, high = split(column_terms[place])
                first = np.uint64((groups[place] * width + column) * LIMBS + limb)
                sums[first] += low
                sums[first + one] += middle
                sums[first + two] += high


@kernel
def _add_range(
    start: int, stop: int, width: int, groups: Array, terms: Array, sums: Array, arguments: Any
) -> None:
    # The terms get a loop of their own, which the compiler can vectorise.
    for first in range(max(start, 0), stop, CHUNK):
        count = min(CHUNK, stop - first)
        base = first & 0x7FFFFFFF  # Shows the compiler that no index is negative.
        for place in range(count):
            groups[place] = STAGE(base + place, place, CHUNK, terms, *arguments)
        _add_chunk(count, width, groups, terms, sums)


@functools.cache
def _range_adder(stage: Program) -> Any:
    return specialise(_add_range, STAGE=stage)


class CpuReductions(Reductions):
    _backend: CpuBackend

    def cumsum(self, values: Array) -> Array:
        return np.cumsum(values, axis=-1, dtype=np.int64)

    def argsort(self, keys: Array) -> Array:
        return self._backend.argsort(keys)

    def _accumulate(
        self, stage: Program, count: int, width: int, arguments: tuple[Any, ...], sums: Array
    ) -> None:
        threads, add_range = self._backend.threads, _range_adder(stage)
        flat = flatten(arguments)
        n_tasks = max(1, min(threads.count, count // max(INDICES_PER_THREAD, sums.size)))
        parts = [sums.reshape(-1), *np.zeros((n_tasks - 1, sums.size), np.int64)]

        def add_part(task: int) -> None:
            start, stop = count * task // n_tasks, count * (task + 1) // n_tasks
            groups, terms = np.empty(CHUNK, np.int64), np.empty(width * CHUNK, np.float64)
            add_range(start, stop, width, groups, terms, parts[task], flat)

        threads.run(add_part, n_tasks)
        for part in parts[1:]:
            parts[0] += part
