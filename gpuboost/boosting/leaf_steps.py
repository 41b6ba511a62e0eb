"""Leaves that minimise the loss itself, in place of a Newton step on the tree's own sums."""

from __future__ import annotations

import numpy as np

from gpuboost.boosting.custom import CustomProblem
from gpuboost.boosting.step import State
from gpuboost.layout import Array
from gpuboost.model.model import Model
from gpuboost.objectives.step_limits import StepLimit


def needs_leaf_steps(model: Model, is_custom: bool) -> bool:
    """They are Friedman's booster's way, and the only one where the hessian says too little."""
    return model.booster == "gbdt" or (model.objective.refits_leaves and not is_custom)


def row_weights(state: State) -> Array:
    """float64 (n_rows,): what Friedman's booster takes for hessians."""
    targets = state.train.targets
    if targets.weights is None:
        return state.backend.upload(np.ones(targets.n_rows))
    return targets.weights


class LeafSteps:
    """The loss's `leaf_steps`, kept from running away. The caller refills the three arrays."""

    def __init__(self, state: State, margins: Array, gradients: Array, hessians: Array) -> None:
        self._state, self._margins, self._derivatives = state, margins, (gradients, hessians)
        objective, is_custom = state.model.objective, isinstance(state.problem, CustomProblem)
        self._limit = None
        if objective.has_log_margins or is_custom:
            self._limit = StepLimit(state.backend, state.train.targets, objective, is_custom)

    def find(self, output: int, leaves: Array, capacity: int) -> Array:
        """float64 (capacity,), with NaN where there are no rows. A leaf of -1 leaves a row out."""
        state, (gradients, hessians) = self._state, self._derivatives
        steps = state.problem.leaf_steps(
            self._margins, output, leaves, capacity, gradients, hessians
        )
        if self._limit is not None:
            least = state.params.min_child_weight
            self._limit.apply(steps, leaves, gradients[output], output, least)
        return steps
