"""Which rows a tree sees, and which features a node may split on."""

import collections

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.tree.feature_sampling import shuffled
from tests.problems import assert_same_on_cuda, fit, regression
from tests.trees import grow, mixed, mixed_matrix, paths_of, splits_of, trees_of

WEIGHTS = [5, 1, 0, 1, 2, 1]
EVERY_LEVEL = {"colsample_bytree": 0.9, "colsample_bylevel": 0.8, "colsample_bynode": 0.6}


@pytest.mark.parametrize(
    ("option", "feature_weights"),
    [
        ({"subsample": 0.5}, None),
        ({"subsample": 0.3, "sampling_method": "gradient_based"}, None),
        ({"colsample_bytree": 0.5}, None),
        ({"colsample_bylevel": 0.5}, None),
        ({"colsample_bynode": 0.5}, None),
        (EVERY_LEVEL, WEIGHTS),
    ],
    ids=str,
)
def test_the_seed_alone_fixes_the_sample(cuda, option, feature_weights):
    weights = np.arange(200) % 5
    dtrain = mixed_matrix(*mixed(200), weight=weights, feature_weights=feature_weights)
    assert_same_on_cuda(option | {"seed": -3}, dtrain, 2)
    first, second = (trees_of(fit(option | {"seed": seed}, dtrain, 2)) for seed in (0, 1))
    assert [tree.nodes.tolist() for tree in first] != [tree.nodes.tolist() for tree in second]


def samples(params, g, n_rounds):
    """(rounds, rows): each row's weight in each tree, read off a leaf of its own."""
    column, ones = np.arange(len(g), dtype=float)[:, None], np.ones(len(g))
    params = params | {"max_depth": 0, "lambda": 0, "min_child_weight": 0, "eta": 1}
    weights = np.zeros((n_rounds, len(g)))
    for number, tree in enumerate(grow(params, gb.DMatrix(column, ones), g, ones, n_rounds)):
        for leaf in tree.nodes[tree.nodes["feature"] < 0]:
            row = np.abs(g + leaf["value"]).argmin()
            assert leaf["value"] == pytest.approx(-g[row], rel=0.01)
            weights[number, row] = leaf["cover"]
    return weights


def test_each_row_is_drawn_with_the_chance_subsample():
    drawn = samples({"subsample": 0.3}, np.arange(1.0, 41), 200)
    assert set(drawn.ravel()) == {0, 1}
    assert drawn.mean() == pytest.approx(0.3, abs=0.02)
    assert np.abs(drawn.mean(axis=0) - 0.3).max() < 0.12
    assert np.abs(np.corrcoef(drawn.T) - np.eye(40)).max() < 0.33


def test_sampling_by_gradient_favours_large_rows_and_is_unbiased():
    g = np.r_[np.arange(5.0, 41), 300, 400, 500, 600]
    weights = samples({"subsample": 0.4, "sampling_method": "gradient_based"}, g, 200)
    assert (weights[:, -4:] == 1).all()
    chances = (weights > 0).mean(axis=0)
    assert chances.mean() == pytest.approx(0.4, abs=0.02)
    np.testing.assert_allclose(chances[:-4], 12 * g[:-4] / g[:-4].sum(), atol=0.11)
    assert weights.mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_rows_left_out_still_get_the_trees_values(device, method):
    features, target = regression(200)
    dtrain, log = gb.DMatrix(features, target), {}
    params = {"device": device, "subsample": 0.4, "sampling_method": method}
    booster = fit(params, dtrain, 2, evals=[(dtrain, "train")], evals_result=log)
    error = np.sqrt(np.mean((booster.predict(features) - target) ** 2))
    assert log["train"]["rmse"][-1] == pytest.approx(error, rel=1e-12)


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_rows_of_weight_zero_do_not_shift_the_sample(device, method):
    features, target = mixed(200)
    weights = np.arange(200) % 3
    params, kept = {"device": device, "subsample": 0.5, "sampling_method": method}, weights > 0
    whole = mixed_matrix(features, np.where(kept, target, 1e30), weight=weights)
    part = mixed_matrix(features[kept], target[kept], weight=weights[kept])
    assert fit(params, whole, 2).save_raw() == fit(params, part, 2).save_raw()


def features_by_level(params, n_rounds, **arguments):
    """For each tree, the features used at each depth. Every feature is about as useful."""
    random = np.random.default_rng(0)
    dtrain = gb.DMatrix(random.normal(size=(3000, 8)), random.normal(size=3000), **arguments)
    return [
        [{path[depth] for path in paths_of(tree) if depth < len(path)} for depth in range(6)]
        for tree in trees_of(
            fit({"max_depth": 6, "min_child_weight": 30} | params, dtrain, n_rounds)
        )
    ]


@pytest.mark.parametrize("weights", [None, np.ones(8)])
@pytest.mark.parametrize(
    ("option", "in_tree", "in_level"),
    [
        ({"colsample_bytree": 0.3}, 2, 2),
        ({"colsample_bylevel": 0.3}, 8, 2),
        ({"colsample_bytree": 0.5, "colsample_bylevel": 0.25}, 4, 1),
        ({"colsample_bytree": 0.75, "colsample_bylevel": 0.5, "colsample_bynode": 0.1}, 6, 3),
    ],
    ids=str,
)
def test_each_sample_of_features_is_drawn_from_the_one_before(option, in_tree, in_level, weights):
    trees = features_by_level(option, 40, feature_weights=weights)
    assert max(len(level) for levels in trees for level in levels) == in_level
    assert in_tree - 1 <= max(len(set().union(*levels)) for levels in trees) <= in_tree
    assert set().union(*(level for levels in trees for level in levels)) == set(range(8))


@pytest.mark.parametrize("name", ["colsample_bytree", "colsample_bylevel", "colsample_bynode"])
@pytest.mark.parametrize("weights", [None, [4, 1, 0, 2, 1]])
def test_a_single_feature_is_drawn_in_proportion_to_its_weight(name, weights):
    dtrain = gb.DMatrix(*regression(100), feature_weights=weights)
    trees = trees_of(fit({name: 0.2, "max_depth": 1, "eta": 0.01}, dtrain, 500))
    shares = np.bincount([splits_of(tree)["feature"][0] for tree in trees], minlength=5) / 500
    expected = np.full(5, 0.2) if weights is None else np.divide(weights, 8)
    np.testing.assert_allclose(shares, expected, atol=0.06)
    assert not shares[expected == 0].any()


def test_the_shuffle_makes_each_order_equally_likely():
    counts = collections.Counter(
        tuple(shuffled(key, place, 3) for place in range(3)) for key in range(600)
    )
    assert all(sorted(order) == [0, 1, 2] for order in counts)
    assert len(counts) == 6
    assert min(counts.values()) > 70
