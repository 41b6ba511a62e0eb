"""Scores of the model so far on the evaluation sets."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuboost.backends.queue import Replay
from gpuboost.boosting.custom import CustomMetric, custom_scores, for_user
from gpuboost.metrics import Evaluator, Readout, is_maximised
from gpuboost.objectives.user import Loss

if TYPE_CHECKING:
    from gpuboost.backends.device import Communicator
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.step import Rows
    from gpuboost.objectives import Objective
    from gpuboost.params import Params

Scores = dict[str, dict[str, float]]
"""By evaluation set, then by metric."""


class Term(NamedTuple):
    """The score of a query, or of a worker's rows, and its weight in the mean."""

    score: float
    weight: float


class MetricFunctions(NamedTuple):
    """The estimators' form of `custom_metric`, which says more than a plain function can."""

    terms: Callable[[Any, Any], dict[str, list[Term]]]  # Of (predictions, data), by metric.
    order: Sequence[str]  # Of the log, built-in metrics included.
    directions: Mapping[str, bool | None]  # Whether higher is better.

    def means(
        self, predictions: Any, data: Any, comm: Communicator | None = None
    ) -> dict[str, float]:
        """Each function's weighted mean over the terms of every worker."""
        own = self.terms(predictions, data) if data.num_row() else {}
        everyone = [own] if comm is None else comm.allgather(own)
        return {
            name: _mean([term for terms in everyone for term in terms.get(name, ())])
            for name in self.directions
        }


def _mean(terms: Sequence[Term]) -> float:
    if len(terms) <= 1:
        return terms[0].score if terms else math.nan
    total = math.fsum(term.weight for term in terms)
    products = [term.score * term.weight for term in terms]
    return (math.fsum(products) if all(map(math.isfinite, products)) else sum(products)) / total


def known_directions(params: Params, custom_metric: Any) -> dict[str, bool | None]:
    """Whether higher is better, for the metrics that are not to be judged by their names."""
    own_loss = {params.objective._name: False} if isinstance(params.objective, Loss) else {}
    declared = custom_metric.directions if isinstance(custom_metric, MetricFunctions) else {}
    built_in = {name: is_maximised(name) for name in params.eval_metric}
    return {**built_in, **own_loss, **declared}


class Scorer:
    """The metrics of one fit. `custom_metric` gets margins if `on_margins`, else predictions."""

    def __init__(
        self,
        backend: Backend,
        params: Params,
        objective: Objective,
        sets: Mapping[str, Rows],
        custom_metric: CustomMetric | MetricFunctions | None = None,
        on_margins: bool = False,
    ) -> None:
        if not (callable(custom_metric) or isinstance(custom_metric, MetricFunctions | None)):
            raise TypeError(
                f"custom_metric must be a function, not {custom_metric!r}. "
                "Name built-in metrics in the parameter eval_metric."
            )
        names = params.eval_metric
        if not names and not params.disable_default_eval_metric:
            names = (objective.default_metric,)
        self._backend, self._objective, self._sets = backend, objective, sets
        self._custom_metric, self._on_margins = custom_metric, on_margins
        self.directions = known_directions(params, custom_metric)
        self._evaluators = []
        for name, rows in sets.items():
            try:
                self._evaluators.append(Evaluator(backend, names, objective, rows.targets, params))
            except ValueError as error:
                raise ValueError(f"In the evaluation set {name!r}: {error}") from None
        self._readout, self._replay = Readout(backend, self._evaluators), Replay(backend.queue)

    def queue(self) -> None:
        """Start on the built-in metrics of the margins as they are now."""

        def evaluate() -> None:
            for evaluator, rows in zip(self._evaluators, self._sets.values(), strict=True):
                evaluator.queue(rows.margins)
            self._readout.queue()

        if self._sets:
            self._replay.run(evaluate)

    def read(self) -> Scores:
        """The results of the last `queue`, from one download, and the custom metrics'."""
        scores = dict(zip(self._sets, self._readout.read(), strict=True))
        custom, backend = self._custom_metric, self._backend
        for name, rows in self._sets.items():
            found = scores[name]
            if isinstance(custom, MetricFunctions):
                found |= custom.means(self._predictions(rows), rows.dataset, backend.comm)
                for metric in custom.order:
                    found[metric] = found.pop(metric)
            elif custom is not None:
                found |= custom_scores(backend, custom, self._predictions(rows), rows.dataset)
        return {name: found for name, found in scores.items() if found}

    def _predictions(self, rows: Rows) -> Any:
        values = rows.margins
        if not self._on_margins:
            values = self._objective.predictions(self._backend, values)
        return for_user(self._backend, rows.dataset, values)
