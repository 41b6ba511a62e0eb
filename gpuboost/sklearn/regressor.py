"""The regressor."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import expectile
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils import check_array, check_consistent_length

from gpuboost.sklearn.calls import also_by_position
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.estimator import XGBModel
from gpuboost.sklearn.fitted import Fitted, on_host


class FittedRegressor(RegressorMixin, Fitted):
    """Predicts one target or several."""

    @with_parameters
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for several quantiles or expectiles the mean of each level's D².

        D² is R² with the level's own loss for squared error: 1 - loss / the best constant's loss.
        Both are 1 for a perfect model and 0 for the best constant, and can be negative.
        They are computed on the host.
        """
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        objective = self.get_booster()._model.objective
        if len(objective.levels) < 2 or np.shape(y)[1:] not in ((), (1,)):
            return float(r2_score(y, predicted, sample_weight=weights))
        y, weights = np.asarray(y).ravel(), None if weights is None else np.asarray(weights)
        d2 = d2_pinball_score if objective.name == "reg:quantileerror" else _d2_expectile_score
        columns = zip(np.asarray(predicted).T, objective.levels, strict=True)
        return float(np.mean([d2(y, p, sample_weight=weights, alpha=a) for p, a in columns]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@with_parameters
class GPUBoostRegressor(FittedRegressor, XGBModel):
    """Gradient-boosted regression, with XGBoost's arguments. `XGBRegressor` is this class.

    `y` is a vector, or has a column for each target. An argument that is None takes the default
    that is given here.
    """

    _kind = "GPUBoostRegressor"

    @also_by_position
    def __init__(self, *, objective: Any = None, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)


def _d2_expectile_score(
    y: NDArray[Any], predicted: NDArray[Any], sample_weight: Any, alpha: float
) -> float:
    """Labels that are all alike score 1 or 0, as in scikit-learn's R²."""
    check_consistent_length(y, predicted, sample_weight)
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    ours, constants = (
        np.average(np.where(y > guess, alpha, 1 - alpha) * (y - guess) ** 2, weights=sample_weight)
        for guess in (predicted, expectile(y, alpha, weights=sample_weight))
    )
    return float(1 - ours / constants if constants else ours == 0)
