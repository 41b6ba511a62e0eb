"""XGBoost's own callbacks, and calls by position, give here what they give there."""

import inspect
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from tests.problems import classification, fit, regression

xgboost = pytest.importorskip("xgboost")
theirs = xgboost.callback

# Few distinct values, and leaves large enough that both libraries grow the same trees.
TRAIN, VALID = ((X.round(0), y) for X, y in (regression(400), regression(200, seed=1)))
PARAMS = {"max_depth": 2, "eta": 0.9, "min_child_weight": 10, "device": "cpu", "nthread": 1}


def train(library, callbacks, n_rounds=60, params=PARAMS, **arguments):
    evals = [(library.DMatrix(*TRAIN), "train"), (library.DMatrix(*VALID), "valid")]
    arguments |= {"evals": evals, "callbacks": callbacks, "verbose_eval": False}
    return library.train(params, evals[0][0], n_rounds, **arguments)


def assert_same_model(ours, peer):
    assert ours.num_boosted_rounds() == peer.num_boosted_rounds()
    every = {"iteration_range": (0, ours.num_boosted_rounds())}
    assert_allclose(ours.predict(TRAIN[0], **every), peer.inplace_predict(TRAIN[0]), atol=1e-4)


@pytest.mark.parametrize("stopping", [theirs.EarlyStopping, gb.callback.EarlyStopping])
@pytest.mark.parametrize(
    "options", [{}, {"save_best": True}, {"data_name": "train", "min_delta": 0.02}]
)
def test_early_stopping_and_its_attributes(stopping, options):
    given, reference = stopping(rounds=3, **options), theirs.EarlyStopping(rounds=3, **options)
    ours, peer = train(gb, [given]), train(xgboost, [reference])
    assert_same_model(ours, peer)
    assert 0 < ours.best_iteration == peer.best_iteration < 50
    assert ours.best_score == pytest.approx(peer.best_score, rel=1e-5)
    data = options.get("data_name", "valid")
    for name in ("stopping_history", "best_scores"):
        expected = getattr(reference, name)[data]["rmse"]
        assert getattr(given, name) == {data: {"rmse": pytest.approx(expected, rel=1e-5)}}
    for name in ("current_rounds", "starting_round", "data", "rounds", "save_best"):
        assert getattr(given, name) == getattr(reference, name)


@pytest.mark.parametrize("stopping", [theirs.EarlyStopping, gb.callback.EarlyStopping])
def test_early_stopping_counts_the_rounds_of_an_earlier_model(stopping):
    given = stopping(rounds=3)
    ours = train(gb, [given], xgb_model=train(gb, [], 2))
    peer = train(xgboost, [theirs.EarlyStopping(rounds=3)], xgb_model=train(xgboost, [], 2))
    assert (given.starting_round, ours.best_iteration) == (2, peer.best_iteration)


@pytest.mark.parametrize("save_best", [False, True])
@pytest.mark.parametrize("params", [{"booster": "gblinear"}, {"booster": "dart", "rate_drop": 0.3}])
def test_their_early_stopping_keeps_a_best_round_that_later_ones_change(params, save_best):
    params = {"device": "cpu", "eta": 1} | params
    by_theirs, by_ours = (
        train(gb, [module.EarlyStopping(rounds=2, min_delta=0.01, save_best=save_best)], 60, params)
        for module in (theirs, gb.callback)
    )
    assert by_theirs.num_boosted_rounds() == by_theirs.best_iteration + 1 < 50
    assert by_theirs.save_raw() == by_ours.save_raw()


def test_their_early_stopping_maximises_a_metric_that_they_lack():
    data, log = gb.DMatrix(*classification()), {}
    params = {"objective": "binary:logistic", "eval_metric": "f1"}
    stopping = theirs.EarlyStopping(rounds=3)
    booster = fit(params, data, 9, evals=[(data, "a")], evals_result=log, callbacks=[stopping])
    assert booster.best_score == max(log["a"]["f1"]) > log["a"]["f1"][0]


def test_a_subclass_of_their_early_stopping_decides():
    class AfterWarmUp(theirs.EarlyStopping):
        def after_iteration(self, model, epoch, evals_log):
            return epoch >= 40 and super().after_iteration(model, epoch, evals_log)

    ours, peer = (train(library, [AfterWarmUp(rounds=2)]) for library in (gb, xgboost))
    assert ours.num_boosted_rounds() == peer.num_boosted_rounds()
    assert ours.best_iteration == peer.best_iteration >= 40


def test_their_scheduler():
    rates = [0.5, 0.1, 0.8, 0.2]
    ours, peer = (train(lib, [theirs.LearningRateScheduler(rates)], 4) for lib in (gb, xgboost))
    assert_same_model(ours, peer)
    assert ours.save_raw() == train(gb, [gb.callback.LearningRateScheduler(rates)], 4).save_raw()


def test_their_monitor():
    ours, peer = [], []
    train(gb, [theirs.EvaluationMonitor(period=2, logger=ours.append)], 4)
    train(xgboost, [theirs.EvaluationMonitor(period=2, logger=peer.append)], 4)
    assert [line[:3] for line in ours] == ["[0]", "[2]", "[3]"]
    assert ours == peer


@pytest.mark.filterwarnings("ignore:.*format=")  # It names its files .ubj.
@pytest.mark.parametrize("as_pickle", [False, True])
def test_their_checkpoints(tmp_path, as_pickle):
    names = {}
    for library in (gb, xgboost):
        (folder := tmp_path / library.__name__).mkdir()
        train(library, [theirs.TrainingCheckPoint(folder, as_pickle=as_pickle, interval=2)], 6)
        names[library] = sorted(path.name for path in folder.iterdir())
    assert names[gb] == names[xgboost]
    last = tmp_path / "gpuboost" / names[gb][-1]
    saved = pickle.loads(last.read_bytes()) if as_pickle else last
    assert train(gb, [], 1, xgb_model=saved).save_raw() == train(gb, [], 6).save_raw()


def test_a_subclass_of_their_base_class_sees_the_same_calls():
    class Diary(theirs.TrainingCallback):
        def before_training(self, model):
            self.calls = [model.num_boosted_rounds()]
            return model

        def before_iteration(self, model, epoch, evals_log):
            self.calls.append(("before", epoch, model.num_boosted_rounds(), list(evals_log)))
            return epoch == 3

        def after_iteration(self, model, epoch, evals_log):
            self.calls.append(("after", epoch, len(evals_log["valid"]["rmse"])))

        def after_training(self, model):
            return model[:2]

    ours, peer = Diary(), Diary()
    assert_same_model(train(gb, [ours]), train(xgboost, [peer]))
    assert ours.calls == peer.calls


def test_their_callbacks_under_cv():
    def run(library):
        lines = []
        callbacks = [
            theirs.LearningRateScheduler(lambda round: 0.9**round),
            theirs.EvaluationMonitor(show_stdv=True, logger=lines.append),
            theirs.EarlyStopping(rounds=2, min_delta=0.01),
        ]
        return library.cv(PARAMS, library.DMatrix(*TRAIN), 60, callbacks=callbacks), lines

    (ours, our_lines), (peer, their_lines) = run(gb), run(xgboost)
    assert len(ours) + 2 == len(our_lines) == len(their_lines) < 60
    assert list(ours) == list(peer)
    assert_allclose(ours, peer, atol=1e-4)


def test_their_callbacks_under_fit():
    ours, peer = (
        library.XGBRegressor(
            max_depth=2,
            learning_rate=0.9,
            min_child_weight=10,
            device="cpu",
            callbacks=[theirs.EarlyStopping(rounds=3, data_name="validation_0", save_best=True)],
        ).fit(*TRAIN, eval_set=[VALID, TRAIN], verbose=False)
        for library in (gb, xgboost)
    )
    assert ours.best_iteration == peer.best_iteration < 90
    assert_same_model(ours.get_booster(), peer.get_booster())
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(VALID[0]), ours.predict(VALID[0]))


@pytest.mark.parametrize(
    "name",
    [
        "train",
        "cv",
        "callback.EarlyStopping",
        "callback.EvaluationMonitor",
        "callback.LearningRateScheduler",
        "callback.TrainingCheckPoint",
    ],
)
def test_every_argument_has_its_position(name):
    ours, peer = map(operator.attrgetter(name), (gb, xgboost))
    parameters = inspect.signature(ours).parameters.values()
    by_position = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert by_position == list(inspect.signature(peer).parameters)


@pytest.mark.filterwarnings("ignore:Pass .* as keyword args")
def test_calls_by_position():
    def squared_error(margins, data):
        return margins - data.get_label(), np.ones(len(margins))

    def run(library):
        data, log = library.DMatrix(*TRAIN), {}
        params, evals = PARAMS | {"base_score": 0.5}, [(library.DMatrix(*VALID), "valid")]
        stopping = [library.callback.EarlyStopping(3)]
        rest = False, None, log, False, None, stopping
        booster = library.train(params, data, 60, evals, squared_error, *rest)
        return booster, log, library.cv(params, data, 3, 4, False, None, "mae")

    (ours, our_log, our_table), (peer, their_log, their_table) = run(gb), run(xgboost)
    assert_same_model(ours, peer)
    assert len(our_log["valid"]["rmse"]) == len(their_log["valid"]["rmse"]) < 60
    assert_allclose(our_table["test-mae-mean"], their_table["test-mae-mean"], rtol=1e-5)
