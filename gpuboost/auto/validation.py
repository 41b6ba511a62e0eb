"""Scores of out-of-fold margins: each held-out row's, from the model that did not learn from it."""

from __future__ import annotations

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
        self.backend, self.objective, self.folds = backend, objective, folds
        self.rows = np.flatnonzero(folds.held >= 0)
        self.data = data if len(self.rows) == data.num_row() else data.slice(self.rows)
        self.targets = self.data.targets(backend)
        self._rows, self._folds = backend.upload(self.rows), backend.upload(folds.held[self.rows])
        self.margins = backend.empty((objective.n_outputs, len(self.rows)), np.float64)

        self._loss = objective.default_metric
        self.metric = (self._loss, *(functions.order if functions else params.eval_metric))[-1]
        params = replace(params, eval_metric=(self._loss, *params.eval_metric))
        sets = {"held out": Rows(self.data, self.targets, self.margins)}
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
