"""Each library's estimator as a user first meets it: with no parameter chosen."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

from bench.data import Data
from gpuboost.auto import plans


class Entrant(NamedTuple):
    module: str
    fit: Callable[[Data, int], Any]  # (data, threads) gives a scikit-learn estimator, fitted.
    prepare: Callable[[Any], Any] = lambda features: features

    def predict(self, model: Any, data: Data) -> Any:
        features = self.prepare(data.test.features)
        return (
            model.predict(features) if data.task == "regression" else model.predict_proba(features)
        )


def _estimator(module: str, prefix: str, data: Data) -> Any:
    kind = "Regressor" if data.task == "regression" else "Classifier"
    return getattr(importlib.import_module(module), prefix + kind)


def _plain(module: str, prefix: str, **arguments: Any) -> Entrant:
    def fit(data: Data, threads: int) -> Any:
        model = _estimator(module, prefix, data)(n_jobs=threads, **arguments)
        return model.fit(*data.train[:2])

    return Entrant(module, fit)


def _ablated(change: plans.Recipe, is_changed: Callable[[plans.Recipe], bool]) -> Entrant:
    """The default effort, with that change to the recipes that have some option."""
    whole, choose_plan = _automatic("default"), plans.choose_plan

    def changed_plan(*arguments: Any) -> plans.Plan:
        plan = choose_plan(*arguments)
        recipes = [recipe | change if is_changed(recipe) else recipe for recipe in plan.recipes]
        return plan._replace(recipes=recipes)

    def fit(data: Data, threads: int) -> Any:
        with mock.patch.object(plans, "choose_plan", changed_plan):
            return whole.fit(data, threads)

    return whole._replace(fit=fit)


def _automatic(effort: str) -> Entrant:
    return _plain("gpuboost", "Auto", effort=effort, device="cpu", verbose=False)


def _categorical(features: Any) -> list[str]:
    return list(features.select_dtypes("category")) if hasattr(features, "columns") else []


def as_text(features: Any) -> Any:
    """CatBoost takes no missing category."""
    names = _categorical(features)
    texts = {name: features[name].astype(object).fillna("NA").astype(str) for name in names}
    return features.assign(**texts) if names else features


def catboost(data: Data, threads: int, **arguments: Any) -> Any:
    return _estimator("catboost", "CatBoost", data)(
        thread_count=threads,
        verbose=0,
        allow_writing_files=False,
        cat_features=_categorical(data.train.features),
        **arguments,
    )


def _fit_catboost(data: Data, threads: int) -> Any:
    return catboost(data, threads).fit(as_text(data.train.features), data.train.labels)


ENTRANTS = {
    "CatBoost": Entrant("catboost", _fit_catboost, as_text),
    "XGBoost": _plain("xgboost", "XGB", enable_categorical=True),
    "LightGBM": _plain("lightgbm", "LGBM", verbosity=-1),
    "GPUBoost": _plain("gpuboost", "GPUBoost", device="cpu"),
    **{effort: _automatic(effort) for effort in plans.EFFORTS},
}
ABLATIONS = {
    "no-random-thresholds": _ablated({"random_thresholds": 0}, lambda recipe: True),
    "no-symmetric": _ablated(
        {"grow_policy": "depthwise"}, lambda recipe: recipe.get("grow_policy") == "symmetric"
    ),
}
