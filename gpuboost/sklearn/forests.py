"""XGBoost's random forests: one round of many trees, each on its own sample."""

from __future__ import annotations

from typing import Any, Self

from gpuboost.sklearn.calls import also_by_position
from gpuboost.sklearn.classifier import GPUBoostClassifier
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.estimator import XGBModel
from gpuboost.sklearn.regressor import GPUBoostRegressor


class RandomForest(XGBModel):
    """Comes before a boosting estimator among a class's bases, and makes a forest of it.

    Parameters
    ----------
    n_estimators : int, default 100
        The number of trees for each output.
    learning_rate : float, default 1
        The factor on the mean of the trees.
    subsample : float, default 0.8
        The chance that a tree sees a row.
    colsample_bynode : float, default 0.8
        The share of the level's features that each node draws.
    reg_lambda : float, default 1e-5
        The L2 penalty on leaf values.
    num_parallel_tree : int, optional
        Changes nothing: `n_estimators` takes its place.
    early_stopping_rounds : None
        Anything else is refused by `fit`, since a forest has one round.
    callbacks : None
        Anything else is refused by `fit`, since a forest has one round.
    """

    def get_num_boosting_rounds(self) -> int:
        """1, since all the trees grow in one round."""
        return 1

    def _training_arguments(self) -> dict[str, Any]:
        arguments = super()._training_arguments()
        for name, alias in (("learning_rate", "eta"), ("reg_lambda", "lambda")):
            if arguments.get(alias) is not None and self._is_at_default(name):
                arguments[name] = None  # A default does not contradict what the user set.
        return arguments | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def _fit(self, *arguments: Any, **named: Any) -> Self:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "A random forest grows in one round, so early_stopping_rounds and callbacks do not "
                "apply. Leave them out, or boost forests with num_parallel_tree in "
                "GPUBoostClassifier or GPUBoostRegressor."
            )
        return super()._fit(*arguments, **named)


@with_parameters
class XGBRFClassifier(RandomForest, GPUBoostClassifier):
    """A random forest for classification, with XGBoost's defaults.

    Each tree takes one Newton step from the best constant, on rows drawn without replacement, and
    the steps are averaged. The trees have depth 6 unless `max_depth` says otherwise.
    """

    _kind = "XGBRFClassifier"

    @also_by_position
    def __init__(
        self,
        *,
        learning_rate: float | None = 1.0,
        subsample: float | None = 0.8,
        colsample_bynode: float | None = 0.8,
        reg_lambda: float | None = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )


@with_parameters
class XGBRFRegressor(RandomForest, GPUBoostRegressor):
    """A random forest for regression, with XGBoost's defaults.

    Each tree takes one Newton step from the best constant, on rows drawn without replacement, and
    the steps are averaged. The trees have depth 6 unless `max_depth` says otherwise.
    """

    _kind = "XGBRFRegressor"

    @also_by_position
    def __init__(
        self,
        *,
        learning_rate: float | None = 1.0,
        subsample: float | None = 0.8,
        colsample_bynode: float | None = 0.8,
        reg_lambda: float | None = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )
