"""The vector criterion on derivatives that a custom objective has reduced to fewer columns.

Those decide the sample, the splits, the covers and the gains. The leaves' values come from exact
sums of the outputs' own derivatives.
"""

from __future__ import annotations

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import LEAF, Array
from gpuboost.objectives.leaves import group_of, leaf_sums
from gpuboost.portable import portable
from gpuboost.tree.batch import Batch
from gpuboost.tree.criteria.vector import Vector
from gpuboost.tree.state import GrowingTree


@portable
def _sampled_terms(
    row: int, first: int, leaves: Array, factors: Array, g: Array, h: Array
) -> tuple[int, float, float]:
    return group_of(leaves[row], first), factors[row] * g[row], factors[row] * h[row]


@portable
def _write_value(
    node: int, growth: Growth, sums: Array, values: Array, n_outputs: int, output: int
) -> None:
    state, g, h, weight = growth.state[0], sums[2 * node], sums[2 * node + 1], 0.0
    if node < state.n_nodes and growth.nodes[node].feature == LEAF and h > 0.0:
        weight = max(abs(g) - state.reg_alpha, 0.0) / (h + state.reg_lambda)
        if state.max_delta_step > 0.0:
            weight = min(weight, state.max_delta_step)
    values[node * n_outputs + output] = (weight if g < 0.0 else -weight) * state.eta + 0.0


class Reduced(Vector):
    """`reduced` and `full` are pairs of gradients and hessians, which the caller refills."""

    def __init__(
        self, batch: Batch, reduced: tuple[Array, Array], full: tuple[Array, Array]
    ) -> None:
        super().__init__(batch, *reduced)
        self._full, self.n_values = full, len(full[0])

    def finish(self, tree: GrowingTree) -> None:
        backend, capacity = self._batch.backend, tree.capacity
        g, h = self._full
        for output in range(self.n_values):
            rows = tree.leaves, tree.statistics.factors, g[output], h[output]
            sums = leaf_sums(backend, _sampled_terms, self._batch.n_rows, capacity, *rows)
            target = tree.values, self.n_values, output
            backend.for_each(_write_value, capacity, tree.growth, sums, *target)
