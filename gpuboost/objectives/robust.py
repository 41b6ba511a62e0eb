"""Losses that grow linearly, whose curvature says nothing of how far to step.

Their hessian is 1, so a tree is a least-squares fit to the gradients. Each leaf's value then comes
from its residuals. This works alike on labels of any scale.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuboost.backends.stages.quantize import Writer
from gpuboost.layout import Array, Targets
from gpuboost.lazy import cached_property
from gpuboost.objectives.leaves import add_newton_step
from gpuboost.objectives.pointwise import Derivatives, Pointwise, Rows
from gpuboost.objectives.quantiles import leaf_quantiles, weight_unit
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import sqrt

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives.problem import ObjectiveLike


@portable
def _weight(row: int, weights: Array) -> float:
    return weights[row]


class _Robust(Pointwise):
    refits_leaves = True
    # The derivatives for each Newton step that follows a leaf's quantile.
    refinements: tuple[Derivatives, ...] = ()

    def level(self, output: int) -> float:
        return 0.5

    @cached_property
    def _unit(self) -> float:
        if not self.weighted:
            return 1.0
        reduce = self.backend.reduce
        return weight_unit(reduce.totals(reduce.sum(_weight, self.n_rows, self.weights))[0])

    def quantiles(
        self,
        output: int,
        margins: Array,
        leaves: Array,
        capacity: int,
        level: float,
        absolute: bool = False,
    ) -> Array:
        rows = self.rows(output)
        return leaf_quantiles(
            self.backend, rows, self._unit, margins, leaves, capacity, level, absolute
        )

    def constant(self, output: int) -> float:
        quantiles = self.quantiles(output, *self.one_leaf(), 1, self.level(output))
        return float(self.backend.download(quantiles)[0])

    def leaf_steps(
        self,
        margins: Array,
        output: int,
        leaves: Array,
        capacity: int,
        gradients: Array,
        hessians: Array,
    ) -> Array:
        steps = self.quantiles(output, margins[output], leaves, capacity, self.level(output))
        for derivatives in self.refinements:
            sums = self.stepped_sums(derivatives, output, margins[output], leaves, steps)
            self.backend.for_each(add_newton_step, capacity, sums, 0.0, 1.0, steps)
        return steps


@portable
def _absolute(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    label = rows.labels[row]
    return (1.0 if margin > label else 0.0) - (1.0 if margin < label else 0.0), 1.0


class Absolute(_Robust):
    """|m - y|. A leaf takes the median."""

    derivatives = staticmethod(_absolute)


@portable
def _quantile(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    label = rows.labels[row]
    above = 1.0 - rows.setting if margin > label else 0.0
    return above - (rows.setting if margin < label else 0.0), 1.0


class Quantile(_Robust):
    """|m - y|, times the level where m < y and times 1 - level elsewhere."""

    derivatives = staticmethod(_quantile)

    def level(self, output: int) -> float:
        return self.setting(output)


@portable
def _huber(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    return max(-rows.setting, min(margin - rows.labels[row], rows.setting)), 1.0


class Huber(_Robust):
    """(m - y)² / 2 up to a distance d, and linear beyond. A leaf takes Friedman's Huber step.

    d is `huber_slope` or, each round, the `huber_alpha` quantile of the distances.
    """

    derivatives = staticmethod(_huber)
    refinements = (_huber,)

    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        self._slopes = [self.params.huber_slope] * objective.n_outputs

    def setting(self, output: int) -> float:
        return self._slopes[output]

    def constant(self, output: int) -> float:
        if self.params.huber_alpha is None:
            return Pointwise.constant(self, output)
        return super().constant(output)

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int = 0) -> None:
        if self.params.huber_alpha is not None:
            _, leaves = self.one_leaf()
            for output in range(self.objective.n_outputs):
                slope = self.quantiles(
                    output, margins[output], leaves, 1, self.params.huber_alpha, absolute=True
                )
                # A slope of 0, where most rows fit exactly, would end all learning.
                found = float(self.backend.download(slope)[0])
                self._slopes[output] = found or self.params.huber_slope
        super().gradients(margins, gradients, hessians, round)

    def writers(self, margins: Array, gradients: Array, hessians: Array) -> list[Writer]:
        is_fixed = self.params.huber_alpha is None
        return super().writers(margins, gradients, hessians) if is_fixed else []


@portable
def _reweighted_pseudo_huber(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    """The hessian is that of the tightest parabola above the loss, so a step never overshoots."""
    error = margin - rows.labels[row]
    ratio = error / rows.setting
    hessian = 1.0 / (abs(ratio) if abs(ratio) > 1e100 else sqrt(1.0 + ratio * ratio))
    return error * hessian, hessian


@portable
def _pseudo_huber(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    gradient, _hessian = _reweighted_pseudo_huber(rows, row, margin)
    return gradient, 1.0


class PseudoHuber(_Robust):
    """d² (sqrt(1 + ((m - y) / d)²) - 1). A leaf takes two reweighted means from the median."""

    derivatives = staticmethod(_pseudo_huber)
    refinements = (_reweighted_pseudo_huber,) * 2

    def setting(self, output: int) -> float:
        return self.params.huber_slope

    def constant(self, output: int) -> float:
        return Pointwise.constant(self, output)
