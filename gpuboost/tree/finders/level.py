"""A level of a symmetric tree: its leaves' histograms, and the gains of thresholds over them all.

Every leaf belongs to the level, however long ago it was made: one that cannot take a level's split
keeps its histogram and waits for the next. Its `depth` is counted up as if it had been split.

A feature's candidates are scored in tiles, one task for each. A tile adds up the leaves' gains in
the order of their numbers, so the sums do not depend on the tiles' size.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.nodes import least_gain
from gpuboost.backends.stages.split import (
    drawn_thresholds,
    free_score,
    next_drawn,
    order_of,
    split_score,
)
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_max, float_bits

# A level's tallies start at 0. Each feature's count of the categories present follows these.
BEST_MERIT, BEST_ORDER, N_PRESENT = range(3)


class Level(NamedTuple):
    growth: Growth
    features: Features  # `allowed` has a row for each node.
    slot_of: Array
    sums: Array  # int64 (n_slots, 2 * n_bins). Numeric features hold running sums.
    starts: Array  # int64 (n_features, 2): where a feature's g and its h start in a slot
    n_bins: int
    tiles: Array  # int64 (n_tiles, 3): a feature, and the first and last + 1 of its candidates
    gains: Array  # float64 (n_bins,): scratch for the tiles
    merits: Array  # int64 (n_tiles,): the bits of each tile's best
    orders: Array  # int64 (n_tiles,): that candidate's `order_of`
    tallies: Array  # int64


@portable
def is_open(growth: Growth, node: int) -> bool:
    """Whether a node is a leaf that may yet be split. Only those have histograms."""
    state, total = growth.state[0], growth.totals[node]
    is_leaf = growth.nodes[node].feature == LEAF
    return is_leaf and total.h >> 1 >= state.least_h and total.depth < state.max_depth


@portable
def may_take(level: Level, node: int, feature: int) -> bool:
    features = level.features
    return (
        is_open(level.growth, node) and features.allowed[node * features.allowed_stride + feature]
    )


@portable
def n_waiting(level: Level) -> int:
    """The nodes among which the level's leaves are: none once a level has split nothing."""
    state = level.growth.state[0]
    return state.n_nodes if state.n_pairs > 0 else 0


@portable
def bins_of(level: Level, node: int, feature: int) -> tuple[int, int]:
    """Where a leaf's g and h for a feature start in `sums`."""
    slot = level.slot_of[node] * 2 * level.n_bins
    return slot + level.starts[2 * feature], slot + level.starts[2 * feature + 1]


@portable
def tile_of(level: Level, tile: int) -> tuple[int, int, int]:
    return level.tiles[3 * tile], level.tiles[3 * tile + 1], level.tiles[3 * tile + 2]


@portable
def count_ways(level: Level, feature: int) -> int:
    """For missing values: 2 if a leaf has any, and otherwise 1."""
    for node in range(n_waiting(level)):
        if may_take(level, node, feature):
            g, h = bins_of(level, node, feature)
            if level.sums[g] != 0 or level.sums[h] != 0:
                return 2
    return 1


@portable
def is_better(merit: float, order: int, best: float, best_order: int) -> bool:
    return merit > best or (merit == best and order < best_order)


@portable
def offer(level: Level, tile: int, merit: float, order: int) -> None:
    """A tile's best candidate. Merits are not negative, so they order as their bits do."""
    level.merits[tile], level.orders[tile] = float_bits(merit), order
    if merit > 0.0:
        atomic_max(level.tallies, BEST_MERIT, float_bits(merit))


@portable
def _add_gains(level: Level, tile: int, node: int, default_left: int) -> None:
    """Add a leaf's gain at each of a tile's thresholds, where it would take that split."""
    growth, sums, gains, offsets = level.growth, level.sums, level.gains, level.features.offsets
    state, total = growth.state[0], growth.totals[node]
    feature, start, stop = tile_of(level, tile)
    g, h = bins_of(level, node, feature)
    less_g, less_h = sums[g] * (1 - default_left), sums[h] * (1 - default_left)
    at, unsplit, least = offsets[feature], total.score, least_gain(growth, node)
    if state.bounded == 0 and state.random_thresholds == 0:  # The usual case, which vectorises.
        all_g, all_h, least_h = total.g, total.h, state.least_h
        scaled_lambda, scaled_alpha = state.scaled_lambda, state.scaled_alpha
        for bin in range(start, stop):
            left_g, left_h = sums[g + bin] - less_g, sums[h + bin] - less_h
            score = free_score(left_g, left_h, all_g, all_h, scaled_lambda, scaled_alpha, least_h)
            gains[at + bin] += score - unsplit if score - unsplit >= least else 0.0
        return
    n_bins, sign = offsets[feature + 1] - at, growth.signs[feature]
    first, step = drawn_thresholds(state, total.depth, feature, n_bins)
    drawn = next_drawn(state, total.depth, feature, n_bins, start)
    while drawn < stop:
        score = split_score(state, total, sign, sums[g + drawn] - less_g, sums[h + drawn] - less_h)
        gains[at + drawn] += score - unsplit if score - unsplit >= least else 0.0
        drawn = first if drawn == 0 else drawn + step


@portable
def score_thresholds(tile: int, level: Level) -> None:
    feature, start, stop = tile_of(level, tile)
    at, gains = level.features.offsets[feature], level.gains
    best, best_order = 0.0, 0
    for default_left in range(count_ways(level, feature)):
        for bin in range(start, stop):
            gains[at + bin] = 0.0
        for node in range(n_waiting(level)):
            if may_take(level, node, feature):
                _add_gains(level, tile, node, default_left)
        for bin in range(start, stop):
            order = order_of(feature, bin, default_left)
            if is_better(gains[at + bin], order, best, best_order):
                best, best_order = gains[at + bin], order
    offer(level, tile, best, best_order)
