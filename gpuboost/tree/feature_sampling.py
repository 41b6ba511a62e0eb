"""Which features a node may split on: column sampling and interaction constraints.

A sample is the features whose rank under a keyed shuffle is low enough. A level's is drawn from the
tree's, and a node's from the level's. Any thread can find one feature's rank by itself.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import log
from gpuboost.portable.intrinsics import leading_zeros, shift_right_logical
from gpuboost.portable.keys import ordered_key
from gpuboost.portable.random import mix, uniform
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.state import GrowingTree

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
    if rules.n_for_tree == rules.n_features:
        feature, rank = index, index
    elif rules.weighted:
        feature, rank = order[index], index
    else:
        feature, rank = index, shuffled(mix(state[0].key, TREE_STREAM), index, rules.n_features)
    rules.ranks[feature], allowed[feature] = rank, rank < rules.n_for_tree


@portable
def _child_node(index: int, rules: _Rules, growth: Growth) -> tuple[int, int]:
    """The node, or -1 if there is none, and the feature."""
    state, child = growth.state[0], index // rules.n_features
    node = state.first_child + child if child < 2 * state.n_pairs else -1
    if state.symmetric != 0:
        node = child if child < state.n_nodes and growth.nodes[child].feature == LEAF else -1
    return node, index - child * rules.n_features


@portable
def _rank_for_level(index: int, rules: _Rules, growth: Growth, ranks: Array) -> None:
    node, feature = _child_node(index, rules, growth)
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
    node, feature = _child_node(index, rules, growth)
    if node >= 0:
        rank, n = ranks[index], rules.n_for_level
        if rank < n and rules.n_for_node < n:
            drawer = growth.totals[node].depth if growth.state[0].symmetric != 0 else node
            key = mix(mix(growth.state[0].key, NODE_STREAM), drawer)
            if rules.weighted:
                rank = _weighted_rank(rules, key, feature, ranks, index - feature, n)
            else:
                rank = shuffled(key, rank, n)
        drawn = rank < rules.n_for_node
        allowed[index] = drawn and _may_interact(rules, growth.nodes, node, feature)


class FeatureSampler:
    """Fills each lane's `allowed[child * stride + feature]`, for the children of a step.

    The stride is 0 where all of a tree's nodes are alike. A symmetric tree has a row for each node
    instead, and all its leaves get the same sample.
    """

    def __init__(self, batch: Batch) -> None:
        backend, schema, weights = batch.backend, batch.schema, batch.dataset.feature_weights
        self._backend, self._n_features = backend, schema.n_features
        groups = batch.params.interactions(schema.feature_names, schema.n_columns)
        if groups:  # A date may always share a path with its own parts.
            groups += [[date.column] for date in schema.calendar]
        bits = np.zeros((schema.n_columns, -(-len(groups) // 64)), np.uint64)
        for number, group in enumerate(groups):
            bits[group, number // 64] |= np.uint64(1 << number % 64)
        if schema.calendar:  # Parts have their column's groups and weight.
            columns = schema.columns_of(np.arange(schema.n_features))
            bits, weights = bits[columns], None if weights is None else weights[columns]
        self._groups = backend.upload(bits.view(np.int64))
        self._weights = backend.upload(np.array([] if weights is None else weights, np.float64))
        sizes = [self._sizes(spec) for spec in batch.specs]
        self._samples_trees = any(for_tree < schema.n_features for for_tree, _, _ in sizes)
        self.n_drawn = max(for_tree for for_tree, _, _ in sizes)
        samples_nodes = any(for_node < for_tree for for_tree, _, for_node in sizes)
        self.stride = schema.n_features if groups or samples_nodes else 0

    def _sizes(self, spec: TreeSpec) -> list[int]:
        """The features for a tree, for a level and for a node."""
        params, sizes = spec.params, [self._n_features]
        for share in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
            sizes.append(min(max(1, int(share * sizes[-1] + 1e-9)), self._n_features))
        return sizes[1:]

    def allocate(self, n_lanes: int, step_width: int) -> None:
        backend, size = self._backend, 2 * step_width * self.stride
        in_order = np.arange(self._n_features, dtype=np.int32)
        self._tree_ranks = backend.upload(np.tile(in_order, (n_lanes, 1)))
        self._level_ranks = backend.empty((n_lanes, size), np.int32)
        self.allowed = backend.upload(np.ones((n_lanes, size or self._n_features), np.bool_))

    def _rules(self, tree: GrowingTree) -> _Rules:
        for_tree, for_level, for_node = self._sizes(tree.spec)
        return _Rules(
            self._n_features,
            for_tree,
            for_level,
            for_node,
            ranks=self._tree_ranks[tree.lane],
            weighted=self._weights.size > 0,
            weights=self._weights,
            n_words=self._groups.shape[1],
            groups=self._groups,
        )

    def draw_for_tree(self, tree: GrowingTree) -> None:
        if not self._samples_trees:
            return
        backend, rules, state = self._backend, self._rules(tree), tree.growth.state
        order, allowed = backend.empty(self._weights.size, np.int64), self.allowed[tree.lane]
        if rules.weighted:
            backend.for_each(_arrive_for_tree, order.size, rules, state, order, cost=20)
            order = backend.reduce.argsort(order)
        backend.for_each(_rank_for_tree, rules.n_features, rules, state, order, allowed, cost=100)

    def draw_for_step(self, tree: GrowingTree) -> None:
        """Needed before each search."""
        if not self.stride:
            return
        backend, rules, growth = self._backend, self._rules(tree), tree.growth
        ranks, allowed = self._level_ranks[tree.lane], self.allowed[tree.lane]
        backend.for_each(_rank_for_level, ranks.size, rules, growth, ranks, cost=10)
        backend.for_each(_allow, ranks.size, rules, growth, ranks, allowed, cost=20)
