"""shap_values, feature maps, to_graphviz and split histograms, beside XGBoost's."""

import functools
import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuboost as gb

xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X = np.c_[RNG.integers(0, 2, 300), RNG.integers(1, 9, 300), RNG.normal(size=(300, 2))]
Y = 3 * X[:, 0] + X[:, 1] / 2 + 2 * X[:, 2] + X[:, 3]
CLASSES = np.digitize(Y, [2, 5])
NAMES = ["flag", "count", "size", "rate"]
MAP = "0\tflag\ti\n1\tcount\tint\n2\tsize\tq\n3\trate\tfloat\n"
NUMBER = r"-?\d+\.\d+(?:e-?\d+)?"


@functools.cache
def boosters(n_classes=0):
    """One model in both libraries. Its data is sparse, so an indicator is 1 or missing."""
    params = {"objective": "multi:softprob", "num_class": n_classes} if n_classes else {}
    data = xgboost.DMatrix(sparse.csr_matrix(X), CLASSES if n_classes else Y)
    theirs = xgboost.train(params | {"max_depth": 4, "nthread": 1}, data, 5)
    return gb.Booster(model_file=theirs.save_raw()), theirs


@pytest.fixture
def fmap(tmp_path):
    (tmp_path / "features.txt").write_text(MAP)
    return tmp_path / "features.txt"


@pytest.mark.parametrize("n_classes", [0, 3])
def test_shap_values_are_xgboosts_contributions(n_classes):
    ours, theirs = boosters(n_classes)
    values, bias = gb.interpret.shap_values(ours, X, iteration_range=(0, 3), missing=0)
    data = xgboost.DMatrix(X, missing=0)
    expected = theirs.predict(data, pred_contribs=True, iteration_range=(0, 3))
    np.testing.assert_allclose(values, expected[..., :-1], rtol=0, atol=1e-5)
    np.testing.assert_allclose(bias, expected[..., -1], rtol=0, atol=1e-5)


def test_shap_values_of_an_estimator():
    frame = pd.DataFrame(X, columns=NAMES)
    model = gb.XGBRegressor(n_estimators=3, missing=1.0).fit(frame, Y)
    renamed = frame.add_prefix("other ")
    values, bias = gb.interpret.shap_values(
        model, renamed, X_background=renamed[:20], validate_features=False
    )
    np.testing.assert_allclose(values.sum(axis=1) + bias, model.predict(frame))
    np.testing.assert_allclose(bias, model.predict(frame[:20]).mean())
    with pytest.raises(ValueError, match="lacks columns"):
        gb.interpret.shap_values(model, renamed)
    with pytest.raises(ValueError, match="DMatrix"):
        gb.interpret.shap_values(model, gb.DMatrix(frame), missing=0)
    with pytest.raises(TypeError, match="model must be"):
        gb.interpret.shap_values(boosters()[1], X)


def test_a_feature_map_names_scores_and_tables(fmap):
    ours, theirs = boosters()
    expected = theirs.get_score(fmap, "gain")
    assert set(expected) == set(NAMES)
    assert ours.get_score(fmap, "gain") == pytest.approx(expected, rel=1e-5)
    assert ours.get_fscore(str(fmap)) == theirs.get_fscore(fmap)
    assert set(ours.trees_to_dataframe(fmap)["Feature"]) == {*NAMES, "Leaf"}
    assert ours.feature_names is None


def test_a_feature_map_gives_xgboosts_dumps(fmap, tmp_path):
    def skeleton(trees):
        """XGBoost does not indent an indicator's line."""
        return [re.sub(rf"{NUMBER}|\t", "", tree) for tree in trees]

    def parsed(text):
        return json.loads(text, parse_float=lambda number: pytest.approx(float(number), rel=1e-5))

    ours, theirs = boosters()
    assert skeleton(ours.get_dump(fmap)) == skeleton(theirs.get_dump(fmap))
    assert all(text in "".join(ours.get_dump(fmap)) for text in ("[flag] ", "[count<5] "))
    for name, booster in (("ours", ours), ("theirs", theirs)):
        booster.dump_model(tmp_path / name, fmap, with_stats=True, dump_format="json")
    assert json.loads((tmp_path / "ours").read_text()) == parsed((tmp_path / "theirs").read_text())


def test_an_indicators_yes_is_where_1_goes_and_whole_thresholds_are_rounded_up(fmap):
    for feature, label in (("flag", X[:, 0]), ("count<4", X[:, 1] < 4)):
        booster = gb.train({"max_depth": 1}, gb.DMatrix(X, label), 1)
        text = booster.get_dump(fmap)[0]
        leaf = booster.predict(X[label == 1][:1], pred_leaf=True)[0]
        assert text.startswith(f"0:[{feature}] yes={leaf:.0f},")


def test_plots_take_a_feature_map(fmap):
    pytest.importorskip("matplotlib").use("Agg")
    pyplot, ours = pytest.importorskip("matplotlib.pyplot"), boosters()[0]
    labels = gb.plot_importance(ours, fmap=fmap).get_yticklabels()
    assert {label.get_text() for label in labels} == set(NAMES)
    ax = gb.plot_tree(ours, fmap=fmap, yes_color="green", leaf_node_params={"fillcolor": "red"})
    assert "flag" in [text.get_text() for text in ax.texts]
    assert "green" in [line.get_color() for line in ax.lines]
    boxes = filter(None, (text.get_bbox_patch() for text in ax.texts))
    assert (1, 0, 0, 1) in [box.get_facecolor() for box in boxes]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("0 flag i\n", "has 1 features, but the model 4"),
        (MAP.replace("1\t", "2\t"), "line 2, where it needs the number 1"),
        (MAP.replace("\tq", "\ttext"), "line 3.*one of the types"),
        (MAP.replace("\tq", "\tc"), "line 3.*not categorical"),
        (MAP.replace("size", "rate"), "'rate' is repeated"),
    ],
)
def test_a_bad_feature_map_is_refused(text, message, tmp_path):
    if text is not None:
        (tmp_path / "map").write_text(text)
    with pytest.raises(ValueError, match=f"The feature map .*{message}"):
        boosters()[0].get_score(tmp_path / "map")


@pytest.mark.parametrize(
    ("feature", "bins"), [("f2", None), ("f2", 3), ("f1", 100), ("f3", 0), ("absent", None)]
)
def test_split_value_histograms_equal_xgboosts(feature, bins):
    found, expected = (b.get_split_value_histogram(feature, bins=bins) for b in boosters())
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)
    array = boosters()[0].get_split_value_histogram(feature, bins=bins, as_pandas=False)
    assert type(array) is np.ndarray and array.tolist() == found.to_numpy().tolist()


def test_a_split_value_histogram_needs_a_numeric_features_name(fmap):
    found, expected = (b.get_split_value_histogram("count", fmap) for b in boosters())
    pd.testing.assert_frame_equal(found, expected)
    booster = gb.train({}, gb.DMatrix(X, Y, feature_types=["q", "c", "q", "q"]), 1)
    with pytest.raises(ValueError, match="'f1' is categorical"):
        booster.get_split_value_histogram("f1")
    with pytest.raises(TypeError, match="must be a name, such as 'f0'"):
        booster.get_split_value_histogram(0)


def test_to_graphviz_has_xgboosts_nodes_and_edges(fmap):
    def edges(graph):
        return sorted(re.findall(r'(\d+) -> (\d+) \[label="([^"]*)"', graph.source))

    graphviz = pytest.importorskip("graphviz")
    options = {"tree_idx": 2, "rankdir": "LR", "size": "4,4", "leaf_node_params": {"shape": "box"}}
    ours = gb.to_graphviz(boosters()[0], fmap=fmap, yes_color="green", with_stats=True, **options)
    theirs = xgboost.to_graphviz(boosters()[1], fmap=fmap, **options)
    assert isinstance(ours, graphviz.Source) and edges(ours) == edges(theirs) != []
    assert 'graph [rankdir="LR" size="4,4"]' in ours.source and "gain=" in ours.source
    assert ours.source.count('shape="box"') == theirs.source.count('shape="box"')
    assert 2 * ours.source.count('color="green"') == len(edges(ours))


def test_to_graphviz_keeps_users_text_as_text(monkeypatch):
    pytest.importorskip("graphviz")
    frame = pd.DataFrame({'a"]\\N': np.where(Y > 3, '"<b>&', '"x')})
    model = gb.XGBRegressor(n_estimators=1).fit(frame, Y)
    source = gb.to_graphviz(model, num_trees=0, label='say "hi"').source
    assert r'label="say \"hi\""' in source
    assert re.search(r'label="a\\"]\\\\N:{\\"(<b>&amp;|x)}"', source)
    with pytest.raises(ValueError, match="the model has 1 trees"):
        gb.to_graphviz(model, tree_idx=1)
    with pytest.raises(ValueError, match="tree_idx alone"):
        gb.to_graphviz(model, tree_idx=1, num_trees=0)
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match="pip install graphviz"):
        gb.to_graphviz(model)


def test_a_linear_classifier_has_importances_for_each_class():
    ours, theirs = (
        library.XGBClassifier(booster="gblinear", n_estimators=3).fit(X, CLASSES)
        for library in (gb, xgboost)
    )
    assert ours.feature_importances_.shape == theirs.feature_importances_.shape == (4, 3)
    sizes = np.abs(ours.coef_.T)
    np.testing.assert_allclose(ours.feature_importances_, sizes / sizes.sum())
