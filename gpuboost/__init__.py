"""Gradient boosting in CUDA kernels or on the CPU, with the same model from both."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from gpuboost import installed as _installed  # noqa: F401 (It must be the first to load.)

if TYPE_CHECKING:
    from gpuboost import callback, interpret, math
    from gpuboost.backends.cuda.backend import release_gpu_memory
    from gpuboost.booster import Booster
    from gpuboost.config import build_info, config_context, get_config, set_config
    from gpuboost.cross_validation import cv
    from gpuboost.data.dmatrix import DMatrix, QuantileDMatrix
    from gpuboost.data.paging.iterators import DataIter, ExtMemQuantileDMatrix
    from gpuboost.data.paging.paged import PagedDMatrix
    from gpuboost.objectives.user import loss
    from gpuboost.plotting import plot_importance, plot_learning_curves, plot_tree, to_graphviz
    from gpuboost.sklearn import (
        AdaBoostClassifier,
        AutoClassifier,
        AutoRegressor,
        GPUBoostClassifier,
        GPUBoostRanker,
        GPUBoostRegressor,
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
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
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "build_info",
    "callback",
    "config_context",
    "cv",
    "get_config",
    "interpret",
    "loss",
    "math",
    "plot_importance",
    "plot_learning_curves",
    "plot_tree",
    "release_gpu_memory",
    "set_config",
    "to_graphviz",
    "train",
]

# Names load on first use: importing stays quick, and scikit-learn and Matplotlib stay optional.
_SUBMODULES = (
    "callback",
    "config",
    "core",
    "dask",
    "interpret",
    "math",
    "objective",
    "plotting",
    "sklearn",
    "training",
)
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
    "XGBClassifier": "sklearn",
    "XGBModel": "sklearn",
    "XGBRFClassifier": "sklearn",
    "XGBRFRegressor": "sklearn",
    "XGBRanker": "sklearn",
    "XGBRegressor": "sklearn",
    "build_info": "config",
    "config_context": "config",
    "cv": "cross_validation",
    "get_config": "config",
    "loss": "objectives.user",
    "plot_importance": "plotting",
    "plot_learning_curves": "plotting",
    "plot_tree": "plotting",
    "release_gpu_memory": "backends.cuda.backend",
    "set_config": "config",
    "to_graphviz": "plotting",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"gpuboost.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpuboost.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
