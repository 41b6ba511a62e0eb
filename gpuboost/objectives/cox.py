"""Cox's proportional hazards, with Breslow's rule for ties.

A label is a time, negated if the row was censored then. A row is at risk at every time up to its
own. The loss sums, over events, the log of the total hazard at risk minus the event's margin.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array, Targets
from gpuboost.objectives.losses import LEAST_HESSIAN
from gpuboost.objectives.problem import ObjectiveLike, Problem
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, log
from gpuboost.portable.exact import total
from gpuboost.portable.intrinsics import floor
from gpuboost.portable.keys import ordered_key

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

# A running sum is in fixed point: DIGITS digits of 31 bits, as shares of the whole sum.
DIGITS = 6
_BASE = 2.0**31
_FARTHEST = 30.0  # From the mean margin. The digits span the squares of such hazards' ratios.


class Timeline(NamedTuple):
    """The rows in order of time. `firsts` and `lasts` are the places of each run of equal times."""

    n_rows: int
    rows: Array
    firsts: Array
    lasts: Array
    labels: Array
    weights: Array
    weighted: bool


class RunningSums(NamedTuple):
    digits: Array  # int64 (DIGITS, n_rows)
    whole: Array  # float64 (1,)


@portable
def _time_key(row: int, labels: Array, keys: Array) -> None:
    keys[row] = ordered_key(abs(labels[row]))


@portable
def _count_below(keys: Array, rows: Array, n_rows: int, key: int) -> int:
    low = 0
    high = n_rows
    while low < high:
        middle = (low + high) >> 1
        if keys[rows[middle]] < key:
            low = middle + 1
        else:
            high = middle
    return low


@portable
def _find_ties(place: int, keys: Array, line: Timeline) -> None:
    key = keys[line.rows[place]]
    line.firsts[place] = _count_below(keys, line.rows, line.n_rows, key)
    line.lasts[place] = _count_below(keys, line.rows, line.n_rows, key + 1) - 1


@portable
def _value(place: int, values: Array) -> float:
    return values[place]


@portable
def _round_whole(index: int, sums: Array, whole: Array) -> None:
    whole[0] = total(sums, 0)


@portable
def _write_digits(place: int, values: Array, n_rows: int, sums: RunningSums) -> None:
    share = values[place] / sums.whole[0] if values[place] > 0.0 else 0.0
    share = share if share <= 1.0 else 0.0  # NaN, if the whole overflowed.
    for index in range(DIGITS):
        digit = floor(share * _BASE)
        share = share * _BASE - digit
        sums.digits[index * n_rows + place] = int(digit)


@portable
def _sum_between(sums: RunningSums, n_rows: int, first: int, last: int) -> float:
    share = 0.0
    for index in range(DIGITS):
        start = (DIGITS - 1 - index) * n_rows
        before = sums.digits[start + first - 1] if first > 0 else 0
        share = (share + float(sums.digits[start + last] - before)) / _BASE
    return share * sums.whole[0]


@portable
def _weight(line: Timeline, row: int) -> float:
    return line.weights[row] if line.weighted else 1.0


@portable
def _weighted_margin(row: int, line: Timeline, margins: Array) -> tuple[float, float]:
    return _weight(line, row) * margins[row], _weight(line, row)


@portable
def _write_centre(index: int, sums: Array, centre: Array) -> None:
    centre[0] = total(sums, 0) / total(sums, 1)


@portable
def _write_hazard(
    place: int, line: Timeline, margins: Array, centre: Array, hazards: Array
) -> None:
    row = line.rows[place]
    distance = max(-_FARTHEST, min(margins[row] - centre[0], _FARTHEST))
    hazards[place] = _weight(line, row) * exp(distance)


@portable
def _write_shares(
    place: int, line: Timeline, hazards: RunningSums, shares: Array, squares: Array
) -> None:
    row = line.rows[place]
    at_risk = _sum_between(hazards, line.n_rows, line.firsts[place], line.n_rows - 1)
    counts = line.labels[row] > 0.0 and at_risk > 0.0
    shares[place] = _weight(line, row) / at_risk if counts else 0.0
    squares[place] = shares[place] / at_risk if counts else 0.0


@portable
def _event_loss(
    place: int, line: Timeline, hazards: Array, at_risk: RunningSums
) -> tuple[float, float]:
    row = line.rows[place]
    weight = _weight(line, row)
    if line.labels[row] <= 0.0 or weight == 0.0:
        return 0.0, 0.0
    rivals = _sum_between(at_risk, line.n_rows, line.firsts[place], line.n_rows - 1)
    return weight * log(rivals * weight / hazards[place]), weight


@portable
def _write_gradients(
    place: int,
    line: Timeline,
    hazards: Array,
    shares: RunningSums,
    squares: RunningSums,
    gradients: Array,
    hessians: Array,
) -> None:
    row = line.rows[place]
    hazard = hazards[place]
    expected = hazard * _sum_between(shares, line.n_rows, 0, line.lasts[place])
    spread = hazard * (hazard * _sum_between(squares, line.n_rows, 0, line.lasts[place]))
    weight = _weight(line, row)
    gradients[row] = expected - (weight if line.labels[row] > 0.0 else 0.0)
    hessians[row] = max(expected - spread, weight * LEAST_HESSIAN)


class Cox(Problem):
    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        if backend.comm.size > 1:
            raise ValueError(
                "survival:cox compares every row with every later one, so it cannot be spread "
                "over workers. Train in one process, or use survival:aft."
            )
        n_rows = self.n_rows
        keys, firsts, lasts = (backend.empty(n_rows, np.int64) for _ in range(3))
        backend.for_each(_time_key, n_rows, targets.labels, keys)
        self._line = Timeline(
            n_rows,
            backend.argsort(keys),
            firsts,
            lasts,
            targets.labels,
            self.weights,
            self.weighted,
        )
        backend.for_each(_find_ties, n_rows, keys, self._line, cost=100)

    def best_constant(self) -> NDArray[np.float64]:
        """Every constant is as good as any other."""
        return np.zeros(1)

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int = 0) -> None:
        backend, line, n_rows = self.backend, self._line, self.n_rows
        shares, squares = (backend.empty(n_rows, np.float64) for _ in range(2))
        hazards, at_risk = self._hazards(margins)
        backend.for_each(_write_shares, n_rows, line, at_risk, shares, squares, cost=20)
        passed = self._running_sums(shares), self._running_sums(squares)
        backend.for_each(
            _write_gradients, n_rows, line, hazards, *passed, gradients, hessians, cost=30
        )

    def sum_loss(self, margins: Array, out: Array) -> None:
        """Write two exact sums: the loss, and the weight of the events."""
        arguments = self._line, *self._hazards(margins)
        self.backend.reduce.sum(_event_loss, self.n_rows, *arguments, width=2, out=out)

    def _hazards(self, margins: Array) -> tuple[Array, RunningSums]:
        backend, line, n_rows = self.backend, self._line, self.n_rows
        hazards, centre = backend.empty(n_rows, np.float64), backend.empty(1, np.float64)
        sums = backend.reduce.sum(_weighted_margin, n_rows, line, margins, width=2)
        backend.for_each(_write_centre, 1, sums, centre)
        backend.for_each(_write_hazard, n_rows, line, margins, centre, hazards, cost=10)
        return hazards, self._running_sums(hazards)

    def _running_sums(self, values: Array) -> RunningSums:
        """Of values that are not negative. The order of rows with equal times cannot matter."""
        backend, n_rows = self.backend, self.n_rows
        sums = RunningSums(backend.empty((DIGITS, n_rows), np.int64), backend.empty(1, np.float64))
        backend.for_each(_round_whole, 1, backend.reduce.sum(_value, n_rows, values), sums.whole)
        backend.for_each(_write_digits, n_rows, values, n_rows, sums, cost=15)
        return sums._replace(digits=backend.reduce.cumsum(sums.digits))
