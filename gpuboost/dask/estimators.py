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
from gpuboost.model.model import Rounds
from gpuboost.sklearn import (
    GPUBoostClassifier,
    GPUBoostRanker,
    GPUBoostRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
    labels,
)
from gpuboost.sklearn.calls import also_by_position, with_advice
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.estimator import XGBModel, as_booster, eval_parts
from gpuboost.sklearn.settings import OWN_ARGUMENTS


class _OnCluster(XGBModel):
    """Comes before an ordinary estimator among a class's bases, and fits it on a cluster.

    Parameters
    ----------
    validation_fraction : None
        Rows cannot be held out over workers. Pass `eval_set` to `fit`.
    n_jobs : int, optional
        The threads on each worker, by default as many as Dask gave it.
    """

    client: Client | None = None
    _local_class: ClassVar[type[XGBModel]]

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

    def _refit(self, X: Any, y: Any, decay_rate: float, **fields: Any) -> Self:
        refitted = super()._refit(X, y, decay_rate, **fields)
        refitted.client = self.client
        return refitted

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

    @with_parameters
    @also_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """A prediction for each row, or a classifier's label. A Dask collection gives a lazy one.

        Parameters
        ----------
        X : Dask array or DataFrame
            The rows. Anything that the ordinary estimator takes is predicted in this process.
        """
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict", X, base_margin, output_margin=output_margin, **options)

    @with_parameters
    def apply(self, X: Any, iteration_range: Rounds | None = None) -> Any:
        """The leaf that each row reaches in each tree. A Dask collection gives a lazy one."""
        return self._map("apply", X, iteration_range=iteration_range)

    def _fetched(self, rows: Any) -> Any:
        if not dask.is_dask_collection(rows):
            return rows
        return dask.compute(rows, scheduler=get_client(self.client))[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "client"}


def _call(local: Any, X: Any, base_margin: Any, method: str, arguments: dict[str, Any]) -> Any:
    margins = {} if base_margin is None else {"base_margin": base_margin}
    return getattr(local, method)(X, **margins, **arguments)


@with_parameters
class DaskGPUBoostRegressor(_OnCluster, GPUBoostRegressor):
    """`GPUBoostRegressor` for Dask arrays and frames. `DaskXGBRegressor` is this class.

    In `fit`, whatever has a value for each row is a Dask collection.
    `score`, `explain` and `refit` bring their rows to this process.

    Attributes
    ----------
    client : Client or None
        The cluster to use. It is the current one unless you set this, and is not pickled.
    """

    _local_class = GPUBoostRegressor


@with_parameters
class DaskGPUBoostRanker(_OnCluster, GPUBoostRanker):
    """`GPUBoostRanker` for Dask arrays and frames. `DaskXGBRanker` is this class.

    Queries come from `qid` or a column of that name, and weights are given by row.
    In `fit`, whatever has a value for each row is a Dask collection.
    `score`, `explain` and `refit` bring their rows to this process.

    Attributes
    ----------
    client : Client or None
        The cluster to use. It is the current one unless you set this, and is not pickled.
    """

    _local_class = GPUBoostRanker
    _own_arguments = (*OWN_ARGUMENTS, "allow_group_split")  # XGBoost's. No query is ever split.

    def _with_queries(self, X: Any, group: Any, qid: Any) -> tuple[Any, dict[str, Any]]:
        if "qid" in getattr(X, "columns", ()):
            X, qid = X.drop(columns="qid"), X["qid"] if qid is None else qid
        if qid is None and group is None:
            raise ValueError('Ranking on a cluster needs qid, or a column named "qid" in X.')
        return X, {"group": group, "qid": qid}

    @with_parameters
    def score(self, X: Any, y: Any, *, group: Any = None, qid: Any = None) -> float:
        """The last `eval_metric`, or the objective's own. The rows are brought to this process."""
        X, y, group, qid = map(self._fetched, (X, y, group, qid))
        local = self._local().set_params(eval_metric=self.eval_metric)
        return float(local.score(X, y, group=group, qid=qid))


@with_parameters
class DaskGPUBoostClassifier(_OnCluster, GPUBoostClassifier):
    """`GPUBoostClassifier` for Dask arrays and frames. `DaskXGBClassifier` is this class.

    A class may occur on one worker alone.
    In `fit`, whatever has a value for each row is a Dask collection.
    `score`, `explain` and `refit` bring their rows to this process.

    Attributes
    ----------
    client : Client or None
        The cluster to use. It is the current one unless you set this, and is not pickled.
    """

    _local_class = GPUBoostClassifier

    @with_parameters
    @also_by_position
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
        """Train a new model, or continue `xgb_model` with its classes, and return the estimator.

        Parameters
        ----------
        X : Dask array or DataFrame
            The features. Whatever else has a value for each row is a Dask collection too.
        y : Dask collection
            Strings, booleans or whole numbers. A matrix of 0 and 1 is a multi-label task.
        """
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

    @with_parameters
    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """Each class's probability in each row. A Dask collection gives a lazy one."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict_proba", X, base_margin, **options)


@with_parameters
class DaskXGBRFClassifier(DaskGPUBoostClassifier, XGBRFClassifier):
    """`XGBRFClassifier`, a random forest, for Dask arrays and frames.

    Attributes
    ----------
    client : Client or None
        The cluster to use. It is the current one unless you set this, and is not pickled.
    """


@with_parameters
class DaskXGBRFRegressor(DaskGPUBoostRegressor, XGBRFRegressor):
    """`XGBRFRegressor`, a random forest, for Dask arrays and frames.

    Attributes
    ----------
    client : Client or None
        The cluster to use. It is the current one unless you set this, and is not pickled.
    """


DaskXGBClassifier = DaskGPUBoostClassifier
DaskXGBRanker = DaskGPUBoostRanker
DaskXGBRegressor = DaskGPUBoostRegressor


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
