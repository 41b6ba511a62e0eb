"""The Gini criterion, for AdaBoost's classification trees. A leaf's value is its heaviest class.

Two sums for each bin cannot tell three classes apart, so there is a channel for each class. Weights
keep about 50 bits, so that near-ties between splits are broken correctly.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.split import scale_parameters
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import rint
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria.sums import new_node_sums, sum_root
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Finder
from gpuboost.tree.finders.channels.finder import ChannelFinder
from gpuboost.tree.finders.channels.layout import Histograms
from gpuboost.tree.finders.channels.search import NodeSums, Side, pass_on_sums, side_sum
from gpuboost.tree.finders.channels.steps import Scoring
from gpuboost.tree.row_sampling import Draw, RowSampler, factor_of
from gpuboost.tree.state import GrowingTree


class ClassSums(NamedTuple):
    nodes: NodeSums
    units: float  # Whole numbers in a weight of 1.


@portable
def _weigh(growth: Growth, node: int, statistics: ClassSums) -> None:
    sums, first = statistics.nodes.sums, node * statistics.nodes.n_channels
    heaviest, weight = 0, 0
    for channel in range(statistics.nodes.n_channels):
        weight += sums[first + channel]
        if sums[first + channel] > sums[first + heaviest]:
            heaviest = channel
    leaf, total = growth.nodes[node], growth.totals[node]
    total.h, total.score = weight, 0.0
    leaf.value, leaf.cover = float(heaviest), float(weight) / statistics.units


@portable
def _weigh_root(growth: Growth, statistics: ClassSums) -> None:
    state = growth.state[0]
    state.g_scale = state.h_scale = statistics.units
    scale_parameters(state)
    _weigh(growth, 0, statistics)


@portable
def _weigh_children(growth: Growth, node: int, statistics: ClassSums) -> None:
    pass_on_sums(growth, node, statistics.nodes)
    for side in range(2):
        _weigh(growth, growth.nodes[node].left + side, statistics)


@portable
def _weight_of(histograms: Histograms, side: Side) -> int:
    weight = 0
    for channel in range(histograms.n_channels):
        weight += side_sum(histograms, side, channel)
    return weight


@portable
def _gain_of(
    growth: Growth,
    node: int,
    feature: int,
    statistics: ClassSums,
    histograms: Histograms,
    side: Side,
) -> float:
    """W_L W_R / W times the squared distance between the sides' class shares.

    That equals the fall in weighted Gini impurity, and is exactly 0 where the shares are equal.
    """
    whole, near = growth.totals[node].h, _weight_of(histograms, side)
    far, distance = whole - near, 0.0
    if min(near, far) < growth.state[0].least_h:
        return 0.0
    for channel in range(histograms.n_channels):
        own = side_sum(histograms, side, channel)
        rest = statistics.nodes.sums[node * histograms.n_channels + channel] - own
        gap = float(own) * float(far) - float(rest) * float(near)
        distance += gap * gap
    return distance / (float(near) * float(far) * float(whole))


@portable
def _round_row(row: int, draw: Draw, state: Array, classes: Array, statistics: ClassSums) -> None:
    factor = factor_of(draw, state, row) if draw.rate < 1.0 or draw.masked else 1.0
    amount = int(rint(factor * draw.h[row] * statistics.units))
    statistics.nodes.rows.amounts[row] = amount
    statistics.nodes.rows.classes[row] = classes[row] if amount > 0 else -1


class Gini:
    """A `Criterion` on int32 classes and weights that sum to 1, which the caller refills."""

    weigh_root, weigh_children = staticmethod(_weigh_root), staticmethod(_weigh_children)
    n_values = 0

    def __init__(self, batch: Batch, classes: Array, weights: Array, n_classes: int) -> None:
        self._batch, self._classes, self._n_classes = batch, classes, n_classes
        self._weights, self._rows = weights.reshape(-1), RowSampler(batch)
        self.bytes_per_tree, self.most_trees = 12 * batch.n_rows, len(batch.specs)

    def make_finder(self, features: FeatureSampler) -> Finder:
        scoring = Scoring(self._n_classes, _weight_of, _gain_of)
        return ChannelFinder(self._batch, features, scoring, self._batch.dataset.is_sparse)

    def new_statistics(self, capacity: int) -> ClassSums:
        batch = self._batch
        nodes = new_node_sums(batch.backend, batch.n_rows, self._n_classes, 1, capacity)
        return ClassSums(nodes, 2.0 ** min(52, 61 - (batch.schema.n_features + 1).bit_length()))

    def first(self, spec: TreeSpec) -> int:
        return 0

    def cut_weights(self, spec: TreeSpec) -> Array:
        return self._weights

    def draw(self, spec: TreeSpec) -> Draw:
        return self._rows.draw(spec, self._weights, self._weights)

    def read_rows(self, tree: GrowingTree) -> None:
        backend, draw, state = self._batch.backend, self.draw(tree.spec), tree.growth.state
        backend.for_each(
            _round_row, draw.n_rows, draw, state, self._classes, tree.statistics, cost=4
        )
        sum_root(backend, tree.statistics.nodes)

    def finish(self, tree: GrowingTree) -> None:
        """Each node got its class when it was weighed."""
