"""The models and the out-of-fold predictions that `cv` can return."""

import importlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import KFold, RepeatedKFold

import gpuboost as gb
from tests.problems import classification, fit, regression, rmse

PARAMS = {"device": "cpu", "max_depth": 3}
N = 120
X, Y = regression(N)
CLASSES = classification(3, N)[1]
SPLITS = list(KFold(3, shuffle=True, random_state=0).split(X))
BOTH = {"return_models": True, "return_predictions": True}


def test_the_table_comes_first_and_is_the_usual_one():
    data = gb.DMatrix(X, Y)
    table = gb.cv(PARAMS, data, 3)
    with_models, models = gb.cv(PARAMS, data, 3, return_models=True)
    with_predictions, predictions = gb.cv(PARAMS, data, 3, return_predictions=True)
    assert table.equals(with_models)
    assert table.equals(with_predictions)
    assert (len(models), predictions.shape) == (3, (N,))


@pytest.mark.parametrize(
    ("params", "rows"),
    [
        ({}, {"label": Y, "base_margin": X[:, 4]}),
        ({}, {"label": np.column_stack([Y, X[:, 1]])}),
        ({"objective": "binary:logistic"}, {"label": Y > 0}),
        ({"objective": "multi:softprob", "num_class": 3}, {"label": CLASSES}),
        ({"objective": "multi:softmax", "num_class": 3}, {"label": CLASSES}),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, {"label": Y}),
        ({"objective": "rank:ndcg"}, {"label": CLASSES, "qid": np.arange(N) % 7}),  # Not adjacent.
    ],
)
def test_each_row_is_predicted_by_the_model_that_left_it_out(params, rows):
    data, splits = gb.DMatrix(X, **rows), [(train, test[::-1]) for train, test in SPLITS]
    _, models, predictions = gb.cv(PARAMS | params, data, 3, folds=splits, **BOTH)
    for (train, test), model in zip(splits, models, strict=True):
        alone = fit(params, data.slice(train), 3)
        assert pickle.loads(pickle.dumps(model)).save_raw() == alone.save_raw()
        assert_array_equal(predictions[test], alone.predict(data.slice(test)), strict=True)


@pytest.mark.parametrize(
    "params", [{}, {"booster": "dart", "rate_drop": 0.3}, {"booster": "gblinear"}]
)
def test_early_stopping_leaves_them_at_the_best_round(params):
    params, data = PARAMS | {"eta": 0.9} | params, gb.DMatrix(X, Y)
    stopping = gb.callback.EarlyStopping(3, min_delta=0.01)
    table, models, predictions = gb.cv(params, data, 99, folds=SPLITS, callbacks=[stopping], **BOTH)
    assert len(table) < 90
    assert {model.best_iteration for model in models} == {len(table) - 1}
    assert_array_equal(
        predictions, gb.cv(params, data, len(table), folds=SPLITS, return_predictions=True)[1]
    )
    errors = [
        rmse(m.predict(X[test]), Y[test]) for m, (_, test) in zip(models, SPLITS, strict=True)
    ]
    assert_allclose([np.mean(errors), models[0].best_score], table["test-rmse-mean"].iloc[-1])


class ChoosesAsItGoes(gb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if epoch == 1:
            model.set_attr(best_iteration="1", best_score="0.5")
        return epoch == 3


class ChoosesAtTheEnd(gb.callback.TrainingCallback):
    def after_training(self, model):
        model.best_iteration, model.best_score = 1, 0.5
        return model


@pytest.mark.parametrize("callback", [ChoosesAsItGoes(), ChoosesAtTheEnd()])
def test_a_callback_of_your_own_may_choose_the_best_round(callback):
    data = gb.DMatrix(X, Y)
    table, models, predictions = gb.cv(PARAMS, data, 5, callbacks=[callback], **BOTH)
    shorter, expected = gb.cv(PARAMS, data, 2, return_predictions=True)
    assert table.equals(shorter)
    assert {(model.best_iteration, model.best_score) for model in models} == {(1, 0.5)}
    assert_array_equal(predictions, expected)


def test_rows_tested_twice_get_the_mean_margin():
    splitter = RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)
    params = PARAMS | {"objective": "binary:logistic"}
    _, models, predictions = gb.cv(params, gb.DMatrix(X, Y > 0), 3, folds=splitter, **BOTH)
    total = np.zeros(N)
    for model, (_, test) in zip(models, splitter.split(X), strict=True):
        total[test] += model.predict(X[test], output_margin=True)
    assert_allclose(predictions, expit(total / 3))


@pytest.mark.parametrize("objective", ["multi:softmax", "multi:softprob"])
def test_rows_never_tested_are_nan(objective):
    params, late = PARAMS | {"objective": objective, "num_class": 3}, np.arange(N) >= 80
    data = gb.DMatrix(X, CLASSES)
    _, [model], predictions = gb.cv(params, data, 2, folds=[(~late, late)], **BOTH)
    assert np.isnan(predictions[~late]).all()
    assert_array_equal(predictions[late], model.predict(X[late]))

    data.set_weight(np.arange(N) % 4)
    predictions = gb.cv(params, data, 2, return_predictions=True)[1].reshape(N, -1)
    assert_array_equal(np.isnan(predictions).any(axis=1), np.arange(N) % 4 == 0)


def test_predictions_are_of_what_fpreproc_made():
    def shift(dtrain, dtest, params):
        dtest.set_base_margin(np.full(dtest.num_row(), 100.0))
        dtrain.set_base_margin(np.zeros(dtrain.num_row()))
        return dtrain, dtest, params

    def drop(dtrain, dtest, params):
        return dtrain, dtest.slice([0, 1]), params

    def differ(dtrain, dtest, params):
        return dtrain, dtest, params | {"objective": next(objectives)}

    data = gb.DMatrix(X, Y > 0)
    assert gb.cv(PARAMS, data, 2, fpreproc=shift, return_predictions=True)[1].min() > 90
    with pytest.raises(ValueError, match="turned 40 test rows into 2"):
        gb.cv(PARAMS, data, 2, fpreproc=drop, return_predictions=True)
    objectives = iter(["binary:logistic", "binary:logitraw"])
    with pytest.raises(ValueError, match="predict different things"):
        gb.cv(PARAMS, data, 2, 2, fpreproc=differ, return_predictions=True)


def test_the_same_on_a_gpu_where_device_data_stays(cuda):
    cupy = importlib.import_module("cupy")
    params = PARAMS | {"objective": "multi:softprob", "num_class": 3}
    options = {"folds": [SPLITS[0], SPLITS[1], (SPLITS[1][0][:50], SPLITS[1][1])], **BOTH}
    _, models, expected = gb.cv(params, gb.DMatrix(X, CLASSES), 2, **options)
    params["device"] = "cuda"
    _, others, from_host = gb.cv(params, gb.DMatrix(X, CLASSES), 2, **options)
    on_device = gb.cv(params, gb.DMatrix(cupy.asarray(X), cupy.asarray(CLASSES)), 2, **options)[2]
    assert [model.save_raw() for model in others] == [model.save_raw() for model in models]
    assert_array_equal(from_host, expected, strict=True)
    assert_array_equal(on_device.get(), expected, strict=True)


@pytest.mark.parametrize("library", ["gpuboost", "xgboost"])
def test_a_fold_that_has_nothing_left_to_learn_keeps_all_its_rounds(library):
    features = np.arange(30.0)[:, None]
    labels = (features[:, 0] > 14) | (features[:, 0] == 2)  # One stump fits all but row 2.
    stopping = pytest.importorskip(library).callback.EarlyStopping(rounds=3, data_name="train")
    params, data = {"booster": "adaboost", "device": "cpu"}, gb.DMatrix(features, labels)
    table, models, predictions = gb.cv(params, data, 9, shuffle=False, callbacks=[stopping], **BOTH)
    assert models[0].num_boosted_rounds() == 1 < len(table) == models[1].best_iteration + 1
    assert_array_equal(predictions[:10], models[0].predict(features[:10]))
