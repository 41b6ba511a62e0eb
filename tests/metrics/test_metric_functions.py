"""Metric functions: which way is better, which one is watched, and what each is given."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from gpuboost.metrics import direction_of
from tests.problems import classification, fit

metrics = pytest.importorskip("sklearn.metrics")

X, Y = classification(2, 400)
GRADES = classification(4, 400)[1]
WORDS = np.where(Y, "yes", "no")
QID = np.sqrt(np.arange(400)).astype(int)  # Of 1, 3, 5... rows
SMALL = {"n_estimators": 8, "max_depth": 2, "device": "cpu"}


def fitted(y=WORDS, **arguments):
    model = gb.GPUBoostClassifier(**SMALL | arguments)
    return model.fit(X, y, eval_set=[(X, y)], verbose=False)


def log_of(model):
    return model.evals_result()["validation_0"]


def accuracy(truth, probabilities):
    return np.mean(truth == (probabilities > 0.5))


@pytest.mark.parametrize("by_callback", [False, True])
@pytest.mark.parametrize(
    ("metric", "best"),
    [
        (metrics.roc_auc_score, max),
        (partial(metrics.roc_auc_score, max_fpr=0.5), max),
        (partial(metrics.fbeta_score, beta=2), max),
        (metrics.matthews_corrcoef, max),
        (metrics.brier_score_loss, min),
        (metrics.get_scorer("neg_log_loss"), max),
        (metrics.make_scorer(lambda words, guess: np.mean(words == guess)), max),
        ([metrics.roc_auc_score, "logloss"], min),
        ([metrics.log_loss, "auc"], max),
        (["logloss", metrics.average_precision_score], max),
        (["auc", "logloss", "auc"], max),
    ],
)
def test_the_last_entry_is_watched_in_its_own_direction(metric, best, by_callback):
    stopping = {"callbacks": [gb.callback.EarlyStopping(rounds=4)]}
    model = fitted(
        eval_metric=metric, **(stopping if by_callback else {"early_stopping_rounds": 4})
    )
    name, scores = list(log_of(model).items())[-1]
    if isinstance(metric, list):
        assert name == getattr(metric[-1], "__name__", metric[-1])
    assert model.best_score == best(scores)
    assert model.best_iteration > 0


def test_a_callback_follows_the_metric_it_names_and_keeps_no_direction():
    stopper = gb.callback.EarlyStopping(rounds=3, metric_name="roc_auc_score")
    model = fitted(eval_metric=[metrics.roc_auc_score, "logloss"], callbacks=[stopper])
    assert model.best_score == max(log_of(model)["roc_auc_score"])
    assert stopper.maximize is None
    stopper.maximize = False
    assert model.fit(X, Y, eval_set=[(X, Y)], verbose=False).best_iteration == 0


@pytest.mark.parametrize(
    ("y", "objective", "scorer"),
    [
        (WORDS, None, metrics.make_scorer(metrics.f1_score, pos_label="no")),
        (WORDS, "binary:logitraw", metrics.get_scorer("accuracy")),
        (WORDS, "multi:softprob", metrics.get_scorer("roc_auc")),
        (
            WORDS,
            None,
            metrics.make_scorer(
                metrics.average_precision_score, response_method="predict_proba", pos_label="no"
            ),
        ),
        (Y + 1, None, metrics.get_scorer("f1")),
        (Y + 1, None, metrics.get_scorer("average_precision")),
        (WORDS, None, metrics.make_scorer(lambda truth, guess: np.mean(guess == "yes"))),
        (GRADES + 1, None, metrics.make_scorer(metrics.recall_score, average="macro", labels=[1])),
        (GRADES, None, metrics.get_scorer("f1_macro")),
        (GRADES, None, metrics.get_scorer("neg_log_loss")),
        (GRADES, "multi:softmax", metrics.get_scorer("balanced_accuracy")),
        (X[:, :3] > 0, None, metrics.get_scorer("f1_micro")),
    ],
)
def test_a_scorer_logs_what_it_says_of_the_fitted_model(y, objective, scorer):
    model = fitted(y, objective=objective, eval_metric=scorer)
    assert_allclose(list(log_of(model).values())[-1][-1], scorer(model, X, y))


def test_a_metric_that_names_a_label_gets_the_labels():
    metric = partial(metrics.average_precision_score, pos_label="no")
    model = fitted(eval_metric=metric)
    expected = metric(WORDS, model.predict_proba(X)[:, 0])
    assert_allclose(log_of(model)["average_precision_score"][-1], expected)


def test_functions_that_cannot_be_called_say_why():
    scorer = metrics.make_scorer(metrics.hinge_loss, response_method="decision_function")
    with pytest.raises(ValueError, match="asks for 'decision_function'"):
        fitted(eval_metric=scorer)
    options = {"class_weight": "balanced", "validation_fraction": 0.2, "eval_metric": accuracy}
    with pytest.raises(TypeError, match="class_weight with validation_fraction"):
        gb.GPUBoostClassifier(**SMALL | options).fit(X, Y)


def test_an_early_dip_does_not_hide_a_rising_score():
    scores, data = iter([0.6, 0.5, 0.7, 0.8, 0.9]), gb.DMatrix(X, Y)
    options = {"custom_metric": lambda *_: ("hits", next(scores)), "early_stopping_rounds": 3}
    with pytest.warns(UserWarning, match="round 1 counts as the best"):
        fit({}, data, 9, evals=[(data, "own")], **options)


def test_functions_of_one_name_are_all_logged():
    log = log_of(fitted(eval_metric=[lambda y, p: 1.0, "auc", lambda y, p: 2.0]))
    assert list(log) == ["<lambda>", "auc", "<lambda>_2"]
    assert (log["<lambda>"][0], log["<lambda>_2"][0]) == (1, 2)


def test_names_that_say_their_direction():
    assert all(map(direction_of, ["precision", "precision_at_5", "aucroc", "mapk", "ndcg10"]))
    assert {direction_of(n) for n in ["mape", "precision_loss", "auc_loss", "quantile"]} == {False}
    assert {direction_of(n) for n in ["f1", "precise_mad", "neg_log_loss"]} == {None}


def test_a_score_of_unknown_direction_that_only_rises_gets_a_warning():
    def gain(predictions, data):
        return "gain", -abs(predictions - data.get_label()).mean()

    data = gb.DMatrix(X, Y)
    native = {"custom_metric": gain, "early_stopping_rounds": 3}
    with pytest.warns(UserWarning, match="minimised 'accuracy'.*maximize=True"):
        fitted(eval_metric=accuracy, early_stopping_rounds=3)
    with pytest.warns(UserWarning, match="minimised 'gain'"):
        fit({}, data, 9, evals=[(data, "own")], **native)
    with pytest.warns(UserWarning, match="minimised 'gain'"):
        gb.cv({"device": "cpu"}, data, 9, **native)
    with warnings.catch_warnings(action="error"):
        fit({}, data, 9, evals=[(data, "own")], maximize=False, **native)
        fitted(eval_metric=lambda y, p: -accuracy(y, p), early_stopping_rounds=3)
        fit({}, data, 9, evals=[(gb.DMatrix(X, 1 - Y), "flipped")], early_stopping_rounds=3)


def test_a_ranker_averages_a_function_over_its_queries(device):
    def top(truth, scores):
        return truth[scores.argmax()]

    weights = (np.arange(20) + 1) % 4
    model = gb.GPUBoostRanker(**SMALL | {"n_estimators": 2, "device": device}, eval_metric=top)
    sets = {"eval_set": [(X, GRADES)], "eval_qid": [QID], "sample_weight_eval_set": [weights]}
    scores = model.fit(X, GRADES, qid=QID, **sets).predict(X)
    each = [1.0] + [top(GRADES[query == QID], scores[query == QID]) for query in range(1, 20)]
    assert_allclose(log_of(model)["top"][-1], np.average(each, weights=weights))
    assert_allclose(model.score(X, GRADES, qid=QID), np.mean(each))


def test_a_ranker_takes_scikit_learns_ndcg_and_scores_by_the_last_entry():
    entries = [partial(metrics.ndcg_score, k=3), "ndcg@3"]
    model = gb.GPUBoostRanker(**SMALL, eval_metric=entries)
    model.fit(X, GRADES, qid=QID, eval_set=[(X, GRADES)], eval_qid=[QID])
    assert model.score(X, GRADES, qid=QID) == log_of(model)["ndcg@3"][-1]
    model.set_params(eval_metric=entries[::-1])
    assert model.score(X, GRADES, qid=QID) == log_of(model)["ndcg_score"][-1] > 0.8
    model.set_params(eval_metric="auc")
    assert model.score(X, GRADES, qid=QID) not in [s[-1] for s in log_of(model).values()]


def test_set_params_reaches_the_booster():
    model, data = fitted(Y, n_jobs=1), gb.DMatrix(X, Y)
    booster, before = model.get_booster(), model.predict_proba(X)
    model.set_params(eval_metric=["auc", accuracy], learning_rate=0.05, max_depth=None, n_jobs=2)
    assert "auc" in booster.eval(data)
    params = booster._params
    assert (params.eta, params.max_depth, params.nthread, params.device) == (0.05, 6, 2, "cpu")
    model.set_params(eval_metric=None, objective="binary:hinge", max_dept=1, subsample=7)
    assert "logloss" in booster.eval(data)
    assert booster._params.objective == "binary:logistic"
    assert (model.predict_proba(X) == before).all()
    with pytest.raises(ValueError, match="device must be"):
        model.set_params(device="tpu")

    loaded = gb.GPUBoostClassifier(eval_metric="error", device="cpu")
    loaded.load_model(booster.save_raw())
    assert "error" in loaded.get_booster().eval(data)
