"""Which features a node may split on: column sampling and interaction constraints.

A sample is the features whose rank under a keyed shuffle is low enough. A level's is drawn from the
tree's, and a node's from the level's. Any thread can find one feature's rank by itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Growth
from gpuboost.data.schema import Schema
from gpuboost.layout import Array
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.portable.elementary import log
from gpuboost.portable.intrinsics import leading_zeros, shift_right_logical
from gpuboost.portable.keys import ordered_key
from gpuboost.portable.random import mix, uniform

TREE_STREAM, LEVEL_STREAM, NODE_STREAM = 1, 2, 3


class _Rules(NamedTuple):
    n_features: int
    n_for_tree: int
    n_for_level: int
    n_for_node: int
    ranks: Array  # int32: each feature's, for this tree
    weighted: bool
    weights: Array
    n_words: int
    groups: Array  # int64 (n_features, n_words): a bit for each group that holds the feature


@portable
def shuffled(key: int, place: int, size: int) -> int:
    """Where a keyed permutation of 0..size-1 takes `place`: the swap-or-not shuffle."""
    for turn in range(2 * (64 - leading_zeros(size)) + 6):
        bits = mix(key, turn)
        partner = shift_right_logical(shift_right_logical(bits, 32) * size, 32) - place
        partner += size if partner < 0 else 0
        place = partner if mix(bits, max(place, partner)) < 0 else place
    return place


@portable
def _arrival(rules: _Rules, key: int, feature: int) -> float:
    """The first to arrive are a weighted sample without replacement."""
    return -log(1.0 - uniform(key, feature)) / rules.weights[feature]


@portable
def _weighted_rank(rules: _Rules, key: int, feature: int, ranks: Array, start: int, n: int) -> int:
    """A feature's place among those whose `ranks`, from `start`, are below `n`."""
    mine, rank = _arrival(rules, key, feature), 0
    for rival in range(rules.n_features):
        if ranks[start + rival] < n:
            theirs = _arrival(rules, key, rival)
            rank += int(theirs < mine or (theirs == mine and rival < feature))
    return rank


@portable
def _arrive_for_tree(feature: int, rules: _Rules, state: Array, arrivals: Array) -> None:
    arrivals[feature] = ordered_key(_arrival(rules, mix(state[0].key, TREE_STREAM), feature))


@portable
def _rank_for_tree(index: int, rules: _Rules, state: Array, order: Array, allowed: Array) -> None:
    """`order` has the features as they arrived, if they are weighted."""
    if rules.weighted:
        feature, rank = order[index], index
    else:
        feature, rank = index, shuffled(mix(state[0].key, TREE_STREAM), index, rules.n_features)
    rules.ranks[feature], allowed[feature] = rank, rank < rules.n_for_tree


@portable
def _fresh_node(index: int, rules: _Rules, growth: Growth) -> tuple[int, int]:
    """The node, or -1 if there is none, and the feature."""
    tree, fresh = growth.state[0], index // rules.n_features
    node = tree.first_fresh + fresh if fresh < 2 * tree.n_pairs else -1
    return node, index - fresh * rules.n_features


@portable
def _rank_for_level(index: int, rules: _Rules, growth: Growth, ranks: Array) -> None:
    node, feature = _fresh_node(index, rules, growth)
    if node >= 0:
        rank = rules.ranks[feature]
        if rank < rules.n_for_tree and rules.n_for_level < rules.n_for_tree:
            key = mix(mix(growth.state[0].key, LEVEL_STREAM), growth.totals[node].depth)
            if rules.weighted:
                rank = _weighted_rank(rules, key, feature, rules.ranks, 0, rules.n_for_tree)
            else:
                rank = shuffled(key, rank, rules.n_for_tree)
        ranks[index] = rank


@portable
def _may_interact(rules: _Rules, nodes: Array, node: int, feature: int) -> bool:
    """Whether the feature is on the node's path, or one group holds it and the whole path."""
    if rules.n_words == 0 or node == 0:
        return True
    for word in range(rules.n_words):
        shared, above = rules.groups[feature * rules.n_words + word], nodes[node].parent
        while above >= 0:
            if nodes[above].feature == feature:
                return True
            shared &= rules.groups[nodes[above].feature * rules.n_words + word]
            above = nodes[above].parent
        if shared != 0:
            return True
    return False


@portable
def _allow(index: int, rules: _Rules, growth: Growth, ranks: Array, allowed: Array) -> None:
    node, feature = _fresh_node(index, rules, growth)
    if node >= 0:
        rank, n = ranks[index], rules.n_for_level
        if rank < n and rules.n_for_node < n:
            key = mix(mix(growth.state[0].key, NODE_STREAM), node)
            if rules.weighted:
                rank = _weighted_rank(rules, key, feature, ranks, index - feature, n)
            else:
                rank = shuffled(key, rank, n)
        drawn = rank < rules.n_for_node
        allowed[index] = drawn and _may_interact(rules, growth.nodes, node, feature)


class Permits:
    """`allowed[fresh * stride + feature]`. The stride is 0 where a tree's nodes are all alike."""

    def __init__(
        self, backend: Backend, params: Params, schema: Schema, weights: NDArray[Any] | None
    ) -> None:
        self._backend = backend
        sizes = [n_features := schema.n_features]
        for share in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
            sizes.append(min(max(1, int(share * sizes[-1] + 1e-9)), n_features))
        groups = params.interactions(schema.feature_names, n_features)
        bits = np.zeros((n_features, -(-len(groups) // 64)), np.uint64)
        for number, group in enumerate(groups):
            bits[group, number // 64] |= np.uint64(1 << number % 64)
        self._rules = _Rules(
            sizes[0],
            sizes[1],
            sizes[2],
            sizes[3],
            backend.upload(np.arange(n_features, dtype=np.int32)),
            weights is not None,
            backend.upload(np.array([] if weights is None else weights, np.float64)),
            bits.shape[1],
            backend.upload(bits.view(np.int64)),
        )
        self._arrivals = backend.empty(0 if weights is None else n_features, np.int64)
        self.stride = n_features if groups or sizes[3] < sizes[1] else 0

    def allocate(self, batch: int) -> Array:
        """`allowed`, for steps of so many pairs."""
        size = 2 * batch * self.stride
        self._ranks = self._backend.empty(size, np.int32)
        self.allowed = self._backend.upload(np.ones(size or self._rules.n_features, np.bool_))
        return self.allowed

    def draw_for_tree(self, growth: Growth) -> None:
        backend, rules, order = self._backend, self._rules, self._arrivals
        if rules.n_for_tree == rules.n_features:
            return
        if rules.weighted:
            backend.for_each(_arrive_for_tree, order.size, rules, growth.state, order, cost=20)
            order = backend.argsort(order)
        arguments = rules, growth.state, order, self.allowed
        backend.for_each(_rank_for_tree, rules.n_features, *arguments, cost=100)

    def draw_for_step(self, growth: Growth) -> None:
        """Needed before each search unless the stride is 0."""
        size, arguments = self._ranks.size, (self._rules, growth, self._ranks)
        self._backend.for_each(_rank_for_level, size, *arguments, cost=10)
        self._backend.for_each(_allow, size, *arguments, self.allowed, cost=20)
