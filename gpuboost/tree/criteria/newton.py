"""The Newton criterion of the XGBoost paper. Its scores are in `backends/stages/split.py`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.quantize import EXPONENTS, Gradients, Writer
from gpuboost.backends.stages.split import scale_parameters, score_at, weight_of
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Finder
from gpuboost.tree.finders.histogram import HistogramFinder
from gpuboost.tree.finders.presorted import is_exact_or_sparse
from gpuboost.tree.finders.sparse import sparse_or_presorted
from gpuboost.tree.row_sampling import Draw, RowSampler, factor_of
from gpuboost.tree.state import GrowingTree


@portable
def _weigh(growth: Growth, node: int, g: int, h: int, lower: float, upper: float) -> None:
    state, leaf, total = growth.state[0], growth.nodes[node], growth.totals[node]
    weight = weight_of(state, g, h, lower, upper)
    total.g, total.h, total.lower, total.upper = g, h, lower, upper
    total.score = score_at(state, g, h, weight)
    leaf.value = weight * (state.h_scale / state.g_scale) * state.eta + 0.0  # Never -0.
    leaf.cover = float(h) / state.h_scale


@portable
def _weigh_root(growth: Growth, gradients: Gradients) -> None:
    state, sums = growth.state[0], gradients.sums
    reach = scale_parameters(state)
    state.noise = state.cat_penalty * float(sums[2]) / float(max(sums[1], 1))
    _weigh(growth, 0, sums[0], sums[1], -reach, reach)


@portable
def _weigh_children(growth: Growth, node: int, gradients: Gradients) -> None:
    """Under a monotone constraint, the children's subtrees meet midway between their weights."""
    state, split, total = growth.state[0], growth.splits[node], growth.totals[node]
    left_g, left_h = split.left_g, split.left_h
    right_g, right_h, lower, upper = total.g - left_g, total.h - left_h, total.lower, total.upper
    middle = 0.5 * weight_of(state, left_g, left_h, lower, upper)
    middle += 0.5 * weight_of(state, right_g, right_h, lower, upper)
    for side in range(2):
        slope = growth.signs[split.feature] * (2 * side - 1)
        g, h = (left_g, left_h) if side == 0 else (right_g, right_h)
        low, high = middle if slope > 0 else lower, middle if slope < 0 else upper
        _weigh(growth, growth.nodes[node].left + side, g, h, low, high)


@portable
def _draw_row(row: int, draw: Draw, state: Array, g: Array, h: Array) -> None:
    factor = factor_of(draw, state, row)
    g[row], h[row] = factor * draw.g[row], factor * draw.h[row]


class Newton:
    """A `Criterion` on weighted derivatives, (n_held, n_rows), which the caller refills.

    Output k has row k % n_held. If that is fewer than the outputs, so few trees grow together that
    the caller can write their derivatives just before. With `writers`, one for each output, the
    caller refills nothing: each tree writes its own as it starts, and so must take every row.
    """

    weigh_root, weigh_children = staticmethod(_weigh_root), staticmethod(_weigh_children)
    n_values = 0

    def __init__(
        self, batch: Batch, gradients: Array, hessians: Array, writers: Sequence[Writer] = ()
    ) -> None:
        self._batch, self._g, self._h, self._writers = batch, gradients, hessians, writers
        self._rows = RowSampler(batch)
        self.bytes_per_tree = batch.n_rows * (20 if self._rows.samples else 4)
        holds_all = all(spec.output < len(gradients) for spec in batch.specs)
        self.most_trees = len(batch.specs) if holds_all else len(gradients)

    def make_finder(self, features: FeatureSampler) -> Finder:
        if is_exact_or_sparse(self._batch):
            return sparse_or_presorted(self._batch, features)
        return HistogramFinder(self._batch, features)

    def new_statistics(self, capacity: int) -> Gradients:
        """A tree on a sample has its own derivatives, with zeros for the rows that are left out."""
        backend, n_rows = self._batch.backend, self._batch.n_rows
        g, h = self._g.reshape(-1), self._h.reshape(-1)
        if self._rows.samples:
            g, h = backend.empty(n_rows, np.float64), backend.empty(n_rows, np.float64)
        return Gradients(
            g,
            h,
            n_rows,
            packed=backend.empty(n_rows, np.int32),
            exponents=backend.zeros(2 * EXPONENTS, np.int64),
            sums=backend.zeros(3, np.int64),
        )

    def first(self, spec: TreeSpec) -> int:
        return 0 if self._rows.samples else spec.output % len(self._g) * self._batch.n_rows

    def cut_weights(self, spec: TreeSpec) -> Array:
        return self._h[spec.output % len(self._h)]

    def draw(self, spec: TreeSpec) -> Draw:
        held = spec.output % len(self._g)
        return self._rows.draw(spec, self._g[held], self._h[held])

    def read_rows(self, tree: GrowingTree) -> None:
        backend, state, gradients = self._batch.backend, tree.growth.state, tree.statistics
        if self._rows.samples:
            draw = self.draw(tree.spec)
            self._rows.calibrate(tree.spec, draw)
            writer = Writer(_draw_row, (draw, state, gradients.g, gradients.h), cost=4)
            backend.quantize.write_and_count(state, gradients, writer)
        elif self._writers:
            backend.quantize.write_and_count(state, gradients, self._writers[tree.spec.output])
        else:
            backend.quantize.count_exponents(state, gradients)
        backend.comm.allreduce(gradients.exponents)
        backend.quantize.round_gradients(state, gradients)
        backend.comm.allreduce(gradients.sums)

    def finish(self, tree: GrowingTree) -> None:
        """Each node got its value when it was weighed."""
