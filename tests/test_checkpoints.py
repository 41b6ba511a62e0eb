"""A checkpoint that cannot be written names its file, and loses no rounds."""

import errno
import os
import shutil
import tempfile

import numpy as np
import pytest

import gpuboost as gb
from tests.problems import fit, regression

X, Y = regression(200)


class AfterRound(gb.callback.TrainingCallback):
    def __init__(self, epoch, action):
        self.epoch, self.action = epoch, action

    def after_iteration(self, model, epoch, evals_log):
        if epoch == self.epoch:
            self.action()
        return False


def failing(number):
    def fail(*arguments, **keywords):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("as_pickle", [False, True])
def test_a_full_disk(tmp_path, monkeypatch, device, as_pickle):
    fill = AfterRound(3, lambda: monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC)))
    saver = gb.callback.TrainingCheckPoint(tmp_path, as_pickle=as_pickle, interval=2)
    suffix = "pkl" if as_pickle else "json"
    with pytest.raises(OSError, match=f"No space.*model_4.{suffix}") as caught:
        fit({"device": device}, (X, Y), 9, callbacks=[fill, saver])
    assert caught.value.errno == errno.ENOSPC
    assert caught.value.booster.save_raw() == fit({}, (X, Y), 5).save_raw()
    assert os.listdir(tmp_path) == [f"model_2.{suffix}"]


def test_a_classifier_carries_on_after_its_folder_has_gone(tmp_path):
    pytest.importorskip("sklearn")
    words, folder = np.where(Y > 0, "up", "down"), tmp_path / "saved"
    callbacks = [
        AfterRound(1, lambda: shutil.rmtree(folder)),
        gb.callback.TrainingCheckPoint(folder, interval=2),
    ]
    model = gb.GPUBoostClassifier(n_estimators=6, callbacks=callbacks, device="cpu")
    with pytest.raises(FileNotFoundError, match=r"model_2\.json") as caught:
        model.fit(X, words)
    whole = model.set_params(callbacks=None).fit(X, words).get_booster()
    model.set_params(n_estimators=3).fit(X, words, xgb_model=caught.value.booster)
    assert model.get_booster().save_raw() == whole.save_raw()


def test_a_folder_that_cannot_be_written_is_found_before_the_first_round(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EACCES))  # Root ignores modes.
    callbacks = [AfterRound(0, pytest.fail), gb.callback.TrainingCheckPoint(tmp_path)]
    with pytest.raises(PermissionError, match="Cannot write checkpoints") as caught:
        fit({}, (X, Y), callbacks=callbacks)
    assert (caught.value.filename, caught.value.booster) == (str(tmp_path), None)
