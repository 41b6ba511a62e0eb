"""What the estimators share: fitting through `train`, predicting, and the fitted attributes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from gpuboost.backends import select_backend
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.booster import Booster
from gpuboost.callback import TrainingCallback
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.holdout import hold_out
from gpuboost.data.inputs.adapters import as_row
from gpuboost.data.rows import host_numbers
from gpuboost.model.importance import feature_importances
from gpuboost.model.linear import Linear
from gpuboost.model.model import Rounds
from gpuboost.objectives import NAMES
from gpuboost.params import ALIASES, canonical, parse_params
from gpuboost.sklearn.functions import metric_names, take_functions
from gpuboost.sklearn.settings import Settings
from gpuboost.training import train

# What a fitted model is, which only another fit can change.
_FIXED_BY_FIT = ("booster", "objective", "num_class")


class Estimator(Settings):
    """A fitted estimator is its arguments, a `Booster` and the evaluation log."""

    _stratify = False
    _scores_each_query = False
    _booster: Booster
    _train: Any = staticmethod(train)

    def _task(self, params: dict[str, Any], n_classes: int = 0) -> dict[str, Any]:
        """The user's parameters, with those that follow from the task."""
        return params

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters with which `train` or `cv` learns this estimator's task."""
        params = self._training_arguments()
        if self.objective is not None:
            return params
        given = {name: value for name, value in params.items() if value is not None}
        n_classes = getattr(self, "n_classes_", 0) or int(given.get("num_class", 0))
        return params | self._task(given, n_classes)

    def _matrix(self, X: Any, y: Any = None, **arguments: Any) -> DMatrix:
        arguments.setdefault("missing", self.missing)
        return DMatrix(X, y, unseen_categories=self.unseen_categories, **arguments)

    def _training_matrix(self, X: Any, y: Any, feature_weights: Any, **arguments: Any) -> DMatrix:
        self._require_target(y)
        weights = self.feature_weights if feature_weights is None else feature_weights
        return self._matrix(
            X,
            y,
            feature_types=self.feature_types,
            categorical_features=self.categorical_features,
            feature_weights=weights,
            **arguments,
        )

    def _require_target(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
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
        if self.early_stopping_rounds and not evals:
            raise ValueError(
                "early_stopping_rounds needs rows to watch: set validation_fraction (0.1, say), "
                "or pass eval_set to fit"
            )
        log: dict[str, Any] = {}
        self._booster = self._train(
            params,
            data,
            self.get_num_boosting_rounds(),
            evals=[(part, f"validation_{index}") for index, part in enumerate(evals)],
            obj=obj,
            custom_metric=custom_metric,
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=log,
            verbose_eval=verbose or False,
            xgb_model=earlier,
            callbacks=[*hooks, *(self.callbacks or ())],
        )
        self.evals_result_ = log
        return self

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
        self._booster, self.evals_result_ = booster, {}

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Each evaluation set's metrics, round by round."""
        self.get_booster()
        return self.evals_result_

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
    def best_iteration(self) -> int:
        """The best round, from 0, after a fit with early stopping."""
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        """The watched metric in the best round."""
        return self.get_booster().best_score

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of `importance_type`: by default gain, or weight for gblinear."""
        model = self.get_booster()._model
        default = "weight" if isinstance(model.learner, Linear) else "gain"
        return feature_importances(model, self.importance_type or default)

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


def as_booster(xgb_model: Any) -> Booster | None:
    """The model that a fit continues: an estimator's, a Booster, or the one in a file."""
    if isinstance(xgb_model, Estimator):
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
