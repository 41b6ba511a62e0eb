"""Grows the classification trees of AdaBoost, whose leaves each name a class.

Two sums for each bin cannot tell three classes apart, so this grower keeps one for each class.
These trees are shallow. Rows stay on the back end, and the host reads each level's splits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.classes import BinColumns
from gpuboost.layout import LEAF, NODE, Array, SparseValues, Targets, Tree
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import rint
from gpuboost.portable.random import mix, uniform
from gpuboost.tree.class_features import FeatureChoice
from gpuboost.tree.class_rows import RULE, DenseRows, SparseRows
from gpuboost.tree.class_splits import GiniFinder, Splits
from gpuboost.tree.row_sampling import number_rows

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset
    from gpuboost.data.schema import Schema
    from gpuboost.params import Params

HISTOGRAM_BYTES = 2**26  # For the nodes that are counted in one pass.
STREAM = 0xC1A55


class Weighted(NamedTuple):
    classes: Array  # int32
    weights: Array  # They sum to 1 over all workers.
    numbers: Array  # int64: each row's counter for sampling
    amounts: Array  # int64: the weights in whole units, or 0 for rows left out
    leaves: Array  # int32


@portable
def start_row(row: int, rows: Weighted, units: float, subsample: float, key: int) -> None:
    sampled = subsample == 1.0 or uniform(key, rows.numbers[row]) < subsample
    rows.amounts[row] = int(rint(rows.weights[row] * units)) if sampled else 0
    rows.leaves[row] = 0


@portable
def find_channel(
    row: int, rows: Weighted, first: int, n_nodes: int, n_classes: int, channels: Array
) -> None:
    slot = rows.leaves[row] - first
    counts = slot >= 0 and slot < n_nodes and rows.amounts[row] > 0
    channels[row] = slot * n_classes + rows.classes[row] if counts else -1


class ClassGrower:
    """Like `Grower`, but a node's value is the class with the most weight in it."""

    def __init__(
        self,
        backend: Backend,
        params: Params,
        dataset: Dataset,
        schema: Schema,
        targets: Targets,
        classes: Array,
        weights: Array,
        n_classes: int,
    ) -> None:
        self._backend, self._params, self._n_classes = backend, params, n_classes
        self._dataset, self._schema, self._n_rows = dataset, schema, targets.n_rows
        self._features = FeatureChoice(params, schema, dataset.feature_weights)
        self._units = 2.0 ** min(52, 61 - (schema.n_features + 1).bit_length())
        self._own_weights = targets.weights
        if params.tree_method != "approx":
            self._bin(None)

        n_rows = targets.n_rows
        self.leaves = backend.empty(n_rows, np.int32)
        amounts = backend.empty(n_rows, np.int64)
        numbers = amounts if params.subsample == 1 else number_rows(backend, targets)
        self._weighted = Weighted(classes, weights, numbers, amounts, self.leaves)
        self._channels = backend.empty(n_rows, np.int32)
        self._zero_bins = backend.zeros((1, n_rows), np.uint8)
        self._kept: list[Tree] = []

    def _bin(self, weights: Array | None) -> None:
        """`exact` gives every distinct value a bin."""
        backend, dataset, schema, params = self._backend, self._dataset, self._schema, self._params
        max_bin = params.max_bin
        values = None
        if dataset.is_sparse or params.tree_method == "exact":
            values = dataset.features(backend, schema)
        if params.tree_method == "exact":
            max_bin = sum(backend.comm.allgather(self._n_rows)) + 2
        self._rows: DenseRows | SparseRows
        if isinstance(values, SparseValues):
            counted = self._own_weights if weights is None else weights
            self._rows = SparseRows(backend, values, counted, max_bin)
        else:
            self._rows = DenseRows(backend, dataset.bins(backend, schema, max_bin, weights))
        self._finder = GiniFinder(backend, self._rows.cuts, self._n_classes)
        self._last_bin = [backend.upload(np.array([n])) for n in (self._finder.n_bins - 1, 1)]

    def grow(self, round: int, output: int, parallel_index: int, eta: float) -> None:
        """Grow a tree level by level, and leave each row's leaf in `leaves`."""
        backend, params = self._backend, self._params
        if params.tree_method == "approx":
            self._bin(self._weighted.weights.reshape(-1))
        key = mix(mix(params.seed, STREAM), round)
        sampling = self._units, params.subsample, key
        backend.for_each(start_row, self._n_rows, self._weighted, *sampling, cost=2)
        self._features.start_tree(key)
        self._nodes, self._rules = _new_leaves(np.array([-1]))
        first, depth = 0, 0
        while first < len(self._nodes) and (params.max_depth == 0 or depth < params.max_depth):
            last = len(self._nodes)
            splits = self._find_splits(first, self._features.for_level(last - first))
            if first == 0:
                self._label(slice(0, 1), splits.totals)
            self._split(first, splits)
            if len(self._nodes) > last:
                self._rows.route(backend.upload(self._rules), self.leaves)
            first, depth = last, depth + 1

        counts = self._nodes["category_count"]
        self._nodes["category_start"] = (np.cumsum(counts) - counts) * (counts > 0)
        bins = np.column_stack([self._rules["bin"], self._rules["second_bin"]])
        self._host_tree = Tree(self._nodes, bins[counts[:, None] > np.arange(2)] - 1)
        self.tree = Tree(*map(backend.upload, self._host_tree))

    def keep(self) -> None:
        self._kept.append(self._host_tree)

    def take(self) -> list[Tree]:
        kept, self._kept = self._kept, []
        return kept

    def _find_splits(self, first: int, allowed: NDArray[np.bool_]) -> Splits:
        backend, n_classes, n_bins = self._backend, self._n_classes, self._finder.n_bins
        rows, channels = self._weighted, self._channels
        least_weight = self._params.min_child_weight * self._units
        batch, parts = max(HISTOGRAM_BYTES // (8 * n_classes * n_bins), 1), []
        for start in range(0, len(allowed), batch):
            n_nodes = min(batch, len(allowed) - start)
            where = first + start, n_nodes, n_classes
            backend.for_each(find_channel, self._n_rows, rows, *where, channels)
            histograms = backend.zeros((n_nodes * n_classes, n_bins), np.int64)
            totals = BinColumns(self._zero_bins, *self._last_bin)
            backend.classes.add(totals, channels, rows.amounts, histograms)
            self._rows.count(channels, rows.amounts, histograms)
            backend.comm.allreduce(histograms)
            parts.append(self._finder.find(histograms, allowed[start:][:n_nodes], least_weight))
        return Splits(*map(np.concatenate, zip(*parts, strict=True)))

    def _split(self, first: int, splits: Splits) -> None:
        """Give children to the nodes of a level whose splits are worth it."""
        params, cuts, n_nodes = self._params, self._rows.cuts, len(self._nodes)
        gains = splits.gains / self._units
        chosen = np.flatnonzero((gains > 0) & (gains >= params.gamma))
        if params.max_leaves:
            chosen = chosen[: params.max_leaves - (n_nodes + 1) // 2]
        parents, (bins, default_left) = first + chosen, np.divmod(splits.candidates[chosen], 2)
        features = self._finder.owners[bins]
        is_categorical = cuts.is_categorical[features]
        self._features.descend(chosen, features)

        nodes, rules = _new_leaves(parents.repeat(2))
        self._nodes = nodes = np.concatenate([self._nodes, nodes], dtype=NODE)
        self._rules = rules = np.concatenate([self._rules, rules])
        for table in (nodes, rules):
            table["feature"][parents] = features
            table["left"][parents] = n_nodes + 2 * np.arange(len(chosen))
            table["default_left"][parents] = default_left
        rules["bin"][parents] = bins - cuts.offsets[features]
        other_joins, last_bins = splits.other_joins[chosen], np.diff(cuts.offsets)[features] - 1
        rules["second_bin"][parents] = other_joins * last_bins
        rules["is_categorical"][parents] = is_categorical
        nodes["category_count"][parents] = is_categorical + other_joins
        nodes["threshold"][parents] = np.where(is_categorical, 0.0, cuts.lows[bins])
        nodes["gain"][parents] = gains[chosen]
        self._label(slice(n_nodes, None, 2), splits.lefts[chosen])
        self._label(slice(n_nodes + 1, None, 2), (splits.totals - splits.lefts)[chosen])

    def _label(self, nodes: slice, class_weights: NDArray[np.int64]) -> None:
        self._nodes["value"][nodes] = class_weights.argmax(axis=1)
        self._nodes["cover"][nodes] = class_weights.sum(axis=1) / self._units


def _new_leaves(parents: NDArray[np.int64]) -> tuple[NDArray[np.void], NDArray[np.void]]:
    nodes, rules = np.zeros(len(parents), NODE), np.zeros(len(parents), RULE)
    nodes["feature"] = rules["feature"] = LEAF
    nodes["parent"] = parents
    return nodes, rules


def unsupported(params: Params, schema: Schema) -> list[str]:
    """The options that are set and that a ClassGrower would not honour."""
    options = {
        "lambda": params.reg_lambda,
        "alpha": params.reg_alpha,
        "max_delta_step": params.max_delta_step,
        "monotone_constraints": params.monotone(schema.feature_names, schema.n_features).any(),
        "sampling_method='gradient_based'": params.sampling_method != "uniform",
        "grow_policy='lossguide'": params.grow_policy == "lossguide" and params.max_leaves,
    }
    return [name for name, is_set in options.items() if is_set]
