"""scikit-learn estimators."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ImportError("gpuboost's estimators need scikit-learn: pip install scikit-learn")

from gpuboost.sklearn.automatic import AutoClassifier, AutoRegressor
from gpuboost.sklearn.classifier import AdaBoostClassifier, GPUBoostClassifier
from gpuboost.sklearn.estimator import XGBModel
from gpuboost.sklearn.forests import XGBRFClassifier, XGBRFRegressor
from gpuboost.sklearn.ranker import GPUBoostRanker
from gpuboost.sklearn.regressor import GPUBoostRegressor

XGBClassifier = GPUBoostClassifier
XGBRanker = GPUBoostRanker
XGBRegressor = GPUBoostRegressor

__all__ = [
    "AdaBoostClassifier",
    "AutoClassifier",
    "AutoRegressor",
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]
