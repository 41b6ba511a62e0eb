"""Exact sums on the CPU: each task fills sums of its own, which are then added as integers."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Loop, Task, entry, kernel, share_of
from gpuboost.backends.cpu.runtime.marks import specialise
from gpuboost.backends.cpu.runtime.primitives import part_of
from gpuboost.backends.cpu.runtime.words import unpack
from gpuboost.backends.stages.reduce import Program, Reductions
from gpuboost.layout import Array
from gpuboost.portable.exact import LIMBS, split
from gpuboost.portable.intrinsics import atomic_add

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

CHUNK = 256
INDEX_NANOSECONDS = 6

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


@entry
def _add_range(task: Task, words: Any) -> None:
    """A task's scratch has a chunk's groups, its terms and, if there are others, its own sums."""
    count, width, sums, every_scratch, arguments = unpack(words)
    scratch = part_of(every_scratch, task.number, task.n_tasks)
    groups, own = scratch[:CHUNK], scratch[(1 + width) * CHUNK :]
    terms = scratch[CHUNK : (1 + width) * CHUNK].view(np.float64)
    for limb in range(len(own)):
        own[limb] = 0
    start, stop = share_of(task, count)
    # The terms get a loop of their own, which the compiler can vectorise.
    for first in range(start, stop, CHUNK):
        size = min(CHUNK, stop - first)
        base = first & 0x7FFFFFFF  # Shows the compiler that no index is negative.
        for place in range(size):
            groups[place] = STAGE(base + place, place, CHUNK, terms, *arguments)
        _add_chunk(size, width, groups, terms, own if task.n_tasks > 1 else sums)
    for limb in range(len(own)):
        if own[limb] != 0:
            atomic_add(sums, limb, own[limb])


@functools.cache
def _range_adder(stage: Program) -> Loop:
    return Loop(specialise(_add_range, STAGE=stage))


class CpuReductions(Reductions):
    _backend: CpuBackend

    def cumsum(self, values: Array) -> Array:
        sums = self._backend.empty(values.shape, np.int64)
        self._backend.queue.submit(lambda: np.cumsum(values, axis=-1, out=sums))
        return sums

    def argsort(self, keys: Array) -> Array:
        order = self._backend.empty(keys.size, np.int64)
        self._backend.queue.submit(lambda: np.copyto(order, np.argsort(keys, kind="stable")))
        return order

    def _accumulate(
        self, stage: Program, count: int, width: int, arguments: tuple[Any, ...], sums: Array
    ) -> None:
        backend, threads = self._backend, self._backend.threads
        wanted = min(threads.tasks_for(count, INDEX_NANOSECONDS), threads.count)
        n_tasks = max(min(wanted, count // sums.size), 1)
        size = (1 + width) * CHUNK + (sums.size if n_tasks > 1 else 0)
        scratch = backend.empty(n_tasks * size, np.int64)
        launch = _range_adder(stage).bind(
            n_tasks, count, width, sums, scratch, arguments, cost=INDEX_NANOSECONDS * count
        )
        backend.queue.submit(launch)
