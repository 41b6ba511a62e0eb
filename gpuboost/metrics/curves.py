"""Areas under the ROC and precision-recall curves.

Rows are sorted by falling score, and their weights, as integers, are summed along that order. Each
run of equal scores is then one segment of the curve, whichever way its rows were arranged.
"""

from __future__ import annotations

import itertools
import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array
from gpuboost.metrics.classes import class_labels
from gpuboost.metrics.metric import Metric, Scores, Scoring, Weights, weight_of
from gpuboost.objectives.labels import PROBABILITY
from gpuboost.portable import portable
from gpuboost.portable.elementary import log1p
from gpuboost.portable.intrinsics import rint
from gpuboost.portable.keys import ordered_key


class Truth(NamedTuple):
    """A row is positive if its label is `wanted`. With -1, the label is the positive share."""

    labels: Array
    wanted: float
    weights: Weights
    scale: float  # Turns weights into integers.


class Curve(NamedTuple):
    """By place in the sorted order: the keys, and running sums of the integer weights."""

    keys: Array
    positives: Array
    negatives: Array


@portable
def _split_weight(row: int, truth: Truth) -> tuple[float, float]:
    whole = rint(weight_of(row, truth.weights) * truth.scale)
    share = truth.labels[row]
    if truth.wanted >= 0.0:
        share = 1.0 if share == truth.wanted else 0.0
    positive = rint(whole * share) if whole > 0.0 else 0.0
    return positive, whole - positive


@portable
def _falling_key(row: int, scores: Array, keys: Array) -> None:
    keys[row] = ~ordered_key(scores[row])


@portable
def _arrange(place: int, order: Array, keys: Array, truth: Truth, curve: Curve) -> None:
    row = order[place]
    positive, negative = _split_weight(row, truth)
    curve.keys[place] = keys[row]
    curve.positives[place] = int(positive)
    curve.negatives[place] = int(negative)


@portable
def precision_area(hits: float, misses: float, new_hits: float, new_misses: float) -> float:
    """The integral of precision over hits along a segment, after Davis and Goadrich."""
    if new_hits == 0.0:
        return 0.0
    slope = new_misses / new_hits
    offset = misses - slope * hits
    bend = 0.0
    if offset != 0.0:
        bend = offset / (1.0 + slope) * log1p((new_hits + new_misses) / (hits + misses))
    return (new_hits - bend) / (1.0 + slope)


@portable
def _segment_area(place: int, curve: Curve, n_rows: int, precision: bool) -> float:
    """The area under the segment that ends at `place`, if one does, in units of integer weight."""
    key = curve.keys[place]
    if place + 1 < n_rows and curve.keys[place + 1] == key:
        return 0.0
    start = place
    if place > 0 and curve.keys[place - 1] == key:
        low = 0
        while low < start:
            middle = (low + start) >> 1
            if curve.keys[middle] < key:
                low = middle + 1
            else:
                start = middle
    hits = curve.positives[start - 1] if start > 0 else 0
    misses = curve.negatives[start - 1] if start > 0 else 0
    new_hits = float(curve.positives[place] - hits)
    new_misses = float(curve.negatives[place] - misses)
    if precision:
        return precision_area(float(hits), float(misses), new_hits, new_misses)
    return new_misses * (float(hits) + 0.5 * new_hits)


class Area(Metric):
    """`auc` or `aucpr`, with a curve for each class or label column that has both kinds of row.

    Workers pool their labels once and their scores each round, then take the curves in turn.
    """

    def __init__(self, scoring: Scoring, name: str) -> None:
        self._scoring, self._precision = scoring, name == "aucpr"
        backend, self.n_sums = scoring.backend, scoring.objective.n_outputs
        counts = backend.comm.allgather(scoring.targets.n_rows)
        self._starts = [0, *itertools.accumulate(counts)]
        if scoring.is_multiclass:
            labels = class_labels(scoring, name)
        else:
            labels = scoring.labels(name, PROBABILITY, columns=self.n_sums)
        labels = [self._pool(labels[column]) for column in range(len(labels))]
        weights = scoring.weights
        if weights.given:
            weights = Weights(True, self._pool(weights.values))
        scale = math.ldexp(1.0, min(61 - math.frexp(scoring.total_weight)[1], 1023))
        wanted = range(self.n_sums) if scoring.is_multiclass else [-1] * self.n_sums
        self._truths = [
            Truth(labels[output % len(labels)], float(label), weights, scale)
            for output, label in enumerate(wanted)
        ]
        reduce, n_rows = backend.reduce, self._starts[-1]
        self._positives, self._negatives = np.transpose([
            reduce.totals(reduce.sum(_split_weight, n_rows, truth, width=2, local=True))
            for truth in self._truths
        ])  # fmt: skip
        self._defined = np.flatnonzero((self._positives > 0) & (self._negatives > 0))
        if not self._defined.size:
            warnings.warn(
                f"eval_metric {name!r} is NaN: the evaluation set has only one class.", stacklevel=2
            )

    def _pool(self, own: Array) -> Array:
        """Every worker's float64 values, in order of rank."""
        backend, rank = self._scoring.backend, self._scoring.backend.comm.rank
        if backend.comm.size == 1:
            return own
        pooled = backend.zeros(self._starts[-1], np.float64)
        backend.copy_into(pooled[self._starts[rank] : self._starts[rank + 1]], own)
        backend.comm.allreduce(pooled.view(np.int64))
        return pooled

    def queue(self, scores: Scores, sums: Array) -> None:
        backend = self._scoring.backend
        backend.clear(sums)
        for output in self._defined.tolist():
            pooled = self._pool(scores.predictions[output])
            if output % backend.comm.size == backend.comm.rank:
                curve = self._trace(pooled, self._truths[output])
                arguments = curve, pooled.size, self._precision
                backend.reduce.sum(
                    _segment_area, pooled.size, *arguments, out=sums[output], local=True
                )

    def _trace(self, scores: Array, truth: Truth) -> Curve:
        backend, n_rows = self._scoring.backend, scores.size
        keys, sorted_keys = backend.empty(n_rows, np.int64), backend.empty(n_rows, np.int64)
        backend.for_each(_falling_key, n_rows, scores, keys)
        steps = backend.empty((2, n_rows), np.int64)
        arranged = Curve(sorted_keys, steps[0], steps[1])
        order = backend.reduce.argsort(keys)
        backend.for_each(_arrange, n_rows, order, keys, truth, arranged, cost=10)
        running = backend.reduce.cumsum(steps)
        return Curve(sorted_keys, running[0], running[1])

    def value(self, totals: NDArray[np.float64]) -> float:
        if not self._defined.size:
            return math.nan
        positives, negatives = self._positives[self._defined], self._negatives[self._defined]
        areas = totals[self._defined] / (positives if self._precision else positives * negatives)
        by_prevalence = self._scoring.is_multiclass and not self._precision
        shares = positives if by_prevalence else np.ones(len(areas))
        return min(math.fsum(areas * shares) / math.fsum(shares), 1.0)
