"""Scores one evaluation set each round, and reads many sets' results in one download."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.stages.reduce import round_sum
from gpuboost.layout import Array, Targets
from gpuboost.metrics.classes import ClassMean
from gpuboost.metrics.curves import Area
from gpuboost.metrics.metric import Metric, Scores, Scoring
from gpuboost.metrics.names import POINTWISE, RANKING, parse_name
from gpuboost.metrics.pointwise import pointwise_metric, user_metric
from gpuboost.metrics.ranking import QueryMean
from gpuboost.metrics.survival import CoxLikelihood, IntervalMean
from gpuboost.params import Params
from gpuboost.portable.exact import LIMBS

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives import Objective


def _make_metric(scoring: Scoring, text: str) -> Metric:
    objective = scoring.objective
    if objective.loss_value is not None and text == objective.default_metric:
        return user_metric(scoring, text, objective.loss_value)
    name = parse_name(text)
    if name.kind in POINTWISE:
        return pointwise_metric(scoring, text, name)
    if name.kind in ("auc", "aucpr"):
        by_query = scoring.targets.query_starts is not None and objective.n_outputs == 1
        return QueryMean(scoring, text, name) if by_query else Area(scoring, text)
    if name.kind in RANKING:
        return QueryMean(scoring, text, name)
    if name.kind in ("merror", "mlogloss"):
        return ClassMean(scoring, text)
    return CoxLikelihood(scoring) if name.kind == "cox-nloglik" else IntervalMean(scoring, text)


class Evaluator:
    """The named metrics on one set of rows, over all of the back end's workers.

    `params` gives the settings, such as `quantile_alpha`, that the objective does not hold.
    """

    def __init__(
        self,
        backend: Backend,
        names: Sequence[str],
        objective: Objective,
        targets: Targets,
        params: Params | None = None,
    ) -> None:
        self.backend = backend
        self.names = tuple(dict.fromkeys(names))
        self._scoring = Scoring(backend, objective, targets, params or Params())
        self._metrics = [_make_metric(self._scoring, name) for name in self.names]
        ends = [0, *itertools.accumulate(metric.n_sums for metric in self._metrics)]
        self._places = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
        self._sums = backend.zeros((ends[-1], LIMBS), np.int64)

    def queue(self, margins: Array) -> None:
        """Queue the work for (n_outputs, n_rows) margins. `read` gives the latest results."""
        scores = Scores(self._scoring, margins)
        for metric, place in zip(self._metrics, self._places, strict=True):
            metric.queue(scores, self._sums[place])
        self.backend.reduce.share(self._sums)


def read(evaluators: Sequence[Evaluator]) -> list[dict[str, float]]:
    """Each evaluator's metrics by name, with one download for each back end."""
    results: list[dict[str, float]] = [{} for _ in evaluators]
    for backend in {id(e.backend): e.backend for e in evaluators if e.names}.values():
        own = [
            (e, found) for e, found in zip(evaluators, results, strict=True) if e.backend is backend
        ]
        starts = [0, *itertools.accumulate(len(evaluator._sums) for evaluator, _ in own)]
        rounded = backend.empty(starts[-1], np.float64)
        for (evaluator, _), start in zip(own, starts, strict=False):
            sums = evaluator._sums
            backend.for_each(round_sum, len(sums), sums, rounded[start:], cost=200)
        totals = backend.download(rounded)
        for (evaluator, found), start in zip(own, starts, strict=False):
            parts = zip(evaluator.names, evaluator._metrics, evaluator._places, strict=True)
            found.update(
                {name: metric.value(totals[start:][place]) for name, metric, place in parts}
            )
    return results
