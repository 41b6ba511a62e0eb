"""Scores of out-of-fold margins: each held-out row's, from the model that did not learn from it."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuboost.boosting.scoring import MetricFunctions, Scorer
from gpuboost.boosting.step import Rows
from gpuboost.layout import Array
from gpuboost.metrics import direction_of
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.auto.folds import Folds
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dmatrix import DMatrix
    from gpuboost.objectives import Objective
    from gpuboost.params import Params


class Score(NamedTuple):
    """Lower is better. The loss breaks ties, of which a metric such as `error` has many."""

    watched: float  # The last of `eval_metric`, negated if it is one to maximise.
    loss: float  # The objective's own metric.


class _Output(NamedTuple):
    """One output's margins, and the gradients at the constant's."""

    g: Array
    constant: Array
    model: Array


class Validation:
    """The held-out rows. What is scored is whatever was last written to `margins`."""

    def __init__(
        self,
        backend: Backend,
        params: Params,
        objective: Objective,
        data: DMatrix,
        folds: Folds,
        functions: MetricFunctions | None,
    ) -> None:
        self.backend, self._objective = backend, objective
        self.rows = np.flatnonzero(folds.held >= 0)
        self.data = data if len(self.rows) == data.num_row() else data.slice(self.rows)
        self._targets = self.data.targets(backend)
        self._rows, self._folds = backend.upload(self.rows), backend.upload(folds.held[self.rows])
        self.margins = backend.empty((objective.n_outputs, len(self.rows)), np.float64)

        self._loss = objective.default_metric
        self.metric = (self._loss, *(functions.order if functions else params.eval_metric))[-1]
        params = replace(params, eval_metric=(self._loss, *params.eval_metric))
        sets = {"held out": Rows(self.data, self._targets, self.margins)}
        self._scorer = Scorer(backend, params, objective, sets, functions)
        maximises = self._scorer.directions.get(self.metric, direction_of(self.metric))
        if maximises is None:
            raise ValueError(
                f"Nothing says whether a higher {self.metric!r} is better. Pass eval_metric as "
                "sklearn.metrics.make_scorer(function, greater_is_better=...)."
            )
        self.sign = -1.0 if maximises else 1.0

    def gather(self, by_fold: Array) -> None:
        """Fill `margins` from each fold's, (n_folds, n_outputs, all rows)."""
        arguments = self._rows, self._folds, len(self.rows), by_fold.shape[1:], by_fold
        self.backend.for_each(_gather, self.margins.size, *arguments, self.margins, cost=4)

    def mix(self, first: Array, second: Array, share: float) -> None:
        """Fill `margins` with that share of the second margins, and the rest of the first."""
        self.backend.for_each(_mix, self.margins.size, first, second, share, self.margins)

    def copy(self) -> Array:
        copy = self.backend.empty(self.margins.shape, np.float64)
        self.backend.copy_into(copy, self.margins)
        return copy

    def metrics(self) -> dict[str, float]:
        self._scorer.queue()
        [scores] = self._scorer.read().values()
        return scores

    def score(self) -> Score:
        """A metric with no value, as AUC has for one class, is the worst there is."""
        metrics = self.metrics()
        values = self.sign * metrics[self.metric], metrics[self._loss]
        return Score(*(math.inf if math.isnan(value) else value for value in values))

    def evidence(self, constant: Array, model: Array) -> float:
        """In standard errors, how far the model's margins move against the constant's gradients.

        This is a score test, so it suits any loss. It is about 0 for a model of pure noise.
        """
        backend, targets = self.backend, self._targets
        g, h = (backend.empty(constant.shape, np.float64) for _ in range(2))
        problem = self._objective.bind(backend, targets)
        problem.gradients(constant, g, h)
        agreement = variance = 0.0
        outputs = [_Output(g[output], constant[output], model[output]) for output in range(len(g))]
        # A row's outputs are not independent, so every pair of them adds to the variance.
        for first, second in itertools.combinations_with_replacement(outputs, 2):
            rows = problem.weighted, problem.weights, first, second
            sums = backend.reduce.sum(_evidence_terms, targets.n_rows, *rows, width=4)
            products, gradients, moves, weight = backend.reduce.totals(sums).tolist()
            agreement -= products if first is second else 0.0
            variance += (1 if first is second else 2) * gradients / weight * moves
        return agreement / math.sqrt(variance) if variance > 0 else 0.0


@portable
def _gather(
    index: int,
    rows: Array,
    folds: Array,
    n_held: int,
    shape: tuple[int, int],
    by_fold: Array,
    out: Array,
) -> None:
    n_outputs, n_rows = shape
    output, held = index // n_held, index % n_held
    out[index] = by_fold[(folds[held] * n_outputs + output) * n_rows + rows[held]]


@portable
def _mix(index: int, first: Array, second: Array, share: float, out: Array) -> None:
    out[index] = first[index] + share * (second[index] - first[index])


@portable
def _evidence_terms(
    row: int, weighted: bool, weights: Array, first: _Output, second: _Output
) -> tuple[float, float, float, float]:
    """The gradients include the row's weight."""
    weight = weights[row] if weighted else 1.0
    if not weight > 0.0:
        return 0.0, 0.0, 0.0, 0.0
    move = first.model[row] - first.constant[row]
    moves = weight * move * weight * (second.model[row] - second.constant[row])
    return first.g[row] * move, first.g[row] * (second.g[row] / weight), moves, weight
