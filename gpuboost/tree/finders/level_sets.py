"""One set of categories for a whole level of a symmetric tree.

The rules are those for one node, applied to the level's sums: its categories have one order, and
its bulk is one side. Candidate p of a feature is the first p + 1 categories from an end of that
order or, where categories are tried alone, the one with code p. Its `bin` in `order_of` is twice
its rank, plus 1 if "other" joins it. The rank is 2 * size + end, or the code.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gpuboost.backends.stages.histogram import adopt_category
from gpuboost.backends.stages.nodes import least_gain, priority
from gpuboost.backends.stages.split import (
    has_lighter_twin,
    is_bulk,
    order_of,
    owed_to_followers,
    split_score,
    subset_penalty,
)
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add
from gpuboost.tree.finders.level import (
    N_PRESENT,
    Level,
    bins_of,
    count_ways,
    is_better,
    may_take,
    n_waiting,
    offer,
    tile_of,
)

RIVALS = 64  # That a category is compared with, between checks of whether it can still lead.


class Sets(NamedTuple):
    """A feature's entries start at its offset, and are indexed by code or by rank."""

    first_tile: int  # Of the categorical features, whose tiles come last.
    keys: Array  # float64 (n_bins,): NaN for a category that no set may hold
    weights: Array  # int64 (n_bins,): h over the level
    ranked: Array  # int32 (2, n_bins): the leading codes from each end


@portable
def _other_code(level: Level, feature: int) -> int:
    return level.features.offsets[feature + 1] - level.features.offsets[feature] - 2


@portable
def _is_one_hot(level: Level, feature: int) -> bool:
    return _other_code(level, feature) < level.growth.state[0].onehot_below


@portable
def _other_follows(level: Level, sets: Sets, feature: int) -> bool:
    key = sets.keys[level.features.offsets[feature] + _other_code(level, feature)]
    return key != key


@portable
def weigh_categories(index: int, level: Level, sets: Sets) -> None:
    """As `category_key`, with the pulls from each leaf added up."""
    feature, start, stop = tile_of(level, sets.first_tile + index)
    at, keys, weights = level.features.offsets[feature], sets.keys, sets.weights
    for code in range(start, stop):
        keys[at + code], weights[at + code] = 0.0, 0
    for node in range(n_waiting(level)):
        if may_take(level, node, feature):
            g, h = bins_of(level, node, feature)
            mean = float(level.growth.totals[node].g) / float(level.growth.totals[node].h)
            for code in range(start, stop):
                own_h = level.sums[h + code + 1]
                keys[at + code] += float(level.sums[g + code + 1]) - mean * float(own_h)
                weights[at + code] += own_h
    n_levels = _other_code(level, feature) + int(level.features.is_pooled[feature])
    smooth, n_present = level.growth.state[0].scaled_smooth, 0
    for code in range(start, stop):
        if weights[at + code] > 0 and code < n_levels:
            keys[at + code] = keys[at + code] / (float(weights[at + code]) + smooth)
            n_present += 1
        else:
            keys[at + code] = math.nan
    atomic_add(level.tallies, N_PRESENT + feature, n_present)


@portable
def _count_rivals(keys: Array, at: int, n_codes: int, code: int, enough: int) -> tuple[int, int]:
    """The categories that come before one from each end, until both counts are `enough`.

    Ties go to the lower code. Near codes are compared first, in case the keys rise with the codes.
    """
    key, n_runs = keys[at + code], (n_codes + RIVALS - 1) // RIVALS
    n_below, n_above, turn = 0, 0, 0
    while turn < n_runs and min(n_below, n_above) < enough:
        away = (turn + 1) >> 1 if turn & 1 != 0 else n_runs - (turn >> 1)
        first = (code // RIVALS + away) % n_runs * RIVALS
        for rival in range(first, min(first + RIVALS, n_codes)):
            ties = int(keys[at + rival] == key) & int(rival < code)
            n_below += int(keys[at + rival] < key) + ties
            n_above += int(keys[at + rival] > key) + ties
        turn += 1
    return n_below, n_above


@portable
def rank_categories(index: int, level: Level, sets: Sets) -> None:
    feature, start, stop = tile_of(level, sets.first_tile + index)
    at, n_codes = level.features.offsets[feature], _other_code(level, feature) + 1
    most_listed = level.growth.list_size - 1
    low, high = math.inf, -math.inf  # Keys between these lead from neither end.
    for code in range(start, start if _is_one_hot(level, feature) else stop):
        key = sets.keys[at + code]
        if key <= low or key >= high:
            n_below, n_above = _count_rivals(sets.keys, at, n_codes, code, most_listed)
            if n_below < most_listed:
                sets.ranked[at + n_below] = code
            if n_above < most_listed:
                sets.ranked[level.n_bins + at + n_above] = code
            if min(n_below, n_above) >= most_listed:
                low, high = min(low, key), max(high, key)


@portable
def _extend(
    level: Level, sets: Sets, feature: int, end: int, place: int, values: Array, at: int, total: int
) -> int:
    """Candidate `place`'s sum of `values[at + code]`, given the `total` of the one before."""
    if _is_one_hot(level, feature):
        return values[at + place]
    first = end * level.n_bins + level.features.offsets[feature]
    return total + values[at + sets.ranked[first + place]]


@portable
def _sum_before(
    level: Level, sets: Sets, feature: int, end: int, place: int, values: Array, at: int
) -> int:
    total = 0
    for earlier in range(0 if _is_one_hot(level, feature) else place):
        total = _extend(level, sets, feature, end, earlier, values, at, total)
    return total


@portable
def _present_weight(level: Level, feature: int) -> int:
    weight = 0
    for node in range(n_waiting(level)):
        if may_take(level, node, feature):
            _g, h = bins_of(level, node, feature)
            weight += level.growth.totals[node].h - level.sums[h]
    return weight


@portable
def _add_gains(
    level: Level, sets: Sets, candidates: tuple[int, int, int, int, int], node: int, present_h: int
) -> None:
    """Add a leaf's gain from each set where it would take that split, less what "other" brings."""
    feature, start, stop, end, default_left = candidates
    state, total, sums = level.growth.state[0], level.growth.totals[node], level.sums
    g, h = bins_of(level, node, feature)
    at, least = level.features.offsets[feature], least_gain(level.growth, node)
    other, follows = _other_code(level, feature) + 1, int(_other_follows(level, sets, feature))
    other_g, other_h = sums[g + other] * follows, sums[h + other] * follows
    own_g, own_h = total.g - other_g, total.h - other_h
    set_g = _sum_before(level, sets, feature, end, start, sums, g + 1)
    set_h = _sum_before(level, sets, feature, end, start, sums, h + 1)
    weight = _sum_before(level, sets, feature, end, start, sets.weights, at)
    for place in range(start, stop):
        set_g = _extend(level, sets, feature, end, place, sums, g + 1, set_g)
        set_h = _extend(level, sets, feature, end, place, sums, h + 1, set_h)
        weight = _extend(level, sets, feature, end, place, sets.weights, at, weight)
        rest_g = own_g - set_g - sums[g] * (1 - default_left)
        rest_h = own_h - set_h - sums[h] * (1 - default_left)
        stays = 1 - int(is_bulk(weight, present_h))
        score = split_score(state, total, 0, rest_g + other_g * stays, rest_h + other_h * stays)
        if score - total.score >= least:
            owed = owed_to_followers(state, total, score, rest_g, rest_h, own_g, own_h)
            level.gains[at + place] += score - total.score - owed


@portable
def score_sets(index: int, level: Level, sets: Sets) -> None:
    feature, start, stop = tile_of(level, sets.first_tile + index)
    state, at, gains = level.growth.state[0], level.features.offsets[feature], level.gains
    is_one_hot, n_present = _is_one_hot(level, feature), level.tallies[N_PRESENT + feature]
    most_listed = 1 if is_one_hot else level.growth.list_size - 1
    stop = stop if is_one_hot else min(stop, min(most_listed, n_present))
    best, best_order = 0.0, 0
    n_ways = count_ways(level, feature) if start < stop else 0
    present_h = _present_weight(level, feature) if start < stop else 0
    for turn in range(n_ways * (1 if is_one_hot else 2)):
        end, way = turn // n_ways, turn % n_ways
        for place in range(start, stop):
            gains[at + place] = 0.0
        for node in range(n_waiting(level)):
            if may_take(level, node, feature):
                _add_gains(level, sets, (feature, start, stop, end, way), node, present_h)
        weight = _sum_before(level, sets, feature, end, start, sets.weights, at)
        for place in range(start, stop):
            weight = _extend(level, sets, feature, end, place, sets.weights, at, weight)
            size, rank, merit = 1, place, gains[at + place]
            if not is_one_hot:
                size, rank = place + 1, 2 * (place + 1) + end
                merit -= subset_penalty(state, level.features.n_log_n, size, n_present)
            elif sets.keys[at + place] != sets.keys[at + place]:
                merit = 0.0
            is_heavier = is_bulk(weight, present_h)
            joins = int(is_heavier and _other_follows(level, sets, feature))
            order = order_of(feature, 2 * rank + joins, way if n_ways == 2 else 1 - int(is_heavier))
            is_twin = has_lighter_twin(weight, present_h, n_present - size, most_listed)
            if not is_twin and is_better(merit, order, best, best_order):
                best, best_order = merit, order
    offer(level, sets.first_tile + index, best, best_order)


@portable
def sums_of_set(
    level: Level, sets: Sets, node: int, feature: int, bin: int
) -> tuple[int, int, int]:
    """A leaf's g and h over a candidate's categories, and how many those are."""
    g, h = bins_of(level, node, feature)
    is_one_hot, sums = _is_one_hot(level, feature), level.sums
    end, joins, other = bin >> 1 & 1, bin & 1, _other_code(level, feature) + 1
    size = 1 if is_one_hot else bin >> 2
    set_g, set_h = sums[g + other] * joins, sums[h + other] * joins
    if is_one_hot:
        set_g, set_h = set_g + sums[g + 1 + (bin >> 1)], set_h + sums[h + 1 + (bin >> 1)]
    set_g += _sum_before(level, sets, feature, end, size, sums, g + 1)
    set_h += _sum_before(level, sets, feature, end, size, sums, h + 1)
    return set_g, set_h, size + joins


@portable
def list_category(index: int, level: Level, sets: Sets) -> None:
    """Write one category of a leaf that takes the level's split."""
    growth = level.growth
    node, place = index // growth.list_size, index % growth.list_size
    if node >= n_waiting(level):
        return
    split = growth.splits[node]
    if place >= split.n_categories or priority(growth, node) <= 0.0:
        return
    size = split.n_categories - (split.bin & 1)
    if place == size:
        growth.categories[index] = _other_code(level, split.feature)
    elif _is_one_hot(level, split.feature):
        growth.categories[index] = split.bin >> 1
    else:
        first = (split.bin >> 1 & 1) * level.n_bins + level.features.offsets[split.feature]
        adopt_category(growth, node, sets.ranked, first, size, place)
