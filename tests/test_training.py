import io
import itertools
import pickle
import signal
import sys

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost import monitoring
from gpuboost.backends.queue import Replay
from gpuboost.callback import (
    EarlyStopping,
    EvaluationMonitor,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)
from gpuboost.tree.batch import Batch
from gpuboost.tree.grower import Grower
from tests.problems import assert_same_on_cuda, classification, fit, regression, rmse

TRAIN, VALID = gb.DMatrix(*regression(200)), gb.DMatrix(*regression(200, seed=1))
EVALS = [(TRAIN, "train"), (VALID, "valid")]


class After(TrainingCallback):
    def __init__(self, action):
        self.action = action

    def after_iteration(self, model, epoch, evals_log):
        return self.action(model, epoch)


def squared_error(margins, data):
    return margins - data.get_label(), np.ones(margins.shape)


def test_the_log_holds_each_rounds_scores(capsys):
    log = {}
    params = {"eval_metric": ["mae", "rmse"]}
    booster = fit(params, TRAIN, 6, evals=EVALS, evals_result=log, verbose_eval=2)
    for data, name in EVALS:
        staged = [booster.predict(data, iteration_range=(0, n + 1)) for n in range(6)]
        np.testing.assert_allclose(log[name]["rmse"], [rmse(x, data.get_label()) for x in staged])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["[0]", "[2]", "[4]", "[5]"]
    assert lines[-1].endswith(f"\tvalid-rmse:{log['valid']['rmse'][-1]:.5f}")


def test_tiny_scores_are_printed_with_their_digits():
    lines, monitor = [], EvaluationMonitor(logger=lambda line: lines.append(line))
    monitor.after_iteration(None, 0, {"valid": {"rmse": [1.25e-7]}})
    assert lines == ["[0]\tvalid-rmse:1.2500e-07\n"]


@pytest.mark.parametrize("booster", ["gbtree", "gbdt", "gblinear"])
def test_a_custom_objective_learns_what_the_built_in_one_does(booster):
    params = {"booster": booster, "base_score": 0.5}
    expected = fit(params, TRAIN).predict(VALID)
    got = fit({"booster": booster}, TRAIN, obj=squared_error).predict(VALID)
    np.testing.assert_allclose(got, expected, atol=1e-9)


@pytest.mark.parametrize("arrange", [np.asfortranarray, np.ravel])
def test_a_custom_objective_has_a_column_for_each_class(arrange):
    def softmax(margins, data):
        shares = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
        truth = np.eye(3)[data.get_label().astype(int)]
        return arrange(shares - truth), arrange(2 * shares * (1 - shares))

    data, params = classification(3), {"objective": "multi:softprob", "num_class": 3}
    expected = fit(params | {"base_score": 0.5}, data).predict(data[0])
    np.testing.assert_allclose(fit(params, data, obj=softmax).predict(data[0]), expected, atol=1e-6)


@pytest.mark.parametrize(
    "more",
    [{"num_parallel_tree": 2, "subsample": 0.7}, {"tree_method": "approx"}, {"booster": "dart"}],
)
def test_holding_one_class_of_derivatives_changes_nothing(more, monkeypatch, cuda):
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2} | more
    features, labels = classification(3)
    data = gb.DMatrix(features, labels, weight=np.arange(len(labels)) % 3)
    expected = gb.train(params, data, 2).save_raw()
    monkeypatch.setattr("gpuboost.boosting.newton.MOST_HELD_DERIVATIVES", 0)
    for device in ("cpu", "cuda"):
        assert gb.train(params | {"device": device}, data, 2).save_raw() == expected


def test_a_custom_metric_gets_margins_only_with_a_custom_objective():
    data, params = gb.DMatrix(*classification()), {"objective": "binary:logistic"}
    for obj in (None, squared_error):
        log = {}
        arguments = {"evals": [(data, "all")], "evals_result": log, "obj": obj}
        booster = fit(params, data, custom_metric=lambda x, _: ("least", x.min()), **arguments)
        assert list(log["all"]) == ["logloss", "least"]
        assert log["all"]["least"][-1] == booster.predict(data, output_margin=bool(obj)).min()


def test_custom_functions_of_host_data_run_on_cuda(cuda):
    functions = {"obj": squared_error, "custom_metric": lambda x, _: [("mean", x.mean())]}
    assert_same_on_cuda({}, TRAIN, evals=EVALS, **functions)


def traffic(gpu, train):
    """The waits and the bytes to and from the host that four more rounds add."""
    counts = []
    for n_rounds in (2, 2, 6):
        gpu.reset()
        train(n_rounds)
        counts.append(np.array([gpu.host_syncs, gpu.bytes_to_host + gpu.bytes_to_device]))
    return (counts[2] - counts[1]).tolist()


def test_a_custom_objectives_arrays_stay_on_the_device():
    features, labels = regression(3000)
    with emulated_cuda() as gpu:
        cupy = sys.modules["cupy"]
        truth = cupy.asarray(labels)
        dtrain, boosters = gb.DMatrix(cupy.asarray(features), truth), []

        def train(n_rounds):
            def objective(margins, data):
                return margins - truth, cupy.ones_like(margins)

            boosters.append(fit({"device": "cuda"}, dtrain, n_rounds, obj=objective))

        assert traffic(gpu, train)[1] < labels.nbytes
    assert boosters[-1].save_raw() == fit({}, (features, labels), 6, obj=squared_error).save_raw()


@pytest.mark.parametrize(
    ("arguments", "waits"),
    [
        ({}, 0),
        ({"callbacks": [LearningRateScheduler(lambda round: 0.9**round)]}, 0),
        ({"evals": EVALS, "early_stopping_rounds": 9}, 4),
    ],
)
def test_a_round_waits_for_the_gpu_only_to_read_scores(arguments, waits):
    params = {"device": "cuda", "eval_metric": ["mae", "rmse"]}
    with emulated_cuda() as gpu:
        assert traffic(gpu, lambda n: fit(params, TRAIN, n, **arguments))[0] == waits


def scripted(scores, **arguments):
    """Trains with a metric that takes these values."""
    remaining = iter(scores)
    arguments |= {"evals": EVALS[1:], "custom_metric": lambda *_: ("script", next(remaining))}
    booster = fit({}, TRAIN, len(scores), **arguments)
    return booster.best_iteration, booster.best_score, booster.num_boosted_rounds()


def test_early_stopping_options():
    scores = [np.nan, 5, 4, 3.9, 4, 4, 1]
    assert scripted(scores, early_stopping_rounds=2) == (3, 3.9, 6)
    assert scripted(scores, early_stopping_rounds=2, maximize=True) == (1, 5, 4)
    assert scripted(scores, callbacks=[EarlyStopping(rounds=2, min_delta=0.5)]) == (2, 4, 5)
    assert scripted(scores, callbacks=[EarlyStopping(rounds=2, save_best=True)]) == (3, 3.9, 4)
    assert scripted(scores, callbacks=[EarlyStopping(rounds=2, metric_name="rmse")])[0] == 6


def test_early_stopping_knows_which_way_is_better():
    data, log = gb.DMatrix(*classification()), {}
    params = {"objective": "binary:logistic", "eval_metric": "auc"}
    booster = fit(params, data, evals=[(data, "all")], evals_result=log, early_stopping_rounds=2)
    assert booster.best_score == max(log["all"]["auc"]) > log["all"]["auc"][0]


@pytest.mark.parametrize("as_pickle", [False, True])
def test_every_checkpoint_resumes_to_the_uninterrupted_model(tmp_path, as_pickle):
    params, arguments = {"eta": 0.9}, {"evals": EVALS, "early_stopping_rounds": 5}
    checkpoints = TrainingCheckPoint(tmp_path / "new", as_pickle=as_pickle, interval=2)
    whole = fit(params, TRAIN, 100, callbacks=[checkpoints], **arguments)
    last = whole.num_boosted_rounds() - 1
    assert last == whole.best_iteration + 5
    assert len(list((tmp_path / "new").iterdir())) == last // 2
    for round in range(2, last, 2):
        path = tmp_path / "new" / f"model_{round}.{'pkl' if as_pickle else 'json'}"
        saved = pickle.loads(path.read_bytes()) if as_pickle else gb.Booster(model_file=path)
        assert saved.num_boosted_rounds() == round + 1
        assert fit(params, TRAIN, 100, xgb_model=saved, **arguments).save_raw() == whole.save_raw()


def test_a_best_round_on_other_data_is_forgotten():
    first = fit({}, TRAIN, 30, evals=EVALS[:1], early_stopping_rounds=5)
    assert (
        fit({}, TRAIN, 9, xgb_model=first, evals=EVALS, early_stopping_rounds=5).best_iteration > 29
    )
    assert fit({}, TRAIN, 1, xgb_model=first).attr("best_iteration") is None
    assert (first.best_iteration, first.num_boosted_rounds()) == (29, 30)


def test_a_schedule_is_xgboosts_and_survives_a_resume():
    features, labels = regression()
    data, rates = (np.round(features, 1), labels), [0.9, 0.1, 0.5, 0.2]
    xgboost = pytest.importorskip("xgboost")
    callbacks = [xgboost.callback.LearningRateScheduler(rates)]
    peer = xgboost.train({"max_depth": 3}, xgboost.DMatrix(*data), 4, callbacks=callbacks)
    callbacks = [LearningRateScheduler(rates)]
    whole, half = (fit({}, data, n, callbacks=callbacks) for n in (4, 2))
    np.testing.assert_allclose(whole.predict(data[0]), peer.inplace_predict(data[0]), atol=1e-3)
    resumed = fit({}, data, 2, callbacks=callbacks, xgb_model=half.save_raw())
    assert resumed.save_raw() == whole.save_raw()


def test_callbacks_see_the_model_so_far_and_may_steer_it(device):
    seen = []

    def look(model, epoch):
        seen.append((model.save_raw(), model[:1], model.predict(VALID)))
        model.set_attr(seen=epoch)
        model.set_param("max_depth", 1)
        return epoch == 2

    booster = fit({"device": device}, TRAIN, 9, callbacks=[After(look)])
    assert [len(tree.nodes) for tree in booster._model.learner.trees] == [15, 3, 3]
    assert booster.attr("seen") == "2"
    assert seen[0][0] == fit({}, TRAIN, 1).save_raw()
    for round, (_, first, predictions) in enumerate(seen):
        assert first.num_boosted_rounds() == 1
        assert (predictions == booster.predict(VALID, iteration_range=(0, round + 1))).all()


def test_a_continued_model_brings_its_booster_and_objective():
    data, params = classification(3), {"booster": "gbdt", "num_class": 3}
    resumed = fit({}, data, 2, xgb_model=fit(params, data, 2).save_raw())
    assert resumed.save_raw() == fit(params, data, 4).save_raw()


def test_an_xgboost_model_can_be_continued():
    features, labels = regression()
    xgboost = pytest.importorskip("xgboost")
    peer = xgboost.train({"max_depth": 3}, xgboost.DMatrix(features, labels), 3)
    dtrain, log = gb.DMatrix(features, labels), {}
    booster = fit({}, dtrain, 3, xgb_model=peer.save_raw(), evals=[(dtrain, "a")], evals_result=log)
    earlier = booster.predict(features, iteration_range=(0, 3))
    np.testing.assert_allclose(earlier, peer.inplace_predict(features), atol=1e-5)
    assert log["a"]["rmse"][-1] == pytest.approx(rmse(booster.predict(features), labels))
    assert log["a"]["rmse"][-1] < rmse(earlier, labels)


@pytest.mark.parametrize("n_kept", [1, 3])
def test_ctrl_c_in_the_middle_of_a_round_keeps_the_finished_ones(monkeypatch, device, n_kept):
    """It comes in the third round, when `n_kept` of the three trees have been kept."""
    keep, counts = Grower.keep, itertools.count(1)

    def interrupted(self, trees):
        keep(self, trees)
        if next(counts) == 6 + n_kept:
            signal.raise_signal(signal.SIGINT)

    data, params, log = gb.DMatrix(*classification(3, 100)), {"num_class": 3}, {}
    expected = fit(params, data, 2).save_raw()
    monkeypatch.setattr(Grower, "keep", interrupted)
    monkeypatch.setattr(Batch, "room_for", lambda *_: 1)
    monkeypatch.setattr(Replay, "run", lambda self, work: work())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            fit(params | {"device": device}, data, 9, evals=[(data, "all")], evals_result=log)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert caught.value.booster.save_raw() == expected
    assert len(log["all"]["mlogloss"]) == 2


def test_ctrl_c_leaves_out_a_dropout_round_whose_trees_have_grown(monkeypatch):
    params, take, calls = {"rate_drop": 0.5, "one_drop": True}, Grower.take, itertools.count()
    expected = fit(params, TRAIN, 2).save_raw()

    def interrupted(grower):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return take(grower)

    monkeypatch.setattr(Grower, "take", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(params, TRAIN, 9)
    assert caught.value.booster.save_raw() == expected


@pytest.mark.parametrize(
    ("is_terminal", "verbosity", "verbose_eval", "drawn"),
    [
        (True, 1, False, True),
        (False, 1, False, False),
        (True, 0, False, False),
        (True, 1, 1, False),
    ],
)
def test_the_progress_bar(monkeypatch, is_terminal, verbosity, verbose_eval, drawn):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(monitoring, "PROGRESS_DELAY", 0)
    fit({"verbosity": verbosity}, TRAIN, 7, evals=EVALS, verbose_eval=verbose_eval)
    assert ("0/7" in screen.getvalue()) == drawn


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.eye(2)}, "dtrain must be a DMatrix"),
        ({"n_rounds": -1}, "num_boost_round"),
        ({"evals": [VALID]}, "list of pairs"),
        ({"evals": [(TRAIN, "a"), (VALID, "a")]}, "named 'a'"),
        ({"evals": [(gb.DMatrix(np.eye(5)), "bare")]}, "'bare'.*label"),
        ({"early_stopping_rounds": 2}, "evals="),
        ({"evals": EVALS, "callbacks": [EarlyStopping(rounds=1, data_name="x")]}, "data_name"),
        ({"callbacks": [print]}, "TrainingCallback"),
        ({"callbacks": [LearningRateScheduler([0.1])]}, "learning_rates has 1"),
        ({"callbacks": [After(lambda m, _: m.set_param("booster", "gbdt"))]}, "booster cannot"),
        ({"obj": lambda margins, _: margins}, "a pair"),
        ({"obj": lambda margins, _: (margins[1:], margins)}, r"gradients of shape \(199,\)"),
        ({"obj": lambda m, _: (m, np.where(np.arange(200) > 6, np.inf, 1))}, "row 7"),
        ({"evals": EVALS, "custom_metric": lambda *_: 0.5}, r"\(name, score\)"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit({}, **({"data": TRAIN} | arguments))


@pytest.mark.parametrize(
    ("params", "message"), [({"booster": "gblinear"}, "booster"), ({"num_class": 3}, "1 output")]
)
def test_a_model_of_another_kind_is_not_continued(params, message):
    data = classification()
    params = params | {"objective": "multi:softprob"} if "num_class" in params else params
    with pytest.raises(ValueError, match=f"xgb_model.*{message}"):
        fit(params, data, xgb_model=fit({}, data))
