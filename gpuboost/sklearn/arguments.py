"""How an estimator's arguments and its Booster follow each other, in a fit, a change or a load."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from gpuboost.booster import Booster
from gpuboost.objectives import NAMES
from gpuboost.params import ALIASES, ESTIMATOR_ATTRIBUTE, canonical, parse_params
from gpuboost.sklearn import saved_arguments
from gpuboost.sklearn.functions import metric_names

# What a fitted model is, which only another fit can change.
_FIXED_BY_FIT = ("booster", "objective", "num_class")
# As attributes these show the model's value, as XGBoost's do. `vars` holds the argument itself,
# since scikit-learn forbids a fit to change it.
_SHOWN_FROM_MODEL = ("objective", "feature_types")


class Arguments(BaseEstimator):
    """An estimator that is fitted once it has a Booster."""

    _kind: ClassVar[str]  # The class to which its saved arguments make sense.
    _training_arguments: Callable[[], dict[str, Any]]  # Those that are parameters of `train`.
    _booster: Booster
    # Pickles of earlier versions lack these.
    _trained_with: str | None = None  # The arguments of the fit, as a file keeps them.
    _loaded_arguments: Mapping[str, Any] = {}
    _is_loaded = False
    _has_new_objective = False  # It waits for the next fit.

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_booster")

    def get_booster(self) -> Booster:
        """The fitted model, as a `Booster`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or load_model first."
            )
        return self._booster

    @property
    def objective(self) -> Any:
        """The argument. After a fit or a load, the name of the model's own objective."""
        given = vars(self)["objective"]
        if not self.__sklearn_is_fitted__() or self._has_new_objective or callable(given):
            return given
        name = self._booster._model.objective.name
        return name if name in NAMES else given

    @objective.setter
    def objective(self, objective: Any) -> None:
        self.__dict__["objective"] = objective
        self._has_new_objective = objective is not None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every argument by name, with those that were passed as `**kwargs`.

        Parameters
        ----------
        deep : bool
            Changes nothing, since no argument is an estimator.
        """
        params = super().get_params(deep)
        return params | {name: vars(self)[name] for name in _SHOWN_FROM_MODEL if name in params}

    def set_params(self, **params: Any) -> Self:
        """Change arguments, also on a fitted model's Booster, and return the estimator.

        The trees stay as they are until the next fit.

        Parameters
        ----------
        **params
            Any that the constructor would take.
        """
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            self._pass_on(self._booster, params)
            self._loaded_arguments = {k: v for k, v in self._from_file().items() if k not in params}
        return self

    def _argument(self, name: str) -> Any:
        return self.get_params().get(name)

    def _defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self).__init__).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    def _is_at_default(self, name: str) -> bool:
        return saved_arguments.are_same(self._argument(name), self._defaults().get(name))

    def _from_file(self) -> dict[str, Any]:
        """The arguments that `load_model` set, and that the user has not changed since."""
        params = self.get_params()
        return {
            name: value
            for name, value in self._loaded_arguments.items()
            if saved_arguments.are_same(params.get(name), value)
        }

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

    def _adopt(self, booster: Booster) -> None:
        """Become fitted, with a model that was trained elsewhere."""
        self._booster = booster

    def _keep_trained(self, booster: Booster) -> None:
        """Become fitted, with a model that these arguments have just trained."""
        defaults, arguments = self._defaults(), {}
        for name, value in self.get_params().items():
            if isinstance(value, np.random.RandomState | np.random.Generator):
                value = booster._params.seed  # The one that was drawn.
            if value is not None or defaults.get(name) is not None:
                arguments[name] = value
        self._booster, self._trained_with = booster, saved_arguments.write(self._kind, arguments)
        self._is_loaded = self._has_new_objective = False

    def _keep_loaded(self, booster: Booster) -> None:
        """Become fitted, with a model from a file, and take the arguments that trained it."""
        text = booster._model.attributes.pop(ESTIMATOR_ATTRIBUTE, None)
        saved, defaults = saved_arguments.read(self._kind, text), self._defaults()
        earlier = self._from_file()
        own = {k: v for k, v in self.get_params().items() if k not in earlier}
        self._pass_on(booster, {k: v for k, v in own.items() if v is not None})
        self._adopt(booster)

        chosen = {
            ALIASES.get(name, name)
            for name, value in own.items()
            if not saved_arguments.are_same(value, defaults.get(name))
        }
        loaded = {
            name: value
            for name, value in saved.items()
            if ALIASES.get(name, name) not in chosen
            and self._takes(name)
            and not saved_arguments.are_same(value, defaults.get(name))
        }
        self.set_params(**{name: defaults.get(name) for name in earlier} | loaded)
        self._trained_with, self._loaded_arguments = text, loaded
        self._is_loaded, self._has_new_objective = True, False

    def _takes(self, name: str) -> bool:
        """Whether there is such an argument. A later version may have saved others."""
        return name in self._get_param_names()
