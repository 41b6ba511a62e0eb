"""Leaf values from exact sums over each leaf's rows: Newton steps and a line search."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE, NOT_A_NUMBER
from gpuboost.portable.exact import total
from gpuboost.portable.intrinsics import atomic_add

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

LEAVES_AT_ONCE = 32_768  # Their exact sums take 37 MB.
MAX_SEARCH_STEPS = 120

# A search runs along the descent direction. `near` is a distance known to fall short of the
# minimum, and `far` one known to pass it. Slopes are relative: 1 at the start, 0 at the minimum.
SEARCH = np.dtype(
    [
        ("start_slope", np.float64),
        ("near", np.float64),
        ("near_slope", np.float64),
        ("far", np.float64),
        ("far_slope", np.float64),
        ("done", np.int64),
    ]
)


@portable
def _round_into(index: int, sums: Array, rounded: Array) -> None:
    rounded[index] = total(sums, index)


@portable
def group_of(leaf: int, first: int) -> int:
    """A leaf's place in the batch that starts at leaf `first`, or a negative number."""
    return leaf - first if leaf < first + LEAVES_AT_ONCE else -1


def leaf_sums(
    backend: Backend,
    program: Callable[..., Any],
    n_rows: int,
    capacity: int,
    *arguments: Any,
    width: int = 2,
) -> Array:
    """Float64 (capacity, width), where `program(row, first, *arguments)` gives (group, *terms)."""
    rounded = backend.empty((capacity, width), np.float64)
    for first in range(0, capacity, LEAVES_AT_ONCE):
        count = min(LEAVES_AT_ONCE, capacity - first)
        sums = backend.reduce.sum_groups(program, n_rows, count, first, *arguments, width=width)
        backend.for_each(_round_into, width * count, sums, rounded[first : first + count], cost=200)
    return rounded


@portable
def _stored_terms(
    row: int, first: int, leaves: Array, gradients: Array, hessians: Array
) -> tuple[int, float, float]:
    return group_of(leaves[row], first), gradients[row], hessians[row]


def derivative_sums(
    backend: Backend, gradients: Array, hessians: Array, leaves: Array, capacity: int
) -> Array:
    """Float64 (capacity, 2): each leaf's G and H, from one output's rows."""
    return leaf_sums(backend, _stored_terms, leaves.size, capacity, leaves, gradients, hessians)


@portable
def add_newton_step(leaf: int, sums: Array, penalty: float, scale: float, steps: Array) -> None:
    curvature = sums[2 * leaf + 1]
    step = -scale * sums[2 * leaf] / (curvature + penalty) if curvature > 0.0 else NOT_A_NUMBER
    steps[leaf] += step


def newton_steps(
    backend: Backend,
    gradients: Array,
    hessians: Array,
    leaves: Array,
    capacity: int,
    penalty: float = 0.0,
    scale: float = 1.0,
) -> Array:
    """-scale G / (H + penalty) in each leaf, from one output's rows. NaN where H is not above 0."""
    sums = derivative_sums(backend, gradients, hessians, leaves, capacity)
    steps = backend.zeros(capacity, np.float64)
    backend.for_each(add_newton_step, capacity, sums, penalty, scale, steps)
    return steps


@portable
def _advance(
    leaf: int,
    sums: Array,
    searches: Array,
    steps: Array,
    iteration: int,
    tolerance: float,
    n_open: Array,
) -> None:
    """Note the slope at this leaf's step, and choose the next step to try."""
    if iteration == 0:
        searches[leaf].start_slope = sums[2 * leaf]
        searches[leaf].far = INFINITE
        if sums[2 * leaf] == 0.0 or not abs(sums[2 * leaf]) < INFINITE:
            steps[leaf] = 0.0 if sums[2 * leaf] == 0.0 else NOT_A_NUMBER
            searches[leaf].done = 1
    if searches[leaf].done != 0:
        return
    distance = abs(steps[leaf])
    slope = sums[2 * leaf] / searches[leaf].start_slope
    # NaN counts as too far: the step has left the loss's domain.
    previous = searches[leaf].near_slope if slope > 0.0 else searches[leaf].far_slope
    progress = 1.0 - slope / previous if previous != 0.0 else 1.0
    # Anderson and Björck's rule: shrink the other end's slope, so that it does not stay put.
    shrink = progress if progress > 0.0 else 0.5
    if slope > 0.0:
        searches[leaf].near = distance
        searches[leaf].near_slope = slope
        searches[leaf].far_slope *= shrink
    else:
        searches[leaf].far = distance
        searches[leaf].far_slope = slope
        searches[leaf].near_slope *= shrink
    near = searches[leaf].near
    far = searches[leaf].far
    if far == INFINITE:
        # A loss may fall for ever, as log loss does in a leaf of one class.
        finished = slope < 1e-6
        distance = max(1.0, distance * (16.0 if slope > 0.9 else 2.0))
    else:
        finished = abs(slope) <= tolerance or far - near <= tolerance * far
        near_slope = searches[leaf].near_slope
        distance = near + (far - near) * (near_slope / (near_slope - searches[leaf].far_slope))
        if not (progress > 0.5 and near < distance < far):
            distance = 0.5 * (near + far)
    if finished:
        searches[leaf].done = 1
    else:
        steps[leaf] = distance if searches[leaf].start_slope < 0.0 else -distance
        atomic_add(n_open, 0, 1)


def line_search(
    backend: Backend, slopes: Callable[[Array], Array], capacity: int, tolerance: float
) -> Array:
    """The step in each leaf at which the loss stops falling, from first derivatives alone.

    `slopes(steps)` gives the `leaf_sums` whose first column is the derivative at those steps. The
    search widens until the slope turns, then closes in by secants and halving.
    """
    steps, searches = backend.zeros(capacity, np.float64), backend.zeros(capacity, SEARCH)
    n_open = backend.empty(1, np.int64)
    for iteration in range(MAX_SEARCH_STEPS):
        backend.clear(n_open)
        sums = slopes(steps)
        backend.for_each(_advance, capacity, sums, searches, steps, iteration, tolerance, n_open)
        if backend.download(n_open)[0] == 0:
            break
    return steps
