"""XGBoost's names, and the Booster's call shapes."""

import importlib
import inspect
import sys
import warnings

import numpy as np
import pytest

import gpuboost as gb

xgb = pytest.importorskip("xgboost")
pd = pytest.importorskip("pandas")

PARAMS = {"max_depth": 3, "base_score": 0.5, "device": "cpu"}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (300, 4)).astype(float)
    return X, X[:, 0] - X[:, 1] / 2 + random.normal(size=300)


@pytest.fixture(scope="module")
def booster(rows):
    return gb.train(PARAMS, gb.DMatrix(*rows), 5)


def squared_error(margins, data):
    return margins - data.get_label(), np.ones(len(margins))


def test_a_star_import_gives_xgboosts_names():
    names = {}
    exec("from gpuboost import *", names)
    # These two start XGBoost's own processes; gpuboost.dask needs neither.
    assert set(xgb.__all__) - set(names) == {"RabitTracker", "collective"}


@pytest.mark.parametrize(
    "path",
    [
        "core.Booster",
        "core.DMatrix",
        "core.QuantileDMatrix",
        "core.DataIter",
        "sklearn.XGBClassifier",
        "sklearn.XGBModel",
        "sklearn.XGBRFRegressor",
        "training.train",
        "training.cv",
        "plotting.to_graphviz",
        "config.config_context",
    ],
)
def test_a_name_is_also_in_the_module_where_xgboost_has_it(path):
    module, name = path.split(".")
    for library in (xgb, gb):
        assert getattr(getattr(library, module), name) is getattr(library, name)
        assert importlib.import_module(f"{library.__name__}.{module}") is getattr(library, module)


@pytest.mark.parametrize("library", [xgb, gb], ids=["xgboost", "gpuboost"])
def test_xgboost_error_catches_what_it_does_in_xgboost(library, rows, tmp_path):
    error = library.core.XGBoostError
    assert issubclass(error, ValueError)
    with pytest.raises(error):
        library.Booster(model_file=tmp_path / "absent.json")
    (tmp_path / "damaged.json").write_text('{"learner": ')
    with pytest.raises(error):
        library.Booster(model_file=tmp_path / "damaged.json")
    for params in ({"max_depth": -1}, {"objective": "reg:none"}, {"objective": "binary:logistic"}):
        with pytest.raises(error):
            library.train(params, library.DMatrix(*rows), 1)


@pytest.mark.parametrize("name", ["plot_importance", "plot_tree", "to_graphviz", "train", "cv"])
def test_a_function_takes_xgboosts_arguments_by_position(name):
    ours, theirs = (inspect.signature(getattr(lib, name)).parameters.values() for lib in (gb, xgb))
    positional = [p.name for p in ours if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == [p.name for p in theirs if p.kind is not p.VAR_KEYWORD]


def test_predict_takes_its_options_by_position(booster, rows):
    theirs = xgb.train(PARAMS, xgb.DMatrix(*rows), 5)
    arguments = False, False, True, False, False, True, False, (0, 2)
    with pytest.warns(FutureWarning):
        expected = theirs.predict(xgb.DMatrix(rows[0]), *arguments)
    np.testing.assert_allclose(booster.predict(rows[0], *arguments), expected, atol=1e-3)


@pytest.mark.parametrize("rounds", [..., slice(..., 2), slice(1, ...), slice(..., 4, 2)])
def test_an_ellipsis_is_an_open_end_of_a_slice(rounds, booster, rows):
    theirs = xgb.train(PARAMS, xgb.DMatrix(*rows), 5)[rounds]
    expected = theirs.inplace_predict(rows[0])
    np.testing.assert_allclose(booster[rounds].predict(rows[0]), expected, atol=1e-3)


def test_boost_takes_a_function(rows):
    data, their_data = gb.DMatrix(*rows), xgb.DMatrix(*rows)
    ours, theirs = gb.Booster(PARAMS, [data]), xgb.Booster(PARAMS, [their_data])
    for iteration in range(3):
        ours.boost(data, iteration, fobj=squared_error)
        theirs.update(their_data, iteration, squared_error)
    np.testing.assert_allclose(ours.predict(data), theirs.predict(their_data), atol=1e-3)


@pytest.mark.parametrize("given", [(), ("grad",), ("hess", "fobj"), ("grad", "hess", "fobj")])
def test_boost_needs_derivatives_or_a_function(given, rows):
    arguments = {"grad": rows[1], "hess": np.ones(300), "fobj": squared_error}
    with pytest.raises(ValueError, match="either grad and hess"):
        gb.Booster().boost(gb.DMatrix(*rows), 0, **{name: arguments[name] for name in given})


@pytest.mark.parametrize(("name", "needed"), [("m.ubj", "xgboost"), ("M.ONNX", "onnx")])
def test_a_suffix_of_another_format_warns_and_writes_ours(name, needed, booster, tmp_path):
    with pytest.warns(UserWarning, match=f'format="{needed}"') as caught:
        booster.save_model(tmp_path / name)
    assert caught[0].filename == __file__
    assert (tmp_path / name).read_bytes() == booster.save_raw()
    with warnings.catch_warnings(action="error"):
        booster.save_model(tmp_path / name, format="gpuboost")
        booster.save_model(tmp_path / "m.ubj", format="xgboost")


def test_to_xgboost_matches_categories_by_value():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.integers(0, 9, 400), "c": random.choice(list("abcdef"), 400)})
    labels = frame["x"] + 5 * frame["c"].isin(["b", "e"])
    ours = gb.train(PARAMS, gb.DMatrix(frame, labels), 5)
    with warnings.catch_warnings(action="error"):
        theirs = ours.to_xgboost()
    assert type(theirs) is xgb.Booster
    some = frame[frame["c"] > "b"].astype({"c": "category"})  # So that the codes differ.
    np.testing.assert_allclose(theirs.inplace_predict(some), ours.predict(some), rtol=1e-5)


def test_to_xgboost_warns_of_names_that_an_older_xgboost_confuses(monkeypatch):
    frame = pd.DataFrame({"plain": ["a", "b"] * 50, "accented": ["é", "ü"] * 50})
    ours = gb.train(PARAMS, gb.DMatrix(frame, [0, 1] * 50), 1)
    monkeypatch.setattr(xgb, "__version__", "3.2.0")
    with pytest.warns(UserWarning, match=r"one category of \['accented'\] for another"):
        ours.to_xgboost()
    monkeypatch.setattr(xgb, "__version__", "3.4.0")
    with warnings.catch_warnings(action="error"):
        ours.to_xgboost()


def test_to_xgboost_says_how_to_do_without_names_that_it_cannot_hold():
    frame = pd.DataFrame({"dose": pd.Categorical([0.5, 1.5] * 50)})
    with pytest.raises(ValueError, match=r"'dose'.*Pass category_names=False"):
        gb.train(PARAMS, gb.DMatrix(frame, [0, 1] * 50), 1).to_xgboost()


def test_to_xgboost_says_what_to_install(booster, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(ImportError, match="pip install xgboost"):
        booster.to_xgboost()
