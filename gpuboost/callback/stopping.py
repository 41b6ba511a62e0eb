"""Early stopping."""

from __future__ import annotations

import math
from typing import Any

from gpuboost import param_values
from gpuboost.booster import Booster
from gpuboost.boosting.live import copy_model
from gpuboost.callback.base import EvalsLog, Watcher, score_of
from gpuboost.model.model import Model
from gpuboost.notices import warn

_EARLY_ROUNDS = 5


class EarlyStopping(Watcher):
    """Stops when a score has not improved for `rounds` rounds.

    It records `best_iteration` and `best_score` on the model, which then predicts with the rounds
    up to the best one. Each fit starts it afresh, so one object can serve many.

    Parameters
    ----------
    rounds : int
        The number of rounds to wait for a better score.
    metric_name : str, optional
        The metric to watch. By default it is the last one.
    data_name : str, optional
        The evaluation set to watch. By default it is the last one. An estimator names its sets
        "validation_0", "validation_1" and so on, and `cv` has "train" and "test".
    maximize : bool, optional
        Whether a higher score is better. By default the metric says.
    save_best : bool, default False
        Whether to cut the rounds after the best one off the model. Not for `cv`.
    min_delta : float, default 0
        A score must beat the best so far by more than this to count as better.

    Attributes
    ----------
    stopping_history : dict
        The watched score of each round of the latest fit, as `{set: {metric: [scores]}}`.
    best_scores : dict
        In the same form, those scores that were the best so far.
    current_rounds : int
        The number of rounds since the best one.
    starting_round : int
        The number of rounds that the model had when the fit began.
    data : str or None
        `data_name`, under the name that XGBoost keeps it by.
    """

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        self.rounds = param_values.integer(1)("The number of early stopping rounds", rounds)
        self.metric_name = metric_name
        self.data_name = self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = param_values.number(0)("min_delta", min_delta)
        self._restart(0)

    def _restart(self, n_rounds: int) -> None:
        self.stopping_history: EvalsLog = {}
        self.best_scores: EvalsLog = {}
        self.current_rounds = 0
        self.starting_round = n_rounds
        self._best: tuple[int, float] | None = None
        self._best_models: dict[int, Model] = {}  # By fold. Only those that cannot be sliced.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickles of version 0.1.0 lack the attributes that describe the latest fit."""
        self._restart(state.get("_start", 0))
        self.data = state.get("data_name")
        vars(self).update(state)

    def before_training(self, model: Any) -> Any:
        if self.save_best and not isinstance(model, Booster):
            raise ValueError(
                "save_best has no use in cv, whose table and models end at the best round "
                "anyway. Leave it out."
            )
        self._restart(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        data, metric, entries = self._watched(evals_log)
        self.stopping_history.setdefault(data, {}).setdefault(metric, []).append(entries[-1])
        round, score = self.starting_round + epoch, score_of(entries[-1])
        if self._best is None or self._improves(metric, score, self._best[1]):
            self.best_scores.setdefault(data, {}).setdefault(metric, []).append(entries[-1])
            self._record(model, round, score)
        assert self._best is not None
        self.current_rounds = round - self._best[0]
        return self.current_rounds >= self.rounds

    def after_training(self, model: Any) -> Any:
        best_models, self._best_models = self._best_models, {}
        if self._best is None:
            return model
        if not isinstance(model, Booster):
            for fold, best in best_models.items():
                model.cvfolds[fold].bst._model = best
            model.mark_best()
            return model
        if best_models:
            model = Booster._from_model(best_models[0], model._params)
        elif self.save_best:
            model = model[: self._best[0] + 1]
        else:
            return model
        model.best_iteration, model.best_score = self._best
        return model

    def _resume(self, model: Booster, best: Model, score: float, evals_log: EvalsLog) -> None:
        """Keep an earlier fit's best round, if that fit was still waiting on this very score.

        `evals_log` holds what `best`, the model up to that round, scores in this fit.
        """
        data, metric, entries = self._watched(evals_log)
        is_same = math.isclose(entries[-1], score, rel_tol=1e-12)
        if is_same and self.starting_round - best.n_rounds < self.rounds:
            self.best_scores = {data: {metric: [score]}}
            self._record(model, best.n_rounds - 1, score, best)

    def _record(self, model: Any, round: int, score: float, best: Model | None = None) -> None:
        self._best = model.best_iteration, model.best_score = round, score
        boosters = [model] if isinstance(model, Booster) else [fold.bst for fold in model.cvfolds]
        # These boosters change earlier rounds, so the best one cannot be sliced out afterwards.
        self._best_models = {
            fold: copy_model(best or booster._model)
            for fold, booster in enumerate(boosters)
            if booster._params.drops_trees or booster._params.booster == "gblinear"
        }

    def _improves(self, metric: str, score: float, best: float) -> bool:
        if math.isnan(best):
            return not math.isnan(score)
        return (score - best if self._direction(metric) else best - score) > self.min_delta

    def _direction(self, metric: str) -> bool | None:
        """Whether higher is better. If nothing says, the score is minimised."""
        if self.maximize is not None:
            return self.maximize
        return super()._direction(metric)

    def _warn_if_backwards(self, evals_log: EvalsLog) -> None:
        """A score of unknown direction that rises from near its start is likely to be a gain."""
        if not evals_log:
            return
        _, metric, entries = self._watched(evals_log)
        scores = [score_of(entry) for entry in entries]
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

    def _watched(self, evals_log: EvalsLog) -> tuple[str, str, list[Any]]:
        """The names of the set and the metric, and their entries in the log."""
        if not evals_log:
            raise ValueError(
                "Early stopping needs a score to watch. Pass evals=[(data, name)], and a metric "
                "if the default one is disabled."
            )
        data, metrics = _pick("data_name", self.data_name, evals_log)
        return data, *_pick("metric_name", self.metric_name, metrics)


def _pick(argument: str, name: str | None, entries: dict[str, Any]) -> tuple[str, Any]:
    name = next(reversed(entries)) if name is None else name
    if name not in entries:
        raise ValueError(f"EarlyStopping's {argument} is {name!r}; use one of {list(entries)}.")
    return name, entries[name]
