"""The arrays in which a tree grows, and how they start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.best_first import RANKED, Ranking
from gpuboost.backends.stages.growing import (
    MOST_LISTED,
    PAIR,
    PARAMETERS,
    SPLIT,
    STATE,
    TOTALS,
    Growth,
)
from gpuboost.backends.stages.nodes import clear_node
from gpuboost.data.schema import Schema
from gpuboost.layout import NODE, Array, Tree, VectorTree
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import as_signed
from gpuboost.portable.random import mix
from gpuboost.tree.batch import Batch, TreeSpec


@dataclass(eq=False)
class GrowingTree:
    """Room for one tree at a time. Each of the trees that grow together has its own lane."""

    lane: int
    spec: TreeSpec  # Of the tree that is in it now.
    capacity: int  # The most nodes in a finished tree. `growth` may have room for more.
    growth: Growth
    ranking: Ranking
    statistics: Any  # The criterion's arrays.
    values: Array  # float64 (capacity, n_outputs) for a vector tree, and otherwise (capacity, 0)
    cache: Any = 0  # The finder's argument for `note_pair`.
    leaves: Array = None  # int32 (n_rows,), from the finder: each row's leaf in the grown tree
    # From a finder that has put off filling `leaves`: see `LateLeaves`.
    reach_leaves: Callable[[Array | None], None] | None = None

    @property
    def arrays(self) -> Tree | VectorTree:
        """On the back end. Nodes that the tree did not need are leaves that no row reaches."""
        nodes, categories = self.growth.nodes[: self.capacity], self.growth.categories
        return (
            VectorTree(nodes, categories, self.values)
            if self.values.size
            else Tree(nodes, categories)
        )


def monotone_signs(params: Params, schema: Schema) -> NDArray[np.int32]:
    signs = params.monotone(schema.feature_names, schema.n_columns)
    for feature in np.flatnonzero((signs != 0) & (schema.n_categories[: len(signs)] > 0))[:1]:
        raise ValueError(
            f"monotone_constraints cannot apply to {schema.name(feature)!r}: it is categorical, so "
            "its values have no order. Give it 0, or make the column numeric or an ordered "
            "categorical."
        )
    for name in (schema.name(date.column) for date in schema.calendar if signs[date.column]):
        raise ValueError(
            f"monotone_constraints cannot apply to {name!r}: the model has its calendar parts, "
            "which rise and fall. Give it 0, or train a new model with this constraint."
        )
    return np.pad(signs, (0, len(schema.parts))) if schema.calendar else signs


def list_size(batch: Batch) -> int:
    """The room for one split's categories."""
    most = int(batch.schema.n_categories.max(initial=0))
    size = min(most, batch.params.max_cat_threshold, MOST_LISTED)
    return size + (size > 0)  # "Other" may join a set.


def new_growth(batch: Batch, state: Array, signs: Array, capacity: int, step_width: int) -> Growth:
    backend, n_listed = batch.backend, list_size(batch)
    if capacity * n_listed >= 2**31:
        raise ValueError(
            f"a tree of {capacity:,} nodes cannot list {n_listed} categories in each; "
            "set max_depth or max_leaves, or lower max_cat_threshold"
        )
    return Growth(
        state,
        backend.empty(capacity, NODE),
        backend.empty(capacity, TOTALS),
        backend.zeros(capacity, SPLIT),
        backend.empty(step_width, PAIR),
        backend.empty(capacity * n_listed, np.int32),
        n_listed,
        signs,
    )


def new_ranking(batch: Batch, growth: Growth) -> Ranking:
    backend, n_pairs, n_children = batch.backend, growth.nodes.size // 2, 2 * growth.pairs.size
    if not any(spec.is_best_first for spec in batch.specs):
        n_pairs = n_children = 0
    return Ranking(
        length=backend.empty(1, np.int64),
        ranked=backend.empty(n_pairs, RANKED),
        merged=backend.empty(n_pairs, RANKED),
        children=backend.empty(n_children, RANKED),
        gaps=backend.empty(n_children, np.int32),
        numbers=backend.empty(1 + n_pairs, np.int64),
    )


def first_states(
    batch: Batch, capacity: int, step_width: int, is_monotone: bool
) -> NDArray[np.void]:
    """Each tree's STATE as it begins, but for `eta`, `round` and `first`."""
    states, specs = np.zeros(len(batch.specs), STATE), batch.specs
    for name in PARAMETERS:
        states[name] = [getattr(spec.params, name) for spec in specs]
    states["max_depth"] = [spec.depth_limit for spec in specs]
    states["capacity"] = [min(capacity, 2 * batch.most_leaves(spec) - 1) for spec in specs]
    states["step_width"] = step_width
    states["best_first"] = [spec.is_best_first for spec in specs]
    states["leaves_per_step"] = [min(batch.leaves_per_step(spec), step_width) for spec in specs]
    states["spare_pairs"] = [batch.spare_pairs(spec, capacity) for spec in specs]
    states["symmetric"] = [spec.is_symmetric for spec in specs]
    states["bounded"] = is_monotone | (states["max_delta_step"] > 0)
    states["onehot_below"] = [spec.params.max_cat_to_onehot for spec in specs]
    states["random_thresholds"] = [spec.params.random_thresholds for spec in specs]
    states["key"] = [as_signed(spec.params.seed) for spec in specs]
    return states


@portable
def begin_tree(node: int, growth: Growth, first_state: Array, number: int) -> None:
    clear_node(growth.nodes[node])
    if node == 0:
        growth.state[0] = first_state[0]
        state = growth.state[0]
        state.key = mix(mix(mix(state.key, 0), state.round), number)
