"""Row sampling. A row that is left out has its derivatives set to zero for that tree."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Gradients
from gpuboost.backends.stages.quantize import EXPONENTS
from gpuboost.layout import Array, Targets
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.portable.exact import LIMBS, total
from gpuboost.portable.intrinsics import sqrt
from gpuboost.portable.random import mix, uniform

ROW_STREAM = 0
HESSIAN_SHARE = 0.1  # Of h squared, in a row's size.
REFINEMENTS = 8


class _Draw(NamedTuple):
    g: Array
    h: Array
    first: int
    rate: float
    by_gradient: bool
    certain_size: Array  # float64 (1,): rows of this size are always drawn.
    numbered: bool
    numbers: Array  # From `number_rows`, unless every row's number is its index.


@portable
def _size(draw: _Draw, row: int) -> float:
    g, h = draw.g[draw.first + row], draw.h[draw.first + row]
    return sqrt(g * g + HESSIAN_SHARE * h * h)


@portable
def _factor(draw: _Draw, state: Array, row: int) -> float:
    """0 for a row that is left out. Sampling by gradient scales the others up, to be unbiased."""
    number = draw.numbers[row] if draw.numbered else row
    luck = uniform(mix(state[0].key, ROW_STREAM), number)
    if not draw.by_gradient:
        return 1.0 if luck < draw.rate else 0.0
    chance = min(_size(draw, row) / draw.certain_size[0], 1.0)
    return 1.0 / chance if luck < chance else 0.0


@portable
def _draw_row(row: int, draw: _Draw, state: Array, g: Array, h: Array) -> None:
    factor = _factor(draw, state, row)
    g[row], h[row] = factor * draw.g[draw.first + row], factor * draw.h[draw.first + row]


@portable
def _mask_row(row: int, draw: _Draw, state: Array, leaves: Array, out: Array) -> None:
    out[row] = leaves[row] if _factor(draw, state, row) > 0.0 else -1


@portable
def _tally(row: int, draw: _Draw) -> tuple[float, float]:
    size = _size(draw, row)
    return (size, 0.0) if size < draw.certain_size[0] else (0.0, 1.0)


@portable
def _refine(index: int, sums: Array, wanted: float, certain_size: Array) -> None:
    """The size at which the uncertain rows' chances would fill the rest of the sample."""
    uncertain, places = total(sums, 0), wanted - total(sums, 1)
    if uncertain > 0.0 and places > 0.0:
        certain_size[0] = uncertain / places


@portable
def _restart(index: int, certain_size: Array) -> None:
    certain_size[0] = math.inf


@portable
def _counts_before(row: int, weighted: bool, weights: Array, flags: Array) -> None:
    flags[row] = int(row > 0 and (not weighted or weights[row - 1] > 0.0))


def number_rows(backend: Backend, targets: Targets) -> Array:
    """int64: the rows of positive weight before each, in the whole data set."""
    if targets.row_numbers is not None:
        return targets.row_numbers
    flags, weighted = backend.empty(targets.n_rows, np.int64), targets.weights is not None
    weights = targets.weights if weighted else backend.empty(0, np.float64)
    backend.for_each(_counts_before, targets.n_rows, weighted, weights, flags)
    return backend.reduce.cumsum(flags)


@portable
def _counts(row: int, weights: Array) -> float:
    return float(weights[row] > 0.0)


class RowSample:
    """`gradients` holds what a tree is grown on: the caller's arrays, or a sample of one output."""

    def __init__(
        self, backend: Backend, params: Params, targets: Targets, g: Array, h: Array
    ) -> None:
        self._backend, self._n_rows = backend, targets.n_rows
        self.n_rows_everywhere = sum(backend.comm.allgather(targets.n_rows))
        self._draw: _Draw | None = None
        if params.subsample < 1:
            self._draw = self._plan(params, targets, g, h)
            g, h = (backend.empty(targets.n_rows, np.float64) for _ in "gh")
        self.gradients = Gradients(
            g.reshape(-1),
            h.reshape(-1),
            targets.n_rows,
            backend.empty(targets.n_rows, np.int32),
            backend.zeros(2 * EXPONENTS, np.int64),
            backend.zeros(3, np.int64),
        )

    def _plan(self, params: Params, targets: Targets, g: Array, h: Array) -> _Draw:
        backend, n_rows, weights = self._backend, targets.n_rows, targets.weights
        numbered = targets.row_numbers is not None or weights is not None
        numbers = number_rows(backend, targets) if numbered else backend.empty(0, np.int64)
        by_gradient = params.sampling_method == "gradient_based"
        if by_gradient:
            count = n_rows
            if weights is not None:
                sums = backend.reduce.sum(_counts, n_rows, weights, local=True)
                count = int(backend.reduce.totals(sums)[0])
            self._wanted = params.subsample * sum(backend.comm.allgather(count))
            self._sums = backend.empty((2, LIMBS), np.int64)
        size = backend.zeros(1, np.float64)
        return _Draw(g, h, 0, params.subsample, by_gradient, size, numbered, numbers)

    def first(self, output: int) -> int:
        """Where an output's derivatives start in `gradients`."""
        return output * self._n_rows if self._draw is None else 0

    def draw(self, state: Array, output: int) -> None:
        if self._draw is None:
            return
        backend, n_rows = self._backend, self._n_rows
        self._draw = draw = self._draw._replace(first=output * n_rows)
        if draw.by_gradient:
            backend.for_each(_restart, 1, draw.certain_size)
            for _ in range(REFINEMENTS):
                backend.reduce.sum(_tally, n_rows, draw, width=2, out=self._sums)
                backend.for_each(_refine, 1, self._sums, self._wanted, draw.certain_size)
        backend.for_each(_draw_row, n_rows, draw, state, self.gradients.g, self.gradients.h, cost=4)

    def mask(self, state: Array, leaves: Array, out: Array) -> None:
        if self._draw is None:
            self._backend.copy_into(out, leaves)
        else:
            self._backend.for_each(_mask_row, self._n_rows, self._draw, state, leaves, out, cost=4)
