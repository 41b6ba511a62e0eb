"""Everything that a model file holds."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear

if TYPE_CHECKING:
    from gpuboost.data.schema import Schema
    from gpuboost.objectives import Objective

Rounds = tuple[int, int]
"""The first boosting round to use, and the one after the last."""


@dataclass(eq=False)
class Model:
    """A trained model. It knows nothing of the device or the threads that made it."""

    schema: Schema
    objective: Objective
    base_margin: NDArray[np.float64]  # (n_outputs,)
    booster: str = "gbtree"
    learner: Forest | Linear = field(default_factory=Forest)
    missing: float = math.nan  # The value that stood for a missing one in training.
    xgboost_rules: bool = False  # Compare in float32, and treat absent sparse entries as missing.
    best_iteration: int | None = None
    best_score: float | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    history: dict[str, list[float]] = field(default_factory=dict)  # A value for each round.
    has_offset: bool = False  # The training rows had a base_margin of their own.

    @property
    def n_rounds(self) -> int:
        return self.learner.n_rounds

    @property
    def n_outputs(self) -> int:
        return len(self.base_margin)

    @property
    def feature_names(self) -> list[str]:
        """The schema's names, or f0, f1, ... where it has none."""
        names = self.schema.feature_names
        return [f"f{i}" for i in range(self.schema.n_columns)] if names is None else list(names)

    def forest(self, purpose: str) -> Forest:
        """The trees, or an error saying that `purpose` needs some."""
        if isinstance(self.learner, Linear):
            raise ValueError(f"{purpose} needs trees, but this model's booster is 'gblinear'.")
        return self.learner

    def used_features(self) -> list[int]:
        """The columns whose values can change a prediction."""
        if isinstance(self.learner, Linear):
            return np.flatnonzero(self.learner.weights.any(axis=1)).tolist()
        features = self.learner.packed(self.schema.n_features, self.xgboost_rules).features
        if not self.schema.calendar:
            return features
        return np.unique(self.schema.columns_of(np.array(features, np.int64))).tolist()

    def resolve_rounds(self, iteration_range: Rounds | None) -> Rounds:
        """Check a user's `iteration_range`. An end of 0 means the best round, or else the last."""
        n_rounds = self.n_rounds
        if iteration_range is None and self.best_iteration is None:  # Quickly, for single rows.
            return 0, n_rounds
        try:
            start, stop = (
                (0, 0) if iteration_range is None else map(operator.index, iteration_range)
            )
        except (TypeError, ValueError):
            raise TypeError(
                f"iteration_range must be two integers (start, stop), not {iteration_range!r}."
            ) from None
        is_linear = isinstance(self.learner, Linear)
        if stop == 0:
            stop = n_rounds if self.best_iteration is None or is_linear else self.best_iteration + 1
        if not 0 <= start <= stop <= n_rounds:
            raise ValueError(
                f"iteration_range asks for rounds {start} to {stop}, but the model has {n_rounds}. "
                f"Use 0 <= start <= stop <= {n_rounds}."
            )
        if is_linear and (start, stop) != (0, n_rounds):
            raise ValueError(
                "iteration_range cannot select rounds of a 'gblinear' model, whose rounds are "
                "merged into one set of coefficients. Leave it out."
            )
        return start, stop

    def __getitem__(self, rounds: slice) -> Model:
        """A model of those rounds alone, with no best round."""
        chosen = range(self.n_rounds)[rounds]
        return replace(
            self,
            learner=self.forest("Slicing by rounds")[rounds],
            best_iteration=None,
            best_score=None,
            attributes=dict(self.attributes),
            history={  # A series may end before the model does.
                name: [values[r] for r in chosen if r < len(values) and chosen[0] < len(values)]
                for name, values in self.history.items()
            },
        )
