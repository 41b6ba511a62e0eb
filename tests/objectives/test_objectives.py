"""Pointwise losses, softmax and links, against formulas written in NumPy."""

import json

import numpy as np
import pytest
from scipy import optimize, special

from gpuboost.backends import select_backend
from gpuboost.objectives import NAMES, from_config, make_objective
from gpuboost.params import parse_params
from tests.objective_cases import bind, coupled_differences, derivatives, on_workers
from tests.reference_losses import BINARY, CASES, MARGINS, POSITIVE, REAL, problem_of

# No constant is better than another for ranking or Cox, and softmax has its own test.
WITH_CONSTANT = [name for name in CASES if not name.startswith(("rank:", "survival:cox", "multi:"))]


def objective(**params):
    return make_objective(parse_params(params))


@pytest.mark.parametrize("name", WITH_CONSTANT)
def test_starts_at_the_best_constant(name):
    loss, [constant] = CASES[name].loss, problem_of(name).best_constant()
    bounds = (-0.99 if "squaredlog" in name else -5, 5)
    best = optimize.minimize_scalar(
        lambda m: loss(m).sum(), bounds=bounds, options={"xatol": 1e-10}
    )
    assert loss(constant).sum() <= best.fun + 1e-10


def test_softmax_matches_finite_differences_on_both_back_ends(cuda):
    labels, weights = np.arange(12) % 3 * 1.0, np.arange(12) % 5 * 1.0
    margins = np.random.default_rng(1).normal(size=(4, 12))

    def loss(m):
        return -weights @ special.log_softmax(m, axis=0)[labels.astype(int), np.arange(12)]

    params = {"objective": "multi:softprob", "num_class": 4}
    problem, on_cuda = (bind(params, labels, b, weights=weights) for b in (None, cuda))
    first, second = coupled_differences(loss, margins)
    found = derivatives(problem, margins + 1000)
    np.testing.assert_allclose(found, [first, 2 * second], atol=1e-5)
    assert found.tobytes() == derivatives(on_cuda, margins + 1000).tobytes()
    shares = np.bincount(labels.astype(int), weights, 4) / weights.sum()
    np.testing.assert_allclose(special.softmax(problem.best_constant()), shares, atol=1e-9)
    assert problem.best_constant().tobytes() == on_cuda.best_constant().tobytes()


def test_each_output_fits_its_own_column_or_level():
    margins = np.stack([MARGINS, -MARGINS])
    problem = bind({}, [REAL, POSITIVE])
    np.testing.assert_array_equal(derivatives(problem, margins)[0], margins - [REAL, POSITIVE])
    np.testing.assert_allclose(problem.best_constant(), [REAL.mean(), POSITIVE.mean()])
    problem = bind({"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.1]}, REAL)
    expected = np.quantile(REAL, [0.9, 0.1], method="inverted_cdf")
    np.testing.assert_array_equal(problem.best_constant(), expected)


def test_scale_pos_weight_is_a_weight_on_the_positives():
    scaled = bind({"objective": "binary:logistic", "scale_pos_weight": 3}, BINARY)
    weighted = bind({"objective": "binary:logistic"}, BINARY, weights=1 + 2 * BINARY)
    np.testing.assert_array_equal(derivatives(scaled, MARGINS), derivatives(weighted, MARGINS))
    assert scaled.best_constant() == weighted.best_constant()
    with pytest.warns(UserWarning, match="scale_pos_weight has no effect on count:poisson"):
        bind({"objective": "count:poisson", "scale_pos_weight": 3}, BINARY)


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("reg:squaredlogerror", -1.0),
        ("reg:gamma", 0.0),
        ("reg:tweedie", -0.5),
        ("count:poisson", -1.0),
        ("binary:logistic", 2.0),
        ("binary:exponential", -1.0),
        ("binary:hinge", 0.5),
        ("multi:softmax", 3.0),
        ("multi:softprob", 0.5),
        ("rank:map", 2.0),
        ("rank:ndcg", 32.0),
    ],
)
def test_a_bad_label_is_named_unless_its_weight_is_zero(name, bad, backend):
    params = {"objective": name, "num_class": 3 if "multi" in name else 0}
    labels, weights = np.ones(70), np.ones(70)
    labels[[5, 41, 66]], weights[5] = bad, 0
    with pytest.raises(ValueError, match=f"label is {bad} in row 41, but {name} needs"):
        bind(params, labels, backend, weights=weights)


def test_a_row_of_weight_zero_may_hold_any_label():
    params, weights = {"objective": "reg:squaredlogerror"}, np.array([0.0, 1, 1])
    problem = bind(params, [-5, 1, 2], weights=weights)
    assert problem.best_constant() == bind(params, [1, 2]).best_constant()
    assert derivatives(problem, np.zeros(3))[:, 0].tolist() == [0, 0]


def test_every_worker_hears_of_a_bad_label():
    def work(backend, labels):
        with pytest.raises(ValueError, match=r"On worker 1: label is 7.0 in row 1") as raised:
            bind({"objective": "binary:logistic"}, labels, backend)
        return str(raised.value)

    assert len(set(on_workers(work, [[0, 1], [1, 7]]))) == 1


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({"objective": "binary:logistc"}, BINARY, "Did you mean 'binary:logistic'"),
        ({"objective": "multi:softprob"}, BINARY, "needs num_class"),
        ({"objective": "reg:quantileerror"}, REAL, "needs quantile_alpha"),
        ({"objective": "binary:logistic", "num_class": 2}, BINARY, "label has 1 column"),
        ({"objective": "binary:logistic"}, [[0, 1, 5], [0, 5, 1]], "row 1, column 1"),
        ({"objective": "survival:cox"}, [REAL, REAL], "label has 2 column"),
        ({"objective": "survival:aft"}, POSITIVE, "needs label_lower_bound"),
        ({"objective": lambda y, m: m}, REAL, "plain function"),
        ({"num_class": 10**9}, BINARY, "the limit is"),
    ],
)
def test_mistakes_are_explained(params, labels, message):
    with pytest.raises(ValueError, match=message):
        bind(params, labels)


@pytest.mark.parametrize("name", ["binary:logistic", "binary:exponential", "count:poisson"])
def test_a_single_class_starts_finite(name):
    assert -30 < bind({"objective": name}, np.zeros(5)).best_constant()[0] < -10


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"objective": "binary:logistic"}, special.expit),
        ({"objective": "binary:exponential"}, lambda m: special.expit(2 * m)),
        ({"objective": "binary:hinge"}, lambda m: m > 0),
        ({"objective": "binary:logitraw"}, lambda m: m),
        ({"objective": "reg:gamma"}, np.exp),
        ({"objective": "multi:softprob", "num_class": 3}, lambda m: special.softmax(m, axis=0)),
        ({"objective": "multi:softmax", "num_class": 3}, lambda m: m.argmax(0, keepdims=True)),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.5, 0.6, 0.4]},
            lambda m: np.sort(m, axis=0)[[1, 2, 0]],
        ),
    ],
)
def test_predictions_agree_on_both_back_ends_and_for_one_row(params, expected, cuda):
    loss, margins = make_objective(parse_params(params), 3), REAL[:99].reshape(3, 33) * 9
    found = loss.predictions(select_backend("cpu"), margins)
    np.testing.assert_allclose(found, expected(margins), rtol=1e-13)
    assert cuda.download(loss.predictions(cuda, cuda.upload(margins))).tobytes() == found.tobytes()
    assert loss.predict_row(margins[:, 7].copy()).tobytes() == found[:, 7].tobytes()


@pytest.mark.parametrize("name", ["binary:logistic", "binary:exponential", "reg:gamma"])
def test_base_score_is_on_the_scale_of_predictions(name):
    loss = objective(objective=name)
    np.testing.assert_allclose(loss.score_of(loss.margin_of(0.2)), [0.2])
    with pytest.raises(ValueError, match=r"base_score is 0\.0"):
        loss.margin_of(0)
    with pytest.raises(ValueError, match="base_score has 2 values"):
        loss.margin_of([0.2, 0.3])


@pytest.mark.parametrize("name", NAMES)
def test_a_config_survives_json(name):
    levels = {"quantile_alpha": [0.1, 0.9], "expectile_alpha": 0.3, "huber_slope": 2.5}
    made = objective(objective=name, num_class=3 if "multi" in name else 0, **levels)
    loaded = from_config(json.loads(json.dumps(made.config)))
    assert (loaded.config, loaded.kind) == (made.config, made.kind)
    assert loaded.default_metric == made.default_metric


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"name": ["reg:gamma"]},
        {"name": "reg:gamma", "n_outputs": 10**12},
        {"name": "reg:gamma", "n_outputs": True},
        {"name": "reg:gamma", "device": "cuda"},
        {"name": "reg:gamma", "link": "gaps"},
        {"name": "reg:huber", "huber_slope": {}},
        {"name": "reg:quantileerror", "n_outputs": 3, "quantile_alpha": [0.1, 0.2]},
        {"name": "user", "link": ["log"]},
    ],
)
def test_a_damaged_config_is_refused(config):
    with pytest.raises(ValueError, match=r"objective|n_outputs|link|huber_slope"):
        from_config(config)
