"""The value that each loss gives a leaf."""

import numpy as np
import pytest
from scipy import optimize, special

from gpuboost.objectives import quantiles
from gpuboost.objectives.leaves import LEAVES_AT_ONCE
from tests.objective_cases import bind, derivatives, leaf_steps, on_workers

RANDOM = np.random.default_rng(0)
N, CAPACITY = 300, 7
LEAVES = RANDOM.choice([-1, 1, 2, 4, 6], N)
LABELS, MARGINS = RANDOM.standard_t(2, N).round(1), RANDOM.normal(size=N).round(1)
WEIGHTS = RANDOM.integers(0, 4, N) * 1.0
RESIDUALS = LABELS - MARGINS


def by_leaf(statistic, values=RESIDUALS, counts=WEIGHTS):
    """Whole weights count as repeats."""
    parts = [values[leaf == LEAVES].repeat(counts[leaf == LEAVES].astype(int)) for leaf in range(7)]
    return [statistic(part) if len(part) else np.nan for part in parts]


def steps(params, backend=None, labels=LABELS, weights=WEIGHTS):
    return leaf_steps(bind(params, labels, backend, weights=weights), MARGINS, LEAVES, CAPACITY)


@pytest.mark.parametrize("level", [0.0, 0.25, 0.5, 0.93, 1.0])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_leaf_takes_the_exact_quantile(level, weights, backend):
    params = {"objective": "reg:quantileerror", "quantile_alpha": level}
    expected = by_leaf(
        lambda part: np.quantile(part, level, method="averaged_inverted_cdf"),
        counts=np.ones(N) if weights is None else weights,
    )
    np.testing.assert_allclose(steps(params, backend, weights=weights), expected, atol=1e-15)


def test_the_median_of_two_rows_is_between_them(backend):
    problem = bind({"objective": "reg:absoluteerror"}, [-1e300, 3e300, 1e-300, 3e-300], backend)
    found = leaf_steps(problem, np.zeros(4), np.array([0, 0, 1, 1]), 2)
    np.testing.assert_allclose(found, [1e300, 2e-300], rtol=1e-15)


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_quantiles_ignore_the_scale_of_the_weights(scale):
    params = {"objective": "reg:absoluteerror"}
    np.testing.assert_array_equal(steps(params, weights=WEIGHTS * scale), steps(params))


@pytest.mark.parametrize("counters", [CAPACITY << 4, CAPACITY])
def test_narrower_digits_for_large_trees_give_the_same_quantiles(counters, monkeypatch):
    monkeypatch.setattr(quantiles, "MAX_COUNTERS", counters)
    np.testing.assert_allclose(steps({"objective": "reg:absoluteerror"}), by_leaf(np.median))


@pytest.mark.parametrize("adaptive", [False, True])
def test_huber_takes_friedmans_step(adaptive, backend):
    distances = abs(RESIDUALS).repeat(WEIGHTS.astype(int))
    slope = np.quantile(distances, 0.9, method="averaged_inverted_cdf") if adaptive else 0.7

    def step(part):
        return np.median(part) + np.clip(part - np.median(part), -slope, slope).mean()

    params = {"objective": "reg:huber"} | (
        {"huber_alpha": 0.9} if adaptive else {"huber_slope": 0.7}
    )
    np.testing.assert_allclose(steps(params, backend), by_leaf(step))


def test_pseudo_huber_nearly_minimises_each_leaf():
    def minimum(part):
        return optimize.minimize_scalar(lambda step: np.hypot(1, part - step).sum()).x

    found = steps({"objective": "reg:pseudohubererror"})
    np.testing.assert_allclose(found, by_leaf(minimum), atol=0.05)


def test_smooth_losses_take_a_newton_step(backend):
    np.testing.assert_allclose(steps({"booster": "gbdt"}, backend), by_leaf(np.mean))
    labels, p = (LABELS > 0) * 1.0, special.expit(MARGINS)
    found = steps({"booster": "gbdt", "objective": "binary:logistic"}, backend, labels)
    expected = np.divide(by_leaf(np.sum, labels - p), by_leaf(np.sum, p * (1 - p)))
    np.testing.assert_allclose(found, expected)


def test_softmax_takes_friedmans_step():
    labels, margins = np.arange(N) % 3, MARGINS * [[1], [-1], [0.5]]
    problem = bind({"booster": "gbdt", "num_class": 3}, labels, weights=WEIGHTS)
    p = special.softmax(margins, axis=0)[1]
    newton = np.divide(by_leaf(np.sum, (labels == 1) - p), by_leaf(np.sum, p * (1 - p)))
    np.testing.assert_allclose(leaf_steps(problem, margins, LEAVES, CAPACITY, 1), newton * 2 / 3)


def test_more_leaves_than_one_batch():
    leaves = np.array([0, LEAVES_AT_ONCE - 1, LEAVES_AT_ONCE, LEAVES_AT_ONCE + 4, -1])
    problem = bind({"booster": "gbdt"}, [1, 2, 3, 4, 5])
    found = leaf_steps(problem, np.zeros(5), leaves, LEAVES_AT_ONCE + 5)
    assert found[leaves[:4]].tolist() == [1, 2, 3, 4]
    assert np.isfinite(found).sum() == 4


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:huber", "huber_alpha": 0.8},
        {"objective": "reg:expectileerror", "expectile_alpha": 0.8},
    ],
)
def test_workers_and_row_order_change_nothing(params):
    def work(backend, rows):
        problem = bind(params, LABELS[rows], backend, weights=WEIGHTS[rows] / 3)
        found = leaf_steps(problem, MARGINS[rows], LEAVES[rows], CAPACITY)
        return problem.best_constant().tobytes(), found.tobytes()

    parts = np.split(np.random.default_rng(1).permutation(N), [0, 100])  # The first is empty.
    assert on_workers(work, parts) == [work(None, np.arange(N))] * 3


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e20, 0), (1, 1e9)])
def test_the_search_for_a_constant_works_at_any_scale(scale, offset):
    params = {"objective": "reg:expectileerror", "expectile_alpha": 0.8}
    [tame], problem = bind(params, LABELS).best_constant(), bind(params, LABELS * scale + offset)
    assert abs(derivatives(bind(params, LABELS), np.full(N, tame))[0].sum()) < 1e-10
    assert (problem.best_constant()[0] - offset) / scale == pytest.approx(tame, abs=1e-5)
