"""Histograms of sparse data: its bins by row, and the operations on one tree.

Rows with no entry for a feature share its `absent` bin, which is never summed. Each other bin that
can hold anything has a cell in the histogram, and a row lists the cells of its entries. That leaves
a feature as many cells as it has thresholds. Here the absent bin is 2, and no value is missing:

    bin          1    2    3    4        the feature's start = 7, middle = 8 and stop = 10
    cell         7    -    8    9
    goes left    1    1,2  1,2,3         kept in cells 7, 8 and 9

Once a node's rows are summed, each cell is turned into the sums to the left of its threshold.
Before `middle` those are the cells' running sums. From there on they are the node's totals less the
cells that remain. Both subtract from parent to child, so the cache of `histogram` applies, but here
it always has room: only the smaller child is summed.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features, TreeWork, adopt_split
from gpuboost.backends.stages.split import NO_SPLIT, beats, order_of, split_score
from gpuboost.layout import MISSING_BIN, NARROW_BINS, Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import only_if

MOST_CELLS = 2**16

COLUMN = np.dtype([(name, np.int32) for name in ("start", "middle", "stop", "absent")], align=True)
"""A feature's cells, of which those from `middle` on are for bins above the absent one."""

Best = tuple[float, int, int, int]  # A split's merit, its `order_of`, and its left g and h.


class SparseBins(NamedTuple):
    row_starts: Array  # int64 (n_rows + 1,)
    cells: Array  # uint16, ascending within a row
    columns: Array  # COLUMN (n_features,)
    n_rows: int
    n_cells: int


class SparseWork(NamedTuple):
    """What the trees that grow together have in common."""

    bins: SparseBins
    columns: NDArray[np.void]  # As in `bins`, but on the host.
    n_summed: int  # The most pairs that a step searches.
    n_trees: int


class SparseTree(Protocol):
    """The operations on one tree."""

    leaves: Array  # As in TreeHistograms.

    def route(self, is_root: bool, summing: bool) -> None:
        """Move the rows to the root or their children, and sum each pair's smaller child."""

    def search(self, most_pairs: int) -> None:
        """Subtract to get the siblings' histograms, and find each child's best split."""

    def finish(self) -> None:
        """Complete `leaves`."""


class SharedSparse(Protocol):
    def for_tree(self, work: TreeWork) -> SparseTree: ...


class Sparse(Protocol):
    def share(self, work: SparseWork) -> SharedSparse: ...


def owners_of(columns: NDArray[np.void]) -> NDArray[np.int32]:
    """Each cell's feature."""
    return np.repeat(np.arange(len(columns), dtype=np.int32), columns["stop"] - columns["start"])


def is_narrow(columns: NDArray[np.void]) -> NDArray[np.bool_]:
    """Whether each feature's bins fit a byte."""
    return columns["absent"] + columns["stop"] - columns["middle"] < NARROW_BINS


def cut_into_tiles(columns: NDArray[np.void], tile_cells: int) -> NDArray[np.int64]:
    """The edges of runs of features that have about so many cells each. There is at least one."""
    firsts = np.unique(columns["start"] // tile_cells, return_index=True)[1]
    return np.append(firsts, len(columns))


@portable
def threshold_of(column: Any, cell: int) -> int:
    """The last bin to the left of a cell's threshold."""
    return column.absent + cell - column.middle


@portable
def bin_of(column: Any, cell: int) -> int:
    return threshold_of(column, cell) + int(cell >= column.middle)


@portable
def has_missing_cell(column: Any) -> bool:
    """If so, the first cell's threshold has just the missing values to its left."""
    return threshold_of(column, column.start) == MISSING_BIN


@portable
def bin_in_row(bins: SparseBins, row: int, feature: int) -> int:
    column, at = bins.columns[feature], bins.row_starts[row]
    size = bins.row_starts[row + 1] - at
    while size > 1:
        half = size >> 1
        at += only_if(bins.cells[at + half] < column.stop, half)
        size -= half
    cell = bins.cells[at] if size > 0 else -1
    return bin_of(column, cell) if cell >= column.start and cell < column.stop else column.absent


@portable
def run_up(column: Any, total: Any, sums: Array, lefts: Array) -> None:
    """From the (g, h) of a feature's bins, write those left of its thresholds, maybe in place."""
    g, h = 0, 0
    for cell in range(column.start, column.middle):
        g, h = g + sums[2 * cell], h + sums[2 * cell + 1]
        lefts[2 * cell], lefts[2 * cell + 1] = g, h
    g, h = total.g, total.h
    for cell in range(column.stop - 1, column.middle - 1, -1):
        g, h = g - sums[2 * cell], h - sums[2 * cell + 1]
        lefts[2 * cell], lefts[2 * cell + 1] = g, h


@portable
def try_threshold(
    state: Any,
    total: Any,
    sign: int,
    order: int,
    left: tuple[int, int],
    missing: tuple[int, int],
    best: Best,
) -> Best:
    """`best`, or a better split at one threshold. `left` includes the `missing` values' sums.

    `order` is `order_of` the split that sends them right.
    """
    merit, best_order, best_g, best_h = best
    g, h = left
    missing_g, missing_h = missing
    for default_left in range(1 + int(missing_g != 0 or missing_h != 0)):
        left_g, left_h = g - (1 - default_left) * missing_g, h - (1 - default_left) * missing_h
        score = split_score(state, total, sign, left_g, left_h)
        if score > merit or (score == merit and order + default_left < best_order):
            merit, best_order, best_g, best_h = score, order + default_left, left_g, left_h
    return merit, best_order, best_g, best_h


@portable
def pick_split(child: int, growth: Growth, features: Features, offers: Array, n_tiles: int) -> None:
    """Give a child the best of its `offers`, which are SPLIT records, one for each tile."""
    state = growth.state[0]
    node = state.first_child + child
    if child < 2 * state.n_pairs and node >= 0 and growth.pairs[child >> 1].searched != 0:
        winner = child * n_tiles
        for rival in range(winner + 1, winner + n_tiles):
            split = offers[rival]
            order = order_of(split.feature, split.bin, split.default_left)
            winner = rival if beats(split.merit, order, offers[winner]) else winner
        if offers[winner].merit > NO_SPLIT:
            adopt_split(growth, features, node, offers[winner])
