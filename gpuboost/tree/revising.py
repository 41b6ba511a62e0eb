"""New values for a finished tree's nodes, and pruning it. All this is work on nodes, on the host.

Sums and values are float64 (n_nodes, width): one column for a scalar tree, and one for each output
of a vector tree. Nodes are visited a level at a time.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import LEAF, Tree, VectorTree

Floats: TypeAlias = NDArray[np.float64]
AnyTree: TypeAlias = Tree | VectorTree


class Penalties(NamedTuple):
    """What restrains a Newton step. The formulas are those of `backends/stages/split.py`."""

    reg_lambda: float
    reg_alpha: float
    max_delta_step: float

    def clip(self, steps: Floats) -> Floats:
        reach = self.max_delta_step or np.inf
        return np.clip(steps, -reach, reach)

    def weights(self, g: Floats, h: Floats) -> Floats:
        """0 where there are no rows."""
        pull = -np.sign(g) * np.maximum(np.abs(g) - self.reg_alpha, 0.0)
        return self.clip(np.divide(pull, h + self.reg_lambda, out=np.zeros_like(g), where=h > 0))

    def shared_weights(self, g: Floats, h: Floats) -> Floats:
        """The one weight that suits both of a node's children best. Each pays the penalties."""
        return Penalties(2 * self.reg_lambda, 2 * self.reg_alpha, self.max_delta_step).weights(g, h)

    def scores(self, g: Floats, h: Floats, weights: Floats) -> Floats:
        curve = (h + self.reg_lambda) * weights * weights
        return -(2.0 * (g * weights + self.reg_alpha * np.abs(weights)) + curve)


def values_of(tree: AnyTree) -> Floats:
    """A copy of what each node adds to the margins if it is a leaf."""
    return (tree.values if isinstance(tree, VectorTree) else tree.nodes["value"][:, None]).copy()


def with_values(tree: AnyTree, values: Floats) -> AnyTree:
    """A vector tree has values in its leaves alone."""
    nodes, values = tree.nodes.copy(), values + 0.0  # Never -0.
    if isinstance(tree, VectorTree):
        return VectorTree(nodes, tree.categories, np.where(is_leaf(tree)[:, None], values, 0.0))
    nodes["value"] = values[:, 0]
    return Tree(nodes, tree.categories)


def is_leaf(tree: AnyTree) -> NDArray[np.bool_]:
    return np.asarray(tree.nodes["feature"] == LEAF)


def levels(tree: AnyTree) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The splits of each depth, from the root down, with their left children."""
    found, nodes, is_split = [], np.zeros(1, np.intp), ~is_leaf(tree)
    while len(splits := nodes[is_split[nodes]]):
        left = tree.nodes["left"][splits].astype(np.intp)
        found.append((splits, left))
        nodes = np.concatenate([left, left + 1])
    return found


def summed_up(tree: AnyTree, by_leaf: Floats) -> Floats:
    """Each node's sum over the leaves below it."""
    sums = by_leaf.copy()
    for splits, left in reversed(levels(tree)):
        sums[splits] = sums[left] + sums[left + 1]
    return sums


def merged(
    tree: AnyTree, values: Floats, covers: Floats, reg_lambda: float = 0.0, eta_alpha: float = 0.0
) -> Floats:
    """The leaves' values, and for each split the value that its leaves would have as one.

    That is their mean by cover, or given lambda and eta times alpha, the Newton step on their sums.
    """
    g = summed_up(tree, -(values * (covers + reg_lambda) + eta_alpha * np.sign(values)))  # eta G
    steps = Penalties(reg_lambda, eta_alpha, 0.0).weights(g, covers)
    return np.where(is_leaf(tree)[:, None], values, steps)


def covers_of(tree: AnyTree) -> Floats:
    """(n_nodes, 1): the sums of hessians, or for a vector tree their means over its outputs."""
    width = tree.values.shape[1] if isinstance(tree, VectorTree) else 1
    return np.asarray(tree.nodes["cover"][:, None] / width)


def bounded(
    tree: AnyTree, values: Floats, signs: NDArray[np.int32], shared: Floats | None
) -> Floats:
    """The values under monotone constraints: a split's subtrees meet midway between their own.

    Newton steps that go against a constraint meet at the split's `shared` value instead, as in
    `criteria/monotone.py`. A loss's own steps have none, and are bounded as in `leaves.py`.
    """
    if not signs.any():
        return values
    values = values.copy()
    lower, upper = np.full_like(values, -np.inf), np.full_like(values, np.inf)
    for splits, left in levels(tree):
        low, high, sign = lower[splits], upper[splits], signs[tree.nodes["feature"][splits], None]
        if shared is None:
            middle = 0.5 * values[left] + 0.5 * values[left + 1]
        else:
            first, second = values[left].clip(low, high), values[left + 1].clip(low, high)
            is_against = sign * (second - first) < 0
            middle = np.where(is_against, shared[splits], 0.5 * first + 0.5 * second)
        middle = middle.clip(low, high)
        for child, slope in ((left, -sign), (left + 1, sign)):
            lower[child] = np.where(slope > 0, middle, low)
            upper[child] = np.where(slope < 0, middle, high)
    return values.clip(lower, upper)


def with_statistics(tree: AnyTree, covers: Floats, scores: Floats) -> AnyTree:
    """The tree with these covers, and the gains that follow from its nodes' scores."""
    nodes, splits = tree.nodes.copy(), np.flatnonzero(~is_leaf(tree))
    # A running sum has one order on every machine.
    nodes["cover"], score = covers.cumsum(axis=1)[:, -1], scores.cumsum(axis=1)[:, -1]
    left = nodes["left"][splits]
    nodes["gain"][splits] = score[left] + score[left + 1] - score[splits]
    return tree._replace(nodes=nodes)


def pruned(tree: AnyTree, merged_values: Floats, gamma: float, max_depth: int) -> AnyTree:
    """A split stays if it is within `max_depth`, and it or any below it gains at least gamma.

    The highest splits that go become leaves, with `merged_values`. Nodes keep their order.
    """
    stays, is_live = np.zeros(len(tree.nodes), np.bool_), np.arange(len(tree.nodes)) == 0
    for splits, left in reversed(levels(tree)[: max_depth or None]):
        stays[splits] = (tree.nodes["gain"][splits] >= gamma) | stays[left] | stays[left + 1]
        is_live[left] = is_live[left + 1] = stays[splits]
    if is_live.all():
        return tree
    values = np.where((stays | is_leaf(tree))[:, None], values_of(tree), merged_values)
    nodes, numbers = tree.nodes.copy(), np.cumsum(is_live) - 1
    nodes["left"], nodes["parent"][1:] = numbers[nodes["left"]], numbers[nodes["parent"][1:]]
    for field in ("threshold", "gain", "left", "default_left", "category_start", "category_count"):
        nodes[field][~stays] = 0
    nodes["feature"][~stays] = LEAF
    return with_values(tree._replace(nodes=nodes[is_live]), values[is_live])
