"""booster="gblinear"."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.backends.queue import WorkQueue
from gpuboost.boosting import linear, linear_columns
from gpuboost.boosting.fit import Fit
from gpuboost.boosting.loop import add_round
from gpuboost.params import parse_params
from tests.objective_cases import on_workers

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(120, 7)) + RANDOM.normal(size=(120, 1))) * (RANDOM.random((120, 7)) < 0.5)
Y = X @ [2, -1, 0.5, 0, 0, 0.02, 1] + 3 + RANDOM.normal(size=120) / 5
WEIGHTS = RANDOM.integers(0, 4, 120) * 0.7
LINEAR = {"booster": "gblinear", "device": "cpu"}


def train(rounds, x=X, y=Y, weight=WEIGHTS, model=None, **params):
    data = gb.DMatrix(x, label=y, weight=weight)
    return gb.train(LINEAR | params, data, rounds, xgb_model=model)


def coefficients(booster):
    return booster._model.learner.weights[:, 0]


@pytest.fixture
def shared_blocks(monkeypatch):
    monkeypatch.setattr(linear_columns, "FEWEST_BLOCKS", 2)
    monkeypatch.setattr(linear_columns, "BLOCKS_PER_ENTRY", 0.7)


def test_converges_to_ridge():
    from sklearn.linear_model import Ridge

    ridge = Ridge(alpha=0.3 * WEIGHTS.sum()).fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(train(100, reg_lambda=0.3).predict(X), ridge.predict(X), atol=1e-9)


@pytest.mark.parametrize("selector", ["cyclic", "shuffle", "random", "greedy", "thrifty", "shared"])
def test_converges_to_the_elastic_net(selector, request):
    from sklearn.linear_model import ElasticNet

    params = {"feature_selector": selector, "updater": "coord_descent"}
    if selector == "shared":
        params, _ = {}, request.getfixturevalue("shared_blocks")
    booster = train(100, reg_lambda=0.05, reg_alpha=0.15, eta=1, **params)
    net = ElasticNet(alpha=0.2, l1_ratio=0.75, tol=1e-14).fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(coefficients(booster), net.coef_, atol=1e-8)
    assert ((coefficients(booster) == 0) == (net.coef_ == 0)).all() and (net.coef_ == 0).any()


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "binary:logistic", "base_score": 0.5}, Y > 3),
        ({"objective": "multi:softprob", "num_class": 3, "base_score": 0}, np.digitize(Y, [2, 4])),
    ],
)
def test_rounds_match_xgboost(params, y):
    xgboost = pytest.importorskip("xgboost")
    params = params | {"updater": "coord_descent", "lambda": 0.01, "alpha": 0.01, "nthread": 1}
    theirs = xgboost.train(LINEAR | params, xgboost.DMatrix(X, y, weight=WEIGHTS), 3)
    expected = theirs.predict(xgboost.DMatrix(X))
    np.testing.assert_allclose(train(3, y=y, **params).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("shares", [False, True])
def test_one_model_whatever_the_layout_device_order_or_workers(shares, cuda, request):
    if shares:
        unshared = train(2).save_raw()
        request.getfixturevalue("shared_blocks")
        assert train(2).save_raw() != unshared
    expected = train(2)
    rows = np.random.default_rng(1).permutation(np.flatnonzero(WEIGHTS))
    for other in (
        train(2, device="cuda"),
        train(2, sparse.csr_array(X)),
        train(2, sparse.csr_array(X), device="cuda"),
        train(2, np.where(X == 0, np.nan, X)),
        train(2, np.asfortranarray(X[rows]), Y[rows], WEIGHTS[rows]),
    ):
        assert other.save_raw() == expected.save_raw()

    def work(backend, part):
        data = gb.DMatrix(X[part], label=Y[part], weight=WEIGHTS[part])
        fit = Fit(backend, parse_params(LINEAR), data)
        add_round(fit), add_round(fit)
        return fit.finish().learner.weights.tobytes()

    assert set(on_workers(work, np.split(rows, [20]))) == {coefficients(expected).tobytes()}


def test_resumes_to_the_bit():
    params = {"feature_selector": "shuffle", "eta": 0.1, "seed": 3}
    half = gb.Booster(model_file=train(10, **params).save_raw())
    assert train(10, model=half, **params).save_raw() == train(20, **params).save_raw()
    assert train(20, **params | {"seed": 4}).save_raw() != train(20, **params).save_raw()


@pytest.mark.parametrize("selector", ["greedy", "thrifty"])
def test_top_k_moves_only_the_strongest_features(selector):
    moved = np.flatnonzero(coefficients(train(1, feature_selector=selector, top_k=1)))
    assert moved.tolist() == [0]


def test_tolerance_ends_training():
    assert 3 < train(1000, tolerance=1e-4).num_boosted_rounds() < 100


@pytest.mark.parametrize(
    ("x_scale", "y_scale", "eta"), [(1e4, 1, 0.5), (1, 1e-5, 0.5), (1, 1, 0.003)], ids=str
)
def test_small_steps_do_not_pass_for_convergence(x_scale, y_scale, eta):
    x, y = X * x_scale, (Y - np.average(Y, weights=WEIGHTS)) * y_scale
    booster = train(2000, x, y, tolerance=0.001 if eta < 0.5 else 0.01, eta=eta)
    assert booster.num_boosted_rounds() < 2000
    assert np.std(booster.predict(x) - y) < 0.4 * np.std(y)


def test_any_tolerance_keeps_a_round_and_a_converged_fit_stays_converged(device):
    assert train(5, tolerance=1e9, device=device).save_raw() == train(1).save_raw()
    done = train(100, tolerance=0.05, device=device)
    assert train(100, model=done, tolerance=0.05, device=device).save_raw() == done.save_raw()


FAR = np.column_stack([2020 + X[:, 0], 1.7e9 + 20 * X[:, 1], X[:, 2:], np.full(120, 0.1)])


def test_columns_far_from_zero_are_learned():
    booster = train(100, FAR)
    np.testing.assert_allclose(booster.predict(FAR), train(100).predict(X), atol=1e-4)
    assert abs(coefficients(booster)[-1]) < 100  # A constant column is not centred into noise.


def test_centring_keeps_the_minimum_of_the_penalised_loss():
    from sklearn.linear_model import Ridge

    ridge = Ridge(alpha=0.3 * WEIGHTS.sum()).fit(FAR, Y, WEIGHTS)
    found = train(100, FAR, reg_lambda=0.3).predict(FAR)
    np.testing.assert_allclose(found, ridge.predict(FAR), atol=1e-5)


def test_centred_columns_give_one_model_everywhere(cuda):
    x = FAR.copy()
    x[3::40, 0] = 0
    expected, rows = train(2, x), np.random.default_rng(1).permutation(np.flatnonzero(WEIGHTS))
    for other in (
        train(2, x, device="cuda"),
        train(2, sparse.csr_array(x), device="cuda"),
        train(2, sparse.csr_array(x)),
        train(2, x[rows], Y[rows], WEIGHTS[rows]),
        train(1, x, model=train(1, x)),
    ):
        assert other.save_raw() == expected.save_raw()

    def work(backend, part):
        data = gb.DMatrix(x[part], label=Y[part], weight=WEIGHTS[part])
        fit = Fit(backend, parse_params(LINEAR), data)
        add_round(fit), add_round(fit)
        return fit.finish().learner.weights.tobytes()

    assert set(on_workers(work, np.split(rows, [20]))) == {coefficients(expected).tobytes()}


@pytest.mark.parametrize(
    ("objective", "usual", "special"),
    [("binary:logistic", 0.001, 0.7), ("count:poisson", 1, 200), ("reg:gamma", 1, 1e-4)],
)
def test_a_small_group_far_from_the_rest_does_not_run_away(device, objective, usual, special):
    x = (np.arange(4000) < 8)[:, None] * 1.0
    y = np.where(x[:, 0], special, usual)
    booster = train(60, x, y, None, objective=objective, device=device)
    np.testing.assert_allclose(booster.predict(x), y, rtol=0.02)


def test_evaluation_sets_follow_the_model():
    history = {}
    data, held_out = gb.DMatrix(X[:80], label=Y[:80]), gb.DMatrix(X[80:], label=Y[80:])
    booster = gb.train(LINEAR, data, 5, evals=[(held_out, "test")], evals_result=history)
    expected = np.sqrt(np.mean((booster.predict(X[80:]) - Y[80:]) ** 2))
    assert history["test"]["rmse"][-1] == pytest.approx(expected)


def test_what_it_cannot_use_is_named():
    x = X.copy()
    x[[17, 30], [4, 1]] = np.inf
    with pytest.raises(ValueError, match="'f4' is infinite in row 17"):
        train(1, x, weight=None)
    with pytest.raises(ValueError, match="overflowed in round 0"):
        train(1, X * 1e200)
    pandas = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="'kind' is categorical"):
        train(1, pandas.DataFrame({"size": X[:, 0], "kind": ["a", "b"] * 60}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_varies_only_by_float32_rounding_gets_no_large_coefficient(device, dtype):
    random = np.random.default_rng(0)
    totals = random.dirichlet(np.ones(5), 300).astype(np.float32).sum(axis=1)
    labels = random.normal(size=300)
    data = gb.DMatrix(totals[:, None].astype(dtype), labels)
    booster = gb.train({"booster": "gblinear", "device": device}, data, 10)
    assert abs(booster.predict(np.array([[0.999]]))[0]) < 0.5


@pytest.mark.parametrize(("most", "is_recorded"), [(21, True), (20, False)])
def test_a_long_sweep_is_not_recorded(monkeypatch, most, is_recorded):
    recorded, record = [], WorkQueue.record

    def watch(queue, work, *rest):
        recorded.append(work.__module__)
        return record(queue, work, *rest)

    monkeypatch.setattr(WorkQueue, "record", watch)
    monkeypatch.setattr(linear, "MOST_REPLAYED_UPDATES", most)
    train(2, y=np.arange(120) % 3, objective="multi:softprob", num_class=3)
    assert (linear.__name__ in recorded) == is_recorded


def test_replayed_sweeps_follow_a_changing_eta(device):
    etas = [0.5, 0.5, 0.5, 0.2, 0.5, 0.9]
    one_by_one = None
    for eta in etas:
        one_by_one = train(1, model=one_by_one, eta=eta)
    schedule = gb.callback.LearningRateScheduler(etas[1:])  # It sets eta after each round.
    data, params = (
        gb.DMatrix(X, label=Y, weight=WEIGHTS),
        LINEAR | {"device": device, "eta": etas[0]},
    )
    whole = gb.train(params, data, len(etas), callbacks=[schedule])
    np.testing.assert_array_equal(coefficients(whole), coefficients(one_by_one))
