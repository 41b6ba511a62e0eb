"""The CPU's scans of one histogram choose what the shared formulas would, to the bit."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.split import SMALL, scan_numbers
from gpuboost.backends.stages import split
from gpuboost.backends.stages.growing import SPLIT, STATE, TOTALS


@kernel
def _scan_numbers(state, totals, g, h, merits, best):
    scan_numbers(state[0], totals[0], 0, 0, g, h, merits, best[0])


def record(dtype, **fields):
    array = np.zeros(1, dtype)
    for name, value in fields.items():
        array[name] = value
    return array


def plain(array):
    """The record with Python's numbers, on which portable functions run as they are written."""
    return SimpleNamespace(**dict(zip(array.dtype.names, array[0].item(), strict=True)))


@pytest.mark.parametrize("n_bins", [2, 3, 6, 40])
@pytest.mark.parametrize("large", [0, SMALL - 5000, -SMALL - 5000, 2**59 + 1])
@pytest.mark.parametrize("where", ["g", "h", "g that cancels"])
def test_sums_of_any_size_get_the_exact_score(n_bins, large, where):
    random = np.random.default_rng(n_bins)
    g, h = random.integers(-999, 999, n_bins), random.integers(0, 999, n_bins)
    (h if where == "h" else g)[n_bins // 2] += abs(large) if where == "h" else large
    g[-1] -= large * (where == "g that cancels")
    g, h = g.cumsum(), h.cumsum()
    state = record(STATE, scaled_lambda=0.3, scaled_alpha=7.7, least_h=100)
    totals, best = record(TOTALS, g=g[-1], h=h[-1]), record(SPLIT, merit=split.NO_SPLIT)
    expected = plain(best)
    for bin in range(n_bins - 1):
        for default_left in range(bin == 0, 2):
            left = [int(sums[bin] - sums[0] * (not default_left)) for sums in (g, h)]
            score = split.split_score(plain(state), plain(totals), 0, *left)
            if split.beats(score, order := split.order_of(0, bin, default_left), expected):
                split.record_split(expected, score, 0.0, order, *left, 0)
    _scan_numbers(state, totals, g, h, np.empty(n_bins), best)
    assert plain(best) == expected


@pytest.mark.parametrize("bounded", [0, 1])
@pytest.mark.parametrize("scaled_lambda", [0.0, 0.9, 4096.0, 1e30])
def test_a_feature_that_only_ties_with_the_best_is_not_passed_over(bounded, scaled_lambda):
    random = np.random.default_rng(0)
    for _ in range(300):
        sizes = 2 ** random.integers(0, random.integers(1, 54), 12)
        h = random.integers(1, sizes + 1)
        g = (h * random.choice([0.0, 0.3, -3.0])).astype(int) + random.integers(-99, 99, 12)
        g, h, least_h = g.cumsum(), h.cumsum(), h[1 : random.integers(2, 5)].sum()
        state = record(STATE, scaled_lambda=scaled_lambda, least_h=least_h, bounded=bounded)
        totals = record(TOTALS, g=g[-1], h=h[-1], lower=-2.0, upper=2.0)
        alone = record(SPLIT, merit=split.NO_SPLIT)
        _scan_numbers(state, totals, g, h, np.empty(12), alone)
        best = record(SPLIT, merit=alone["merit"], feature=1)
        _scan_numbers(state, totals, g, h, np.empty(12), best)
        assert plain(best) == plain(alone) or alone["merit"] == split.NO_SPLIT
