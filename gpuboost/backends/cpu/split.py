"""The best split of one feature's histogram, on the CPU."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import larger, load, smaller, store, to_int
from gpuboost.backends.cpu.selecting import select_lowest
from gpuboost.backends.stages import split
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.split import NO_SPLIT
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import bits_float, float_bits

SMALL = 2**51
_NO_SPLIT_BITS = float_bits(NO_SPLIT)
_TWO_TO_52_BITS = float_bits(2.0**52)


class _Node(NamedTuple):
    """A copy of what `category_key` reads. No store can change it, so the mean is found once."""

    g: int
    h: int
    scaled_smooth: float


@inline
def _small_float(shifted: int) -> float:
    """`float(shifted - SMALL)`, for 0 <= shifted < 2 * SMALL. AVX2 has no conversion for int64."""
    return bits_float(shifted | _TWO_TO_52_BITS) - 3.0 * SMALL


@inline
def _score_free(
    state: Any, total: Any, g: Array, h: Array, less: tuple[int, int], first: int, merits: Array
) -> tuple[float, bool]:
    """Fill `merits` as `free_score` would, in a loop that vectorises. Gives the highest.

    Also says whether the results hold. They do if every sum is within SMALL of 0, since float64
    then holds it and its difference from the total exactly.
    """
    all_g, all_h, least_h = float(total.g), float(total.h), float(state.least_h)
    scaled_lambda, scaled_alpha = state.scaled_lambda, state.scaled_alpha
    highest, seen = _NO_SPLIT_BITS, (total.g + SMALL) | (total.h + SMALL)
    for bin in range(first, len(g) - 1):
        shifted_g, shifted_h = load(g, bin) + (SMALL - less[0]), load(h, bin) + (SMALL - less[1])
        seen |= shifted_g | shifted_h
        left_g, left_h = _small_float(shifted_g), _small_float(shifted_h)
        right_g, right_h = all_g - left_g, all_h - left_h
        score = split.sides_score(left_g, left_h, right_g, right_h, scaled_lambda, scaled_alpha)
        merit = NO_SPLIT if smaller(left_h, right_h) < least_h else score
        store(merits, bin, merit)
        highest = larger(highest, float_bits(merit))  # These scores order as their bits do.
    return bits_float(highest), 0 <= seen < 2 * SMALL


@kernel
def scan_numbers(
    state: Any, total: Any, feature: int, sign: int, g: Array, h: Array, merits: Array, best: Any
) -> None:
    """`g` and `h` are running sums over the bins, the missing one first."""
    for default_left in range(2 if g[0] != 0 or h[0] != 0 else 1):
        less_g, less_h = (0, 0) if default_left else (g[0], h[0])
        first, highest, is_scored = 1 - default_left, NO_SPLIT, False
        if not state.bounded:
            highest, is_scored = _score_free(state, total, g, h, (less_g, less_h), first, merits)
        if not is_scored:
            highest = NO_SPLIT
            for bin in range(first, len(g) - 1):
                left_g, left_h = load(g, bin) - less_g, load(h, bin) - less_h
                merit = split.split_score(state, total, sign, left_g, left_h)
                store(merits, bin, merit)
                highest = larger(highest, merit)
        if highest > NO_SPLIT and highest >= best.merit:
            bin = first
            while load(merits, bin) != highest:
                bin += 1
            order = split.order_of(feature, bin, default_left)
            if split.beats(highest, order, best):
                split.record_split(best, highest, 0.0, order, g[bin] - less_g, h[bin] - less_h, 0)


@kernel
def scan_drawn(
    state: Any, total: Any, node: int, feature: int, sign: int, g: Array, h: Array, best: Any
) -> None:
    """`scan_numbers` for the few thresholds that `random_thresholds` leaves."""
    first, step = split.drawn_thresholds(state, node, feature, len(g))
    for default_left in range(2 if g[0] != 0 or h[0] != 0 else 1):
        less_g, less_h = (0, 0) if default_left else (g[0], h[0])
        for place in range(first - step * default_left, len(g) - 1, step):
            bin = max(place, 0)
            left_g, left_h = load(g, bin) - less_g, load(h, bin) - less_h
            merit = split.split_score(state, total, sign, left_g, left_h)
            order = split.order_of(feature, bin, default_left)
            if split.beats(merit, order, best):
                split.record_split(best, merit, 0.0, order, left_g, left_h, 0)


@kernel
def _try_set(
    state: Any,
    total: Any,
    feature: int,
    rank: int,
    size: int,
    penalty: float,
    chosen: tuple[int, int],
    missing: tuple[int, int],
    other: tuple[int, int, bool],
    best: Any,
) -> bool:
    """`chosen` is the sums of a set of categories, which goes right.

    `other` is the sums of the "other" category and True if it follows the bulk, or else zeros.
    """
    is_bulk = split.is_bulk(chosen[1], total.h - missing[1])
    joins = is_bulk and other[2]
    own_g, own_h = total.g - other[0], total.h - other[1]
    improved, has_missing = False, missing[0] != 0 or missing[1] != 0
    for default_left in range(2):
        if not has_missing and default_left == is_bulk:  # They too go with the bulk.
            continue
        rest_g = own_g - chosen[0] - (0 if default_left else missing[0])
        rest_h = own_h - chosen[1] - (0 if default_left else missing[1])
        left_g, left_h = (rest_g, rest_h) if joins else (rest_g + other[0], rest_h + other[1])
        score = split.split_score(state, total, 0, left_g, left_h)
        cost = penalty + split.owed_to_followers(state, total, score, rest_g, rest_h, own_g, own_h)
        order = split.order_of(feature, 2 * rank + joins, default_left)
        if split.beats(score - cost, order, best):
            split.record_split(best, score, cost, order, left_g, left_h, size + joins)
            improved = True
    return improved


@kernel
def scan_categories(
    state: Any,
    total: Any,
    features: Features,
    feature: int,
    g: Array,
    h: Array,
    keys: Array,
    codes: Array,
    best: Any,
    listed: Array,
) -> None:
    """If it improves on `best`, its categories go to `listed`.

    `keys` and `codes` are scratch, with three places for each bin.
    """
    other_code, missing, present_h = len(g) - 2, (g[0], h[0]), total.h - h[0]
    follows, n_log_n = not features.is_pooled[feature] or h[-1] <= 0, features.n_log_n
    other, n_present = (g[-1] * follows, h[-1] * follows, follows), 0
    for code in range(other_code + 1 - follows):
        store(codes, n_present, code)
        n_present += load(h, code + 1) > 0
    if other_code < state.onehot_below:
        for code in codes[:n_present]:
            chosen = g[code + 1], h[code + 1]
            if split.has_lighter_twin(chosen[1], present_h, n_present - 1, 1):
                continue
            if _try_set(state, total, feature, to_int(code), 1, 0.0, chosen, missing, other, best):
                listed[0], listed[1] = code, other_code
        return
    node = _Node(total.g, total.h, state.scaled_smooth)
    for index in range(n_present):
        bin = load(codes, index) + 1
        store(keys, index, split.category_key(node, node, load(g, bin), load(h, bin)))
    most_listed = len(listed) - 1
    top = codes[2 * n_present :][: min(most_listed, n_present)]
    for end in range(2):
        for index in range(n_present * end):
            store(keys, index, -load(keys, index))
        select_lowest(keys, codes, n_present, top)
        chosen, n_listed = (0, 0), 0
        for size in range(1, len(top) + 1):
            bin = load(top, size - 1) + 1
            chosen = chosen[0] + load(g, bin), chosen[1] + load(h, bin)
            if split.has_lighter_twin(chosen[1], present_h, n_present - size, most_listed):
                continue
            rank, penalty = 2 * size + end, split.subset_penalty(state, n_log_n, size, n_present)
            if _try_set(state, total, feature, rank, size, penalty, chosen, missing, other, best):
                n_listed = size
        for index in range(n_listed):
            store(listed, index, load(top, index))
        if n_listed:
            listed[n_listed] = other_code  # It counts if the split's n_categories says so.
