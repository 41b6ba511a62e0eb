"""Newton, first-order and dropout boosting, and what all boosters share."""

import dataclasses

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

import gpuboost as gb
from gpuboost.training import train_together
from tests.objective_cases import on_workers
from tests.problems import assert_same_on_cuda, classification, fit, log_loss, regression, rmse

SAMPLED = {"subsample": 0.7, "colsample_bynode": 0.7, "seed": 3}
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}
THREE_CLASSES = {"objective": "multi:softprob", "num_class": 3}
BOOSTERS = {
    "gbtree": SAMPLED | {"objective": "binary:logistic"},
    "forest": SAMPLED | THREE_CLASSES | {"num_parallel_tree": 2},
    "refitted": SAMPLED | QUANTILES,
    "approx": SAMPLED | {"objective": "binary:logistic", "tree_method": "approx", "max_bin": 16},
    "dart": SAMPLED | {"booster": "dart", "rate_drop": 0.3},
    "weighted dart": THREE_CLASSES
    | {"booster": "dart", "one_drop": True, "sample_type": "weighted", "normalize_type": "forest"},
    "gbdt": SAMPLED | THREE_CLASSES | {"booster": "gbdt"},
    "adaboost": SAMPLED | {"booster": "adaboost"},
    "samme": SAMPLED | {"booster": "adaboost", "num_class": 3},
    "gblinear": {"booster": "gblinear", "feature_selector": "shuffle", "alpha": 0.01},
}
every_booster = pytest.mark.parametrize("params", BOOSTERS.values(), ids=BOOSTERS)


def data_for(params, n_rows=300, seed=0):
    if params.get("objective", "reg:").startswith("reg:") and params.get("booster") != "adaboost":
        return gb.DMatrix(*regression(n_rows, seed))
    return gb.DMatrix(*classification(params.get("num_class", 2), n_rows, seed))


@every_booster
def test_resuming_gives_the_bytes_of_an_unbroken_run(params, tmp_path):
    dtrain, evals = data_for(params), [(data_for(params, seed=1), "valid")]
    whole_log, later_log = {}, {}
    whole = fit(params, dtrain, 20, evals=evals, evals_result=whole_log)
    fit(params, dtrain, 10).save_model(tmp_path / "half.json")
    resumed = fit(
        params, dtrain, 10, evals=evals, evals_result=later_log, xgb_model=tmp_path / "half.json"
    )
    assert resumed.num_boosted_rounds() == 20
    assert resumed.save_raw() == whole.save_raw()
    assert later_log["valid"] == {name: log[10:] for name, log in whole_log["valid"].items()}


@every_booster
def test_same_bytes_on_cuda(cuda, params):
    evals = [(data_for(params, 60, seed=1), "valid")]
    assert_same_on_cuda(params | {"max_depth": 2}, data_for(params, 150), evals=evals)


@every_booster
def test_same_bytes_on_workers(params):
    dtrain = data_for(params)

    def work(backend, rows):
        part = dtrain.slice(rows)
        numbered = dataclasses.replace(part.targets(backend), row_numbers=np.array(rows))
        part.targets = lambda backend: numbered
        evals = {"evals": [(part, "all")], "early_stopping_rounds": 9, "verbose_eval": False}
        return train_together(backend, params | {"max_depth": 3}, part, 4, **evals).save_raw()

    [alone] = on_workers(work, [range(300)])
    assert on_workers(work, [range(0, 300, 2), range(1, 300, 2)]) == [alone, alone]


@every_booster
def test_early_stopping_returns_a_model_that_scores_its_best_score(params):
    valid, log = data_for(params, seed=1), {}
    arguments = {"evals": [(valid, "valid")], "evals_result": log, "early_stopping_rounds": 2}
    booster = fit(params | {"eta": 1.0}, data_for(params, 80), 200, **arguments)
    [scores] = log["valid"].values()
    assert len(scores) == booster.best_iteration + 3
    assert booster.best_score == min(scores)
    assert float(booster.eval(valid).split(":")[-1]) == pytest.approx(min(scores), rel=1e-11)


@every_booster
def test_cross_validates(params):
    params = params | {"device": "cpu", "max_depth": 2}
    if params.get("booster") == "adaboost":
        params |= {"max_depth": 1, "eval_metric": "merror" if "num_class" in params else "error"}
    table = gb.cv(params, data_for(params), 12)
    assert table.iloc[-1, 2] < table.iloc[0, 2]


def test_parallel_trees_are_averaged():
    features, labels = data = regression()
    one, four = (fit({"num_parallel_tree": n}, data, 2) for n in (1, 4))
    assert (len(four.get_dump()), four.num_boosted_rounds()) == (8, 2)
    np.testing.assert_allclose(four.predict(features), one.predict(features), atol=1e-4)

    features, labels = regression(seed=1)
    grown = {"eta": 1, "max_depth": 8, "subsample": 0.6, "colsample_bynode": 0.8}
    tree, forest = (fit(grown | {"num_parallel_tree": n}, data, 1) for n in (1, 30))
    xgboost = pytest.importorskip("xgboost")
    peer = xgboost.train(grown | {"num_parallel_tree": 30}, xgboost.DMatrix(*data), 1)
    error = rmse(forest.predict(features), labels)
    assert error == pytest.approx(rmse(peer.inplace_predict(features), labels), rel=0.05)
    assert error < rmse(tree.predict(features), labels)


@pytest.mark.parametrize("booster", ["gbtree", "gbdt"])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_leaves_hold_the_quantile_of_their_rows(booster, level):
    features, labels = regression()
    loss = {"objective": "reg:quantileerror", "quantile_alpha": level}
    loss = {"objective": "reg:absoluteerror"} if level == 0.5 else loss
    predictions = fit(loss | {"booster": booster, "eta": 1}, (features, labels), 1).predict(
        features
    )
    assert len(np.unique(predictions)) > 2
    for value in np.unique(predictions):
        members = labels[predictions == value]
        assert np.mean(members < value - 1e-9) <= level <= np.mean(members <= value + 1e-9)


def pinball(predictions, labels, level):
    return np.maximum(level * (labels - predictions), (level - 1) * (labels - predictions)).mean()


@pytest.mark.parametrize(
    ("ours", "theirs", "loss"),
    [
        ({"objective": "reg:squarederror"}, {"loss": "squared_error"}, rmse),
        ({"objective": "reg:absoluteerror"}, {"loss": "absolute_error"}, 0.5),
        ({"objective": "reg:huber", "huber_alpha": 0.9}, {"loss": "huber"}, 0.5),
        (QUANTILES | {"quantile_alpha": 0.7}, {"loss": "quantile", "alpha": 0.7}, 0.7),
        ({"objective": "binary:logistic"}, {"loss": "log_loss"}, log_loss),
        ({"objective": "binary:exponential"}, {"loss": "exponential"}, log_loss),
        (THREE_CLASSES, {"loss": "log_loss"}, log_loss),
    ],
)
def test_first_order_reaches_scikit_learns_loss(ours, theirs, loss):
    classifies = loss is log_loss
    features, labels = (
        classification(ours.get("num_class", 2), 8000) if classifies else regression(8000)
    )
    features = np.round(features, 1)
    train, test = (features[:2000], labels[:2000]), features[2000:]
    peer = GradientBoostingClassifier if classifies else GradientBoostingRegressor
    peer = peer(n_estimators=30, learning_rate=0.1, random_state=0, **theirs).fit(*train)
    booster = fit(ours | {"booster": "gbdt", "eta": 0.1}, train, 30)
    got, wanted = (
        loss(x, labels[2000:]) if callable(loss) else pinball(x, labels[2000:], loss)
        for x in (booster.predict(test), (peer.predict_proba if classifies else peer.predict)(test))
    )
    assert got == pytest.approx(wanted, rel=0.02)


def test_first_order_trees_ignore_the_hessians():
    features, labels = classification()
    booster = fit({"booster": "gbdt", "objective": "binary:logistic"}, (features, labels), 4)
    residuals = labels - booster[:3].predict(features)
    squares = fit({"lambda": 0, "base_score": 0}, (features, residuals), 1)
    grown, expected = booster._model.learner.trees[3].nodes, squares._model.learner.trees[0].nodes
    for field in ("feature", "threshold", "cover"):
        np.testing.assert_array_equal(grown[field], expected[field])


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
def test_dropping_everything_matches_xgboost(normalize_type):
    features, labels = regression()
    features = np.round(features, 1)
    params = {"booster": "dart", "rate_drop": 1, "normalize_type": normalize_type, "max_depth": 2}
    xgboost = pytest.importorskip("xgboost")
    peer = xgboost.train(params | {"verbosity": 0}, xgboost.DMatrix(features, labels), 5)
    got = fit(params, (features, labels)).predict(features)
    np.testing.assert_allclose(got, peer.inplace_predict(features), atol=1e-3)


def test_a_tree_is_fitted_to_the_rounds_that_were_not_dropped():
    data = regression()
    params = {"rate_drop": 0.4, "eta": 0.5}
    before, after = (fit(params, data, n)._model.learner for n in (11, 12))
    kept = np.flatnonzero(np.equal(before.weights, after.weights[:-1]))
    assert 0 < len(kept) < 11
    assert after.weights[-1] == 1 / (11 - len(kept) + 0.5)

    booster = fit(params, data, 11)
    booster._model.learner = before.select(kept)
    plain = fit({"eta": 0.5}, data, 1, xgb_model=booster.save_raw())
    expected = plain._model.learner.trees[-1].nodes["value"]
    np.testing.assert_allclose(after.trees[-1].nodes["value"], expected, atol=1e-9)


def test_skip_drop_spares_whole_rounds():
    def n_spared(skip_drop):
        params, booster, spared = {"rate_drop": 1, "skip_drop": skip_drop}, None, 0
        for _ in range(20):
            booster = fit(params, regression(50), 1, xgb_model=booster)
            spared += booster._model.learner.weights[-1] == 1
        return spared

    assert n_spared(0) == 1
    assert 5 < n_spared(0.5) < 16


def test_approx_is_as_good_as_xgboosts():
    features, labels = classification(2, 24_000)
    train, test = (features[:8000], labels[:8000]), features[8000:]
    params = {"objective": "binary:logistic", "tree_method": "approx", "max_depth": 3, "eta": 0.2}
    xgboost = pytest.importorskip("xgboost")
    peer = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(*train), 30)
    wanted = log_loss(peer.inplace_predict(test), labels[8000:])
    got = log_loss(fit(params, train, 30).predict(test), labels[8000:])
    assert got == pytest.approx(wanted, rel=0.01)


def test_approx_cuts_follow_the_hessians():
    values = np.linspace(0, 1, 1000)

    def thresholds(tree_method):
        """The cuts of a round with even hessians, then of one whose weight is below 0.1."""
        hessians = iter([np.ones(1000), np.where(values < 0.1, 1e3, 1)])

        def objective(margins, data):
            curvature = next(hessians)
            return curvature * (0.5 - values), curvature

        params = {"tree_method": tree_method, "max_bin": 5}
        booster = fit(params, (values[:, None], values), 2, obj=objective)
        nodes = [tree.nodes for tree in booster._model.learner.trees]
        return np.array([np.sort(tree["threshold"][tree["feature"] == 0]) for tree in nodes])

    quartiles = np.array([0.25, 0.5, 0.75])
    np.testing.assert_allclose(thresholds("approx"), [quartiles, quartiles / 10], atol=3e-3)
    np.testing.assert_allclose(thresholds("hist"), [quartiles, quartiles], atol=3e-3)
