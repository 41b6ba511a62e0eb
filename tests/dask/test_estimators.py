"""The estimators on a cluster give the models and the results of those in one process."""

import pickle

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("distributed")


import gpuboost as gb
from gpuboost import dask as gbd
from tests.dask.test_dask import FRAME, SIGNAL, WEIGHTS, N, X, Y, spread


def test_the_classifier_finds_a_class_that_one_worker_holds(client):
    names = pd.Series(np.where(np.arange(N) > 880, "rare", np.where(Y, "yes", "no")))
    options = {"n_estimators": 3, "max_depth": 3, "device": "cpu"}
    alone = gb.GPUBoostClassifier(**options).fit(FRAME, names, eval_set=[(FRAME, names)])
    model, rows = gbd.DaskGPUBoostClassifier(**options), spread(client, FRAME)
    model.client = client
    model.fit(rows, spread(client, names), eval_set=[(rows, spread(client, names))])
    model = pickle.loads(pickle.dumps(model))
    assert model.get_booster().save_raw() == alone.get_booster().save_raw()
    assert model.evals_result() == alone.evals_result()
    assert model.predict(rows).compute().tolist() == alone.predict(FRAME).tolist()
    np.testing.assert_array_equal(model.predict_proba(rows).compute(), alone.predict_proba(FRAME))


@pytest.mark.parametrize("weighted", [False, True])
def test_classes_are_balanced_over_all_workers(client, weighted):
    names = pd.Series(np.where(np.arange(N) > 880, "rare", np.where(Y, "yes", "no")))
    options = {"n_estimators": 2, "class_weight": "balanced", "device": "cpu"}
    alone = gb.GPUBoostClassifier(**options)
    alone.fit(X, names, sample_weight=WEIGHTS if weighted else None)
    model, weights = gbd.DaskGPUBoostClassifier(**options), spread(client, WEIGHTS)
    model.fit(spread(client, X), spread(client, names), sample_weight=weights if weighted else None)
    assert model.get_booster().save_raw() == alone.get_booster().save_raw()


def test_the_regressor_and_the_ranker(client):
    options = {"n_estimators": 2, "device": "cpu"}
    model = gbd.DaskGPUBoostRegressor(**options).fit(spread(client, X), spread(client, SIGNAL))
    alone = gb.GPUBoostRegressor(**options).fit(X, SIGNAL)
    np.testing.assert_array_equal(model.predict(spread(client, X)), alone.predict(X))
    frame = FRAME.assign(qid=np.arange(N) // 37)
    rows, labels = spread(client, frame), spread(client, Y)
    model = gbd.DaskGPUBoostRanker(**options, allow_group_split=True).fit(rows, labels)
    assert model.score(rows, labels) == gb.GPUBoostRanker(**options).fit(frame, Y).score(frame, Y)


@pytest.mark.parametrize("kind", ["RFClassifier", "RFRegressor"])
def test_a_forest_saves_the_file_of_one_process(client, kind, tmp_path):
    options = {"n_estimators": 3, "max_depth": 2, "device": "cpu"}
    alone = getattr(gb, f"XGB{kind}")(**options).fit(X, Y, sample_weight=WEIGHTS)
    model, rows = getattr(gbd, f"DaskXGB{kind}")(**options), spread(client, X)
    with pytest.warns(FutureWarning, match="sample_weight"):
        model.fit(rows, spread(client, Y), spread(client, WEIGHTS))
    model.save_model(tmp_path / "cluster.json")
    alone.save_model(tmp_path / "alone.json")
    assert (tmp_path / "cluster.json").read_bytes() == (tmp_path / "alone.json").read_bytes()
    assert model.objective == alone.objective
    with pytest.warns(FutureWarning, match="output_margin"):
        margins = model.predict(rows, True)
    np.testing.assert_array_equal(margins, alone.predict(X, output_margin=True))
    with pytest.raises(NotImplementedError, match="one round"):
        model.set_params(early_stopping_rounds=2).fit(rows, spread(client, Y))


def test_score_refit_and_explain_bring_the_rows_home(client):
    pytest.importorskip("shap")
    options = {"n_estimators": 2, "max_depth": 2, "device": "cpu"}
    quantiles = options | {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}
    rows, labels = spread(client, FRAME), spread(client, pd.Series(SIGNAL))
    model = gbd.DaskXGBRegressor(**quantiles).fit(rows, labels)
    alone = gb.XGBRegressor(**quantiles).fit(FRAME, SIGNAL)
    assert model.score(rows, labels) == alone.score(FRAME, SIGNAL)
    model, alone = gbd.DaskXGBClassifier(**options), gb.XGBClassifier(**options).fit(FRAME, Y)
    model.client = client
    refitted = model.fit(rows, spread(client, Y)).refit(rows, spread(client, 1 - Y))
    assert refitted.client is client
    np.testing.assert_array_equal(
        refitted.predict_proba(rows, True, None, (0, 1)).compute(),
        alone.refit(FRAME, 1 - Y).predict_proba(FRAME, iteration_range=(0, 1)),
    )
    np.testing.assert_array_equal(model.explain(rows).values, alone.explain(FRAME).values)


def test_a_rankers_function_scores_each_query_and_warns_the_client(client):
    def hits(truth, scores):
        return truth[np.argsort(-scores, kind="stable")[:5]].mean()

    frame = FRAME.assign(qid=np.sqrt(np.arange(N)).astype(int))
    options = {"n_estimators": 4, "eval_metric": ["map", hits], "device": "cpu"}
    alone = gb.GPUBoostRanker(**options).fit(frame, Y, eval_set=[(frame, Y)])
    rows, labels = spread(client, frame), spread(client, Y)
    model = gbd.DaskGPUBoostRanker(**options, early_stopping_rounds=3)
    with pytest.warns(UserWarning, match="minimised 'hits'"):
        model.fit(rows, labels, eval_set=[(rows, labels)])
    assert model.evals_result() == alone.evals_result()
