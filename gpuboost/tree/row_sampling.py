"""Which rows a tree learns from: its mask, and row sampling, uniform or by gradient."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.layout import Array, Targets
from gpuboost.portable import portable
from gpuboost.portable.exact import total
from gpuboost.portable.intrinsics import sqrt
from gpuboost.portable.random import mix, uniform
from gpuboost.tree.batch import Batch, TreeSpec

ROW_STREAM = 0
HESSIAN_SHARE = 0.1  # Of h squared, in a row's size.
REFINEMENTS = 8


class Draw(NamedTuple):
    """All that decides one tree's sample, besides the key in its STATE."""

    g: Array  # (n_outputs, n_rows)
    h: Array
    n_outputs: int
    n_rows: int
    rate: float
    by_gradient: bool
    certain_size: Array  # float64 (1,): rows of this size are always drawn.
    numbered: bool
    numbers: Array  # From `number_rows`, unless every row's number is its index.
    masked: bool
    mask: Array


@portable
def _size(draw: Draw, row: int) -> float:
    squared = 0.0
    for output in range(draw.n_outputs):
        g, h = draw.g[output * draw.n_rows + row], draw.h[output * draw.n_rows + row]
        squared += g * g + HESSIAN_SHARE * h * h
    return sqrt(squared) if not draw.masked or draw.mask[row] else 0.0


@portable
def factor_of(draw: Draw, state: Array, row: int) -> float:
    """0 for a row that is left out. Sampling by gradient scales the others up, to be unbiased."""
    number = draw.numbers[row] if draw.numbered else row
    luck = uniform(mix(state[0].key, ROW_STREAM), number)
    if not draw.by_gradient:
        return 1.0 if luck < draw.rate and (not draw.masked or draw.mask[row]) else 0.0
    chance = min(_size(draw, row) / draw.certain_size[0], 1.0)
    return 1.0 / chance if luck < chance else 0.0


@portable
def sampled_leaf(row: int, draw: Draw, state: Array, leaves: Array, out: Array) -> None:
    """As `leaves`, with -1 for the rows that are left out."""
    out[row] = leaves[row] if factor_of(draw, state, row) > 0.0 else -1


@portable
def _tally(row: int, draw: Draw) -> tuple[float, float]:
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
def _counts(row: int, weighted: bool, weights: Array, masked: bool, mask: Array) -> float:
    return float((not weighted or weights[row] > 0.0) and (not masked or mask[row]))


@portable
def _copy_masked(index: int, values: Array, mask: Array, n_rows: int, out: Array) -> None:
    out[index] = values[index] if mask[index % n_rows] else 0.0


def within_mask(backend: Backend, spec: TreeSpec, values: Array) -> Array:
    """float64 (..., n_rows) values, with zeros for the rows outside the tree's mask."""
    if spec.mask is None:
        return values
    out = backend.empty(values.shape, np.float64)
    backend.for_each(_copy_masked, values.size, values, spec.mask, spec.mask.size, out, cost=2)
    return out


class RowSampler:
    def __init__(self, batch: Batch) -> None:
        self._batch, backend, targets = batch, batch.backend, batch.targets
        self.samples = not all(spec.takes_every_row for spec in batch.specs)
        self._numbered = self.samples and not (targets.row_numbers is targets.weights is None)
        self._numbers = backend.empty(0, np.int64)
        if self._numbered:
            self._numbers = number_rows(backend, targets)
        self._no_mask, self._no_size = backend.empty(0, np.bool_), backend.empty(0, np.float64)
        by_gradient = [
            spec
            for spec in batch.specs
            if spec.params.sampling_method == "gradient_based" and spec.params.subsample < 1
        ]
        masks = {id(spec.mask): spec.mask for spec in by_gradient}
        counts = {identity: self._count_rows(mask) for identity, mask in masks.items()}
        self._wanted = {spec: spec.params.subsample * counts[id(spec.mask)] for spec in by_gradient}
        self._certain_sizes = {spec: backend.empty(1, np.float64) for spec in by_gradient}

    def _count_rows(self, mask: Array | None) -> float:
        """Those of positive weight, over all workers."""
        reduce, weights = self._batch.backend.reduce, self._batch.targets.weights
        sums = reduce.sum(
            _counts,
            self._batch.n_rows,
            weights is not None,
            self._no_size if weights is None else weights,
            mask is not None,
            self._no_mask if mask is None else mask,
        )
        return float(reduce.totals(sums)[0])

    def draw(self, spec: TreeSpec, g: Array, h: Array) -> Draw:
        """`g` and `h` are the derivatives of the tree's output, or of all of them."""
        return Draw(
            g,
            h,
            n_outputs=len(g) if g.ndim == 2 else 1,
            n_rows=self._batch.n_rows,
            rate=spec.params.subsample,
            by_gradient=spec in self._wanted,
            certain_size=self._certain_sizes.get(spec, self._no_size),
            numbered=self._numbered,
            numbers=self._numbers,
            masked=spec.mask is not None,
            mask=self._no_mask if spec.mask is None else spec.mask,
        )

    def calibrate(self, spec: TreeSpec, draw: Draw) -> None:
        """Needed for each tree before its draw is used."""
        if not draw.by_gradient:
            return
        backend = self._batch.backend
        backend.for_each(_restart, 1, draw.certain_size)
        for _ in range(REFINEMENTS):
            sums = backend.reduce.sum(_tally, draw.n_rows, draw, width=2)
            backend.for_each(_refine, 1, sums, self._wanted[spec], draw.certain_size)
