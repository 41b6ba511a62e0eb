"""`validation_fraction`: a seeded part of the training rows, kept back for evaluation."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuboost import param_values
from gpuboost.data.dmatrix import DMatrix

_FRACTION = param_values.number(0, 1, low_excluded=True, high_excluded=True)


def hold_out(data: DMatrix, fraction: float, seed: int, stratify: bool) -> tuple[DMatrix, DMatrix]:
    """(training rows, validation rows). Queries stay whole, and rows of weight 0 are in neither."""
    fraction = _FRACTION("validation_fraction", fraction)
    sizes = data.get_group()
    unit_of_row = np.repeat(np.arange(len(sizes)), sizes) if len(sizes) else None
    n_units = len(sizes) or data.num_row()
    weights = data.get_weight()
    if len(weights) > n_units:
        weights = weights[np.cumsum(sizes) - 1]
    counted = weights > 0 if len(weights) else np.ones(n_units, np.bool_)
    labels = data.get_label() if stratify else np.empty(0)
    strata = labels[counted] if labels.shape == (n_units,) else np.zeros(counted.sum())
    held = np.zeros(n_units, np.bool_)
    held[counted] = _choose(strata, fraction, seed)
    if not held.any():
        raise ValueError(
            f"validation_fraction cannot hold anything out of {len(strata)} "
            f"{'queries' if len(sizes) else 'sample(s)'} and still train; pass more data"
        )
    kept = counted & ~held
    if unit_of_row is not None:
        kept, held = kept[unit_of_row], held[unit_of_row]
    return data.slice(kept), data.slice(held)


def _choose(strata: NDArray[np.float64], fraction: float, seed: int) -> NDArray[np.bool_]:
    """That share of each stratum, rounded to at least one, but never all of it."""
    shuffled = np.random.RandomState(seed % 2**32).permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    quotas = np.minimum(np.maximum(np.rint(fraction * counts), 1), counts - 1)
    held = np.empty(len(strata), np.bool_)
    held[order] = np.arange(len(strata)) < np.repeat(starts + quotas, counts)
    return held
