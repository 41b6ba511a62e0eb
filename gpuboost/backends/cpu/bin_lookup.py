"""A map from keys to cells that keeps their order and spreads a column's keys about evenly.

The range of some typical keys is cut into coarse cells, and each of those again, more finely the
more of the keys it holds. Few cells then hold more than one of a feature's edges, so a search
among the edges is a look-up and one comparison.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.sorting import index
from gpuboost.backends.stages.quantiles import MISSING_KEY
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import add_wrapping, leading_zeros

COARSE_BITS = 12  # Where values have both signs, a coarse cell is about one power of two.
CELLS_PER_KEY = 4
SHIFT_BITS = 6
WIDEST_MARGIN = 2**50  # No key plus this overflows.


class Grid(NamedTuple):
    least: int
    greatest: int
    shift: int
    n_cells: int  # The last is for missing values.
    coarse: Array  # int64: the first cell, above SHIFT_BITS that say how wide each is


def make_grid(typical: Array) -> Grid:
    """A grid for keys like these, which may come in any order."""
    coarse, numbers = np.empty(1 << COARSE_BITS, np.int64), np.empty(4, np.int64)
    _note_grid(typical, coarse, numbers)
    least, greatest, shift, n_cells = numbers.tolist()
    return Grid(least, greatest, shift, n_cells, coarse)


def most_cells(n_typical: int) -> int:
    return (1 << COARSE_BITS) + 2 * CELLS_PER_KEY * n_typical + 1


@inline
def _range_within(keys: Array, below: int, above: int) -> tuple[int, int]:
    """The least and the greatest key strictly between two others. They cross if there is none."""
    least, greatest = above, below
    for key in keys:
        if below < key < above:
            least, greatest = min(least, key), max(greatest, key)
    return least, greatest


@kernel
def _note_grid(typical: Array, coarse: Array, numbers: Array) -> None:
    numbers[0], numbers[1], numbers[2], numbers[3] = fill_grid(typical, coarse)


@kernel
def fill_grid(typical: Array, coarse: Array) -> tuple[int, int, int, int]:
    """Gives the grid's other fields."""
    for cell in range(len(coarse)):
        coarse[index(cell)] = 0
    least, greatest = _range_within(typical, -MISSING_KEY, MISSING_KEY)
    # A stand-in such as -999 would crowd the rest into one cell, so extremes only get an end cell.
    low, high = _range_within(typical, least, greatest)
    if least < low <= high < greatest:
        margin = min((high >> 5) - (low >> 5), WIDEST_MARGIN) + 1
        least, greatest = max(least, low - margin), min(greatest, high + margin)
    least, greatest = (least - 1, greatest + 1) if least <= greatest else (0, 0)
    shift = max(64 - leading_zeros(add_wrapping(greatest, -least)) - COARSE_BITS, 0)
    for key in typical:
        if key != MISSING_KEY:
            distance = index(min(max(key, least), greatest)) - index(least)
            coarse[distance >> index(shift)] += CELLS_PER_KEY
    n_cells, was_empty = 0, False
    for cell in range(len(coarse)):
        is_empty = coarse[cell] == 0
        bits = 0 if is_empty else min(64 - leading_zeros(coarse[cell] - 1), shift)
        n_cells -= is_empty and was_empty  # A stretch without keys shares one cell.
        coarse[cell] = n_cells << SHIFT_BITS | (shift - bits)
        n_cells, was_empty = n_cells + (1 << bits), is_empty
    return least, greatest, shift, n_cells + 1


@inline
def cell_of(grid: Grid, key: int) -> np.uint64:
    distance = index(min(max(key, grid.least), grid.greatest)) - index(grid.least)
    entry = index(grid.coarse[distance >> index(grid.shift)])
    within = distance & index((1 << grid.shift) - 1)
    return (entry >> index(SHIFT_BITS)) + (within >> (entry & index((1 << SHIFT_BITS) - 1)))


@kernel
def find_cells(grid: Grid, keys: Array, cells: Array) -> None:
    for row in range(len(keys)):
        key = keys[index(row)]
        cells[index(row)] = index(grid.n_cells - 1) if key == MISSING_KEY else cell_of(grid, key)


class Guide(NamedTuple):
    """Ascending edges. The first also takes the keys below it."""

    edges: Array
    below: Array  # uint32: the last edge before each cell, and before the end


def make_guide(grid: Grid, edges: Array) -> Guide:
    below = np.empty(grid.n_cells + 1, np.uint32)
    fill_guide(grid, edges, below)
    return Guide(edges, below)


@kernel
def fill_guide(grid: Grid, edges: Array, below: Array) -> None:
    for cell in range(len(below)):
        below[index(cell)] = 0
    for edge in range(1, len(edges)):
        below[cell_of(grid, edges[edge]) + index(1)] = edge
    last = below[0]
    for cell in range(len(below)):
        last = below[index(cell)] = max(last, below[index(cell)])


@inline
def locate(guide: Guide, key: int, cell: int) -> np.uint64:
    """The position of the last edge at or below a key in this cell."""
    low, high = index(guide.below[cell]), index(guide.below[index(cell) + index(1)])
    while high - low > index(1):
        middle = (low + high) >> index(1)
        if guide.edges[middle] <= key:
            low = middle
        else:
            high = middle
    return low + (high - low) * index(guide.edges[high] <= key)
