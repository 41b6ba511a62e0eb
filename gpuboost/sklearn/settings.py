"""The estimators' arguments, and how they become training parameters."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator

from gpuboost import param_values
from gpuboost.data.feature_types import Columns, FeatureTypes
from gpuboost.other_libraries import ESTIMATOR_ARGUMENTS, PARAMETERS
from gpuboost.params import canonical
from gpuboost.sklearn.calls import also_by_position

# Arguments that the estimator uses itself. Every other one is a training parameter.
OWN_ARGUMENTS = (
    "callbacks",
    "categorical_features",
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "feature_weights",
    "importance_type",
    "missing",
    "n_estimators",
    "unseen_categories",
    "validation_fraction",
)


class Settings(BaseEstimator):
    """Keeps its arguments unchanged, as scikit-learn requires. `fit` checks them."""

    _default_rounds = 100
    _own_arguments: tuple[str, ...] = OWN_ARGUMENTS
    categorical_features: Columns = None  # Pickles of version 0.1.0 lack it.

    @also_by_position
    def __init__(
        self,
        *,  # In XGBoost's order, and then those that it lacks.
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: Any = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: Any = None,
        missing: float | None = math.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: FeatureTypes = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[Any] | None = None,
        validation_fraction: float | None = None,
        categorical_features: Columns = None,
        unseen_categories: str = "other",
        **kwargs: Any,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.grow_policy = grow_policy
        self.objective = objective
        self.booster = booster
        self.tree_method = tree_method
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.max_delta_step = max_delta_step
        self.subsample = subsample
        self.sampling_method = sampling_method
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.scale_pos_weight = scale_pos_weight
        self.base_score = base_score
        self.num_parallel_tree = num_parallel_tree
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.max_cat_to_onehot = max_cat_to_onehot
        self.max_cat_threshold = max_cat_threshold
        self.multi_strategy = multi_strategy
        self.missing = missing
        self.enable_categorical = enable_categorical
        self.feature_types = feature_types
        self.categorical_features = categorical_features
        self.feature_weights = feature_weights
        self.unseen_categories = unseen_categories
        self.importance_type = importance_type
        self.eval_metric = eval_metric
        self.early_stopping_rounds = early_stopping_rounds
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.verbosity = verbosity
        self.validate_parameters = validate_parameters
        self._kwargs = kwargs

    def __init_subclass__(cls, **options: Any) -> None:
        """A constructor that passes `**kwargs` on shows the arguments it inherits.

        scikit-learn learns an estimator's arguments and their defaults from that signature.
        """
        super().__init_subclass__(**options)
        if "__init__" not in vars(cls):
            return
        signature = inspect.signature(cls.__init__)
        *own, last = signature.parameters.values()
        if last.kind is last.VAR_KEYWORD:
            parent = inspect.signature(super(cls, cls).__init__)  # type: ignore[arg-type]
            inherited = [
                parameter
                for name, parameter in parent.parameters.items()
                if parameter.kind is last.KEYWORD_ONLY and name not in signature.parameters
            ]
            vars(cls)["__init__"].__signature__ = signature.replace(
                parameters=[*own, *inherited, last]
            )

    @property
    def kwargs(self) -> dict[str, Any]:
        """The parameters that were given by name and are not among the constructor's arguments."""
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Any]) -> None:
        named = self._get_param_names()
        self._kwargs = {name: value for name, value in kwargs.items() if name not in named}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._get_param_names()} | self._kwargs

    def set_params(self, **params: Any) -> Self:
        named = self._get_param_names()
        self._kwargs = self._kwargs | {k: v for k, v in params.items() if k not in named}
        for name in set(params).intersection(named):
            setattr(self, name, params[name])
        return self

    def _training_arguments(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params().items() if k not in self._own_arguments}

    def get_num_boosting_rounds(self) -> int:
        """The most rounds that `fit` runs."""
        if self.n_estimators is None:
            return self._default_rounds
        return int(param_values.integer(0)("n_estimators", self.n_estimators))

    def _params(self) -> dict[str, Any]:
        """The parameters that are set, under one name each, with the seed drawn."""
        for name, value in self._kwargs.items():
            if name in ESTIMATOR_ARGUMENTS and value is not None:
                raise ValueError(f"Unknown parameter {name!r}. {ESTIMATOR_ARGUMENTS[name]}")
            is_foreign = name in PARAMETERS or name in self._own_arguments or value is None
            if not is_foreign and (hint := param_values.suggest(name, self._own_arguments, 0.9)):
                raise ValueError(f"Unknown parameter {name!r}.{hint}")
        params = canonical(self._training_arguments())
        # Checked now, or the labels would be blamed for another library's name of an objective.
        param_values.objective("objective", params.get("objective"))
        if "seed" in params:
            params["seed"] = param_values.seed("random_state", params["seed"])
        return params

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An argument that is newer than the pickle takes its default."""
        defaults = {
            name: parameter.default
            for name, parameter in inspect.signature(type(self).__init__).parameters.items()
            if parameter.default is not parameter.empty
        }
        super().__setstate__(defaults | state)
