"""The estimators' scores of several levels, and the Booster's methods under their rules."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

pd = pytest.importorskip("pandas")
metrics = pytest.importorskip("sklearn.metrics")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
Y = 2 * X[:, 0] + X[:, 1] + RANDOM.normal(size=300)
WORDS = np.array(["low", "mid", "top"], object)[np.digitize(Y, [-1, 1])]
WEIGHTS = RANDOM.integers(1, 4, 300)
FRAME = pd.DataFrame({"size": X[:, 1], "side": np.where(X[:, 0] > 0, "up", "down")})
FRAME.loc[Y > 2, ["size", "side"]] = None
ODD = FRAME[:20].assign(size=-99.0, side="unseen")
SMALL = {"n_estimators": 5, "max_depth": 3, "device": "cpu"}
LEVELS = [0.9, 0.2, 0.5]
POWERS = {"quantile": 1, "expectile": 2}


def level_loss(kind, level, guess, weights):
    return np.sum(weights * np.where(guess < Y, level, 1 - level) * abs(Y - guess) ** POWERS[kind])


@pytest.mark.parametrize("kind", POWERS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_score_of_several_levels_compares_each_with_its_best_constant(kind, weights):
    model = gb.XGBRegressor(**SMALL, objective=f"reg:{kind}error", **{f"{kind}_alpha": LEVELS})
    counts, shares = 1 if weights is None else weights, []
    for level, column in zip(LEVELS, model.fit(X, Y).predict(X).T, strict=True):
        least = min(level_loss(kind, level, guess, counts) for guess in np.linspace(-5, 5, 1001))
        shares.append(1 - level_loss(kind, level, column, counts) / least)
    assert model.score(X, Y, weights) == pytest.approx(np.mean(shares), abs=1e-3)
    assert model.score(X, pd.DataFrame(Y), weights) == model.score(X, list(Y), weights) > 0.3
    assert model.set_params(n_estimators=0).fit(X, Y).score(X, Y) == pytest.approx(0, abs=1e-3)
    assert model.score(X, np.ones(300)) == 0
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.score(X, Y[:5])


def test_a_search_and_an_automatic_model_score_several_quantiles():
    from sklearn.model_selection import GridSearchCV

    task = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "device": "cpu"}
    search = GridSearchCV(gb.XGBRegressor(max_depth=2, **task), {"n_estimators": [1, 15]}, cv=2)
    assert search.fit(X, Y).best_params_ == {"n_estimators": 15}
    assert 0.4 < gb.AutoRegressor("fast", **task, verbose=False).fit(X, Y).score(X, Y) < 1


def test_one_quantile_is_scored_by_r2():
    model = gb.XGBRegressor(**SMALL, objective="reg:quantileerror", quantile_alpha=0.8).fit(X, Y)
    assert model.score(X, Y) == metrics.r2_score(Y, model.predict(X))


def strict_reader():
    """An estimator that reads the odd rows otherwise than its Booster does."""
    model = gb.XGBRegressor(**SMALL).fit(FRAME, Y)
    model.set_params(missing=-99, unseen_categories="missing")
    assert not np.allclose(model.predict(ODD), model.get_booster().predict(ODD))
    return model


def test_records_follow_the_estimators_rules():
    model = strict_reader()
    assert_array_equal(model.predict(ODD.iloc[0].to_dict()), model.predict(ODD)[:1])
    with pytest.raises(ValueError, match="unseen"):
        model.set_params(unseen_categories="error").predict(ODD.iloc[0].to_dict())


def test_a_file_name_is_not_data():
    with pytest.raises(TypeError, match="Read a file first"):
        gb.XGBRegressor().fit("examples/penguins.csv", Y)


def test_explanations_follow_the_estimators_rules():
    pytest.importorskip("shap")
    model = strict_reader()
    shown = model.explain(ODD)
    assert_allclose(shown.values.sum(axis=1) + shown.base_values, model.predict(ODD), atol=1e-6)
    assert_allclose(model.explain(FRAME[:3], ODD).base_values, model.predict(ODD).mean())


@pytest.mark.parametrize("objective", [None, "multi:softmax", "binary:logitraw"])
def test_a_classifier_explains_its_probabilities(objective):
    pytest.importorskip("shap")
    is_binary = objective == "binary:logitraw"
    model = gb.XGBClassifier(**SMALL, objective=objective).fit(FRAME, Y > 0 if is_binary else WORDS)
    shown = model.explain(FRAME[:5], FRAME[5:25], scale="probability")
    wanted = model.predict_proba(FRAME[:5])
    total = shown.values.sum(axis=1) + shown.base_values
    assert_allclose(total, wanted[:, 1] if is_binary else wanted, atol=1e-6)
    assert is_binary or list(shown.output_names) == ["low", "mid", "top"]


def test_to_xgboost():
    xgboost = pytest.importorskip("xgboost")
    model = gb.XGBClassifier(**SMALL).fit(X, WORDS)
    theirs = model.to_xgboost(category_names=False)
    assert_allclose(theirs.predict(xgboost.DMatrix(X)), model.predict_proba(X), atol=1e-5)
    with pytest.warns(UserWarning, match="no place for missing=-99"):
        model.set_params(missing=-99).to_xgboost()


def run_onnx(model, path, rows):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.save_model(path, format="onnx")
    inputs = {"size": rows["size"].to_numpy(), "side": rows["side"].to_numpy(object)}
    session = onnxruntime.InferenceSession(path)
    shapes = {each.name: (-1, *each.shape[1:]) for each in session.get_inputs()}
    return session.run(None, {name: inputs[name].reshape(shape) for name, shape in shapes.items()})


def test_onnx_follows_the_estimators_rules(tmp_path):
    model = strict_reader()
    [found] = run_onnx(model, tmp_path / "model.onnx", ODD)
    assert_allclose(found.ravel(), model.predict(ODD), atol=1e-5)
    model = gb.XGBClassifier(**SMALL, objective="reg:logistic").fit(FRAME, (Y > 0).astype(int))
    labels, probabilities = run_onnx(model, tmp_path / "model.onnx", FRAME.dropna())
    assert_array_equal(labels, model.predict(FRAME.dropna()))
    assert_allclose(probabilities, model.predict_proba(FRAME.dropna()), atol=1e-5)


def test_a_refit_is_a_new_estimator_with_the_same_splits(tmp_path):
    model = gb.XGBRegressor(**SMALL, learning_rate=0.6, reg_lambda=5)
    before = model.fit(X, Y, eval_set=[(X, Y)], verbose=False).predict(X)
    refitted = model.refit(X, Y + 10, WEIGHTS, decay_rate=0.1)
    wanted = model.get_booster().refit(X, Y + 10, weight=WEIGHTS, decay_rate=0.1)
    assert refitted.get_booster().save_raw() == wanted.save_raw()
    assert refitted.predict(X).mean() > before.mean() + 8
    assert_array_equal(refitted.apply(X), model.apply(X))
    assert_array_equal(model.predict(X), before)
    assert refitted.get_params() == model.get_params()
    assert refitted.evals_result() == {} != model.evals_result()
    model.save_model(tmp_path / "model.json")
    loaded = gb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    again = loaded.refit(X, Y + 10, WEIGHTS, decay_rate=0.1)
    assert again.get_booster().save_raw() == wanted.save_raw()


def test_a_classifier_refits_with_its_classes_and_their_weights():
    model = gb.XGBClassifier(**SMALL, class_weight={"top": 3}).fit(X, WORDS)
    assert_allclose(model.refit(X, WORDS).predict_proba(X), model.predict_proba(X), atol=1e-3)
    kept = WORDS != "low"
    refitted = model.refit(X[kept], WORDS[kept])
    assert refitted.classes_.tolist() == ["low", "mid", "top"]
    assert set(refitted.predict(X[kept])) == {"mid", "top"}
    with pytest.raises(ValueError, match="label 'huge' in row 0"):
        model.refit(X[:1], ["huge"])


def squared(truth, margins):
    return 2 * (margins - truth), np.ones_like(truth)


@gb.loss
def lopsided(y, margin):
    return gb.math.exp(margin - y) - margin


@pytest.mark.parametrize(
    ("kind", "arguments", "y", "rows"),
    [
        ("XGBRegressor", {"objective": squared}, Y, {}),
        ("XGBRegressor", {"objective": lopsided, "max_delta_step": 1}, Y / 3, {}),
        ("XGBRFRegressor", {"subsample": 1}, Y, {}),
        ("XGBRanker", {}, Y > 0, {"qid": np.arange(300) // 10}),
    ],
    ids=["function", "loss", "forest", "ranker"],
)
def test_a_refit_on_the_training_rows_changes_nothing(kind, arguments, y, rows, tmp_path):
    model = getattr(gb, kind)(**SMALL, **arguments).fit(X, y, **rows)
    model.save_model(tmp_path / "model.json")
    loaded = getattr(gb, kind)(objective=arguments.get("objective"))
    loaded.load_model(tmp_path / "model.json")
    for each in (model, loaded):
        assert_allclose(each.refit(X, y, **rows).predict(X), model.predict(X), atol=1e-3)


def test_an_automatic_models_refit_drops_its_scores_and_intervals(tmp_path):
    model = gb.AutoRegressor("fast", device="cpu", verbose=False).fit(X, Y)
    refitted = model.refit(X, Y + 10)
    assert refitted.score(X, Y + 10) > 0.8
    assert not hasattr(refitted, "cv_score_") and not hasattr(refitted, "oof_predictions_")
    with pytest.raises(ValueError, match="a refit drops them"):
        refitted.predict_interval(X)
    assert model.cv_score_ > 0 and model.predict_interval(X).shape == (300, 2)
    refitted.save_model(tmp_path / "model.json")
    assert "intervals" not in json.loads((tmp_path / "model.json").read_text())["attributes"]


def test_a_ranker_explains_a_table_that_still_has_its_queries():
    pytest.importorskip("shap")
    table = FRAME.assign(qid=np.arange(300) // 10)
    shown = gb.XGBRanker(**SMALL).fit(table, Y > 0).explain(table[:4])
    assert shown.feature_names == ["size", "side"]
