"""Objectives and metrics in scikit-learn's form, f(y_true, y_pred), adapted for `train`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.data.dmatrix import DMatrix
from gpuboost.objectives.user import Loss

Function = Callable[..., Any]


def take_functions(params: dict[str, Any]) -> tuple[Function | None, Function | None]:
    """Remove the user's functions from `params`, and give `train`'s obj and custom_metric."""
    objective = params.get("objective")
    obj = None
    if callable(objective) and not isinstance(objective, Loss):
        obj = _bound(params.pop("objective"))
    given = params.pop("eval_metric", ())
    metrics = list(given) if isinstance(given, list | tuple) else [given]
    params["eval_metric"] = [metric for metric in metrics if not callable(metric)]
    functions = [metric for metric in metrics if callable(metric)]

    def custom_metric(predictions: Any, data: DMatrix) -> list[tuple[str, float]]:
        return [(_name(f), float(_bound(f)(predictions, data))) for f in functions]

    return obj, custom_metric if functions else None


def watches_a_score(eval_metric: Any) -> bool:
    """Whether the last function is one of scikit-learn's `*_score`, for which higher is better."""
    metrics = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    last = next((_unwrapped(metric) for metric in reversed(metrics) if callable(metric)), None)
    return getattr(last, "__module__", "").startswith("sklearn.") and _name(last).endswith("_score")


def _bound(function: Function) -> Function:
    """These functions are written for NumPy, so they get host arrays on either device."""

    def call(predictions: Any, data: DMatrix) -> Any:
        predictions = predictions.get() if is_device_array(predictions) else predictions
        weights = data.get_weight()
        arguments = {"sample_weight": weights} if weights.size else {}
        return function(data.get_label(), predictions, **arguments)

    return call


def _name(function: Any) -> str:
    return str(getattr(_unwrapped(function), "__name__", type(function).__name__))


def _unwrapped(function: Any) -> Any:
    return function.func if isinstance(function, functools.partial) else function
