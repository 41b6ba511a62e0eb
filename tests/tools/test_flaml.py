"""FLAML tunes gpuboost's estimators as it does XGBoost's, with its own callback for the budget."""

import time

import numpy as np
import pytest

import gpuboost as gb
from tests.problems import classification, fit, regression

pytest.importorskip("xgboost")
flaml = pytest.importorskip("flaml")

from flaml.automl.model import XGBoostResourceLimit, XGBoostSklearnEstimator  # noqa: E402


class GPUBoostLearner(XGBoostSklearnEstimator):
    def __init__(self, task="binary", **config):
        super().__init__(task, **config)
        is_classifier = self._task.is_classification()
        self.estimator_class = gb.GPUBoostClassifier if is_classifier else gb.GPUBoostRegressor


@pytest.mark.parametrize(
    ("task", "problem", "least"),
    [("classification", classification, 0.8), ("regression", regression, 0.5)],
)
def test_a_search(task, problem, least, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    automl = flaml.AutoML(verbose=0, mlflow_logging=False)
    automl.add_learner("gpuboost", GPUBoostLearner)
    search = {"estimator_list": ["gpuboost"], "max_iter": 12, "eval_method": "holdout", "seed": 0}
    automl.fit(*problem(), task=task, n_jobs=1, **search)
    assert type(automl.model.estimator).__module__.startswith("gpuboost.")
    assert len(automl.config_history) > 1  # It found something better than where it began.
    assert automl.model.estimator.score(*problem(seed=1)) > least


@pytest.mark.parametrize(("deadline", "n_rounds"), [(0, 1), (np.inf, 5)])
def test_its_callback_ends_a_fit_whose_budget_is_spent(deadline, n_rounds):
    limit = XGBoostResourceLimit(time.time(), deadline, 0)
    assert fit({}, regression(), 5, callbacks=[limit]).num_boosted_rounds() == n_rounds
