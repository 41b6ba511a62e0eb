"""Losses that are a sum over rows and outputs, each given by its two derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.quantize import Writer
from gpuboost.layout import Array, Targets
from gpuboost.objectives.labels import check_labels
from gpuboost.objectives.leaves import group_of, leaf_sums, line_search
from gpuboost.objectives.problem import ObjectiveLike, Problem
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


class Rows(NamedTuple):
    """One output's labels and weights."""

    labels: Array
    upper_bounds: Array  # For survival:aft, whose `labels` are the lower bounds.
    weights: Array
    weighted: bool
    positive_weight: float  # Multiplies the weight of a row whose label is 1.
    setting: float  # The loss's own number: a slope, a level, a power.


Derivatives = Callable[[Rows, int, float], tuple[float, float]]
"""A portable function from (rows, row, margin) to the unweighted gradient and hessian."""


@portable
def weight_of(rows: Rows, row: int) -> float:
    weight = rows.weights[row] if rows.weighted else 1.0
    return weight * (rows.positive_weight if rows.labels[row] == 1.0 else 1.0)


@portable
def weigh(weight: float, value: float) -> float:
    """A row of weight 0 gives 0, even where the loss is not finite."""
    return weight * (value if weight > 0.0 else 0.0)


@functools.cache
def _gradient_program(derivatives: Derivatives) -> Callable[..., None]:
    @portable
    def write_gradients(
        row: int, rows: Rows, margins: Array, gradients: Array, hessians: Array
    ) -> None:
        weight = weight_of(rows, row)
        gradient, hessian = derivatives(rows, row, margins[row])
        gradients[row] = weigh(weight, gradient)
        hessians[row] = weigh(weight, hessian)

    return write_gradients


@functools.cache
def _stepped_program(derivatives: Derivatives) -> Callable[..., tuple[int, float, float]]:
    @portable
    def stepped_terms(
        row: int, first: int, rows: Rows, margins: Array, leaves: Array, steps: Array
    ) -> tuple[int, float, float]:
        leaf = leaves[row]
        weight = weight_of(rows, row)
        gradient, hessian = derivatives(rows, row, margins[row] + steps[max(leaf, 0)])
        return group_of(leaf, first), weigh(weight, gradient), weigh(weight, hessian)

    return stepped_terms


@portable
def _weighted_label(row: int, rows: Rows) -> tuple[float, float]:
    weight = weight_of(rows, row)
    return weight * rows.labels[row], weight


class Pointwise(Problem):
    """Output k fits label column k, or level k of the only column."""

    derivatives: Derivatives  # Subclasses wrap it in `staticmethod`.
    cost = 3  # Nanoseconds a row.
    constant_tolerance = 1e-14

    @classmethod
    def check(cls, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        n_columns = 1 if len(objective.levels) > 1 else objective.n_outputs
        check_labels(backend, targets, objective.name, cls.label_range, n_columns)

    def setting(self, output: int) -> float:
        levels = self.objective.levels
        return levels[output % len(levels)] if levels else 0.0

    def rows(self, output: int) -> Rows:
        assert self.targets.labels is not None
        labels = self.targets.labels[output % len(self.targets.labels)]
        positive_weight = self.params.scale_pos_weight if self.objective.scales_positives else 1.0
        weights = self.weights if self.weighted else labels
        return Rows(labels, labels, weights, self.weighted, positive_weight, self.setting(output))

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int = 0) -> None:
        def write(writer: Writer) -> None:
            self.backend.for_each(writer.program, self.n_rows, *writer.arguments, cost=writer.cost)

        self.backend.queue.together(write, Pointwise.writers(self, margins, gradients, hessians))

    def writers(self, margins: Array, gradients: Array, hessians: Array) -> list[Writer]:
        program = _gradient_program(self.derivatives)
        return [
            Writer(program, (self.rows(k), margins[k], gradients[k], hessians[k]), self.cost)
            for k in range(self.objective.n_outputs)
        ]

    def best_constant(self) -> NDArray[np.float64]:
        return np.array([self.constant(output) for output in range(self.objective.n_outputs)])

    def constant(self, output: int) -> float:
        """One output's best constant. Losses that know a formula for it override this search."""
        steps = self.search(output, *self.one_leaf(), 1, self.constant_tolerance)
        return float(self.backend.download(steps)[0])

    def mean(self, output: int, program: Callable[..., object] = _weighted_label) -> float:
        """The weighted mean of the labels, or the ratio of the sums of `program`'s two terms."""
        reduce = self.backend.reduce
        total, weight = reduce.totals(reduce.sum(program, self.n_rows, self.rows(output), width=2))
        return float(total) / float(weight) if weight > 0 else 0.0

    def one_leaf(self) -> tuple[Array, Array]:
        """Margins of 0, and every row in leaf 0."""
        backend = self.backend
        return backend.zeros(self.n_rows, np.float64), backend.zeros(self.n_rows, np.int32)

    def stepped_sums(
        self, derivatives: Derivatives, output: int, margins: Array, leaves: Array, steps: Array
    ) -> Array:
        """Each leaf's G and H, were it to add its step to one output's margins."""
        arguments = self.rows(output), margins, leaves, steps
        program = _stepped_program(derivatives)
        return leaf_sums(self.backend, program, self.n_rows, steps.size, *arguments)

    def search(
        self, output: int, margins: Array, leaves: Array, capacity: int, tolerance: float = 1e-6
    ) -> Array:
        """The step that minimises the loss in each leaf, from one output's margins."""
        slopes = functools.partial(self.stepped_sums, self.derivatives, output, margins, leaves)
        return line_search(self.backend, slopes, capacity, tolerance)
