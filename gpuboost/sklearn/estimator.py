"""XGBModel, the base of the estimators with XGBoost's arguments: fitting through `train`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices, param_values
from gpuboost.booster import Booster
from gpuboost.callback import TrainingCallback
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.feature_types import FeatureTypes
from gpuboost.data.holdout import hold_out
from gpuboost.data.rows import host_numbers
from gpuboost.model.linear import Linear
from gpuboost.objectives import NAMES
from gpuboost.params import canonical
from gpuboost.sklearn.calls import also_by_position, with_advice
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.fitted import Fitted
from gpuboost.sklearn.functions import take_functions
from gpuboost.sklearn.settings import Settings
from gpuboost.training import train


@with_parameters
class XGBModel(Fitted, Settings):
    """Gradient boosting with any objective, and the base of the estimators that XGBoost has.

    It takes labels and gives predictions as `train` and a `Booster` do. Its subclasses add class
    labels, queries and a `score`. An argument that is None takes the default that is given here.

    Attributes
    ----------
    evals_result_ : dict
        What `evals_result` returns.
    """

    _kind = "XGBModel"
    _stratify = False
    _scores_each_query = False
    _train: Any = staticmethod(train)

    @property  # type: ignore[override]
    def feature_types(self) -> FeatureTypes:
        """The argument. If that is None, the types of a model that was loaded."""
        given = vars(self)["feature_types"]
        return self._booster.feature_types if given is None and self._is_loaded else given

    @feature_types.setter
    def feature_types(self, types: FeatureTypes) -> None:
        self.__dict__["feature_types"] = types

    @property
    def _Booster(self) -> Booster:
        """XGBoost's private name, which many scripts read and set."""
        return self.get_booster()

    @_Booster.setter
    def _Booster(self, booster: Booster) -> None:
        self._adopt(booster)
        self._trained_with = None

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
        """Train a new model, or continue `xgb_model`, and return the estimator."""
        data = self._training_matrix(
            X, y, feature_weights, weight=sample_weight, base_margin=base_margin
        )
        evals = [
            self._matrix(features, labels, weight=weights, base_margin=margins)
            for features, labels, weights, margins in eval_parts(
                eval_set,
                sample_weight_eval_set=sample_weight_eval_set,
                base_margin_eval_set=base_margin_eval_set,
            )
        ]
        return self._fit(data, evals, verbose, as_booster(xgb_model))

    def _task(self, params: dict[str, Any], n_classes: int = 0) -> dict[str, Any]:
        """The user's parameters, with those that follow from the task."""
        return params

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters with which `train` or `cv` learns this estimator's task."""
        params = self._training_arguments()
        if isinstance(params.get("random_state"), np.random.RandomState | np.random.Generator):
            params["random_state"] = param_values.seed("random_state", params["random_state"])
        if params.get("objective") is not None:
            return params
        given = {name: value for name, value in params.items() if value is not None}
        n_classes = getattr(self, "n_classes_", 0) or int(given.get("num_class", 0))
        return params | self._task(given, n_classes)

    def _training_matrix(self, X: Any, y: Any, feature_weights: Any, **arguments: Any) -> DMatrix:
        self._require_target(y)
        weights = self.feature_weights if feature_weights is None else feature_weights
        return self._matrix(
            X,
            y,
            feature_types=vars(self)["feature_types"],
            categorical_features=self.categorical_features,
            feature_weights=weights,
            **arguments,
        )

    def _fit(
        self,
        data: DMatrix,
        evals: Sequence[DMatrix],
        verbose: bool | int | None,
        earlier: Booster | None,
        classes: NDArray[Any] | None = None,
        hooks: Sequence[TrainingCallback] = (),
    ) -> Self:
        """Train on `data`. `hooks` run before the user's callbacks."""
        inherited = {}
        if earlier is not None and earlier._model.objective.name in NAMES:
            inherited = {"objective": earlier._model.objective.name}
        params = inherited | self._params()
        obj, custom_metric = take_functions(params, classes, self._scores_each_query)
        params = self._task(inherited | params, 0 if classes is None else len(classes))
        if not evals and self.validation_fraction is not None:
            data, held = self._split(data, self.validation_fraction, params.get("seed", 0))
            held.unseen_categories = "other"  # The split, not the user, made some unseen.
            evals, verbose = [held], verbose if verbose is not True else False
        log: dict[str, Any] = {}
        booster = self._train(
            params,
            data,
            self.get_num_boosting_rounds(),
            evals=[(part, f"validation_{index}") for index, part in enumerate(evals)],
            obj=obj,
            custom_metric=custom_metric,
            early_stopping_rounds=self._patience(bool(evals)),
            evals_result=log,
            verbose_eval=verbose or False,
            xgb_model=earlier,
            callbacks=[*hooks, *(self.callbacks or ())],
        )
        self._keep_trained(booster)
        self.evals_result_ = log
        return self

    def _patience(self, has_evals: bool) -> int | None:
        if has_evals or not self.early_stopping_rounds:
            return self.early_stopping_rounds
        advice = "set validation_fraction (0.1, say), or pass eval_set to fit"
        if "early_stopping_rounds" not in self._from_file():
            raise ValueError(f"early_stopping_rounds needs rows to watch: {advice}")
        notices.warn(f"The loaded early_stopping_rounds has no rows to watch. To use it, {advice}.")
        return None

    def _split(self, data: DMatrix, fraction: float, seed: int) -> tuple[DMatrix, DMatrix]:
        """(training rows, validation rows)."""
        labels, weights = data.get_label() if self._stratify else None, data._rows.weights()
        kept, held = hold_out(
            "validation_fraction",
            fraction,
            seed,
            data.num_row(),
            classes=labels if labels is not None and labels.ndim == 1 else None,
            queries=data._rows.queries(),
            weights=None if weights is None else host_numbers(weights)[0],
        )
        return data.slice(kept), data.slice(held)

    def _takes(self, name: str) -> bool:
        with contextlib.suppress(ValueError):
            canonical({name: None})
            return True
        return super()._takes(name)

    def _adopt(self, booster: Booster) -> None:
        super()._adopt(booster)
        self.evals_result_ = {}

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Each evaluation set's metrics, round by round.

        Returns
        -------
        dict
            `{"validation_0": {metric: [score of each round]}}`, with an entry for each set.
        """
        self.get_booster()
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """The best round, from 0, after a fit with early stopping."""
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        """The watched metric in the best round."""
        return self.get_booster().best_score

    @property
    def coef_(self) -> NDArray[np.float64]:
        """A linear model's coefficients: (features,), or (outputs, features)."""
        learner = self.get_booster()._model.learner
        if not isinstance(learner, Linear):
            raise AttributeError("coef_ exists only for booster='gblinear'")
        weights = learner.weights.T.copy()
        return weights[0] if len(weights) == 1 else weights

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """Each output's margin before any feature or tree is added."""
        model = self.get_booster()._model
        return model.base_margin + (model.learner.bias if isinstance(model.learner, Linear) else 0)


def as_booster(xgb_model: Any) -> Booster | None:
    """The model that a fit continues: an estimator's, a Booster, or the one in a file."""
    if isinstance(xgb_model, Fitted):
        return xgb_model.get_booster()
    if xgb_model is None or isinstance(xgb_model, Booster):
        return xgb_model
    return Booster(model_file=xgb_model)


def eval_parts(eval_set: Any, **lists: Any) -> list[tuple[Any, ...]]:
    """(X, y, an entry of each list) for each evaluation set."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("eval_set must be a list of pairs, such as [(X_valid, y_valid)]")
    for name, entries in lists.items():
        if entries is not None and len(entries) != len(pairs):
            raise ValueError(f"{name} has {len(entries)} entries, but eval_set has {len(pairs)}")
    return [
        (*pair, *(None if entries is None else entries[index] for entries in lists.values()))
        for index, pair in enumerate(pairs)
    ]
