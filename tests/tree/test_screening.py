"""The GPU's float32 bounds on split scores hold, and near-ties still go as on the CPU."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cuda.histogram import histogram_source
from gpuboost.backends.stages import split
from gpuboost.backends.stages.growing import STATE, TOTALS
from gpuboost.backends.stages.nodes import LEAST_GAIN
from gpuboost.portable import portable
from tests.problems import assert_same_on_cuda

N_CASES = 30_000
BOUNDING = """
extern "C" __global__ void bound_splits(
    const State* states, const Totals* totals, const long long* splits, double* out) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    const Screen screen(states[at], totals[at], (int)splits[3 * at]);
    const longlong2 left = make_longlong2(splits[3 * at + 1], splits[3 * at + 2]);
    const Interval found = screen.is_plain ? screen.bound<true>(left) : screen.bound<false>(left);
    out[3 * at] = found.low, out[3 * at + 1] = found.high, out[3 * at + 2] = screen.centre;
}
"""


@portable
def _score(at, states, totals, splits, scores):
    state, total = states[at], totals[at]
    weight = split.weight_of(state, total.g, total.h, total.lower, total.upper)
    total.score = split.score_at(state, total.g, total.h, weight)
    sign, g, h = splits[3 * at], splits[3 * at + 1], splits[3 * at + 2]
    scores[at] = split.split_score(state, total, sign, g, h)


def awkward_splits(random, n):
    """Sums of every size, with weights, alpha and bounds that often nearly coincide."""

    def either(*options):
        return np.choose(random.integers(len(options), size=n), np.broadcast_arrays(*options))

    def sizes(least, most):
        return 2.0 ** random.uniform(least, most, n)

    def signed(least, most):
        return sizes(least, most) * random.choice([-1, 1], n)

    def near(values):
        return values * (1 + either(0, signed(-30, -18), signed(-18, 1)))

    states, totals = np.zeros(n, STATE), np.zeros(n, TOTALS)
    left_h = sizes(0, 61).astype(np.int64)
    right_h = np.clip(either(left_h, sizes(0, 61), left_h * sizes(-8, 8)), 1, 2**61).astype(int)
    states["scaled_lambda"] = lam = either(0, sizes(-5, 40), left_h * sizes(-9, 2), sizes(-99, 99))
    left_g = either(signed(0, 30), signed(-1, 61))
    weight = -left_g / (left_h + lam)
    right_g = either(near(-weight * (right_h + lam)), near(-left_g), signed(-1, 61))
    left_g, right_g = (np.clip(g, -(2**61), 2**61).astype(np.int64) for g in (left_g, right_g))
    states["scaled_alpha"] = abs(
        either(0, 0, 0, near(left_g), near(left_g + right_g), sizes(-9, 70))
    )
    states["bounded"], states["least_h"] = random.integers(2, size=n), either(1, 1, 1, 1, 2, left_h)
    one = either(near(weight), weight * signed(-9, 3), signed(-160, 70), 0)
    ends = np.sort([one, either(near(one), -one, np.inf, -np.inf)], axis=0)
    totals["lower"], totals["upper"] = np.where(states["bounded"], ends, [[-np.inf], [np.inf]])
    totals["g"], totals["h"] = left_g + right_g, left_h + right_h
    return states, totals, np.c_[random.integers(-1, 2, n) * states["bounded"], left_g, left_h]


def test_the_bounds_hold_the_float64_score(cuda):
    states, totals, splits = awkward_splits(np.random.default_rng(0), N_CASES)
    arrays = [cuda.upload(array) for array in (states, totals, splits)]
    scores, out = cuda.empty(N_CASES, np.float64), cuda.empty((N_CASES, 3), np.float64)
    cuda.for_each(_score, N_CASES, *arrays, scores)
    kernel = cuda.runtime.kernel(histogram_source("tree") + BOUNDING, "bound_splits")
    kernel(N_CASES // 100, 100, *arrays, out)
    scores, totals = cuda.download(scores), cuda.download(arrays[1])
    low, high, centre = cuda.download(out).astype(np.longdouble).T

    with np.errstate(invalid="ignore"):
        curve = (totals["h"] + 2 * states["scaled_lambda"].astype(np.longdouble)) * centre**2
        pull = 2 * totals["g"].astype(np.longdouble) * centre
        values = scores + (pull + 4 * states["scaled_alpha"] * abs(centre) + curve)
    is_dropped, is_bounded = high == -np.inf, np.isfinite(high)
    assert np.all(((low <= values) & (values <= high))[is_bounded])
    assert np.all((scores - totals["score"] <= abs(totals["score"]) * LEAST_GAIN)[is_dropped])
    assert np.all(low[~is_bounded] == -np.inf)
    assert np.isfinite(low).mean() > 0.4 and (is_dropped & np.isfinite(scores)).mean() > 0.02


def tied_derivatives():
    """Opposite gradients around a gap of zeros, whose two edges tie. They are in one lane, in two,
    or in two runs. With heavy rows at the ends, float32 can tell no threshold from another."""
    random, places = np.random.default_rng(0), np.arange(700) - 349.5
    ends, ones = abs(places) > 349, np.ones(700)
    for gap in (2, 30, 250):
        yield np.sign(places) * (abs(places) > gap), ones
    for weight in (1e7, 1e11):
        heavy = np.where(ends, weight, 1)
        yield np.where(ends, np.sign(places), random.normal(size=700)) * heavy, heavy
    yield 1 + 1e-4 * random.integers(2, size=700), ones  # The node's score dwarfs every gain.


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"lambda": 0, "min_child_weight": 0},
        {"random_thresholds": 200},
        {"alpha": 1.5, "min_child_weight": 3},
        {"max_delta_step": 0.25},
        {"max_delta_step": 1e-50},
        {"monotone_constraints": [-1]},
        {"lambda": 1e30},
    ],
    ids=str,
)
@pytest.mark.parametrize("column", ["one run", "three runs", "missing"])
def test_ties_and_near_ties_go_as_on_the_cpu(cuda, params, column):
    values = np.arange(700.0) // (1 if column == "three runs" else 4)
    if column == "missing":
        values[[9, -10]] = np.nan
    turns = iter(2 * [*tied_derivatives()])
    params = {"max_bin": 1024, "max_depth": 2, "base_score": 0} | params
    assert_same_on_cuda(
        params, gb.DMatrix(values[:, None], np.zeros(700)), 6, obj=lambda *_: next(turns)
    )
