"""Reads XGBoost's trees, whose nodes may lie in any order and include deleted ones."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import MAX_CATEGORIES
from gpuboost.formats.fields import Fields, ModelFileError
from gpuboost.formats.node_table import NodeCheck, NodeTable, ranges, starts_of
from gpuboost.layout import LEAF, NODE

NO_CHILD = -1
MAX_CODES = 2**27  # In all sets together.


class _StoredTree(NamedTuple):
    nodes: NDArray[np.void]  # layout.NODE in XGBoost's order, with its left children
    right: NDArray[np.int64]
    categories: NDArray[np.int64]
    n_deleted: int
    vectors: NDArray[np.float64] | None  # (n_leaves, n_outputs) for a vector tree


class StoredTrees(NamedTuple):
    table: NodeTable
    is_vector: NDArray[np.bool_]  # For each tree.
    vectors: NDArray[np.float64]  # A row for each leaf of a vector tree, in the table's order.


def single(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The float32 numbers that XGBoost means by these decimals."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def read_trees(trees: list[Fields], n_outputs: int) -> StoredTrees:
    """The trees, with their nodes in our order."""
    stored = [_read_tree(tree, n_outputs) for tree in trees]
    if sum(len(tree.categories) for tree in stored) > MAX_CODES:
        raise ModelFileError(f"its category sets hold more than the limit of {MAX_CODES:,} codes")
    nodes = np.frombuffer(bytearray().join(tree.nodes.tobytes() for tree in stored), NODE)
    none = np.empty(0, np.int64)
    right = np.concatenate([none, *(tree.right for tree in stored)])
    pool = np.concatenate([none, *(tree.categories for tree in stored)])
    sizes = np.array([len(tree.nodes) for tree in stored], np.int64)
    n_deleted = np.array([tree.n_deleted for tree in stored], np.int64)
    is_vector = np.array([tree.vectors is not None for tree in stored], np.bool_)
    has_vector = np.repeat(is_vector, sizes) & (nodes["feature"] == LEAF)

    order, new_left = _renumber(nodes["left"].astype(np.int64), right, sizes, n_deleted)
    set_starts = starts_of(nodes["category_count"])[order]
    nodes = nodes[order]
    nodes["left"] = new_left
    categories = pool[ranges(set_starts, nodes["category_count"])]
    parts = [tree.vectors for tree in stored if tree.vectors is not None]
    rows = (np.cumsum(has_vector) - 1)[order[has_vector[order]]]
    vectors = np.concatenate([np.empty((0, n_outputs)), *parts])[rows]
    return StoredTrees(NodeTable(nodes, sizes - n_deleted, categories), is_vector, vectors)


def _read_tree(tree: Fields, n_outputs: int) -> _StoredTree:
    settings = tree.object("tree_param")
    size = settings.integer_in_text("num_nodes", low=1)
    left = tree.integers("left_children", size, low=NO_CHILD, high=size - 1)
    is_leaf = left == NO_CHILD
    right = tree.integers("right_children", size, low=NO_CHILD, high=size - 1)
    conditions = single(tree.numbers("split_conditions", size))
    features = tree.integers("split_indices", size, low=-(2**31), high=2**32 - 1)
    if ((features < 0) | (features >= 2**31))[~is_leaf].any():
        raise tree.error("split_indices", "holds a feature out of range")

    nodes = np.zeros(size, NODE)
    nodes["left"] = left
    nodes["feature"] = np.where(is_leaf, LEAF, features)
    nodes["threshold"] = np.where(is_leaf, 0.0, conditions)
    nodes["default_left"] = tree.integers("default_left", size, high=1) & ~is_leaf
    for name, key in (("gain", "loss_changes"), ("cover", "sum_hessian")):
        if tree.has(key):  # Early trees with vector leaves have neither.
            nodes[name] = single(tree.numbers(key, size))
    nodes["gain"][is_leaf] = 0.0
    categories = _read_sets(tree, nodes)
    n_deleted = (
        settings.integer_in_text("num_deleted", high=size - 1) if settings.has("num_deleted") else 0
    )

    leaf_size = settings.integer_in_text("size_leaf_vector")
    if leaf_size <= 1:
        nodes["value"] = np.where(is_leaf, conditions, 0.0)
        return _StoredTree(nodes, right, categories, n_deleted, None)
    if leaf_size != n_outputs:
        raise settings.mismatch("size_leaf_vector", f"1 or {n_outputs}", leaf_size)
    if 2 * is_leaf.sum() <= size:  # Then the file would not pay for its nodes' vectors.
        raise tree.error("left_children", "has too few leaves for a tree, as in a cycle")
    vectors = _vector_leaves(tree, is_leaf, right, leaf_size)
    return _StoredTree(nodes, np.where(is_leaf, NO_CHILD, right), categories, n_deleted, vectors)


def _vector_leaves(
    tree: Fields, is_leaf: NDArray[np.bool_], right: NDArray[np.int64], leaf_size: int
) -> NDArray[np.float64]:
    """(n_leaves, leaf_size). Since XGBoost 3.2, a leaf's right child is its row of leaf_weights."""
    if tree.has("leaf_weights"):
        n_rows, key, rows = int(is_leaf.sum()), "leaf_weights", right[is_leaf]
    else:
        n_rows, key, rows = len(is_leaf), "base_weights", np.flatnonzero(is_leaf)
    if ((rows < 0) | (rows >= n_rows)).any():
        raise tree.error("right_children", "points a leaf outside leaf_weights")
    return single(tree.numbers(key, n_rows * leaf_size)).reshape(n_rows, leaf_size)[rows]


def _read_sets(tree: Fields, nodes: NDArray[Any]) -> NDArray[np.int64]:
    """The category sets, end to end in the order of their nodes. Sets the nodes' counts."""
    if not tree.has("split_type"):
        return np.empty(0, np.int64)
    is_set = tree.integers("split_type", len(nodes), high=1) == 1
    owners = tree.integers("categories_nodes")
    if not np.array_equal(owners, np.flatnonzero(is_set)):
        raise tree.error("categories_nodes", "must list the nodes whose split_type is 1")
    if len(owners) == 0:
        return owners
    codes = tree.integers("categories", high=MAX_CATEGORIES - 1)
    counts = tree.integers("categories_sizes", len(owners), high=len(codes))
    starts = tree.integers("categories_segments", len(owners))
    if not np.array_equal(np.append(starts, len(codes)), starts_of(counts)):
        raise tree.error("categories_segments", "and categories_sizes do not divide categories")
    is_split = nodes["feature"][owners] != LEAF  # A pruned split keeps its set.
    nodes["category_count"][owners] = counts * is_split
    # Nothing is in an empty set, so every value goes left.
    nodes["threshold"][owners] = np.where(is_split & (counts == 0), np.inf, 0.0)
    return codes[np.repeat(is_split, counts)]


def _renumber(
    left: NDArray[np.int64],
    right: NDArray[np.int64],
    sizes: NDArray[np.int64],
    n_deleted: NDArray[np.int64],
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """The live nodes, with siblings adjacent and after their parent, and their new left children.

    A tree that is already like that keeps its order. Any other is put in order of depth.
    """
    tree_starts = starts_of(sizes)
    check = NodeCheck(tree_starts)
    index = np.arange(len(left))
    trees = np.repeat(np.arange(len(sizes)), sizes)
    roots = tree_starts[trees]
    is_split = left != NO_CHILD
    check.refuse(is_split != (right != NO_CHILD), "has only one child")
    check.refuse((left == 0) | (right == 0), "has the root as a child, which makes a cycle")
    splits = index[is_split]
    lefts, rights = (roots + left)[is_split], (roots + right)[is_split]
    n_parents = np.bincount(np.concatenate([lefts, rights]), minlength=len(left))
    check.refuse(n_parents > 1, "has more than one parent, as in a cycle")
    parents = index.copy()
    parents[lefts] = parents[rights] = splits

    # The step to an ancestor doubles, so the depth of a tree does not set the time this takes.
    ancestors, depths = parents, n_parents
    for _ in range(int(sizes.max(initial=0)).bit_length()):
        depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
    check.refuse(n_parents[ancestors] > 0, "is part of a cycle")
    is_live = ancestors == roots
    n_unreached = np.bincount(trees[~is_live], minlength=len(sizes))
    check.refuse(n_unreached != n_deleted, "does not lead to every node in use", tree_starts)

    is_shuffled = np.zeros(len(sizes), bool)
    is_shuffled[trees[splits[(rights != lefts + 1) | (lefts < splits)]]] = True
    sibling_keys = 2 * parents
    sibling_keys[rights] += 1
    moved = is_shuffled[trees]
    order = np.lexsort((np.where(moved, sibling_keys, index), depths * moved, trees))
    order = order[is_live[order]]
    positions = np.zeros(len(left), np.int64)
    positions[order] = np.arange(len(order))
    new_left = np.zeros(len(left), np.int64)
    new_left[splits] = positions[lefts] - positions[roots[splits]]
    return order, new_left[order]
