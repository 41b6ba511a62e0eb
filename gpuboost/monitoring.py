"""Scores each round, keeps the log and runs the callbacks, for `train` and `cv` alike."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.boosting.fit import Fit
from gpuboost.boosting.scoring import Scorer, Scores
from gpuboost.callback import EarlyStopping, EvaluationMonitor, TrainingCallback
from gpuboost.callback.base import Watcher, score_of
from gpuboost.callback.foreign import Foreign, accept_callbacks, prints_scores
from gpuboost.params import Params, canonical, lasting_params, parse_params

PROGRESS_DELAY = 1.0  # Seconds. A quicker fit draws no bar.


class ProgressBar(TrainingCallback):
    """A bar on standard error, with the latest score. It is erased at the end."""

    def __init__(self, n_rounds: int) -> None:
        from tqdm import tqdm

        self.bar = tqdm(total=n_rounds, unit="round", leave=False, delay=PROGRESS_DELAY)

    def after_iteration(self, model: Any, epoch: int, evals_log: TrainingCallback.EvalsLog) -> bool:
        if evals_log:
            data, metrics = next(reversed(evals_log.items()))
            metric, scores = next(reversed(metrics.items()))
            self.bar.set_postfix_str(f"{data}-{metric}: {score_of(scores[-1]):.5g}", refresh=False)
        self.bar.update()
        return False


def gather_callbacks(
    callbacks: Iterable[Any] | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    verbose_eval: bool | int | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """Early stopping comes first, so that the others see the best round up to date."""
    given = accept_callbacks(callbacks)
    if early_stopping_rounds:
        given.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    if verbose_eval:
        given.append(EvaluationMonitor(period=verbose_eval, show_stdv=show_stdv))
    return sorted(given, key=lambda callback: not isinstance(callback, EarlyStopping))


class Monitor:
    """The round loop's observer. Callbacks are shown `model`, which stands for `boosters`."""

    def __init__(
        self,
        model: Any,
        boosters: Sequence[Booster],
        fits: Sequence[Fit],
        scorers: Sequence[Scorer],
        callbacks: Sequence[TrainingCallback],
    ) -> None:
        self.log: TrainingCallback.EvalsLog = {}
        self._model, self._scorers = model, scorers
        self._pairs = list(zip(boosters, fits, strict=True))
        for fit, scorer in zip(fits, scorers, strict=True):
            fit.queue_scores = scorer.queue
        self._has_evals = any(fit.evals for fit in fits)
        self._comm = fits[0].state.backend.comm  # A callback that stops one worker stops all.
        self._rank = self._comm.rank
        self._callbacks = [callback for callback in callbacks if callback._runs_on(self._rank)]
        self._stoppers = [c for c in callbacks if isinstance(c, EarlyStopping)]
        for callback in callbacks:
            if isinstance(callback, Watcher):
                callback._directions = scorers[0].directions
        self._progress: ProgressBar | None = None

    def start(self, params: Params, n_rounds: int) -> None:
        for callback in self._callbacks:
            if callback.before_training(self._model) is not self._model:
                raise TypeError(
                    f"{_name(callback)}.before_training must return the model it was given."
                )
        prints = self._has_evals and any(map(prints_scores, self._callbacks))
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        if is_terminal and params.verbosity > 0 and self._rank == 0 and not prints:
            self._progress = ProgressBar(n_rounds)
            self._callbacks.append(self._progress)

    def before_round(self, epoch: int) -> bool:
        stops = [c.before_iteration(self._model, epoch, self.log) for c in self._callbacks]
        for booster, fit in self._pairs:
            fit.adjust(booster._params)
        return any(self._comm.allgather(any(stops)))

    def after_round(self, epoch: int) -> bool:
        if self._has_evals:
            self._append([scorer.read() for scorer in self._scorers])
        stops = [c.after_iteration(self._model, epoch, self.log) for c in self._callbacks]
        return any(self._comm.allgather(any(stops)))

    def close(self) -> None:
        if self._progress is not None:
            self._progress.bar.close()

    def collect(self) -> None:
        """Give each Booster its finished model, and the parameters that outlast the fit."""
        for booster, fit in self._pairs:
            booster._model = fit.finish()
            latest = lasting_params(booster._params)  # Callbacks may have set some since.
            booster._params = parse_params(canonical(fit.final_params()) | latest)

    def finish(self) -> Any:
        """The model that the last callback returns."""
        for stopper in self._stoppers:
            stopper._warn_if_backwards(self.log)
        model = self._model
        for callback in self._callbacks:
            model = callback.after_training(model)
            if not isinstance(model, type(self._model)):
                raise TypeError(f"{_name(callback)}.after_training must return the model.")
        return model

    def _append(self, by_fit: Sequence[Scores]) -> None:
        for data, metrics in by_fit[0].items():
            for metric, value in metrics.items():
                entry: Any = value
                if not isinstance(self._model, Booster):
                    values = np.array([scores[data][metric] for scores in by_fit])
                    entry = float(values.mean()), float(values.std())
                self.log.setdefault(data, {}).setdefault(metric, []).append(entry)


def _name(callback: TrainingCallback) -> str:
    return type(callback.given if isinstance(callback, Foreign) else callback).__name__
