"""Precision, recall and F1, with scikit-learn's averages.

All three come from three weights for each class or label: that of the rows predicted to have it,
that of the rows that truly have it, and that of the hits, which are in both.

    precision = hits / predicted,  recall = hits / actual,  F1 = 2 hits / (predicted + actual)

So each is `hits / (a predicted + (1 - a) actual)`, with a = 1, 0 or 1/2, and is 0 where that
divisor is.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array
from gpuboost.metrics.classes import best_class, class_labels
from gpuboost.metrics.metric import Metric, Scores, Scoring, Weights, ratio, weight_of, weighted
from gpuboost.metrics.names import Name
from gpuboost.objectives.labels import PROBABILITY
from gpuboost.portable import portable

_SHARE_OF_PREDICTED = {"precision": 1.0, "recall": 0.0, "f1": 0.5}


class Counts(NamedTuple):
    """The three weights of each class or label."""

    hits: NDArray[np.float64]
    predicted: NDArray[np.float64]
    actual: NDArray[np.float64]


@portable
def _label_cell(
    row: int, labels: Array, predictions: Array, weights: Weights, threshold: float
) -> tuple[int, float, float]:
    """The predicted side, and the row's weight as a true 0 and as a true 1."""
    side = 1 if predictions[row] > threshold else 0
    return side, weighted(row, weights, 1.0 - labels[row]), weighted(row, weights, labels[row])


@portable
def _predicted_class(
    row: int, labels: Array, margins: Array, weights: Weights, n_rows: int, n_classes: int
) -> tuple[int, float, float]:
    """The predicted class, and the row's weight as a hit and as a prediction."""
    best, weight = best_class(row, margins, n_rows, n_classes), weight_of(row, weights)
    return best, weight if float(best) == labels[row] else 0.0, weight


@portable
def _actual_class(row: int, labels: Array, weights: Weights) -> tuple[int, float]:
    weight = weight_of(row, weights)
    return int(labels[row]) if weight > 0.0 else -1, weight  # Else its label may be anything.


@portable
def _row_score(
    row: int,
    labels: Array,
    predictions: Array,
    weights: Weights,
    shape: tuple[int, int],
    threshold: float,
    share: float,
) -> float:
    """The score of one row's own labels, times its weight."""
    n_labels, n_rows = shape
    hits, predicted, actual = 0.0, 0.0, 0.0
    for column in range(n_labels):
        label = labels[column * n_rows + row]
        actual += label
        if predictions[column * n_rows + row] > threshold:
            hits += label
            predicted += 1.0
    divisor = share * predicted + (1.0 - share) * actual
    return weighted(row, weights, hits / divisor if divisor > 0.0 else 0.0)


class _Averaged(Metric):
    """A score for each class or label, and an average of those."""

    def __init__(self, scoring: Scoring, share: float, average: str) -> None:
        self._scoring, self._share, self._average = scoring, share, average
        self._weight = scoring.total_weight

    @abstractmethod
    def _counts(self, totals: NDArray[np.float64]) -> Counts:
        """Those of the classes or labels that the average runs over."""

    def _of_classes(self, counts: Counts) -> Counts:
        """Of two classes the second alone, unless an average is named. Else those that occur."""
        if len(counts.hits) == 2 and not self._average:
            return Counts(*(weights[1:] for weights in counts))
        return Counts(*(weights[counts.predicted + counts.actual > 0] for weights in counts))

    def value(self, totals: NDArray[np.float64]) -> float:
        if not self._weight:
            return math.nan
        hits, predicted, actual = self._counts(totals)
        divisors = self._share * predicted + (1 - self._share) * actual
        if self._average == "micro":
            return math.fsum(hits) / math.fsum(divisors) if divisors.any() else 0.0
        scores = np.divide(hits, divisors, out=np.zeros(len(hits)), where=divisors > 0)
        shares = actual if self._average == "weighted" and actual.any() else np.ones(len(hits))
        return math.fsum(scores * shares) / math.fsum(shares)


class OfLabels(_Averaged):
    """For one or more outputs, each of which says yes above the threshold."""

    def __init__(
        self, scoring: Scoring, name: str, share: float, average: str, threshold: float
    ) -> None:
        super().__init__(scoring, share, average)
        self._n_labels, self._threshold = scoring.objective.n_outputs, threshold
        self._labels = scoring.labels(name, PROBABILITY, columns=self._n_labels)
        self.n_sums = 4 * self._n_labels

    def queue(self, scores: Scores, sums: Array) -> None:
        scoring, labels, predictions = self._scoring, self._labels, scores.predictions

        def add_up(output: int) -> None:
            scoring.backend.reduce.sum_groups(
                _label_cell,
                scoring.targets.n_rows,
                2,
                labels[output % len(labels)],
                predictions[output],
                scoring.weights,
                self._threshold,
                width=2,
                out=sums[4 * output : 4 * output + 4],
                local=True,
            )

        scoring.backend.queue.together(add_up, range(self._n_labels))

    def _counts(self, totals: NDArray[np.float64]) -> Counts:
        tables = totals.reshape(self._n_labels, 2, 2)  # By label, predicted side and true side.
        if self._n_labels == 1:
            [table] = tables
            return self._of_classes(Counts(table.diagonal(), table.sum(axis=1), table.sum(axis=0)))
        return Counts(tables[:, 1, 1], tables[:, 1, :].sum(axis=1), tables[:, :, 1].sum(axis=1))


class OfClasses(_Averaged):
    """For a multiclass model, which predicts the likeliest class."""

    def __init__(self, scoring: Scoring, name: str, share: float, average: str) -> None:
        super().__init__(scoring, share, average)
        reduce, n_classes = scoring.backend.reduce, scoring.objective.n_outputs
        self._labels = class_labels(scoring, name)
        arguments = scoring.targets.n_rows, n_classes, self._labels, scoring.weights
        self._actual = reduce.totals(reduce.sum_groups(_actual_class, *arguments))
        self.n_sums = 2 * n_classes

    def queue(self, scores: Scores, sums: Array) -> None:
        scoring, (n_classes, n_rows) = self._scoring, scores.margins.shape
        arguments = self._labels, scores.margins, scoring.weights, n_rows, n_classes
        scoring.backend.reduce.sum_groups(
            _predicted_class, n_rows, n_classes, *arguments, width=2, out=sums, local=True
        )

    def _counts(self, totals: NDArray[np.float64]) -> Counts:
        return self._of_classes(Counts(totals[0::2], totals[1::2], self._actual))


class OfRows(Metric):
    """The average "samples": the mean over rows of the score of each row's labels."""

    def __init__(self, scoring: Scoring, name: str, share: float, threshold: float) -> None:
        self._scoring, self._share, self._threshold = scoring, share, threshold
        labels = scoring.targets.labels
        if scoring.is_multiclass or (labels is not None and len(labels) == 1):
            raise ValueError(
                f"eval_metric {name!r} needs several labels for each row. "
                f"Use {name.replace('_samples', '')!r}."
            )
        self._labels = scoring.labels(name, PROBABILITY, columns=scoring.objective.n_outputs)
        self._weight = scoring.total_weight

    def queue(self, scores: Scores, sums: Array) -> None:
        scoring, shape = self._scoring, scores.margins.shape
        rows = self._labels, scores.predictions, scoring.weights, shape
        scoring.backend.reduce.sum(
            _row_score, shape[1], *rows, self._threshold, self._share, out=sums, local=True
        )

    def value(self, totals: NDArray[np.float64]) -> float:
        return ratio(totals[0], self._weight)


def confusion_metric(scoring: Scoring, text: str, name: Name) -> Metric:
    measure, _, average = name.kind.partition("_")
    share, threshold = _SHARE_OF_PREDICTED[measure], _threshold(scoring, text, name)
    if average == "samples":
        return OfRows(scoring, text, share, threshold)
    if scoring.is_multiclass:
        return OfClasses(scoring, text, share, average)
    return OfLabels(scoring, text, share, average, threshold)


def _threshold(scoring: Scoring, text: str, name: Name) -> float:
    """By default a classifier's own. Other libraries write precision@5 for a query's top five."""
    objective, given = scoring.objective, name.argument
    if objective.name.startswith("rank:"):
        raise ValueError(
            f"eval_metric {text!r} scores classes, not rankings. For the precision of each "
            "query's top rows, use 'pre@5', say."
        )
    if given is None:
        is_regression = objective.name.startswith("reg:")
        return 0.0 if objective.kind.link == "identity" and not is_regression else 0.5
    if scoring.is_multiclass:
        raise ValueError(
            f"eval_metric {text!r}: a multiclass model predicts its likeliest class, and has no "
            f"threshold. Write {name.kind!r}."
        )
    if objective.kind.link in ("logit", "half_logit", "step") and not 0 <= given < 1:
        raise ValueError(
            f"eval_metric {text!r}: '@' must be followed by a probability, at least 0 and below 1. "
            "For the precision of each query's top rows, use 'pre@5', say."
        )
    return given
