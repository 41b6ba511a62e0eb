"""Keeps refitted leaves from running away where the loss has almost no curvature.

A least-squares tree can give a leaf to one row of a rare class. At a probability p its Newton step
is 1 / p, and its loss has no minimum at all. So a leaf whose gradients sum to G may step no further
than |G| / C, as if its hessians summed to at least C. That leaves a well-filled leaf as it is.

Where margins are logarithms, C is `EVIDENCE` typical gradients, Σ g² / Σ |g| over the tree's rows,
which is about 4 for log loss. It follows the scale of the labels and weights, and is at most
1 / `EVIDENCE` of Σ |g|, so that an outlier cannot hold the other rows still.

The margins of an `obj` function have no known scale. There C is at most 1 and `min_child_weight`,
which every leaf of squared error has.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuboost.layout import Array, Targets
from gpuboost.objectives.leaves import group_of, leaf_sums
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE
from gpuboost.portable.exact import total
from gpuboost.portable.intrinsics import atomic_min, float_bits

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives.objective import Objective

EVIDENCE = 8.0
LONGEST_LOG_STEP = 4.0  # Multiplies the odds or the mean by 55.
RUN = 32  # Rows for each atomic operation.


class Bounds(NamedTuple):
    unit_weight: float  # The weight that counts as one observation.
    logs_in_margin: float  # 2 for the exponential loss, whose margin is half the log odds.
    most_curvature: float  # The most that C may be.
    longest_step: float


class RowWeights(NamedTuple):
    """An array that is not needed is any other of the same length."""

    weighted: bool
    weights: Array
    positive_weight: float  # scale_pos_weight, where the loss applies it.
    labels: Array


@portable
def _leaf_gradient(row: int, first: int, leaves: Array, gradients: Array) -> tuple[int, float]:
    return group_of(leaves[row], first), gradients[row]


@portable
def _gradient_sizes(
    row: int, leaves: Array, gradients: Array, rows: RowWeights
) -> tuple[float, float]:
    """A row of weight 2 counts as two rows."""
    weight = rows.weights[row] if rows.weighted else 1.0
    if rows.positive_weight != 1.0 and rows.labels[row] == 1.0:
        weight *= rows.positive_weight
    size = abs(gradients[row]) if leaves[row] >= 0 else 0.0
    return size, (size * (size / weight) if weight > 0.0 else 0.0)


@portable
def _limit_step(leaf: int, sums: Array, sizes: Array, bounds: Bounds, steps: Array) -> None:
    if abs(steps[leaf]) > 0.0:
        whole, reach = total(sizes, 0), bounds.longest_step
        typical = bounds.unit_weight * total(sizes, 1) / whole if whole > 0.0 else 0.0
        curvature = min(min(EVIDENCE * typical, whole / EVIDENCE), bounds.most_curvature)
        if curvature > 0.0:
            reach = min(abs(sums[leaf]) / curvature, reach)
        reach /= bounds.logs_in_margin
        steps[leaf] = min(max(steps[leaf], -reach), reach)


@portable
def _counted_weight(row: int, weights: Array) -> tuple[float, float]:
    return weights[row], (1.0 if weights[row] > 0.0 else 0.0)


@portable
def _find_least(run: int, weights: Array, n_rows: int, least_bits: Array) -> None:
    least = INFINITE
    for row in range(run * RUN, min((run + 1) * RUN, n_rows)):
        if weights[row] > 0.0:
            least = min(least, weights[row])
    atomic_min(least_bits, 0, float_bits(least))


def _unit_weight(backend: Backend, weights: Array | None) -> float:
    """1, unless the weights are on another scale: then their least or their mean."""
    if weights is None:
        return 1.0
    reduce, bits = backend.reduce, backend.upload(np.array([float_bits(INFINITE)]))
    backend.for_each(_find_least, -(-weights.size // RUN), weights, weights.size, bits, cost=RUN)
    least = min(backend.comm.allgather(float(backend.download(bits).view(np.float64)[0])))
    whole, count = reduce.totals(reduce.sum(_counted_weight, weights.size, weights, width=2))
    return min(max(least, 1.0), float(whole) / max(float(count), 1.0))


class StepLimit:
    """The limit for one fit. Every process must make the same calls."""

    def __init__(
        self, backend: Backend, targets: Targets, objective: Objective, is_custom: bool
    ) -> None:
        self._backend, self._weights, self._labels = backend, targets.weights, targets.labels
        is_balanced = objective.scales_positives and not is_custom
        self._positive_weight = objective.params.scale_pos_weight if is_balanced else 1.0
        self._has_log_margins = objective.has_log_margins
        self._logs_in_margin = 2.0 if objective.kind.link == "half_logit" else 1.0
        self._unit_weight = _unit_weight(backend, targets.weights)

    def apply(
        self, steps: Array, leaves: Array, gradients: Array, output: int, min_child_weight: float
    ) -> None:
        """Shorten the leaves' `steps` in place. `leaves` has -1 for rows that are left out."""
        backend, rows = self._backend, (leaves, gradients)
        weights = RowWeights(
            self._weights is not None,
            gradients if self._weights is None else self._weights,
            self._positive_weight,
            gradients
            if self._labels is None or self._positive_weight == 1
            else self._labels[output],
        )
        sums = leaf_sums(backend, _leaf_gradient, leaves.size, steps.size, *rows, width=1)
        sizes = backend.reduce.sum(_gradient_sizes, leaves.size, *rows, weights, width=2)
        bounds = Bounds(self._unit_weight, self._logs_in_margin, INFINITE, LONGEST_LOG_STEP)
        if not self._has_log_margins:
            bounds = Bounds(self._unit_weight, 1.0, min(min_child_weight, 1.0), INFINITE)
        backend.for_each(_limit_step, steps.size, sums, sizes, bounds, steps, cost=400)
