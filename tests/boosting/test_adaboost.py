import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

import gpuboost as gb
from gpuboost.tree.finders.channels.finder import ChannelFinder
from tests.problems import assert_same_on_cuda, classification, fit


def few_values(n_classes, n_rows=1500):
    features, labels = classification(n_classes, n_rows)
    return np.round(2 * features), labels


def settings(n_classes, **others):
    return {"booster": "adaboost", "num_class": n_classes if n_classes > 2 else 0} | others


def history(booster):
    return booster._model.history["error"], booster._model.history["vote"]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("depth", "eta", "rounds"), [(1, 1.0, 200), (2, 0.5, 40)])
def test_reproduces_scikit_learn_round_by_round(n_classes, depth, eta, rounds):
    features, labels = few_values(n_classes)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(labels))
    peer = AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=depth),
        n_estimators=rounds,
        learning_rate=eta,
        random_state=0,
    ).fit(features, labels, weights)
    dtrain = gb.DMatrix(features, labels, weight=weights)
    booster = fit(settings(n_classes, max_depth=depth, eta=eta), dtrain, rounds)
    errors, votes = history(booster)
    np.testing.assert_allclose(errors, peer.estimator_errors_, rtol=1e-9)
    np.testing.assert_allclose(votes, peer.estimator_weights_, rtol=1e-9)
    scores = booster.predict(features)
    picked = scores > 0.5 if n_classes == 2 else scores.argmax(axis=1)
    assert (picked == peer.predict(features)).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_votes_minimise_the_exponential_loss_stage_by_stage(n_classes):
    features, labels = few_values(n_classes, 400)
    booster = fit(settings(n_classes, max_depth=1), (features, labels), 6)
    # Classes are coded as 1 and -1 / (K - 1), and the loss is exp(-code . F / K).
    codes = np.where(np.eye(n_classes), 1, -1 / (n_classes - 1))
    truth, summed = codes[labels.astype(int)], np.zeros((len(labels), n_classes))
    for stage, vote in zip(booster, history(booster)[1], strict=True):
        margins = stage.predict(features, output_margin=True)
        learner = codes[(margins > 0).astype(int) if n_classes == 2 else margins.argmax(axis=1)]

        def loss(step, learner=learner, summed=summed):
            return np.exp(-(truth * (summed + step * learner)).sum(axis=1) / n_classes).sum()

        step = optimize.minimize_scalar(loss, bracket=(0, 1), tol=1e-10).x
        assert step == pytest.approx(vote * (n_classes - 1) ** 2 / n_classes, rel=1e-5)
        summed = summed + step * learner


@pytest.mark.parametrize("n_classes", [2, 3])
def test_stops_at_a_perfect_learner_even_after_a_resume(n_classes):
    features = np.arange(30.0)[:, None]
    data = features, features[:, 0] // (30 // n_classes)
    booster = fit(settings(n_classes), data, 10)
    assert history(booster) == ([0.0], [1.0])
    assert fit(settings(n_classes), data, 10, xgb_model=booster).save_raw() == booster.save_raw()


def test_a_wrong_row_of_tiny_weight_is_not_perfection():
    features, labels = np.arange(20.0)[:, None], np.arange(20) >= 10
    labels[0], weights = True, np.append(1e-200, np.ones(19))
    booster = fit(settings(2, max_depth=1), gb.DMatrix(features, labels, weight=weights), 4)
    errors, votes = history(booster)
    assert len(votes) == 4
    assert errors[0] == pytest.approx(1e-200 / 19, rel=1e-9, abs=0)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_stops_at_a_learner_no_better_than_chance(n_classes):
    features, labels = np.zeros((30, 1)), np.arange(30) % n_classes
    with pytest.warns(UserWarning, match="no better than chance"):
        assert fit(settings(n_classes), (features, labels)).num_boosted_rounds() == 0
    labels[:10] = 0
    assert fit(settings(n_classes), (features, labels)).num_boosted_rounds() == 1


def awkward(n_rows=300):
    """Missing values, a narrow and a wide categorical column, and rows of weight 0."""
    features, labels = few_values(3, n_rows)
    random = np.random.default_rng(2)
    features[random.random(features.shape) < 0.1] = np.nan
    frame = pd.DataFrame(features, columns=list("abcde"))
    frame["hint"] = np.where(random.random(n_rows) < 0.7, labels, 3).astype(int).astype(str)
    frame["wide"] = np.where(labels == 1, 0, np.arange(n_rows) % 290).astype(str)
    return frame, labels, random.integers(0, 30, n_rows)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_errors_are_those_of_the_saved_trees(n_classes):
    frame, labels, weights = awkward(900)
    labels = np.minimum(labels, n_classes - 1)
    booster = fit(settings(n_classes), gb.DMatrix(frame, labels, weight=weights), 8)
    assert {"hint", "wide", "a"} <= set(booster.get_score())
    for stage, error, vote in zip(booster, *history(booster), strict=True):
        scores = stage.predict(frame)
        wrong = (scores > 0.5 if n_classes == 2 else scores.argmax(axis=1)) != labels
        assert error == pytest.approx(np.average(wrong, weights=weights))
        weights = weights * np.exp(vote * wrong)


def test_two_classes_keep_monotone_constraints():
    features, labels = classification()
    grid = np.outer(np.linspace(-3, 3, 60), [0, 1, 0, 0, 0])
    free, held = (
        np.diff(
            fit(settings(2, monotone_constraints=[0, sign]), (features, labels), 20).predict(grid)
        )
        for sign in (0, 1)
    )
    assert free.min() < 0 <= held.min() < held.max()


def test_rows_of_weight_zero_count_nowhere():
    frame, labels, weights = awkward()
    params, kept = settings(3, subsample=0.7), weights > 0
    whole = fit(params, gb.DMatrix(frame, labels, weight=weights))
    part = fit(params, gb.DMatrix(frame[kept], labels[kept], weight=weights[kept]))
    assert whole.save_raw() == part.save_raw()


@pytest.mark.parametrize("missing", [np.nan, 0.0])
def test_sparse_classes_give_the_dense_model(missing, device):
    features, labels = few_values(3, 200)
    dense, stored = (
        fit(settings(3, device=where), gb.DMatrix(data, labels, missing=missing), 3)
        for data, where in ((features, "cpu"), (sparse.csr_matrix(features), device))
    )
    assert stored.save_raw() == dense.save_raw()


def test_nodes_may_be_counted_in_several_passes(monkeypatch):
    data = few_values(3, 300)
    whole = fit(settings(3, max_depth=0), data, 2)
    monkeypatch.setattr(ChannelFinder, "_fit_step_width", lambda self: 1)
    assert fit(settings(3, max_depth=0), data, 2).save_raw() == whole.save_raw()


def test_sparse_rows_that_a_continued_model_reads_as_categories():
    features, labels = few_values(3, 200)
    features[:, 0] = labels + (np.arange(200) % 3 == 0)
    first = fit(settings(3), gb.DMatrix(features, labels, feature_types=[*"cqqqq"]), 2)
    dense, stored = (
        fit(settings(3), gb.DMatrix(data, labels), 2, xgb_model=first)
        for data in (features, sparse.csr_matrix(features))
    )
    assert stored.save_raw() == dense.save_raw()


def test_tree_options_shape_classification_trees():
    data = classification(3)

    def trees(**options):
        return [tree.nodes for tree in fit(settings(3, **options), data, 4)._model.learner.trees]

    def features(nodes):
        return set(nodes["feature"].tolist()) - {-1}

    assert max(map(len, trees())) == 15
    assert max(len(features(nodes)) for nodes in trees()) > 2
    assert max(map(len, trees(max_leaves=5))) == 9
    assert min(nodes["cover"].min() for nodes in trees(min_child_weight=0.1)) >= 0.1
    assert all((n["gain"][n["feature"] >= 0] >= 0.02).all() for n in trees(gamma=0.02))
    assert all(0.4 < nodes["cover"][0] < 0.6 for nodes in trees(subsample=0.5))
    assert max(len(features(nodes)) for nodes in trees(colsample_bytree=0.4)) == 2
    for nodes in trees(interaction_constraints=[[0, 3], [1, 2]]):
        assert features(nodes) <= {0, 3} or features(nodes) <= {1, 2}
    coarse, exact, moving = (
        {x for nodes in trees(max_bin=3, tree_method=method) for x in nodes["threshold"]}
        for method in ("hist", "exact", "approx")
    )
    assert len(coarse) <= 6 < min(len(exact), len(moving))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_same_bytes_on_cuda(cuda, n_classes):
    frame, labels, weights = awkward()
    dtrain = gb.DMatrix(frame, np.minimum(labels, n_classes - 1), weight=weights)
    evals = [(dtrain.slice(range(50)), "part")]
    assert_same_on_cuda(settings(n_classes, max_depth=2, subsample=0.8), dtrain, evals=evals)


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({}, [0, 0.5, 1], "whole number"),
        ({}, [0, 1, 2], "row 2"),
        ({"objective": "reg:squarederror"}, [0, 1, 1], "classifies"),
        ({"num_class": 3, "lambda": 1}, [0, 1, 2], "cannot use lambda"),
    ],
)
def test_refusals(params, labels, message):
    with pytest.raises(ValueError, match=message):
        fit({"booster": "adaboost"} | params, (np.eye(3), labels))
