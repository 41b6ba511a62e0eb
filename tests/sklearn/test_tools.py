"""The estimators inside scikit-learn's checks, its meta-estimators and Optuna."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

from sklearn.base import clone  # noqa: E402
from sklearn.calibration import CalibratedClassifierCV  # noqa: E402
from sklearn.ensemble import StackingClassifier  # noqa: E402
from sklearn.metrics import log_loss  # noqa: E402
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils.estimator_checks import check_estimator  # noqa: E402

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4))
SIGNAL = 3 * X[:, 0] * X[:, 1] + RANDOM.normal(size=600)
WORDS = np.where(SIGNAL > 0, "yes", "no")
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(a=np.where(X[:, 0] > 0, "up", "down"))

ROUNDED = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "Gradients are rounded after weighting, so a weight of 2 is a repeated row to 1e-5, not 1e-7.",
)
FOLDED = dict.fromkeys(ROUNDED, "A row's copies fall in several folds, and a weighted row in one.")
SAMPLED = dict.fromkeys(ROUNDED, "A row's copies are drawn one by one, and a weighted row as one.")
EXPECTED_FAILURES = {
    "AutoClassifier": FOLDED,
    "AutoRegressor": FOLDED,
    "GPUBoostClassifier": ROUNDED,
    "GPUBoostRegressor": ROUNDED,
    "XGBModel": ROUNDED,
    "XGBRFClassifier": SAMPLED,
    "XGBRFRegressor": SAMPLED,
    "AdaBoostClassifier": {},
    "GPUBoostRanker": dict.fromkeys(
        [
            "check_sample_weight_equivalence_on_dense_data",
            "check_sample_weight_equivalence_on_sparse_data",
            "check_sample_weights_list",
            "check_sample_weights_not_an_array",
            "check_sample_weights_not_overwritten",
            "check_sample_weights_pandas_series",
            "check_sample_weights_shape",
        ],
        "A ranker's weights belong to queries, and the check gives row weights and no queries.",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", EXPECTED_FAILURES)
def test_check_estimator(kind):
    short = {"effort": "fast"} if kind.startswith("Auto") else {"n_estimators": 5}
    estimator = getattr(gb, kind)(device="cpu", **short)
    results = check_estimator(
        estimator, expected_failed_checks=EXPECTED_FAILURES[kind], on_fail=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == set(
        EXPECTED_FAILURES[kind]
    )


def test_a_weight_acts_as_repeated_rows():
    weights = np.arange(600) % 4
    model = gb.GPUBoostRegressor(n_estimators=3, max_depth=3, device="cpu")
    weighted = model.fit(X, SIGNAL, sample_weight=weights).predict(X)
    repeated = model.fit(X.repeat(weights, axis=0), SIGNAL.repeat(weights)).predict(X)
    assert_allclose(weighted, repeated, atol=1e-3)
    assert np.abs(model.fit(X, SIGNAL).predict(X) - weighted).max() > 0.1


def test_extra_parameters_survive_cloning():
    model = gb.AdaBoostClassifier(max_bin=16, cat_smooth=3).set_params(top_k=2, max_depth=2)
    assert clone(model).get_params() == model.get_params()
    assert repr(model) == "AdaBoostClassifier(cat_smooth=3, max_bin=16, max_depth=2, top_k=2)"


def test_early_stopping_in_a_pipeline_in_a_parallel_grid_search():
    model = gb.GPUBoostClassifier(
        n_estimators=200, early_stopping_rounds=5, validation_fraction=0.2, device="cpu", n_jobs=1
    )
    pipeline, grid = (
        make_pipeline(StandardScaler(), model),
        {"gpuboostclassifier__max_depth": [1, 4]},
    )
    serial, parallel = (
        GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(X, WORDS)
        for n_jobs in (1, 2)
    )
    assert parallel.best_params_ == {"gpuboostclassifier__max_depth": 4}
    assert parallel.best_estimator_[-1].get_booster().num_boosted_rounds() < 200
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


def test_stacking_on_a_frame_with_strings():
    members = [
        ("boost", gb.GPUBoostClassifier(n_estimators=10, max_depth=3, device="cpu")),
        ("ada", gb.AdaBoostClassifier(n_estimators=10, max_depth=3, device="cpu")),
    ]
    stack = StackingClassifier(members, cv=2).fit(FRAME[:400], WORDS[:400])
    assert stack.score(FRAME[400:], WORDS[400:]) > 0.7


def test_calibration_repairs_an_overconfident_model():
    model = gb.GPUBoostClassifier(n_estimators=40, learning_rate=1, reg_lambda=0, device="cpu")
    raw, calibrated = (
        log_loss(WORDS[400:], fitted.fit(X[:400], WORDS[:400]).predict_proba(X[400:]))
        for fitted in (model, CalibratedClassifierCV(model, cv=3))
    )
    assert calibrated < min(raw, np.log(2))


def test_a_ranker_is_cross_validated_by_query():
    frame = FRAME.assign(qid=np.arange(600) // 20)
    ranker = gb.GPUBoostRanker(n_estimators=10, eval_metric="ndcg@5", device="cpu")
    scores = cross_val_score(ranker, frame, SIGNAL > 0, groups=frame["qid"], cv=GroupKFold(2))
    assert scores.min() > 0.75


def test_an_optuna_study_with_pruning():
    optuna = pytest.importorskip("optuna")

    class Pruning(gb.callback.TrainingCallback):
        def __init__(self, trial):
            self.trial = trial

        def after_iteration(self, model, epoch, evals_log):
            self.trial.report(evals_log["validation_0"]["rmse"][-1], epoch)
            if self.trial.should_prune():
                raise optuna.TrialPruned
            return False

    def objective(trial):
        model = gb.GPUBoostRegressor(
            n_estimators=30,
            max_depth=trial.suggest_int("max_depth", 1, 6),
            early_stopping_rounds=10,
            validation_fraction=0.25,
            callbacks=[Pruning(trial)],
            device="cpu",
        )
        return model.fit(X, SIGNAL).best_score

    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=10)
    study = optuna.create_study(pruner=pruner)
    for depth in (5, 1, 4):
        study.enqueue_trial({"max_depth": depth})
    study.optimize(objective, n_trials=3)
    assert study.trials[1].state == optuna.trial.TrialState.PRUNED
    assert study.best_value < 0.75 * SIGNAL.std()
