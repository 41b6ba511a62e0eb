"""Training and prediction on a dask.distributed cluster, shaped like `xgboost.dask`."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("distributed") is None:
    raise ImportError("gpuboost.dask needs Dask: pip install 'dask[array,dataframe,distributed]'")

from gpuboost.dask.dmatrix import DaskDMatrix, DaskQuantileDMatrix
from gpuboost.dask.prediction import inplace_predict, predict
from gpuboost.dask.training import WorkerLostError, train

if TYPE_CHECKING:
    from gpuboost.dask.estimators import (
        DaskGPUBoostClassifier,
        DaskGPUBoostRanker,
        DaskGPUBoostRegressor,
        DaskXGBClassifier,
        DaskXGBRanker,
        DaskXGBRegressor,
        DaskXGBRFClassifier,
        DaskXGBRFRegressor,
    )

__all__ = [
    "DaskDMatrix",
    "DaskGPUBoostClassifier",
    "DaskGPUBoostRanker",
    "DaskGPUBoostRegressor",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "WorkerLostError",
    "inplace_predict",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that scikit-learn stays optional."""
    if name not in __all__:
        raise AttributeError(f"module 'gpuboost.dask' has no attribute {name!r}")
    return getattr(importlib.import_module("gpuboost.dask.estimators"), name)


def __dir__() -> list[str]:
    return __all__
