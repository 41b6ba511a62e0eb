"""What counts as a callback. tests/parity/test_callbacks.py has XGBoost's own."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

import gpuboost as gb
from gpuboost.callback import EarlyStopping
from tests.problems import fit, regression

TRAIN, VALID = gb.DMatrix(*regression(200)), gb.DMatrix(*regression(200, seed=1))
EVALS = [(VALID, "valid")]


class ThreeRounds:
    def after_iteration(self, model, epoch, evals_log):
        return epoch == 2


class ForCatBoost:
    def after_iteration(self, info):
        return True


class ForLightGbm:
    before_iteration = False

    def __call__(self, env):
        pass


def test_one_method_makes_a_callback():
    assert fit({}, TRAIN, 9, callbacks=[ThreeRounds()]).num_boosted_rounds() == 3
    assert fit({}, TRAIN, 9, callbacks=ThreeRounds()).num_boosted_rounds() == 3
    assert len(gb.cv({"device": "cpu"}, TRAIN, 9, callbacks=[ThreeRounds()])) == 3


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (ThreeRounds, r"Write ThreeRounds\(...\)"),
        (EarlyStopping, r"Write EarlyStopping\(...\)"),
        (lambda env: None, "LightGBM"),
        (ForLightGbm(), "LightGBM"),
        ("early_stopping", "not 'early_stopping'"),
        (None, "not None"),
        (ForCatBoost(), r"ForCatBoost.after_iteration must take \(model, epoch, evals_log\)"),
        (SimpleNamespace(before_training=lambda model: None), "SimpleNamespace.before_training"),
        (SimpleNamespace(after_training=lambda model: None), "SimpleNamespace.after_training"),
    ],
)
def test_other_things_are_refused(callback, message):
    with pytest.raises(TypeError, match=message):
        fit({}, TRAIN, callbacks=[callback])


def test_each_fit_starts_the_history_afresh():
    stopping = EarlyStopping(2)
    assert stopping.stopping_history == {}
    for eta in (1.0, 0.5):
        log = {}
        fit({"eta": eta}, TRAIN, 99, evals=EVALS, evals_result=log, callbacks=[stopping])
        assert stopping.stopping_history == log
        assert stopping.best_scores["valid"]["rmse"][-1] == min(log["valid"]["rmse"])


def test_a_released_pickle_gains_the_new_attributes():
    released = Path(__file__).parent / "fixtures/pickles/626a1ee/callbacks.pkl"
    [stopping] = [c for c in pickle.loads(released.read_bytes()) if isinstance(c, EarlyStopping)]
    assert (stopping.data, stopping.stopping_history, stopping.current_rounds) == (None, {}, 0)
    booster = fit({}, TRAIN, 99, evals=EVALS, callbacks=[stopping])
    assert len(stopping.stopping_history["valid"]["rmse"]) == booster.best_iteration + 3
