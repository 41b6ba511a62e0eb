"""Metrics that are a weighted mean over rows and outputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.reduce import Program
from gpuboost.layout import Array
from gpuboost.metrics import losses
from gpuboost.metrics.metric import Metric, Scores, Scoring, Weights, ratio, weighted
from gpuboost.metrics.names import Name
from gpuboost.objectives.labels import ANY, NOT_NEGATIVE, PROBABILITY, LabelRange
from gpuboost.portable import portable


class Formula(NamedTuple):
    loss: Program
    labels: LabelRange = ANY
    setting: str | None = None  # The training parameter that is the loss's third argument.
    on_margins: bool = False
    finish: Callable[[float], float] = float


_ABOVE_MINUS_ONE = LabelRange(math.nextafter(-1.0, 0.0), math.inf, "above -1")

_FORMULAS = {
    "rmse": Formula(losses.squared, finish=math.sqrt),
    "rmsle": Formula(losses.squared_log, _ABOVE_MINUS_ONE, finish=math.sqrt),
    "mae": Formula(losses.absolute),
    "mape": Formula(losses.relative),
    "mphe": Formula(losses.pseudo_huber, setting="huber_slope"),
    "huber": Formula(losses.huber, setting="huber_slope"),
    "quantile": Formula(losses.pinball, setting="quantile_alpha"),
    "expectile": Formula(losses.expectile, setting="expectile_alpha"),
    "logloss": Formula(losses.log_loss, PROBABILITY),
    "error": Formula(losses.wrong_side, PROBABILITY),
    "exponential": Formula(losses.exponential, PROBABILITY, on_margins=True),
    "poisson-nloglik": Formula(losses.poisson, NOT_NEGATIVE),
    "gamma-nloglik": Formula(losses.gamma, NOT_NEGATIVE),
    "gamma-deviance": Formula(losses.gamma_deviance, NOT_NEGATIVE),
    "tweedie-nloglik": Formula(losses.tweedie, NOT_NEGATIVE, "tweedie_variance_power"),
}


@functools.cache
def _row_term(loss: Program) -> Program:
    @portable
    def term(row: int, labels: Array, outputs: Array, weights: Weights, parameter: float) -> float:
        return weighted(row, weights, loss(labels[row], outputs[row], parameter))

    return term


@functools.cache
def _ignoring_parameter(loss: Program) -> Program:
    @portable
    def user_loss(label: float, margin: float, parameter: float) -> float:
        return loss(label, margin)

    return user_loss


class Mean(Metric):
    """A sum for each output. With one parameter, every output has it."""

    def __init__(
        self, scoring: Scoring, name: str, formula: Formula, parameters: Sequence[float] = (0.0,)
    ) -> None:
        self.n_sums = scoring.objective.n_outputs
        self._scoring, self._formula = scoring, formula
        self._labels = scoring.labels(name, formula.labels, columns=self.n_sums)
        self._parameters = [float(parameter) for parameter in parameters]
        self._weight = scoring.total_weight * self.n_sums

    def queue(self, scores: Scores, sums: Array) -> None:
        scoring, labels, parameters = self._scoring, self._labels, self._parameters
        outputs = scores.margins if self._formula.on_margins else scores.predictions

        def add_up(output: int) -> None:
            scoring.backend.reduce.sum(
                _row_term(self._formula.loss),
                scoring.targets.n_rows,
                labels[output % len(labels)],
                outputs[output],
                scoring.weights,
                parameters[output % len(parameters)],
                out=sums[output],
                local=True,
            )

        scoring.backend.queue.together(add_up, range(self.n_sums))

    def value(self, totals: NDArray[np.float64]) -> float:
        return self._formula.finish(ratio(sum(totals.tolist()), self._weight))


def pointwise_metric(scoring: Scoring, text: str, name: Name) -> Mean:
    formula, objective = _FORMULAS[name.kind], scoring.objective
    if scoring.is_multiclass:
        better = {"logloss": "'mlogloss'", "error": "'merror'"}
        raise ValueError(
            f"eval_metric {text!r} cannot score objective {objective.name!r}. "
            f"Use {better.get(name.kind, 'mlogloss, merror, auc or aucpr')}."
        )
    gives_logits = objective.name == "binary:logitraw"
    if name.kind == "logloss" and gives_logits:
        formula = formula._replace(loss=losses.log_loss_of_margin)

    if name.argument is not None:
        parameters = [name.argument]
    elif formula.setting is None:
        parameters = [0.0 if gives_logits else 0.5]  # Only `error` reads it.
    else:
        parameters = np.ravel(scoring.setting(formula.setting)).tolist()
        if len(parameters) not in (1, objective.n_outputs):
            raise ValueError(
                f"eval_metric {text!r} needs {formula.setting} to hold one level, or one for each "
                f"of the model's {objective.n_outputs} output(s), but it holds {len(parameters)}."
            )
    return Mean(scoring, text, formula, parameters)


def user_metric(scoring: Scoring, name: str, loss: Program) -> Mean:
    """The mean of a `gb.loss`, given as the portable `loss(label, margin)`."""
    return Mean(scoring, name, Formula(_ignoring_parameter(loss), on_margins=True))
