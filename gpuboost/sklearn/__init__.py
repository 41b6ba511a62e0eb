"""scikit-learn estimators."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ImportError("gpuboost's estimators need scikit-learn: pip install scikit-learn")

from gpuboost.sklearn.automatic import AutoClassifier, AutoRegressor
from gpuboost.sklearn.classifier import AdaBoostClassifier, GPUBoostClassifier
from gpuboost.sklearn.ranker import GPUBoostRanker
from gpuboost.sklearn.regressor import GPUBoostRegressor

__all__ = [
    "AdaBoostClassifier",
    "AutoClassifier",
    "AutoRegressor",
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
]
