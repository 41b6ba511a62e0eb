"""SHAP values against background data: Shapley's definition, the scales, and both back ends."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import gpuboost as gb
from gpuboost.backends import select_backend
from gpuboost.backends.cpu.runtime import launch, threads
from gpuboost.data import transfer
from gpuboost.data.dmatrix import DMatrix
from gpuboost.interpret import shap_values
from gpuboost.model import interventional
from gpuboost.model.linear import Linear
from tests import reference_trees as reference
from tests.reference_trees import model_of, random_rows, random_tree, with_vectors

X = np.random.default_rng(0).normal(size=(200, 4))
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2]
FLAGS, CLASSES = SIGNAL > 0, np.digitize(SIGNAL, [-0.5, 0.5])


def explain(backend, model, rows, background, link="identity", rounds=None):
    found = interventional.contributions(
        backend, model, DMatrix(rows), rounds, background=DMatrix(background), link=link
    )
    return backend.download(found)


def by_definition(worth, n):
    """(outputs, n + 1) from the `worth` of every coalition, which is given as a mask."""
    worths = {mask: worth(np.array(mask)) for mask in itertools.product([False, True], repeat=n)}
    values = np.zeros((len(worths[(False,) * n]), n + 1))
    values[:, n] = worths[(False,) * n]
    for mask, player in itertools.product(worths, range(n)):
        if not mask[player]:
            gain = worths[(*mask[:player], True, *mask[player + 1 :])] - worths[mask]
            values[:, player] += gain / (n * math.comb(n - 1, sum(mask)))
    return values


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def mixed_model(rng, n_features=5):
    trees = [random_tree(rng, n_features - 1, size, {2: 6}) for size in (3, 0, 1, 12, 25, 7)]
    trees[3] = with_vectors(rng, trees[3], 2)
    return model_of(trees, n_features, 2, weights=rng.uniform(0.5, 2, 6))


def test_values_follow_the_definition(backend):
    rng = np.random.default_rng(0)
    model, rows = mixed_model(rng), random_rows(rng, 9, 5, {2: 6})
    rows, background = rows[:4], rows[3:]
    expected = [
        by_definition(
            lambda mask, row=row: reference.margins(
                model[1:5], np.where(mask, row, background)
            ).mean(axis=1),
            5,
        )
        for row in rows
    ]
    for forms in ((rows, sparse.csr_array(background)), (sparse.csr_array(rows), background)):
        assert_close(explain(backend, model, *forms, rounds=(1, 5)), expected)


def test_a_long_chain_sums_to_the_margin(backend):
    rng = np.random.default_rng(1)
    model = model_of([random_tree(rng, 90, 200, chain=True)], 90)
    rows = np.vstack([np.full(90, 9.0), np.full(90, -9.0), random_rows(rng, 3, 90)])
    found = explain(backend, model, rows, rows)
    assert_close(found.sum(axis=2), reference.margins(model, rows).T)
    assert np.count_nonzero(found[0]) > 64


def test_a_linear_models_values_are_measured_from_the_backgrounds_mean(backend):
    rng = np.random.default_rng(2)
    model = model_of([], 4, 2)
    model.learner = linear = Linear(rng.normal(size=(4, 2)), rng.normal(size=2))
    linear.weights[1] = 0.0
    rows = random_rows(rng, 9, 4).clip(-3, 3)
    found, filled = explain(backend, model, rows, sparse.csr_array(rows[:5])), np.nan_to_num(rows)
    mean = filled[:5].mean(axis=0)
    assert_close(found[..., :-1], (filled - mean)[:, None] * linear.weights.T)
    assert_close(found[0, :, -1], model.base_margin + linear.bias + mean @ linear.weights)


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_linear_model_gives_the_same_bytes_on_both_back_ends(link, cuda):
    model = gb.train({"booster": "gblinear", "device": "cpu"}, DMatrix(X, SIGNAL), 2)._model
    expected = explain(select_backend("cpu"), model, X[:9], X[:30], link)
    assert explain(cuda, model, X[:9], X[:30], link).tobytes() == expected.tobytes()


def test_models_without_splits_have_only_a_bias(backend):
    leaf = random_tree(np.random.default_rng(3), 2, 0)
    for trees, bias in [([], 0.25), ([leaf], 0.25 + leaf.nodes["value"][0])]:
        found = explain(backend, model_of(trees, 2), np.ones((1, 2)), np.zeros((2, 2)))
        assert found.tolist() == [[[0.0, 0.0, bias]]]


@pytest.mark.parametrize(
    ("link", "convert"),
    [("log", np.exp), ("logit", special.expit), ("half_logit", lambda m: special.expit(2 * m))],
)
def test_each_pairs_values_are_rescaled_by_the_links_slope(link, convert):
    rng, cpu = np.random.default_rng(4), select_backend("cpu")
    model, rows = mixed_model(rng), random_rows(rng, 8, 5, {2: 6})
    own, expected = reference.margins(model, rows).T, np.zeros((8, 2, 6))
    for index in range(3):
        gaps = own - own[index]
        slopes = (convert(own) - convert(own[index])) / np.where(gaps == 0, 1, gaps)
        pairs = explain(cpu, model, rows, rows[index : index + 1]) * slopes[..., None]
        pairs[..., -1] = convert(own[index])
        expected += pairs / 3
    np.testing.assert_allclose(explain(cpu, model, rows, rows[:3], link), expected, 1e-9, 1e-12)


def test_softmax_of_two_classes_is_the_logistic_rule():
    rng, cpu = np.random.default_rng(5), select_backend("cpu")
    trees, rows = [random_tree(rng, 4, 9) for _ in range(4)], random_rows(rng, 12, 4)
    both, difference = model_of(trees, 4, 2), model_of(trees, 4, weights=[-1, 1, -1, 1])
    difference.base_margin = np.diff(both.base_margin)
    expected = explain(cpu, difference, rows, rows[:5], "logit")
    assert_close(explain(cpu, both, rows, rows[:5], "softmax")[:, 1:], expected)


@pytest.mark.parametrize("link", ["logit", "softmax"])
def test_extreme_margins_stay_finite(link):
    rng = np.random.default_rng(6)
    model = model_of([random_tree(rng, 4, 9) for _ in range(3)], 4, 3, weights=[900.0] * 3)
    rows = random_rows(rng, 12, 4)
    margins = reference.margins(model, rows).T
    expected = special.expit(margins) if link == "logit" else special.softmax(margins, axis=1)
    assert_close(explain(select_backend("cpu"), model, rows, rows, link).sum(axis=2), expected)


@pytest.mark.parametrize("link", ["logit", "softmax"])
def test_the_same_bytes_from_any_back_end_threads_and_blocks(link, cuda, monkeypatch):
    rng = np.random.default_rng(7)
    model, rows = mixed_model(rng, 9), random_rows(rng, 40, 9, {2: 6})
    expected = explain(select_backend("cpu", 1), model, rows, rows[:11], link).tobytes()
    assert explain(cuda, model, rows, rows[:11], link).tobytes() == expected
    monkeypatch.setattr(interventional, "SCRATCH_BYTES", 5000)
    monkeypatch.setattr(interventional, "MOST_OTHERS", 4)
    monkeypatch.setattr(interventional, "RUN_NODES", 30)
    assert explain(select_backend("cpu", 3), model, rows, rows[:11], link).tobytes() == expected
    monkeypatch.setattr(transfer, "fits", lambda backend, values: False)
    assert explain(cuda, model, rows, rows[:11], link).tobytes() == expected


def test_long_work_returns_to_python_often(monkeypatch):
    """Python raises KeyboardInterrupt only between compiled calls."""
    booster = gb.train({"device": "cpu", "nthread": 1}, DMatrix(X, SIGNAL), 5)
    calls, run = [], launch.Launch.run
    monkeypatch.setattr(launch.Launch, "run", lambda *a: calls.append(1) or run(*a))
    expected, n_calls = shap_values(booster, X, X_background=X)[0], len(calls)
    monkeypatch.setattr(threads, "LONGEST_TASK", threads.LONGEST_TASK // 100)
    calls.clear()
    assert shap_values(booster, X, X_background=X)[0].tobytes() == expected.tobytes()
    assert len(calls) >= n_calls + 20


SOFTMAX = {"objective": "multi:softprob", "num_class": 3}


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.5}, FLAGS),
        ({"objective": "binary:logistic", "booster": "gblinear"}, FLAGS),
        ({"objective": "binary:logistic"}, np.c_[FLAGS, X[:, 3] > 0]),
        ({"objective": "binary:exponential"}, FLAGS),
        ({"objective": "count:poisson"}, CLASSES),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.3}, SIGNAL),
        (SOFTMAX, CLASSES),
        (SOFTMAX | {"multi_strategy": "multi_output_tree"}, CLASSES),
    ],
)
def test_values_sum_to_the_prediction_less_the_backgrounds_mean(params, label):
    booster = gb.train(params | {"device": "cpu"}, DMatrix(X, label), 4)
    values, bias = shap_values(booster, X[:20], X_background=X[10:40], scale="prediction")
    assert_close(bias - booster.predict(X[10:40]).mean(axis=0), 0)
    assert_close(values.sum(axis=-1) + bias, booster.predict(X[:20]))
    if "num_class" in params:  # What one class gains, the others lose.
        assert_close(values.sum(axis=1), 0)


def test_probabilities_of_objectives_that_predict_something_else():
    for params, label, convert in [
        ({"objective": "binary:logitraw"}, FLAGS, special.expit),
        (SOFTMAX | {"objective": "multi:softmax"}, CLASSES, lambda m: special.softmax(m, axis=1)),
    ]:
        booster = gb.train(params, DMatrix(X, label), 3)
        values, bias = shap_values(booster, X[:9], X_background=X[:30], scale="probability")
        assert_close(values.sum(axis=-1) + bias, convert(booster.predict(X[:9], True)))


def test_the_background_is_taken_at_each_rows_own_offset():
    booster = gb.train({"objective": "count:poisson"}, DMatrix(X, CLASSES, base_margin=X[:, 3]), 3)
    rows = DMatrix(X[:9], base_margin=X[:9, 3])
    values, bias = shap_values(booster, rows, X_background=X[:30], scale="prediction")
    rates = booster.predict(DMatrix(X[:30], base_margin=np.zeros(30)))
    assert_close(bias, np.exp(X[:9, 3]) * rates.mean())
    assert_close(values.sum(axis=1) + bias, booster.predict(rows))


def test_a_date_and_its_calendar_parts_are_one_player():
    dates = pd.Series(pd.date_range("2023-01-01", periods=200))
    frame = pd.DataFrame({"x": X[:, 0], "day": dates, "kind": np.array(["a", "b", "c"])[CLASSES]})
    label = (dates.dt.day_of_week > 4) * X[:, 0] + dates.dt.month * CLASSES
    booster = gb.train({"calendar_parts": True}, DMatrix(frame, label), 5)
    assert "weekday(day)" in set(booster.trees_to_dataframe()["Feature"])
    background, row = frame[::20], frame.iloc[7]

    def worth(mask):
        return [booster.predict(background.assign(**row[mask])).mean()]

    values, bias = shap_values(booster, frame[7:8], X_background=background.iloc[:, ::-1])
    assert_close(np.c_[values, bias], by_definition(lambda mask: np.array(worth(mask)), 3))


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({}, {"scale": "odds"}, "scale must be one of"),
        ({}, {"scale": "probability"}, "needs a classifier.*'reg:squarederror'"),
        ({"objective": "binary:hinge"}, {"scale": "prediction"}, "not available.*'binary:hinge'"),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
            {"scale": "prediction"},
            "not available.*'reg:quantileerror'",
        ),
        (
            {"objective": "binary:logistic"},
            {"scale": "probability", "X_background": None},
            "needs background",
        ),
        ({}, {"X_background": X[:0]}, "background has no rows"),
        ({}, {"X_background": X[:, :3]}, "background cannot be used: data has 3 columns"),
    ],
)
def test_refusals_name_their_cause(params, options, message):
    booster = gb.train(params, DMatrix(X, FLAGS), 1)
    with pytest.raises(ValueError, match=message):
        shap_values(booster, X, **{"X_background": X} | options)
