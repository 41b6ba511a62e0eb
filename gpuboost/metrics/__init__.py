"""Evaluation metrics, computed on the back end from exact sums."""

from gpuboost.metrics.evaluator import Evaluator, Readout, read
from gpuboost.metrics.names import check_name, direction_of, is_maximised

__all__ = ["Evaluator", "Readout", "check_name", "direction_of", "is_maximised", "read"]
