"""A model file keeps the arguments that trained an estimator."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb

base = pytest.importorskip("sklearn.base")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 3))
Y = 2 * X[:, 0] + X[:, 1] + 0.3 * RANDOM.normal(size=200)
CODES = np.digitize(Y, [-1, 1])
SMALL = {"n_estimators": 3, "max_depth": 2}
ATTRIBUTE = "gpuboost_estimator"


@pytest.fixture
def saved(tmp_path):
    def contents(model, **options):
        model.save_model(tmp_path / "model.json", **options)
        return (tmp_path / "model.json").read_bytes()

    return contents


def load(model, contents):
    model.load_model(contents)
    return model


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("XGBModel", SMALL | {"objective": "count:poisson", "eta": 0.2, "missing": -1.0}),
        ("XGBRegressor", SMALL | {"monotone_constraints": (1, 0, -1), "cat_smooth": 3}),
        ("XGBRegressor", SMALL | {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("XGBClassifier", SMALL | {"class_weight": {0: 2.0}, "subsample": 0.7, "random_state": 5}),
        ("XGBClassifier", SMALL | {"early_stopping_rounds": 2, "validation_fraction": 0.2}),
        ("XGBRanker", SMALL | {"eval_metric": ["map", "ndcg@3"], "importance_type": "cover"}),
        ("XGBRFClassifier", SMALL | {"subsample": None, "reg_lambda": 1}),
        ("AdaBoostClassifier", SMALL | {"class_weight": "balanced"}),
        ("AutoRegressor", {"effort": "fast", "calendar_parts": False, "random_state": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:No queries")
def test_a_loaded_estimator_would_train_the_same_model(kind, arguments, saved):
    kind = getattr(gb, kind)
    model = kind(**arguments).fit(X, CODES)
    contents = saved(model)
    loaded = load(kind(), contents)
    assert loaded.get_params() == model.get_params() != kind().get_params()
    assert loaded.get_booster().save_raw() == model.get_booster().save_raw()
    assert saved(loaded) == saved(pickle.loads(pickle.dumps(loaded))) == contents
    assert saved(base.clone(loaded).fit(X, CODES)) == contents


def test_the_bytes_do_not_depend_on_where_or_how_loudly_it_ran(cuda, saved):
    common = SMALL | {"feature_weights": [1.0, 2.0, 3.0], "max_bin": 16}
    plain = saved(gb.XGBRegressor(**common, tree_method="hist", device="cpu").fit(X, Y))
    monitor = gb.callback.EvaluationMonitor()
    for others in (
        {"tree_method": "hist", "device": "cuda", "n_jobs": 2, "verbosity": 0},
        {"tree_method": "gpu_hist", "gpu_id": 0, "predictor": "gpu_predictor"},
        {"updater": "grow_gpu_hist", "nthread": 1, "callbacks": [monitor]},
        {"tree_method": "hist", "feature_weights": np.arange(1.0, 4), "max_bin": np.int64(16)},
    ):
        assert saved(gb.XGBRegressor(**common | others).fit(X, Y)) == plain


def test_the_file_is_the_boosters_with_one_more_attribute(saved):
    model = gb.XGBRegressor(**SMALL).fit(X, Y)
    document = json.loads(saved(model))
    assert json.loads(document["attributes"].pop(ATTRIBUTE))["arguments"]["max_depth"] == 2
    assert document == json.loads(model.get_booster().save_raw())
    assert saved(model, format="xgboost") == model.get_booster().save_raw(format="xgboost")


def test_a_booster_passes_them_on_until_it_is_trained_further(saved):
    contents = saved(gb.XGBRegressor(**SMALL).fit(X, Y))
    booster = gb.Booster(model_file=contents)
    assert booster.save_raw() == contents
    longer = gb.train({"max_depth": 2}, gb.DMatrix(X, Y), 2, xgb_model=booster)
    assert longer.save_raw() == gb.train({"max_depth": 2}, gb.DMatrix(X, Y), 5).save_raw()
    resumed = gb.XGBRegressor(n_estimators=2, max_depth=2).fit(X, Y, xgb_model=contents)
    assert resumed.get_booster().save_raw() == longer.save_raw()


def test_what_the_user_set_wins(saved):
    contents = saved(gb.XGBRegressor(**SMALL, learning_rate=0.1, gamma=1).fit(X, Y))
    loaded = load(gb.XGBRegressor(max_depth=5, eta=0.7, device="cpu"), contents)
    wanted = gb.XGBRegressor(max_depth=5, eta=0.7, device="cpu", n_estimators=3, gamma=1)
    assert loaded.get_params() == wanted.get_params()
    params = json.loads(loaded.get_booster().save_config())["params"]
    assert (params["max_depth"], params["eta"], params["gamma"]) == (5, 0.7, 1)
    assert saved(loaded) == contents  # It still says what trained the model.


def test_a_second_file_replaces_the_firsts_arguments(saved):
    first = saved(gb.XGBRegressor(**SMALL, gamma=1, subsample=0.5, cat_smooth=1).fit(X, Y))
    second = saved(gb.XGBRegressor(n_estimators=2, max_depth=4, subsample=0.9).fit(X, Y))
    loaded = load(gb.XGBRegressor(), first).set_params(max_depth=2)
    loaded.subsample = 0.6
    load(loaded, second)
    assert {key: value for key, value in loaded.get_xgb_params().items() if value is not None} == {
        "max_depth": 2,
        "subsample": 0.6,
    }
    assert loaded.n_estimators == 2


def test_it_keeps_the_arguments_of_the_fit_and_the_seed_that_was_drawn(saved):
    model = gb.XGBRegressor(**SMALL, subsample=0.5, random_state=np.random.default_rng(1))
    model.fit(X, Y).set_params(max_depth=9)
    loaded = load(gb.XGBRegressor(), saved(model))
    assert loaded.max_depth == 2
    assert_array_equal(loaded.fit(X, Y).predict(X), model.predict(X))


def test_columns_given_as_a_dicts_keys_are_kept(saved):
    model = gb.XGBRegressor(**SMALL, categorical_features={0: "town"}.keys()).fit(CODES[:, None], Y)
    assert load(gb.XGBRegressor(), saved(model)).categorical_features == [0]


def test_functions_are_left_out(saved):
    def squared(truth, margins):
        return margins - truth, np.ones_like(truth)

    model = gb.XGBRegressor(**SMALL, objective=squared, eval_metric=["mae", np.dot]).fit(X, Y)
    assert (
        load(gb.XGBRegressor(), saved(model)).get_params() == gb.XGBRegressor(**SMALL).get_params()
    )


def test_another_class_takes_only_the_model(saved):
    forest = gb.XGBRFRegressor(**SMALL).fit(X, Y)
    loaded = load(gb.XGBRegressor(), saved(forest))
    assert loaded.get_params() == gb.XGBRegressor().get_params()
    assert_array_equal(loaded.predict(X), forest.predict(X))


def test_a_refused_file_changes_nothing(saved):
    booster = gb.Booster(model_file=saved(gb.XGBClassifier(**SMALL).fit(X, CODES)))
    booster.set_attr(classes="[]")
    model = gb.XGBClassifier()
    with pytest.raises(ValueError, match="does not list its classes"):
        model.load_model(booster.save_raw())
    assert model.get_params() == gb.XGBClassifier().get_params()


def test_a_loaded_patience_does_not_stop_a_fit_without_rows_to_watch(saved):
    model = gb.XGBRegressor(**SMALL, early_stopping_rounds=2).fit(X, Y, eval_set=[(X, Y)])
    loaded = load(gb.XGBRegressor(), saved(model))
    with pytest.warns(UserWarning, match="loaded early_stopping_rounds has no rows"):
        assert loaded.fit(X, Y, xgb_model=loaded).get_booster().num_boosted_rounds() == 6
    with pytest.raises(ValueError, match="needs rows to watch"):
        loaded.set_params(early_stopping_rounds=2).fit(X, Y)


def with_attribute(text):
    booster = gb.train({}, gb.DMatrix(X, Y), 1)
    booster.set_attr(**{ATTRIBUTE: text})
    return booster.save_raw()


def test_a_file_sets_no_device_and_no_unknown_argument():
    arguments = {"device": "cuda:7", "callbacks": [1], "from_the_future": 1, "max_depth": 4}
    contents = with_attribute(
        json.dumps({"estimator": "GPUBoostRegressor", "arguments": arguments})
    )
    assert (
        load(gb.XGBRegressor(), contents).get_params() == gb.XGBRegressor(max_depth=4).get_params()
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "3}",
        '{"gamma": {"set": 1}}}',
        '{"gamma": {"dict": [[[1], 2]]}}}',
        pytest.param("[" * 9999, id="deep"),
    ],
)
def test_a_damaged_attribute_leaves_the_model_usable(arguments):
    contents = with_attribute('{"estimator": "GPUBoostRegressor", "arguments": ' + arguments)
    with pytest.warns(UserWarning, match="is damaged"):
        loaded = load(gb.XGBRegressor(), contents)
    assert_array_equal(loaded.predict(X), gb.Booster(model_file=contents).predict(X))
