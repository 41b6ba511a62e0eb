"""F1, precision and recall against scikit-learn, with the same bits on both back ends."""

import math

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as sk

import gpuboost as gb
from tests.metrics.test_metrics import BINARY, CLASSES, MARGINS, WEIGHTS, M, N, close, evaluate
from tests.metrics.test_metrics import score as score
from tests.problems import classification, fit

LOGISTIC, SOFTMAX = {"objective": "binary:logistic"}, {"objective": "multi:softprob"}
LABELS = (MARGINS.T + np.random.default_rng(1).logistic(size=(N, 3)) > 1) * 1.0
AVERAGES = ["macro", "micro", "weighted"]

every_measure = pytest.mark.parametrize("measure", ["f1", "precision", "recall"])


def by_sklearn(measure, truth, predicted, average, weights=WEIGHTS):
    function = getattr(sk, f"{measure}_score")
    return close(
        function(truth, predicted, average=average, sample_weight=weights, zero_division=0)
    )


@every_measure
def test_two_classes(score, measure):
    rows = {"label": BINARY, "weight": WEIGHTS}
    expected = by_sklearn(measure, BINARY, M > 0, "binary")
    assert score(measure, LOGISTIC, M, **rows) == expected
    assert score(measure, {"objective": "binary:logitraw"}, M, **rows) == expected
    assert score(measure, SOFTMAX | {"num_class": 2}, [0 * M, M], **rows) == expected
    assert score(f"{measure}@0.7", LOGISTIC, M, label=BINARY) == by_sklearn(
        measure, BINARY, expit(M) > 0.7, "binary", None
    )
    for average in AVERAGES:
        expected = by_sklearn(measure, BINARY, expit(M) > 0.2, average)
        assert score(f"{measure}_{average}@0.2", LOGISTIC, M, **rows) == expected


@every_measure
def test_many_classes(score, measure):
    # Class 3 is only predicted, class 4 only occurs, and class 5 does neither.
    margins = np.vstack([MARGINS, M[::-1], np.full((2, N), -9.0)])
    labels, params = np.where(np.arange(N) < 20, 4, CLASSES), SOFTMAX | {"num_class": 6}
    for suffix, average in [("", "macro"), *((f"_{average}", average) for average in AVERAGES)]:
        expected = by_sklearn(measure, labels, margins.argmax(axis=0), average)
        assert score(measure + suffix, params, margins, label=labels, weight=WEIGHTS) == expected


@every_measure
def test_many_labels(score, measure):
    margins, labels = np.vstack([MARGINS, np.full(N, -9.0)]), np.column_stack([LABELS, np.zeros(N)])
    named = [(f"_{average}", average) for average in [*AVERAGES, "samples"]]
    for suffix, average in [("", "macro"), *named]:
        expected = by_sklearn(measure, labels, expit(margins.T) > 0.6, average)
        name = f"{measure}{suffix}@0.6"
        assert score(name, LOGISTIC, margins, label=labels, weight=WEIGHTS) == expected


@every_measure
def test_nothing_to_divide_by(measure):
    for suffix in ("", "_micro", "_weighted", "_samples"):
        assert evaluate(measure + suffix, LOGISTIC, MARGINS - 9, label=0 * LABELS) == 0
    assert evaluate(measure, LOGISTIC, M - 9, label=np.zeros(N)) == 0
    assert math.isnan(evaluate(measure, LOGISTIC, M[:0], label=BINARY[:0]))


def test_rows_of_weight_0_count_nowhere_whatever_their_label(score):
    kept, params = WEIGHTS > 0, SOFTMAX | {"num_class": 3}
    labels = np.where(kept, CLASSES, 77)
    expected = evaluate("f1", params, MARGINS[:, kept], label=CLASSES[kept], weight=WEIGHTS[kept])
    assert score("f1", params, MARGINS, label=labels, weight=WEIGHTS) == expected


def test_the_order_of_rows_changes_no_bit():
    weights, order = np.exp(MARGINS[1] * 9), np.argsort(M)
    assert evaluate("f1", LOGISTIC, M, label=BINARY, weight=weights) == evaluate(
        "f1", LOGISTIC, M[order], label=BINARY[order], weight=weights[order]
    )


@pytest.mark.parametrize(
    ("name", "params", "margins", "labels", "message"),
    [
        ("f1@x", LOGISTIC, M, BINARY, "a threshold, as in 'f1@0.7'"),
        ("f1_score", LOGISTIC, M, BINARY, "Did you mean 'f1'"),
        ("precision@5", LOGISTIC, M, BINARY, "a probability.*'pre@5'"),
        ("precision@5", {"objective": "rank:ndcg"}, M, BINARY, "not rankings.*'pre@5'"),
        ("f1@0.3", SOFTMAX | {"num_class": 3}, MARGINS, CLASSES, "no threshold"),
        ("f1_samples", LOGISTIC, M, BINARY, "several labels.*Use 'f1'"),
        ("f1_samples", SOFTMAX | {"num_class": 3}, MARGINS, CLASSES, "several labels"),
        ("recall", {}, M, CLASSES, "'recall' needs"),
    ],
)
def test_what_cannot_be_scored(name, params, margins, labels, message):
    with pytest.raises(ValueError, match=message):
        evaluate(name, params, margins, label=labels)


@pytest.mark.parametrize("name", ["f1", "recall@0.8", "precision_macro"])
def test_early_stopping_maximises_them(name):
    data, log = gb.DMatrix(*classification()), {}
    options = {"evals": [(data, "own")], "evals_result": log, "early_stopping_rounds": 6}
    booster = fit(LOGISTIC | {"eval_metric": name}, data, 12, **options)
    assert booster.best_score == max(log["own"][name]) > log["own"][name][0]


def test_a_custom_metric_named_f1_is_still_minimised():
    data, scores = gb.DMatrix(*classification()), iter([-0.5, -0.7, -0.6, -0.6])
    options = {"evals": [(data, "own")], "early_stopping_rounds": 2}
    booster = fit(LOGISTIC, data, 9, custom_metric=lambda *_: ("f1", next(scores)), **options)
    assert booster.best_score == -0.7


@pytest.mark.parametrize(("n_classes", "average"), [(2, "binary"), (3, "macro")])
def test_estimators_report_what_their_predictions_score(n_classes, average):
    X, y = classification(n_classes, 200)
    words = np.array(["a", "b", "c"])[y.astype(int)]
    model = gb.GPUBoostClassifier(n_estimators=2, max_depth=2, eval_metric="f1", device="cpu")
    log = model.fit(X, words, eval_set=[(X, words)], verbose=False).evals_result()["validation_0"]
    predicted = model.predict_proba(X).argmax(axis=1)
    assert log["f1"][-1] == by_sklearn("f1", y, predicted, average, None)


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_loss_of_your_own_is_scored_by_the_classes_that_it_predicts(link):
    @gb.loss(link=link)
    def logistic(y, margin):
        return gb.math.softplus(margin) - y * margin

    X, y = classification(2, 200)
    model = gb.GPUBoostClassifier(
        n_estimators=1, objective=logistic, eval_metric="f1", device="cpu"
    )
    log = model.fit(X, y, eval_set=[(X, y)], verbose=False).evals_result()["validation_0"]
    assert log["f1"][-1] == by_sklearn("f1", y, model.predict(X), "binary", None)


def test_the_automatic_fit_maximises_them():
    X, y = classification(2, 150)
    model = gb.AutoClassifier(eval_metric="f1", device="cpu", verbose=False).fit(X, y)
    predicted = model.oof_predictions_.argmax(axis=1)
    assert model.cv_score_ == by_sklearn("f1", y, predicted, "binary", None)
    assert model.cv_score_ > max(model.constant_score_, 0.8)
