"""`train`: the native way to fit a model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuboost import notices, param_values
from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.boosting.fit import Fit, device_for
from gpuboost.boosting.live import LiveModel, copy_model
from gpuboost.boosting.loop import boost
from gpuboost.boosting.scoring import Scorer
from gpuboost.boosting.step import Rows
from gpuboost.callback import EarlyStopping, keep_rounds
from gpuboost.cross_validation import cv as cv  # XGBoost keeps it in this module.
from gpuboost.model import predict
from gpuboost.monitoring import Monitor, gather_callbacks
from gpuboost.params import ParamsLike, canonical, lasting_params, parse_params

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.custom import CustomMetric, CustomObjective
    from gpuboost.data.dataset import Dataset
    from gpuboost.model.model import Model

ModelSource = Booster | str | os.PathLike[str] | bytes | bytearray


def train(
    params: ParamsLike,
    dtrain: Dataset,
    num_boost_round: int = 10,
    evals: Sequence[tuple[Dataset, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: ModelSource | None = None,
    callbacks: Sequence[Any] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Train a model by boosting. The arguments, and their order, are XGBoost's.

    Parameters
    ----------
    params : dict, or list of (name, value)
        The objective, the size of the trees, the device and so on. An unknown name is an error.
    dtrain : DMatrix
        The training rows, with their labels. A paged matrix will do too.
    num_boost_round : int, default 10
        The number of rounds to add.
    evals : list of (DMatrix, str), optional
        Sets to score after each round, each with its name.
    obj : callable, optional
        Your own objective: `obj(margins, dtrain)` returns the gradients and the hessians, in the
        shape of the margins and with any row weights applied.
    maximize : bool, optional
        Whether early stopping takes a higher score as better. By default the metric says.
    early_stopping_rounds : int, optional
        Stop when the last metric of the last of `evals` has not improved for this many rounds.
        The model then has `best_iteration` and `best_score`, and predicts with the rounds up to
        the best one.
    evals_result : dict, optional
        Receives the scores: `evals_result[set name][metric name]` lists one for each round.
    verbose_eval : bool or int, default True
        Print the scores every round (True), every so many rounds, or never (False).
    xgb_model : Booster, path or bytes, optional
        A model to add the rounds to, gpuboost's or a saved one of XGBoost's. It is copied.
    callbacks : list, optional
        Hooks around each round: those of `gpuboost.callback`, or any objects with the methods of
        `TrainingCallback`, such as XGBoost's own.
    custom_metric : callable, optional
        Your own score: `custom_metric(predictions, data)` returns (name, score), or a list of
        those. With `obj`, it is given margins.

    Returns
    -------
    Booster
        The trained model.

    Raises
    ------
    KeyboardInterrupt
        After Ctrl-C. Its `booster` attribute holds the finished rounds, as does that of the
        OSError of a checkpoint that could not be written.

    Examples
    --------
    >>> booster = gb.train(
    ...     {"objective": "binary:logistic", "max_depth": 4},
    ...     gb.DMatrix(X, label=y),
    ...     500,
    ...     evals=[(gb.DMatrix(X_valid, label=y_valid), "valid")],
    ...     early_stopping_rounds=20,
    ... )
    """
    return train_together(
        None,
        params,
        dtrain,
        num_boost_round,
        evals=evals,
        obj=obj,
        maximize=maximize,
        early_stopping_rounds=early_stopping_rounds,
        evals_result=evals_result,
        verbose_eval=verbose_eval,
        xgb_model=xgb_model,
        callbacks=callbacks,
        custom_metric=custom_metric,
    )


@notices.once()
def train_together(
    backend: Backend | None,
    params: ParamsLike,
    dtrain: Dataset,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[Dataset, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: ModelSource | None = None,
    callbacks: Sequence[Any] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """`train` on one worker's rows, joined to the others' by `backend.comm`.

    Every worker calls it with the same arguments.
    """
    n_rounds = param_values.integer(0)("num_boost_round", num_boost_round)
    callbacks = gather_callbacks(callbacks, early_stopping_rounds, maximize, verbose_eval)
    stoppers = [callback for callback in callbacks if isinstance(callback, EarlyStopping)]
    if stoppers and not evals:
        raise ValueError('Early stopping needs a set to watch. Pass evals=[(dvalid, "valid")].')
    earlier = None
    if xgb_model is not None:
        loaded = xgb_model if isinstance(xgb_model, Booster) else Booster(model_file=xgb_model)
        earlier = loaded._model
        params = lasting_params(loaded._params) | canonical(params)
    params = parse_params(params)

    if backend is None:
        backend = select_backend(device_for(params, dtrain), params.nthread)
    try:
        fit = Fit(backend, params, dtrain, evals=evals, model=earlier, obj=obj)
    except KeyboardInterrupt as interrupt:
        keep_rounds(interrupt, None)
        raise
    params = fit.state.params
    booster = Booster._from_model(LiveModel(fit), params)
    metrics = custom_metric, obj is not None
    scorer = Scorer(backend, params, fit.state.model.objective, fit.evals, *metrics)
    monitor = Monitor(booster, [booster], [fit], [scorer], callbacks)
    try:
        monitor.start(params, n_rounds)
        if stoppers and earlier is not None and params.process_type == "default":
            _resume_stopping(stoppers, booster, earlier, fit, metrics)
        boost([fit], n_rounds, monitor)
    except KeyboardInterrupt as interrupt:
        booster._model = fit.collect()
        keep_rounds(interrupt, booster)
        raise
    finally:
        monitor.close()
        if evals_result is not None:
            evals_result.update(monitor.log)
    monitor.collect()
    return monitor.finish()


def _resume_stopping(
    stoppers: Sequence[EarlyStopping],
    booster: Booster,
    earlier: Model,
    fit: Fit,
    metrics: tuple[CustomMetric | None, bool],
) -> None:
    """Score a checkpoint's best round again, so that early stopping can carry on from it."""
    round, backend = earlier.best_iteration, fit.state.backend
    if round is None or earlier.best_score is None:
        return
    best = copy_model(fit.state.model)
    if round + 1 < best.n_rounds:
        if best.booster == "gblinear":
            return
        best = best[: round + 1]
    sets = {
        name: Rows(rows.dataset, rows.targets, predict.margins(backend, best, rows.dataset))
        for name, rows in fit.evals.items()
    }
    scorer = Scorer(backend, fit.state.params, best.objective, sets, *metrics)
    scorer.queue()
    scores = scorer.read()
    log = {name: {metric: [x] for metric, x in found.items()} for name, found in scores.items()}
    for stopper in stoppers:
        stopper._resume(booster, best, earlier.best_score, log)
