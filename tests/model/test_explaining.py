"""Explanations through the public API, beside XGBoost's for the same model."""

import functools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.model.dump import dump
from gpuboost.model.importance import IMPORTANCE_TYPES, feature_importances, importance
from tests.reference_trees import model_of, random_tree

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:.*(gblinear|dart).*deprecated")

CASES = {
    "categories": {"max_depth": 5},
    "classes": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2},
    "sparse": {"objective": "binary:logistic"},
    "deep": {"max_depth": 14},
    "dropout": {"booster": "dart", "rate_drop": 0.5},
    "linear": {"booster": "gblinear"},
}


@functools.cache
def trained(case):
    """(features, XGBoost's data set of the first 40 rows, its model)"""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 10)) * (rng.random((600, 10)) < 0.8)
    y = X[:, 0] * X[:, 1] + X.sum(axis=1)
    X[rng.random(X.shape) < 0.05] = np.nan
    if case == "categories":
        codes = rng.integers(-1, 9, 600)
        X = (
            pd.DataFrame(X)
            .add_prefix("x")
            .assign(c=pd.Categorical.from_codes(codes, [*"abcdefghi"]))
        )
        y += 3 * (codes % 2)
    X = sparse.csr_matrix(X) if case == "sparse" else X
    y = {"classes": np.digitize(y, [-1, 1]), "sparse": y > 0}.get(case, y)
    dataset = xgboost.DMatrix(X, y, enable_categorical=True, nthread=1)
    theirs = xgboost.train({"nthread": 1, **CASES[case]}, dataset, 4)
    return X[:40], dataset.slice(range(40)), theirs


def imported(theirs, device="cpu"):
    return gb.Booster({"device": device}, model_file=theirs.save_raw("json"))


@pytest.mark.parametrize("case", CASES)
def test_shap_values_and_leaves_equal_xgboosts(device, case):
    X, dataset, theirs = trained(case)
    ours = imported(theirs, device)
    kinds = ["pred_contribs"] + ["pred_interactions", "pred_leaf"] * (case != "linear")
    for kind in kinds:
        expected = theirs.predict(dataset, **{kind: True})
        np.testing.assert_allclose(ours.predict(X, **{kind: True}), expected, rtol=0, atol=1e-4)
    rounds = None if case == "linear" else (1, 3)
    values = ours.predict(X, pred_contribs=True, iteration_range=rounds)
    margins = ours.predict(X, output_margin=True, iteration_range=rounds)
    np.testing.assert_allclose(values.sum(axis=-1), margins, rtol=0, atol=1e-6)


@pytest.mark.parametrize("case", ["categories", "classes", "linear"])
def test_importance_equals_xgboosts(case):
    theirs = trained(case)[2]
    ours = imported(theirs)
    for kind in ["weight"] if case == "linear" else IMPORTANCE_TYPES:
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-5)
        sizes = np.abs([expected.get(name, 0.0) for name in ours._model.feature_names])
        np.testing.assert_allclose(
            feature_importances(ours._model, kind), sizes / sizes.sum(), 1e-5
        )


def test_importance_of_nothing_and_of_the_wrong_type():
    empty = model_of([], 3)
    assert importance(empty, "gain") == {}
    assert feature_importances(empty, "gain").tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match=r"importance_type must be one of.*'split'"):
        importance(empty, "split")
    with pytest.raises(ValueError, match="needs trees"):
        imported(trained("linear")[2]).get_score(importance_type="gain")


def test_the_table_equals_xgboosts():
    theirs = trained("categories")[2]
    ours, expected = imported(theirs).trees_to_dataframe(), theirs.trees_to_dataframe()
    for name in ("Tree", "Node", "Split", "Gain", "Cover"):
        np.testing.assert_allclose(ours[name], expected[name].astype(float), rtol=1e-5, atol=1e-8)
    for name in ("ID", "Feature", "Yes", "No", "Missing"):
        assert ours[name].fillna("").tolist() == expected[name].fillna("").tolist()
    sets = [codes and list(map(int, codes)) for codes in expected["Category"].dropna()]
    assert sets and ours["Category"].dropna().tolist() == sets


@pytest.mark.parametrize("case", ["categories", "linear"])
def test_json_dumps_equal_xgboosts(case):
    def parsed(booster):
        texts = booster.get_dump(with_stats=True, dump_format="json")
        return [json.loads(text, parse_float=number, parse_int=number) for text in texts]

    def number(text):
        return pytest.approx(float(text), rel=1e-5)

    theirs = trained(case)[2]
    ours = imported(theirs).get_dump(with_stats=True, dump_format="json")
    assert [json.loads(text) for text in ours] == parsed(theirs)


def test_text_and_dot_dumps_and_odd_names():
    tree = random_tree(np.random.default_rng(0), 1, 1)
    tree.nodes["threshold"], tree.nodes["default_left"] = -np.inf, 1
    tree.nodes["value"] = 0.0, 0.25, -1.0
    model = model_of([tree], 1, weights=[2.0], names=['a"\\['])
    text = '0:[a"\\[<-inf] yes=1,no=2,missing=1\n\t1:leaf=0.5\n\t2:leaf=-2.0\n'
    assert dump(model, False, "text") == [text]
    dot = dump(model, False, "dot")[0]
    assert '0 [label="a\\"\\\\[<-inf"]' in dot and '0 -> 1 [label="yes, missing"]' in dot
    root = json.loads(dump(model, False, "json")[0], parse_constant=pytest.fail)
    assert (root["split"], root["split_condition"]) == ('a"\\[', -np.inf)
    with pytest.raises(ValueError, match="dump_format must be"):
        dump(model, False, "xml")


def test_dumps_have_no_limit_on_depth():
    model = model_of([random_tree(np.random.default_rng(0), 3, 1500, chain=True)], 3)
    text = dump(model, False, "json")[0]
    assert text.count('"children": [') == text.count("]}") == 1500
