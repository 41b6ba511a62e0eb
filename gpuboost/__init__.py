"""Gradient boosting in CUDA kernels or on the CPU, with the same model from both."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from gpuboost import installed as _installed  # noqa: F401 (It must be the first to load.)

if TYPE_CHECKING:
    from gpuboost import callback, math
    from gpuboost.backends.cuda.backend import release_gpu_memory
    from gpuboost.booster import Booster
    from gpuboost.cross_validation import cv
    from gpuboost.data.dmatrix import DMatrix, QuantileDMatrix
    from gpuboost.data.paging.iterators import DataIter, ExtMemQuantileDMatrix
    from gpuboost.data.paging.paged import PagedDMatrix
    from gpuboost.objectives.user import loss
    from gpuboost.plotting import plot_importance, plot_learning_curves, plot_tree
    from gpuboost.sklearn import (
        AdaBoostClassifier,
        AutoClassifier,
        AutoRegressor,
        GPUBoostClassifier,
        GPUBoostRanker,
        GPUBoostRegressor,
    )
    from gpuboost.training import train

__version__ = "0.1.0"

__all__ = [
    "AdaBoostClassifier",
    "AutoClassifier",
    "AutoRegressor",
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "PagedDMatrix",
    "QuantileDMatrix",
    "callback",
    "cv",
    "loss",
    "math",
    "plot_importance",
    "plot_learning_curves",
    "plot_tree",
    "release_gpu_memory",
    "train",
]

# Names load on first use: importing stays quick, and scikit-learn and Matplotlib stay optional.
_SUBMODULES = ("callback", "dask", "math")
_HOMES = {
    "AdaBoostClassifier": "sklearn",
    "AutoClassifier": "sklearn",
    "AutoRegressor": "sklearn",
    "Booster": "booster",
    "DMatrix": "data.dmatrix",
    "DataIter": "data.paging.iterators",
    "ExtMemQuantileDMatrix": "data.paging.iterators",
    "GPUBoostClassifier": "sklearn",
    "GPUBoostRanker": "sklearn",
    "GPUBoostRegressor": "sklearn",
    "PagedDMatrix": "data.paging.paged",
    "QuantileDMatrix": "data.dmatrix",
    "cv": "cross_validation",
    "loss": "objectives.user",
    "plot_importance": "plotting",
    "plot_learning_curves": "plotting",
    "plot_tree": "plotting",
    "release_gpu_memory": "backends.cuda.backend",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"gpuboost.{name}")
    if name in ("XGBClassifier", "XGBRanker", "XGBRegressor"):  # For `import gpuboost as xgb`.
        return __getattr__(name.replace("XGB", "GPUBoost"))
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpuboost.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
