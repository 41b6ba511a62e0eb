"""Hooks around each boosting round, with XGBoost's names and call shapes."""

from gpuboost.callback.base import TrainingCallback
from gpuboost.callback.checkpoints import TrainingCheckPoint
from gpuboost.callback.checkpoints import keep_rounds as keep_rounds
from gpuboost.callback.printing import EvaluationMonitor
from gpuboost.callback.pruning import OptunaPruningCallback
from gpuboost.callback.schedule import LearningRateScheduler
from gpuboost.callback.stopping import EarlyStopping

__all__ = [
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "OptunaPruningCallback",
    "TrainingCallback",
    "TrainingCheckPoint",
]
