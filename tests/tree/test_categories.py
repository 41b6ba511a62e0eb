"""Splits on categorical features, from three levels to thousands."""

import numpy as np
import pytest

import gpuboost as gb
from tests.problems import assert_same_on_cuda, fit, rmse
from tests.trees import splits_of, trees_of


def table(n_rows, n_levels, effect, seed=0):
    """A column of categories whose effects have this spread, beside a useful numeric one."""
    effects = np.random.default_rng(n_levels).normal(0, effect, n_levels)
    random = np.random.default_rng(seed)
    codes, numbers = random.permutation(n_rows) % n_levels, random.normal(size=n_rows)
    labels = effects[codes] + np.sin(2 * numbers) + random.normal(size=n_rows)
    return gb.DMatrix(np.c_[codes, numbers], labels, feature_types=["c", "q"])


@pytest.mark.parametrize(("onehot", "sizes"), [(4, (3, 4)), (7, (3, 4)), (8, (1,))])
def test_fewer_levels_than_max_cat_to_onehot_are_split_off_singly(onehot, sizes):
    codes = np.arange(140) % 7
    dtrain = gb.DMatrix(codes[:, None], codes % 2, feature_types=["c"])
    [tree] = trees_of(fit({"max_cat_to_onehot": onehot, "max_depth": 1}, dtrain, 1))
    assert tree.nodes[0]["category_count"] in sizes


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("n_levels", "size"), [(7000, 50), (3000, 700)])
def test_one_split_finds_a_set_among_thousands_of_levels(device, sign, n_levels, size):
    chosen = np.sort(np.random.default_rng(0).permutation(n_levels)[:size])
    codes = np.arange(2 * n_levels) % n_levels
    dtrain = gb.DMatrix(codes[:, None], sign * np.isin(codes, chosen), feature_types=["c"])
    params = {"device": device, "max_depth": 1, "max_cat_threshold": size + 9, "min_cat_rows": 2}
    [tree] = trees_of(fit(params, dtrain, 1))
    assert list(tree.categories) == list(chosen)


@pytest.mark.parametrize(
    "option", [{}, {"max_cat_threshold": 300}, {"max_cat_to_onehot": 5000}], ids=str
)
def test_thousands_of_levels_give_the_same_bytes_on_cuda(cuda, option):
    dtrain, params = (
        table(4000, 2000, 30),
        {"max_depth": 2, "max_bin": 4, "min_cat_rows": 2} | option,
    )
    assert len(trees_of(fit(params, dtrain, 1))[0].categories) > 0
    assert_same_on_cuda(params, dtrain, 1)


@pytest.mark.parametrize("most", [1, 64, 200, 1024])
@pytest.mark.parametrize("shares", [(0.3, 0.4, 0.3), (0.004, 0.99, 0.006), (0.9, 0.09, 0.01)])
@pytest.mark.parametrize("sign", [1, -1])
def test_tied_levels_go_to_the_lowest_codes_at_either_end_on_cuda(cuda, most, shares, sign):
    """So many tie that each end's list is cut among them, and sometimes both among the same."""
    labels = sign * np.random.default_rng(0).choice([-1, 0, 3], 4000, p=shares)
    dtrain = gb.DMatrix(np.arange(4000)[:, None], labels, feature_types=["c"])
    params = {"max_depth": 2, "max_cat_threshold": most, "min_cat_rows": 1, "cat_penalty": 0}
    assert len(trees_of(fit(params, dtrain, 1))[0].categories) > 0
    assert_same_on_cuda(params, dtrain, 1)


def held_out_error(params, effect):
    booster = fit({"eta": 0.2} | params, table(10_000, 1000, effect), 80)
    held_out = table(10_000, 1000, effect, seed=1)
    return rmse(booster.predict(held_out), held_out.get_label())


def test_levels_without_signal_are_not_fitted():
    """The noise has a spread of 1."""
    assert held_out_error({}, 0) < 1.02 < 1.04 < held_out_error({"cat_penalty": 0}, 0)


def test_levels_with_signal_are_fitted():
    assert held_out_error({}, 1) < 1.15 < 1.35 < held_out_error({"cat_penalty": 100}, 1)


@pytest.mark.parametrize(("cat_smooth", "first"), [(0, 0), (10, 1)])
def test_a_rare_level_needs_a_larger_effect_to_come_first(cat_smooth, first):
    codes = np.repeat(np.arange(12), [1] + [30] * 11)
    dtrain = gb.DMatrix(codes[:, None], np.r_[3, 1, np.zeros(10)][codes], feature_types=["c"])
    params = {"max_depth": 1, "max_cat_threshold": 1, "cat_smooth": cat_smooth, "min_cat_rows": 1}
    [tree] = trees_of(fit(params, dtrain, 1))
    assert list(tree.categories) == [first]


def test_the_penalty_does_not_depend_on_the_labels_scale():
    dtrain = table(3000, 300, 0.5)
    plain = trees_of(fit({}, dtrain))
    dtrain.set_label(dtrain.get_label() * 2.0**-30)
    for small, tree in zip(trees_of(fit({}, dtrain)), plain, strict=True):
        assert list(splits_of(small)["feature"]) == list(splits_of(tree)["feature"])
        assert list(small.categories) == list(tree.categories)
