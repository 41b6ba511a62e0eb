"""Prediction intervals."""

import json

import numpy as np
import pytest

import gpuboost as gb
from tests.fixtures.add_models import FOLDER

pytest.importorskip("sklearn")

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(12_000, 3))
IS_NOISY = X[:, 1] > 0.5
Y = 5 * X[:, 0] + np.where(IS_NOISY, 2.0, 0.4) * RANDOM.exponential(size=len(X))
OLD, NEW = slice(2000), slice(2000, None)


@pytest.fixture(scope="module")
def model():
    return gb.AutoRegressor("fast", device="cpu", verbose=False).fit(X[OLD], Y[OLD])


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_each_tail_has_its_share(model, coverage):
    low, high = model.predict_interval(X[NEW], coverage).T
    for is_outside in (Y[NEW] < low, Y[NEW] > high):
        assert is_outside.mean() == pytest.approx((1 - coverage) / 2, abs=0.03)


def test_noisy_rows_get_wider_intervals(model):
    low, high = model.predict_interval(X[NEW]).T
    is_inside, is_noisy = (low <= Y[NEW]) & (Y[NEW] <= high), IS_NOISY[NEW]
    assert (high - low)[is_noisy].mean() > 3 * (high - low)[~is_noisy].mean()
    assert min(is_inside[is_noisy].mean(), is_inside[~is_noisy].mean()) > 0.85


def test_a_last_quiet_spell_does_not_narrow_the_future():
    days = np.arange(len(X))
    noise = np.where(days // 200 % 2, 0.2, 1.0) * np.random.default_rng(3).normal(size=len(X))
    table, labels = np.column_stack([X, days]), 5 * X[:, 0] + noise
    model = gb.AutoRegressor("fast", device="cpu", verbose=False)
    model.fit(table[OLD], labels[OLD], time=days[OLD])
    low, high = model.predict_interval(table[NEW]).T
    assert np.mean((low <= labels[NEW]) & (labels[NEW] <= high)) == pytest.approx(0.9, abs=0.06)


def test_counts_have_no_negative_bound():
    counts = np.random.default_rng(1).poisson(10 * X[:, 0] ** 2)
    model = gb.AutoRegressor("fast", objective="count:poisson", device="cpu", verbose=False)
    low, high = model.fit(X[OLD], counts[OLD]).predict_interval(X[NEW]).T
    assert low.min() == 0
    assert np.mean((low <= counts[NEW]) & (counts[NEW] <= high)) == pytest.approx(0.9, abs=0.05)


def test_bounds_stay_where_labels_can_be():
    shares = (X[OLD, 0] + np.random.default_rng(2).normal(0, 0.2, 2000)).clip(0, 1)

    def extremes(labels, **arguments):
        model = gb.AutoRegressor("fast", device="cpu", verbose=False, **arguments)
        bounds = model.fit(X[OLD], labels).predict_interval(X[NEW], 0.99)
        return bounds.min(), bounds.max()

    assert extremes(shares, objective="reg:logistic") == (0, 1)
    assert extremes(shares)[0] == 0 and extremes(shares - 0.01)[0] < -0.01


def test_few_rows_cannot_promise_much():
    model = gb.AutoRegressor("fast", device="cpu", verbose=False).fit(X[:20], Y[:20])
    with pytest.warns(UserWarning, match=r"20 rows.*0\.9048 at most"):
        model.predict_interval(X[:1], 0.99)


@pytest.mark.parametrize("coverage", [0, 1, 90, "most"])
def test_a_bad_coverage(model, coverage):
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X[:1], coverage)


@pytest.mark.parametrize("text", ["", "[]", '{"spread": 1, "quantiles": [], "n_rows": 3}'])
def test_a_damaged_attribute(model, text):
    damaged, booster = gb.AutoRegressor(), model.get_booster().copy()
    booster.set_attr(intervals=text)
    damaged.load_model(booster.save_raw())
    with pytest.raises(ValueError, match="'intervals' is damaged"):
        damaged.predict_interval(X[:1])


def test_stored_intervals_still_open():
    model, rows = gb.AutoRegressor(), json.loads((FOLDER / "exposure.expected").read_text())["rows"]
    model.load_model(FOLDER / "exposure.json")
    expected = [[1.2531996003, 6.9189701181], [0.0060036376, 5.5931307317]]
    np.testing.assert_allclose(model.predict_interval(np.array(rows[:2])), expected, atol=1e-9)
