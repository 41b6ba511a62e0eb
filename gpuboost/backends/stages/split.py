"""Leaf weights and split scores, in the units of the rounded gradients.

With T the soft threshold by alpha, a node's weight is -T(G) / (H + lambda) and its score is
T(G)^2 / (H + lambda). A split's score is its children's together; its gain, that less the parent's.
"""

from __future__ import annotations

import math
from typing import Any

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import floor, shift_right_logical
from gpuboost.portable.random import mix

NO_SPLIT = -math.inf
THRESHOLD_STREAM = 5  # Of a tree's key.


@portable
def scale_parameters(state: Any) -> float:
    """Put the parameters in the units of a tree's scales. Gives the bound on any weight's size."""
    state.scaled_lambda = state.reg_lambda * state.h_scale
    state.scaled_alpha = state.reg_alpha * state.g_scale
    state.scaled_smooth = state.cat_smooth * state.h_scale
    state.least_h = max(int(-floor(-min(state.min_child_weight * state.h_scale, 2.0**62))), 1)
    reach = state.max_delta_step * (state.g_scale / state.h_scale)
    return reach if state.max_delta_step > 0.0 else math.inf


@portable
def weight_of(state: Any, g: int, h: int, lower: float, upper: float) -> float:
    pull = max(abs(float(g)) - state.scaled_alpha, 0.0)
    weight = (pull if g < 0 else -pull) / (float(h) + state.scaled_lambda) if h > 0 else 0.0
    return min(max(weight, lower), upper)


@portable
def score_at(state: Any, g: int, h: int, weight: float) -> float:
    """Twice the fall in the loss that a weight brings. It need not be the best weight."""
    curve = (float(h) + state.scaled_lambda) * weight * weight
    return -(2.0 * (float(g) * weight + state.scaled_alpha * abs(weight)) + curve)


@portable
def sides_score(
    left_g: float, left_h: float, right_g: float, right_h: float, scaled_lambda: float, alpha: float
) -> float:
    """Two children's score where no weight is clipped. One division serves both."""
    left, right = max(abs(left_g) - alpha, 0.0), max(abs(right_g) - alpha, 0.0)
    left_curve, right_curve = left_h + scaled_lambda, right_h + scaled_lambda
    return (left * left * right_curve + right * right * left_curve) / (left_curve * right_curve)


@portable
def free_score(
    left_g: int,
    left_h: int,
    g: int,
    h: int,
    scaled_lambda: float,
    scaled_alpha: float,
    least_h: int,
) -> float:
    """A split's score where no weight is clipped."""
    if min(left_h, h - left_h) < least_h:
        return NO_SPLIT
    right_g, right_h = float(g - left_g), float(h - left_h)
    return sides_score(float(left_g), float(left_h), right_g, right_h, scaled_lambda, scaled_alpha)


@portable
def split_score(state: Any, total: Any, sign: int, left_g: int, left_h: int) -> float:
    """The score of splitting a node with this TOTALS record, on a feature with this constraint."""
    g, h = total.g, total.h
    if state.bounded == 0:
        return free_score(
            left_g, left_h, g, h, state.scaled_lambda, state.scaled_alpha, state.least_h
        )
    left = weight_of(state, left_g, left_h, total.lower, total.upper)
    right = weight_of(state, g - left_g, h - left_h, total.lower, total.upper)
    if min(left_h, h - left_h) < state.least_h or float(sign) * (right - left) < 0.0:
        return NO_SPLIT
    return score_at(state, left_g, left_h, left) + score_at(state, g - left_g, h - left_h, right)


@portable
def order_of(feature: int, bin: int, default_left: int) -> int:
    """Ties in merit go to the lowest feature, then the lowest bin, then missing values right."""
    return (feature << 32) | (bin << 1) | default_left


@portable
def beats(merit: float, order: int, best: Any) -> bool:
    """Whether a split is better than the SPLIT record `best`."""
    if merit != best.merit:
        return merit > best.merit
    return merit > NO_SPLIT and order < order_of(best.feature, best.bin, best.default_left)


@portable
def record_split(
    split: Any, score: float, penalty: float, order: int, left_g: int, left_h: int, size: int
) -> None:
    split.merit, split.score, split.threshold = score - penalty, score, 0.0
    split.feature, split.bin, split.default_left = order >> 32, (order >> 1) & 0x7FFFFFFF, order & 1
    split.left_g, split.left_h, split.n_categories = left_g, left_h, size


@portable
def may_split(growth: Growth, features: Any, node: int, feature: int) -> bool:
    """By a split of the node's own. `features` is any record with `allowed` and its stride."""
    state = growth.state[0]
    if node < 0 or state.symmetric != 0 or growth.totals[node].h >> 1 < state.least_h:
        return False
    return features.allowed[(node - state.first_child) * features.allowed_stride + feature]


@portable
def drawn_thresholds(state: Any, node: int, feature: int, n_bins: int) -> tuple[int, int]:
    """(first, step): a node tries the thresholds after bins first, first + step and so on.

    That is every one, unless `random_thresholds` leaves fewer. The one after the missing bin, 0, is
    always tried.
    """
    n_drawn = state.random_thresholds
    step = 1 if n_drawn == 0 else max((n_bins - 3 + n_drawn) // n_drawn, 1)
    bits = mix(mix(state.key, THRESHOLD_STREAM), (node << 32) | feature)
    return 1 + (shift_right_logical(bits, 33) * step >> 31), step


@portable
def next_drawn(state: Any, node: int, feature: int, n_bins: int, bin: int) -> int:
    """The first bin, from this one on, whose threshold is tried. It may be past the last."""
    first, step = drawn_thresholds(state, node, feature, n_bins)
    return 0 if bin == 0 else first + (bin + step - 1 - first) // step * step


@portable
def category_key(state: Any, total: Any, g: int, h: int) -> float:
    """What categories are sorted by: how far one pulls from its node, shrunk if it is rare."""
    expected = float(total.g) / float(total.h) * float(h)
    return (float(g) - expected) / (float(h) + state.scaled_smooth)


@portable
def is_bulk(part_h: int, present_h: int) -> bool:
    """Whether some categories outweigh the rest of a node's present values."""
    return part_h > present_h - part_h


@portable
def _unsplit_score(state: Any, total: Any, g: int, h: int) -> float:
    return score_at(state, g, h, weight_of(state, g, h, total.lower, total.upper))


@portable
def owed_to_followers(
    state: Any, total: Any, score: float, left_g: int, left_h: int, g: int, h: int
) -> float:
    """The part of a split's gain that is due to rows which only follow the bulk.

    (g, h) are the node's sums without those rows, and (left_g, left_h) the left child's. A split
    competes without that part, or a few rare rows would steer where every unseen value goes.
    """
    if score == NO_SPLIT or (g == total.g and h == total.h):
        return 0.0
    left = _unsplit_score(state, total, left_g, left_h)
    right = _unsplit_score(state, total, g - left_g, h - left_h)
    return (score - total.score) - (left + right - _unsplit_score(state, total, g, h))


@portable
def has_lighter_twin(set_h: int, present_h: int, n_left: int, most_listed: int) -> bool:
    """Whether the same split is also found as the set of the `n_left` lighter categories.

    That one is preferred, since categories that the node never saw then stay with the bulk.
    """
    return is_bulk(set_h, present_h) and n_left > 0 and n_left <= most_listed


@portable
def subset_penalty(state: Any, n_log_n: Array, size: int, n_present: int) -> float:
    """About the score that the best subset of this size would get from noise alone.

    That is the noise of one split times the logarithm of the number of such subsets.
    """
    return state.noise * (n_log_n[n_present] - n_log_n[size] - n_log_n[n_present - size])
