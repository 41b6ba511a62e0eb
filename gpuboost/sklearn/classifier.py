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
from gpuboost.model.model import Rounds
from gpuboost.objectives import Objective, from_config
from gpuboost.sklearn import labels
from gpuboost.sklearn.estimator import Estimator, as_booster, eval_parts
from gpuboost.sklearn.fit_arguments import with_advice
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
        return int(self.classes_.shape[-1])

    def predict_proba(
        self,
        X: Any,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """Probabilities with a column for each of `classes_`, or for each label of several."""
        booster = _with_probabilities(self.get_booster())
        scores = self._predict(booster, X, validate_features, base_margin, iteration_range)
        return self._by_class(scores)

    def _by_class(self, scores: Any) -> Any:
        if scores.ndim == 2 and self.n_classes_ == 1:
            scores = scores[:, 0]
        return scores if scores.ndim == 2 else labels.class_probabilities(scores, self.n_classes_)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """Each row's likeliest class, as it was written in `y`."""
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, by scikit-learn, for which device arrays are copied to the host."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return float(accuracy_score(y, predicted, sample_weight=weights))


class Classifier(FittedClassifier, Estimator):
    """A classifier with XGBoost's arguments."""

    _stratify = True
    _own_arguments = (*OWN_ARGUMENTS, "class_weight")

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


class GPUBoostClassifier(Classifier):
    """Gradient-boosted classification, with `XGBClassifier`'s arguments.

    Labels may be strings, booleans or any whole numbers; a matrix of 0 and 1 is a multi-label task.
    An argument left at None takes the default of `train`, and `n_estimators` is then 100. Any other
    training parameter may be passed by name. `validation_fraction` holds out that share of each
    class for `early_stopping_rounds` when `fit` gets no `eval_set`. `class_weight`, "balanced" or a
    dict by label, multiplies the weights of the training rows.
    """

    def __init__(self, *, class_weight: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_weight = class_weight

    def _task(self, params: dict[str, Any], n_classes: int = 0) -> dict[str, Any]:
        if params.get("booster") == "adaboost":
            return _with_classes(params, n_classes)
        return classification_task(params, n_classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class AdaBoostClassifier(Classifier):
    """Discrete AdaBoost on trees of `max_depth`, and SAMME for more than two classes.

    It also takes the other arguments of `GPUBoostClassifier`, by name.
    """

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


def predicts_log_odds(objective: Objective) -> bool:
    """Whether a classifier's objective predicts its margin, and not a probability."""
    return objective.kind.link == "identity" and not objective.name.startswith("reg:")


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
