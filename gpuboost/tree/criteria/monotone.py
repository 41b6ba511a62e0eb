"""The vector criterion under monotone constraints, which hold for every output.

Each node bounds each output's weight, and children's subtrees meet midway, as in a scalar tree. A
scalar tree refuses a split that goes against its constraint. Here the other outputs may still gain
from it, so an output that does gets the one weight that suits both children best, as in XGBoost.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.split import score_at, weight_of
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable
from gpuboost.tree.criteria.vector import Vector, column_sums
from gpuboost.tree.criteria.vector_rows import VectorSums
from gpuboost.tree.finders.channels.layout import Histograms
from gpuboost.tree.finders.channels.search import Side, side_sum
from gpuboost.tree.state import GrowingTree

_weigh_free_root, _weigh_free_children = Vector.weigh_root, Vector.weigh_children


@portable
def _bounds_of(statistics: VectorSums, node: int, output: int) -> tuple[float, float]:
    at = 2 * (node * statistics.n_outputs + output)
    return statistics.bounds[at], statistics.bounds[at + 1]


@portable
def _set_bounds(statistics: VectorSums, node: int, output: int, lower: float, upper: float) -> None:
    at = 2 * (node * statistics.n_outputs + output)
    statistics.bounds[at], statistics.bounds[at + 1] = lower, upper


@portable
def _weight(state: Any, statistics: VectorSums, node: int, output: int) -> float:
    g, h = column_sums(statistics, node, output)
    lower, upper = _bounds_of(statistics, node, output)
    return weight_of(state, g, h, lower, upper)


@portable
def _child_weights(
    state: Any, statistics: VectorSums, node: int, output: int, sign: int, left_g: int, left_h: int
) -> tuple[float, float]:
    g, h = column_sums(statistics, node, output)
    lower, upper = _bounds_of(statistics, node, output)
    left = weight_of(state, left_g, left_h, lower, upper)
    right = weight_of(state, g - left_g, h - left_h, lower, upper)
    if float(sign) * (right - left) >= 0.0:
        return left, right
    pull = max(abs(float(g)) - 2.0 * state.scaled_alpha, 0.0)  # Both leaves pay the penalties.
    shared = (pull if g < 0 else -pull) / (float(h) + 2.0 * state.scaled_lambda)
    shared = min(max(shared, lower), upper)
    return shared, shared


@portable
def _weigh_root(growth: Growth, statistics: VectorSums) -> None:
    _weigh_free_root(growth, statistics)
    for output in range(statistics.n_outputs):
        _set_bounds(statistics, 0, output, growth.totals[0].lower, growth.totals[0].upper)


@portable
def _weigh_children(growth: Growth, node: int, statistics: VectorSums) -> None:
    _weigh_free_children(growth, node, statistics)
    state, first = growth.state[0], growth.nodes[node].left
    sign = growth.signs[growth.nodes[node].feature]
    growth.totals[first].score, growth.totals[first + 1].score = 0.0, 0.0
    for output in range(statistics.n_outputs):
        left_g, left_h = column_sums(statistics, first, output)
        left, right = _child_weights(state, statistics, node, output, sign, left_g, left_h)
        lower, upper = _bounds_of(statistics, node, output)
        middle = 0.5 * left + 0.5 * right
        for child in range(first, first + 2):
            slope = sign * (2 * (child - first) - 1)
            low, high = middle if slope > 0 else lower, middle if slope < 0 else upper
            _set_bounds(statistics, child, output, low, high)
            g, h = column_sums(statistics, child, output)
            growth.totals[child].score += score_at(state, g, h, weight_of(state, g, h, low, high))


@portable
def _gain_of(
    growth: Growth,
    node: int,
    feature: int,
    statistics: VectorSums,
    histograms: Histograms,
    side: Side,
) -> float:
    """Only numbers have constraints, and their `side` is the left."""
    state, total, weight = growth.state[0], growth.totals[node], side_sum(histograms, side, 0)
    if min(weight, total.h - weight) < state.least_h:
        return 0.0
    sign, score = growth.signs[feature], 0.0
    for output in range(statistics.n_outputs):
        g, h = column_sums(statistics, node, output)
        left_g = side_sum(histograms, side, 1 + output)
        left_h = side_sum(histograms, side, 1 + statistics.n_outputs + output)
        left, right = _child_weights(state, statistics, node, output, sign, left_g, left_h)
        score += score_at(state, left_g, left_h, left)
        score += score_at(state, g - left_g, h - left_h, right)
    return score - total.score


@portable
def _write_value(index: int, growth: Growth, statistics: VectorSums, values: Array) -> None:
    state, node, weight = growth.state[0], index // statistics.n_outputs, 0.0
    if node < state.n_nodes and growth.nodes[node].feature == LEAF:
        grown_as = growth.totals[node].grown_as
        weight = _weight(state, statistics, grown_as, index % statistics.n_outputs)
    values[index] = weight * (state.h_scale / state.g_scale) * state.eta + 0.0  # Never -0.


class MonotoneVector(Vector):
    weigh_root, weigh_children = staticmethod(_weigh_root), staticmethod(_weigh_children)
    gain_of = staticmethod(_gain_of)

    def new_statistics(self, capacity: int) -> VectorSums:
        bounds = self._batch.backend.empty((capacity, self.n_values, 2), np.float64)
        return super().new_statistics(capacity)._replace(bounds=bounds)

    def finish(self, tree: GrowingTree) -> None:
        arguments = tree.growth, tree.statistics, tree.values
        self._batch.backend.for_each(_write_value, tree.values.size, *arguments, cost=5)
