"""Objectives and metrics in scikit-learn's form, f(y_true, y_pred), adapted for `train`."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost import param_values
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.boosting.custom import takes_iteration
from gpuboost.boosting.scoring import MetricFunctions, Term
from gpuboost.data.dmatrix import DMatrix
from gpuboost.metrics import direction_of
from gpuboost.objectives.user import Loss

Function = Callable[..., Any]

# scikit-learn's metrics that take predicted classes, and those that take a row for each query.
_OF_CLASSES = frozenset(
    """accuracy_score balanced_accuracy_score cohen_kappa_score f1_score fbeta_score hamming_loss
    jaccard_score matthews_corrcoef precision_score recall_score zero_one_loss""".split()  # noqa: SIM905
)
_OF_QUERY_ROWS = frozenset(
    """coverage_error dcg_score label_ranking_average_precision_score label_ranking_loss
    ndcg_score""".split()  # noqa: SIM905
)


def take_functions(
    params: dict[str, Any], classes: NDArray[Any] | None = None, by_query: bool = False
) -> tuple[Function | None, MetricFunctions | None]:
    """Remove the user's functions from `params`, and give `train`'s obj and custom_metric.

    `classes` are a classifier's labels. With `by_query`, each query is scored on its own.
    """
    objective = params.get("objective")
    obj = None
    if callable(objective) and not isinstance(objective, Loss):
        obj = params.pop("objective")
        obj = obj if takes_iteration(obj) else functools.partial(_on_all_rows, obj)
    entries = _entries(params.get("eval_metric"))
    params["eval_metric"] = names = metric_names(entries)
    order: list[str] = []
    metrics: dict[str, _Metric] = {}
    for entry in entries:
        if callable(entry):
            metric = _Metric(entry, classes, _boundary(objective))
            entry = _unused_name(metric.name, [*names, *metrics])
            metrics[entry] = metric
        order.append(entry)
    if not metrics:
        return obj, None

    def terms(predictions: Any, data: DMatrix) -> dict[str, list[Term]]:
        if by_query:
            return {name: _on_each_query(f, predictions, data) for name, f in metrics.items()}
        return {
            name: [Term(_on_all_rows(metric, predictions, data), data.num_row())]
            for name, metric in metrics.items()
        }

    directions = {name: metric.maximize for name, metric in metrics.items()}
    return obj, MetricFunctions(terms, param_values.names("eval_metric", order), directions)


def metric_names(eval_metric: Any) -> tuple[str, ...]:
    """The built-in metrics in an estimator's `eval_metric`."""
    return param_values.names("eval_metric", [m for m in _entries(eval_metric) if not callable(m)])


def _entries(eval_metric: Any) -> list[Any]:
    if isinstance(eval_metric, set | frozenset):
        return sorted(eval_metric, key=str)
    if isinstance(eval_metric, list | tuple):
        return list(eval_metric)
    return [] if eval_metric is None else [eval_metric]


class _Metric:
    """A function, a `functools.partial` of one, or a scikit-learn scorer, called in one way.

    `maximize` is None if nothing says which way is better.
    """

    def __init__(self, given: Any, classes: NDArray[Any] | None, boundary: float | None) -> None:
        # A scorer wants an estimator and features, and has no public view of what it wraps.
        self._is_scorer = hasattr(given, "_score_func")
        self._function, self._sign = given, 1
        if self._is_scorer:
            self._function = functools.partial(given._score_func, **given._kwargs)
            self._sign = given._sign
        inner, keywords = _unwrap(self._function)
        name = str(getattr(inner, "__name__", type(inner).__name__))
        is_sklearns = str(getattr(inner, "__module__", "")).startswith("sklearn.")
        self.name = name if self._sign > 0 else f"neg_{name}"
        self.takes_query_rows = is_sklearns and name in _OF_QUERY_ROWS

        self.maximize: bool | None
        if self._is_scorer:
            self.maximize, takes_classes = True, _response_method(given, name) == "predict"
        elif is_sklearns:
            self.maximize = name.endswith(("_score", "_corrcoef"))
            takes_classes = name in _OF_CLASSES
        else:
            self.maximize, takes_classes = direction_of(name), False
        self._takes_classes, self._boundary = takes_classes and classes is not None, boundary

        # A scorer gets the user's labels, and so does a metric whose arguments name some of them.
        labels = [] if classes is None else classes.tolist()
        named = (
            [keywords.get("pos_label"), *np.ravel(keywords.get("labels", ()))]
            if is_sklearns
            else []
        )
        wants_labels = self._is_scorer or any(label in labels for label in named)
        self._labels = classes if wants_labels else None
        positive = _default(self._function, "pos_label") if wants_labels else None
        self._positive = labels.index(positive) if positive in labels else 1

    def __call__(self, truth: NDArray[Any], predictions: NDArray[Any], **weights: Any) -> float:
        has_class_columns = predictions.ndim > truth.ndim
        if self._takes_classes and has_class_columns:
            predictions = predictions.argmax(axis=1)
        elif self._takes_classes and self._boundary is not None:
            predictions = (predictions > self._boundary).astype(np.int64)
        elif self._is_scorer and has_class_columns and predictions.shape[1] == 2:
            predictions = predictions[:, self._positive]
        elif self._positive == 0 and not self._takes_classes and not has_class_columns:
            predictions = 1 - predictions
        if self._labels is not None and truth.ndim == 1:
            truth = self._labels[truth.astype(np.int64)]
            if self._takes_classes:
                predictions = self._labels[predictions.astype(np.int64)]
        try:
            return self._sign * float(self._function(truth, predictions, **weights))
        except TypeError as error:
            if weights and "sample_weight" in str(error):
                error.add_note(
                    "The scored rows have weights, from sample_weight_eval_set, or from "
                    "sample_weight or class_weight with validation_fraction. Give the function a "
                    "sample_weight argument."
                )
            raise


def _response_method(scorer: Any, name: str) -> str:
    """The first of the methods that a scorer accepts whose results a metric can be given."""
    asked = scorer._response_method
    for method in [asked] if isinstance(asked, str) else asked:
        if method in ("predict", "predict_proba"):
            return str(method)
    raise ValueError(
        f"eval_metric has a scorer of {name} that asks for {asked!r}, but during a fit it can get "
        'only response_method="predict" or "predict_proba".'
    )


def _default(function: Any, name: str) -> Any:
    """The value that a function, or a partial of one, takes for an argument that is not passed."""
    parameter = inspect.signature(function).parameters.get(name)
    return None if parameter is None else parameter.default


def _unwrap(function: Any) -> tuple[Any, dict[str, Any]]:
    """The function inside any partials, and the keywords that they give it."""
    keywords: dict[str, Any] = {}
    while isinstance(function, functools.partial):
        function, keywords = function.func, function.keywords | keywords
    return function, keywords


def _boundary(objective: Any) -> float | None:
    """The prediction above which a row is of the second class, or None if it is a class already."""
    if objective == "multi:softmax":
        return None
    if isinstance(objective, Loss):
        return 0.0 if objective._link == "identity" else 0.5
    return 0.0 if callable(objective) or objective == "binary:logitraw" else 0.5


def _unused_name(name: str, taken: list[str]) -> str:
    """Two lambdas, or two partials of one function, each get a place in the log."""
    candidates = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
    return next(candidate for candidate in candidates if candidate not in taken)


def _on_host(predictions: Any) -> NDArray[Any]:
    """These functions are written for NumPy, so they get host arrays on either device."""
    return predictions.get() if is_device_array(predictions) else predictions


def _on_all_rows(function: Function, predictions: Any, data: DMatrix) -> Any:
    weights = data.get_weight()
    arguments = {"sample_weight": weights} if weights.size else {}
    return function(data.get_label(), _on_host(predictions), **arguments)


def _on_each_query(metric: _Metric, predictions: Any, data: DMatrix) -> list[Term]:
    """A query of one row scores 1, as in XGBoost. One that scores NaN is left out."""
    truth, predictions, weights = data.get_label(), _on_host(predictions), data.get_weight()
    starts = data.get_uint_info("group_ptr")
    if not len(starts):
        return [Term(_on_query(metric, truth, predictions), 1.0)]
    if len(weights) != len(starts) - 1:
        weights = weights[starts[:-1]] if len(weights) else np.ones(len(starts) - 1)
    terms = [
        Term(_on_query(metric, truth[start:stop], predictions[start:stop]), weight)
        for start, stop, weight in zip(starts[:-1], starts[1:], weights.tolist(), strict=True)
        if weight > 0
    ]
    return [term for term in terms if not math.isnan(term.score)]


def _on_query(metric: _Metric, truth: NDArray[Any], predictions: NDArray[Any]) -> float:
    if len(truth) == 1:
        return 1.0
    if metric.takes_query_rows:
        return metric(truth[None], predictions[None])
    return metric(truth, predictions)
