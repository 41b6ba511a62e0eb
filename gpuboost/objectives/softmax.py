"""Log loss over several classes, one margin for each."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array, Targets
from gpuboost.objectives.labels import LabelRange, check_labels
from gpuboost.objectives.links import exponentiate, subtract_largest
from gpuboost.objectives.losses import LEAST_HESSIAN, LEAST_SHARE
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
def _finish_gradients(
    row: int,
    labels: Array,
    weights: Array,
    weighted: bool,
    n_rows: int,
    n_classes: int,
    gradients: Array,
    hessians: Array,
) -> None:
    """`gradients` comes in holding the probabilities, not yet normalised."""
    total = 0.0
    for index in range(n_classes):
        total += gradients[index * n_rows + row]
    scale = 1.0 / total
    label = labels[row]
    weight = weights[row] if weighted else 1.0
    for index in range(n_classes):
        place = index * n_rows + row
        probability = gradients[place] * scale
        gradients[place] = weight * (probability - (1.0 if label == float(index) else 0.0))
        hessians[place] = weight * max(2.0 * probability * (1.0 - probability), LEAST_HESSIAN)


class Softmax(Problem):
    """-log p[y]. As in XGBoost, the hessian is 2 p (1 - p), which bounds the full matrix."""

    def __init__(self, objective: Objective, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        # Friedman's leaf is (K - 1) / K of a Newton step on the hessian p (1 - p).
        self.step_scale = 2.0 * (objective.n_outputs - 1) / objective.n_outputs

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

    def differentiate(self, margins: Array, gradients: Array, hessians: Array, round: int) -> None:
        for_each, n_rows, n_classes = self.backend.for_each, self.n_rows, self.objective.n_outputs
        link = margins, gradients, n_rows, n_classes, margins.view(np.int64)
        rows = self.targets.labels, self.weights, self.weighted, n_rows, n_classes
        for_each(subtract_largest, n_rows, *link, cost=2 * n_classes)
        for_each(exponentiate, n_rows * n_classes, *link, cost=3)
        for_each(_finish_gradients, n_rows, *rows, gradients, hessians, cost=3 * n_classes)
