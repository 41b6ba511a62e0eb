"""FLAML searches with the estimators in place of XGBoost's, and its callback keeps the time."""

import pickle

import numpy as np
import pytest

import gpuboost as gb

pytest.importorskip("xgboost")
pd = pytest.importorskip("pandas")
flaml = pytest.importorskip("flaml")
learners = pytest.importorskip("flaml.automl.model")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"size": RANDOM.normal(size=400), "town": RANDOM.choice(list("abc"), 400)})
Y = 2 * X["size"] * np.where(X["town"] == "b", -1, 1) + 0.2 * RANDOM.normal(size=400)


class Learner(learners.XGBoostSklearnEstimator):
    def __init__(self, task="binary", **config):
        super().__init__(task, **config)
        is_classifier = self._task.is_classification()
        self.estimator_class = gb.GPUBoostClassifier if is_classifier else gb.GPUBoostRegressor


@pytest.fixture
def rounds_seen(monkeypatch):
    """The round of each call to FLAML's own callback."""
    seen, usual = [], learners.XGBoostResourceLimit.after_iteration

    def watched(self, model, epoch, evals_log):
        seen.append(epoch)
        return usual(self, model, epoch, evals_log)

    monkeypatch.setattr(learners.XGBoostResourceLimit, "after_iteration", watched)
    return seen


@pytest.mark.parametrize(
    ("task", "y"), [("classification", np.where(Y > 0, "yes", "no")), ("regression", Y)]
)
def test_a_search_under_a_time_budget(task, y, rounds_seen):
    automl = flaml.AutoML(verbose=0, n_jobs=1, seed=0, eval_method="holdout", mlflow_logging=False)
    automl.add_learner("gpuboost", Learner)
    start = {"gpuboost": {"n_estimators": 20, "max_leaves": 8, "learning_rate": 0.3}}
    limits = {"time_budget": 600, "max_iter": 5}  # The trials run out first, on any machine.
    automl.fit(X, y, task=task, estimator_list=["gpuboost"], starting_points=start, **limits)
    assert isinstance(automl.model.estimator, gb.XGBModel)
    assert rounds_seen.count(0) >= 5 and 19 in rounds_seen
    assert automl.score(X, y) > 0.8
    assert automl.feature_importances_.shape == (2,)
    assert list(pickle.loads(pickle.dumps(automl)).predict(X)) == list(automl.predict(X))


def test_flamls_callback_ends_a_fit_whose_time_is_up(rounds_seen):
    learner = Learner("regression", n_estimators=1000, max_leaves=4, n_jobs=1)
    learner.fit(X.assign(town=X["town"].astype("category")), Y, budget=1e-9)
    assert rounds_seen == [0]
    assert learner.estimator.get_booster().num_boosted_rounds() == 1
