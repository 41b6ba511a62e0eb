"""Margins and leaves of a model, on any back end.

Margins are float64 (n_outputs, n_rows). `rounds` is (start, stop) as `Model.resolve_rounds` gives
it, or None for every round. Nothing here waits for the device.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.walks import BREAK_EVEN
from gpuboost.data.inputs.table import stored_missing
from gpuboost.layout import Array, DenseValues, SparseValues, Tree, VectorTree
from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear, add_dense_terms, add_sparse_terms
from gpuboost.model.model import Model, Rounds
from gpuboost.model.packing import Packed, upload_bundle
from gpuboost.objectives.links import OF_ONE_MARGIN
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill

if TYPE_CHECKING:
    from gpuboost.data.dataset import Dataset

FEWEST_RANKED_ROWS = 16  # A smaller batch does not repay a tile of ranks.


def margins(
    backend: Backend, model: Model, dataset: Dataset, rounds: Rounds | None = None
) -> Array:
    """The base margin plus what those rounds add."""
    result = base_margins(backend, model, dataset)
    if isinstance(model.learner, Linear):
        add_linear(backend, model, model.learner, dataset, result)
    else:
        add_trees(backend, model, model.learner, dataset, result, rounds)
    return result


def base_margins(backend: Backend, model: Model, dataset: Dataset) -> Array:
    """A new array of the data set's own base margins, or else the model's."""
    n_rows = dataset.num_row()
    result = backend.empty((model.n_outputs, n_rows), np.float64)
    given = dataset.targets(backend).base_margin
    if given is None:
        for output, margin in enumerate(model.base_margin):
            backend.for_each(fill, n_rows, result[output], float(margin))
    elif len(given) != model.n_outputs:
        raise ValueError(
            f"base_margin has {len(given)} values for each row, but the model has "
            f"{model.n_outputs} outputs. Give it the shape ({n_rows}, {model.n_outputs})."
        )
    else:
        backend.copy_into(result, given)
    return result


def add_trees(
    backend: Backend,
    model: Model,
    forest: Forest,
    dataset: Dataset,
    margins: Array,
    rounds: Rounds | None = None,
) -> None:
    """Add a forest's weighted trees in order. `model` gives the schema and the rules."""
    trees = forest.trees_of(rounds)
    packed = forest.packed(model.schema.n_features, model.xgboost_rules)
    stage = None
    for first_row, values in dataset.batches(backend, model.schema):
        if not trees:  # A fit starts so. The data is checked, but no kernel need be compiled.
            continue
        if stage is None:
            break_even = backend.walks.break_even(packed.joined, trees, values)
            stage, form = _quicker(backend, packed, trees, dataset, break_even)
        stage.add_margins(form, trees, values, margins, first_row)


def add_tree(
    backend: Backend,
    model: Model,
    tree: Tree | VectorTree,
    dataset: Dataset,
    margins: Array,
    scale: float = 1.0,
) -> None:
    """Add `scale` times the leaves of a tree on the back end to `margins`.

    Those are one output's (n_rows,) for a scalar tree, and (n_outputs, n_rows) for a vector tree.
    """
    walks, rules = backend.walks, model.xgboost_rules
    for first_row, values in dataset.batches(backend, model.schema):
        if isinstance(tree, VectorTree):
            walks.add_vector_tree(tree, float(scale), rules, values, margins, first_row)
        else:
            part = margins[first_row : first_row + values.n_rows]
            walks.add_tree(tree, float(scale), rules, values, part)


def add_linear(
    backend: Backend, model: Model, linear: Linear, dataset: Dataset, margins: Array
) -> None:
    """Add the bias, then each feature's term in turn."""
    weights, bias = backend.upload(linear.weights), backend.upload(linear.bias)
    for first_row, values in dataset.batches(backend, model.schema):
        program = add_sparse_terms if isinstance(values, SparseValues) else add_dense_terms
        arguments = (weights, bias, len(bias), values, margins, first_row, margins.shape[1])
        backend.for_each(program, values.n_rows, *arguments, cost=20 * len(bias))


def leaves(backend: Backend, model: Model, dataset: Dataset, rounds: Rounds | None = None) -> Array:
    """The node at which each row ends in each tree: int32 (n_rows, n_trees)."""
    forest = model.forest("pred_leaf")
    trees = forest.trees_of(rounds)
    result = backend.empty((dataset.num_row(), len(trees)), np.int32)
    packed = forest.packed(model.schema.n_features, model.xgboost_rules)
    stage, form = _quicker(backend, packed, trees, dataset, BREAK_EVEN)
    for first_row, values in dataset.batches(backend, model.schema):
        stage.find_leaves(form, trees, values, result, first_row)
    return result


def few_rows(
    model: Model,
    rows: NDArray[Any],
    missing: float,
    rounds: Rounds | None = None,
    converts: bool = False,
    offsets: list[float] | None = None,
) -> NDArray[np.float64]:
    """The margins of host rows, or if it `converts` them the predictions: flat, row after row.

    It takes a row at a time, on the calling thread and with no data set. `rows` holds the schema's
    `n_features` numbers for each, in any shape, with categories as codes. `offsets` take the place
    of the base margin of a model with one output.
    """
    if missing == missing:
        missing = stored_missing(missing, rows.dtype)
    values, n_features = np.asarray(rows, float).ravel(), model.schema.n_features
    n_rows, learner = len(values) // n_features, model.learner
    if not n_rows or len(values) != n_rows * n_features:
        raise ValueError(f"data has {len(values)} values, but a row has {n_features} features")
    if offsets is not None:
        result = np.array(offsets, np.float64)
    elif n_rows == 1:
        result = model.base_margin.astype(float)
    else:
        result = np.full((n_rows, model.n_outputs), model.base_margin, np.float64).ravel()
    if isinstance(learner, Linear):
        pairs = zip(values.reshape(n_rows, -1), result.reshape(n_rows, -1), strict=True)
        with np.errstate(over="ignore", invalid="ignore"):  # As on a back end.
            result = np.concatenate([learner.add_row(row, missing, start) for row, start in pairs])
    elif quick := (packed := learner.packed(n_features, model.xgboost_rules)).one_row:
        link = OF_ONE_MARGIN.get(model.objective.kind.link) if converts else None
        quick.add(learner.trees_of(rounds), values, missing, result, link or _as_it_is)
        if link:
            return result
    else:
        dense = DenseValues(values, n_rows, n_features, n_features, 1, float(missing))
        walks, trees = select_backend("cpu", 1).walks, learner.trees_of(rounds)
        by_output = result.reshape(n_rows, -1).T.copy()
        walks.add_margins(packed.joined, trees, dense, by_output, 0)
        result = by_output.T.ravel()
    if not converts or model.objective.kind.link == "identity":
        return result
    if n_rows == 1:
        return model.objective.predict_row(result)
    return np.concatenate([model.objective.predict_row(row) for row in result.reshape(n_rows, -1)])


@portable
def _as_it_is(margin: float) -> float:
    return margin


def by_row(backend: Backend, per_output: Array) -> Array:
    """Float64 (n_outputs, n_rows) as (n_rows, n_outputs). One output is not copied."""
    n_outputs, n_rows = per_output.shape
    if n_outputs == 1:
        return per_output.reshape(n_rows, 1)
    result = backend.empty((n_rows, n_outputs), np.float64)
    backend.for_each(_transpose, n_rows, per_output, n_outputs, n_rows, result, cost=n_outputs)
    return result


def _quicker(
    backend: Backend, packed: Packed, trees: range, dataset: Dataset, break_even: float
) -> tuple[Any, Any]:
    """The quicker stage for this work, and its form of the forest on the back end."""
    ranked = packed.ranked if dataset.num_row() >= FEWEST_RANKED_ROWS else None
    if ranked is not None and backend.prediction.accepts(len(ranked.features)):
        steps = ranked.trees["depth"][trees.start : trees.stop].sum()
        dense_columns = 1 if dataset.is_sparse else len(ranked.features)
        if steps >= break_even * dense_columns:
            return backend.prediction, _kept(backend, packed, ranked)
    return backend.walks, _kept(backend, packed, packed.joined)


def _kept(backend: Backend, packed: Packed, form: Any) -> Any:
    """It goes with `packed`, which any change to the forest replaces."""
    return backend.kept(packed, type(form).__name__, None, lambda: upload_bundle(backend, form))


@portable
def _transpose(row: int, source: Array, n_outputs: int, n_rows: int, result: Array) -> None:
    for output in range(n_outputs):
        result[row * n_outputs + output] = source[output * n_rows + row]
