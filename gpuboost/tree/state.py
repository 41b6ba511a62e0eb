"""The size of a tree's arrays, and their start."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import (
    MOST_LISTED,
    MOST_PAIRS,
    PAIR,
    SPLIT,
    STATE,
    TOTALS,
    Growth,
)
from gpuboost.data.schema import Schema
from gpuboost.layout import LEAF, NODE, Array
from gpuboost.params import Params
from gpuboost.portable import portable
from gpuboost.portable.random import mix

NO_LIMIT = 2**30


class Finder(Protocol):
    """A way to find splits. Its methods may be captured in a graph if it is `replayable`."""

    batch: int  # The most pairs that it can take in a step.
    n_slots: int
    replayable: bool
    leaves: Array  # int32 (n_rows,)

    def attach(self, growth: Growth) -> None:
        """Allocate for trees in these arrays."""

    def prepare(self, output: int) -> None:
        """Work before each tree, which is never captured."""

    def start(self) -> None:
        """Put every row in the root, and write its best split to `growth.splits`."""

    def step(self, search: bool) -> None:
        """Choose nodes to split and route their rows. If `search`, find the children's splits."""

    def flush(self) -> None:
        """Let other work see the steps so far."""

    def finish(self) -> None:
        """Complete the tree and `leaves`."""


def depth_limit(params: Params) -> int:
    return min(params.max_depth or NO_LIMIT, NO_LIMIT)


def most_leaves(params: Params, n_rows: int) -> int:
    return max(min(2 ** min(depth_limit(params), 30), params.max_leaves or NO_LIMIT, n_rows), 1)


def is_best_first(params: Params) -> bool:
    """With no limit on the leaves, the order of splitting would change nothing."""
    return params.grow_policy == "lossguide" and params.max_leaves > 0


def widest_step(params: Params, n_leaves: int) -> int:
    if is_best_first(params):
        return 1
    return min(n_leaves, 2 ** min(depth_limit(params) - 1, 30), MOST_PAIRS)


def count_steps(params: Params, n_leaves: int, batch: int) -> int:
    """The most steps that a tree can need, or NO_LIMIT."""
    if is_best_first(params):
        return n_leaves - 1
    depth = min(depth_limit(params), n_leaves - 1)
    if depth > 256:
        return NO_LIMIT
    return sum(-(-min(2**level, n_leaves) // batch) for level in range(depth))


def new_growth(
    backend: Backend, params: Params, schema: Schema, capacity: int, finder: Finder
) -> Growth:
    signs = params.monotone(schema.feature_names, schema.n_features)
    for feature in np.flatnonzero((signs != 0) & (schema.n_categories > 0))[:1]:
        raise ValueError(
            f"monotone_constraints cannot apply to {schema.name(feature)!r}: it is categorical, so "
            "its values have no order. Give it 0, or make the column numeric or an ordered "
            "categorical."
        )
    state = np.zeros(1, STATE)
    for name in STATE.names[: STATE.names.index("eta")]:  # type: ignore[index,union-attr]
        state[name] = getattr(params, name)
    if params.tree_method == "exact":  # It prunes afterwards.
        state["gamma"] = 0.0
    state["max_depth"], state["capacity"] = depth_limit(params), capacity
    state["batch"], state["n_slots"] = finder.batch, finder.n_slots
    state["best_first"], state["onehot_below"] = is_best_first(params), params.max_cat_to_onehot
    state["bounded"], state["failed_round"] = signs.any() or params.max_delta_step > 0, -1
    list_size = min(int(schema.n_categories.max(initial=0)), params.max_cat_threshold, MOST_LISTED)
    list_size += list_size > 0  # "Other" may join a set.
    if capacity * list_size >= 2**31:
        raise ValueError(
            f"a tree of {capacity:,} nodes cannot list {list_size} categories in each; "
            "set max_depth or max_leaves, or lower max_cat_threshold"
        )
    return Growth(
        backend.upload(state),
        backend.empty(capacity, NODE),
        backend.empty(capacity, TOTALS),
        backend.zeros(capacity, SPLIT),
        backend.empty(finder.batch, PAIR),
        backend.empty(capacity * list_size, np.int32),
        list_size,
        backend.upload(signs),
    )


@portable
def begin_tree(
    node: int,
    nodes: Array,
    state: Array,
    seed: int,
    round: int,
    number: int,
    first: int,
    eta: float,
) -> None:
    """`number` tells a round's trees apart."""
    leaf = nodes[node]
    leaf.threshold = leaf.value = leaf.gain = leaf.cover = 0.0
    leaf.left = leaf.default_left = leaf.category_start = leaf.category_count = 0
    leaf.feature, leaf.parent = LEAF, -1
    if node == 0:
        tree = state[0]
        tree.key = mix(mix(mix(seed, 0), round), number)
        tree.round, tree.first, tree.eta = round, first, eta
