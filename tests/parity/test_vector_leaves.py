"""multi_strategy="multi_output_tree" and reduced gradients, beside XGBoost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from gpuboost.objective import Objective, TreeObjective

xgb = pytest.importorskip("xgboost")

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 16, (400, 4)).astype(float)
Y = np.sin(X / 3) @ RANDOM.normal(size=(4, 5)) + RANDOM.normal(0, 0.3, (400, 5))
VECTORS = {"multi_strategy": "multi_output_tree", "max_depth": 3, "device": "cpu", "nthread": 1}


def squared_error(base, reduce=None):
    """An objective with uneven hessians, so that those of the outputs and the columns differ."""

    class SquaredError(base):
        def __call__(self, iteration, y_pred, dtrain):
            self.iterations = [*getattr(self, "iterations", ()), iteration]
            weights = 1 + (X[:, :1] + np.arange(5)) % 3
            return weights * (y_pred - Y), weights

        if reduce is not None:

            def split_grad(self, iteration, grad, hess):
                return reduce(iteration, grad), reduce(iteration, hess)

    return SquaredError()


REDUCTIONS = {
    "mean": lambda iteration, values: values.mean(axis=1),
    "two columns": lambda iteration, values: np.ascontiguousarray(values[:, :2]),
    "all": lambda iteration, values: values,
}


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({}, Y),
        ({"lambda": 4, "alpha": 1, "eta": 0.7}, Y),
        ({"min_child_weight": 20, "gamma": 30}, Y),
        ({"grow_policy": "lossguide", "max_leaves": 5}, Y),
        ({"objective": "binary:logistic"}, Y > 0),
        ({"objective": "multi:softprob", "num_class": 5}, Y.argmax(axis=1)),
    ],
)
def test_vector_leaves(params, label):
    params = VECTORS | params | {"base_score": 0.5}
    ours, theirs = (lib.train(params, lib.DMatrix(X, label), 4) for lib in (gb, xgb))
    assert len(ours.get_dump()) == 4
    assert_allclose(ours.predict(X), theirs.inplace_predict(X), atol=1e-5)


@pytest.mark.parametrize("params", [{"lambda": 0}, {"lambda": 5, "max_delta_step": 0.6}])
def test_monotone_constraints(params):
    params = VECTORS | params | {"monotone_constraints": "(1,-1,0,0)", "max_depth": 4}
    ours = gb.train(params, gb.DMatrix(X, Y), 3).predict(X)
    free = gb.train(params | {"monotone_constraints": None}, gb.DMatrix(X, Y), 3).predict(X)
    assert not np.allclose(ours, free, atol=0.1)
    if tuple(map(int, xgb.__version__.split(".")[:2])) >= (3, 4):  # Earlier ones lack them.
        assert_allclose(ours, xgb.train(params, xgb.DMatrix(X, Y), 3).inplace_predict(X), atol=1e-5)


def test_a_callback_may_switch_between_scalar_and_vector_trees():
    def predictions(library):
        class Alternate(library.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                model.set_param(
                    "multi_strategy", ["one_output_per_tree", "multi_output_tree"][epoch % 2]
                )
                return False

        booster = library.train(VECTORS, library.DMatrix(X, Y), 4, callbacks=[Alternate()])
        assert len(booster.get_dump()) == 2 + 2 * 5
        return booster.inplace_predict(X)

    assert_allclose(predictions(gb), predictions(xgb), atol=1e-4)


@pytest.mark.parametrize("reduce", REDUCTIONS.values(), ids=REDUCTIONS)
def test_reduced_gradients(reduce):
    params = VECTORS | {"base_score": 0.5, "lambda": 2}
    obj = squared_error(xgb.objective.TreeObjective, reduce)
    theirs = xgb.train(params, xgb.DMatrix(X, Y), 4, obj=obj).inplace_predict(X)
    for base in (TreeObjective, xgb.objective.TreeObjective, object):
        obj = squared_error(base, reduce)
        assert_allclose(
            gb.train(params, gb.DMatrix(X, Y), 4, obj=obj).predict(X), theirs, atol=1e-5
        )
        assert obj.iterations == [0, 1, 2, 3]


@pytest.mark.parametrize("base", [Objective, TreeObjective, xgb.objective.Objective])
def test_an_objective_that_reduces_nothing_is_a_function_that_knows_its_round(base):
    obj, dtrain = squared_error(base), gb.DMatrix(X, Y)
    plain = gb.train(VECTORS, dtrain, 2, obj=lambda margins, data: obj(None, margins, data))
    assert gb.train(VECTORS, dtrain, 2, obj=obj).save_raw() == plain.save_raw()
    gb.train(VECTORS, dtrain, 2, obj=obj, xgb_model=plain)
    assert obj.iterations[2:] == [0, 1, 0, 1]


def test_every_way_to_train_takes_one():
    obj, dtrain = squared_error(TreeObjective, REDUCTIONS["mean"]), gb.DMatrix(X, Y)
    expected = gb.train(VECTORS, dtrain, 2, obj=obj).predict(X)
    model = gb.XGBRegressor(n_estimators=2, objective=obj, **VECTORS).fit(X, Y)
    by_hand, obj.iterations = gb.Booster(VECTORS, [dtrain]), []
    by_hand.update(dtrain, 7, obj)
    by_hand.boost(dtrain, 8, fobj=obj)
    assert obj.iterations == [7, 8]
    assert np.array_equal(model.predict(X), expected)
    assert np.array_equal(by_hand.predict(X), expected)
