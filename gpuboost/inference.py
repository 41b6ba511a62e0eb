"""Takes a user's data to a back end, and brings predictions back in XGBoost's shapes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices
from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.dmatrix import DMatrix, as_dataset
from gpuboost.data.inputs.adapters import as_row
from gpuboost.data.inputs.encoder import encoder_for
from gpuboost.data.inputs.few_rows import Cells, NotPlain, read_cells
from gpuboost.data.inputs.table import match_columns
from gpuboost.data.offsets import Offset
from gpuboost.layout import EVERY_OUTPUT
from gpuboost.model import predict
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model, Rounds
from gpuboost.params import Params
from gpuboost.portable.elementary import log

Kind: TypeAlias = Literal["value", "margin", "leaf", "contributions", "interactions"]

# Within these sizes, rows are quicker one at a time than as a batch.
MOST_ROWS = 128
MOST_LINEAR_ROWS = 8
MOST_WALKS = 2**14  # Rows times trees.
MOST_CELLS = 2**11  # Rows times columns, if the cells are converted one by one.

_NUMBER_TYPES = "fd?bBhHiIlL"  # NumPy's letters for float32, float64, bool and the integers.


def backend_for(params: Params, dataset: Dataset) -> Backend:
    """The back end that `device` names, except that data on a GPU stays there."""
    device = dataset.device if dataset.device and ":" not in params.device else params.device
    return select_backend(device, params.nthread)


def blank_model(params: Params, dataset: Dataset) -> Model:
    """The model of no rounds that a user's own gradients are added to."""
    from gpuboost.boosting.start import begin

    return begin(backend_for(params, dataset), params, dataset, None, is_custom=True)[0]


def as_rows(model: Model, data: Any, by_name: bool = True, **reading: Any) -> Dataset:
    """A user's rows as a data set for this model. `reading` holds arguments for a new DMatrix."""
    rows = as_dataset(as_row(data, model.schema), **{"missing": model.missing, **reading})
    if not by_name and isinstance(rows, DMatrix) and rows.feature_names is not None:
        rows = copy.copy(rows)
        rows.feature_names = None
    return rows


def predict_few(
    model: Model,
    params: Params,
    data: Any,
    missing: float,
    kind: Kind,
    rounds: Rounds,
    strict_shape: bool = False,
    by_name: bool = True,
    unseen_categories: str = "other",
) -> Any:
    """The values or margins of a few plain rows on the host, worked out on the calling thread.

    Gives None for anything that needs `predict_rows`, whose results these are to the bit. That
    includes all data that deserves an error or a warning.
    """
    if type(missing) is not float or unseen_categories not in ("other", "missing", "error"):
        return None
    schema, offsets = model.schema, None
    offset = Offset.stored(model.attributes, schema) if schema.empty else None
    needs_encoder = schema.categorical or schema.times or offset or model.has_offset
    if type(data) is np.ndarray and not needs_encoder and data.dtype.char in _NUMBER_TYPES:
        if data.shape[1:] != (schema.n_features,) or not data.size:
            return None
        rows, n_rows = data, len(data)
        if n_rows > 1 and n_rows > _most_rows(model, params):
            return None
    else:
        most_rows = 1
        if type(data) is not dict:
            most_rows = min(_most_rows(model, params), MOST_CELLS // (schema.n_columns or 1)) or 1
        try:
            cells = read_cells(data, schema, most_rows, by_name)
            rows, offsets = _encoded(model, offset, cells, missing, by_name, unseen_categories)
        except NotPlain:
            return None
        n_rows, missing = len(cells[1]), math.nan
    result = predict.few_rows(model, rows, missing, rounds, kind == "value", offsets)
    return result if len(result) == n_rows and not strict_shape else result.reshape(n_rows, -1)


def _most_rows(model: Model, params: Params) -> int:
    """How many rows may go one at a time. A GPU that the user has named gets every batch."""
    if params.device not in ("cpu", "auto"):
        return 1
    if isinstance(model.learner, Linear):
        return MOST_LINEAR_ROWS
    return min(MOST_ROWS, MOST_WALKS // (len(model.learner.trees) or 1))


def _encoded(
    model: Model,
    offset: Offset | None,
    cells: Cells,
    missing: float,
    by_name: bool,
    unseen_categories: str,
) -> tuple[NDArray[np.float64], list[float] | None]:
    """The rows' features, and their offsets if the model names a column for those."""
    schema = model.schema
    # First, since a small file may claim millions of features, which would each get a reader.
    if not cells[1] or not 0 < schema.n_columns - len(schema.empty) <= len(cells[1][0]):
        raise NotPlain
    encoder = encoder_for(schema, missing, unseen_categories)
    rows = encoder.in_order(cells, by_name)
    features = np.array(encoder.features(rows), np.float64)
    if isinstance(model.learner, Linear) and np.isinf(features).any():
        raise NotPlain  # A weight of 0 would make NaN of it, where a DMatrix skips the column.
    if offset is None and not model.has_offset:
        return features, None
    if offset is None or model.n_outputs > 1:
        raise NotPlain
    offsets = [encoder.read_number(row[offset.column]) for row in rows]
    least = 0.0 if offset.kind == "exposure" else -math.inf
    if not all(least < value < math.inf for value in offsets):
        raise NotPlain
    return features, list(map(log, offsets)) if offset.kind == "exposure" else offsets


@notices.once()
def predict_rows(
    model: Model,
    params: Params,
    dataset: Dataset,
    kind: Kind,
    rounds: Rounds,
    strict_shape: bool,
    explain: Callable[..., Any] | None = None,
) -> Any:
    """A NumPy array for data on the host, and a CuPy array for data on a GPU.

    `explain` takes the place of the path-dependent method for "contributions".
    """
    backend = backend_for(params, dataset)
    dataset = dataset if kind == "leaf" else with_own_offset(model, dataset)
    dataset = dataset.needing(model.used_features, model.schema)
    if kind != "leaf":
        _check_offset(backend, model, dataset)
    if kind == "leaf":
        result = predict.leaves(backend, model, dataset, rounds)
    elif kind in ("contributions", "interactions"):
        from gpuboost.model import shap

        # The result is as wide as the model, so data of another width is refused before it is made.
        match_columns(dataset.feature_names, dataset.num_col(), model.schema, model.schema.empty)
        explain = explain or (shap.contributions if kind == "contributions" else shap.interactions)
        result = explain(backend, model, dataset, rounds)
    else:
        result = predict.margins(backend, model, dataset, rounds)
        if kind == "value":
            result = model.objective.predictions(backend, result)
        result = predict.by_row(backend, result)

    n_rows, width, *rest = result.shape
    if strict_shape and kind == "leaf":
        result = result.reshape(n_rows, *_tree_grid(model, rounds))
    elif width == 1 and not strict_shape:
        result = result.reshape(n_rows, *rest)
    if backend.shares_host_memory:
        return result
    if not dataset.on_device:
        return backend.download(result)
    exported = backend.export(result)
    backend.synchronize()  # Or deleting the input would not free it until our next call.
    return exported


@notices.once()
def evaluate(model: Model, params: Params, dataset: Dataset) -> dict[str, float]:
    """The value of each of `eval_metric`, or else of the objective's own metric."""
    from gpuboost import metrics

    backend = backend_for(params, dataset)
    dataset = with_own_offset(model, dataset).needing(model.used_features, model.schema)
    _check_offset(backend, model, dataset)
    names = params.eval_metric
    if not names and not params.disable_default_eval_metric:
        names = (model.objective.default_metric,)
    evaluator = metrics.Evaluator(backend, names, model.objective, dataset.targets(backend), params)
    evaluator.queue(predict.margins(backend, model, dataset, model.resolve_rounds(None)))
    return metrics.read([evaluator])[0]


def with_own_offset(model: Model, dataset: Dataset) -> Dataset:
    """The rows with the offsets in the column that the model names, unless they have others."""
    offset = Offset.stored(model.attributes, model.schema)
    if offset is None or not isinstance(dataset, DMatrix) or "base_margin" in dataset._rows.fields:
        return dataset
    return offset.applied(dataset, model.schema)


def _check_offset(backend: Backend, model: Model, dataset: Dataset) -> None:
    if model.has_offset and dataset.targets(backend).base_margin is None:
        notices.warn(
            "This model was trained with a base_margin (an offset), but these rows have none, so "
            "they start from base_score. Pass their offsets as base_margin."
        )


def _tree_grid(model: Model, rounds: Rounds) -> tuple[int, int, int]:
    """The numbers of rounds, of outputs, and of trees for one output in one round.

    Vector trees serve all outputs at once, which then count as one.
    """
    forest = model.forest("pred_leaf")
    start, stop = rounds
    outputs = forest.outputs[forest.round_starts[start] : forest.round_starts[stop]]
    if EVERY_OUTPUT in outputs and set(outputs) != {EVERY_OUTPUT}:
        raise ValueError(
            "strict_shape cannot arrange the leaves of a model that mixes vector trees with trees "
            "of one output. Leave it out, or choose rounds of one kind with iteration_range."
        )
    served = [EVERY_OUTPUT] if EVERY_OUTPUT in outputs else list(range(model.n_outputs))
    grid = (stop - start, len(served), len(outputs) // max((stop - start) * len(served), 1))
    if outputs != np.repeat(served, grid[2]).tolist() * grid[0]:
        raise ValueError(
            "strict_shape needs the same number of trees for each output in each round, which "
            "this model does not have. Leave it out to get a column for each tree."
        )
    return grid
