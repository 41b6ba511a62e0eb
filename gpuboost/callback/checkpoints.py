"""Keeps the finished rounds of a fit that may not reach its end."""

from __future__ import annotations

import os
import pickle
import tempfile
from pathlib import Path
from typing import Any

from gpuboost import param_values
from gpuboost.booster import Booster
from gpuboost.boosting.live import copy_model
from gpuboost.callback.base import EvalsLog, TrainingCallback
from gpuboost.files import write_atomically


class TrainingCheckPoint(TrainingCallback):
    """Saves the model as `directory/name_ROUND.json` (or `.pkl`) every `interval` rounds.

    As in XGBoost, rounds count from 0: `model_100.json` holds 101 of them. Each file is written
    atomically. A write that fails ends the fit with an OSError, whose `booster` attribute holds
    the finished rounds. To carry on from a checkpoint, pass it as `xgb_model`.

    Parameters
    ----------
    directory : str or path
        The folder, which is made if need be. On a cluster, the first worker writes there.
    name : str, default "model"
        The start of each file's name.
    as_pickle : bool, default False
        Whether to pickle the Booster, which keeps its parameters too.
    interval : int, default 100
        The number of rounds from one file to the next.
    """

    default_format = "json"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self.directory = Path(directory)
        self.name = name
        self.as_pickle = as_pickle
        self.interval = param_values.integer(1)("interval", interval)

    def before_training(self, model: Any) -> Any:
        if not isinstance(model, Booster):
            raise ValueError("TrainingCheckPoint has no use in cv, which makes no single model.")
        folder = self._path(0).expanduser().parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
                trial.write(b"0")
        except OSError as error:
            raise _failure(error, "Cannot write checkpoints in this folder", folder, None) from None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        round = model.num_boosted_rounds() - 1
        if round > 0 and round % self.interval == 0:
            path = self._path(round)
            try:
                if self.as_pickle:
                    write_atomically(path, pickle.dumps(model))
                else:
                    model.save_model(path)
            except OSError as error:
                finished = Booster._from_model(copy_model(model._model), model._params)
                raise _failure(error, "Cannot write this checkpoint", path, finished) from None
        return False

    def _path(self, round: int) -> Path:
        suffix = "pkl" if self.as_pickle else self.default_format
        return self.directory / f"{self.name}_{round}.{suffix}"

    def _runs_on(self, rank: int) -> bool:
        return rank == 0


def _failure(error: OSError, what: str, path: Path, finished: Booster | None) -> OSError:
    """The same kind of error, with the path, which a full disk's own error lacks."""
    failure = OSError(error.errno, f"{error.strerror or error}. {what}", str(path))
    keep_rounds(failure, finished)
    return failure


def keep_rounds(error: BaseException, booster: Booster | None) -> None:
    """Let the exception that ends a fit carry the rounds that were finished, if there are any."""
    error.booster = booster  # type: ignore[attr-defined]
    if booster is not None:
        error.add_note(
            f"{booster.num_boosted_rounds()} rounds were finished. "
            "They are in the `booster` attribute of this exception."
        )
