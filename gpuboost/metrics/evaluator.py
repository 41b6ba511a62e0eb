"""Scores one evaluation set each round, and reads many sets' results in one download."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.reduce import round_sum
from gpuboost.layout import Array, Targets
from gpuboost.metrics.classes import ClassMean
from gpuboost.metrics.confusion import confusion_metric
from gpuboost.metrics.curves import Area
from gpuboost.metrics.metric import Metric, Scores, Scoring
from gpuboost.metrics.names import CONFUSION, POINTWISE, RANKING, parse_name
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
    if name.kind in CONFUSION:
        return confusion_metric(scoring, text, name)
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

    def _values(self, totals: NDArray[np.float64]) -> dict[str, float]:
        parts = zip(self.names, self._metrics, self._places, strict=True)
        return {name: metric.value(totals[place]) for name, metric, place in parts}


class Readout:
    """Brings the results of some evaluators on one back end to the host in one download."""

    def __init__(self, backend: Backend, evaluators: Sequence[Evaluator]) -> None:
        self._backend = backend
        ends = [0, *itertools.accumulate(len(evaluator._sums) for evaluator in evaluators)]
        self._parts = list(zip(evaluators, ends, strict=False))
        self._totals = backend.empty(ends[-1], np.float64)

    def queue(self) -> None:
        """Round the sums that the evaluators have queued."""
        for evaluator, start in self._parts:
            sums = evaluator._sums
            self._backend.for_each(round_sum, len(sums), sums, self._totals[start:], cost=200)

    def read(self) -> list[dict[str, float]]:
        """Each evaluator's metrics by name."""
        totals = self._backend.download(self._totals) if self._totals.size else np.empty(0)
        return [evaluator._values(totals[start:]) for evaluator, start in self._parts]


def read(evaluators: Sequence[Evaluator]) -> list[dict[str, float]]:
    """A `Readout` that is used once."""
    readout = Readout(evaluators[0].backend, evaluators)
    readout.queue()
    return readout.read()
