"""Scores of the model so far on the evaluation sets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpuboost.boosting.custom import CustomMetric, custom_scores, for_user
from gpuboost.metrics import Evaluator, read

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.step import Rows
    from gpuboost.objectives import Objective
    from gpuboost.params import Params

Scores = dict[str, dict[str, float]]
"""By evaluation set, then by metric."""


class Scorer:
    """The metrics of one fit. `custom_metric` gets margins if `on_margins`, else predictions."""

    def __init__(
        self,
        backend: Backend,
        params: Params,
        objective: Objective,
        sets: Mapping[str, Rows],
        custom_metric: CustomMetric | None = None,
        on_margins: bool = False,
    ) -> None:
        if custom_metric is not None and not callable(custom_metric):
            raise TypeError(
                f"custom_metric must be a function, not {custom_metric!r}. "
                "Name built-in metrics in the parameter eval_metric."
            )
        names = params.eval_metric
        if not names and not params.disable_default_eval_metric:
            names = (objective.default_metric,)
        self._backend, self._objective, self._sets = backend, objective, sets
        self._custom_metric, self._on_margins = custom_metric, on_margins
        self._evaluators = []
        for name, rows in sets.items():
            try:
                self._evaluators.append(Evaluator(backend, names, objective, rows.targets, params))
            except ValueError as error:
                raise ValueError(f"In the evaluation set {name!r}: {error}") from None

    def queue(self) -> list[Evaluator]:
        for evaluator, rows in zip(self._evaluators, self._sets.values(), strict=True):
            evaluator.queue(rows.margins)
        return self._evaluators

    def complete(self, built_in: Sequence[dict[str, float]]) -> Scores:
        """Name the built-in metrics' results and add the custom ones."""
        scores = dict(zip(self._sets, built_in, strict=True))
        if self._custom_metric is not None:
            for name, rows in self._sets.items():
                scores[name] |= custom_scores(
                    self._backend, self._custom_metric, self._predictions(rows), rows.dataset
                )
        return {name: found for name, found in scores.items() if found}

    def _predictions(self, rows: Rows) -> Any:
        values = rows.margins
        if not self._on_margins:
            values = self._objective.predictions(self._backend, values)
        return for_user(self._backend, rows.dataset, values)


def score(scorers: Sequence[Scorer]) -> list[Scores]:
    """Each scorer's results, with one download for all their built-in metrics."""
    queued = [scorer.queue() for scorer in scorers]
    results = iter(read([evaluator for group in queued for evaluator in group]))
    return [
        scorer.complete([next(results) for _ in group])
        for scorer, group in zip(scorers, queued, strict=True)
    ]
