"""Vector trees whose splits are searched on a custom objective's reduced gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.objective import TreeObjective
from gpuboost.training import train_together
from tests.objective_cases import on_workers
from tests.problems import assert_same_on_cuda, fit, regression
from tests.trees import trees_of

X, TARGET = regression(200)
Y = np.c_[TARGET, X[:, 3], -TARGET * X[:, 4]]
VECTORS = {"multi_strategy": "multi_output_tree", "base_score": 0.0}


class FirstColumns(TreeObjective):
    """Round r is searched on `widths[r]` columns, or with 0 on the full derivatives."""

    def __init__(self, *widths):
        self.widths = widths

    def __call__(self, iteration, y_pred, dtrain):
        return y_pred - dtrain.get_label().reshape(y_pred.shape), np.ones(y_pred.shape)

    def split_grad(self, iteration, grad, hess):
        width = self.widths[iteration]
        return (grad[:, :width], hess[:, :width]) if width else None


def test_the_shape_comes_from_the_columns_and_the_leaves_from_the_outputs():
    params = VECTORS | {"lambda": 3, "alpha": 0.5, "max_delta_step": 1.5, "eta": 0.5}
    booster = fit(params, (X, Y), 1, obj=FirstColumns(2))
    [tree], [narrow] = trees_of(booster), trees_of(fit(params, (X, Y[:, :2]), 1))
    assert_array_equal(tree.nodes, narrow.nodes)
    assert not np.array_equal(tree.nodes, trees_of(fit(params, (X, Y), 1))[0].nodes)
    leaves = booster.predict(X, pred_leaf=True).ravel()
    for leaf in set(leaves):
        sums, count = Y[leaves == leaf].sum(axis=0), np.sum(leaves == leaf)
        step = np.sign(sums) * np.maximum(np.abs(sums) - 0.5, 0) / (count + 3)
        assert_allclose(tree.values[leaf], 0.5 * step.clip(-1.5, 1.5))


@pytest.mark.parametrize("sampling", ["uniform", "gradient_based"])
def test_the_leaves_learn_from_the_trees_sample(sampling):
    params = VECTORS | {"subsample": 0.5, "sampling_method": sampling, "num_parallel_tree": 2}
    reduced, full = (fit(params, (X, Y), 2, obj=FirstColumns(n, n)) for n in (3, 0))
    assert_allclose(reduced.predict(X), full.predict(X), atol=1e-9)


@pytest.mark.parametrize("params", [{}, {"booster": "dart", "one_drop": True}, {"booster": "gbdt"}])
def test_the_number_of_columns_may_change_each_round(params):
    widths, resumed = (1, 1, 0, 2), None
    for width in widths:
        resumed = fit(VECTORS | params, (X, Y), 1, obj=FirstColumns(width), xgb_model=resumed)
    whole = fit(VECTORS | params, (X, Y), 4, obj=FirstColumns(*widths))
    assert whole.save_raw() == resumed.save_raw()


def test_same_bytes_on_cuda(cuda):
    assert_same_on_cuda(VECTORS | {"subsample": 0.8}, (X, Y), obj=FirstColumns(1, 1, 2))


def test_same_bytes_on_workers():
    def work(backend, rows):
        part = gb.DMatrix(X[rows], Y[rows])
        return train_together(backend, VECTORS, part, 2, obj=FirstColumns(1, 2)).save_raw()

    [alone] = on_workers(work, [slice(None)])
    assert on_workers(work, [slice(70), slice(70, None)]) == [alone, alone]


@pytest.mark.parametrize(
    ("reduce", "error", "message"),
    [
        (lambda g, h: g, TypeError, "split_grad must return a pair"),
        (lambda g, h: (g[:5], h[:5]), ValueError, r"Both must be \(200,\)"),
        (lambda g, h: (g, h[:, 0]), ValueError, "hessians of shape"),
        (lambda g, h: (g[:, :0], h[:, :0]), ValueError, "Both must be"),
        (lambda g, h: (g * np.nan, h), ValueError, "split_grad returned a NaN"),
    ],
)
def test_what_split_grad_returns_is_checked(reduce, error, message):
    obj = FirstColumns()
    obj.split_grad = lambda iteration, grad, hess: reduce(grad, hess)
    with pytest.raises(error, match=message):
        fit(VECTORS, (X, Y), obj=obj)


def test_scalar_trees_are_refused():
    with pytest.raises(ValueError, match="need vector leaves"):
        fit({}, (X, Y), 1, obj=FirstColumns(1))


def test_monotone_constraints_are_refused():
    with pytest.raises(ValueError, match="not supported with reduced gradients"):
        fit(VECTORS | {"monotone_constraints": [1]}, (X, Y), 1, obj=FirstColumns(1))
