"""Exact SHAP values and interactions of a model, on any back end.

The last feature is the bias: the base margin plus the trees' mean. backends/stages/shap.py derives
the method. A vector tree is tabulated once, and then explained as a scalar tree for each output.
A date and its calendar parts are one player, so results have a place for each input column.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.predict import NO_VECTOR, JoinedForest, dense_value, sparse_value
from gpuboost.backends.stages.shap import EDGE_CELLS, POINTS, Pass, tabulate
from gpuboost.layout import EVERY_OUTPUT, Array, SparseValues, Values
from gpuboost.model.linear import Linear, has_term
from gpuboost.model.model import Model, Rounds
from gpuboost.model.paths import Paths, describe, quadrature
from gpuboost.model.predict import base_margins
from gpuboost.notices import warn
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add

if TYPE_CHECKING:
    from gpuboost.data.dataset import Dataset

SCRATCH_BYTES = 2**26


class Result(NamedTuple):
    """Float64 (n_rows, n_outputs, width), or with `pairs` (n_rows, n_outputs, width, width)."""

    cells: Array
    n_outputs: int
    width: int
    pairs: bool


def contributions(
    backend: Backend, model: Model, dataset: Dataset, rounds: Rounds | None = None
) -> Array:
    """Float64 (n_rows, n_outputs, n_columns + 1). The last axis sums to the margin."""
    return _explain(backend, model, dataset, rounds, pairs=False)


def interactions(
    backend: Backend, model: Model, dataset: Dataset, rounds: Rounds | None = None
) -> Array:
    """Symmetric float64 (n_rows, n_outputs, n_columns + 1, n_columns + 1).

    The last axis sums to the contributions.
    """
    return _explain(backend, model, dataset, rounds, pairs=True)


def new_result(backend: Backend, model: Model, n_rows: int, pairs: bool) -> Result:
    """Zeros, or a MemoryError that says what to do."""
    n_outputs, width = model.n_outputs, model.schema.n_columns + 1
    shape = (n_rows, n_outputs, width, width) if pairs else (n_rows, n_outputs, width)
    backend.require_memory(
        8 * n_rows * n_outputs * width * (width if pairs else 1),
        f"The SHAP values have the shape {shape}: explain fewer rows at a time.",
    )
    return Result(backend.zeros(shape, np.float64), n_outputs, width, pairs)


def _explain(
    backend: Backend, model: Model, dataset: Dataset, rounds: Rounds | None, pairs: bool
) -> Array:
    result = new_result(backend, model, dataset.num_row(), pairs)
    n_rows, n_outputs, width = dataset.num_row(), result.n_outputs, result.width
    if isinstance(model.learner, Linear):
        means, weights = model.learner.bias, backend.upload(model.learner.weights)
        for first_row, values in dataset.batches(backend, model.schema):
            program = _write_terms(isinstance(values, SparseValues))
            count = values.n_rows * (width - 1)
            backend.for_each(program, count, weights, values, result, first_row, cost=5)
    else:
        trees = model.learner.trees_of(rounds)
        packed = model.learner.packed(model.schema.n_features, model.xgboost_rules)
        forest = packed.joined
        trace = functools.partial(
            describe, backend, forest, trees, n_outputs, model.schema.columns_of
        )
        paths = backend.kept(packed, "paths", (trees, n_outputs, model.schema), trace)
        means = paths.means
        if paths.n_passes:
            forest = forest._replace(trees=forest.trees[trees.start : trees.stop])
            _explain_trees(backend, model, forest, paths, dataset, result)
    base = base_margins(backend, model, dataset)
    backend.for_each(_write_bias, n_rows * n_outputs, base, n_rows, backend.upload(means), result)
    return result.cells


def _explain_trees(
    backend: Backend,
    model: Model,
    host: JoinedForest,
    paths: Paths,
    dataset: Dataset,
    result: Result,
) -> None:
    n_nodes, n_columns = len(host.nodes), len(paths.features)
    points, weights = quadrature(POINTS * paths.n_passes)
    points = backend.upload(points.reshape(-1, POINTS))
    weights = backend.upload(weights.reshape(-1, POINTS) * paths.scale)
    features = backend.upload(paths.features)
    distinct, places = np.unique(paths.players, return_inverse=True)
    n_players = len(distinct)
    players = backend.upload(distinct) if model.schema.calendar else features
    is_vector = host.trees["output"] == EVERY_OUTPUT
    vector_trees = _VectorTrees(backend, host, is_vector, paths.edges) if is_vector.any() else None
    headers = host.trees[~is_vector]
    forest = Pass(
        nodes=paths.nodes,
        categories=backend.upload(host.categories),
        trees=backend.upload(headers[np.argsort(headers["output"], kind="stable")]),
        edges=paths.edges,
        table=backend.empty((n_nodes, EDGE_CELLS), np.float64),
        weights=weights[0],
        n_columns=n_columns,
        depth=int(host.trees["depth"].max()),
        ranks=paths.ranks,
        by_rank=paths.by_rank,
    )
    n_cells = n_columns * n_columns if result.pairs else n_columns
    step = max(SCRATCH_BYTES // (8 * (n_columns + result.n_outputs * n_cells)), 1)
    for first_row, values in dataset.batches(backend, model.schema):
        gather = _gather(isinstance(values, SparseValues))
        for start in range(0, values.n_rows, step):
            n_rows = min(step, values.n_rows - start)
            seen = backend.empty((n_columns, n_rows), np.float64)
            source = (values, start, n_rows, features, model.xgboost_rules)
            backend.for_each(gather, seen.size, *source, seen, cost=5)
            sums = backend.zeros((result.n_outputs, n_cells, n_rows), np.int64)
            for index in range(paths.n_passes):
                tables = (forest.edges, points[index], forest.table)
                backend.for_each(tabulate, n_nodes * POINTS, *tables, cost=5)
                one_pass = forest._replace(weights=weights[index])
                if len(forest.trees):
                    backend.shap.add_credits(one_pass, seen, sums, result.pairs)
                if vector_trees is not None:
                    vector_trees.add_credits(one_pass, seen, sums, result.pairs)
            if model.schema.calendar:
                sums = _by_player(backend, sums, places, n_players, result.pairs)
            credits = (sums, 1.0 / paths.scale, n_rows, players, n_players)
            count, cost = result.n_outputs * n_players * n_rows, 5 * n_cells // n_columns
            backend.for_each(_write_credits, count, *credits, result, first_row + start, cost=cost)


def _by_player(
    backend: Backend, sums: Array, places: NDArray[np.int64], n_players: int, pairs: bool
) -> Array:
    """The sums with each column's cells added to those of its player, `places[column]`."""
    n_outputs, n_cells, n_rows = sums.shape
    targets, n_targets = places, n_players
    if pairs:  # Two columns of one player do not interact.
        is_kept = (places[:, None] != places) | np.eye(len(places), dtype=np.bool_)
        targets, n_targets = (
            np.where(is_kept, places[:, None] * n_players + places, -1),
            n_players**2,
        )
    totals = backend.zeros((n_outputs, n_targets, n_rows), np.int64)
    arguments = sums, n_cells, n_rows, backend.upload(targets.ravel()), n_targets, totals
    backend.for_each(_add_cell, sums.size, *arguments, cost=5)
    return totals


@portable
def _add_cell(
    index: int,
    sums: Array,
    n_cells: int,
    n_rows: int,
    targets: Array,
    n_targets: int,
    totals: Array,
) -> None:
    output, target = index // n_rows // n_cells, targets[index // n_rows % n_cells]
    if target >= 0:
        atomic_add(totals, (output * n_targets + target) * n_rows + index % n_rows, sums[index])


class _VectorTrees:
    """A forest's vector trees, whose edges take the leaves' values for one output after another."""

    def __init__(
        self, backend: Backend, host: JoinedForest, is_vector: NDArray[np.bool_], edges: Array
    ) -> None:
        headers = host.trees[is_vector]
        if (host.nodes["cover"][headers["root"][headers["depth"] > 0]] == 0).any():
            warn(
                "This model's vector trees have no covers, as in files from early versions of "
                "XGBoost. The SHAP values sum to the margin, but assume that each split halves "
                "its rows. For values that follow the data, train the model again."
            )
        headers["output"] = 0  # They are shown the sums of one output alone.
        self._backend, self._headers = backend, backend.upload(headers)
        self._starts = backend.upload(host.vector_starts)
        self._vectors = backend.upload(host.vectors)
        self._edges = backend.empty(edges.shape, edges.dtype)  # Other threads read the kept ones.
        backend.copy_into(self._edges, edges)

    def add_credits(self, forest: Pass, values: Array, sums: Array, pairs: bool) -> None:
        """As `Shap.add_credits`, for these trees in place of the pass's own."""
        backend, edges = self._backend, self._edges
        forest = forest._replace(trees=self._headers, edges=edges)
        for output in range(len(sums)):
            backend.for_each(_take_output, len(edges), self._starts, self._vectors, output, edges)
            backend.shap.add_credits(forest, values, sums[output : output + 1], pairs)


@portable
def _take_output(node: int, starts: Array, vectors: Array, output: int, edges: Array) -> None:
    if starts[node] != NO_VECTOR:
        edges[node].value = vectors[starts[node] + output]


@portable
def _cell(result: Result, row: int, output: int, feature: int, other: int) -> int:
    cell = (row * result.n_outputs + output) * result.width + feature
    return cell * result.width + other if result.pairs else cell


@portable
def _write_bias(index: int, base: Array, n_rows: int, means: Array, result: Result) -> None:
    output = index // n_rows
    last = result.width - 1
    result.cells[_cell(result, index % n_rows, output, last, last)] = base[index] + means[output]


@portable
def _write_credits(
    index: int,
    sums: Array,
    unit: float,
    n_rows: int,
    features: Array,
    n_columns: int,
    result: Result,
    first_row: int,
) -> None:
    """Write one column's value or, with pairs, its interactions and what they leave of it."""
    row = index % n_rows
    column = index // n_rows % n_columns
    output = index // n_rows // n_columns
    feature = features[column]
    own = _cell(result, first_row + row, output, feature, feature)
    if not result.pairs:
        result.cells[own] = float(sums[index]) * unit
        return
    start = output * n_columns * n_columns * n_rows + row
    remainder = float(sums[start + (column * n_columns + column) * n_rows]) * unit
    for other in range(n_columns):
        if other != column:
            twice = sums[start + (column * n_columns + other) * n_rows]
            twice += sums[start + (other * n_columns + column) * n_rows]
            interaction = float(twice) * unit * 0.5
            result.cells[own - feature + features[other]] = interaction
            remainder -= interaction
    result.cells[own] = remainder


@functools.cache
def _gather(is_sparse: bool) -> Callable[..., None]:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def gather_value(
        index: int,
        values: Values,
        start: int,
        n_rows: int,
        features: Array,
        xgboost_rules: bool,
        seen: Array,
    ) -> None:
        seen[index] = read(values, start + index % n_rows, features[index // n_rows], xgboost_rules)

    return gather_value


@functools.cache
def _write_terms(is_sparse: bool) -> Callable[..., None]:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def write_term(
        index: int, weights: Array, values: Values, result: Result, first_row: int
    ) -> None:
        row = index // values.n_features
        feature = index % values.n_features
        value = read(values, row, feature, False)
        if has_term(value, values.missing):
            for output in range(result.n_outputs):
                cell = _cell(result, first_row + row, output, feature, feature)
                result.cells[cell] = value * weights[feature * result.n_outputs + output]

    return write_term
