"""Log loss over several classes, one margin for each."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array, Targets
from gpuboost.objectives.labels import LabelRange, check_labels
from gpuboost.objectives.links import Tiles, exponentiate, make_tiles
from gpuboost.objectives.losses import LEAST_HESSIAN, LEAST_SHARE
from gpuboost.objectives.pointwise import Rows
from gpuboost.objectives.problem import Problem
from gpuboost.portable import portable
from gpuboost.portable.elementary import log

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives.objective import Objective


@portable
def _class_weight(row: int, labels: Array, weights: Array, weighted: bool) -> tuple[int, float]:
    weight = weights[row] if weighted else 1.0
    return int(labels[row] if weight > 0.0 else -1.0), weight


@portable
def _write_gradients(
    index: int, tiles: Tiles, rows: Rows, margins: Array, gradients: Array, hessians: Array
) -> None:
    start, stop = exponentiate(index, tiles, margins, gradients)
    for output in range(tiles.n_outputs):
        first = output * tiles.n_rows
        for row in range(start, stop):
            weight = rows.weights[row] if rows.weighted else 1.0
            probability = gradients[first + row] * tiles.scratch[row]
            error = probability - (1.0 if rows.labels[row] == float(output) else 0.0)
            curvature = max(2.0 * probability * (1.0 - probability), LEAST_HESSIAN)
            gradients[first + row] = weight * error
            hessians[first + row] = weight * curvature


class Softmax(Problem):
    """-log p[y]. As in XGBoost, the hessian is 2 p (1 - p), which bounds the full matrix."""

    def __init__(self, objective: Objective, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        # Friedman's leaf is (K - 1) / K of a Newton step on the hessian p (1 - p).
        self.step_scale = 2.0 * (objective.n_outputs - 1) / objective.n_outputs
        self._tiles = make_tiles(backend, objective.n_outputs, self.n_rows)

    @classmethod
    def check(cls, objective: Objective, backend: Backend, targets: Targets) -> None:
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
        tiles, labels = self._tiles, self.targets.labels
        rows = Rows(
            labels, labels, self.weights if self.weighted else labels, self.weighted, 1.0, 0.0
        )
        arguments = tiles, rows, margins, gradients, hessians
        self.backend.for_each(_write_gradients, tiles.n_tiles, *arguments, cost=tiles.cost)
