"""The rule for cuts in plain Python, and columns that are hard to cut."""

from fractions import Fraction

import numpy as np

from gpuboost.data.binning.bins import make_bins
from gpuboost.layout import DenseValues


def reference_threshold(below, above):
    """Found with NumPy's own float32 conversion."""
    below, above, largest = float(below), float(above), float(np.finfo(np.float32).max)
    low, high = (float(np.float32(np.clip(x, -largest, largest))) for x in (below, above))
    if low == high or above == np.inf:
        middle = below / 2 + above / 2
        return (middle if middle > below else above) + 0.0
    middle = (low + high) / 2
    are_round = all(np.frexp(x)[0] * 2**16 % 1 == 0 for x in (low, high))
    if middle == 0 or (are_round and float(np.float32(middle)) == middle):
        return middle + 0.0
    right = max(np.float32(middle), np.nextafter(np.float32(low), np.float32(high)))
    tie = (float(right) + float(np.nextafter(right, np.float32(low)))) / 2
    return tie if np.float32(tie) == right else np.nextafter(tie, np.inf)


def reference_lows(column, weights, n_bins):
    """The lows of a column's bins, without the missing bin. Weights are whole numbers."""
    counted = ~np.isnan(column) & (weights > 0)
    values, inverse = np.unique(column[counted].astype(np.float64), return_inverse=True)
    mass = np.bincount(inverse, weights[counted]).astype(np.int64)
    if len(values) <= n_bins:
        return np.array([-np.inf, *map(reference_threshold, values[:-1], values[1:])])
    heavy = np.zeros(len(values), bool)
    while True:
        share = Fraction(int(mass[~heavy].sum()), n_bins - int(heavy.sum()))
        heaviest = np.where(heavy, 0, mass).argmax()
        if int(mass[heaviest]) < share:
            break
        heavy[heaviest] = True
    ranks = [int(share * step) for step in range(n_bins - heavy.sum())]
    light = np.searchsorted(np.cumsum(mass * ~heavy), ranks, "right")
    picks = np.union1d(light, np.flatnonzero(heavy))
    behind_heavy = np.flatnonzero(heavy[picks[:-1]] & ~heavy[picks[1:]])
    picks[behind_heavy + 1] = picks[behind_heavy] + 1
    return np.array([-np.inf, *map(reference_threshold, values[picks[1:] - 1], values[picks[1:]])])


def awkward_columns(n_rows, dtype, seed=0):
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=n_rows)
    tiny = np.finfo(dtype).smallest_subnormal
    columns = [
        normal,
        rng.lognormal(0, 8, n_rows),
        np.where(rng.random(n_rows) < 0.9, 0.0, normal),
        np.where(rng.random(n_rows) < 0.3, np.nan, normal),
        rng.zipf(1.4, n_rows),
        rng.integers(-3, 4, n_rows),
        rng.integers(0, 300, n_rows),
        rng.choice([-np.inf, -1.0, -0.0, 0.0, -tiny, tiny, np.inf], n_rows),
        np.where(rng.random(n_rows) < 0.01, -1e30, 1.7e9 + rng.random(n_rows)),
        np.arange(n_rows),
        np.full(n_rows, np.nan),
        np.full(n_rows, 7.0),
    ]
    return np.column_stack(columns).astype(dtype)


def binned(backend, X, weights=None, max_bin=256, n_categories=None, missing=np.nan):
    strides = (X.shape[1], 1) if X.flags.c_contiguous else (1, len(X))
    values = DenseValues(X.ravel("K"), *X.shape, *strides, missing)
    weights = None if weights is None else backend.upload(np.asarray(weights, np.float64))
    n_categories = np.zeros(X.shape[1], int) if n_categories is None else np.array(n_categories)
    return make_bins(backend, values, n_categories, weights, max_bin)


def lows_of(cuts, feature):
    return cuts.lows[cuts.offsets[feature] + 1 : cuts.offsets[feature + 1]]


def bin_matrix(backend, bins):
    """All the bin numbers, as (rows, features)."""
    matrix = np.full((bins.n_rows, bins.cuts.n_features), -1)
    for page in bins.pages():
        rows = matrix[page.first_row : page.first_row + page.n_rows]
        rows[:, bins.cuts.narrow] = backend.download(page.narrow).T
        rows[:, bins.cuts.wide] = backend.download(page.wide).T
    return matrix


def assert_same_cuts(cuts, others):
    np.testing.assert_array_equal(cuts.offsets, others.offsets)
    assert cuts.lows.tobytes() == others.lows.tobytes()
