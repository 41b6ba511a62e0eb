"""The few lowest of many keys, in order, for the sets of categories that a split tries.

A heap or an insertion sort would mispredict a branch for nearly every key that it takes. Here a
key's place is the number of keys below it, which vectorises. That is quadratic, so a long list is
first thinned. To keep the lowest 2, lay the keys out in 4 columns:

    7 3 9 5      The columns' minima are 4 1 6 5. The second lowest of those is 4, so at least
    4 8 6 9      two keys are at or below 4, and no key above it is needed.
    8 1 7 6      That leaves 3 4 1.
"""

from __future__ import annotations

import math

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import larger, load, smaller, store
from gpuboost.layout import Array

_FREE = -1


@inline
def _count_below(keys: Array, key: float) -> int:
    count = 0
    for index in range(len(keys)):
        count += load(keys, index) < key
    return count


@inline
def _ceiling(keys: Array, n_wanted: int, minima: Array) -> float:
    """A key that is no lower than the lowest `n_wanted`."""
    for column in range(len(minima)):
        store(minima, column, math.inf)
    for first in range(0, len(keys), len(minima)):
        for column in range(min(len(minima), len(keys) - first)):
            store(minima, column, smaller(load(minima, column), load(keys, first + column)))
    ceiling = -math.inf
    for key in minima:
        ceiling = larger(ceiling, key if _count_below(minima, key) < n_wanted else -math.inf)
    return ceiling


@kernel
def select_lowest(keys: Array, codes: Array, count: int, top: Array) -> None:
    """Fill `top` with the codes of the lowest of `count` keys, in order. Ties keep their order.

    After those, `keys` has room for twice as many, and `codes` for as many.
    """
    n_wanted, kept_keys, kept_codes = len(top), keys[count:], codes[count:]
    minima, keys = keys[2 * count :][: 2 * n_wanted], keys[:count]
    while len(keys) > 4 * n_wanted > 0:  # So a turn leaves fewer, whatever the keys.
        ceiling, n_kept, n_ties = _ceiling(keys, n_wanted, minima), 0, 0
        for index in range(len(keys)):
            key = load(keys, index)
            if key <= ceiling and (key < ceiling or n_ties < n_wanted):
                store(kept_keys, n_kept, key)
                store(kept_codes, n_kept, load(codes, index))
                n_kept, n_ties = n_kept + 1, n_ties + (key == ceiling)
        keys, codes = kept_keys[:n_kept], kept_codes
    for place in range(n_wanted):
        store(top, place, _FREE)
    for index in range(len(keys) if n_wanted else 0):
        place = _count_below(keys, load(keys, index))
        while place < n_wanted and load(top, place) != _FREE:
            place += 1
        if place < n_wanted:
            store(top, place, load(codes, index))
