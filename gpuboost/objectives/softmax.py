"""Log loss over several classes, one margin for each."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array, Targets
from gpuboost.objectives.labels import LabelRange, check_labels
from gpuboost.objectives.links import Tiles, make_tiles, normalise
from gpuboost.objectives.losses import LEAST_HESSIAN, LEAST_SHARE
from gpuboost.objectives.pointwise import Rows
from gpuboost.objectives.problem import ObjectiveLike, Problem
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, log

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


@portable
def _class_weight(row: int, labels: Array, weights: Array, weighted: bool) -> tuple[int, float]:
    weight = weights[row] if weighted else 1.0
    return int(labels[row] if weight > 0.0 else -1.0), weight


@portable
def _write_sums(index: int, tiles: Tiles, margins: Array) -> None:
    normalise(index, tiles, margins, False, tiles.scratch)  # With False, the last is not written.


@portable
def _derivatives(
    tiles: Tiles, rows: Rows, row: int, output: int, term: float
) -> tuple[float, float]:
    weight = rows.weights[row] if rows.weighted else 1.0
    probability = term * tiles.scratch[row]
    error = probability - (1.0 if rows.labels[row] == float(output) else 0.0)
    return weight * error, weight * max(2.0 * probability * (1.0 - probability), LEAST_HESSIAN)


@portable
def _write_all(index: int, tiles: Tiles, rows: Rows, margins: Array, g: Array, h: Array) -> None:
    start, stop = normalise(index, tiles, margins, True, g)
    for output in range(tiles.n_outputs):
        for row in range(start, stop):
            place = output * tiles.n_rows + row
            error, curvature = _derivatives(tiles, rows, row, output, g[place])
            g[place] = error
            h[place] = curvature


@portable
def _write_one(
    row: int, tiles: Tiles, rows: Rows, output: int, margins: Array, g: Array, h: Array
) -> None:
    term = exp(margins[row] - tiles.scratch[tiles.n_rows + row])
    error, curvature = _derivatives(tiles, rows, row, output, term)
    g[row] = error
    h[row] = curvature


class Softmax(Problem):
    """-log p[y]. As in XGBoost, the hessian is 2 p (1 - p), which bounds the full matrix."""

    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        # Friedman's leaf is (K - 1) / K of a Newton step on the hessian p (1 - p).
        self.step_scale = 2.0 * (objective.n_outputs - 1) / objective.n_outputs
        self._tiles = make_tiles(backend, objective.n_outputs, self.n_rows)
        labels = targets.labels
        weights = self.weights if self.weighted else labels
        self._rows = Rows(labels, labels, weights, self.weighted, 1.0, 0.0)

    @classmethod
    def check(cls, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        last = objective.n_outputs - 1
        advice = "Number the classes from 0, and set num_class to how many there are."
        classes = LabelRange(0.0, last, f"whole numbers from 0 to {last}", True, advice)
        check_labels(backend, targets, objective.name, classes, n_columns=1)

    def best_constant(self) -> NDArray[np.float64]:
        """The logarithms of the classes' shares, centred on 0."""
        reduce, n_classes = self.backend.reduce, self.objective.n_outputs
        rows = self.targets.labels, self.weights, self.weighted
        totals = reduce.totals(reduce.sum_groups(_class_weight, self.n_rows, n_classes, *rows))
        whole = math.fsum(totals) or 1.0
        logarithms = [log(total / whole or LEAST_SHARE) for total in totals.tolist()]
        return np.array(logarithms) - math.fsum(logarithms) / n_classes

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int = 0) -> None:
        tiles = self._tiles
        arguments = tiles, self._rows, margins, gradients, hessians
        self.backend.for_each(_write_all, tiles.n_tiles, *arguments, cost=tiles.cost)

    def begin_round(self, margins: Array) -> None:
        """Note all that one class's derivatives need of the others' margins."""
        tiles = self._tiles
        self.backend.for_each(_write_sums, tiles.n_tiles, tiles, margins, cost=tiles.cost)

    def gradients_of(self, output: int, margins: Array, gradients: Array, hessians: Array) -> None:
        """`gradients` for one class, whose margins must be as `begin_round` saw them."""
        arguments = self._tiles, self._rows, output, margins, gradients, hessians
        self.backend.for_each(_write_one, self.n_rows, *arguments, cost=3)
