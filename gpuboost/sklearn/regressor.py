"""The regressor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from gpuboost.sklearn.estimator import Estimator, as_booster, eval_parts
from gpuboost.sklearn.fit_arguments import with_advice
from gpuboost.sklearn.fitted import Fitted, on_host


class FittedRegressor(RegressorMixin, Fitted):
    """Predicts one target or several."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², by scikit-learn, for which device arrays are copied to the host."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return float(r2_score(y, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class GPUBoostRegressor(FittedRegressor, Estimator):
    """Gradient-boosted regression, with `XGBRegressor`'s arguments.

    An argument left at None takes the default of `train`, and `n_estimators` is then 100. Any other
    training parameter may be passed by name. `validation_fraction` holds out that share of the rows
    for `early_stopping_rounds` when `fit` gets no `eval_set`.
    """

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
        """Train on `y`, a vector or a column for each target. `xgb_model` is continued."""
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
