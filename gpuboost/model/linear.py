"""The sum of linear base learners."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(eq=False)
class Linear:
    """Output k adds `bias[k]`, then `value * weights[feature, k]` for each feature in turn.

    Missing values add nothing. Rounds are merged into the coefficients, so they cannot be sliced.
    """

    weights: NDArray[np.float64]  # (n_features, n_outputs)
    bias: NDArray[np.float64]  # (n_outputs,)
    n_rounds: int = 0
