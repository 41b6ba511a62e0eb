"""Cuts: exact weighted quantiles, which depend only on a column's values and weights."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import Lows, offsets_of, places_in
from gpuboost.layout import Array, Cuts
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_max, float_bits, rint

WEIGHT_BITS = 30  # The weights of 2**32 rows add up within int64.
RUN = 32


@portable
def _find_largest(index: int, weights: Array, n_rows: int, largest_bits: Array) -> None:
    largest = 0.0
    for row in range(index * RUN, min((index + 1) * RUN, n_rows)):
        if weights[row] > largest:
            largest = weights[row]
    atomic_max(largest_bits, 0, float_bits(largest))


@portable
def _round_weight(row: int, weights: Array, unit: float, whole: Array) -> None:
    whole[row] = 0
    if weights[row] > 0.0:
        whole[row] = max(int(rint(min(weights[row] / unit, float(1 << WEIGHT_BITS)))), 1)


def whole_weights(backend: Backend, weights: Array | None) -> Array | None:
    """The weights as int64, scaled by a power of two. Only a weight of 0 or less becomes 0."""
    largest = None
    if weights is not None:
        bits = backend.zeros(1, np.int64)
        backend.for_each(
            _find_largest, -(-weights.size // RUN), weights, weights.size, bits, cost=RUN
        )
        largest = float(backend.download(bits).view(np.float64)[0])
    exponent = math.frexp(max(each or 0.0 for each in backend.comm.allgather(largest)))[1]
    if weights is None:
        return None
    unit = max(math.ldexp(1.0, exponent - WEIGHT_BITS), math.ulp(0.0))
    whole = backend.empty(weights.size, np.int64)
    backend.for_each(_round_weight, weights.size, weights, unit, whole, cost=2)
    return whole


def make_cuts(n_categories: NDArray[np.int64], numeric: Lows) -> Cuts:
    """The cuts of all features, from the bins of the numeric ones."""
    is_categorical = n_categories > 0
    counts = n_categories.astype(np.int64)
    counts[~is_categorical] = np.maximum(numeric.counts, 1)
    offsets = offsets_of(counts + 1)
    lows = (np.arange(offsets[-1]) - np.repeat(offsets[:-1] + 1, counts + 1)).astype(np.float64)
    firsts = offsets[:-1][~is_categorical] + 1
    lows[places_in(firsts, numeric.counts)] = numeric.values
    lows[firsts] = -math.inf
    lows[offsets[:-1]] = math.nan
    return Cuts(offsets, lows, is_categorical)


def join_cuts(parts: list[Cuts]) -> Cuts:
    """The cuts of runs of features, side by side."""
    return Cuts(
        offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.lows for part in parts]),
        np.concatenate([part.is_categorical for part in parts]),
    )
