"""`gb.loss` and `gb.math`."""

import copy
import math
import pickle

import numpy as np
import pytest
from scipy import optimize

import gpuboost as gb
from gpuboost.objectives import from_config, make_objective
from gpuboost.objectives.user import compiled
from gpuboost.params import parse_params
from tests.objective_cases import bind, derivatives, differences, leaf_steps

RANDOM = np.random.default_rng(0)
LABELS, MARGINS = RANDOM.uniform(0.1, 2, 90), RANDOM.uniform(0.1, 2, 90)
LEAVES = np.arange(90) % 4 - 1
M = gb.math


@gb.loss(link="logit")
def logistic(y, margin):
    return M.softplus(margin) - y * margin


@gb.loss
def pinball(y, margin):
    return M.maximum(0.75 * (y - margin), 0.25 * (margin - y))


TERMS = [
    lambda y, m: np.float64(2) * (m - y) ** 4 / 3 - -m,
    lambda y, m: y / m + m / (1 + m * y) + m**-2 + m**0.5,
    lambda y, m: abs(m - y) ** 2.5 + 2**m + y**m + M.power(m, m),
    lambda y, m: M.exp(y * m) + M.expm1(-m) + M.log(m + y) + M.log1p(m * m) + M.sqrt(m + y),
    lambda y, m: M.sigmoid(y * m) + M.softplus(-m) + M.tanh(m) + M.erf(m) + M.erfc(y * m),
    lambda y, m: M.log(M.cosh(m - y)) + M.sinh(m) + M.lgamma(y + 1) * m + M.floor(y) * m,
    lambda y, m: M.where((m > y) & ~(y <= 0.5) | (y == 7), m**3, M.log(2) * m) * (y != 0),
    lambda y, m: M.clip(m, 0.5, 1.5) ** 2 + M.sign(m - y) * m + M.minimum(m, y) * M.abs(m),
]


@pytest.mark.parametrize("term", TERMS)
def test_traced_derivatives_match_finite_differences(term):
    objective = make_objective(parse_params({"objective": gb.loss(term)}))
    plain = np.vectorize(compiled(objective.traced.derivatives))
    expected = differences(lambda m: term(LABELS, m), MARGINS)
    np.testing.assert_allclose(plain(LABELS, MARGINS), expected, rtol=1e-4, atol=1e-5)
    values = np.vectorize(objective.loss_value)(LABELS, MARGINS)
    np.testing.assert_allclose(values, term(LABELS, MARGINS), rtol=1e-12)


def test_every_operation_compiles_to_the_same_bytes_on_both_back_ends(cuda):
    everything = gb.loss(lambda y, m: sum(term(y, m) for term in TERMS))
    found, on_cuda = (
        derivatives(bind({"objective": everything}, LABELS, backend), MARGINS)
        for backend in (None, cuda)
    )
    first, second = differences(lambda m: everything(LABELS, m), MARGINS)
    np.testing.assert_allclose(found, [first, abs(second)], rtol=1e-3, atol=1e-4)
    assert found.tobytes() == on_cuda.tobytes()


def test_a_traced_log_loss_is_the_built_in_one():
    own, built_in = (bind({"objective": o}, LABELS / 2) for o in (logistic, "binary:logistic"))
    assert derivatives(own, MARGINS).tobytes() == derivatives(built_in, MARGINS).tobytes()
    np.testing.assert_allclose(own.best_constant(), built_in.best_constant(), rtol=1e-12)
    assert not own.objective.refits_leaves
    loaded = from_config(own.objective.config)
    assert loaded.predict_row(np.ones(1)) == built_in.objective.predict_row(np.ones(1))


def test_a_loss_with_no_curvature_gets_a_line_search_on_both_back_ends(cuda):
    labels = LABELS * 1e4
    problem, on_cuda = (bind({"objective": pinball}, labels, b) for b in (None, cuda))
    assert problem.objective.refits_leaves
    found = leaf_steps(problem, MARGINS, LEAVES, 3)
    parts = [(labels - MARGINS)[leaf == LEAVES] for leaf in range(3)]
    expected = [np.quantile(part, 0.75, method="inverted_cdf") for part in parts]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert leaf_steps(on_cuda, MARGINS, LEAVES, 3).tobytes() == found.tobytes()


def test_the_line_search_finds_smooth_minima_and_stops_on_endless_slopes():
    labels = np.where(LEAVES == 2, 1.0, LABELS / 2)
    found = leaf_steps(bind({"objective": logistic}, labels), MARGINS, LEAVES, 3)
    for leaf in (0, 1):
        y, m = labels[leaf == LEAVES], MARGINS[leaf == LEAVES]
        best = optimize.minimize_scalar(lambda step, y=y, m=m: logistic(y, m + step).sum())
        assert found[leaf] == pytest.approx(best.x, abs=1e-5)
    assert 10 < found[2] < 40


def test_second_order_false_gives_a_hessian_of_one():
    first_order = gb.loss(lambda y, m: M.exp(m) - y * m, second_order=False)
    assert make_objective(parse_params({"objective": first_order})).refits_leaves


def branches(y, margin):
    return margin if margin > y else y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches, r"'branches' cannot be traced at `return margin if .* gb\.math\.where"),
        (lambda y, m: max(y, m), r"gb\.math\.maximum"),
        (lambda y, m: math.exp(m), "as the math module does"),
        (lambda y, m: np.exp(m), r"functions of gb\.math"),
        (lambda y, m: np.where(m > y, m, y), "to NumPy"),
        (lambda y, m: (m - y).mean(), r"mean.*functions of gb\.math"),
        (lambda y, m: m % 2, "unsupported operand"),
        (lambda y, m: M.lgamma(m), "lgamma takes the label"),
        (lambda y, m: (m - y, 1.0), "a tuple where one number belongs"),
        (lambda y, m: y * y + (m > 0), "no slope in the margin"),
        (lambda m: m, r"Write f\(y, margin\)"),
        (lambda y, m: sum(m + k for k in range(10**9)), "more than 2,000 operations"),
    ],
)
def test_what_cannot_be_traced_is_explained(function, message):
    with pytest.raises(TypeError, match=message):
        bind({"objective": gb.loss(function)}, LABELS)


def test_a_slope_that_is_not_finite_names_its_row():
    problem = bind({"objective": gb.loss(lambda y, m: (m - M.log(y)) ** 2)}, [1, 2, -3, 4])
    with pytest.raises(ValueError, match=r"slope in row 2, where the label is -3\.0"):
        problem.best_constant()


def test_a_pickled_loss_needs_no_function():
    local = gb.loss(lambda y, m: logistic(y, m), link="logit")
    restored = pickle.loads(pickle.dumps(local))
    made, again = (make_objective(parse_params({"objective": f})) for f in (local, restored))
    assert (made.traced, made.config) == (again.traced, again.config)
    assert restored(1.0, 0.5) == local(1.0, 0.5)
    assert copy.deepcopy(local) is local


def test_an_exact_fit_under_a_fractional_power_has_finite_derivatives():
    problem = bind({"objective": gb.loss(lambda y, m: abs(m - y) ** 1.5)}, [0.0, 1.0])
    np.testing.assert_allclose(
        derivatives(problem, np.zeros(2)), [[0, -1.5], [0, 0.75]], atol=1e-15
    )
