"""Real Optuna studies, in which the poor trials are pruned."""

import pytest
from sklearn.base import clone

import gpuboost as gb
from gpuboost.callback import OptunaPruningCallback
from tests.problems import classification, fit

optuna = pytest.importorskip("optuna")

TRAIN, VALID = classification(2, 300), classification(2, 200, seed=1)
PARAMS = {"objective": "binary:logistic", "max_depth": 3, "device": "cpu"}
N_ROUNDS = 8


def under_train(pruning, trial, eta):
    log, evals = {}, [(gb.DMatrix(*VALID), "held-out")]
    callbacks = [pruning(trial, "held-out-logloss")]
    fit(PARAMS | {"eta": eta}, TRAIN, N_ROUNDS, evals=evals, evals_result=log, callbacks=callbacks)
    return log["held-out"]["logloss"]


def under_cv(pruning, trial, eta):
    callbacks = [pruning(trial, "test-logloss")]
    table = gb.cv(PARAMS | {"eta": eta}, gb.DMatrix(*TRAIN), N_ROUNDS, callbacks=callbacks)
    return table["test-logloss-mean"].tolist()


def under_fit(pruning, trial, eta):
    callbacks = [pruning(trial, "validation_0-logloss")]
    model = gb.GPUBoostClassifier(
        n_estimators=N_ROUNDS, learning_rate=eta, max_depth=3, device="cpu", callbacks=callbacks
    )
    model.fit(*TRAIN, eval_set=[VALID], verbose=False)
    return model.evals_result()["validation_0"]["logloss"]


def check_study(run, pruning):
    """The third trial learns slowly, and is pruned as soon as the pruner may."""
    scores = {}

    def objective(trial):
        scores[trial.number] = run(pruning, trial, trial.suggest_float("eta", 0.01, 1))
        return scores[trial.number][-1]

    pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=2)
    study = optuna.create_study(pruner=pruner)
    for eta in (0.1, 0.2, 0.01, 0.3):
        study.enqueue_trial({"eta": eta})
    study.optimize(objective, n_trials=4)
    assert [t.state.name for t in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED", "COMPLETE"]
    assert list(study.trials[2].intermediate_values) == [0, 1, 2]
    for number in (0, 1, 3):
        assert study.trials[number].intermediate_values == dict(enumerate(scores[number]))
        assert len(scores[number]) == N_ROUNDS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("run", [under_train, under_cv, under_fit])
def test_a_study_prunes(run):
    check_study(run, OptunaPruningCallback)


@pytest.mark.parametrize("run", [under_train, under_cv, under_fit])
def test_optunas_own_callback_works_too(run):
    pytest.importorskip("xgboost")
    check_study(run, pytest.importorskip("optuna_integration").XGBoostPruningCallback)


def test_a_clone_of_the_estimator_reports_to_the_same_study():
    study = optuna.create_study()
    pruning = OptunaPruningCallback(study.ask(), "validation_0-logloss")
    model = gb.GPUBoostClassifier(n_estimators=3, validation_fraction=0.2, callbacks=[pruning])
    log = clone(model.set_params(device="cpu")).fit(*TRAIN).evals_result()
    assert study.trials[0].intermediate_values == dict(enumerate(log["validation_0"]["logloss"]))


def test_a_subclass_of_optunas_callback_is_pointed_to_ours():
    pytest.importorskip("xgboost")

    class Own(pytest.importorskip("optuna_integration").XGBoostPruningCallback):
        pass

    with pytest.raises(TypeError, match=r"gpuboost\.callback\.OptunaPruningCallback"):
        under_train(Own, optuna.create_study().ask(), 0.3)


@pytest.mark.parametrize(
    ("direction", "metric", "message"),
    [("maximize", "logloss", "a lower 'logloss'"), ("minimize", "f1", "a higher 'f1'")],
)
def test_a_study_that_runs_against_the_metric_gets_a_warning(direction, metric, message):
    pruning = OptunaPruningCallback(optuna.create_study(direction=direction).ask(), f"a-{metric}")
    options = {"evals": [(gb.DMatrix(*VALID), "a")], "callbacks": [pruning]}
    with pytest.warns(UserWarning, match=f"direction='{direction}'.*{message}"):
        fit(PARAMS | {"eval_metric": metric}, TRAIN, **options)


def test_mistakes_say_what_to_do():
    study = optuna.create_study()
    callbacks = [OptunaPruningCallback(study.ask(), "validation-auc")]
    with pytest.raises(ValueError, match=r"'validation-auc'.*\['valid-logloss'\]"):
        fit(PARAMS, TRAIN, evals=[(gb.DMatrix(*VALID), "valid")], callbacks=callbacks)
    with pytest.raises(ValueError, match="evals="):
        fit(PARAMS, TRAIN, callbacks=callbacks)
    with pytest.raises(TypeError, match="must be the Optuna trial"):
        OptunaPruningCallback(study, "valid-auc")
    with pytest.raises(TypeError, match="observation_key must be a string"):
        OptunaPruningCallback(study.ask(), ["valid-auc"])


def test_a_fixed_trial_replays_the_best_parameters():
    assert len(under_train(OptunaPruningCallback, optuna.trial.FixedTrial({}), 0.3)) == N_ROUNDS
