"""The automatic fit's model: how good it is, and that it is an ordinary one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.auto import plans
from tests.auto.shops import shops, with_noise

metrics = pytest.importorskip("sklearn.metrics")
pytestmark = pytest.mark.filterwarnings("ignore:.*'id'")

X, MEAN = shops(900)
Y = with_noise(MEAN)
NEW, NEW_MEAN = shops(3000, seed=1)
NEW_Y = with_noise(NEW_MEAN, seed=1)
QUIET = {"device": "cpu", "verbose": False}


@pytest.fixture(scope="module")
def fitted():
    return gb.AutoRegressor(**QUIET).fit(X, Y)


def test_it_nears_the_noise_and_beats_the_plain_defaults(fitted):
    error = metrics.root_mean_squared_error(NEW_Y, fitted.predict(NEW))
    plain = gb.GPUBoostRegressor(device="cpu", calendar_parts=True).fit(X, Y)
    assert error < 0.55 < metrics.root_mean_squared_error(NEW_Y, plain.predict(NEW))
    assert fitted.cv_score_ == pytest.approx(error, rel=0.06)


def test_the_scores_are_those_of_the_out_of_fold_predictions(fitted):
    assert fitted.cv_metric_ == "rmse"
    out_of_fold = metrics.root_mean_squared_error(Y, fitted.oof_predictions_)
    assert fitted.cv_score_ == pytest.approx(out_of_fold)
    assert fitted.constant_score_ == pytest.approx(Y.std(), rel=1e-3)
    assert metrics.root_mean_squared_error(Y, fitted.predict(X)) < 0.95 * out_of_fold


def test_the_account(capsys):
    model = gb.AutoRegressor("fast", device="cpu").fit(X, Y)
    printed = capsys.readouterr().out
    assert model.ignored_columns_ == ["id", "blank"]
    for words in (
        "AutoRegressor on 900 rows",
        f"rmse {model.cv_score_:.5g} by 3-fold cross-validation",
        f"a constant scores {model.constant_score_:.5g}",
        "Dates with calendar parts: 'day'",
        "nearly every value is distinct: 'id'",
        "they are empty: 'blank'",
    ):
        assert words in printed


def test_it_saves_and_pickles(fitted, tmp_path):
    fitted.save_model(tmp_path / "model.json")
    loaded = gb.AutoRegressor()
    loaded.load_model(tmp_path / "model.json")
    for copy in (loaded, pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(copy.predict(NEW), fitted.predict(NEW))
        assert_array_equal(copy.predict_interval(NEW), fitted.predict_interval(NEW))
    booster = gb.Booster(model_file=tmp_path / "model.json")
    assert_array_equal(booster.predict(NEW), fitted.predict(NEW))


def test_it_explains(fitted):
    shap = fitted.get_booster().predict(NEW[:50], pred_contribs=True)
    assert_allclose(shap.sum(axis=1), fitted.predict(NEW[:50]), atol=1e-6)
    assert set(X.columns[np.argsort(np.abs(shap[:, :-1]).mean(axis=0))[-3:]]) == {
        "size",
        "town",
        "day",
    }
    assert fitted.apply(NEW[:2]).shape == (2, fitted.get_booster().num_boosted_rounds())


@pytest.mark.parametrize("n_classes", [1, 2, 3, 9])
def test_xgboost_reads_it(n_classes, tmp_path):
    """One class stands for labels of pure noise, of which no tree is kept."""
    xgboost = pytest.importorskip("xgboost")
    features = X[["size", "luck"]].astype(np.float32)
    ranks = features["size"].rank(pct=True)
    labels = np.ceil(ranks * n_classes) if n_classes > 1 else np.arange(len(X)) % 2
    model = gb.AutoClassifier("fast", **QUIET).fit(features, labels)
    assert ("vector leaves" in model.summary_) == (n_classes == 9)
    model.save_model(tmp_path / "model.json", format="xgboost")
    theirs = xgboost.Booster(model_file=tmp_path / "model.json").predict(xgboost.DMatrix(features))
    ours = model.predict_proba(features)
    assert_allclose(theirs, ours if n_classes > 2 else ours[:, 1], atol=1e-4)


def test_export_names_the_date_that_xgboost_cannot_read(fitted, tmp_path):
    with pytest.raises(ValueError, match="'day'"):
        fitted.save_model(tmp_path / "model.json", format="xgboost")


@pytest.mark.parametrize("task", ["regression", "time", "exposure", "two classes", "nine classes"])
def test_the_bytes_are_the_same_on_any_device_and_threads(task, cuda, monkeypatch):
    monkeypatch.setattr(plans, "MOST_ROUNDS", 5)
    spread = plans.plan_for_spread
    monkeypatch.setattr(plans, "plan_for_spread", lambda s: spread(s)._replace(most_rounds=5))
    frame, labels = X[:150].assign(luck=1.0 + np.arange(150) % 3), Y[:150]
    kind, arguments = gb.AutoRegressor, {}
    if task == "exposure":
        labels = np.round(np.exp(labels / 2) * frame.luck)
        arguments = {"effort": "fast", "objective": "count:poisson", "exposure": "luck"}
    elif task == "time":
        arguments = {"effort": "fast"}
    elif task != "regression":
        n_classes = 2 if task == "two classes" else 9
        kind, labels = gb.AutoClassifier, np.ceil(frame["size"].rank(pct=True) * n_classes)
        arguments = {"effort": "fast"}

    groups = np.arange(150) % 5 if task == "two classes" else None
    time = "day" if task == "time" else None

    def fit(**where):
        model = kind(verbose=False, **where, **arguments)
        model.fit(frame, labels, sample_weight=np.arange(150) % 4, groups=groups, time=time)
        assert model.get_booster().num_boosted_rounds() > 1
        return model.get_booster().save_raw(), model.oof_predictions_.tobytes(), model.summary_

    assert fit(device="cpu", n_jobs=1) == fit(device="cpu", n_jobs=3) == fit(device="cuda")


def test_the_seed_matters():
    first, second = (
        gb.AutoRegressor("fast", random_state=seed, **QUIET).fit(X, Y) for seed in (1, 2)
    )
    assert first.cv_score_ != second.cv_score_


@pytest.mark.parametrize("n_rows", [30, 500])
@pytest.mark.parametrize("seed", range(4))
def test_on_noise_it_is_no_worse_than_a_constant(n_rows, seed):
    random = np.random.default_rng(seed)
    features, labels = random.normal(size=(n_rows + 2000, 8)), random.normal(size=n_rows + 2000)
    old, new = slice(n_rows), slice(n_rows, None)
    model = gb.AutoRegressor(**QUIET).fit(features[old], labels[old])
    constant = metrics.root_mean_squared_error(labels[new], np.full(2000, labels[old].mean()))
    assert metrics.root_mean_squared_error(labels[new], model.predict(features[new])) < (
        1.02 * constant
    )
    assert "the constant, since" in model.summary_

    labels = labels > 0.5
    model = gb.AutoClassifier(**QUIET).fit(features[old], labels[old])
    constant = metrics.log_loss(labels[new], np.full(2000, labels[old].mean()))
    assert metrics.log_loss(labels[new], model.predict_proba(features[new])) < 1.02 * constant


def test_30_rows_of_one_column_are_learned():
    features = np.linspace(0, 1, 30)[:, None]
    assert gb.AutoRegressor(**QUIET).fit(features, features[:, 0]).score(features, features) > 0.9


@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_row_of_a_class(n_classes):
    labels = np.where((MEAN[:200] > 1) | (n_classes == 2), "high", "low").astype(object)
    labels[7] = "odd"
    model = gb.AutoClassifier(**QUIET).fit(X[:200], labels)
    assert "odd" in model.classes_ and model.score(X[:200], labels) > 0.9
    assert model.predict_proba(NEW).min() > 0 and model.oof_predictions_.min() > 0
    assert model.cv_score_ < 0.4


def test_2000_columns():
    features = np.random.default_rng(0).normal(size=(200, 2000))
    labels = features[:, 1234] > 0
    model = gb.AutoClassifier("fast", **QUIET).fit(features[:100], labels[:100])
    assert model.score(features[100:], labels[100:]) > 0.9


@pytest.mark.parametrize("density", [0.02, 0.4])
def test_sparse_rows(density, monkeypatch):
    monkeypatch.setattr(plans, "MOST_ROUNDS", 60)
    sparse = pytest.importorskip("scipy.sparse")
    features = sparse.random(1000, 20, density, "csr", random_state=0)
    labels = features @ (np.arange(20) % 5 == 0)
    assert gb.AutoRegressor(**QUIET).fit(features, labels).score(features, labels) > 0.8


def test_several_targets_and_several_labels():
    targets = np.column_stack([Y, X["size"]])
    model = gb.AutoRegressor("fast", **QUIET).fit(X, targets)
    assert model.oof_predictions_.shape == (900, 2) and model.score(X, targets) > 0.85
    with pytest.raises(ValueError, match="no intervals"):
        model.predict_interval(X)
    model = gb.AutoClassifier("fast", **QUIET).fit(X, (targets > 1).astype(int))
    assert model.oof_predictions_.shape == (900, 2) and model.score(X, targets > 1) > 0.85


def test_large_data_is_scored_on_the_rows_that_were_held_out():
    frame, mean = shops(40_000)
    model = gb.AutoRegressor("fast", **QUIET).fit(frame, with_noise(mean))
    assert np.isfinite(model.oof_predictions_).sum() == 4000
    assert "on 4,000 held-out rows" in model.summary_
    assert metrics.root_mean_squared_error(NEW_Y, model.predict(NEW)) < 0.52
