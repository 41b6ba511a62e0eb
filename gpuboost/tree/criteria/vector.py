"""The vector criterion: one tree for all outputs, whose score is the sum of their Newton scores.

Channel 0 is the hessians' sum over the outputs. The outputs' g follow, and then their h. As in
XGBoost, `min_child_weight` limits the mean of the outputs' hessians.

A sketch scores splits on fewer columns. Each tree deals the outputs out to them at random, and a
column sums its outputs' g with random signs, so the squares' sum is unbiased. Every column has the
mean h. The leaves' values always come from the outputs themselves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.quantize import EXPONENTS, Gradients
from gpuboost.backends.stages.split import (
    NO_SPLIT,
    free_score,
    scale_parameters,
    score_at,
    weight_of,
)
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria import vector_rows
from gpuboost.tree.criteria.sums import new_node_sums, sum_root
from gpuboost.tree.criteria.vector_rows import VectorSums
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Finder
from gpuboost.tree.finders.channels.finder import ChannelFinder
from gpuboost.tree.finders.channels.layout import Histograms, index_of
from gpuboost.tree.finders.channels.search import Side, pass_on_sums, side_sum
from gpuboost.tree.finders.channels.steps import Scoring
from gpuboost.tree.finders.presorted import is_mostly_absent
from gpuboost.tree.row_sampling import Draw, RowSampler, within_mask
from gpuboost.tree.state import GrowingTree


@portable
def column_sums(statistics: VectorSums, node: int, column: int) -> tuple[int, int]:
    """A column's g and h."""
    sums, first = statistics.nodes.sums, node * statistics.nodes.n_channels
    if statistics.is_sketch:
        return sums[first + 1 + column], sums[first] // statistics.n_outputs
    return sums[first + 1 + column], sums[first + 1 + statistics.n_columns + column]


@portable
def _unsplit_score(growth: Growth, node: int, g: int, h: int) -> float:
    state, total = growth.state[0], growth.totals[node]
    return score_at(state, g, h, weight_of(state, g, h, total.lower, total.upper))


@portable
def _weigh(growth: Growth, node: int, statistics: VectorSums, reach: float) -> None:
    total, leaf, score = growth.totals[node], growth.nodes[node], 0.0
    total.h = statistics.nodes.sums[node * statistics.nodes.n_channels]
    total.lower, total.upper = -reach, reach
    for column in range(statistics.n_columns):
        g, h = column_sums(statistics, node, column)
        score += _unsplit_score(growth, node, g, h)
    total.score, leaf.cover = score, float(total.h) / growth.state[0].h_scale


@portable
def _weigh_root(growth: Growth, statistics: VectorSums) -> None:
    state = growth.state[0]
    state.min_child_weight *= float(statistics.n_outputs)
    reach = scale_parameters(state)
    # `noise` holds the sum of g squared so far. A column of a sketch has several outputs' share.
    per_column = float(statistics.n_outputs) / float(statistics.n_columns)
    state.noise *= state.cat_penalty * per_column / float(max(statistics.nodes.sums[0], 1))
    _weigh(growth, 0, statistics, reach)


@portable
def _weigh_children(growth: Growth, node: int, statistics: VectorSums) -> None:
    pass_on_sums(growth, node, statistics.nodes)
    for side in range(2):
        _weigh(growth, growth.nodes[node].left + side, statistics, growth.totals[node].upper)


@portable
def _weight_of(histograms: Histograms, side: Side) -> int:
    return side_sum(histograms, side, 0)


@portable
def _plain_score(
    growth: Growth, node: int, statistics: VectorSums, histograms: Histograms, cell: int
) -> float:
    """The usual case of `_gain_of`, with no branches. NO_SPLIT if a side lacks some output's h."""
    sums, first, n_columns = (
        statistics.nodes.sums,
        node * histograms.n_channels,
        statistics.n_columns,
    )
    scaled_lambda, scaled_alpha = growth.state[0].scaled_lambda, growth.state[0].scaled_alpha
    score = 0.0
    for channel in range(1, 1 + n_columns):
        near_g = histograms.cells[index_of(histograms, cell, channel)]
        near_h = histograms.cells[index_of(histograms, cell, channel + n_columns)]
        g, h = sums[first + channel], sums[first + channel + n_columns]
        score += free_score(near_g, near_h, g, h, scaled_lambda, scaled_alpha, 1)
    return score


@portable
def _gain_of(
    growth: Growth,
    node: int,
    feature: int,
    statistics: VectorSums,
    histograms: Histograms,
    side: Side,
) -> float:
    state, total, weight = growth.state[0], growth.totals[node], side_sum(histograms, side, 0)
    if min(weight, total.h - weight) < state.least_h:
        return 0.0
    sums, first = statistics.nodes.sums, node * histograms.n_channels + 1
    n_columns, is_sketch, is_free = statistics.n_columns, statistics.is_sketch, state.bounded == 0
    scaled_lambda, scaled_alpha, score = state.scaled_lambda, state.scaled_alpha, 0.0
    own, missing, other = side
    if is_free and not is_sketch and max(missing, other) < 0:
        score = _plain_score(growth, node, statistics, histograms, own)
        if score > NO_SPLIT:
            return score - total.score
        score = 0.0
    near_h, h = weight // statistics.n_outputs, total.h // statistics.n_outputs
    for column in range(n_columns):
        near_g, g = side_sum(histograms, side, 1 + column), sums[first + column]
        if not is_sketch:
            near_h = side_sum(histograms, side, 1 + n_columns + column)
            h = sums[first + n_columns + column]
        if is_free and min(near_h, h - near_h) > 0:
            score += free_score(near_g, near_h, g, h, scaled_lambda, scaled_alpha, 1)
        else:
            score += _unsplit_score(growth, node, near_g, near_h)
            score += _unsplit_score(growth, node, g - near_g, h - near_h)
    return score - total.score


@portable
def _pull_of(
    growth: Growth,
    node: int,
    statistics: VectorSums,
    histograms: Histograms,
    cell: int,
    column: int,
) -> tuple[float, float]:
    """How far a category pulls one column from its node, shrunk if it is rare, and that score."""
    side = cell, -1, -1
    node_g, node_h = column_sums(statistics, node, column)
    h = side_sum(histograms, side, 0) // statistics.n_outputs
    if not statistics.is_sketch:
        h = side_sum(histograms, side, 1 + statistics.n_columns + column)
    if min(h, node_h) <= 0:
        return 0.0, 0.0
    excess = float(side_sum(histograms, side, 1 + column)) - float(node_g) / float(node_h) * float(
        h
    )
    pull = excess / (float(h) + growth.state[0].scaled_smooth)
    return pull, pull * excess


class _LeafSums(NamedTuple):
    """Each node's g for the outputs start at `first`, and their h follow."""

    sums: Array
    stride: int
    first: int
    is_as_grown: bool  # Whether they are laid out by the nodes' numbers before pruning.


@portable
def _write_value(
    index: int, growth: Growth, leaves: _LeafSums, n_outputs: int, values: Array
) -> None:
    state, node, value = growth.state[0], index // n_outputs, 0.0
    if node < state.n_nodes and growth.nodes[node].feature == LEAF:
        row = growth.totals[node].grown_as if leaves.is_as_grown else node
        at, reach = row * leaves.stride + leaves.first + index % n_outputs, growth.totals[0].upper
        weight = weight_of(state, leaves.sums[at], leaves.sums[at + n_outputs], -reach, reach)
        value = weight * (state.h_scale / state.g_scale) * state.eta + 0.0  # Never -0.
    values[index] = value


@portable
def _add_hessians(row: int, hessians: Array, n_outputs: int, n_rows: int, sums: Array) -> None:
    total = 0.0
    for output in range(n_outputs):
        total += hessians[output * n_rows + row]
    sums[row] = total


class Vector:
    """A `Criterion` on weighted derivatives, (n_outputs, n_rows), which the caller refills."""

    weigh_root, weigh_children = staticmethod(_weigh_root), staticmethod(_weigh_children)
    gain_of = staticmethod(_gain_of)

    def __init__(self, batch: Batch, gradients: Array, hessians: Array) -> None:
        self._batch, self._g, self._h, self._rows = batch, gradients, hessians, RowSampler(batch)
        self.n_values = n_outputs = len(gradients)
        self._is_sketch = 0 < batch.params.sketch_size < n_outputs
        self._n_columns = batch.params.sketch_size if self._is_sketch else n_outputs
        self._n_channels = 1 + self._n_columns * (1 if self._is_sketch else 2)
        self.bytes_per_tree = batch.n_rows * (
            12 + 8 * (self._n_channels + batch.backend.channels.tile)
        )
        self.most_trees = len(batch.specs)

    def make_finder(self, features: FeatureSampler) -> Finder:
        scoring = Scoring(self._n_channels, _weight_of, self.gain_of, _pull_of, self._n_columns)
        batch = self._batch
        is_sparse = is_mostly_absent(batch.backend, batch.dataset, batch.schema)
        return ChannelFinder(batch, features, scoring, is_sparse)

    def new_statistics(self, capacity: int) -> VectorSums:
        backend, n_rows, n_outputs = self._batch.backend, self._batch.n_rows, len(self._g)
        return VectorSums(
            new_node_sums(backend, n_rows, 1, self._n_channels, capacity),
            n_outputs,
            self._n_columns,
            self._is_sketch,
            exponents=backend.zeros(2 * EXPONENTS, np.int64),
            spans=backend.zeros(4, np.int64),
            factors=backend.empty(n_rows, np.float64),
            dealt=backend.empty(n_outputs, np.int32),
            leaf_sums=backend.empty((capacity, 2 * n_outputs * self._is_sketch), np.int64),
            bounds=backend.empty(0, np.float64),
        )

    def first(self, spec: TreeSpec) -> int:
        return 0

    def cut_weights(self, spec: TreeSpec) -> Array:
        backend, (n_outputs, n_rows) = self._batch.backend, self._h.shape
        sums = backend.empty(n_rows, np.float64)
        backend.for_each(_add_hessians, n_rows, self._h, n_outputs, n_rows, sums, cost=n_outputs)
        return sums

    def draw(self, spec: TreeSpec) -> Draw:
        return self._rows.draw(spec, self._g, self._h)

    def read_rows(self, tree: GrowingTree) -> None:
        backend, state, statistics = self._batch.backend, tree.growth.state, tree.statistics
        draw, exponents = self.draw(tree.spec), statistics.exponents
        self._rows.calibrate(tree.spec, draw)
        g, h = (within_mask(backend, tree.spec, values) for values in (self._g, self._h))
        packed, sums = backend.empty(0, np.int32), backend.empty(0, np.int64)  # Not needed here.
        backend.quantize.count_exponents(state, Gradients(g, h, g.size, packed, exponents, sums))
        backend.comm.allreduce(exponents)
        vector_rows.round_rows(backend, draw, state, statistics)
        sum_root(backend, statistics.nodes)

    def finish(self, tree: GrowingTree) -> None:
        backend, statistics = self._batch.backend, tree.statistics
        sums = _LeafSums(statistics.nodes.sums, self._n_channels, 1, True)
        if self._is_sketch:
            vector_rows.sum_leaves(backend, self.draw(tree.spec), tree)
            sums = _LeafSums(statistics.leaf_sums, 2 * self.n_values, 0, False)
        values = tree.values
        backend.for_each(
            _write_value, values.size, tree.growth, sums, self.n_values, values, cost=5
        )
