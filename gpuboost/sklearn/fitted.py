"""What every estimator does with its Booster: predicting, saving and the fitted attributes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from gpuboost.backends import select_backend
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.booster import Booster
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.inputs.adapters import as_row
from gpuboost.model.importance import feature_importances
from gpuboost.model.linear import Linear
from gpuboost.model.model import Rounds
from gpuboost.params import ALIASES, canonical, parse_params
from gpuboost.sklearn.functions import metric_names

# What a fitted model is, which only another fit can change.
_FIXED_BY_FIT = ("booster", "objective", "num_class")


class Fitted(BaseEstimator):
    """A subclass has these arguments, and its `fit` sets `_booster`."""

    missing: float | None
    unseen_categories: str
    importance_type: str | None
    _training_arguments: Callable[[], dict[str, Any]]  # Those that are parameters of `train`.
    _booster: Booster

    def _matrix(self, X: Any, y: Any = None, **arguments: Any) -> DMatrix:
        arguments.setdefault("missing", self.missing)
        return DMatrix(X, y, unseen_categories=self.unseen_categories, **arguments)

    def _require_target(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )

    def _check_width(self, X: Any) -> None:
        """Refuse an array of the wrong width in scikit-learn's words. Frames go by name."""
        schema = self.get_booster()._model.schema
        shape: Any = getattr(X, "shape", ())
        by_name = hasattr(X, "columns") and schema.feature_names is not None
        if len(shape) == 2 and shape[1] != schema.n_columns and not by_name:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{schema.n_columns} features as input."
            )

    def _predict(
        self,
        booster: Booster,
        X: Any,
        validate_features: bool,
        base_margin: Any,
        iteration_range: Rounds | None,
        **kind: bool,
    ) -> Any:
        self._check_width(X)
        is_set = self.missing is not None and self.missing == self.missing
        if is_set or base_margin is not None or self.unseen_categories != "other":
            missing = self.missing if is_set else booster._model.missing
            X = as_row(X, booster._model.schema)
            X = self._matrix(X, base_margin=base_margin, missing=missing)
        return booster.predict(
            X, validate_features=validate_features, iteration_range=iteration_range, **kind
        )

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """A prediction for each row: a CuPy array for device input, and otherwise a NumPy one."""
        arguments = validate_features, base_margin, iteration_range
        return self._predict(self.get_booster(), X, *arguments, output_margin=output_margin)

    def apply(self, X: Any, iteration_range: Rounds | None = None) -> Any:
        """The leaf that each row reaches in each tree."""
        return self._predict(self.get_booster(), X, True, None, iteration_range, pred_leaf=True)

    def get_booster(self) -> Booster:
        """The fitted model."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or load_model first."
            )
        return self._booster

    def set_params(self, **params: Any) -> Self:
        """Change arguments, also on a fitted model's Booster. Its trees stay as they are."""
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            self._pass_on(self._booster, params)
        return self

    def _pass_on(self, booster: Booster, arguments: dict[str, Any]) -> None:
        """A bad `device` or `n_jobs` is an error at once. Other mistakes are left for `fit`."""
        training = self._training_arguments()
        for spelling, value in arguments.items():
            name = ALIASES.get(spelling, spelling)
            is_drawn = isinstance(value, np.random.RandomState | np.random.Generator)
            if spelling not in training or name in _FIXED_BY_FIT or is_drawn:
                continue
            lenient = () if name in ("device", "nthread") else (ValueError,)
            with contextlib.suppress(*lenient):
                change = canonical({name: metric_names(value) if name == "eval_metric" else value})
                if name != "device":
                    change.pop("device", None)  # As "gpu_hist" or gpu_id would set it.
                kept = {k: v for k, v in canonical(booster._params).items() if k != name}
                booster._params = parse_params(kept | change)

    def save_model(self, fname: str | os.PathLike[str], **arguments: Any) -> None:
        """Write the model as `Booster.save_model` does. Class labels go with it."""
        self.get_booster().save_model(fname, **arguments)

    def load_model(self, fname: Any) -> None:
        """Take the model in a file of gpuboost's or XGBoost's. The arguments stay as they are."""
        booster = Booster(model_file=fname)
        self._pass_on(booster, {k: v for k, v in self.get_params().items() if v is not None})
        self._adopt(booster)

    def _adopt(self, booster: Booster) -> None:
        """Become fitted, with a model that was trained elsewhere."""
        self._booster = booster

    @property
    def n_features_in_(self) -> int:
        return self.get_booster()._model.schema.n_columns

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        names = self.get_booster()._model.schema.feature_names
        if names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of `importance_type`: by default gain, or weight for gblinear."""
        model = self.get_booster()._model
        default = "weight" if isinstance(model.learner, Linear) else "gain"
        return feature_importances(model, self.importance_type or default)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_booster")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags


def on_host(array: Any) -> Any:
    """A NumPy copy of an array in GPU memory. Anything else is returned as it is."""
    if not is_device_array(array):
        return array
    flat, shape, strides = select_backend("cpu").borrow(array)
    return np.lib.stride_tricks.as_strided(flat, shape, [step * flat.itemsize for step in strides])
