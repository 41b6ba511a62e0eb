"""Accelerated failure time: log(time) = margin + scale * noise, for times known within bounds.

A noise distribution is three functions of z. `slope` gives the first two derivatives of minus the
log density. `upper` gives the log of the mass above z, and the density over that mass. `lower` does
the same for the mass below. Working from the nearer tail keeps far-off margins finite.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

from gpuboost.layout import Array, Targets
from gpuboost.objectives.labels import first_flagged, raise_together, value_at
from gpuboost.objectives.losses import LEAST_HESSIAN
from gpuboost.objectives.pointwise import Derivatives, Pointwise, Rows
from gpuboost.portable import portable
from gpuboost.portable.elementary import (
    INFINITE,
    erfc,
    exp,
    expm1,
    log,
    scaled_erfc,
    sigmoid,
    softplus,
)
from gpuboost.portable.intrinsics import atomic_min

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives.problem import ObjectiveLike

_SQRT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1.0 / math.sqrt(2.0 * math.pi)
_NARROW = 1e-5  # An interval of z that is narrower counts as a point.


@portable
def _normal_slope(z: float) -> tuple[float, float]:
    return z, 1.0


@portable
def _normal_upper(z: float) -> tuple[float, float]:
    if z > 0.0:
        scaled = 0.5 * scaled_erfc(z * _SQRT_HALF)
        return log(scaled) - 0.5 * z * z, _NORMAL_PEAK / scaled
    mass = 0.5 * erfc(z * _SQRT_HALF)
    return log(mass), _NORMAL_PEAK * exp(-0.5 * z * z) / mass


@portable
def _normal_lower(z: float) -> tuple[float, float]:
    return _normal_upper(-z)


@portable
def _logistic_slope(z: float) -> tuple[float, float]:
    share = sigmoid(z)
    return 2.0 * share - 1.0, 2.0 * share * (1.0 - share)


@portable
def _logistic_upper(z: float) -> tuple[float, float]:
    return -softplus(z), sigmoid(z)


@portable
def _logistic_lower(z: float) -> tuple[float, float]:
    return _logistic_upper(-z)


@portable
def _extreme_slope(z: float) -> tuple[float, float]:
    hazard = exp(min(z, 100.0))
    return hazard - 1.0, hazard


@portable
def _extreme_upper(z: float) -> tuple[float, float]:
    hazard = exp(min(z, 100.0))
    return -hazard, hazard


@portable
def _extreme_lower(z: float) -> tuple[float, float]:
    if z < -40.0:
        return z, 1.0
    hazard = exp(min(z, 100.0))
    return log(-expm1(-hazard)), hazard / expm1(hazard)


# The last is the most that z at the lower bound counts as: beyond it the hessian is lost to
# rounding, and one row would outweigh all the rest.
DISTRIBUTIONS = {
    "normal": (_normal_slope, _normal_upper, _normal_lower, math.inf),
    "logistic": (_logistic_slope, _logistic_upper, _logistic_lower, math.inf),
    "extreme": (_extreme_slope, _extreme_upper, _extreme_lower, 12.0),
}


@functools.cache
def _derivatives(distribution: str) -> Derivatives:
    slope, upper, lower, farthest = DISTRIBUTIONS[distribution]

    @portable
    def densities(low: float, high: float) -> tuple[float, float]:
        """The density at each bound, over the mass between them."""
        if high == INFINITE and low == -INFINITE:
            return 0.0, 0.0
        from_above = low + high > 0.0
        near_mass, near = upper(low) if from_above else lower(high)
        far = 0.0
        if high - low < INFINITE:
            far_mass, far_ratio = upper(high) if from_above else lower(low)
            between = -expm1(far_mass - near_mass)
            near = near / between
            far = far_ratio * exp(far_mass - near_mass) / between
        return (near if from_above else far), (far if from_above else near)

    @portable
    def derivatives(rows: Rows, row: int, margin: float) -> tuple[float, float]:
        scale = rows.setting
        low = (log(max(rows.labels[row], 0.0)) - margin) / scale
        high = (log(rows.upper_bounds[row]) - margin) / scale
        if low > farthest:
            high = farthest + (high - low)
            low = farthest
        if high - low < _NARROW:
            first, second = slope(0.5 * (low + high))
        else:
            at_low, at_high = densities(low, high)
            low_slope, _low_curvature = slope(low if at_low > 0.0 else 0.0)
            high_slope, _high_curvature = slope(high if at_high > 0.0 else 0.0)
            first = at_low - at_high
            second = first * first + at_high * high_slope - at_low * low_slope
        return -first / scale, max(second / (scale * scale), LEAST_HESSIAN)

    return derivatives


@portable
def _flag_bounds(
    row: int, first: Array, lower: Array, upper: Array, weights: Array, weighted: bool
) -> None:
    ordered = (lower[row] >= 0.0 or lower[row] == -INFINITE) and lower[row] <= upper[row]
    valid = ordered and lower[row] < INFINITE and upper[row] > 0.0
    if not valid and (not weighted or weights[row] > 0.0):
        atomic_min(first, 0, row)


def bounds_complaint(backend: Backend, targets: Targets) -> str | None:
    lower, upper, weights = targets.lower_bounds, targets.upper_bounds, targets.weights
    if lower is None or upper is None:
        return "survival:aft needs label_lower_bound and label_upper_bound. Pass both to DMatrix."
    counted = (lower, False) if weights is None else (weights, True)
    row = first_flagged(backend, _flag_bounds, targets.n_rows, lower, upper, *counted)
    if row is None:
        return None
    return (
        f"label_lower_bound is {value_at(backend, lower, row)} and label_upper_bound is "
        f"{value_at(backend, upper, row)} in row {row}, but survival:aft needs 0 <= lower <= upper "
        "and a time above 0 between them. Use 0 or -inf for an unknown lower bound and inf for "
        "an upper."
    )


class AcceleratedFailure(Pointwise):
    """Minus the log of the density at a known time, or of the mass between the bounds."""

    cost = 60

    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        self.derivatives = _derivatives(self.params.aft_loss_distribution)

    @classmethod
    def check(cls, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        raise_together(backend, bounds_complaint(backend, targets))
        if objective.n_outputs != 1:
            raise ValueError("survival:aft has one output. Leave num_class and label out.")

    def rows(self, output: int) -> Rows:
        lower, upper = self.targets.lower_bounds, self.targets.upper_bounds
        scale = self.params.aft_loss_distribution_scale
        return Rows(lower, upper, self.weights, self.weighted, 1.0, scale)
