"""Multiclass error and log loss, straight from the margins."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array
from gpuboost.metrics.metric import Metric, Scores, Scoring, Weights, ratio, weight_of
from gpuboost.objectives.labels import LabelRange
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, log1p

_LARGEST_LOSS = -math.log(1e-16)  # XGBoost floors a probability there.


@portable
def best_class(row: int, margins: Array, n_rows: int, n_classes: int) -> int:
    best = 0
    for other in range(1, n_classes):
        if margins[other * n_rows + row] > margins[best * n_rows + row]:
            best = other
    return best


@portable
def _error_term(
    row: int, labels: Array, margins: Array, weights: Weights, n_rows: int, n_classes: int
) -> float:
    right = float(best_class(row, margins, n_rows, n_classes)) == labels[row]
    return 0.0 if right else weight_of(row, weights)


@portable
def _log_loss_term(
    row: int, labels: Array, margins: Array, weights: Weights, n_rows: int, n_classes: int
) -> float:
    weight = weight_of(row, weights)
    if weight == 0.0:  # Its label may be anything.
        return 0.0
    best = best_class(row, margins, n_rows, n_classes)
    top = margins[best * n_rows + row]
    rest = 0.0
    for other in range(n_classes):
        if other != best:
            rest += exp(margins[other * n_rows + row] - top)
    loss = log1p(rest) + (top - margins[int(labels[row]) * n_rows + row])
    return weight * (_LARGEST_LOSS if loss > _LARGEST_LOSS else loss)


def class_labels(scoring: Scoring, name: str) -> Array:
    last = scoring.objective.n_outputs - 1
    return scoring.labels(name, LabelRange(0, last, f"whole numbers from 0 to {last}", whole=True))


class ClassMean(Metric):
    """`merror` or `mlogloss`."""

    def __init__(self, scoring: Scoring, name: str) -> None:
        if not scoring.is_multiclass:
            raise ValueError(
                f"eval_metric {name!r} needs a multiclass objective, not "
                f"{scoring.objective.name!r}. For two classes, use {name[1:]!r}."
            )
        self._scoring = scoring
        self._term = _error_term if name == "merror" else _log_loss_term
        self._labels = class_labels(scoring, name)
        self._weight = scoring.total_weight

    def queue(self, scores: Scores, sums: Array) -> None:
        scoring, (n_classes, n_rows) = self._scoring, scores.margins.shape
        arguments = self._labels, scores.margins, scoring.weights, n_rows, n_classes
        scoring.backend.reduce.sum(self._term, n_rows, *arguments, out=sums, local=True)

    def value(self, totals: NDArray[np.float64]) -> float:
        return ratio(totals[0], self._weight)
