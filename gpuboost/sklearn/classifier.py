"""The classifiers: gradient boosting and AdaBoost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from gpuboost.booster import Booster
from gpuboost.data import class_weights
from gpuboost.model.classes import predicts_log_odds
from gpuboost.model.model import Rounds
from gpuboost.objectives import from_config
from gpuboost.sklearn import labels
from gpuboost.sklearn.calls import also_by_position, with_advice
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.estimator import XGBModel, as_booster, eval_parts
from gpuboost.sklearn.fitted import Fitted, on_host
from gpuboost.sklearn.settings import OWN_ARGUMENTS


class FittedClassifier(ClassifierMixin, Fitted):
    """Trains on the codes of the sorted labels, and answers in the labels."""

    classes_: NDArray[Any]

    def _encode(
        self, y: Any, sample_weight: Any, earlier: Booster | None = None
    ) -> tuple[NDArray[Any], Any, Any]:
        """The classes, each row's code, and its weight with `class_weight` in it."""
        self._require_target(y)
        y = labels.read_labels(y)
        if earlier is None:
            classes = labels.find_classes(y, sample_weight)
        else:
            classes = labels.stored_classes(earlier._model)
        codes = labels.encode(y, classes, sample_weight, "y")
        class_weight = self.get_params().get("class_weight")
        if class_weight is not None and len(classes):
            counts = class_weights.count_classes(codes, sample_weight, len(classes))
            factors = class_weights.class_factors(class_weight, classes, counts)
            sample_weight = class_weights.weigh_rows(codes, sample_weight, factors)
        return classes, codes, sample_weight

    def _adopt(self, booster: Booster) -> None:
        name = booster._model.objective.name
        if name.startswith(("reg:", "rank:", "count:", "survival:")) and name != "reg:logistic":
            raise ValueError(
                f"the model's objective is {name!r}, which does not classify; "
                "open it with GPUBoostRegressor, GPUBoostRanker or Booster"
            )
        self.classes_ = labels.shown_classes(labels.stored_classes(booster._model), booster._model)
        super()._adopt(booster)

    @property
    def n_classes_(self) -> int:
        """The number of classes, which is 2 for a multi-label task."""
        return int(self.classes_.shape[-1])

    @with_parameters
    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """Each class's probability in each row.

        Parameters
        ----------
        X : table, array or records
            Rows as in `fit`, a dict by column name, a list of such dicts, or a pandas Series.

        Returns
        -------
        array (rows, classes)
            The columns follow `classes_`. A multi-label task has one for each label.
        """
        booster = _with_probabilities(self.get_booster())
        scores = self._predict(booster, X, validate_features, base_margin, iteration_range)
        return self._by_class(scores)

    def _by_class(self, scores: Any) -> Any:
        if scores.ndim == 2 and self.n_classes_ == 1:
            scores = scores[:, 0]
        return scores if scores.ndim == 2 else labels.class_probabilities(scores, self.n_classes_)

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
        """Each row's likeliest class, as it was written in `y`.

        Parameters
        ----------
        X : table, array or records
            Rows as in `fit`, a dict by column name, a list of such dicts, or a pandas Series.

        Returns
        -------
        array (rows,)
            A multi-label task has a column of 0 and 1 for each label.
        """
        arguments: dict[str, Any] = {
            "validate_features": validate_features,
            "base_margin": base_margin,
            "iteration_range": iteration_range,
        }
        if output_margin:
            return super().predict(X, output_margin=True, **arguments)
        probabilities, model = self.predict_proba(X, **arguments), self._booster._model
        if labels.has_several_labels(model):
            return (probabilities > 0.5).astype(np.int64)
        return labels.decode(probabilities, self.classes_)

    @with_parameters
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose class is predicted right. It is computed on the host."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return float(accuracy_score(y, predicted, sample_weight=weights))

    @with_parameters
    def refit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        decay_rate: float = 0.0,
    ) -> Self:
        """A new classifier with the same splits and classes, whose leaves fit these rows.

        Parameters
        ----------
        y : array (rows,) or (rows, labels)
            Labels from `classes_`. Not all need occur.
        sample_weight : array (rows,), optional
            Each row's weight, which `class_weight` multiplies.
        """
        y, sample_weight = self._fetched(y), self._fetched(sample_weight)
        _, codes, weights = self._encode(y, sample_weight, self.get_booster())
        return self._refit(X, codes, decay_rate, weight=weights, base_margin=base_margin)

    def _explained(self, scale: str) -> Booster:
        booster = super()._explained(scale)
        return _with_probabilities(booster) if scale == "probability" else booster


class Classifier(FittedClassifier, XGBModel):
    """A classifier with XGBoost's arguments.

    Parameters
    ----------
    objective : str, loss or function, optional
        By default "binary:logistic", or "multi:softprob" for more than two classes. It may be a
        function marked `@gpuboost.loss`, or `(y_true, margins) -> (gradients, hessians)`.
    validation_fraction : float, optional
        The share of each class to hold out as an evaluation set, when `fit` gets no `eval_set`.
    """

    _stratify = True
    _own_arguments = (*OWN_ARGUMENTS, "class_weight")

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
        y : array (rows,) or (rows, labels)
            Strings, booleans or whole numbers. A matrix of 0 and 1 is a multi-label task.
        """
        earlier = as_booster(xgb_model)
        classes, codes, sample_weight = self._encode(y, sample_weight, earlier)
        data = self._training_matrix(
            X, codes, feature_weights, weight=sample_weight, base_margin=base_margin
        )
        evals = []
        for features, truth, weights, margins in eval_parts(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        ):
            codes = labels.encode(labels.read_labels(truth), classes, weights, "eval_set")
            evals.append(self._matrix(features, codes, weight=weights, base_margin=margins))
        self._fit(data, evals, verbose, earlier, classes, [labels.KeepClasses(classes)])
        self.classes_ = labels.shown_classes(classes, self._booster._model)
        return self


@with_parameters
class GPUBoostClassifier(Classifier):
    """Gradient-boosted classification, with XGBoost's arguments. `XGBClassifier` is this class.

    Labels may be strings, booleans or any whole numbers; a matrix of 0 and 1 is a multi-label task.
    X may be a raw table, with strings, dates and missing values. An argument that is None takes the
    default that is given here.

    Attributes
    ----------
    classes_ : array (classes,)
        The labels, sorted. A multi-label task has a row `[0, 1]` for each label.
    evals_result_ : dict
        What `evals_result` returns.

    Examples
    --------
    >>> model = GPUBoostClassifier(n_estimators=10, min_child_weight=0)
    >>> model.fit([[1], [2], [3], [4]], ["no", "no", "yes", "yes"]).predict([[4]]).tolist()
    ['yes']
    """

    _kind = "GPUBoostClassifier"

    @also_by_position
    def __init__(self, *, objective: Any = None, class_weight: Any = None, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)
        self.class_weight = class_weight

    def _task(self, params: dict[str, Any], n_classes: int = 0) -> dict[str, Any]:
        if params.get("booster") == "adaboost":
            return _with_classes(params, n_classes)
        return classification_task(params, n_classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@with_parameters
class AdaBoostClassifier(Classifier):
    """Discrete AdaBoost on trees of `max_depth`, and SAMME for more than two classes.

    It has the arguments of `GPUBoostClassifier`, but refuses those that need Newton steps:
    penalties, `max_delta_step`, monotone constraints and gradient-based sampling.

    Parameters
    ----------
    n_estimators : int, default 50
        The most trees. Boosting ends early at a tree that is perfect, or no better than chance.
    learning_rate : float, default 1
        The factor on each tree's vote.
    max_depth : int, default 1
        The most splits between a tree's root and a leaf. 0 is no limit.
    booster : None
        It is always "adaboost".
    objective : str, optional
        By default "binary:exponential", or "multi:softprob" for more than two classes.
    min_child_weight : float, default 0
        The least weight in a child, where all the rows weigh 1.
    **kwargs
        `class_weight`, or any other parameter of `gpuboost.train`.

    Attributes
    ----------
    classes_ : array (classes,)
        The labels, sorted.
    """

    _kind = "AdaBoostClassifier"
    _default_rounds = 50

    def __init__(
        self,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        max_depth: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            n_estimators=n_estimators, learning_rate=learning_rate, max_depth=max_depth, **kwargs
        )

    def _params(self) -> dict[str, Any]:
        if "estimator" in self._kwargs:
            raise ValueError(
                "AdaBoostClassifier boosts its own trees: set max_depth, not estimator."
            )
        return super()._params()

    def _task(self, params: dict[str, Any], n_classes: int = 0) -> dict[str, Any]:
        if params.get("booster", "adaboost") != "adaboost":
            raise ValueError(f"For booster={params['booster']!r}, use GPUBoostClassifier.")
        return _with_classes(params | {"booster": "adaboost"}, n_classes)

    @with_parameters
    def decision_function(self, X: Any) -> Any:
        """The summed votes: for the second class against the first, or for each of more classes."""
        return self.predict(X, output_margin=True)

    @property
    def estimator_errors_(self) -> NDArray[np.float64]:
        """Each tree's weighted error."""
        return np.array(self.get_booster()._model.history.get("error", []))

    @property
    def estimator_weights_(self) -> NDArray[np.float64]:
        """Each tree's vote, on scikit-learn's scale."""
        return np.array(self.get_booster()._model.history.get("vote", []))


def classification_task(params: dict[str, Any], n_classes: int) -> dict[str, Any]:
    """The parameters, with the objective and `num_class` that so many classes need."""
    objective = params.get("objective", "binary:logistic")
    if objective == "binary:logistic" and n_classes > 2:  # XGBoost's classifier switches too.
        objective = "multi:softprob"
    return _with_classes(params | {"objective": objective}, n_classes)


def _with_classes(params: dict[str, Any], n_classes: int) -> dict[str, Any]:
    """`num_class` follows from the labels, whatever was given."""
    objective = params.get("objective", "multi:softprob" if n_classes > 2 else "")
    if isinstance(objective, str) and objective.startswith("multi:"):
        return params | {"num_class": max(n_classes, 2)}
    if n_classes > 2:
        raise ValueError(
            f"objective={objective!r} tells two classes apart, but y has {n_classes}. "
            "Leave it out, or use 'multi:softprob'."
        )
    return {name: value for name, value in params.items() if name != "num_class"}


def _with_probabilities(booster: Booster) -> Booster:
    """The booster, or a view of it that predicts probabilities where it would not."""
    model = booster._model
    if model.objective.name == "multi:softmax":
        name = "multi:softprob"
    elif predicts_log_odds(model.objective):
        name = "binary:logistic"
    else:
        return booster
    objective = from_config({"name": name, "n_outputs": model.n_outputs})
    return Booster._from_model(replace(model, objective=objective), booster._params)
