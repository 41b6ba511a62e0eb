"""Small runs that between them reach every kernel. Each returns the bytes that it computed.

The kernel tests record the sources that these compile. On a card, `gpu_check` compares their
results with the CPU's and runs them under compute-sanitizer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gpuboost as gb

N_ROWS = 2000
Workload = Callable[[str], bytes]


def _features(dtype: Any = np.float32, n_features: int = 6) -> np.ndarray:
    random = np.random.default_rng(0)
    features = random.normal(size=(N_ROWS, n_features)).astype(dtype)
    features[random.random(features.shape) < 0.05] = np.nan
    return features


def _labels(kind: str) -> dict[str, Any]:
    signal = np.nan_to_num(_features()[:, :3]) @ [1.0, -1.0, 0.5]
    grades = np.digitize(signal, [-0.5, 0.5])
    return {
        "real": {"label": signal},
        "weighted": {"label": signal, "weight": 1 + np.arange(N_ROWS) % 3},
        "outliers": {"label": np.where(np.arange(N_ROWS) % 700 == 0, 1e6, signal)},
        "positive": {"label": np.exp(signal / 2)},
        "binary": {"label": signal > 0},
        "classes": {"label": grades},
        "queries": {"label": grades, "qid": np.arange(N_ROWS) // 20},
        "relevance": {"label": signal > 0, "qid": np.arange(N_ROWS) // 20},
        "bounds": {
            "label_lower_bound": np.exp(signal),
            "label_upper_bound": np.exp(signal + grades),
        },
    }[kind]


def _fit(device: str, matrix: Any, params: dict[str, Any]) -> tuple[Any, bytes]:
    scores: dict[str, Any] = {}
    params = {"device": device, "max_depth": 3, "verbosity": 0} | params
    booster = gb.train(
        params, matrix, 3, [(matrix, "all")], evals_result=scores, verbose_eval=False
    )
    return booster, bytes(booster.save_raw()) + repr(scores).encode()


def _dense(device: str, labels: str, dtype: Any = np.float32, **params: Any) -> bytes:
    matrix = gb.DMatrix(_features(dtype), **_labels(labels))
    booster, result = _fit(device, matrix, params)
    return result + booster.predict(matrix).tobytes()


def _explained(booster: Any, matrix: Any) -> bytes:
    ways = ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions")
    return b"".join(booster.predict(matrix.slice(range(40)), **{w: True}).tobytes() for w in ways)


def _categories(device: str, labels: str = "real", **params: Any) -> bytes:
    features = _features()
    features[:, 3:] = np.arange(N_ROWS)[:, None] % [3, 20, 300]
    matrix = gb.DMatrix(features, feature_types=[*"qqqccc"], **_labels(labels))
    booster, result = _fit(device, matrix, params)
    return result + _explained(booster, matrix)


def _sparse(device: str, least: float = 0, labels: str = "real", **params: Any) -> bytes:
    from scipy.sparse import csr_matrix

    features = _features()
    matrix = gb.DMatrix(csr_matrix(np.where(features > least, features, 0)), **_labels(labels))
    booster, result = _fit(device, matrix, params)
    return result + booster.predict(matrix).tobytes()


def _many_features(device: str) -> bytes:
    return _fit(device, gb.DMatrix(_features(n_features=70), **_labels("real")), {})[1]


def _held_out(device: str) -> bytes:
    train, test = (gb.DMatrix(_features(), **_labels("real")) for _ in range(2))
    params = {"device": device, "max_depth": 3}
    booster = gb.train(params, train, 3, [(test, "test")], early_stopping_rounds=2, verbose_eval=0)
    return bytes(booster.save_raw())


def _paged(device: str) -> bytes:
    parts = np.array_split(_features(), 3), np.array_split(_labels("real")["label"], 3)
    return _fit(device, gb.PagedDMatrix(lambda: zip(*parts, strict=True)), {})[1]


def _device_arrays(device: str) -> bytes:
    features, labels = _features(), _labels("real")["label"]
    if device != "cpu":
        import cupy

        features, labels = cupy.asarray(features), cupy.asarray(labels)
    return _fit(device, gb.DMatrix(features, label=labels), {})[1]


@gb.loss
def _log_cosh(y: float, margin: float) -> float:
    return gb.math.log(gb.math.exp(margin - y) + gb.math.exp(y - margin))


def _on(labels: str, **params: Any) -> Workload:
    return partial(_dense, labels=labels, **params)


CLASSES = {"objective": "multi:softprob", "num_class": 3}
VECTORS = CLASSES | {"multi_strategy": "multi_output_tree"}

WORKLOADS: dict[str, Workload] = {
    "squared": _on("real"),
    "weights-float64": _on("weighted", dtype=np.float64),
    "logistic": _on("binary", objective="binary:logistic", eval_metric=["logloss", "auc"]),
    "softmax": _on("classes", **CLASSES),
    "softmax-categories": partial(_categories, labels="classes", **CLASSES),
    "softmax-exact": _on("classes", tree_method="exact", **CLASSES),
    "vectors": _on("classes", subsample=0.8, **VECTORS),
    "vector-categories": partial(_categories, labels="classes", **VECTORS),
    "sparse-vectors": partial(_sparse, least=1.4, labels="classes", **VECTORS),
    "parallel-sketches": _on("classes", sketch_size=2, num_parallel_tree=2, **VECTORS),
    "categories-shap": _categories,
    "many-features": _many_features,
    "held-out": _held_out,
    "wide-bins": _on("real", max_bin=512),
    "outliers": _on("outliers", base_score=0),
    "sampling": _on("real", subsample=0.7, colsample_bytree=0.9, colsample_bynode=0.7),
    "gradient-sampling": _on("real", subsample=0.5, sampling_method="gradient_based"),
    "constraints": _on("real", monotone_constraints=[1, -1], interaction_constraints=[[0, 1]]),
    "best-first": _on("real", grow_policy="lossguide", max_leaves=6, max_depth=0),
    "symmetric": partial(_categories, grow_policy="symmetric", colsample_bynode=0.9),
    "symmetric-softmax": partial(_categories, labels="classes", grow_policy="symmetric", **CLASSES),
    "random-thresholds": _on("real", random_thresholds=4),
    "dropout": _on("real", rate_drop=0.9),
    "quantiles": _on("real", objective="reg:quantileerror", quantile_alpha=[0.3, 0.7]),
    "tweedie": _on("positive", objective="reg:tweedie"),
    "ndcg": _on("queries", objective="rank:ndcg"),
    "sampled-pairs": _on("queries", objective="rank:pairwise", lambdarank_pair_method="mean"),
    "map": _on("relevance", objective="rank:map"),
    "cox": _on("positive", objective="survival:cox"),
    "aft": _on("bounds", objective="survival:aft"),
    "own-loss": _on("real", objective=_log_cosh),
    "approx": _on("binary", objective="binary:logistic", tree_method="approx"),
    "exact": _on("real", tree_method="exact"),
    "pruned": _on("real", tree_method="exact", gamma=200),
    "sparse": _sparse,
    "very-sparse": partial(_sparse, least=1.4),
    "few-valued": partial(_sparse, least=1.4, max_bin=16),
    "gbdt": _on("binary", objective="binary:logistic", booster="gbdt"),
    "adaboost": _on("binary", booster="adaboost"),
    "samme": _on("classes", booster="adaboost", num_class=3),
    "wide-samme": _on("classes", booster="adaboost", num_class=3, max_bin=512),
    "exact-samme": _on("classes", booster="adaboost", num_class=3, tree_method="exact"),
    "linear": _on("real", booster="gblinear"),
    "sparse-linear": partial(_sparse, booster="gblinear"),
    "paged": _paged,
    "device-arrays": _device_arrays,
}
