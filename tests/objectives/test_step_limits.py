"""Refitted leaves stay sane where a loss has almost no curvature."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import gpuboost as gb
from gpuboost.objectives.objective import make_objective
from gpuboost.params import parse_params
from gpuboost.training import train_together
from tests.objective_cases import on_workers
from tests.problems import assert_same_on_cuda, fit

RANDOM, N = np.random.default_rng(0), 4000
X = RANDOM.normal(size=(5 * N, 4))
SIGNAL = X[:, 0]
RARE = 1.0 * (RANDOM.random(len(X)) < expit(2 * SIGNAL - 6.5))
CLASSES = np.where(RARE, 2, RANDOM.random(len(X)) < expit(2 * X[:, 1])).astype(int)
COUNTS = RANDOM.poisson(0.004 * np.exp(2 * SIGNAL))
SKEWED = RANDOM.gamma(2, np.exp(2.5 * SIGNAL))
CLAIMS = RANDOM.poisson(0.03 * np.exp(1.5 * SIGNAL)) * RANDOM.gamma(2, 500, len(X))
GBDT = {"booster": "gbdt", "max_depth": 6}
LOGISTIC = {"objective": "binary:logistic"}


def softplus_loss(y, margin):
    return gb.math.softplus(margin) - y * margin


def log_loss(y, margins):
    return np.logaddexp(0, margins) - y * margins


def class_loss(y, margins):
    return logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]


def gamma_loss(y, margins):
    return y * np.exp(-margins) + margins


def logistic_derivatives(margins, data):
    return expit(margins) - data.get_label(), expit(margins) * expit(-margins)


def held_out_loss(params, y, loss, n_rounds=40, weight=None, **arguments):
    booster = fit(params, gb.DMatrix(X[:N], y[:N], weight=weight), n_rounds, **arguments)
    return loss(y[N:], booster.predict(X[N:], output_margin=True)).mean()


CASES = {
    "logistic": (LOGISTIC, RARE, log_loss),
    "raw": ({"objective": "binary:logitraw"}, 1 - RARE, log_loss),
    "exponential": (
        {"objective": "binary:exponential", "eta": 0.15},
        RARE,
        lambda y, m: log_loss(y, 2 * m),
    ),
    "softmax": ({"objective": "multi:softprob", "num_class": 3}, CLASSES, class_loss),
    "poisson": (
        {"objective": "count:poisson", "max_delta_step": 0},
        COUNTS,
        lambda y, m: np.exp(m) - y * m,
    ),
    "gamma": ({"objective": "reg:gamma"}, SKEWED, gamma_loss),
    "tweedie": (
        {"objective": "reg:tweedie"},
        CLAIMS,
        lambda y, m: 2 * np.exp(m / 2) + 2 * y * np.exp(-m / 2),
    ),
    "own": ({"objective": gb.loss(softplus_loss, link="logit")}, RARE, log_loss),
    "own, no link": ({"objective": gb.loss(softplus_loss)}, RARE, log_loss),
    "own, first order": ({"objective": gb.loss(softplus_loss, second_order=False)}, RARE, log_loss),
}


@pytest.mark.parametrize(("params", "y", "loss"), CASES.values(), ids=CASES)
def test_gbdt_beats_a_constant_and_keeps_up_with_gbtree(params, y, loss):
    found = held_out_loss(params | GBDT, y, loss)
    assert found < held_out_loss(params, y, loss, 0)
    assert found < 1.1 * held_out_loss(params | {"max_depth": 6}, y, loss)


@pytest.mark.parametrize("objective", ["reg:gamma", "survival:aft"])
def test_gbtree_does_not_run_away_on_labels_that_span_orders_of_magnitude(objective):
    y, params = SKEWED[:N], {"objective": objective, "max_depth": 6}
    if objective == "survival:aft":
        params["aft_loss_distribution"] = "extreme"
    booster = fit(params, gb.DMatrix(X[:N], y, label_lower_bound=y, label_upper_bound=y), 40)
    assert gamma_loss(SKEWED[N:], booster.predict(X[N:], output_margin=True)).mean() < 2


@pytest.mark.parametrize("params", [LOGISTIC, {}], ids=["link", "no link"])
def test_a_function_that_gives_derivatives_is_limited_too(params):
    params = params | {"base_score": 0.01 if params else -4.6}
    found = held_out_loss(params | GBDT, RARE, log_loss, obj=logistic_derivatives)
    assert found < held_out_loss(LOGISTIC, RARE, log_loss, 0)


@pytest.mark.parametrize("scale", [2.0**-14, 2.0**10])
def test_the_scale_of_the_weights_does_not_matter(scale):
    params = LOGISTIC | GBDT | {"min_child_weight": 0}
    found = held_out_loss(params, RARE, log_loss, 10, weight=np.full(N, scale))
    assert found == pytest.approx(held_out_loss(params, RARE, log_loss, 10), rel=1e-9)
    assert found < held_out_loss(LOGISTIC, RARE, log_loss, 0)


def test_a_weight_counts_as_repeated_rows():
    x, y, counts = X[:N, :1] > [1, 2, 2.5, 3], RARE[:N], np.arange(N) % 4
    weighted = fit(LOGISTIC | GBDT, gb.DMatrix(x, y, weight=counts), 3).predict(x)
    repeated = fit(LOGISTIC | GBDT, (x.repeat(counts, axis=0), y.repeat(counts)), 3).predict(x)
    np.testing.assert_allclose(weighted, repeated, rtol=1e-6)
    assert weighted.max() < 0.5


def test_tiny_labels_and_an_outlier_do_not_hold_the_fit_still():
    params, rates = GBDT | {"objective": "count:poisson"}, np.exp(SIGNAL[:N])
    spoiled = np.r_[1e5, rates[1:]]
    for y, expected in ((1e-6 * rates, 1e-6 * rates), (spoiled, rates)):
        found = fit(params, (X[:N], y), 60).predict(X[:N])
        assert np.median(abs(np.log(found / expected))) < 0.1


@pytest.mark.parametrize(
    "function",
    [
        lambda y, m: (m - y) ** 2,
        lambda y, m: gb.math.log1p((m - y) ** 2),
        lambda y, m: gb.math.log(gb.math.cosh(m - y)),
        lambda y, m: (m / y - 1) ** 2,
    ],
)
def test_a_loss_on_the_scale_of_the_labels_is_not_limited(function):
    assert not make_objective(parse_params({"objective": gb.loss(function)})).has_log_margins


def test_one_model_on_both_back_ends_in_pages_and_on_workers(cuda):
    params = LOGISTIC | GBDT | {"max_depth": 3}
    x, y, weights = X[:400], np.arange(400) % 150 == 0, 2.0 + np.arange(400) % 3
    data = gb.DMatrix(x, y, weight=weights)
    assert_same_on_cuda(params, data)
    expected = fit(params, data, 3)
    assert expected.predict(x).max() < 0.5
    parts = np.split(np.arange(400), [1])
    paged = gb.PagedDMatrix(
        lambda: ({"data": x[part], "label": y[part], "weight": weights[part]} for part in parts),
        page_rows=150,
    )
    assert fit(params, paged, 3).save_raw() == expected.save_raw()

    def work(backend, rows):
        return train_together(backend, params, data.slice(rows), 3).save_raw()

    assert on_workers(work, parts) == [expected.save_raw()] * 2


def test_scale_pos_weight_is_limited_as_the_same_weights_by_row_are(device):
    features, labels = np.arange(600)[:, None] < 60, np.arange(600) < 6
    params = {"booster": "gbdt", "objective": "binary:logistic", "device": device, "max_depth": 3}
    by_parameter = gb.train(params | {"scale_pos_weight": 64}, gb.DMatrix(features, labels), 1)
    weights = np.where(labels, 64, 1)
    by_row = gb.train(params, gb.DMatrix(features, labels, weight=weights), 1)
    np.testing.assert_allclose(by_parameter.predict(features), by_row.predict(features), rtol=1e-9)
