"""Callbacks that were written for XGBoost, which are known by their methods and not their class.

Nothing here imports their libraries. Most need only be called. The few that test for XGBoost's
Booster, or ask XGBoost which worker they are on, are recognised by their names.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from gpuboost.callback.base import EvalsLog, TrainingCallback, score_of
from gpuboost.callback.printing import EvaluationMonitor
from gpuboost.callback.pruning import OptunaPruningCallback
from gpuboost.callback.stopping import EarlyStopping

_HOOKS = {
    "before_training": ("model",),
    "before_iteration": ("model", "epoch", "evals_log"),
    "after_iteration": ("model", "epoch", "evals_log"),
    "after_training": ("model",),
}


def accept_callbacks(callbacks: Any) -> list[TrainingCallback]:
    """A user's `callbacks`, which may be None or a single one, as a new list of our own kind."""
    if callbacks is None or callbacks is False:
        return []
    is_several = isinstance(callbacks, Iterable) and not isinstance(callbacks, str)
    return [_accept(given) for given in (callbacks if is_several else [callbacks])]


def prints_scores(callback: TrainingCallback) -> bool:
    """Whether it is an `EvaluationMonitor`, ours or XGBoost's."""
    given = callback.given if isinstance(callback, Foreign) else callback
    return isinstance(given, EvaluationMonitor) or _is(given, "xgboost", "EvaluationMonitor")


def _accept(given: Any) -> TrainingCallback:
    if isinstance(given, TrainingCallback):
        return given
    _check_hooks(given)
    if _is(given, "xgboost", "EarlyStopping"):
        return ForeignStopping(given)
    if _is(given, "optuna", "XGBoostPruningCallback"):
        return _own_pruning(given)
    return Foreign(given)


def _is(given: Any, library: str, name: str) -> bool:
    """Whether it is an instance of that library's class of that name."""
    return any(c.__name__ == name and c.__module__.startswith(library) for c in type(given).__mro__)


def _check_hooks(given: Any) -> None:
    methods = {hook: method for hook in _HOOKS if callable(method := getattr(given, hook, None))}
    if isinstance(given, type) and methods:
        raise TypeError(
            f"callbacks must hold instances, not the class {given.__name__}. "
            f"Write {given.__name__}(...)."
        )
    if not methods:
        raise TypeError(
            f"callbacks must hold objects with the methods of gpuboost.callback.TrainingCallback, "
            f"not {given!r}. Functions, such as LightGBM's callbacks, are not taken: subclass "
            "TrainingCallback, and override after_iteration(self, model, epoch, evals_log)."
        )
    for hook, method in methods.items():
        try:
            with contextlib.suppress(ValueError):  # A compiled method may have no signature.
                inspect.signature(method).bind(*_HOOKS[hook])
        except TypeError:
            raise TypeError(
                f"{type(given).__name__}.{hook} must take ({', '.join(_HOOKS[hook])}), as in "
                "gpuboost.callback.TrainingCallback."
            ) from None


def _own_pruning(given: Any) -> OptunaPruningCallback:
    """Optuna's callback takes any model but XGBoost's Booster for the folds of `cv`."""
    is_plain = type(given).__module__.startswith("optuna")
    if not (is_plain and hasattr(given, "_trial") and hasattr(given, "_observation_key")):
        raise TypeError(
            f"{type(given).__name__} works with XGBoost's Booster alone. Use, or subclass, "
            "gpuboost.callback.OptunaPruningCallback(trial, observation_key)."
        )
    return OptunaPruningCallback(given._trial, given._observation_key)


class Foreign(TrainingCallback):
    """Calls those hooks that `given` has."""

    def __init__(self, given: Any) -> None:
        self.given = given

    def _call(self, hook: str, otherwise: Any, *arguments: Any) -> Any:
        method = getattr(self.given, hook, None)
        return method(*arguments) if callable(method) else otherwise

    def before_training(self, model: Any) -> Any:
        return self._call("before_training", model, model)

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return bool(self._call("before_iteration", False, model, epoch, evals_log))

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return bool(self._call("after_iteration", False, model, epoch, evals_log))

    def after_training(self, model: Any) -> Any:
        return self._call("after_training", model, model)

    def _runs_on(self, rank: int) -> bool:
        """To XGBoost each of our workers has rank 0, so all would print, or write one file."""
        if _is(self.given, "xgboost", "EvaluationMonitor"):
            return bool(rank == self.given.printer_rank)
        return rank == 0 or not _is(self.given, "xgboost", "TrainingCheckPoint")


class ForeignStopping(Foreign, EarlyStopping):
    """XGBoost's `EarlyStopping` chooses the best round and when to stop, and ours keeps that round.

    So `save_best`, dropout, `gblinear` and the table of `cv` all fare as they do with ours.
    """

    def __init__(self, given: Any) -> None:
        Foreign.__init__(self, given)
        names = given.metric_name or None, given.data or None
        EarlyStopping.__init__(self, max(given.rounds, 1), *names, given.maximize, given.save_best)

    @contextlib.contextmanager
    def _without_save_best(self) -> Iterator[None]:
        """XGBoost's refuses `save_best` for any model but its own Booster."""
        self.given.save_best = False
        try:
            yield
        finally:
            self.given.save_best = self.save_best

    def before_training(self, model: Any) -> Any:
        EarlyStopping.before_training(self, model)
        with self._without_save_best():
            return Foreign.before_training(self, model)

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        _, metric, entries = self._watched(evals_log)
        if self.given.maximize is None:  # It would minimise `f1`, which XGBoost does not have.
            self.given.maximize = self._direction(metric)
        stops = Foreign.after_iteration(self, model, epoch, evals_log)
        round = self.starting_round + epoch
        if model.attr("best_iteration") == str(round):
            self._record(model, round, score_of(entries[-1]))
        return stops

    def after_training(self, model: Any) -> Any:
        model = EarlyStopping.after_training(self, model)
        with self._without_save_best():
            return Foreign.after_training(self, model)

    def _resume(self, *_: Any) -> None:
        """XGBoost's starts afresh after a checkpoint."""
