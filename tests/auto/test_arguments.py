"""What the automatic estimators take, and what they refuse."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.auto import account, bag
from tests.auto.shops import shops, with_noise

metrics = pytest.importorskip("sklearn.metrics")
model_selection = pytest.importorskip("sklearn.model_selection")

X, MEAN = shops(900)
X = X.drop(columns=["id", "blank"])
Y = with_noise(MEAN)


def regressor(**arguments):
    return gb.AutoRegressor(**{"effort": "fast", "device": "cpu", "verbose": False} | arguments)


def classifier(**arguments):
    return gb.AutoClassifier("fast", device="cpu", verbose=False, **arguments)


def test_weights_count_and_their_scale_does_not():
    is_false = np.arange(900) % 2 == 0
    labels, weights = np.where(is_false, -Y, Y), np.where(is_false, 0.0, 1.0)
    model = regressor().fit(X, labels, weights)
    assert model.score(X, Y) > 0.8 and model.cv_score_ < 0.7
    assert_array_equal(regressor().fit(X, labels, weights / 1024).predict(X), model.predict(X))


def test_class_weight_finds_more_of_a_rare_class():
    labels = with_noise(MEAN, 1.5) > 4
    plain, balanced = (classifier(class_weight=w).fit(X, labels) for w in (None, "balanced"))
    recalls = [m.oof_predictions_[labels, 1].round().mean() for m in (plain, balanced)]
    assert recalls[1] > recalls[0] + 0.2


@pytest.mark.parametrize(
    ("metric", "name", "expected"),
    [
        ("auc", "auc", metrics.roc_auc_score),
        (["auc", "error"], "error", lambda labels, p: np.mean(labels != (p > 0.5))),
        (metrics.f1_score, "f1_score", lambda labels, p: metrics.f1_score(labels, p > 0.5)),
    ],
)
def test_the_last_metric_is_the_score(metric, name, expected):
    model = classifier(eval_metric=metric).fit(X, Y > 1)
    assert model.cv_metric_ == name
    assert model.cv_score_ == pytest.approx(expected(Y > 1, model.oof_predictions_[:, 1]))
    assert model.score(X, Y > 1) > 0.85


@gb.loss
def squares(label, margin):
    return (label - margin) ** 2 / 2


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:gamma", "reg:tweedie", squares])
def test_objectives(objective):
    labels = np.exp(Y / 3)
    model = regressor(objective=objective).fit(X, labels)
    assert model.cv_score_ < model.constant_score_
    assert metrics.r2_score(labels, model.oof_predictions_) > 0.75


def test_quantiles():
    model = regressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]).fit(X, Y)
    assert_allclose((Y[:, None] < model.oof_predictions_).mean(axis=0), [0.1, 0.9], atol=0.08)


def test_constraints_hold_in_every_kind_of_tree():
    constraints = {
        "monotone_constraints": {"size": 1},
        "interaction_constraints": [["size"], ["town", "day", "luck"]],
    }
    labels = Y + np.sin(6 * X["size"]) + X["size"] * (X.town == "Ayr")
    grid = pd.concat([X[:20].assign(size=size) for size in np.linspace(-2, 2, 60)])

    def steps(**arguments):
        model = regressor(effort="default", **arguments).fit(X, labels)
        return np.diff(model.predict(grid).reshape(60, 20), axis=0)

    bound, free = steps(**constraints), steps()
    assert bound.min() >= 0 > free.min()
    assert np.ptp(bound, axis=1).max() < 1e-5 < np.ptp(free, axis=1).max()


@pytest.fixture(scope="module")
def claims():
    random = np.random.default_rng(0)
    frame = X.assign(years=random.uniform(0.1, 5, 900))
    counts = random.poisson(frame.years * np.exp(MEAN / 2))
    return frame, counts, regressor(objective="count:poisson", exposure="years").fit(frame, counts)


def test_an_exposure_multiplies_every_prediction(claims, tmp_path):
    frame, counts, model = claims
    predicted = model.predict(frame)
    assert predicted.sum() == pytest.approx(counts.sum(), rel=0.02)
    assert_allclose(model.predict(frame.assign(years=3 * frame.years)), 3 * predicted, rtol=1e-6)
    assert "except as the exposure: 'years'" in model.summary_
    model.save_model(tmp_path / "model.json")
    booster = gb.Booster(model_file=tmp_path / "model.json")
    assert_array_equal(booster.predict(frame[frame.columns[::-1]]), predicted)
    shap = booster.predict(frame[:9], pred_contribs=True)
    assert_allclose(np.exp(shap.sum(axis=1)), predicted[:9], rtol=1e-5)


def test_an_exposure_cannot_be_lost(claims):
    frame, counts, model = claims
    assert model_selection.cross_val_score(model, frame, counts, cv=2).min() > 0.7
    with pytest.raises(ValueError, match="lacks 'years', which is the model's exposure"):
        model.predict(X)
    with pytest.raises(ValueError, match=r"'years' is 0\.0 in row 0, but must be above 0"):
        model.predict(frame.assign(years=0.0))
    with pytest.raises(ValueError, match="takes its exposure from 'years'"):
        gb.train({}, gb.DMatrix(frame, counts), 1, xgb_model=model.get_booster())


@pytest.mark.filterwarnings("ignore:.*codes")
def test_export_names_the_exposure_that_it_leaves_out(claims, tmp_path):
    frame, counts = claims[0][["town", "years"]], claims[1]
    model = regressor(objective="count:poisson", exposure="years").fit(frame, counts)
    with pytest.warns(UserWarning, match=r"no place for the exposure 'years'.*its logarithm"):
        model.save_model(tmp_path / "model.json", format="xgboost")
    assert "exposure_column" not in gb.Booster(model_file=tmp_path / "model.json").attributes()


def test_squared_log_error_warns_of_large_labels():
    with pytest.warns(UserWarning, match=r"Fit log\(1 \+ y\)"):
        regressor(objective="reg:squaredlogerror").fit(X, 1000 * np.exp(Y))


def test_an_offset_by_position():
    features = np.column_stack([X["size"], 100 * X.luck.fillna(0)])
    labels = 5 + features.sum(axis=1)
    model = regressor(offset=1).fit(features, labels)
    assert np.abs(model.predict(features) - labels).mean() < 0.05
    assert model.constant_score_ == pytest.approx(X["size"].std(), rel=0.01)


def test_groups_stop_a_leak():
    """A person's rows share a label, which their features identify but do not predict."""
    random, person = np.random.default_rng(0), np.arange(900) // 10
    frame = pd.DataFrame(random.normal(size=(90, 3))[person], columns=[*"abc"])
    labels = random.normal(size=90)[person]
    leaky = regressor().fit(frame, labels)
    assert leaky.cv_score_ < 0.5 * leaky.constant_score_
    given = regressor().fit(frame, labels, groups=person)
    named = regressor().fit(frame.assign(who=[f"p{n}" for n in person]), labels, groups="who")
    for model in (given, named):
        assert model.cv_score_ > 0.9 * model.constant_score_
        assert "groups kept whole" in model.summary_
    assert "who" in named.ignored_columns_ and len(named.predict(frame)) == 900


@pytest.mark.parametrize("spell", [pd.Categorical, pd.Index, pd.Series, pd.array, list])
def test_groups_in_any_container(spell):
    names = np.array([f"p{row % 7}" for row in range(900)])
    given, expected = (regressor().fit(X, Y, groups=g) for g in (spell(names), names))
    assert_array_equal(given.oof_predictions_, expected.oof_predictions_)


def test_a_few_groups_show_a_signal_but_not_their_own_luck():
    assert regressor().fit(X, Y, groups=np.arange(900) % 4).score(X, Y) > 0.85
    for seed in range(5):
        random, site = np.random.default_rng(seed), np.arange(900) // 90
        features = random.normal(size=(10, 3))[site] + 0.1 * random.normal(size=(900, 3))
        labels = random.normal(size=10)[site] + 0.1 * random.normal(size=900)
        assert np.ptp(regressor().fit(features, labels, groups=site).predict(features)) == 0


def test_a_few_heavy_rows_and_a_tail_quantile_show_a_signal():
    weights = np.random.default_rng(0).lognormal(0, 3, 900)
    assert regressor().fit(X, Y, weights).score(X, Y) > 0.6
    model = regressor(objective="reg:quantileerror", quantile_alpha=0.99).fit(X, Y)
    assert model.cv_score_ < 0.8 * model.constant_score_


def test_a_constant_has_an_auc_of_a_half():
    model = classifier(eval_metric="auc").fit(X, Y > 1, groups="town")
    assert model.constant_score_ == 0.5


@pytest.mark.parametrize("spell", [lambda days: "day", pd.to_datetime, list])
def test_time_validates_on_later_rows(spell):
    labels = Y + 3 * (pd.to_datetime(X.day).dt.month % 2)
    model = regressor().fit(X, labels, time=spell(X.day))
    is_held = np.isfinite(model.oof_predictions_)
    assert X.day[is_held].min() > X.day[~is_held].max()
    assert model.cv_score_ > 1.5 * regressor().fit(X, labels).cv_score_


@pytest.mark.parametrize(
    ("arguments", "fit_arguments", "message"),
    [
        ({"effort": "most"}, {}, "effort.*fast"),
        ({"objective": "rank:ndcg"}, {}, "classifies and regresses"),
        ({"objective": lambda y, m: (m - y, 1)}, {}, "@gb.loss"),
        ({"exposure": "size"}, {}, "'size' is -.* must be above 0"),
        ({"offset": "town"}, {}, "must hold numbers"),
        ({"offset": "luck"}, {}, "'luck' is missing in row"),
        ({"offset": "sise"}, {}, "sise"),
        ({"offset": "size", "exposure": "size"}, {}, "exclude each other"),
        ({}, {"groups": [1, 2]}, "a value for each of 900 rows"),
        ({}, {"groups": np.ones(900)}, "at least 2 groups"),
        ({}, {"groups": pd.Series(zip(X.town, X.day, strict=True))}, "groups must hold numbers"),
        ({"offset": "size", "missing": X["size"][3]}, {}, "'size' is missing in row 3"),
        ({}, {"time": "luck"}, "time is missing in row"),
        ({}, {"time": "town"}, "neither a number nor an ISO date"),
        ({}, {"time": np.ones(900)}, "same in every row"),
    ],
)
def test_mistakes_are_named(arguments, fit_arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor(**arguments).fit(X, Y, **fit_arguments)


def test_an_exposure_needs_a_log_link():
    with pytest.raises(ValueError, match="count:poisson"):
        regressor(exposure="years").fit(X.assign(years=2.0), Y)


@pytest.mark.parametrize("stage", ["race", "refit"])
def test_ctrl_c_keeps_the_best_so_far(stage, monkeypatch):
    add_rounds, interrupts = bag.Bag.add_rounds, [KeyboardInterrupt()]

    def add_until_interrupted(self, n_rounds):
        if interrupts and self.n_rounds >= 15 and (len(self.margins) == 1) == (stage == "refit"):
            raise interrupts.pop()
        add_rounds(self, n_rounds)

    monkeypatch.setattr(bag.Bag, "add_rounds", add_until_interrupted)
    model = regressor()
    with pytest.raises(KeyboardInterrupt) as raised:
        model.fit(X, Y)
    assert raised.value.booster is model.get_booster()
    assert "interrupted" in model.summary_ and model.score(X, Y) > 0.85
    low, high = model.predict_interval(X).T
    assert 0.85 < np.mean((low <= Y) & (high >= Y)) < 1


@pytest.mark.parametrize(("is_terminal", "verbose"), [(True, True), (True, False), (False, True)])
def test_the_progress_bar(monkeypatch, is_terminal, verbose):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(account, "PROGRESS_DELAY", 0)
    regressor(verbose=verbose).fit(X, Y)
    assert ("0%|" in screen.getvalue()) == (is_terminal and verbose)
