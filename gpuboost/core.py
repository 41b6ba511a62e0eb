"""The names that XGBoost's scripts import from `xgboost.core`."""

from gpuboost.booster import Booster
from gpuboost.config import build_info
from gpuboost.data.dmatrix import DMatrix, QuantileDMatrix
from gpuboost.data.paging.iterators import DataIter, ExtMemQuantileDMatrix

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]

# Every bad parameter, label or model file is a ValueError here, and a subclass would miss them.
XGBoostError = ValueError
