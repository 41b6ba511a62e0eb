"""Vector trees under monotone constraints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from tests.problems import assert_same_on_cuda, fit
from tests.trees import mixed, mixed_matrix, trees_of

FEATURES, TARGET = mixed(300)
LABELS = np.c_[TARGET, -TARGET, np.sin(3 * FEATURES[:, 0]) + np.nan_to_num(FEATURES[:, 1])]
VECTORS = {"multi_strategy": "multi_output_tree", "max_depth": 4}
CONSTRAINED = VECTORS | {"monotone_constraints": (1, -1)}


def keeps_constraints(booster):
    """On a grid over each of the two features, for every output."""
    for feature, sign in enumerate(CONSTRAINED["monotone_constraints"]):
        grid = np.repeat(FEATURES[:80], 17, axis=0)
        grid[:, feature] = np.tile(np.linspace(-2, 2, 17), 80)
        margins = booster.predict(mixed_matrix(grid), output_margin=True).reshape(80, 17, -1)
        if (sign * np.diff(margins, axis=1)).min() < -1e-12:
            return False
    return True


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": 2, "max_delta_step": 0.5, "subsample": 0.7},
        {"grow_policy": "lossguide", "max_leaves": 9, "num_parallel_tree": 2},
        {"objective": "reg:absoluteerror"},
        {"booster": "gbdt"},
    ],
)
def test_every_output_keeps_them(params):
    data = mixed_matrix(FEATURES, LABELS)
    booster = fit(CONSTRAINED | params, data)
    assert keeps_constraints(booster)
    assert not keeps_constraints(fit(VECTORS | params, data))
    assert {0, 1} <= {feature for tree in trees_of(booster) for feature in tree.nodes["feature"]}
    assert gb.Booster(model_file=booster.save_raw()).get_dump() == booster.get_dump()
    assert keeps_constraints(booster.refit(mixed_matrix(FEATURES, LABELS[::-1])))


def test_an_output_that_goes_against_one_shares_a_weight_while_the_other_splits():
    X = np.repeat([[0.0], [1.0]], 10, axis=0)
    params = VECTORS | {"monotone_constraints": (1,), "base_score": 0, "eta": 1, "lambda": 2}
    booster = fit(params, (X, np.c_[6 * X - 3, 2 - X]), 1)
    shared = (20 + 10) / (20 + 2 * 2)
    assert_allclose(booster.predict(X[[0, -1]]), [[-30 / 12, shared], [30 / 12, shared]])
    gain = 2 * 30**2 / 12 + 30**2 / 24 - 30**2 / 22
    assert trees_of(booster)[0].nodes["gain"][0] == pytest.approx(gain)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_same_bytes_on_cuda(cuda, objective):
    params = CONSTRAINED | {"objective": objective, "max_depth": 3}
    assert_same_on_cuda(params, mixed_matrix(FEATURES[:150], LABELS[:150]))
