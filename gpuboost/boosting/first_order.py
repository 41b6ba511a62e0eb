"""Friedman's gradient boosting: least-squares trees whose leaves then minimise the loss itself."""

from __future__ import annotations

import numpy as np

from gpuboost.boosting.leaf_steps import row_weights
from gpuboost.boosting.newton import NewtonStep
from gpuboost.layout import Array


class FirstOrderStep(NewtonStep):
    """With the row weights for hessians, the Newton gain is the fall in squared error of -g."""

    def _curvatures(self) -> Array:
        backend, weights = self.state.backend, row_weights(self.state)
        curvatures = backend.empty(self.state.train.margins.shape, np.float64)
        for output in range(self.state.model.n_outputs):
            backend.copy_into(curvatures[output], weights)
        return curvatures
