"""Other libraries' names get the true equivalent as advice, and every advised name exists."""

import inspect
import re

import numpy as np
import pytest

import gpuboost as gb
from gpuboost import other_libraries as tables
from gpuboost.metrics import check_name
from gpuboost.objectives import NAMES
from gpuboost.params import _ELSEWHERE, canonical, parse_params

ensemble = pytest.importorskip("sklearn.ensemble")

X, Y = np.arange(30.0)[:, None], np.arange(30) % 3


def advice_for(params):
    with pytest.raises(ValueError) as caught:
        for name in parse_params(params).eval_metric:
            check_name(name)
    return str(caught.value)


def is_parameter(name):
    try:
        return bool(canonical({name: 1}))
    except ValueError:
        return False


def arguments(*functions):
    return {name for function in functions for name in inspect.signature(function).parameters}


def advised(*names):
    found = {advice.name for name in names for advice in getattr(tables, name).values()} - {None}
    return sorted(found)


@pytest.mark.parametrize(
    ("params", "right", "note"),
    [
        ({"bagging_fraction": 0.5}, "subsample", ""),
        ({"baging_fraction": 0.5}, "subsample", "close to 'bagging_fraction'"),
        ({"feature_fraction": 0.5}, "colsample_bytree", ""),
        ({"lambda_l1": 1}, "reg_alpha", ""),
        ({"l2_leaf_reg": 3}, "reg_lambda", ""),
        ({"rsm": 0.5}, "colsample_bylevel", ""),
        ({"max_features": 0.5}, "colsample_bynode", "share"),
        ({"min_data_in_leaf": 20}, "min_child_weight", "counts rows"),
        ({"iterations": 9}, "num_boost_round", "train()"),
        ({"cat_features": [0]}, "categorical_features", "DMatrix"),
        ({"boosting": "gbdt"}, "booster", "'gbtree'"),
        ({"boosting": "goss"}, "sampling_method", "gradient_based"),
        ({"booster": "rf"}, "num_parallel_tree", ""),
        ({"max_depth": -1}, "max_depth=0", "no limit"),
        ({"grow_policy": "Lossguide"}, "lossguide", ""),
        ({"grow_policy": "SymmetricTree"}, "symmetric", ""),
        ({"random_strength": 1}, "random_thresholds", "fewer"),
        ({"loss_function": "Logloss"}, "objective", "'binary:logistic'"),
        ({"metric": "l1"}, "eval_metric", "'mae'"),
        ({"objective": "binary"}, "binary:logistic", ""),
        ({"objective": "regression_l1"}, "reg:absoluteerror", ""),
        ({"objective": "Quantile:alpha=0.9"}, "reg:quantileerror", "quantile_alpha"),
        ({"eval_metric": "multi_logloss"}, "mlogloss", ""),
        ({"eval_metric": "neg_mean_squared_error"}, "rmse", "square root"),
        ({"eval_metric": "neg_log_loss"}, "logloss", ""),
        ({"eval_metric": "roc_auc_score"}, "auc", ""),
        ({"eval_metric": "NDCG:top=5"}, "ndcg", ""),
    ],
)
def test_the_equivalent_follows_did_you_mean(params, right, note):
    message = advice_for(params)
    assert re.findall(r"Did you mean '(.*?)'\?", message) == [right]
    assert note in message


@pytest.mark.parametrize(
    "params",
    [{"bagging_freq": 1}, {"langevin": True}, {"objective": "mape"}, {"eval_metric": "MCC"}],
)
def test_no_guess_where_there_is_no_equivalent(params):
    assert "There is no equivalent" in advice_for(params)
    assert "Did you mean" not in advice_for(params) + advice_for({"sampling_ratio_of_rows": 1})


@pytest.mark.parametrize("name", advised("PARAMETERS"))
def test_an_advised_parameter_is_accepted(name):
    calls = gb.train, gb.DMatrix.__init__, gb.GPUBoostClassifier, gb.callback.EarlyStopping
    calls += (gb.Booster.refit,)
    assert is_parameter(name) or name in arguments(*calls)


@pytest.mark.parametrize("name", advised("ESTIMATOR_ARGUMENTS", "FIT_ARGUMENTS"))
def test_an_advised_argument_is_accepted(name):
    assert name in arguments(gb.GPUBoostRanker, gb.GPUBoostRanker.fit)


def test_advised_values_are_accepted_and_no_name_of_ours_is_shadowed():
    assert {advice.name for advice in tables.OBJECTIVES.values()} <= {None, *NAMES}
    for advice in tables.METRICS.values():
        check_name(advice.name or "rmse")
    for parameter, table in tables.VALUES.items():
        for name in {advice.name for advice in table.values()} - {None}:
            assert is_parameter(name) or parse_params({parameter: name.rpartition("=")[2]})
    assert not any(map(is_parameter, tables.PARAMETERS))
    assert not any(map(tables.objective_advice, NAMES))
    assert not tables.FIT_ARGUMENTS.keys() & arguments(gb.GPUBoostRanker.fit)


def test_every_name_of_lightgbm_and_scikit_learn_is_known():
    lightgbm = pytest.importorskip("lightgbm")
    groups = lightgbm.basic._ConfigAliases._get_all_param_aliases().values()
    names = {name for group in groups for name in group}
    for family in ("GradientBoosting", "HistGradientBoosting", "AdaBoost"):
        for task in ("Classifier", "Regressor"):
            names |= getattr(ensemble, family + task)().get_params().keys()
    assert {n for n in names - {*tables.PARAMETERS, *_ELSEWHERE} if not is_parameter(n)} == set()
    theirs = arguments(lightgbm.LGBMRanker.fit, lightgbm.LGBMClassifier.fit)
    assert theirs - arguments(gb.GPUBoostRanker.fit) <= tables.FIT_ARGUMENTS.keys()


def test_the_estimators_advise_their_own_words():
    with pytest.raises(ValueError, match="Did you mean 'n_estimators'"):
        gb.GPUBoostRegressor(max_iter=5).fit(X, Y)
    with pytest.raises(ValueError, match="Did you mean 'multi:softprob'"):
        gb.GPUBoostClassifier(objective="multiclass").fit(X, Y)
    for kind in (gb.GPUBoostClassifier, gb.GPUBoostRegressor, gb.GPUBoostRanker):
        with pytest.raises(TypeError, match=r"Did you mean 'categorical_features'.*constructor"):
            kind().fit(X, Y, cat_features=[0])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("n_estimator", "mean 'n_estimators'"),
        ("eval_set", r"to fit\(\)"),
        ("bootstrap", "subsample"),
    ],
)
def test_an_estimator_gives_advice_that_suits_it(name, advice):
    with pytest.raises(ValueError, match=advice):
        gb.GPUBoostClassifier(**{name: 3}).fit(X, Y)
