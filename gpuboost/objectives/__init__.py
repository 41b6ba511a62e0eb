"""Losses: their derivatives, best constants, leaf values and predictions."""

from gpuboost.objectives.leaves import newton_steps
from gpuboost.objectives.objective import NAMES, Objective, from_config, make_objective
from gpuboost.objectives.problem import Problem

__all__ = ["NAMES", "Objective", "Problem", "from_config", "make_objective", "newton_steps"]
