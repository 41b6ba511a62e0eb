"""`class_weight`, and several labels inside scikit-learn's scorers."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from tests.problems import classification

pytest.importorskip("sklearn")

from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict
from sklearn.utils.class_weight import compute_sample_weight

X, CODES = classification(3, 300)
WORDS = np.array(["low", "mid", "top"])[CODES.astype(int)]
TAGS = (X[:, :3] > [0, 0.5, -1]).astype(int)
WEIGHTS = np.arange(300) % 3 + 0.5
SMALL = {"n_estimators": 3, "max_depth": 2, "device": "cpu"}


def saved(y, sample_weight=None, rows=slice(None), kind="GPUBoostClassifier", **arguments):
    model = clone(getattr(gb, kind)(**SMALL | arguments))
    return model.fit(X[rows], y, sample_weight=sample_weight).get_booster().save_raw()


@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("kind", "y", "class_weight"),
    [
        ("GPUBoostClassifier", WORDS, "balanced"),
        ("GPUBoostClassifier", WORDS, {"top": 5, "low": 0.5}),
        ("GPUBoostClassifier", CODES > 1, {True: 3}),
        ("GPUBoostClassifier", (CODES * 10).astype(int), {0: 1, 10: 2, 20: 3, 30: 4}),
        ("GPUBoostClassifier", TAGS, "balanced"),
        ("GPUBoostClassifier", TAGS, [{0: 1, 1: 2}, {0: 3, 1: 1}, {0: 1, 1: 5}]),
        ("AdaBoostClassifier", WORDS, "balanced"),
    ],
)
def test_it_is_scikit_learns_sample_weight(kind, y, class_weight, sample_weight):
    weights = compute_sample_weight(class_weight, y) * (1 if sample_weight is None else WEIGHTS)
    found = saved(y, sample_weight, kind=kind, class_weight=class_weight)
    assert found == saved(y, weights, kind=kind) != saved(y, sample_weight, kind=kind)


def test_rows_of_weight_zero_do_not_count_in_the_balance():
    kept = (np.arange(300) % 2 == 0) | (CODES == 0)
    dropped = saved(WORDS[kept], rows=kept, class_weight="balanced")
    assert saved(WORDS, kept, class_weight="balanced") == dropped


@pytest.mark.parametrize("on_device", ["labels", "weights", "both"])
def test_labels_and_weights_on_the_device(cuda, on_device):
    cupy = importlib.import_module("cupy")
    y = CODES if on_device == "weights" else cupy.asarray(CODES)
    weights = WEIGHTS if on_device == "labels" else cupy.asarray(WEIGHTS)
    options = {"class_weight": "balanced", "n_estimators": 1}
    assert saved(y, weights, **options, device="cuda") == saved(CODES, WEIGHTS, **options)


@pytest.mark.parametrize(
    ("y", "class_weight", "message"),
    [
        (WORDS, "balance", 'must be "balanced" or a dict'),
        (WORDS, [1, 2, 3], 'must be "balanced" or a dict'),
        (WORDS, {0: 2}, "key 0, which is not one of the classes"),
        (WORDS, {"low": -1}, r"class_weight\['low'\] must be a finite number"),
        (TAGS, {1: 2}, "a list of 3 dicts"),
    ],
)
def test_mistakes(y, class_weight, message):
    with pytest.raises(ValueError, match=message):
        saved(y, class_weight=class_weight)


def test_a_regressor_does_not_ignore_it():
    with pytest.raises(ValueError, match="class_weight"):
        saved(CODES, kind="GPUBoostRegressor", class_weight="balanced")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_labels", [2, 3])
def test_probability_scorers_see_every_label(n_labels):
    y = TAGS[:, :n_labels]
    fitted, loaded = gb.GPUBoostClassifier(**SMALL).fit(X, y), gb.GPUBoostClassifier(**SMALL)
    loaded.load_model(fitted.get_booster().save_raw())
    for model in (fitted, loaded):
        for name in ("roc_auc", "average_precision"):
            wanted = getattr(metrics, f"{name}_score")(y, model.predict_proba(X))
            assert_allclose(metrics.get_scorer(name)(model, X, y), wanted)
        assert (model.n_classes_, model.get_xgb_params()["objective"]) == (2, "binary:logistic")
    assert cross_val_predict(fitted, X, y, cv=2, method="predict_proba").shape == y.shape
