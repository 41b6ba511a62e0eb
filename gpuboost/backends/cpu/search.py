"""Finds the place of many keys among one feature's edges, guided by a table.

The edges' range is cut into coarse cells. Each is cut again, more finely the more edges it holds,
so that most fine cells hold none or one and a search is two look-ups and a comparison.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.jit import kernel
from gpuboost.backends.cpu.sorting import index
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import leading_zeros

COARSE_BITS = 12  # Where values have both signs, a coarse cell is about one power of two.
CELLS_PER_EDGE = 8
SHIFT_BITS = 6


class Guide(NamedTuple):
    """The table for one feature's edges."""

    edges: Array
    least: int
    greatest: int
    shift: int
    coarse: Array  # int64: the first fine cell, above SHIFT_BITS that say how wide each is
    fine: Array  # uint32: the last edge below the cell


@kernel(allocates=True)
def make_guide(edges: Array) -> Guide:
    """`edges` ascend. The first also takes the keys below it."""
    least, greatest = edges[min(1, len(edges) - 1)] - 1, edges[-1]
    shift = max(64 - leading_zeros(np.int64(index(greatest) - index(least))) - COARSE_BITS, 0)
    coarse = np.zeros(1 << COARSE_BITS, np.int64)
    for edge in range(1, len(edges)):
        coarse[(index(edges[edge]) - index(least)) >> index(shift)] += CELLS_PER_EDGE
    n_cells = 0
    for cell in range(len(coarse)):
        bits = min(64 - leading_zeros(coarse[cell] - 1), shift) if coarse[cell] else 0
        coarse[cell] = n_cells << SHIFT_BITS | (shift - bits)
        n_cells += 1 << bits
    guide = Guide(edges, least, greatest, shift, coarse, np.zeros(n_cells + 1, np.uint32))
    for edge in range(1, len(edges)):
        guide.fine[_fine_cell(guide, edges[edge]) + index(1)] = edge
    for cell in range(n_cells):
        guide.fine[cell + 1] = max(guide.fine[cell], guide.fine[cell + 1])
    return guide


@kernel
def _fine_cell(guide: Guide, key: int) -> np.uint64:
    distance = index(min(max(key, guide.least), guide.greatest)) - index(guide.least)
    entry = index(guide.coarse[distance >> index(guide.shift)])
    within = distance & index((1 << guide.shift) - 1)
    return (entry >> index(SHIFT_BITS)) + (within >> (entry & index((1 << SHIFT_BITS) - 1)))


@kernel
def locate(guide: Guide, keys: Array, places: Array) -> None:
    """The position of the last edge at or below each key."""
    edges, fine = guide.edges, guide.fine
    for row in range(len(keys)):
        key = keys[index(row)]
        cell = _fine_cell(guide, key)
        low, high = index(fine[cell]), index(fine[cell + index(1)])
        while high - low > index(1):
            middle = (low + high) >> index(1)
            if edges[middle] <= key:
                low = middle
            else:
                high = middle
        places[index(row)] = low + (high - low) * index(edges[high] <= key)
