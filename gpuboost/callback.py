"""Hooks around each boosting round, with XGBoost's names and call shapes."""

from __future__ import annotations

import math
import os
import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from gpuboost import param_values as _read
from gpuboost.booster import Booster
from gpuboost.boosting.live import copy_model
from gpuboost.files import write_atomically
from gpuboost.metrics import direction_of
from gpuboost.model.model import Model
from gpuboost.notices import warn

__all__ = [
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]

_EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]

_EARLY_ROUNDS = 5


class TrainingCallback:
    """The base class of callbacks.

    `model` is the Booster so far; in `cv` it stands for all the folds. `epoch` counts this call's
    rounds from 0. `evals_log[set name][metric name]` has a score for each of them, which in `cv`
    is a pair (mean, standard deviation).
    """

    EvalsLog: TypeAlias = _EvalsLog

    def before_training(self, model: Any) -> Any:
        """Runs once, and returns the model."""
        return model

    def after_training(self, model: Any) -> Any:
        """Runs once, and returns the model that `train` should return."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: _EvalsLog) -> bool:
        """Runs before each round. Return True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: _EvalsLog) -> bool:
        """Runs after each round. Return True to stop."""
        return False

    def _runs_on(self, rank: int) -> bool:
        """Whether the worker of that rank runs this callback."""
        return True


class LearningRateScheduler(TrainingCallback):
    """After round i, sets `eta` to `learning_rates[i]` or `learning_rates(i)`.

    As in XGBoost, the first round uses the `eta` in the parameters. Rounds count from the start
    of the model, so a resumed fit carries on where its schedule left off.
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__len__"):
            raise TypeError(
                "learning_rates must be a list of rates or a function of the round, "
                f"not {learning_rates!r}."
            )
        self.learning_rates = learning_rates

    def before_iteration(self, model: Any, epoch: int, evals_log: _EvalsLog) -> bool:
        finished, rates = model.num_boosted_rounds(), self.learning_rates
        if not callable(rates) and finished > len(rates):
            raise ValueError(
                f"learning_rates has {len(rates)} rates, but the model has reached round "
                f"{finished}. Give one for each round, counting those of xgb_model."
            )
        if finished:
            model.set_param("eta", rates(finished - 1) if callable(rates) else rates[finished - 1])
        return False


class EarlyStopping(TrainingCallback):
    """Stops when a score has not improved by more than `min_delta` for `rounds` rounds.

    It watches the last metric of the last evaluation set unless given others, and records
    `best_iteration` and `best_score` on the model. `save_best` cuts off the later rounds.
    `maximize` overrides what the metric's name, or an estimator's metric function, says.
    """

    _directions: Mapping[str, bool | None] = MappingProxyType({})  # Each fit sets its own.

    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        self.rounds = _read.integer(1)("The number of early stopping rounds", rounds)
        self.metric_name = metric_name
        self.data_name = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = _read.number(0)("min_delta", min_delta)
        self._start = 0
        self._best: tuple[int, float] | None = None
        self._best_model: Booster | None = None

    def before_training(self, model: Any) -> Any:
        if self.save_best and not isinstance(model, Booster):
            raise ValueError("save_best has no use in cv, which returns no model. Leave it out.")
        self._start = model.num_boosted_rounds()
        self._best = self._best_model = None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: _EvalsLog) -> bool:
        metric, scores = self._watched(evals_log)
        score = scores[-1][0] if isinstance(scores[-1], tuple) else scores[-1]
        round = self._start + epoch
        if self._best is None or self._improves(metric, score, self._best[1]):
            self._record(model, round, score)
        return self._best is not None and round - self._best[0] >= self.rounds

    def after_training(self, model: Any) -> Any:
        best_model, self._best_model = self._best_model, None
        if self._best is None or (best_model is None and not self.save_best):
            return model
        model = model[: self._best[0] + 1] if best_model is None else best_model
        model.best_iteration, model.best_score = self._best
        return model

    def _resume(self, model: Booster, best: Model, score: float, evals_log: _EvalsLog) -> None:
        """Keep an earlier fit's best round, if that fit was still waiting on this very score.

        `evals_log` holds what `best`, the model up to that round, scores in this fit.
        """
        is_same = math.isclose(self._watched(evals_log)[1][-1], score, rel_tol=1e-12)
        if is_same and self._start - best.n_rounds < self.rounds:
            self._record(model, best.n_rounds - 1, score, best)

    def _record(self, model: Any, round: int, score: float, best: Model | None = None) -> None:
        self._best = model.best_iteration, model.best_score = round, score
        # These boosters change earlier rounds, so the best one cannot be sliced out afterwards.
        if isinstance(model, Booster) and (
            model._params.drops_trees or model._params.booster == "gblinear"
        ):
            self._best_model = Booster._from_model(copy_model(best or model._model), model._params)

    def _improves(self, metric: str, score: float, best: float) -> bool:
        if math.isnan(best):
            return not math.isnan(score)
        return (score - best if self._direction(metric) else best - score) > self.min_delta

    def _direction(self, metric: str) -> bool | None:
        """Whether higher is better. If nothing says, the score is minimised."""
        if self.maximize is not None:
            return self.maximize
        return self._directions.get(metric, direction_of(metric))

    def _warn_if_backwards(self, evals_log: _EvalsLog) -> None:
        """A score of unknown direction that rises from near its start is likely to be a gain."""
        if not evals_log:
            return
        metric, entries = self._watched(evals_log)
        scores = [entry[0] if isinstance(entry, tuple) else entry for entry in entries]
        best = scores.index(min(scores))
        has_risen = best < min(_EARLY_ROUNDS, len(scores) / 2) and scores[-1] > scores[0]
        if self._direction(metric) is None and has_risen:
            warn(
                f"Early stopping minimised {metric!r}, which rose from {scores[0]:.5g} in the "
                f"first round to {max(scores):.5g}, so round {best} counts as the best. If "
                "higher is better, pass maximize=True, or for an estimator "
                f"callbacks=[gb.callback.EarlyStopping(rounds={self.rounds}, maximize=True)]. "
                "maximize=False silences this warning."
            )

    def _watched(self, evals_log: _EvalsLog) -> tuple[str, list[Any]]:
        if not evals_log:
            raise ValueError(
                "Early stopping needs a score to watch. Pass evals=[(data, name)], and a metric "
                "if the default one is disabled."
            )
        _, metrics = _pick("data_name", self.data_name, evals_log)
        return _pick("metric_name", self.metric_name, metrics)


def _pick(argument: str, name: str | None, entries: dict[str, Any]) -> tuple[str, Any]:
    name = next(reversed(entries)) if name is None else name
    if name not in entries:
        raise ValueError(f"EarlyStopping's {argument} is {name!r}; use one of {list(entries)}.")
    return name, entries[name]


class EvaluationMonitor(TrainingCallback):
    """Prints the scores every `period` rounds and after the last, on the worker of that `rank`.

    `logger` is given each line, with its newline, instead.
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], object] | None = None,
    ) -> None:
        self.rank = rank
        self.period = _read.integer(1)("The period of the evaluation log", period)
        self.show_stdv = show_stdv
        self.logger = logger
        self._unprinted: tuple[int, _EvalsLog] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: _EvalsLog) -> bool:
        self._unprinted = (epoch, evals_log) if evals_log else None
        if epoch % self.period == 0:
            self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _runs_on(self, rank: int) -> bool:
        return rank == self.rank

    def _print(self) -> None:
        if self._unprinted is None:
            return
        (epoch, evals_log), self._unprinted = self._unprinted, None
        line = f"[{epoch}]" + "".join(
            f"\t{data}-{metric}:{self._format(scores[-1])}"
            for data, metrics in evals_log.items()
            for metric, scores in metrics.items()
        )
        if self.logger is None:
            print(line, flush=True)
        else:
            self.logger(line + "\n")

    def _format(self, score: float | tuple[float, float]) -> str:
        numbers = score[: 1 + self.show_stdv] if isinstance(score, tuple) else (score,)
        return "+".join(f"{x:.5f}" if x == 0 or abs(x) >= 1e-4 else f"{x:.4e}" for x in numbers)


class TrainingCheckPoint(TrainingCallback):
    """Saves the model as `directory/name_ROUND.json` (or `.pkl`) every `interval` rounds.

    As in XGBoost, rounds count from 0: `model_100.json` holds 101 of them. A write that fails
    ends the fit with an OSError, whose `booster` attribute holds the finished rounds.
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
        self.interval = _read.integer(1)("interval", interval)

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

    def after_iteration(self, model: Any, epoch: int, evals_log: _EvalsLog) -> bool:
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
