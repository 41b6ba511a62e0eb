"""Metrics for times that may be censored."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.reduce import Program
from gpuboost.layout import Array
from gpuboost.metrics.metric import Metric, Scores, Scoring, Weights, ratio, weighted
from gpuboost.objectives import from_config
from gpuboost.objectives.aft import DISTRIBUTIONS, bounds_complaint
from gpuboost.objectives.cox import Cox
from gpuboost.objectives.labels import raise_together
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE, exp, expm1, log

_LARGEST_LOSS = -math.log(1e-12)  # XGBoost floors a likelihood there.


class CoxLikelihood(Metric):
    """Minus the log of the partial likelihood, per event."""

    n_sums = 2

    def __init__(self, scoring: Scoring) -> None:
        scoring.require_one_output("cox-nloglik")
        scoring.require_one_process("cox-nloglik")
        scoring.labels("cox-nloglik")
        self._cox = Cox(from_config({"name": "survival:cox"}), scoring.backend, scoring.targets)

    def queue(self, scores: Scores, sums: Array) -> None:
        self._cox.sum_loss(scores.margins, sums)

    def value(self, totals: NDArray[np.float64]) -> float:
        return ratio(totals[0], totals[1])


@functools.cache
def _likelihood_term(distribution: str) -> Program:
    _, above, below, _ = DISTRIBUTIONS[distribution]

    @portable
    def log_mass(low: float, high: float) -> float:
        """Between two values of the noise, worked out from the nearer tail."""
        if low == -INFINITE and high == INFINITE:
            return 0.0
        from_above = low + high > 0.0
        near, _near_ratio = above(low) if from_above else below(high)
        if high - low == INFINITE:
            return near
        far, _far_ratio = above(high) if from_above else below(low)
        return near + log(-expm1(far - near))

    @portable
    def term(
        row: int, lower: Array, upper: Array, margins: Array, weights: Weights, scale: float
    ) -> float:
        low = (log(max(lower[row], 0.0)) - margins[row]) / scale
        high = (log(upper[row]) - margins[row]) / scale
        if lower[row] == upper[row]:
            mass, density_per_mass = above(low) if low > 0.0 else below(low)
            loss = -mass - log(density_per_mass / (scale * lower[row]))
        else:
            loss = -log_mass(low, high)
        return weighted(row, weights, _LARGEST_LOSS if loss > _LARGEST_LOSS else loss)

    return term


@portable
def _inside_term(
    row: int, lower: Array, upper: Array, margins: Array, weights: Weights, scale: float
) -> float:
    time = exp(margins[row])
    return weighted(row, weights, 1.0 if time >= lower[row] and time <= upper[row] else 0.0)


class IntervalMean(Metric):
    """`aft-nloglik` or `interval-regression-accuracy`. A margin is the log of a time."""

    def __init__(self, scoring: Scoring, name: str) -> None:
        scoring.require_one_output(name)
        complaint = bounds_complaint(scoring.backend, scoring.targets)
        raise_together(
            scoring.backend,
            complaint and complaint.replace("survival:aft", f"eval_metric {name!r}"),
        )
        self._scoring, self._weight = scoring, scoring.total_weight
        self._scale = float(scoring.setting("aft_loss_distribution_scale"))
        self._term: Program = _inside_term
        if name == "aft-nloglik":
            self._term = _likelihood_term(scoring.setting("aft_loss_distribution"))

    def queue(self, scores: Scores, sums: Array) -> None:
        scoring, targets = self._scoring, self._scoring.targets
        rows = targets.lower_bounds, targets.upper_bounds, scores.margins, scoring.weights
        scoring.backend.reduce.sum(
            self._term, targets.n_rows, *rows, self._scale, out=sums, local=True
        )

    def value(self, totals: NDArray[np.float64]) -> float:
        return ratio(totals[0], self._weight)
