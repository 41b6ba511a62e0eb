"""The estimators that need no tuning."""

from __future__ import annotations

import math
import textwrap
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices, param_values
from gpuboost.auto.fit import AutoFit, Outcome
from gpuboost.auto.intervals import Intervals
from gpuboost.booster import Booster
from gpuboost.data.feature_types import Columns
from gpuboost.model.classes import predicts_log_odds
from gpuboost.params import canonical
from gpuboost.sklearn import labels
from gpuboost.sklearn.classifier import FittedClassifier, classification_task
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.fitted import Fitted
from gpuboost.sklearn.functions import take_functions
from gpuboost.sklearn.regressor import FittedRegressor

_OWN_ARGUMENTS = frozenset(
    {"effort", "offset", "exposure", "class_weight", "categorical_features", "missing", "verbose"}
)


class _Automatic(Fitted):
    """What the automatic classifier and regressor share.

    Parameters
    ----------
    eval_metric : str, function, scorer or a list of them, optional
        The last one chooses the rounds and the weights, and is the reported score. By default it is
        the objective's own.
    verbose : bool, default True
        Whether to show a progress bar and print `summary_`.
    """

    unseen_categories, importance_type = "other", "total_gain"
    effort: str
    offset: str | int | None
    categorical_features: Columns
    verbose: bool

    def _training_arguments(self) -> dict[str, Any]:  # type: ignore[override]
        return {k: v for k, v in self.get_params(deep=False).items() if k not in _OWN_ARGUMENTS}

    def _fit(
        self,
        X: Any,
        y: Any,
        weights: Any,
        classes: NDArray[Any] | None = None,
        **arguments: Any,
    ) -> Self:
        data = self._matrix(X, y, weight=weights, categorical_features=self.categorical_features)
        params = canonical(self._training_arguments()) | {"verbosity": int(bool(self.verbose))}
        param_values.objective("objective", params.get("objective"))
        obj, functions = take_functions(params, classes)
        if obj is not None:
            raise ValueError(
                "The automatic fit compares models by their loss, so a function that gives only "
                "derivatives will not do as objective. Write the loss itself, marked @gb.loss."
            )
        if classes is not None:
            params = classification_task(params, len(classes))
        arguments |= {"functions": functions, "is_regression": classes is None}
        fit = AutoFit(params, data, self.effort, offset=self.offset, **arguments)
        try:
            fit.run()
        finally:  # Ctrl-C leaves the best model so far.
            if fit.outcome is not None:
                self._keep(fit.outcome, classes)
        return self

    def _keep(self, outcome: Outcome, classes: NDArray[Any] | None) -> None:
        if classes is not None:
            labels.store_classes(outcome.booster._model, classes)
        self._keep_trained(outcome.booster)
        predictions = outcome.out_of_fold
        self.oof_predictions_ = predictions[:, 0] if predictions.shape[1] == 1 else predictions
        self.cv_metric_, self.cv_score_ = outcome.metric, outcome.scores[outcome.metric]
        self.constant_score_ = outcome.constant_scores[outcome.metric]
        self.ignored_columns_, self.summary_ = outcome.ignored, outcome.summary
        if self.verbose:
            title = f"{type(self).__name__} on {len(predictions):,} rows:"
            print(title, textwrap.indent(self.summary_, "  "), sep="\n")

    def _adopt(self, booster: Booster) -> None:
        super()._adopt(booster)
        for name in [name for name in vars(self) if name.endswith("_") and name != "classes_"]:
            delattr(self, name)  # It described another model.


@with_parameters
class AutoClassifier(FittedClassifier, _Automatic):
    """A classifier that chooses its own trees and rounds by cross-validation.

    It takes a raw table, with text, dates and missing values, and gives one ordinary Booster.

    Parameters
    ----------
    objective : str or loss, optional
        The name of a loss, or a function marked `@gpuboost.loss`. By default, log loss.
    class_weight : "balanced" or dict, optional
        A factor on the weight of each class's rows, by label, in training and in the scores.

    Attributes
    ----------
    classes_ : array (classes,)
        The labels, sorted.
    cv_score_, constant_score_ : float
        The metric `cv_metric_` on held-out rows, of the model and of the best constant.
    cv_metric_ : str
        The name of the metric that chose the model.
    oof_predictions_ : array (rows, classes)
        Each training row's probabilities from models that did not see it, or NaN.
    ignored_columns_ : list of str
        Those that no tree reads.
    summary_ : str
        The scores, the trees that were chosen, and why columns were ignored.
    """

    _kind = "AutoClassifier"

    def __init__(
        self,
        effort: str = "default",
        *,
        objective: Any = None,
        eval_metric: Any = None,
        class_weight: Any = None,
        offset: str | int | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        categorical_features: Columns = None,
        missing: float | None = math.nan,
        calendar_parts: bool = True,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.effort = effort
        self.objective = objective
        self.eval_metric = eval_metric
        self.class_weight = class_weight
        self.offset = offset
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.categorical_features = categorical_features
        self.missing = missing
        self.calendar_parts = calendar_parts
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    @with_parameters
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None
    ) -> Self:
        """Choose and train a model, and return the estimator. Ctrl-C leaves the best so far.

        Parameters
        ----------
        y : array (rows,) or (rows, labels)
            Strings, booleans or whole numbers. A matrix of 0 and 1 is a multi-label task.
        """
        classes, codes, weights = self._encode(y, sample_weight)
        return self._fit(X, codes, weights, classes, groups=groups, time=time)

    def _keep(self, outcome: Outcome, classes: NDArray[Any] | None) -> None:
        assert classes is not None
        super()._keep(outcome, classes)
        self.classes_ = labels.shown_classes(classes, self._booster._model)
        scores, objective = self.oof_predictions_, self._booster._model.objective
        if predicts_log_odds(objective):
            scores = 0.5 + 0.5 * np.tanh(scores / 2)
        self.oof_predictions_ = self._by_class(scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@with_parameters
class AutoRegressor(FittedRegressor, _Automatic):
    """A regressor that chooses its own trees and rounds by cross-validation, and gives intervals.

    It takes a raw table, with text, dates and missing values, and gives one ordinary Booster.

    Parameters
    ----------
    objective : str or loss, default "reg:squarederror"
        The name of a loss, or a function marked `@gpuboost.loss`.
    exposure : str or int, optional
        A column of X that multiplies the prediction, for count:poisson, reg:gamma and reg:tweedie.
    quantile_alpha : float or list of float, optional
        The level or levels of "reg:quantileerror", between 0 and 1.
    expectile_alpha : float or list of float, optional
        The level or levels of "reg:expectileerror", between 0 and 1.
    huber_slope : float, default 1
        The error at which the Huber losses turn from squared to linear.
    tweedie_variance_power : float, default 1.5
        For "reg:tweedie": from 1, which is like Poisson, to just under 2, which is like gamma.

    Attributes
    ----------
    cv_score_, constant_score_ : float
        The metric `cv_metric_` on held-out rows, of the model and of the best constant.
    cv_metric_ : str
        The name of the metric that chose the model.
    oof_predictions_ : array (rows,) or (rows, outputs)
        Each training row's prediction from models that did not see it, or NaN.
    ignored_columns_ : list of str
        Those that no tree reads.
    summary_ : str
        The scores, the trees that were chosen, and why columns were ignored.
    """

    _kind = "AutoRegressor"

    def __init__(
        self,
        effort: str = "default",
        *,
        objective: Any = None,
        eval_metric: Any = None,
        offset: str | int | None = None,
        exposure: str | int | None = None,
        quantile_alpha: Any = None,
        expectile_alpha: Any = None,
        huber_slope: float | None = None,
        tweedie_variance_power: float | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        categorical_features: Columns = None,
        missing: float | None = math.nan,
        calendar_parts: bool = True,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.effort = effort
        self.objective = objective
        self.eval_metric = eval_metric
        self.offset = offset
        self.exposure = exposure
        self.quantile_alpha = quantile_alpha
        self.expectile_alpha = expectile_alpha
        self.huber_slope = huber_slope
        self.tweedie_variance_power = tweedie_variance_power
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.categorical_features = categorical_features
        self.missing = missing
        self.calendar_parts = calendar_parts
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    @with_parameters
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None
    ) -> Self:
        """Choose and train a model, and return the estimator. Ctrl-C leaves the best so far."""
        self._require_target(y)
        return self._fit(X, y, sample_weight, groups=groups, time=time, exposure=self.exposure)

    @with_parameters
    @notices.once()
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """A range for each row's label, from the errors on held-out rows. It needs one target.

        Parameters
        ----------
        coverage : float, default 0.9
            The share of new labels that should fall within their range, on average over rows.

        Returns
        -------
        array (rows, 2)
            The lower and the upper bounds.
        """
        booster = self.get_booster()
        intervals = Intervals.stored(booster._model)
        spread = Booster._from_model(intervals.spread, booster._params)
        predictions, spreads = self.predict(X), self._predict(spread, X, True, None, None)
        return np.column_stack(intervals.bounds(booster._model, predictions, spreads, coverage))
