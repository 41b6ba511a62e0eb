"""The best split of one feature's histogram, on the CPU.

Most numeric features cannot beat the best split so far, which a quick loop shows. The others'
thresholds are all scored.
"""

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
from gpuboost.portable.keys import key_value, ordered_key

SMALL = 2**51
_NO_SPLIT_BITS = float_bits(NO_SPLIT)
_TWO_TO_52_BITS = float_bits(2.0**52)


class _Node(NamedTuple):
    """Stands for both the state and the totals in a loop.

    No store can change this copy, so the loop reads it only once.
    """

    g: int
    h: int
    lower: float
    upper: float
    least_h: int
    scaled_lambda: float
    scaled_alpha: float
    scaled_smooth: float
    bounded: int


@inline
def _node_of(state: Any, total: Any) -> _Node:
    return _Node(
        total.g,
        total.h,
        total.lower,
        total.upper,
        state.least_h,
        state.scaled_lambda,
        state.scaled_alpha,
        state.scaled_smooth,
        state.bounded,
    )


class _Thresholds(NamedTuple):
    """A feature's running sums, and the missing values' sums if those go right."""

    g: Array
    h: Array
    less_g: int
    less_h: int
    first: int  # The bin before the first threshold.


@inline
def _left_of(sums: _Thresholds, bin: int) -> tuple[int, int]:
    return load(sums.g, bin) - sums.less_g, load(sums.h, bin) - sums.less_h


@inline
def _small_float(shifted: int) -> float:
    """`float(shifted - SMALL)`, for 0 <= shifted < 2 * SMALL. AVX2 has no conversion for int64."""
    return bits_float(shifted | _TWO_TO_52_BITS) - 3.0 * SMALL


@inline
def _may_reach(node: _Node, sums: _Thresholds, merit: float) -> bool:
    """False only if every threshold scores less than a positive `merit`.

    Let a and b be the children's H + lambda, and c = a + b. Their score is then

        G^2 / c + (left G - a G / c)^2 c / (a b)

    which alpha, clipping and a larger lambda can only lower. With lambda rounded down, a, b and c
    are exact, and the rounding in the rest moves the score by less than 2^-25 of itself.
    """
    whole_lambda = to_int(smaller(node.scaled_lambda, SMALL / 4))
    c, least_a = float(node.h + 2 * whole_lambda), float(node.least_h + whole_lambda)
    mean, least_product = float(node.g) / c, least_a * (c - least_a)
    needed = (merit * (1.0 - 2.0**-20) - mean * float(node.g)) / c
    found, seen = 0, (node.g + SMALL) | (node.h + SMALL)
    for bin in range(sums.first, len(sums.g) - 1):
        left_g, left_h = _left_of(sums, bin)
        shifted_g, shifted_a = left_g + SMALL, left_h + whole_lambda + SMALL
        seen |= shifted_g | shifted_a
        a = _small_float(shifted_a)
        gap, product = _small_float(shifted_g) - mean * a, a * (c - a)
        # The sign bit: it reaches the merit, and both children are heavy enough.
        found |= float_bits(needed * product - gap * gap) & ~float_bits(product - least_product)
    return found < 0 or not 0 <= seen < 2 * SMALL


@inline
def _score_free(node: _Node, sums: _Thresholds, merits: Array) -> tuple[float, bool]:
    """Fill `merits` as `free_score` would, in a loop that vectorises. Gives the highest.

    Also says whether the results hold. They do if every sum is within SMALL of 0, since float64
    then holds it and its difference from the total exactly.
    """
    all_g, all_h, least_h = float(node.g), float(node.h), float(node.least_h)
    scaled_lambda, scaled_alpha = node.scaled_lambda, node.scaled_alpha
    highest, seen = _NO_SPLIT_BITS, (node.g + SMALL) | (node.h + SMALL)
    for bin in range(sums.first, len(sums.g) - 1):
        whole_g, whole_h = _left_of(sums, bin)
        shifted_g, shifted_h = whole_g + SMALL, whole_h + SMALL
        seen |= shifted_g | shifted_h
        left_g, left_h = _small_float(shifted_g), _small_float(shifted_h)
        right_g, right_h = all_g - left_g, all_h - left_h
        score = split.sides_score(left_g, left_h, right_g, right_h, scaled_lambda, scaled_alpha)
        merit = NO_SPLIT if smaller(left_h, right_h) < least_h else score
        store(merits, bin, merit)
        highest = larger(highest, float_bits(merit))  # These scores order as their bits do.
    return bits_float(highest), 0 <= seen < 2 * SMALL


@inline
def _score_any(node: _Node, sign: int, sums: _Thresholds, merits: Array) -> float:
    """`_score_free` for clipped weights and sums of any size."""
    highest = ordered_key(NO_SPLIT)
    for bin in range(sums.first, len(sums.g) - 1):
        left_g, left_h = _left_of(sums, bin)
        merit = split.split_score(node, node, sign, left_g, left_h)
        store(merits, bin, merit)
        highest = larger(highest, ordered_key(larger(NO_SPLIT, merit)))  # That passes over NaN.
    return key_value(highest)


@kernel
def scan_numbers(
    state: Any, total: Any, feature: int, sign: int, g: Array, h: Array, merits: Array, best: Any
) -> None:
    """`g` and `h` are running sums over the bins, the missing one first."""
    node = _node_of(state, total)
    for default_left in range(2 if g[0] != 0 or h[0] != 0 else 1):
        right = 1 - default_left
        sums = _Thresholds(g, h, g[0] * right, h[0] * right, right)
        if best.merit > 0.0 and not _may_reach(node, sums, best.merit):
            continue
        highest, is_scored = (NO_SPLIT, False) if node.bounded else _score_free(node, sums, merits)
        if not is_scored:
            highest = _score_any(node, sign, sums, merits)
        if highest > NO_SPLIT and highest >= best.merit:
            bin = sums.first
            while load(merits, bin) != highest:
                bin += 1
            order, (left_g, left_h) = (
                split.order_of(feature, bin, default_left),
                _left_of(sums, bin),
            )
            if split.beats(highest, order, best):
                split.record_split(best, highest, 0.0, order, left_g, left_h, 0)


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
    node = _node_of(state, total)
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
