"""The four hooks that a callback has, and the log of scores that they are shown."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from gpuboost.metrics import direction_of

if TYPE_CHECKING:
    from gpuboost.booster import Booster

EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]


def score_of(entry: float | tuple[float, float]) -> float:
    """The score in an entry of the log, which in `cv` is a pair (mean, standard deviation)."""
    return entry[0] if isinstance(entry, tuple) else entry


class TrainingCallback:
    """The base class of callbacks. Override the methods that you need.

    An object of any other class is a callback too if it has one or more of these four methods, so
    those written for XGBoost work as they are.

    In `cv`, the `model` that a method gets stands for all the folds. It has `set_param`,
    `set_attr`, `attr`, `num_boosted_rounds` and `best_iteration`, and each of its `cvfolds` has
    `dtrain`, `dtest` and the Booster `bst`. On Dask, each worker runs a copy of the callback.
    """

    EvalsLog: TypeAlias = EvalsLog

    def before_training(self, model: Any) -> Any:
        """Runs once, before the first round.

        Parameters
        ----------
        model : Booster
            The model that will be trained. It holds the rounds of `xgb_model`, if there is one.

        Returns
        -------
        Booster
            That same `model`.
        """
        return model

    def after_training(self, model: Any) -> Any:
        """Runs once, after the last round.

        Parameters
        ----------
        model : Booster
            The trained model, as the callback before this one returned it.

        Returns
        -------
        Booster
            The model that `train` should return: `model`, or a slice of it, say.
        """
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Runs before each round.

        Parameters
        ----------
        model : Booster
            The model so far. What `set_param` changes applies to the coming round.
        epoch : int
            The coming round, counted from 0 in this call.
        evals_log : dict
            The scores of the finished rounds, as in `after_iteration`.

        Returns
        -------
        bool
            True to stop training, without this round.
        """
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Runs after each round, once it has been scored.

        Parameters
        ----------
        model : Booster
            The model so far, with this round in it.
        epoch : int
            The round, counted from 0 in this call.
        evals_log : dict
            `evals_log[set name][metric name]` lists a score for each of this call's rounds. In
            `cv` each is a pair (mean, standard deviation) over the folds.

        Returns
        -------
        bool
            True to stop training.
        """
        return False

    def _runs_on(self, rank: int) -> bool:
        """Whether the worker of that rank runs this callback."""
        return True

    def _for_workers(self) -> TrainingCallback:
        """What a cluster's workers are sent copies of."""
        return self

    def _after_workers(self, model: Booster, evals_log: EvalsLog) -> None:
        """Runs on the client once those copies have finished."""


class Watcher(TrainingCallback):
    """A callback that judges a score, and so must know which way is better."""

    _directions: Mapping[str, bool | None] = MappingProxyType({})  # Each fit sets its own.

    def _direction(self, metric: str) -> bool | None:
        """Whether higher is better, or None if nothing says."""
        return self._directions.get(metric, direction_of(metric))
