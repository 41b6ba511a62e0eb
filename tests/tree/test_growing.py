"""The grower's formulas, its options, and the order in which it splits."""

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.params import parse_params
from gpuboost.tree import grower
from gpuboost.tree.finders import histogram
from tests.both_paths import predict_both_ways
from tests.problems import assert_same_on_cuda, fit, regression, rmse
from tests.reference import Reference
from tests.trees import (
    N_CATEGORIES,
    grow,
    leaves_of,
    mixed,
    mixed_matrix,
    paths_of,
    splits_of,
    trees_of,
)

SIGNS = [1, -1, 1, 0, 0, 0]
FORMULA_OPTIONS = [
    {"lambda": 0},
    {"lambda": 30},
    {"alpha": 6},
    {"gamma": 15},
    {"min_child_weight": 25.5},
    {"max_delta_step": 0.5},
    {"monotone_constraints": SIGNS},
    {"monotone_constraints": SIGNS, "max_delta_step": 1, "alpha": 2},
    {"max_cat_to_onehot": 1},
    {"max_cat_to_onehot": 13},
    {"max_cat_threshold": 2},
    {"cat_smooth": 0, "cat_penalty": 0},
    {"cat_penalty": 8},
]
SHAPE_OPTIONS = [
    {"max_leaves": 11, "max_depth": 0},
    {"grow_policy": "lossguide", "max_leaves": 11, "max_depth": 0},
    {"grow_policy": "lossguide", "max_leaves": 11, "max_depth": 4},
    {"max_depth": 0, "min_child_weight": 8},
    {"interaction_constraints": [[0, 1], [1, 2, 5]]},
    {"monotone_constraints": SIGNS, "objective": "reg:quantileerror", "quantile_alpha": 0.8},
]


def derivatives(target):
    """Multiples of 1/64, which the grower need not round."""
    h = np.random.default_rng(1).integers(32, 97, len(target)) / 64
    return np.round((target.mean() - target) * h * 64) / 64, h


@pytest.mark.parametrize("option", [{}, *FORMULA_OPTIONS], ids=str)
def test_gains_and_leaves_equal_the_reference(option):
    features, target = mixed()
    g, h = derivatives(target)
    dtrain, plain = mixed_matrix(features, target), {"max_depth": 4}
    [tree] = grow(plain | option, dtrain, g, h)
    signs = option.get("monotone_constraints", [0] * 6)
    Reference(features, g, h, N_CATEGORIES, parse_params(plain | option), signs).check(tree)
    assert len(tree.nodes) > 6
    if option:  # The option matters on this table.
        with pytest.raises(AssertionError):
            Reference(features, g, h, N_CATEGORIES, parse_params(plain), [0] * 6).check(tree)


@pytest.mark.parametrize("option", FORMULA_OPTIONS + SHAPE_OPTIONS, ids=str)
def test_same_bytes_on_cuda(cuda, option):
    assert_same_on_cuda(option, mixed_matrix(*mixed(200)), 2)


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"objective": "binary:logistic"},
        {"lambda": 9, "alpha": 2, "gamma": 3, "min_child_weight": 30},
        {"monotone_constraints": (1, -1, 0, 0), "max_delta_step": 1.5},
        {"interaction_constraints": "[[0, 1], [1, 2]]"},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    ],
    ids=str,
)
def test_the_first_trees_are_xgboosts(option):
    xgboost = pytest.importorskip("xgboost")
    features, target = mixed(3000)
    features, target = features[:, :4], target > 1 if "objective" in option else target
    params = {"max_depth": 3, "base_score": 0.5, "nthread": 1} | option
    ours = fit(params, (features, target), 3)
    theirs = xgboost.train(params, xgboost.DMatrix(features, target), 3)

    def splits(booster, shift=0.0):
        table = booster.trees_to_dataframe().query("Feature != 'Leaf'")
        table["Split"] += shift
        # Either library may set missing values apart by a threshold beyond all the others.
        table["Split"] = table["Split"].where(table["Split"].abs() <= 2)
        return table.sort_values(["Tree", "Gain"])

    # Values are a quarter apart. XGBoost's thresholds are on them, and ours midway.
    found, expected = splits(ours, 0.125), splits(theirs)
    assert list(found["Feature"]) == list(expected["Feature"])
    for column in ("Split", "Gain", "Cover"):
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-3)
    difference = ours.predict(features) - theirs.predict(xgboost.DMatrix(features))
    assert np.abs(difference).max() < 1e-3 * target.std()


@pytest.mark.parametrize("like", [0.0, 9.0])
def test_missing_values_follow_the_rows_they_resemble(device, like):
    column = np.r_[np.arange(10.0), np.full(4, np.nan)][:, None]
    target = np.where(np.isnan(column[:, 0]), like, column[:, 0]) > 4
    params = {"device": device, "max_depth": 1, "eta": 1, "lambda": 0}
    booster = fit(params, (column, target), 1)
    np.testing.assert_allclose(predict_both_ways(booster, column), target, atol=1e-4)


def test_ties_go_to_the_lowest_feature_and_bin(device):
    column = np.arange(4.0)
    dtrain = gb.DMatrix(np.tile(column[:, None], 70), [0, 1, 1, 0])
    [root] = splits_of(trees_of(fit({"device": device, "max_depth": 1}, dtrain, 1))[0])
    assert (root["feature"], root["threshold"], root["default_left"]) == (0, 0.5, 0)


@pytest.mark.parametrize("option", [{}, {"max_delta_step": 8}], ids=["free", "bounded"])
@pytest.mark.parametrize(
    ("low", "high"),
    [(9, 11), (9, 150), (100, 400), (255, 256), (297, 299)],
    ids=["one lane", "two lanes", "two runs", "ends of two runs", "one lane of the second run"],
)
def test_tied_thresholds_go_to_the_lower(device, option, low, high):
    """The rows below `low` mirror those from `high` on, so the two splits score exactly the same.

    Each value has a bin. A warp scores runs of 256 bins, and each of its lanes 8 neighbours.
    """
    n_outer = 600
    below, above = np.resize(np.arange(low), n_outer), np.resize(np.arange(high, 600), n_outer)
    column = np.r_[below, np.arange(low, high), above]
    g = np.where((low <= column) & (column < high), -1.0, 0.0)
    params = {"device": device, "max_depth": 1, "max_bin": 1024, "lambda": 0} | option

    def root(column):
        return grow(params, gb.DMatrix(column[:, None], g), g, np.ones(len(g)))[0].nodes[0]

    upwards, downwards = root(column), root(-column)  # Each finds one of the two splits.
    assert upwards["gain"] == downwards["gain"]
    assert (upwards["threshold"], downwards["threshold"]) == (low - 0.5, 0.5 - high)


@pytest.mark.parametrize(
    ("gradients", "default_left"),
    [([1, -1, 0], 0), ([1, -3, 1, 1], 1)],
    ids=["at one threshold", "left at a lower threshold"],
)
def test_tied_missing_values_go_right_unless_left_has_the_lower_bin(
    device, gradients, default_left
):
    """The last row is missing. The best split's mirror image sends it the other way."""
    g = np.array(gradients, float)
    column = np.r_[np.arange(len(g) - 1), np.nan]
    column = np.r_[column, np.arange(10, 74)]  # These rows only add bins, so a lane owns several.
    g, h = np.pad(g, (0, 64)), np.pad(np.ones(len(g)), (0, 64))
    [tree] = grow({"device": device, "max_depth": 1}, gb.DMatrix(column[:, None], g), g, h)
    [root] = splits_of(tree)
    assert (root["threshold"], root["default_left"]) == (0.5, default_left)


def test_lossguide_takes_the_highest_gain_next_and_depthwise_the_oldest_node():
    dtrain = gb.DMatrix(*regression())
    [whole] = trees_of(fit({"max_depth": 0}, dtrain, 1))
    frontier, gains = [whole.nodes[0]], []
    for _ in range(19):
        frontier.sort(key=lambda node: node["gain"])
        gains.append((best := frontier.pop())["gain"])
        frontier += list(whole.nodes[best["left"] :][:2])

    def limited(policy):
        [tree] = trees_of(fit({"max_depth": 0, "max_leaves": 20, "grow_policy": policy}, dtrain, 1))
        return list(splits_of(tree)["gain"])

    assert sorted(limited("lossguide")) == sorted(gains)
    assert limited("depthwise") == list(splits_of(whole)["gain"][:19])


def test_unlimited_depth_separates_every_row():
    features, target = regression(9000)
    params = {"max_depth": 0, "eta": 1, "lambda": 0}
    booster = fit(params, (features, target), 1)
    assert len(trees_of(booster)[0].nodes) > grower.FIRST_CAPACITY
    assert rmse(booster.predict(features), target) < 1e-3


def test_unlimited_depth_launches_few_idle_steps():
    dtrain = gb.DMatrix(*regression(200))
    with emulated_cuda() as gpu:
        [tree] = trees_of(fit({"device": "cuda", "max_depth": 0, "max_leaves": 60}, dtrain, 1))
        steps = gpu.kernels["choose_nodes"].launches
    assert steps <= max(map(len, paths_of(tree))) + grower.STEPS_PER_CHECK


def test_a_chain_may_be_hundreds_of_nodes_deep():
    n_rows = 300
    column, target = np.arange(n_rows)[:, None], np.arange(n_rows) % 2
    booster = fit({"max_depth": 0, "eta": 1, "lambda": 0, "max_bin": 512}, (column, target), 1)
    assert max(map(len, paths_of(trees_of(booster)[0]))) == n_rows - 1
    np.testing.assert_allclose(booster.predict(column), target, atol=1e-9)


@pytest.mark.parametrize(
    "option",
    [
        {"max_depth": 5, "colsample_bynode": 0.7, "colsample_bylevel": 0.9, "subsample": 0.9},
        {"max_depth": 0, "min_child_weight": 12, "rate_drop": 0.5},
        {"max_depth": 0, "max_leaves": 14, "grow_policy": "lossguide"},
        {"max_depth": 4, "objective": "reg:absoluteerror"},
    ],
    ids=str,
)
def test_little_room_changes_nothing(device, monkeypatch, option):
    """Steps are then narrow, parents' histograms are lost, and trees are grown again."""
    dtrain = mixed_matrix(*mixed(200))

    def result(device):
        log = {}
        booster = fit(option | {"device": device}, dtrain, 2, evals=[(held, "")], evals_result=log)
        return booster.save_raw(), log

    held = mixed_matrix(*mixed(50, seed=1))
    roomy = result("cpu")
    monkeypatch.setattr(grower, "FIRST_CAPACITY", 3)
    for n_bytes in (1, 8000):
        monkeypatch.setattr(histogram, "HISTOGRAM_BYTES", n_bytes)
        assert result(device) == roomy


def test_many_bins_find_a_fine_threshold(device):
    column = np.arange(7000.0)[:, None]
    dtrain = gb.DMatrix(column, column[:, 0] >= 6501)

    def threshold(max_bin):
        [tree] = trees_of(fit({"device": device, "max_depth": 1, "max_bin": max_bin}, dtrain, 1))
        return tree.nodes[0]["threshold"]

    assert threshold(8192) == 6500.5 != threshold(256)


def test_many_bins_give_the_same_bytes_on_cuda(cuda):
    features, target = regression(700)
    features[:, 1], features[::7, 0] = features[:, 1].round(), np.nan
    assert_same_on_cuda({"max_bin": 600}, (features, target), 2)


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"grow_policy": "lossguide", "max_leaves": 20, "subsample": 0.7},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
    ],
    ids=str,
)
def test_predictions_keep_monotone_constraints(option):
    features, target = mixed()
    dtrain, steps = mixed_matrix(features, target), np.arange(-8, 9) / 4

    def worst_slope(signs):
        booster = fit(option | {"max_depth": 5, "monotone_constraints": signs}, dtrain, 15)
        slopes = []
        for feature in range(3):
            probes = features[:100].repeat(len(steps), axis=0)
            probes[:, feature] = np.tile(steps, 100)
            curves = booster.predict(mixed_matrix(probes)).reshape(100, -1)
            slopes.append((SIGNS[feature] * np.diff(curves)).min())
        return min(slopes)

    assert worst_slope([0] * 6) < 0 <= worst_slope(SIGNS)


def test_a_monotone_category_is_refused():
    with pytest.raises(ValueError, match="categorical"):
        fit({"monotone_constraints": [0, 0, 0, 0, 1, 0]}, mixed_matrix(*mixed()))


@pytest.mark.parametrize("padding", [0, 70])
def test_a_path_stays_within_one_interaction_group(padding):
    groups = [[4]] * padding + [[0, 1], [1, 2, 5]]
    booster = fit({"interaction_constraints": groups, "max_depth": 4}, mixed_matrix(*mixed()), 30)
    paths = {frozenset(path) for tree in trees_of(booster) for path in paths_of(tree)}
    assert all(len(path) == 1 or any(path <= set(group) for group in groups) for path in paths)
    assert {frozenset({0, 1}), frozenset({1, 2, 5})} <= paths


def test_hessians_of_zero_give_finite_leaves(device):
    features, target = regression(100)
    h = (features[:, 0] > 0).astype(float)
    params = {"device": device, "lambda": 0, "min_child_weight": 0}
    for hessians in (h, 0 * h):
        [tree] = grow(params, gb.DMatrix(features, target), target, hessians)
        assert np.isfinite(tree.nodes["value"]).all()
        assert leaves_of(tree)["cover"].sum() == hessians.sum()
