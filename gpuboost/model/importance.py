"""How much a model uses each feature."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import LEAF
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model
from gpuboost.model.packing import join

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def importance(model: Model, importance_type: str) -> dict[str, Any]:
    """The score of each feature that some split reads, by name. A date's includes its parts'.

    A linear model gives every feature's coefficient, or a list of them if it has several outputs.
    """
    features, scores = _scores(model, importance_type)
    return dict(zip(map(model.schema.name, features.tolist()), scores.tolist(), strict=True))


def feature_importances(model: Model, importance_type: str) -> NDArray[np.float64]:
    """Every feature's share of the scores' sizes. They sum to 1, unless all are 0.

    A linear model of several classes gives (features, classes).
    """
    features, scores = _scores(model, importance_type)
    sizes = np.abs(scores)
    if sizes.ndim == 2 and not model.objective.name.startswith("multi:"):
        sizes = sizes.sum(axis=1)
    shares = np.zeros((model.schema.n_columns, *sizes.shape[1:]))
    shares[features] = sizes
    return shares / (shares.sum() or 1.0)


def _scores(model: Model, kind: str) -> tuple[NDArray[Any], NDArray[np.float64]]:
    if kind not in IMPORTANCE_TYPES:
        hint = " Did you mean 'weight'? It counts splits." if kind == "split" else ""
        raise ValueError(
            f"importance_type must be one of {', '.join(IMPORTANCE_TYPES)}, not {kind!r}.{hint}"
        )
    if isinstance(model.learner, Linear):
        if kind != "weight":
            raise ValueError(
                f"importance_type={kind!r} needs trees, but this model's booster is 'gblinear'. "
                "Use 'weight', which gives its coefficients."
            )
        weights = model.learner.weights
        return np.arange(len(weights)), weights[:, 0] if model.n_outputs == 1 else weights
    nodes = join(model.learner.trees)[0].nodes
    splits = nodes[nodes["feature"] != LEAF]
    columns = model.schema.columns_of(splits["feature"])
    features, owners, counts = np.unique(columns, return_inverse=True, return_counts=True)
    if kind == "weight":
        return features, counts.astype(np.float64)
    totals = np.bincount(owners, splits[kind.removeprefix("total_")]).astype(np.float64)
    return features, totals if kind.startswith("total_") else totals / counts
