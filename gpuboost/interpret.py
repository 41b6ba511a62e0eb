"""SHAP values as plain arrays, under the name that XGBoost gives them."""

from __future__ import annotations

from typing import Any

from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.inference import as_rows
from gpuboost.model.model import Rounds

__all__ = ["shap_values"]


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: Rounds | None = None,
    missing: float | None = None,
    validate_features: bool = True,
    scale: str = "margin",
) -> tuple[Any, Any]:
    """Each feature's SHAP value in each row, and the bias. The shap package is not needed.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to explain. Its `device` parameter says where the work is done.
    X : table, array, sparse matrix, DMatrix or record
        The rows to explain, in any form that `predict` takes.
    X_background : table, array, sparse matrix or DMatrix, optional
        Rows to compare with, such as 100 from training. The bias is then their mean prediction
        (interventional SHAP). By default the trees' covers stand for the training data.
    output_margin : bool, default False
        Changes nothing, as in XGBoost: `scale` chooses what is explained.
    iteration_range : tuple of (int, int), optional
        The first round to explain and the one after the last. It ends with the best by default.
    missing : float, optional
        The number that stands for a missing value, if not the model's own. A DMatrix has its own,
        so this cannot be given with one.
    validate_features : bool, default True
        If False, columns are taken by position instead of by name.
    scale : {"margin", "probability", "prediction"}, default "margin"
        What the values and the bias add up to, as in `Booster.explain`.

    Returns
    -------
    values : array
        (rows, features), or (rows, outputs, features). It is on the GPU if `X` is.
    bias : array
        (rows,), or (rows, outputs).
    """
    booster = booster_of(model, "model")
    if missing is not None and isinstance(X, Dataset):
        raise ValueError("missing must not be specified when X is a DMatrix, which has its own.")
    given = {
        "missing": getattr(model, "missing", None) if missing is None else missing,
        "unseen_categories": getattr(model, "unseen_categories", None),
    }
    reading = {name: value for name, value in given.items() if value is not None}
    rows = as_rows(booster._model, X, validate_features, **reading)
    if X_background is not None:
        X_background = as_rows(booster._model, X_background, validate_features, **reading)
    result = booster._shap_values(rows, X_background, scale, iteration_range, strict_shape=False)
    return result[..., :-1], result[..., -1]


def booster_of(source: Any, argument: str = "booster") -> Booster:
    """The Booster that was given, or a fitted estimator's."""
    booster = source.get_booster() if hasattr(type(source), "get_booster") else source
    if not isinstance(booster, Booster):
        kind = f"{type(source).__module__}.{type(source).__name__}"
        raise TypeError(f"{argument} must be a gpuboost Booster or a fitted estimator, not {kind}.")
    return booster
