"""`train` on a cluster: start a task on each worker that holds rows, and watch over them."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
import distributed
from distributed import Client, Future

from gpuboost.booster import Booster
from gpuboost.callback import EvaluationMonitor
from gpuboost.callback.foreign import accept_callbacks
from gpuboost.config import get_config
from gpuboost.dask.dmatrix import DaskDMatrix, get_client
from gpuboost.dask.links import PeerLost, accept_links
from gpuboost.dask.worker import Plan, Share, print_on_client, train_worker
from gpuboost.notices import warn
from gpuboost.params import ParamsLike, canonical, parse_params

if TYPE_CHECKING:
    from gpuboost.boosting.custom import CustomMetric, CustomObjective
    from gpuboost.training import ModelSource

POLL_SECONDS = 0.5
PATIENCE = 10  # Polls to wait for the cause, once a worker has reported losing another.


class WorkerLostError(RuntimeError):
    """A worker died or became unreachable during training."""


def train(
    client: Client | None,
    params: ParamsLike,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: ModelSource | None = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[Any] | None = None,
    custom_metric: CustomMetric | None = None,
    *,
    maximize: bool | None = None,
) -> dict[str, Any]:
    """`gpuboost.train` on the workers that hold the rows.

    The model is the one that a single process would train on the same rows in the same order.
    Each worker runs its own copy of `obj`, `custom_metric` and the callbacks.

    Parameters
    ----------
    client : Client or None
        The cluster to use, or None for the current one.
    params : dict or list of pairs
        The training parameters. `nthread` defaults to each worker's number of threads.
    dtrain : DaskDMatrix
        The training rows.
    num_boost_round : int
        The most rounds to add.
    evals : list of (DaskDMatrix, str), optional
        The data to score after each round, each with a name for the log.
    obj : function, optional
        `obj(margins, dtrain)` gives the gradients and hessians of one worker's rows.
    early_stopping_rounds : int, optional
        Stop after so many rounds in which the last metric did not improve on the last of `evals`.
    xgb_model : Booster, path or bytes, optional
        A model to continue. It is not changed, and a file is read by the client.
    verbose_eval : bool or int
        Whether the client prints the scores, or every how many rounds.
    callbacks : list, optional
        Objects with the methods of `gpuboost.callback.TrainingCallback`. They must pickle.
    custom_metric : function, optional
        `custom_metric(predictions, data)` gives (name, score) for one worker's rows. The workers'
        scores are averaged by their numbers of rows.
    maximize : bool, optional
        Whether a higher score is better, where the metric's name does not say.

    Returns
    -------
    dict
        "booster" is an ordinary Booster, and "history" is `{name: {metric: [each round's score]}}`.

    Raises
    ------
    WorkerLostError
        If a worker dies or leaves.
    """
    client = get_client(client)
    params = canonical(params)
    parse_params(params)
    matrices, named = _distinct_sets(dtrain, evals)
    callbacks = accept_callbacks(callbacks)
    if verbose_eval:
        callbacks.append(EvaluationMonitor(period=int(verbose_eval), logger=print_on_client))
    if xgb_model is not None and not isinstance(xgb_model, Booster):
        xgb_model = Booster(model_file=xgb_model)  # The workers may not see this machine's files.
    arguments = {
        "params": params,
        "num_boost_round": num_boost_round,
        "obj": obj,
        "maximize": maximize,
        "early_stopping_rounds": early_stopping_rounds,
        "xgb_model": xgb_model,
        "verbose_eval": False,
        "callbacks": [callback._for_workers() for callback in callbacks],
        "custom_metric": custom_metric,
        "config": get_config(),
    }
    tasks = _start(client, matrices, named, cloudpickle.dumps(arguments))
    try:
        booster, history, messages = _wait(client, tasks)
    finally:
        client.cancel(list(tasks.values()))  # The workers notice, and stop.
    for message in messages:
        warn(message)
    for callback in callbacks:
        callback._after_workers(booster, history)
    return {"booster": booster, "history": history}


def _distinct_sets(
    dtrain: DaskDMatrix, evals: Sequence[tuple[DaskDMatrix, str]] | None
) -> tuple[list[DaskDMatrix], list[tuple[int, str]]]:
    if not isinstance(dtrain, DaskDMatrix):
        raise TypeError(
            f"dtrain must be a DaskDMatrix, not {type(dtrain).__name__}. "
            "Make one with DaskDMatrix(client, X, y)."
        )
    matrices, named = [dtrain], []
    for entry in [evals] if isinstance(evals, DaskDMatrix) else evals or ():
        match entry:
            case [DaskDMatrix() as matrix, str(name)]:
                if matrix not in matrices:
                    matrices.append(matrix)
                named.append((matrices.index(matrix), name))
            case _:
                raise TypeError("evals must be a list of (DaskDMatrix, name) pairs.")
    return matrices, named


def _start(
    client: Client, matrices: list[DaskDMatrix], named: list[tuple[int, str]], arguments: bytes
) -> dict[str, Future]:
    """A task on each worker, by address in order of rank."""
    held = [matrix._locate(client) for matrix in matrices]
    addresses = list(dict.fromkeys(address for places in held for address in places))
    fit = uuid.uuid4().hex
    try:
        client.run(accept_links, workers=addresses)
    except OSError as error:
        raise _lost(f"a worker could not be reached ({error})") from None
    tasks = {}
    for rank, address in enumerate(addresses):
        own = [(m, places.get(address, [])) for m, places in zip(matrices, held, strict=True)]
        shares = [Share(indices, m._empty, m._options, m._max_bin) for m, indices in own]
        tasks[address] = client.submit(
            functools.partial(train_worker, Plan(fit, addresses, shares, named, arguments)),
            [[matrix._partition(index) for index in indices] for matrix, indices in own],
            key=f"gpuboost-train-{fit}-{rank}",
            workers=[address],
            allow_other_workers=False,
        )
    return tasks


def _wait(client: Client, tasks: dict[str, Future]) -> Any:
    """Rank 0's result, or else the first cause of failure rather than its echoes."""
    echoes, polls = {}, 0
    while True:
        pending = [task for task in tasks.values() if not task.done()]
        with contextlib.suppress(TimeoutError, distributed.CancelledError):
            distributed.wait(pending, POLL_SECONDS)
        for address, task in tasks.items():
            if task.status == "error" and address not in echoes:
                error = task.exception()
                if not isinstance(error, PeerLost | distributed.KilledWorker):
                    task.result()
                echoes[address] = error
        if gone := sorted(set(tasks) - set(client.nthreads())):
            raise _lost(f"the worker at {gone[0]} died or left the cluster")
        if all(task.status == "finished" for task in tasks.values()):
            with contextlib.suppress(TimeoutError):  # Its worker may die even now.
                return next(iter(tasks.values())).result(timeout=10)
        polls += bool(echoes) or any(task.cancelled() for task in tasks.values())
        if polls > PATIENCE:
            raise _lost(str(next(iter(echoes.values()), "its tasks were cancelled")))


def _lost(cause: str) -> WorkerLostError:
    return WorkerLostError(
        f"Training stopped because {cause}. The workers' logs say why; running out of memory is "
        "the usual cause. To carry on, pass the last TrainingCheckPoint file as xgb_model."
    )
