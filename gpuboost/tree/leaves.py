"""Using and replacing the values of a grown tree's leaves."""

from __future__ import annotations

import math

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable


@portable
def add_leaf(row: int, nodes: Array, leaves: Array, scale: float, margins: Array) -> None:
    margins[row] += scale * nodes[leaves[row]].value


@portable
def set_step(node: int, growth: Growth, steps: Array) -> None:
    tree = growth.state[0]
    if node < tree.n_nodes and growth.nodes[node].feature == LEAF and steps[node] == steps[node]:
        reach = tree.max_delta_step if tree.max_delta_step > 0.0 else math.inf
        growth.nodes[node].value = min(max(steps[node], -reach), reach) * tree.eta + 0.0


@portable
def restore_monotony(index: int, growth: Growth) -> None:
    """Bound the new values as Newton steps are bounded. Those bounds were on another scale.

    A branch is worth the mean of its leaves. Each node waits for its parent, so one thread does.
    """
    nodes, totals, n_nodes = growth.nodes, growth.totals, growth.state[0].n_nodes
    for node in range(n_nodes - 1, -1, -1):
        if nodes[node].feature != LEAF:
            left, right = nodes[nodes[node].left], nodes[nodes[node].left + 1]
            share = left.cover / nodes[node].cover
            nodes[node].value = share * left.value + (1.0 - share) * right.value
    totals[0].lower, totals[0].upper = -math.inf, math.inf
    for node in range(n_nodes):
        branch, lower, upper = nodes[node], totals[node].lower, totals[node].upper
        branch.value = min(max(branch.value, lower), upper)
        if branch.feature != LEAF:
            middle = 0.5 * nodes[branch.left].value + 0.5 * nodes[branch.left + 1].value
            middle = min(max(middle, lower), upper)
            for side in range(2):
                slope = growth.signs[branch.feature] * (2 * side - 1)
                totals[branch.left + side].lower = middle if slope > 0 else lower
                totals[branch.left + side].upper = middle if slope < 0 else upper
