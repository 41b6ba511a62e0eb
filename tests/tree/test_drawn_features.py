"""On the CPU, laying out only the features that a tree drew changes no model."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cpu import histogram
from tests.problems import fit

N_ROWS = 9003


@pytest.fixture(scope="module")
def table():
    """Narrow and wide features, numbers and categories, with missing values and outliers."""
    random = np.random.default_rng(0)
    features = random.integers(0, [700, 600, 30, 2, *[100] * 36], (N_ROWS, 40)).astype(float)
    labels = np.sin(features / 9).sum(axis=1) + random.standard_t(1, N_ROWS)
    features[random.random(features.shape) < 0.05] = np.nan
    return gb.DMatrix(features, labels, feature_types=["q", "c", "c"] + ["q"] * 37)


@pytest.fixture
def laid_out(monkeypatch):
    """The bytes for a row in each copy of the bins that is made."""
    sizes, make_groups = [], histogram.make_groups

    def noting(*arguments):
        groups = make_groups(*arguments)
        sizes.append(groups.by_row.size // N_ROWS)
        return groups

    monkeypatch.setattr(histogram, "make_groups", noting)
    return sizes


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"colsample_bytree": 0.01},
        {"colsample_bytree": 0.3, "nthread": 2},
        {"colsample_bynode": 0.5, "subsample": 0.7},
        {"num_parallel_tree": 3, "nthread": 2},
        {"grow_policy": "symmetric"},
        {"grow_policy": "lossguide", "max_leaves": 9},
        {"tree_method": "approx"},
    ],
    ids=str,
)
def test_the_model_is_the_same(table, params, laid_out, monkeypatch):
    params = {"colsample_bytree": 0.5, "max_bin": 1000, "max_depth": 4, "nthread": 1} | params
    own = fit(params, table, 6).save_raw()
    assert max(laid_out) <= 32
    monkeypatch.setattr(histogram, "MOST_DRAWN", 0)
    assert fit(params, table, 6).save_raw() == own
    assert laid_out[-1] == 48


def test_a_tree_may_draw_only_wide_features(monkeypatch):
    features = np.random.default_rng(0).integers(0, [900, 900, 5], (2000, 3))
    params = {"colsample_bytree": 0.34, "max_bin": 1000}
    booster = fit(params, (features, features.sum(axis=1)), 12)
    assert len(booster.get_score()) == 3
    monkeypatch.setattr(histogram, "MOST_DRAWN", 0)
    assert fit(params, (features, features.sum(axis=1)), 12).save_raw() == booster.save_raw()


def test_trees_share_one_copy_if_their_own_would_take_too_much(table, laid_out, monkeypatch):
    monkeypatch.setattr(histogram, "MOST_SPARE_BYTES", 0)
    params = {"colsample_bytree": 0.6, "max_bin": 1000, "num_parallel_tree": 2, "nthread": 2}
    fit(params, table, 1)
    assert laid_out == [48]
