"""What every metric is: device work that fills exact sums, and a formula of their totals."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array, Targets
from gpuboost.lazy import cached_property
from gpuboost.objectives.labels import ANY, LabelRange, check_labels
from gpuboost.params import Params
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives import Objective


class Weights(NamedTuple):
    """Row weights. `values` is not read unless they are `given`."""

    given: bool
    values: Array


@portable
def weight_of(row: int, weights: Weights) -> float:
    return weights.values[row] if weights.given else 1.0


@portable
def weighted(row: int, weights: Weights, value: float) -> float:
    """A row's term. It is 0 for a row of weight 0 even if the value is not finite."""
    weight = weight_of(row, weights)
    return weight * value if weight > 0.0 else 0.0


@dataclass
class Scoring:
    """One evaluation set and the kind of model that is scored on it."""

    backend: Backend
    objective: Objective
    targets: Targets
    params: Params

    @property
    def is_multiclass(self) -> bool:
        return self.objective.name.startswith("multi:")

    def setting(self, name: str) -> Any:
        """A parameter, as the objective has it if it has it."""
        return self.objective.config.get(name, getattr(self.params, name))

    @cached_property
    def weights(self) -> Weights:
        values = self.targets.weights
        if values is None:
            return Weights(False, self.backend.zeros(1, np.float64))
        return Weights(True, values)

    @cached_property
    def total_weight(self) -> float:
        """Over all workers."""
        backend, n_rows = self.backend, self.targets.n_rows
        if self.targets.weights is None:
            return float(sum(backend.comm.allgather(n_rows)))
        return float(backend.reduce.totals(backend.reduce.sum(weight_of, n_rows, self.weights))[0])

    def labels(self, metric: str, allowed: LabelRange = ANY, *, columns: int = 1) -> Array:
        """The labels, once checked. There must be one column, or else `columns`."""
        labels = self.targets.labels
        columns = 1 if labels is not None and len(labels) == 1 else columns
        if allowed is not ANY and allowed.advice == ANY.advice:
            allowed = allowed._replace(advice="Fix or drop that row, or choose another metric.")
        check_labels(self.backend, self.targets, f"eval_metric {metric!r}", allowed, columns)
        return labels

    def require_one_output(self, metric: str) -> None:
        if self.objective.n_outputs != 1:
            raise ValueError(
                f"eval_metric {metric!r} needs a model with one output, but this one has "
                f"{self.objective.n_outputs}. Choose another metric."
            )

    def require_one_process(self, metric: str, unless: str = "") -> None:
        if self.backend.comm.size > 1:
            raise ValueError(
                f"eval_metric {metric!r} cannot be spread over workers{unless}. "
                "Choose another metric, or train in one process."
            )


class Scores:
    """A model's outputs in one round, (n_outputs, n_rows). Each scale is computed at most once."""

    def __init__(self, scoring: Scoring, margins: Array) -> None:
        self._scoring = scoring
        self.margins = margins

    @cached_property
    def predictions(self) -> Array:
        """For a multiclass model, each class's probability."""
        scoring = self._scoring
        return scoring.objective.predictions(scoring.backend, self.margins, probabilities=True)


class Metric(ABC):
    n_sums = 1

    @abstractmethod
    def queue(self, scores: Scores, sums: Array) -> None:
        """Replace the (n_sums, LIMBS) sums with this process's share. It must not wait."""

    @abstractmethod
    def value(self, totals: NDArray[np.float64]) -> float:
        """The metric, from the sums over all processes."""


def ratio(numerator: float, denominator: float) -> float:
    """NaN where there is nothing to average."""
    return float(numerator) / float(denominator) if denominator else math.nan
