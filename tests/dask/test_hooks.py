"""Callbacks, the metrics of classes and the global configuration, on two workers."""

import pytest

pytest.importorskip("distributed")

from distributed import Client, LocalCluster

import gpuboost as gb
from gpuboost import dask as gbd
from tests.dask.test_dask import CLUSTER, PARAMS, WEIGHTS, X, Y, assert_same_fit, matrices, spread


@pytest.fixture(scope="module")
def client():
    """The workers are threads of this process, which start at once."""
    options = CLUSTER | {"n_workers": 2, "processes": False, "protocol": "tcp://"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def data(client):
    return matrices(client, 2, data=X, label=Y, weight=WEIGHTS)


@pytest.mark.parametrize(
    "params",
    [
        {"eval_metric": ["f1", "precision@0.3", "recall_macro"]},
        {"eval_metric": ["f1_weighted", "recall"], "objective": "multi:softprob", "num_class": 3},
    ],
)
def test_scores_of_classes_are_those_of_one_process(client, data, params):
    assert_same_fit(client, PARAMS | params, data, early_stopping_rounds=2)


def test_xgboosts_callbacks_print_and_save_once(client, data, tmp_path):
    theirs = pytest.importorskip("xgboost").callback
    log = tmp_path / "log"

    def write(line):
        with log.open("a") as file:
            file.write(line)

    class Noted(theirs.TrainingCheckPoint):
        def after_training(self, model):
            write("saved\n")
            return model

    def callbacks():
        return [
            theirs.LearningRateScheduler([0.9] * 50),
            theirs.EarlyStopping(rounds=2, min_delta=0.02, save_best=True),
        ]

    outputs = [theirs.EvaluationMonitor(logger=write), Noted(tmp_path, as_pickle=True, interval=2)]
    alone = gb.train(
        PARAMS, data[0], 50, [(data[0], "a")], verbose_eval=False, callbacks=callbacks()
    )
    options = {"evals": [(data[1], "a")], "verbose_eval": False, "callbacks": callbacks() + outputs}
    booster = gbd.train(client, PARAMS, data[1], 50, **options)["booster"]
    assert booster.save_raw() == alone.save_raw()
    starts = [line.split("\t")[0] for line in log.read_text().splitlines()]
    assert starts == [*(f"[{round}]" for round in range(alone.num_boosted_rounds() + 2)), "saved"]
    assert (tmp_path / "model_2.pkl").exists()


@pytest.mark.parametrize("door", ["train", "fit"])
def test_an_optuna_study_in_the_clients_memory_prunes(client, data, door):
    pytest.importorskip("optuna")
    from tests.tools.test_optuna import N_ROUNDS, check_study

    def under_train(pruning, trial, eta):
        options = {"evals": [(data[1], "own")], "callbacks": [pruning(trial, "own-logloss")]}
        params = PARAMS | {"eta": eta}
        result = gbd.train(client, params, data[1], N_ROUNDS, verbose_eval=False, **options)
        assert result["booster"].attributes() == {}
        return result["history"]["own"]["logloss"]

    def under_fit(pruning, trial, eta):
        rows = spread(client, X, 2), spread(client, Y, 2)
        callbacks = [pruning(trial, "validation_0-logloss")]
        model = gbd.DaskGPUBoostClassifier(
            n_estimators=N_ROUNDS, learning_rate=eta, max_depth=3, device="cpu", callbacks=callbacks
        )
        model.fit(*rows, eval_set=[rows], verbose=False)
        return model.evals_result()["validation_0"]["logloss"]

    check_study(under_train if door == "train" else under_fit, gb.callback.OptunaPruningCallback)


def test_the_clients_configuration_reaches_the_workers(client, data):
    class Note:
        def after_training(self, model):
            model.set_attr(seen=gb.get_config()["verbosity"])
            return model

    with gb.config_context(verbosity=0):
        booster = gbd.train(client, PARAMS, data[1], 1, callbacks=[Note()])["booster"]
    assert booster.attr("seen") == "0"
