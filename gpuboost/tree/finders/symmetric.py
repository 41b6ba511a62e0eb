"""The search for a symmetric tree's next split, once a step has cached its leaves' histograms.

sum each numeric feature's bins, unless the back end has     a task for each child and feature
order the categories, and score every candidate              a task for each tile
find the first of the best candidates                        a task for each tile
give that split to each leaf                                 a task for each node
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.histogram import TreeWork
from gpuboost.backends.stages.nodes import priority
from gpuboost.backends.stages.split import record_split, split_score
from gpuboost.layout import LEAF, Array, Cuts
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_max
from gpuboost.tree.finders import level_sets
from gpuboost.tree.finders.level import (
    BEST_MERIT,
    BEST_ORDER,
    N_PRESENT,
    Level,
    bins_of,
    is_open,
    may_take,
    n_waiting,
    score_thresholds,
)
from gpuboost.tree.finders.level_sets import Sets, sums_of_set

LAST_ORDER = 2**63 - 1  # Less an order, it makes the first candidate the greatest.


@portable
def run_up(index: int, level: Level, n_features: int, slots: Array) -> None:
    """Copy a new leaf's feature from slots of (g, h) pairs."""
    growth, offsets, feature = level.growth, level.features.offsets, index % n_features
    node = growth.state[0].first_child + index // n_features
    if node < 0 or node >= n_waiting(level) or not is_open(growth, node):
        return
    g, h = bins_of(level, node, feature)
    source = 2 * (level.slot_of[node] * level.n_bins + offsets[feature])
    sum_g, sum_h, carries = 0, 0, 1 - int(level.features.is_categorical[feature])
    for bin in range(offsets[feature + 1] - offsets[feature]):
        sum_g = sum_g * carries + slots[source + 2 * bin]
        sum_h = sum_h * carries + slots[source + 2 * bin + 1]
        level.sums[g + bin], level.sums[h + bin] = sum_g, sum_h


@portable
def _break_tie(tile: int, level: Level) -> None:
    if level.merits[tile] > 0 and level.merits[tile] == level.tallies[BEST_MERIT]:
        atomic_max(level.tallies, BEST_ORDER, LAST_ORDER - level.orders[tile])


@portable
def _give_split(node: int, level: Level, sets: Sets) -> None:
    """The next step takes it if it is worth it for this leaf. If not, the leaf waits."""
    growth, features, sums = level.growth, level.features, level.sums
    if node >= n_waiting(level) or level.tallies[BEST_MERIT] == 0:
        return
    order = LAST_ORDER - level.tallies[BEST_ORDER]
    feature, bin, goes_right = order >> 32, (order >> 1) & 0x7FFFFFFF, 1 - (order & 1)
    total, split = growth.totals[node], growth.splits[node]
    if may_take(level, node, feature):
        g, h = bins_of(level, node, feature)
        left_g, left_h, size = -sums[g] * goes_right, -sums[h] * goes_right, 0
        if features.is_categorical[feature]:
            set_g, set_h, size = sums_of_set(level, sets, node, feature, bin)
            left_g, left_h = left_g + total.g - set_g, left_h + total.h - set_h
        else:
            left_g, left_h = left_g + sums[g + bin], left_h + sums[h + bin]
        score = split_score(growth.state[0], total, growth.signs[feature], left_g, left_h)
        record_split(split, score, 0.0, order, left_g, left_h, size)
        if size == 0:
            split.threshold = features.lows[features.offsets[feature] + bin + 1]
    if growth.nodes[node].feature == LEAF and priority(growth, node) <= 0.0:
        total.depth += 1


def _tiles(cuts: Cuts, size: int) -> NDArray[np.int64]:
    """A feature has a candidate for each bin but one. The numeric features come first."""
    features = np.argsort(cuts.is_categorical, kind="stable")
    n_candidates = np.diff(cuts.offsets)[features] - 1
    counts = -(-n_candidates // size)
    starts = size * (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))
    stops = np.minimum(starts + size, np.repeat(n_candidates, counts))
    return np.column_stack([np.repeat(features, counts), starts, stops]).astype(np.int64)


class LevelSearch:
    """One lane's. `slots` and `starts` are the back end's `slots` and `running_starts`."""

    def __init__(
        self,
        backend: Backend,
        cuts: Cuts,
        work: TreeWork,
        slots: Array,
        starts: NDArray[np.int64] | None,
    ) -> None:
        self._backend, self._n_features = backend, cuts.n_features
        self._raw_slots = slots if starts is None else None
        tiles, n_bins = _tiles(cuts, backend.tile_rows), int(cuts.offsets[-1])
        if starts is None:
            slots = backend.empty(slots.size, np.int64)
            starts = np.column_stack([cuts.offsets[:-1], n_bins + cuts.offsets[:-1]])
        self._level = Level(
            work.growth,
            work.features,
            work.cache.slot_of,
            slots,
            backend.upload(starts),
            n_bins,
            backend.upload(tiles),
            gains=backend.empty(n_bins, np.float64),
            merits=backend.empty(len(tiles), np.int64),
            orders=backend.empty(len(tiles), np.int64),
            tallies=backend.empty(N_PRESENT + cuts.n_features, np.int64),
        )
        n_codes = n_bins if cuts.is_categorical.any() else 0
        self._sets = Sets(
            int(np.count_nonzero(~cuts.is_categorical[tiles[:, 0]])),
            keys=backend.empty(n_codes, np.float64),
            weights=backend.empty(n_codes, np.int64),
            ranked=backend.empty(2 * n_codes, np.int32),
        )
        self._tile_size = -(-n_bins // max(len(tiles), 1))  # On average.

    def search(self, most_pairs: int) -> None:
        """Write the `growth.splits` of every leaf, after a step of at most so many pairs."""
        for_each, level, sets = self._backend.for_each, self._level, self._sets
        n_nodes, n_tiles = min(4 * most_pairs, level.growth.nodes.size), level.merits.size
        n_sets, cost = n_tiles - sets.first_tile, 4 * most_pairs * self._tile_size
        self._backend.clear(level.tallies)
        if self._raw_slots is not None:
            count = 2 * most_pairs * self._n_features
            for_each(run_up, count, level, self._n_features, self._raw_slots)
        for_each(score_thresholds, sets.first_tile, level, cost=cost)
        if n_sets:
            for_each(level_sets.weigh_categories, n_sets, level, sets, cost=cost)
            for_each(level_sets.rank_categories, n_sets, level, sets, cost=100 * self._tile_size)
            for_each(level_sets.score_sets, n_sets, level, sets, cost=cost)
        for_each(_break_tie, n_tiles, level)
        for_each(_give_split, n_nodes, level, sets, cost=20)
        if n_sets:
            count = n_nodes * level.growth.list_size
            for_each(level_sets.list_category, count, level, sets, cost=10)
