"""Friedman's gradient boosting: least-squares trees whose leaves then minimise the loss itself."""

from __future__ import annotations

import numpy as np

from gpuboost.boosting.newton import NewtonStep
from gpuboost.layout import Array


class FirstOrderStep(NewtonStep):
    """With the row weights for hessians, the Newton gain is the fall in squared error of -g."""

    def _curvatures(self) -> Array:
        backend, train = self.state.backend, self.state.train
        weights = train.targets.weights
        if weights is None:
            weights = backend.upload(np.ones(train.targets.n_rows))
        curvatures = backend.empty(train.margins.shape, np.float64)
        for output in range(self.state.model.n_outputs):
            backend.copy_into(curvatures[output], weights)
        return curvatures

    def _refits_leaves(self) -> bool:
        return True
