"""The scikit-learn estimators, fitted on Dask collections."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import dask
import numpy as np
from distributed import Client
from numpy.typing import NDArray

from gpuboost.booster import Booster
from gpuboost.callback import TrainingCallback
from gpuboost.dask.dmatrix import DaskDMatrix, get_client
from gpuboost.dask.prediction import for_tasks, map_rows
from gpuboost.dask.training import train
from gpuboost.data import class_weights
from gpuboost.sklearn import (
    GPUBoostClassifier,
    GPUBoostRanker,
    GPUBoostRegressor,
    labels,
)
from gpuboost.sklearn.estimator import Estimator, as_booster, eval_parts
from gpuboost.sklearn.fit_arguments import with_advice


class _OnCluster(Estimator):
    """`client` is the cluster to use. It is the current one by default, and is not pickled."""

    client: Client | None = None
    _local_class: ClassVar[type[Estimator]]

    def _matrix(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        arguments.setdefault("missing", self.missing)
        return DaskDMatrix(self.client, X, y, unseen_categories=self.unseen_categories, **arguments)

    def _fit(self, data: Any, evals: Sequence[Any], *others: Any, **named: Any) -> Self:
        if self.validation_fraction is not None and not evals:
            raise ValueError(
                "validation_fraction cannot be spread over workers. Split the Dask collections, "
                "and pass eval_set to fit."
            )
        return super()._fit(data, evals, *others, **named)

    def _train(self, params: Any, data: Any, n_rounds: int, **arguments: Any) -> Booster:
        log = arguments.pop("evals_result")
        output = train(self.client, params, data, n_rounds, **arguments)
        log.update(output["history"])
        return output["booster"]

    def _local(self) -> Any:
        """The same fitted model as an ordinary estimator, with no callbacks or functions."""
        local = self._local_class(missing=self.missing, unseen_categories=self.unseen_categories)
        local._adopt(self.get_booster())
        return local

    def _map(self, method: str, X: Any, base_margin: Any = None, **arguments: Any) -> Any:
        local = self._local()
        predictor = functools.partial(_call, method=method, arguments=arguments)
        if not dask.is_dask_collection(X):
            return predictor(local, X, base_margin)
        local._booster = for_tasks(local._booster)
        return map_rows(get_client(self.client), predictor, local, X, base_margin)

    def predict(self, X: Any, **arguments: Any) -> Any:
        """As for the ordinary estimator. A Dask collection gives a lazy one."""
        return self._map("predict", X, **arguments)

    def apply(self, X: Any, iteration_range: Any = None) -> Any:
        """The leaf that each row reaches in each tree."""
        return self._map("apply", X, iteration_range=iteration_range)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "client"}


def _call(local: Any, X: Any, base_margin: Any, method: str, arguments: dict[str, Any]) -> Any:
    margins = {} if base_margin is None else {"base_margin": base_margin}
    return getattr(local, method)(X, **margins, **arguments)


class DaskGPUBoostRegressor(_OnCluster, GPUBoostRegressor):
    """`GPUBoostRegressor` for Dask arrays and frames."""

    _local_class = GPUBoostRegressor


class DaskGPUBoostRanker(_OnCluster, GPUBoostRanker):
    """`GPUBoostRanker` for Dask arrays and frames. Queries come from `qid`, and weights by row."""

    _local_class = GPUBoostRanker

    def _with_queries(self, X: Any, group: Any, qid: Any) -> tuple[Any, dict[str, Any]]:
        if "qid" in getattr(X, "columns", ()):
            X, qid = X.drop(columns="qid"), X["qid"] if qid is None else qid
        if qid is None and group is None:
            raise ValueError('Ranking on a cluster needs qid, or a column named "qid" in X.')
        return X, {"group": group, "qid": qid}

    def score(self, X: Any, y: Any, *, group: Any = None, qid: Any = None) -> float:
        """As for `GPUBoostRanker`. The rows are brought to this process."""
        client = get_client(self.client)
        X, y, group, qid = (dask.compute(item, scheduler=client)[0] for item in (X, y, group, qid))
        local = self._local().set_params(eval_metric=self.eval_metric)
        return float(local.score(X, y, group=group, qid=qid))


class DaskGPUBoostClassifier(_OnCluster, GPUBoostClassifier):
    """`GPUBoostClassifier` for Dask arrays and frames. A class may occur on one worker alone."""

    _local_class = GPUBoostClassifier

    @with_advice
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on labels of any one type. `xgb_model` is continued, and keeps its classes."""
        client, earlier = get_client(self.client), as_booster(xgb_model)
        data: Any = self._training_matrix(
            X, y, feature_weights, weight=sample_weight, base_margin=base_margin
        )
        if earlier is None:
            found = client.gather(client.map(_find_classes, *_labels_and_weights(data)))
            classes = labels.find_classes(
                np.concatenate([c for c in found if len(c)] or found), None
            )
        else:
            classes = labels.stored_classes(earlier._model)
        evals = [
            self._matrix(features, truth, weight=weights, base_margin=margins)
            for features, truth, weights, margins in eval_parts(
                eval_set,
                sample_weight_eval_set=sample_weight_eval_set,
                base_margin_eval_set=base_margin_eval_set,
            )
        ]
        for matrix, name in [(data, "y"), *((matrix, "eval_set") for matrix in evals)]:
            encode = functools.partial(_encode, classes=classes, name=name)
            matrix._fields["label"] = client.map(encode, *_labels_and_weights(matrix))
            matrix._empty["label"] = np.empty(matrix._empty["label"].shape)
        if self.class_weight is not None and len(classes):
            _weigh_classes(client, data, self.class_weight, classes)
        hooks: list[TrainingCallback] = [labels.KeepClasses(classes)]
        self._fit(data, evals, verbose, earlier, classes, hooks)
        self.classes_ = labels.shown_classes(classes, self._booster._model)
        return self

    def predict_proba(self, X: Any, **arguments: Any) -> Any:
        """As for `GPUBoostClassifier`. A Dask collection gives a lazy one."""
        return self._map("predict_proba", X, **arguments)


def _labels_and_weights(matrix: DaskDMatrix) -> tuple[list[Any], list[Any]]:
    return matrix._fields["label"], matrix._optional("weight")


def _weigh_classes(
    client: Client, matrix: DaskDMatrix, class_weight: Any, classes: NDArray[Any]
) -> None:
    """Multiply the weights of a matrix of codes by factors that follow from all its rows."""
    rows = _labels_and_weights(matrix)
    count = functools.partial(class_weights.count_classes, n_classes=len(classes))
    counts = np.sum(client.gather(client.map(count, *rows)), axis=0)
    factors = class_weights.class_factors(class_weight, classes, counts)
    weigh = functools.partial(class_weights.weigh_rows, factors=factors)
    matrix._fields["weight"], matrix._empty["weight"] = client.map(weigh, *rows), np.empty(0)


def _find_classes(y: Any, weights: Any) -> NDArray[Any]:
    return labels.find_classes(labels.read_labels(y), weights)


def _encode(y: Any, weights: Any, classes: NDArray[Any], name: str) -> Any:
    return labels.encode(labels.read_labels(y), classes, weights, name)
