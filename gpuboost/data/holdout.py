"""The rule by which the estimators and the command line keep rows back for validation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost import param_values
from gpuboost.data.rows import number_queries

_FRACTION = param_values.number(0, 1, low_excluded=True, high_excluded=True)


def hold_out(
    argument: str,
    fraction: float,
    seed: int,
    n_rows: int,
    *,
    classes: NDArray[Any] | None = None,
    queries: NDArray[Any] | None = None,
    weights: NDArray[Any] | None = None,
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Masks of the rows to train on and to hold out. Rows of weight 0 are in neither.

    `fraction`, which errors call `argument`, is a share of the queries if there are any, or else
    of each class, or else of the rows. The optional arrays have an entry for each row.
    """
    fraction = _FRACTION(argument, fraction)
    counted = np.ones(n_rows, np.bool_) if weights is None else weights > 0
    held = np.zeros(n_rows, np.bool_)
    if queries is not None:
        numbers = number_queries(queries[counted])
        strata = np.zeros(numbers.max(initial=-1) + 1)
        held[counted] = _choose(strata, fraction, seed)[numbers]
    else:
        strata = np.zeros(counted.sum()) if classes is None else classes[counted]
        held[counted] = _choose(strata, fraction, seed)
    if not held.any():
        raise ValueError(
            f"{argument} cannot hold anything out of {len(strata)} "
            f"{'sample(s)' if queries is None else 'queries'} and still train; pass more data"
        )
    return counted & ~held, held


def _choose(strata: NDArray[np.float64], fraction: float, seed: int) -> NDArray[np.bool_]:
    """That share of each stratum, rounded to at least one, but never all of it."""
    shuffled = np.random.RandomState(seed % 2**32).permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    quotas = np.minimum(np.maximum(np.rint(fraction * counts), 1), counts - 1)
    held = np.empty(len(strata), np.bool_)
    held[order] = np.arange(len(strata)) < np.repeat(starts + quotas, counts)
    return held
