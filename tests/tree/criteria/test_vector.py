"""One vector tree on given derivatives: its formulas, its categories and its sketch."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.layout import LEAF
from gpuboost.params import parse_params
from tests.problems import fit
from tests.reference import VectorReference, goes_right
from tests.trees import N_CATEGORIES, grow, mixed, mixed_matrix, paths_of, splits_of, trees_of

VECTOR = {"multi_strategy": "multi_output_tree"}
PLAIN = VECTOR | {"max_depth": 4, "cat_penalty": 0}


def problem(n_outputs=3, n_rows=400):
    """Features, and derivatives (n_rows, n_outputs) that the grower need not round."""
    (features, target), random = mixed(n_rows), np.random.default_rng(1)
    effects = random.normal(size=(13, n_outputs))[np.nan_to_num(features[:, 5], nan=12).astype(int)]
    targets = effects + np.c_[target, features[:, 2:4]] @ random.normal(size=(3, n_outputs))
    h = random.integers(32, 97, targets.shape) / 64
    return features, np.round(-targets * h * 64) / 64, h


def leaves_of_rows(tree, features):
    nodes = np.zeros(len(features), int)
    for number, node in enumerate(tree.nodes):
        if node["feature"] != LEAF:
            right = goes_right(tree, number, features[:, node["feature"]])
            nodes = np.where(nodes == number, node["left"] + right, nodes)
    return nodes


def assert_newton_steps(tree, features, g, h, rtol=1e-9):
    """With the default eta and lambda."""
    leaves = leaves_of_rows(tree, features)
    for leaf in np.flatnonzero(tree.nodes["feature"] == LEAF):
        step = -g[leaves == leaf].sum(axis=0) / (h[leaves == leaf].sum(axis=0) + 1)
        np.testing.assert_allclose(tree.values[leaf], 0.3 * step, rtol=rtol)
        assert tree.nodes["cover"][leaf] == pytest.approx(h[leaves == leaf].sum())


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"lambda": 0},
        {"lambda": 30},
        {"alpha": 6},
        {"gamma": 60},
        {"min_child_weight": 25.5},
        {"max_delta_step": 0.5},
        {"max_delta_step": 1, "alpha": 2},
        {"max_cat_to_onehot": 13},
        {"max_cat_threshold": 2},
        {"cat_smooth": 0},
    ],
    ids=str,
)
def test_gains_and_leaves_equal_the_reference(option):
    features, g, h = problem()
    [tree] = grow(PLAIN | option, mixed_matrix(features, g), g, h)

    def check(params):
        VectorReference(features, g, h, N_CATEGORIES, parse_params(params), [0] * 6).check(tree)

    check(PLAIN | option)
    assert len(tree.nodes) > 6
    if option:  # The option matters on this table.
        with pytest.raises(AssertionError):
            check(PLAIN)


@pytest.mark.parametrize("n_outputs", [2, 4, 13])
def test_channels_may_fill_any_number_of_tiles(device, n_outputs):
    features, g, h = problem(n_outputs, 200)
    params = PLAIN | {"device": device, "max_depth": 3, "max_cat_to_onehot": 1}
    [tree] = grow(params, mixed_matrix(features, g), g, h)
    VectorReference(features, g, h, N_CATEGORIES, parse_params(params), [0] * 6).check(tree)


@pytest.mark.parametrize("kind", ["q", "c"])
@pytest.mark.parametrize("method", ["hist", "exact"])
def test_missing_values_can_be_set_apart_from_all_the_others(device, kind, method):
    column = np.where(np.arange(200) < 60, np.nan, np.arange(200) % 7)[:, None]
    labels = np.isnan(column) * [1.0, -2.0]
    params = VECTOR | {"device": device, "tree_method": method, "max_depth": 1}
    dtrain = gb.DMatrix(column, labels, feature_types=[kind])
    booster = fit(params | {"eta": 1, "lambda": 0}, dtrain, 1)
    np.testing.assert_allclose(booster.predict(dtrain), labels, atol=1e-9)
    unseen = booster.predict(gb.DMatrix(np.array([[50.0]]), feature_types=[kind]))
    np.testing.assert_allclose(unseen, 0, atol=1e-9)


def test_an_output_without_curvature_gets_finite_leaves(device):
    features, g, h = problem(n_rows=100)
    h[:, 0], h[:, 1] = 0, features[:, 0] > 0
    params = VECTOR | {"device": device, "lambda": 0, "min_child_weight": 0}
    for hessians in (h, 0 * h):
        [tree] = grow(params, mixed_matrix(features, g), g, hessians)
        assert np.isfinite(tree.values).all()
        assert not tree.values[:, 0].any()
        assert (len(tree.nodes) > 1) == hessians.any()


@pytest.mark.parametrize("sketch_size", [0, 2])
@pytest.mark.parametrize(
    ("sizes", "outlier"), [([1e6, 1, 1e-3], 1), ([1, 1, 1], 1e9), ([1e-90] * 3, 1), ([1e90] * 3, 1)]
)
def test_small_outputs_keep_their_precision_beside_large_ones(sketch_size, sizes, outlier):
    features, g, h = problem()
    g = (g + np.random.default_rng(0).random(g.shape)) * sizes
    g[::150, 0] *= outlier
    [tree] = grow(VECTOR | {"sketch_size": sketch_size}, mixed_matrix(features, h), g, h)
    assert len(tree.nodes) > 6
    assert_newton_steps(tree, features, g, h, rtol=1e-3)


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 3},
        {"lambda": 9, "alpha": 2},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    ],
    ids=str,
)
def test_the_first_trees_are_xgboosts(option):
    xgboost = pytest.importorskip("xgboost")
    features, g, _ = problem(n_rows=3000)
    features, labels = features[:, :4], g > 0 if "objective" in option else g
    labels = g.argmax(axis=1) if "num_class" in option else labels
    params = VECTOR | {"max_depth": 3, "base_score": 0.5, "nthread": 1} | option
    theirs = xgboost.train(params, xgboost.DMatrix(features, labels), 3)
    found = fit(params, (features, labels), 3).predict(features)
    np.testing.assert_allclose(found, theirs.predict(xgboost.DMatrix(features)), atol=1e-4)


# Categories


def categories(n_levels, n_rows=3000):
    """A column in which some levels are rare and some values missing, and a column of noise."""
    random = np.random.default_rng(n_levels)
    codes = (n_levels * random.random(n_rows) ** 2).astype(int)
    targets = np.outer(random.choice([-1.0, 1.0], n_levels), [0, 1, -2])[codes]
    features = np.c_[np.where(random.random(n_rows) < 0.05, np.nan, codes), random.random(n_rows)]
    return features, targets + random.normal(0, 0.1, targets.shape)


@pytest.mark.parametrize("sketch_size", [0, 2])
@pytest.mark.parametrize("min_cat_rows", [1, 12])
@pytest.mark.parametrize("n_levels", [3, 40, 300])
def test_sets_of_categories_hold_the_rows_that_were_summed(n_levels, min_cat_rows, sketch_size):
    features, targets = categories(n_levels)
    params = VECTOR | {"min_cat_rows": min_cat_rows, "sketch_size": sketch_size, "max_depth": 4}
    dtrain = gb.DMatrix(features, targets, feature_types=["c", "q"])
    booster = fit(params | {"eta": 1, "lambda": 0}, dtrain, 1)
    leaves, predicted = booster.predict(dtrain, pred_leaf=True).ravel(), booster.predict(dtrain)
    for leaf in np.unique(leaves):
        means = targets[leaves == leaf].mean(axis=0)
        np.testing.assert_allclose(predicted[leaves == leaf][0], means, atol=1e-9)
    is_pooled = n_levels == 300 and min_cat_rows > 1
    assert (predicted - targets).std() < (0.8 if is_pooled else 0.35) * targets.std()


@pytest.mark.parametrize("n_levels", [3, 8])
@pytest.mark.parametrize("sign", [1, -1])
def test_unseen_and_missing_values_go_with_the_bulk(n_levels, sign):
    codes = np.arange(240.0) % n_levels
    labels = np.outer(codes == 1, [sign, 2 * sign])
    booster = fit(VECTOR, gb.DMatrix(codes[:, None], labels, feature_types=["c"]), 1)
    probes = gb.DMatrix(np.array([[0], [np.nan], [77], [1]]), feature_types=["c"])
    bulk, missing, unseen, odd = booster.predict(probes).tolist()
    assert bulk == missing == unseen != odd


@pytest.mark.parametrize("params", [{}, {"subsample": 0.5}, {"sketch_size": 2}], ids=str)
def test_the_penalty_keeps_many_useless_categories_from_winning(params):
    random = np.random.default_rng(0)
    features = np.c_[random.integers(0, 100, 2000), random.random(2000)]
    labels = random.normal(size=(2000, 4)) + 0.19 * (features[:, 1:] > 0.5) * [1, 1, 0, 0.5]
    dtrain = gb.DMatrix(features, labels, feature_types=["c", "q"])

    def roots(penalty):
        settings = VECTOR | params | {"max_depth": 1, "cat_penalty": penalty, "eta": 1e-9}
        return [tree.nodes["feature"][0] for tree in trees_of(fit(settings, dtrain, 9))]

    assert np.mean(roots(0)) < 0.5 < np.mean(roots(1))


# Sketches


def test_a_sketch_chooses_other_splits_by_its_seed_and_has_exact_leaves(device):
    features, g, h = problem(9, 200)
    dtrain = mixed_matrix(features, g)

    def trees(**own):
        return grow(VECTOR | {"device": device, "sketch_size": 2} | own, dtrain, g, h, 2)

    first, second = trees()
    for tree in (first, second):
        assert_newton_steps(tree, features, g, h)
    others = [second, trees(seed=1)[0], trees(sketch_size=0)[0]]
    assert all(list(tree.nodes["gain"]) != list(first.nodes["gain"]) for tree in others)
    assert trees(device="cpu")[0].nodes.tobytes() == first.nodes.tobytes()


def test_a_sketch_as_wide_as_the_outputs_is_none():
    features, g, _ = problem()
    models = [fit(VECTOR | {"sketch_size": n}, mixed_matrix(features, g), 2) for n in (0, 3, 50)]
    assert len({bytes(model.save_raw()) for model in models}) == 1


def test_the_gain_in_a_sketch_is_unbiased():
    column = (np.arange(100.0) % 2)[:, None]
    g = column * np.random.default_rng(0).normal(1, 1, 10)

    def mean_gain(size, n_rounds):
        params = VECTOR | {"max_depth": 1, "sketch_size": size, "lambda": 0}
        trees = grow(params, gb.DMatrix(column, g), g, np.ones(g.shape), n_rounds)
        return np.mean([tree.nodes["gain"][0] for tree in trees])

    assert mean_gain(3, 300) == pytest.approx(mean_gain(0, 1), rel=0.1)


# Sampling and constraints


@pytest.mark.parametrize("sketch_size", [0, 2])
@pytest.mark.parametrize(("method", "share"), [("uniform", 0.4), ("gradient_based", 1)])
def test_a_sample_of_rows_has_its_share_of_the_weight(method, share, sketch_size):
    features, g, h = problem()
    params = VECTOR | {"subsample": 0.4, "sampling_method": method, "sketch_size": sketch_size}
    trees = grow(params | {"gamma": 1e9}, mixed_matrix(features, g), g, h, 60)
    covers = np.array([tree.nodes["cover"][0] for tree in trees])
    assert covers.std() > 0
    assert covers.mean() == pytest.approx(share * h.sum(), rel=0.04)
    steps = np.mean([tree.values[0] for tree in trees], axis=0) / 0.3
    np.testing.assert_allclose(steps, -g.sum(axis=0) / h.sum(axis=0), atol=0.1)


def test_features_are_sampled_and_constrained():
    features, g, h = problem()

    def trees(**own):
        return grow(PLAIN | own, mixed_matrix(features, g), g, h, 12)

    assert len(set(splits_of(trees()[0])["feature"])) > 3
    assert max(len(set(splits_of(t)["feature"])) for t in trees(colsample_bytree=0.34)) == 2
    for name in ("colsample_bylevel", "colsample_bynode"):
        assert len({tree.nodes["feature"][0] for tree in trees(**{name: 0.2})}) > 2
    groups = [[0, 1], [1, 2, 5]]
    paths = [set(path) for path in paths_of(trees(interaction_constraints=groups)[0])]
    assert all(len(path) == 1 or any(path <= set(group) for group in groups) for path in paths)
    assert max(map(len, paths)) > 1
