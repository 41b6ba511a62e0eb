"""A radix sort of int64 keys that may carry weights.

NumPy's sort is several times slower on processors where AVX-512's compressing store is slow, and
cannot carry a second array. This one orders the leading digits of the keys' range, which nearly
always settles the order, and repeats on the runs that those digits left in disorder.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import shaped
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import add_wrapping, leading_zeros

SHORT_RUN = 48  # Insertion is quicker up to here.
LONG_RUN = 2048  # From here on, wide digits repay their larger tables.
DIGITS = 3
WIDE_BITS, NARROW_BITS = 11, 7  # Of a digit
index: Any = np.uint64  # Numba checks a signed index for wrap-around on every use.


class Entries(NamedTuple):
    keys: Array
    weights: Array  # Not touched unless `weighted`.
    weighted: bool


class Spare(NamedTuple):
    """Scratch for a sort."""

    keys: Array
    weights: Array
    places: Array  # uint32: a table for each digit
    pending: Array  # The start and stop of each run that waits


def new_spare(length: int, weighted: bool) -> Spare:
    keys, weights = np.empty(length, np.int64), np.empty(length * weighted, np.int64)
    pending = np.empty(2 * (length // SHORT_RUN + 1), np.int64)
    return Spare(keys, weights, np.empty(DIGITS << WIDE_BITS, np.uint32), pending)


@inline
def _insertion_sort(entries: Entries, start: int, stop: int) -> None:
    keys, weights = entries.keys, entries.weights
    for last in range(start + 1, stop):
        place = last
        while place > start and keys[place - 1] > keys[place]:
            keys[place - 1], keys[place] = keys[place], keys[place - 1]
            if entries.weighted:
                weights[place - 1], weights[place] = weights[place], weights[place - 1]
            place -= 1


@kernel
def _sort_leading_digits(entries: Entries, spare: Spare, start: int, stop: int) -> tuple:
    """Sort by `(key - least) >> shift`, and give those two. A shift of 0 means all is sorted."""
    keys, weights = entries.keys[start:stop], entries.weights[start:stop]
    other_keys, other_weights = spare.keys[: stop - start], spare.weights[: stop - start]
    least = greatest = first = keys[0]
    differing = 0
    for place in range(len(keys)):
        key = keys[index(place)]
        least, greatest, differing = min(least, key), max(greatest, key), differing | (key ^ first)
    if differing == 0:
        return index(least), index(0)
    width = WIDE_BITS if len(keys) >= LONG_RUN else NARROW_BITS
    unused = 63 - leading_zeros(differing & -differing)
    shift = max(unused, 64 - leading_zeros(add_wrapping(greatest, -least)) - DIGITS * width)
    base, mask = index(least), index((1 << width) - 1)
    for cell in range(DIGITS << width):
        spare.places[index(cell)] = 0
    places = shaped(spare.places, DIGITS, 1 << width)
    for place in range(len(keys)):
        digits = (index(keys[index(place)]) - base) >> index(shift)
        for digit in range(DIGITS):
            places[digit, (digits >> index(digit * width)) & mask] += np.uint32(1)
    moves = 0
    for digit in range(DIGITS):
        table, total = places[digit], 0
        if table[0] == len(keys):
            continue
        for bucket in range(len(table)):
            table[bucket], total = total, total + table[bucket]
        down = index(shift + digit * width)
        for place in range(len(keys)):
            key = keys[index(place)]
            bucket = ((index(key) - base) >> down) & mask
            target = table[bucket]
            table[bucket] = target + np.uint32(1)
            other_keys[target] = key
            if entries.weighted:
                other_weights[target] = weights[index(place)]
        keys, other_keys, weights, other_weights = other_keys, keys, other_weights, weights
        moves += 1
    if moves % 2:
        for place in range(len(keys)):
            other_keys[index(place)] = keys[index(place)]
        for place in range(len(keys) if entries.weighted else 0):
            other_weights[index(place)] = weights[index(place)]
    return base, index(0 if shift == unused else shift)


@kernel
def sort_entries(entries: Entries, spare: Spare, start: int, stop: int) -> None:
    """Sort a range of under 2**32 entries in place. `spare` is for at least that length."""
    keys, pending = entries.keys, spare.pending
    pending[0], pending[1], n_pending = start, stop, 2
    while n_pending:
        n_pending -= 2
        start, stop = pending[n_pending], pending[n_pending + 1]
        if stop - start <= SHORT_RUN:
            _insertion_sort(entries, start, stop)
            continue
        base, shift = _sort_leading_digits(entries, spare, start, stop)
        place = start + 1 if shift else stop
        while place < stop:
            if keys[index(place - 1)] > keys[index(place)]:
                first, digits = place, (index(keys[place]) - base) >> shift
                while first > start and (index(keys[first - 1]) - base) >> shift == digits:
                    first -= 1
                while place < stop and (index(keys[place]) - base) >> shift == digits:
                    place += 1
                if place - first <= SHORT_RUN:
                    _insertion_sort(entries, first, place)
                else:
                    pending[n_pending], pending[n_pending + 1] = first, place
                    n_pending += 2
            place += 1
