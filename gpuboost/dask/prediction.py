"""Predictions for Dask collections, partition by partition and lazily."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np
from distributed import Client, Future

from gpuboost import notices
from gpuboost.booster import Booster
from gpuboost.dask.dmatrix import DaskDMatrix, check_collection, get_client, partitions_of
from gpuboost.dask.partitions import count_rows, no_rows, take_rows
from gpuboost.data.dmatrix import DMatrix
from gpuboost.model.model import Rounds

Predictor = Callable[..., Any]
"""`predictor(model, data, base_margin)` for one partition."""
TRIAL_ROWS = 64  # From all over the first partition.


def predict(
    client: Client | None,
    model: Booster | dict[str, Any] | Future,
    data: Any,
    output_margin: bool = False,
    missing: float | None = None,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: Rounds | None = None,
    strict_shape: bool = False,
) -> Any:
    """`Booster.predict` on the workers, partition by partition and lazily.

    Parameters
    ----------
    client : Client or None
        The cluster to use, or None for the current one.
    model : Booster, dict or Future
        A Booster, what `train` returned, or a Future of either.
    data : DaskDMatrix, Dask array or Dask DataFrame
        The rows.
    output_margin : bool
        Whether to give the sum of the trees, before the objective's link function.
    missing : float, optional
        A value that stands for a missing one. By default, the one that training used.
    pred_leaf : bool
        Whether to give the leaf that each row reaches in each tree.
    pred_contribs : bool
        Whether to give each feature's SHAP value, with the bias last.
    approx_contribs : bool
        Changes nothing: SHAP values are always exact.
    pred_interactions : bool
        Whether to give the SHAP value of each pair of features.
    validate_features : bool
        False takes a DataFrame's columns by position instead of by name.
    iteration_range : (int, int), optional
        The first round to use, and the one after the last. By default, all up to the best round.
    strict_shape : bool
        Whether to keep the axis of outputs when there is only one.

    Returns
    -------
    Dask array, Series or DataFrame
        The rows are in order. A DataFrame gives a Series or DataFrame with its index, if the
        result has at most two axes.
    """
    kind = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    return _predict(client, model, data, None, missing, kind)


def inplace_predict(
    client: Client | None,
    model: Booster | dict[str, Any] | Future,
    data: Any,
    iteration_range: Rounds | None = None,
    predict_type: str = "value",
    missing: float | None = None,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """`predict`, with the arguments of `Booster.inplace_predict`.

    Parameters
    ----------
    client : Client or None
        The cluster to use, or None for the current one.
    model : Booster, dict or Future
        A Booster, what `train` returned, or a Future of either.
    data : DaskDMatrix, Dask array or Dask DataFrame
        The rows.
    iteration_range : (int, int), optional
        The first round to use, and the one after the last. By default, all up to the best round.
    predict_type : {"value", "margin"}
        Whether to give predictions, or the sum of the trees before the link function.
    missing : float, optional
        A value that stands for a missing one. By default, the one that training used.
    validate_features : bool
        False takes a DataFrame's columns by position instead of by name.
    base_margin : Dask collection, optional
        The margins that the rows start from, in place of `base_score`.
    strict_shape : bool
        Whether to keep the axis of outputs when there is only one.

    Returns
    -------
    Dask array, Series or DataFrame
        The rows are in order. A DataFrame gives a Series or DataFrame with its index, if the
        result has at most two axes.
    """
    if predict_type not in ("value", "margin"):
        raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
    kind = {
        "output_margin": predict_type == "margin",
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    return _predict(client, model, data, base_margin, missing, kind)


def _predict(
    client: Client | None,
    model: Any,
    data: Any,
    base_margin: Any,
    missing: float | None,
    kind: dict[str, Any],
) -> Any:
    client = get_client(client)
    model = model.result() if isinstance(model, Future) else model
    booster = model.get("booster") if isinstance(model, dict) else model
    if not isinstance(booster, Booster):
        raise TypeError(f"model must be a Booster or train's result, not {type(model).__name__}.")
    options = data._options if isinstance(data, DaskDMatrix) else {"missing": missing}
    if options["missing"] is None:
        options = options | {"missing": booster._model.missing}
    predictor = functools.partial(_predict_partition, options=options, kind=kind)
    return map_rows(client, predictor, for_tasks(booster), data, base_margin)


def _predict_partition(
    booster: Booster, data: Any, base_margin: Any, options: dict[str, Any], kind: dict[str, Any]
) -> Any:
    return booster.predict(DMatrix(data, base_margin=base_margin, **options), **kind)


def for_tasks(booster: Booster) -> Booster:
    """The same model on one thread unless told otherwise, since Dask runs a task on each."""
    shared = Booster._from_model(booster._model, booster._params)
    shared.set_param("nthread", booster._params.nthread or 1)
    return shared


def map_rows(client: Client, predictor: Predictor, model: Any, data: Any, base_margin: Any) -> Any:
    """The lazy results of `predictor`. A trial on a few rows finds their shape and any mistake."""
    if base_margin is not None and isinstance(data, DaskDMatrix):
        raise TypeError("Give base_margin to the DaskDMatrix, or pass a Dask array or DataFrame.")
    source: Any = data if hasattr(data, "iloc") else None
    if base_margin is not None:
        data = DaskDMatrix(client, data, base_margin=base_margin)
    lengths: list[Any]
    if isinstance(data, DaskDMatrix):
        parts = [dask.delayed(part) for part in data._fields["data"]]
        margins = data._optional("base_margin")
        lengths, empty = data._lengths, data._empty["data"]
    else:
        data = check_collection("data", data)
        parts, margins = partitions_of(data), [None] * data.npartitions
        lengths = data.chunks[0] if source is None else [np.nan] * len(parts)
        empty = dask.delayed(no_rows)(parts[0])

    model = dask.delayed(model, traverse=False)
    trial = dask.delayed(_try_out)(predictor, model, parts[0], margins[0])
    sample, messages = client.compute(trial).result()
    for message in messages:
        notices.warn(message)
    fits_frame = source is not None and sample.ndim <= 2 and isinstance(sample, np.ndarray)
    if fits_frame and base_margin is None:
        meta = _with_index(sample, data._meta)
        return data.map_partitions(_predict_frame, predictor, model, meta=meta)
    results = [dask.delayed(predictor)(model, *pair) for pair in zip(parts, margins, strict=True)]
    if fits_frame:
        return importlib.import_module("dask.dataframe").from_delayed(
            [dask.delayed(_with_index)(*pair) for pair in zip(results, parts, strict=True)],
            meta=_with_index(sample, empty),
            divisions=source.divisions if source.known_divisions else None,
            verify_meta=False,
        )
    blocks = [
        dask.array.from_delayed(result, (length, *sample.shape[1:]), sample.dtype, meta=sample)
        for result, length in zip(results, lengths, strict=True)
    ]
    return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


def _try_out(predictor: Predictor, model: Any, data: Any, margins: Any) -> tuple[Any, list[str]]:
    """A result of no rows, and the warnings that the user would not see on a worker."""
    spread = 0, count_rows(data), count_rows(data) // TRIAL_ROWS + 1
    few = (None if part is None else take_rows(part, *spread) for part in (data, margins))
    with notices.once(silent=True) as messages:
        return predictor(model, *few)[:0].copy(), messages


def _predict_frame(frame: Any, predictor: Predictor, model: Any) -> Any:
    return _with_index(predictor(model, frame, None), frame)


def _with_index(values: Any, frame: Any) -> Any:
    pandas = importlib.import_module("pandas")
    if values.ndim == 1:
        return pandas.Series(values, frame.index, name="prediction")
    return pandas.DataFrame(values, frame.index)
