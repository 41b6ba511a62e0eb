"""Lets an Optuna study end the trials that do not promise."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NoReturn, Self

from gpuboost.callback.base import EvalsLog, Watcher, score_of
from gpuboost.notices import warn

if TYPE_CHECKING:
    from gpuboost.booster import Booster

_PRUNED = "optuna_pruned"  # The model's attribute by which a worker tells the client.


class OptunaPruningCallback(Watcher):
    """Reports each round's score to an Optuna trial, and ends the fit if the study prunes it.

    It works under `train`, `cv` and an estimator's `fit`, also on Dask. The step of a report is
    the round, counted from 0 in this call. A pruned fit raises `optuna.TrialPruned`, which
    `study.optimize` catches.

    A pruner takes the study's direction for that of the score. If the study maximises and the
    metric is a loss, or the other way round, it would prune the best trials, so this warns.

    Parameters
    ----------
    trial : optuna.trial.Trial
        The trial that the study gave to your objective function.
    observation_key : str
        The score to report, as "SET-METRIC": "valid-auc" for `evals=[(data, "valid")]`,
        "validation_0-auc" for an estimator's first `eval_set` or its `validation_fraction`, and
        "test-auc" for the mean over the folds of `cv`.
    """

    _is_on_worker = False

    def __init__(self, trial: Any, observation_key: str) -> None:
        if not all(callable(getattr(trial, name, None)) for name in ("report", "should_prune")):
            raise TypeError(
                f"trial must be the Optuna trial that the objective function is given, "
                f"not {trial!r}."
            )
        if not isinstance(observation_key, str):
            raise TypeError(
                f"observation_key must be a string such as 'valid-auc', not {observation_key!r}."
            )
        self.trial = trial
        self.observation_key = observation_key
        self._is_pruned = False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """scikit-learn's `clone` must not copy the study, which would then hear no reports."""
        return copy.copy(self)

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        metric, entries = self._watched(evals_log)
        if epoch == 0:
            self._warn_if_backwards(metric)
        self.trial.report(score_of(entries[-1]), step=epoch)
        self._is_pruned = bool(self.trial.should_prune())
        if self._is_pruned and not self._is_on_worker:
            _prune(epoch)
        return self._is_pruned

    def after_training(self, model: Any) -> Any:
        if self._is_pruned and self._is_on_worker:
            model.set_attr(**{_PRUNED: True})
        return model

    def _runs_on(self, rank: int) -> bool:
        return rank == 0

    def _for_workers(self) -> Self:
        """A copy that stops the workers in good order, and leaves the raising to the client."""
        sent = copy.copy(self)
        sent._is_on_worker = True
        return sent

    def _after_workers(self, model: Booster, evals_log: EvalsLog) -> None:
        """The worker had a copy of the trial, so a study in memory has yet to hear the scores."""
        scores = self._watched(evals_log)[1] if evals_log else []
        for epoch, score in enumerate(scores):
            self.trial.report(score, step=epoch)
        if model.attr(_PRUNED):
            _prune(len(scores) - 1)

    def _watched(self, evals_log: EvalsLog) -> tuple[str, list[Any]]:
        """The name of the metric, and its entries in the log."""
        known = {
            f"{data}-{metric}": (metric, entries)
            for data, metrics in evals_log.items()
            for metric, entries in metrics.items()
        }
        if not known:
            raise ValueError(
                "Pruning needs a score to report. Pass evals=[(data, name)] to train, or give "
                "an estimator eval_set or validation_fraction."
            )
        if self.observation_key not in known:
            raise ValueError(
                f"observation_key is {self.observation_key!r}, but this fit's scores are "
                f"{list(known)}. Use one of those, or add the metric to eval_metric."
            )
        return known[self.observation_key]

    def _warn_if_backwards(self, metric: str) -> None:
        directions = getattr(getattr(self.trial, "study", None), "directions", ())
        is_gain = self._direction(metric)
        opposite = "MINIMIZE" if is_gain else "MAXIMIZE"
        if is_gain is not None and [direction.name for direction in directions] == [opposite]:
            warn(
                f"The study has direction={opposite.lower()!r}, but a "
                f"{'higher' if is_gain else 'lower'} {metric!r} is better, so a pruner that "
                "compares trials will end the best ones. Change the direction, or report a "
                "metric that runs the same way as the objective's value."
            )


def _prune(epoch: int) -> NoReturn:
    import optuna

    raise optuna.TrialPruned(f"The trial was pruned after round {epoch}.")
