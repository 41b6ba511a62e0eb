"""Using and replacing the values of a grown tree's leaves."""

from __future__ import annotations

import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable
from gpuboost.tree.criteria import Criterion
from gpuboost.tree.row_sampling import sampled_leaf
from gpuboost.tree.state import GrowingTree


def add_to(backend: Backend, tree: GrowingTree, margins: Array) -> None:
    """Add a tree to the training rows' margins: one output's, or all for a vector tree."""
    if tree.reach_leaves is not None:
        tree.reach_leaves(margins)
        return
    n_rows, n_outputs = tree.leaves.size, tree.values.shape[1]
    if n_outputs == 0:
        backend.for_each(_add_leaf, n_rows, tree.growth.nodes, tree.leaves, margins)
        return
    size = backend.tile_rows
    shape = n_rows, n_outputs, size
    cost = size * n_outputs
    backend.for_each(
        _add_vectors, -(-n_rows // size), shape, tree.values, tree.leaves, margins, cost=cost
    )


def of_rows(tree: GrowingTree) -> Array:
    """Each training row's leaf."""
    if tree.reach_leaves is not None:
        tree.reach_leaves(None)
    return tree.leaves


def of_sample(backend: Backend, tree: GrowingTree, criterion: Criterion) -> Array:
    """`of_rows`, with -1 for the rows that it did not learn from."""
    leaves = of_rows(tree)
    if tree.spec.takes_every_row:
        return leaves
    draw, sampled = criterion.draw(tree.spec), backend.empty(leaves.size, np.int32)
    backend.for_each(sampled_leaf, sampled.size, draw, tree.growth.state, leaves, sampled, cost=4)
    return sampled


def set_steps(backend: Backend, tree: GrowingTree, output: int, steps: Array) -> None:
    """Replace each leaf's Newton step, unless `steps` has NaN for it. Constraints hold."""
    growth, n_outputs = tree.growth, tree.values.shape[1]
    backend.for_each(_set_step, steps.size, growth, steps, tree.values, n_outputs, output)
    if not tree.spec.params.monotone_constraints:
        return
    if n_outputs:
        backend.for_each(_exchange, steps.size, growth, tree.values, n_outputs, output)
    backend.for_each(_restore_monotony, 1, growth)
    if n_outputs:
        backend.for_each(_exchange, steps.size, growth, tree.values, n_outputs, output)


@portable
def _add_leaf(row: int, nodes: Array, leaves: Array, margins: Array) -> None:
    margins[row] += nodes[leaves[row]].value


@portable
def _add_vectors(
    tile: int, shape: tuple[int, int, int], values: Array, leaves: Array, margins: Array
) -> None:
    n_rows, n_outputs, tile_rows = shape
    for output in range(n_outputs):
        for row in range(tile * tile_rows, min((tile + 1) * tile_rows, n_rows)):
            margins[output * n_rows + row] += values[leaves[row] * n_outputs + output]


@portable
def _set_step(
    node: int, growth: Growth, steps: Array, values: Array, n_outputs: int, output: int
) -> None:
    state = growth.state[0]
    if node < state.n_nodes and growth.nodes[node].feature == LEAF and steps[node] == steps[node]:
        reach = state.max_delta_step if state.max_delta_step > 0.0 else math.inf
        value = min(max(steps[node], -reach), reach) * state.eta + 0.0
        if n_outputs == 0:
            growth.nodes[node].value = value
        else:
            values[node * n_outputs + output] = value


@portable
def _exchange(node: int, growth: Growth, values: Array, n_outputs: int, output: int) -> None:
    """Swap one output's leaves with the nodes' own values. A vector tree's splits hold 0."""
    own, at = growth.nodes[node].value, node * n_outputs + output
    growth.nodes[node].value = values[at]
    values[at] = own if growth.nodes[node].feature == LEAF else 0.0


@portable
def _restore_monotony(index: int, growth: Growth) -> None:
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
