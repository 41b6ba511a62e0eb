"""Exact sums on the CPU: each task fills sums of its own, which are then added as integers."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Loop, Task, entry, kernel, share_of
from gpuboost.backends.cpu.runtime.marks import inline, specialise
from gpuboost.backends.cpu.runtime.primitives import part_of
from gpuboost.backends.cpu.runtime.words import unpack
from gpuboost.backends.stages.reduce import Program, Reductions
from gpuboost.layout import Array
from gpuboost.portable.exact import LIMBS, add, split
from gpuboost.portable.intrinsics import atomic_add, bits_float, float_bits

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

CHUNK = 256
FEWEST_AT_ONCE = 16
INDEX_NANOSECONDS = 6

STAGE: Any = None  # Bound by `specialise`.


@inline
def _add_units(sums: Array, index: int, n_units: int, exponent: int) -> None:
    """Add so many times the last place of a float with that biased exponent."""
    unit, low = bits_float((exponent - 52) << 52), n_units & 0xFFFFFFFF
    add(sums, index, float(n_units - low) * unit)
    add(sums, index, float(low) * unit)


@kernel
def _add_at_once(count: int, terms: Array, sums: Array, index: int) -> bool:
    """Add terms to one sum with vector instructions, unless their sizes are too far apart.

    Adding 1.5 * 2^k to a term under 2^(k - 1) rounds it to a multiple of 2^(k - 52), which the
    result's bits count. What that left out is exact, and is counted likewise with k - 52 for k.
    If nothing is left after that, as for terms within 2^50 of the largest, the counts are the sum.
    """
    largest = 0
    for place in range(count):
        largest = max(largest, float_bits(abs(terms[place])))
    exponent = max((largest >> 52) + 2, 128)  # So that the units are normal numbers
    if exponent > 2000:  # And that their sums are finite
        return False
    coarse_bits, fine_bits = (2 * exponent + 1) << 51, (2 * (exponent - 52) + 1) << 51
    coarse, fine = bits_float(coarse_bits), bits_float(fine_bits)
    n_coarse = n_fine = left_out = 0
    for place in range(count):
        rounded = terms[place] + coarse
        n_coarse += float_bits(rounded) - coarse_bits
        rest = terms[place] - (rounded - coarse)
        rounded = rest + fine
        n_fine += float_bits(rounded) - fine_bits
        left_out |= float_bits(rest - (rounded - fine))
    if bits_float(left_out) != 0.0:
        return False
    _add_units(sums, index, n_coarse, exponent)
    _add_units(sums, index, n_fine, exponent - 52)
    return True


@kernel
def _add_chunk(count: int, width: int, groups: Array, terms: Array, sums: Array) -> None:
    one, two = np.uint64(1), np.uint64(2)  # Unsigned indices need no test for wrapping around.
    differences = 0
    for place in range(count):
        differences |= groups[place] ^ groups[0]
    is_one_group = differences == 0 and groups[0] >= 0 and count >= FEWEST_AT_ONCE
    for column in range(width):
        column_terms = terms[column * CHUNK :]
        if is_one_group and _add_at_once(count, column_terms, sums, groups[0] * width + column):
            continue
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
