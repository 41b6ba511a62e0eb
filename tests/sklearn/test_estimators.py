"""The estimators: labels, evaluation, early stopping, attributes and files."""

import functools
import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4))
Y = 2 * X[:, 0] + X[:, 1] + 0.3 * RANDOM.normal(size=300)
CODES = np.digitize(Y, [-1, 1])
WORDS = np.array(["low", "mid", "top"], object)[CODES]
QID = np.arange(300) // 10
SMALL = {"n_estimators": 5, "max_depth": 3, "device": "cpu"}


def native(label, rounds=5, **params):
    return gb.train({"max_depth": 3, "device": "cpu"} | params, gb.DMatrix(X, label), rounds)


def test_xgboosts_names_are_the_estimators():
    from gpuboost import XGBClassifier

    assert XGBClassifier is gb.GPUBoostClassifier
    assert (gb.XGBRegressor, gb.XGBRanker) == (gb.GPUBoostRegressor, gb.GPUBoostRanker)


def test_estimators_train_the_native_model():
    regressor = gb.GPUBoostRegressor(**SMALL, learning_rate=0.2, subsample=0.7, random_state=3)
    wanted = native(Y, eta=0.2, subsample=0.7, seed=3)
    assert regressor.fit(X, Y).get_booster().save_raw() == wanted.save_raw()
    classifier = gb.GPUBoostClassifier(**SMALL, alpha=0.5).fit(X, CODES)
    wanted = native(CODES, objective="multi:softprob", num_class=3, alpha=0.5)
    assert classifier.get_booster().save_raw() == wanted.save_raw()
    assert_array_equal(classifier.predict_proba(X), wanted.predict(X))
    assert_array_equal(classifier.apply(X), wanted.predict(X, pred_leaf=True))


def test_every_argument_of_xgboost_is_taken():
    xgboost = pytest.importorskip("xgboost")
    arguments = xgboost.XGBClassifier(**SMALL).get_params()
    assert arguments.keys() <= gb.GPUBoostClassifier().get_params().keys()
    assert gb.GPUBoostClassifier(**arguments).fit(X, CODES).score(X, CODES) > 0.85


@pytest.mark.parametrize("kind", ["GPUBoostClassifier", "AdaBoostClassifier"])
@pytest.mark.parametrize(
    "y",
    [WORDS, WORDS.astype(str), pd.Categorical(WORDS), Y > 0, CODES * 10 - 7, np.sign(Y)],
    ids=["objects", "strings", "categorical", "booleans", "gaps", "floats"],
)
def test_labels_come_back_as_they_were_given(kind, y, tmp_path):
    last = np.asarray(y) == np.unique(y)[-1]  # A set that lacks the earlier classes
    model = getattr(gb, kind)(**SMALL).fit(X, y, eval_set=[(X[last], y[last])], verbose=False)
    assert_array_equal(model.classes_, np.unique(y))
    assert model.predict(X).dtype == np.asarray(y).dtype
    assert model.score(X, y) > 0.85
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    [scores] = model.evals_result()["validation_0"].values()
    assert scores[-1] < 0.6
    model.save_model(tmp_path / "model.json")
    loaded = getattr(gb, kind)(device="cpu")
    loaded.load_model(tmp_path / "model.json")
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    "objective", ["multi:softmax", "multi:softprob", "binary:logitraw", "binary:exponential"]
)
def test_probabilities_under_other_objectives(objective):
    model = gb.GPUBoostClassifier(**SMALL, objective=objective).fit(X, Y > 0)
    probabilities = model.predict_proba(X)
    assert probabilities.shape == (300, 2)
    assert 0 < probabilities.min() < 0.3
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict_proba(X[:1]), probabilities[:1])
    assert model.score(X, Y > 0) > 0.9


@pytest.mark.parametrize("kind", ["GPUBoostClassifier", "AdaBoostClassifier"])
def test_one_class_gives_a_constant_model(kind):
    model = getattr(gb, kind)(**SMALL, verbosity=0).fit(X, ["only"] * 300)
    assert set(model.predict(X)) == {"only"}
    assert_array_equal(model.predict_proba(X), np.ones((300, 1)))


def test_a_class_of_weight_zero_is_dropped():
    kept = CODES != 1
    weighted = gb.GPUBoostClassifier(**SMALL).fit(X, WORDS, sample_weight=kept)
    dropped = gb.GPUBoostClassifier(**SMALL).fit(X[kept], WORDS[kept])
    assert weighted.get_booster().save_raw() == dropped.get_booster().save_raw()


def test_several_labels_and_several_targets():
    tags = X[:, :3] > 0
    assert (gb.GPUBoostClassifier(**SMALL).fit(X, tags).predict(X) == tags).mean() > 0.98
    assert gb.GPUBoostRegressor(**SMALL).fit(X, X[:, :2]).score(X, X[:, :2]) > 0.9


@pytest.mark.parametrize(
    ("arguments", "fit", "message"),
    [
        ({}, {"y": Y}, "Unknown label type: continuous.*GPUBoostRegressor"),
        ({}, {"y": [*WORDS[:-1], None]}, "y is missing in row 299"),
        ({}, {"y": [*WORDS[:-1], np.nan]}, "y is missing in row 299"),
        ({}, {"y": [*WORDS[:-1], 1]}, "y mixes strings"),
        ({}, {"y": np.where(Y > 0, 1, np.nan)}, f"nan in row {np.argmax(Y <= 0)}"),
        ({}, {"eval_set": [(X[:2], ["low", "huge"])]}, "label 'huge' in row 1"),
        ({}, {"eval_set": (X, WORDS)}, "list of pairs"),
        ({}, {"eval_set": [(X, WORDS)], "sample_weight_eval_set": []}, "has 0 entries"),
        ({}, {"sample_weight": np.ones(3)}, "weight has 3 rows"),
        ({"early_stopping_rounds": 3}, {}, "set validation_fraction"),
        ({"validation_fraction": 1}, {}, "validation_fraction must be"),
        ({"max_dept": 3}, {}, "Did you mean 'max_depth'"),
        ({"n_estimators": -1}, {}, "n_estimators must be"),
        ({"objective": "binary:hinge"}, {}, "y has 3"),
    ],
)
def test_mistakes(arguments, fit, message):
    with pytest.raises(ValueError, match=message):
        gb.GPUBoostClassifier(**SMALL | arguments).fit(X, **{"y": WORDS} | fit)


def test_early_stopping_predicts_with_the_best_round(capsys):
    model = gb.GPUBoostRegressor(early_stopping_rounds=3, learning_rate=0.6, device="cpu")
    model.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])])
    scores = model.evals_result()["validation_0"]["rmse"]
    assert len(scores) == model.best_iteration + 4 < 100
    assert_allclose(np.sqrt(np.mean((model.predict(X[200:]) - Y[200:]) ** 2)), min(scores))
    assert model.best_score == min(scores)
    assert "[0]\tvalidation_0-rmse" in capsys.readouterr().out


def held_out(model, *arguments, **keywords):
    """The labels that `validation_fraction` keeps back."""
    seen = []

    def spy(truth, predictions, sample_weight=None):
        seen.append(truth)
        return 0.0

    model.set_params(eval_metric=spy, n_estimators=1, device="cpu").fit(*arguments, **keywords)
    return np.concatenate(seen)  # A ranker's function sees a query at a time.


def test_validation_fraction_is_seeded_stratified_and_keeps_queries_whole():
    rows = np.arange(300.0)
    model = gb.GPUBoostRegressor(validation_fraction=0.2)
    held = held_out(model, X, rows)
    assert len(held) == 60
    assert_allclose(model.intercept_, np.setdiff1d(rows, held).mean())
    assert_array_equal(held_out(model, X, rows), held)
    assert set(held_out(model.set_params(random_state=1), X, rows)) != set(held)
    assert_array_equal(
        held_out(model, X, rows, sample_weight=rows % 2), held_out(model, X[1::2], rows[1::2])
    )
    rare = np.repeat([0, 1, 2, 3], [280, 17, 2, 1])
    held = held_out(gb.GPUBoostClassifier(validation_fraction=0.1), X, rare)
    assert np.bincount(held.astype(int)).tolist() == [28, 2, 1]
    held = held_out(gb.GPUBoostRanker(validation_fraction=0.1, verbosity=0), X, QID, qid=QID)
    assert np.unique(held, return_counts=True)[1].tolist() == [10, 10, 10]


def test_functions_in_scikit_learns_form():
    from sklearn.metrics import mean_pinball_loss

    def squared(truth, margins):
        return margins - truth, np.ones_like(truth)

    metrics = ["mae", functools.partial(mean_pinball_loss, alpha=0.5)]
    model = gb.GPUBoostRegressor(**SMALL, objective=squared, base_score=0, eval_metric=metrics)
    model.fit(X, Y, eval_set=[(X, Y)], sample_weight_eval_set=[CODES + 1], verbose=False)
    assert_allclose(model.predict(X), native(Y, base_score=0).predict(X))
    log = model.evals_result()["validation_0"]
    assert_allclose(log["mae"], 2 * np.array(log["mean_pinball_loss"]))


def test_early_stopping_maximises_scikit_learns_scores():
    from sklearn.metrics import r2_score

    model = gb.GPUBoostRegressor(**SMALL, eval_metric=r2_score, early_stopping_rounds=2)
    model.fit(X, Y, eval_set=[(X, Y)], verbose=False)
    assert (model.best_iteration, model.best_score) == (4, model.score(X, Y))


def test_a_checkpoint_keeps_the_classes_and_resumes(tmp_path):
    saver = gb.callback.TrainingCheckPoint(tmp_path, interval=2)
    whole = gb.GPUBoostClassifier(**SMALL, subsample=0.8, callbacks=[saver]).fit(X, WORDS)
    checkpoint = min(tmp_path.iterdir())
    left = 5 - gb.Booster(model_file=checkpoint).num_boosted_rounds()
    resumed = gb.GPUBoostClassifier(**SMALL | {"n_estimators": left}, subsample=0.8)
    resumed.fit(X, WORDS, xgb_model=checkpoint)
    assert left > 0
    assert resumed.get_booster().save_raw() == whole.get_booster().save_raw()


def test_ranker_takes_its_queries_in_three_ways():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with_column = frame.assign(qid=QID)
    models = [
        gb.GPUBoostRanker(**SMALL).fit(frame, CODES, qid=QID),
        gb.GPUBoostRanker(**SMALL).fit(frame, CODES, group=[10] * 30),
        gb.GPUBoostRanker(**SMALL).fit(with_column, CODES, eval_set=[(with_column, CODES)]),
    ]
    assert len({bytes(model.get_booster().save_raw()) for model in models}) == 1
    assert_array_equal(models[0].predict(with_column), models[0].predict(frame))
    [scores] = models[2].evals_result()["validation_0"].values()
    assert models[2].score(with_column, CODES) == scores[-1] > 0.95
    with pytest.warns(UserWarning, match="ranked as one"):
        gb.GPUBoostRanker(**SMALL).fit(X, CODES)


def test_fitted_attributes():
    model = gb.GPUBoostRegressor(**SMALL)
    assert not hasattr(model, "feature_importances_")
    model.fit(pd.DataFrame(X, columns=list("abcd")), Y)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (4, list("abcd"))
    assert_allclose(model.feature_importances_.sum(), 1)
    assert np.argsort(-model.feature_importances_)[:2].tolist() == [0, 1]
    assert not hasattr(model, "coef_") and not hasattr(model, "best_iteration")
    linear = gb.GPUBoostRegressor(booster="gblinear", device="cpu").fit(X, Y)
    assert_allclose(X @ linear.coef_ + linear.intercept_, linear.predict(X))
    assert linear.feature_importances_.argmax() == 0


@pytest.mark.parametrize("y", [Y > 0, CODES], ids=["two classes", "three classes"])
def test_adaboost_reports_scikit_learns_errors_and_votes(y):
    from sklearn.ensemble import AdaBoostClassifier

    coarse, arguments = np.round(X * 2), {"n_estimators": 6, "learning_rate": 0.7}
    ours = gb.AdaBoostClassifier(**arguments, device="cpu").fit(coarse, y)
    theirs = AdaBoostClassifier(**arguments, random_state=0).fit(coarse, y)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-6)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-6)
    assert_array_equal(ours.predict(coarse), theirs.predict(coarse))
    with pytest.raises(ValueError, match="set max_depth, not estimator"):
        ours.set_params(estimator=theirs.estimator_).fit(coarse, y)


def test_an_xgboost_classifier_loads(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    theirs = xgboost.XGBClassifier(**SMALL).fit(X, CODES)
    theirs.save_model(tmp_path / "model.json")
    ours = gb.GPUBoostClassifier(device="cpu")
    ours.load_model(tmp_path / "model.json")
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_classifier_refuses_a_model_that_is_not_one():
    booster = native(Y)
    with pytest.raises(ValueError, match="does not classify"):
        gb.GPUBoostClassifier().load_model(booster.save_raw())
    booster = native(Y > 0, objective="binary:logistic")
    booster.set_attr(classes='["a", "b", "c"]')
    with pytest.raises(ValueError, match="does not list its classes"):
        gb.GPUBoostClassifier().load_model(booster.save_raw())


@pytest.mark.parametrize("y", [Y > 0, CODES * 10 - 7], ids=["two classes", "three classes"])
def test_labels_on_the_device(cuda, y):
    cupy = importlib.import_module("cupy")
    arguments, weights = {"n_estimators": 2, "max_depth": 2}, np.arange(300.0) % 3
    host = gb.GPUBoostClassifier(**arguments, device="cpu").fit(X, y, sample_weight=weights)
    features, labels = cupy.asarray(X), cupy.asarray(y)
    model = gb.GPUBoostClassifier(**arguments)
    model.fit(features, labels, sample_weight=cupy.asarray(weights))
    assert model.get_booster().save_raw() == host.get_booster().save_raw()
    assert_array_equal(model.predict_proba(features).get(), host.predict_proba(X))
    assert_array_equal(model.predict(features).get(), host.predict(X), strict=True)
    assert model.score(features, labels) == host.score(X, y)
    with pytest.raises(ValueError, match=r"label 4\.0 in row 0"):
        model.fit(features, labels, eval_set=[(features, cupy.asarray(np.full(300, 4)))])


def test_get_xgb_params_names_the_task():
    assert gb.GPUBoostRanker().get_xgb_params()["objective"] == "rank:ndcg"
    assert gb.GPUBoostClassifier().get_xgb_params()["objective"] == "binary:logistic"
    features, labels = np.arange(60.0)[:, None], np.arange(60) // 20
    model = gb.GPUBoostClassifier(n_estimators=2, device="cpu").fit(features, labels)
    booster = gb.train(model.get_xgb_params(), gb.DMatrix(features, labels), 2)
    assert booster.save_raw() == model.get_booster().save_raw()
