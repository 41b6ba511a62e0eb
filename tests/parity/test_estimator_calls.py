"""The estimators' names, positional arguments and attributes, beside XGBoost's."""

import importlib
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb

xgb = pytest.importorskip("xgboost")
pd = pytest.importorskip("pandas")
base = pytest.importorskip("sklearn.base")

pytestmark = pytest.mark.filterwarnings("ignore:`XGBRF.*is deprecated")

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 20, (300, 4)).astype(float)
Y = X[:, 0] - X[:, 1] / 2 + RANDOM.normal(size=300)
CODES = np.digitize(Y, [1, 8])
WEIGHTS = RANDOM.integers(1, 4, 300).astype(float)
SMALL = {"n_estimators": 3, "max_depth": 2, "device": "cpu", "n_jobs": 1}
NAMES = ["XGBModel", "XGBClassifier", "XGBRegressor", "XGBRanker"]
NAMES += ["XGBRFClassifier", "XGBRFRegressor"]


def both(name, *arguments, **named):
    return [getattr(library, name)(*arguments, **named) for library in (gb, xgb)]


def test_the_names_are_in_the_same_modules_and_hierarchy():
    ours, theirs = (importlib.import_module(f"{name}.sklearn") for name in ("gpuboost", "xgboost"))
    assert set(NAMES) <= set(ours.__all__) & set(gb.__all__)
    for name in NAMES:
        assert getattr(ours, name) is getattr(gb, name)
        assert (
            getattr(theirs, name)().get_params().keys() <= getattr(ours, name)().get_params().keys()
        )
        for parent in NAMES:
            wanted = issubclass(getattr(theirs, name), getattr(theirs, parent))
            assert issubclass(getattr(ours, name), getattr(ours, parent)) == wanted


def test_the_names_on_dask():
    pytest.importorskip("distributed")
    for kind in ("Classifier", "Regressor", "Ranker", "RFClassifier", "RFRegressor"):
        assert f"DaskXGB{kind}" in gb.dask.__all__
        assert issubclass(getattr(gb.dask, f"DaskXGB{kind}"), getattr(gb, f"XGB{kind}"))


@pytest.mark.parametrize(
    "path",
    [
        *["train", "predict", "inplace_predict", "DaskDMatrix"],
        *["DaskXGBClassifier.fit", "DaskXGBClassifier.predict", "DaskXGBClassifier.predict_proba"],
        *["DaskXGBRegressor.fit", "DaskXGBRanker.fit"],
    ],
)
def test_dasks_arguments_come_in_xgboosts_order(path):
    pytest.importorskip("distributed")
    orders = []
    for name in ("gpuboost", "xgboost"):
        function = importlib.import_module(f"{name}.dask")
        for part in path.split("."):
            function = getattr(function, part)
        orders.append([p for p in inspect.signature(function).parameters if p != "coll_cfg"])
    assert orders[0][: len(orders[1])] == orders[1]


def test_xgbmodel_trains_any_objective():
    ours, theirs = both("XGBModel", **SMALL, objective="binary:logistic", base_score=0.5)
    for model in (ours, theirs):
        model.fit(X, Y > 4, sample_weight=WEIGHTS, eval_set=[(X, Y > 4)], verbose=False)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    logs = [model.evals_result()["validation_0"]["logloss"] for model in (ours, theirs)]
    assert_allclose(*logs, atol=1e-4)
    assert not base.is_classifier(ours) and not base.is_regressor(ours)


@pytest.mark.parametrize(("name", "y"), [("XGBRFRegressor", Y), ("XGBRFClassifier", CODES)])
def test_random_forests(name, y):
    ours, theirs = both(name, **SMALL | {"n_estimators": 7})
    for key in (
        "learning_rate",
        "subsample",
        "colsample_bynode",
        "reg_lambda",
        "num_parallel_tree",
    ):
        assert ours.get_params()[key] == theirs.get_params()[key]
        assert ours.get_xgb_params()[key] == theirs.get_xgb_params()[key]
    assert getattr(gb, name)().get_xgb_params()["num_parallel_tree"] == 100
    assert ours.fit(X, y).score(X, y) == pytest.approx(theirs.fit(X, y).score(X, y), abs=0.1)
    assert ours.get_booster().num_boosted_rounds() == ours.get_num_boosting_rounds() == 1
    assert ours.apply(X).shape == theirs.apply(X).shape
    assert len(set(ours.get_booster().get_dump())) == ours.apply(X).shape[1]
    # Without sampling, the trees are XGBoost's.
    margins = [
        model.set_params(subsample=1, colsample_bynode=1).fit(X, y).predict(X, output_margin=True)
        for model in (ours, theirs)
    ]
    assert_allclose(*margins, atol=1e-3)


@pytest.mark.parametrize("name", ["XGBRFRegressor", "XGBRFClassifier"])
@pytest.mark.parametrize("refused", [{"early_stopping_rounds": 3}, {"callbacks": []}])
def test_random_forests_refuse_what_needs_rounds(name, refused):
    for model in both(name):
        with pytest.raises(NotImplementedError, match="early_stopping_rounds"):
            model.set_params(**refused).fit(X, CODES, eval_set=[(X, CODES)])


def test_a_forests_defaults_yield_to_the_native_names():
    native = gb.XGBRFRegressor(**SMALL, **{"eta": 0.5, "lambda": 2}).fit(X, Y)
    usual = gb.XGBRFRegressor(**SMALL, learning_rate=0.5, reg_lambda=2).fit(X, Y)
    assert native.get_booster().save_raw() == usual.get_booster().save_raw()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("XGBModel", (3, 8, 64, "lossguide", 0.1, 5)),
        ("XGBClassifier", ("binary:logitraw",)),
        ("XGBRegressor", ("reg:gamma",)),
        ("XGBRanker", ("rank:map",)),
        ("XGBRFRegressor", (0.9, 0.5)),
        ("XGBRFClassifier", (0.9, 0.5, 0.4, 2)),
    ],
)
def test_constructors_take_arguments_by_position(name, arguments):
    with pytest.warns(FutureWarning, match="as keyword args") as caught:
        ours = getattr(gb, name)(*arguments)
    assert caught[0].filename == __file__
    with pytest.warns(FutureWarning, match="as keyword args"):
        theirs = getattr(xgb, name)(*arguments)
    given = {key: value for key, value in theirs.get_params().items() if value in arguments}
    assert len(given) == len(arguments)
    assert given.items() <= ours.get_params().items()


@pytest.mark.parametrize(("name", "y"), [("XGBRegressor", Y), ("XGBClassifier", Y > 4)])
def test_fit_and_predict_take_arguments_by_position(name, y):
    margins, results = X[:, 2] / 20, []
    for model in both(name, **SMALL):
        with pytest.warns(FutureWarning, match="sample_weight, base_margin, eval_set, verbose"):
            model.fit(X, y, WEIGHTS, margins, [(X, y)], False, None, None, [margins])
        with pytest.warns(FutureWarning, match="output_margin, validate_features"):
            results.append(model.predict(X, True, True, margins, (0, 2)))
    assert_allclose(*results, atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_predict_proba_takes_its_options_by_position():
    models = both("XGBClassifier", **SMALL, base_score=0.5)
    results = [model.fit(X, Y > 4).predict_proba(X, True, X[:, 2] / 20, (0, 2)) for model in models]
    assert_allclose(*results, atol=1e-4)


def test_a_rankers_third_argument_is_its_groups():
    with pytest.warns(FutureWarning, match="`group`"):
        model = gb.XGBRanker(**SMALL).fit(X, CODES, [10] * 30)
    named = gb.XGBRanker(**SMALL).fit(X, CODES, group=[10] * 30)
    assert model.get_booster().save_raw() == named.get_booster().save_raw()


def test_repeated_and_surplus_arguments():
    with pytest.warns(FutureWarning) as caught:
        models = both("XGBRFRegressor", 0.5, learning_rate=0.1)
    assert "`learning_rate` was given both ways" in str(caught[0].message)
    assert [model.learning_rate for model in models] == [0.5, 0.5]
    model = gb.XGBRegressor(**SMALL).fit(X, Y)
    with pytest.raises(TypeError, match="positional arguments"):
        model.predict(X, False, True, None, None, None)


@pytest.mark.parametrize(
    ("name", "objective", "y"),
    [
        ("XGBClassifier", None, Y > 4),
        ("XGBClassifier", None, CODES),
        ("XGBClassifier", "binary:logistic", CODES),
        ("XGBClassifier", "multi:softmax", CODES),
        ("XGBRegressor", None, Y),
        ("XGBRegressor", "count:poisson", CODES),
        ("XGBRanker", None, CODES),
    ],
)
def test_the_objective_after_a_fit_and_a_load(name, objective, y, tmp_path):
    ours, theirs = both(name, **SMALL, **({"objective": objective} if objective else {}))
    queries = {"group": [300]} if name == "XGBRanker" else {}
    for model in (ours, theirs):
        model.fit(X, y, **queries).save_model(tmp_path / "model.json")
        loaded = getattr(gb, name)()
        loaded.load_model(tmp_path / "model.json")
        assert loaded.objective == model.objective
    assert ours.objective == pickle.loads(pickle.dumps(ours)).objective == theirs.objective
    assert ours.get_params()["objective"] == base.clone(ours).objective == objective


def test_the_shown_objective_does_not_steer_the_next_fit():
    model = gb.XGBClassifier(**SMALL).fit(X, CODES)
    assert model.fit(X, Y > 4).objective == "binary:logistic"
    assert model.set_params(objective="binary:logitraw").objective == "binary:logitraw"
    assert model.set_params(objective=None).objective == "binary:logistic"

    def squared(truth, margins):
        return margins - truth, np.ones_like(truth)

    for model in both("XGBRegressor", **SMALL, objective=squared):
        assert model.fit(X, Y).objective is squared


def test_the_booster_under_xgboosts_private_name():
    for library in (gb, xgb):
        model = library.XGBRegressor()
        assert not hasattr(model, "_Booster")
        model._Booster = booster = library.train({"nthread": 1}, library.DMatrix(X, Y), 2)
        assert model._Booster is model.get_booster() is booster
        assert_allclose(model.predict(X), booster.inplace_predict(X))


def test_kwargs():
    for model in both("XGBRegressor", max_depth=2, rate_drop=0.1):
        assert model.kwargs == {"rate_drop": 0.1}
        assert model.set_params(skip_drop=0.5, max_depth=3).kwargs.keys() == {
            "rate_drop",
            "skip_drop",
        }
        model.kwargs["rate_drop"] = 0.2
        assert base.clone(model).get_params()["rate_drop"] == 0.2
        model.kwargs = {"one_drop": True}
        assert "rate_drop" not in model.get_params() and model.get_params()["one_drop"]


def test_a_generator_becomes_a_seed_among_the_native_parameters():
    seeds = [
        library.XGBRegressor(random_state=np.random.RandomState(3)).get_xgb_params()
        for library in (gb, xgb)
    ]
    assert seeds[0]["random_state"] == seeds[1]["random_state"]


def test_feature_types_after_a_load(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "b": pd.Categorical(CODES), "c": CODES})
    found = []
    for library in (gb, xgb):
        model = library.XGBRegressor(**SMALL, enable_categorical=True).fit(frame, Y)
        model.save_model(tmp_path / "model.json")
        assert model.feature_types is None
        for loaded in (library.XGBRegressor(), gb.XGBRegressor()):
            loaded.load_model(tmp_path / "model.json")
            found.append(loaded.feature_types)
    assert found == [["float", "c", "int"]] * 4
    assert loaded.set_params(**SMALL).fit(X, Y).feature_types is None  # They bind no other table.


def test_a_linear_classifier_has_importances_by_feature_and_class(tmp_path):
    ours, theirs = both("XGBClassifier", booster="gblinear", n_estimators=4, n_jobs=1)
    shapes = [model.fit(X, CODES).feature_importances_.shape for model in (ours, theirs)]
    assert shapes == [(4, 3)] * 2
    theirs.save_model(tmp_path / "model.json")
    ours.load_model(tmp_path / "model.json")
    sizes = np.abs(theirs.feature_importances_)
    assert_allclose(ours.feature_importances_, sizes / sizes.sum(), rtol=1e-4)
    assert ours.fit(X, Y > 4).feature_importances_.shape == (4,)
