"""DART: each round leaves some earlier rounds out, and then shares their weight with its trees.

Taking trees out of a float sum would leave rounding errors that a saved model cannot reproduce.
So here every leaf is first rounded to a power-of-two grid, fine enough to keep 44 bits of the
largest possible margin and coarse enough that all sums are exact. A round then visits only the
trees that it drops.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.boosting.newton import NewtonStep
from gpuboost.boosting.step import Rows, State
from gpuboost.layout import EVERY_OUTPUT, LEAF, Array, Tree, VectorTree
from gpuboost.model.forest import Forest
from gpuboost.model.predict import add_trees, base_margins
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.portable.random import mix

STREAM = 0xDA27  # Keeps these draws apart from those of row and column sampling.
EXPONENT_STEP = 8  # The grid moves in steps this large, so that it seldom moves.


@portable
def add_arrays(index: int, first: Array, second: Array, result: Array) -> None:
    result[index] = first[index] + second[index]


class _ExactMargins:
    """One data set's margins, as their start plus an exact sum of trees."""

    def __init__(self, state: State, rows: Rows) -> None:
        self._state, self._rows = state, rows
        self._start = base_margins(state.backend, state.model, rows.dataset)
        self.tree_sums = state.backend.zeros(rows.margins.shape, np.float64)

    def add(self, forest: Forest) -> None:
        backend, model, rows = self._state.backend, self._state.model, self._rows
        add_trees(backend, model, forest, rows.dataset, self.tree_sums)
        backend.for_each(add_arrays, rows.margins.size, self._start, self.tree_sums, rows.margins)


class DropoutStep(NewtonStep):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._train = _ExactMargins(state, state.train)
        self._held_out = [_ExactMargins(state, rows) for rows in state.held_out]
        self._peaks = [_peak(tree) for tree in self.forest.trees]
        self._dropped: list[int] = []  # Trees
        self._n_dropped = 0  # Rounds
        self._grid = self._find_grid()
        self._sum_afresh()

    def differentiate(self, round: int) -> None:
        starts = self.forest.round_starts
        rounds = choose_rounds(self.state.params, np.array(self.forest.weights)[starts[:-1]], round)
        self._n_dropped = len(rounds)
        self._dropped = [tree for r in rounds for tree in range(starts[r], starts[r + 1])]
        if self._dropped:
            self._train.add(self._rounded(self._dropped, sign=-1.0))
        super().differentiate(round)

    def add_learner(self, round: int) -> bool:
        forest, dropped = self.forest, self._dropped
        for _ in self.grow_groups():
            pass  # The trees are added to the margins below, once they are on the grid.
        trees = self.grower.take()
        if dropped and self._held_out:
            removed = self._rounded(dropped, sign=-1.0)
            for margins in self._held_out:
                margins.add(removed)

        shrink, weight = shares(self.state.params, self._n_dropped)
        added = range(len(forest.trees), len(forest.trees) + len(trees))
        forest.add_round(trees, self.outputs, [weight] * len(trees))
        for tree in dropped:
            forest.weights[tree] *= shrink
        self._peaks += map(_peak, trees)

        previous, self._grid = self._grid, self._find_grid()
        if np.array_equal(previous, self._grid):
            self._add_everywhere([*dropped, *added])
        else:
            self._sum_afresh()
        return True

    def collect(self) -> None:
        """A round joins the forest as it ends, with its weight."""

    def _find_grid(self) -> NDArray[np.float64]:
        """For each output, a unit that no sum of its trees holds 2^52 times."""
        forest = self.forest
        sums = np.bincount(
            np.array(forest.outputs, np.intp) - EVERY_OUTPUT,
            np.abs(forest.weights) * self._peaks,
            1 + self.state.model.n_outputs,
        )
        bounds = sums[1:] + sums[0]  # The vector trees' come first, and count for every output.
        exponents = -(-np.frexp(bounds)[1] // EXPONENT_STEP) * EXPONENT_STEP
        return np.ldexp(1.0, np.maximum(exponents - 52, -1022))

    def _rounded(self, chosen: Iterable[int], sign: float = 1.0) -> Forest:
        part = self.forest.select(chosen)
        trees: list[Tree | VectorTree] = []
        for tree, output, weight in zip(part.trees, part.outputs, part.weights, strict=True):
            if isinstance(tree, VectorTree):
                values = np.rint(weight * tree.values / self._grid) * self._grid
                trees.append(tree._replace(values=values))
                continue
            nodes, unit = tree.nodes.copy(), self._grid[output]
            nodes["value"] = np.rint(weight * nodes["value"] / unit) * unit
            trees.append(Tree(nodes, tree.categories))
        return replace(part, trees=trees, weights=[sign] * len(trees))

    def _add_everywhere(self, trees: Iterable[int]) -> None:
        rounded = self._rounded(trees)
        for margins in (self._train, *self._held_out):
            margins.add(rounded)

    def _sum_afresh(self) -> None:
        if self.forest.trees:
            for margins in (self._train, *self._held_out):
                self.state.backend.clear(margins.tree_sums)
            self._add_everywhere(range(len(self.forest.trees)))


def choose_rounds(params: Params, weights: NDArray[np.float64], round: int) -> list[int]:
    """Which of the rounds so far, whose weights these are, a round leaves out."""
    key = mix(mix(params.seed, STREAM), round) % 2**64
    draws = (np.random.PCG64(key).random_raw(len(weights) + 2) >> np.uint64(11)) * 2.0**-53
    if not len(weights) or draws[0] < params.skip_drop:
        return []
    if params.sample_type != "weighted":
        weights = np.ones(len(weights))
    totals = np.cumsum(weights)
    chances = params.rate_drop * len(weights) * weights / totals[-1]
    chosen = np.flatnonzero(draws[2:] < chances).tolist()
    if params.one_drop and not chosen:
        return [int(np.searchsorted(totals, draws[1] * totals[-1]))]
    return chosen


def shares(params: Params, n_dropped: int) -> tuple[float, float]:
    """The factor on the dropped trees' weights, and the new trees' weight."""
    eta, k = params.eta, n_dropped
    if k == 0:
        return 1.0, 1.0
    if params.normalize_type == "forest":
        return 1 / (1 + eta), 1 / (1 + eta)
    return k / (k + eta), 1 / (k + eta)


def _peak(tree: Tree | VectorTree) -> float:
    """The largest magnitude among the leaves."""
    values = tree.values if isinstance(tree, VectorTree) else tree.nodes["value"]
    return float(np.abs(values[tree.nodes["feature"] == LEAF]).max())
