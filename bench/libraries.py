"""Each library behind one interface, with matching settings and fed in its fastest way.

`fit` starts from host arrays, so building the data set, binning and any upload are timed.
"""

from __future__ import annotations

import importlib
import importlib.util
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench import untuned
from bench.data import Data, Rows

OBJECTIVES = {  # XGBoost's name, and LightGBM's
    "binary": ("binary:logistic", "binary"),
    "multiclass": ("multi:softprob", "multiclass"),
    "regression": ("reg:squarederror", "regression"),
    "count": ("count:poisson", "poisson"),
    "ranking": ("rank:ndcg", "lambdarank"),
}
SHOWN = ("subsample", "colsample_bytree", "eval_metric")  # In a recipe's title


@dataclass(frozen=True)
class Recipe:
    """What to train. `params` are under XGBoost's names."""

    rounds: int
    params: dict[str, Any] = field(default_factory=dict)
    own_defaults: bool = False  # Leave LightGBM's regularisation as it comes.
    watched_rows: int = 0  # So many test rows are scored after each round.
    stops_early: bool = False  # With a patience that lets every library run all the rounds.

    def __str__(self) -> str:
        params = self.params
        if leaves := params.get("max_leaves"):
            parts = [f"{leaves} leaves"]
        else:
            parts = [f"depth {params['max_depth']}" if "max_depth" in params else params["booster"]]
        parts += ["symmetric"] * (params.get("grow_policy") == "symmetric")
        parts += [f"{name} {params[name]}" for name in SHOWN if name in params]
        parts += [f"{self.rounds} rounds"] + ["evaluation set"] * bool(self.watched_rows)
        return ", ".join(parts + ["early stopping"] * self.stops_early)

    @property
    def stopping(self) -> dict[str, int]:
        """As an argument of `train`."""
        return {"early_stopping_rounds": self.rounds} if self.stops_early else {}


def _watched(data: Data, recipe: Recipe) -> list[Rows]:
    return [data.test.head(recipe.watched_rows)] if recipe.watched_rows else []


@dataclass(frozen=True)
class Library:
    device: str
    threads: int
    name = ""
    module_name = ""

    @property
    def module(self) -> Any:
        return importlib.import_module(self.module_name)

    def why_absent(self) -> str | None:
        return None if importlib.util.find_spec(self.module_name) else "is not installed"

    def params(self, data: Data, recipe: Recipe) -> dict[str, Any]:
        classes = {"num_class": data.n_classes} if data.task == "multiclass" else {}
        shared = {"objective": OBJECTIVES[data.task][0], "eta": 0.1, **classes}
        return shared | {"device": self.device, "nthread": self.threads} | recipe.params

    def fit(self, data: Data, rows: Rows, recipe: Recipe) -> Any:
        raise NotImplementedError

    def predict(self, model: Any, features: Any) -> Any:
        return model.predict(features)

    def row_predictor(self, model: Any) -> Any:
        """The quickest function from one row to its prediction."""
        return model.predict

    def shap(self, model: Any, features: Any) -> Any:
        return model.predict(features, pred_contribs=True)


class Gpuboost(Library):
    name = module_name = "gpuboost"

    def fit(self, data: Data, rows: Rows, recipe: Recipe) -> Any:
        def matrix(part: Rows) -> Any:
            return self.module.DMatrix(
                part.features, label=part.labels, qid=part.queries, feature_types=data.feature_types
            )

        params = self.params(data, recipe) | {"verbosity": 0}
        evals = [(matrix(part), "test") for part in _watched(data, recipe)]
        return self.module.train(
            params, matrix(rows), recipe.rounds, evals, verbose_eval=False, **recipe.stopping
        )


class Xgboost(Library):
    name, module_name = "XGBoost", "xgboost"

    def why_absent(self) -> str | None:
        if reason := super().why_absent():
            return reason
        has_device = self.device == "cpu" or self.module.build_info()["USE_CUDA"]
        return None if has_device else "was built without CUDA"

    def fit(self, data: Data, rows: Rows, recipe: Recipe) -> Any:
        xgb, features = self.module, rows.features
        needs_values = (
            recipe.params.get("tree_method") == "exact" or "max_depth" not in recipe.params
        )
        kind = xgb.DMatrix if needs_values else xgb.QuantileDMatrix
        if self.device != "cpu" and isinstance(features, np.ndarray):
            features = importlib.import_module("cupy").asarray(features)  # It then bins there.
        options = {
            "nthread": self.threads,
            "enable_categorical": True,
            "feature_types": data.feature_types,
        }
        matrix = kind(features, rows.labels, qid=rows.queries, **options)
        del features
        evals = [  # It predicts on raw values sooner than on a QuantileDMatrix's bins.
            (xgb.DMatrix(*part[:2], **options), "test") for part in _watched(data, recipe)
        ]
        params = self.params(data, recipe)
        return xgb.train(
            params, matrix, recipe.rounds, evals=evals, verbose_eval=False, **recipe.stopping
        )

    def predict(self, model: Any, features: Any) -> Any:
        if self.device != "cpu" and isinstance(features, np.ndarray):
            return model.inplace_predict(importlib.import_module("cupy").asarray(features)).get()
        return model.inplace_predict(features)

    def row_predictor(self, model: Any) -> Any:
        alone = model.copy()
        alone.set_param({"nthread": 1})
        return lambda row: alone.inplace_predict(row, validate_features=False)

    def shap(self, model: Any, features: Any) -> Any:
        return super().shap(model, self.module.DMatrix(features, nthread=self.threads))


class LinearXgboost(Xgboost):
    def predict(self, model: Any, features: Any) -> Any:
        """Its linear models do not predict in place."""
        return model.predict(self.module.DMatrix(features, nthread=self.threads))


class Lightgbm(Library):
    name, module_name = "LightGBM", "lightgbm"
    quantises = False

    def why_absent(self) -> str | None:
        return super().why_absent() if self.device == "cpu" else "races on the CPU only"

    def fit(self, data: Data, rows: Rows, recipe: Recipe) -> Any:
        depth = recipe.params["max_depth"]
        params = {
            "objective": OBJECTIVES[data.task][1],
            "num_class": data.n_classes if data.task == "multiclass" else 1,
            "learning_rate": 0.1,
            "max_depth": depth or -1,
            "num_leaves": recipe.params.get("max_leaves") or 2**depth,
            "num_threads": self.threads,
            "feature_fraction": recipe.params.get("colsample_bytree", 1),
            "use_quantized_grad": self.quantises,
            "verbosity": -1,
        }
        if "subsample" in recipe.params:
            params |= {"bagging_fraction": recipe.params["subsample"], "bagging_freq": 1}
        if not recipe.own_defaults:
            params |= {"min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 1, "lambda_l2": 1}
            if data.task == "multiclass":  # Its hessian is K / (K - 1) * pq, and XGBoost's 2 * pq.
                ratio = data.n_classes / (data.n_classes - 1) / 2
                for name in ("learning_rate", "min_sum_hessian_in_leaf", "lambda_l2"):
                    params[name] *= ratio
        group = None if rows.queries is None else np.unique(rows.queries, return_counts=True)[1]
        matrix = self.module.Dataset(rows.features, rows.labels, group=group, params=params)
        watched = [matrix.create_valid(*part[:2]) for part in _watched(data, recipe)]
        callbacks = [self.module.record_evaluation({})] if watched else []
        return self.module.train(params, matrix, recipe.rounds, watched, callbacks=callbacks)

    def predict(self, model: Any, features: Any) -> Any:
        return model.predict(features, num_threads=self.threads)

    def row_predictor(self, model: Any) -> Any:
        return lambda row: model.predict(row, num_threads=1)

    def shap(self, model: Any, features: Any) -> Any:
        return model.predict(features, pred_contrib=True, num_threads=self.threads)


class QuantisedLightgbm(Lightgbm):
    name = "LightGBM, quantised"
    quantises = True


class Catboost(Library):
    """Its trees are symmetric. Regularisation and sampling are left as they come."""

    name, module_name = "CatBoost", "catboost"

    def fit(self, data: Data, rows: Rows, recipe: Recipe) -> Any:
        settings = {"depth": recipe.params["max_depth"], "iterations": recipe.rounds}
        model = untuned.catboost(data, self.threads, learning_rate=0.1, **settings)
        return model.fit(untuned.as_text(rows.features), rows.labels)

    def predict(self, model: Any, features: Any) -> Any:
        return model.predict_proba(untuned.as_text(features), thread_count=self.threads)


class Sklearn(Library):
    """GradientBoostingClassifier and AdaBoostClassifier, which have one thread and no bins."""

    name, module_name = "scikit-learn", "sklearn"

    def fit(self, data: Data, rows: Rows, recipe: Recipe) -> Any:
        from sklearn import ensemble

        if recipe.params["booster"] == "adaboost":
            model = ensemble.AdaBoostClassifier(n_estimators=recipe.rounds, random_state=0)
        else:
            model = ensemble.GradientBoostingClassifier(
                n_estimators=recipe.rounds, max_depth=recipe.params["max_depth"], random_state=0
            )
        return model.fit(rows.features, rows.labels)

    def predict(self, model: Any, features: Any) -> Any:
        return model.predict_proba(features)[:, 1]
