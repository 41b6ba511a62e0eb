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
from gpuboost.callback import EarlyStopping, TrainingCallback, keep_rounds
from gpuboost.model import predict
from gpuboost.monitoring import Monitor, gather_callbacks
from gpuboost.params import ParamsLike, canonical, parse_params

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
    *,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Boost `num_boost_round` rounds on `dtrain`. The arguments are XGBoost's.

    `evals` are (data, name) pairs that are scored each round. The scores are printed every
    `verbose_eval` rounds and put into `evals_result`. `early_stopping_rounds` watches the last
    metric of the last set; `maximize` says whether higher is better, where its name does not.

    `obj(margins, dtrain)` returns gradients and hessians, and `custom_metric(predictions, data)`
    returns (name, score). `xgb_model`, a Booster, a path or saved bytes, is copied and continued.

    After Ctrl-C or a failed checkpoint, the exception's `booster` holds the finished rounds.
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
    callbacks: Sequence[TrainingCallback] | None = None,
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
        params = canonical(loaded._params) | canonical(params)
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
        if stoppers and earlier is not None:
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
    booster._model = fit.finish()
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
