"""All the nodes of a forest in one array, which both formats fill and one function checks.

Trees lie end to end. `left` counts from the start of its own tree, and the category sets lie end
to end in the order of their nodes, so `parent` and `category_start` follow from the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.formats.fields import ModelFileError
from gpuboost.layout import EVERY_OUTPUT, LEAF, NODE, Tree, VectorTree


class NodeTable(NamedTuple):
    nodes: NDArray[np.void]  # layout.NODE
    tree_sizes: NDArray[np.int64]
    categories: NDArray[np.int64]


def starts_of(sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    """Where each of consecutive runs starts, then where the last ends: [2, 3] -> [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: NDArray[np.integer], sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    """The indices of some runs: starts [7, 2] and sizes [2, 1] -> [7, 8, 2]."""
    packed = starts_of(sizes)
    return np.arange(packed[-1]) + np.repeat(starts - packed[:-1], sizes)


def join_trees(trees: Sequence[Tree | VectorTree]) -> NodeTable:
    """A table of the trees, wherever each keeps its category sets."""
    sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
    # Joining bytes spares NumPy a comparison of record types for every tree.
    nodes = np.frombuffer(bytearray().join(tree.nodes.tobytes() for tree in trees), NODE)
    pool = np.concatenate([np.empty(0, np.int64), *(tree.categories for tree in trees)])
    pool_starts = starts_of(np.array([len(tree.categories) for tree in trees], np.int64))
    starts = np.repeat(pool_starts[:-1], sizes) + nodes["category_start"]
    return NodeTable(nodes, sizes, pool[ranges(starts, nodes["category_count"])])


def split_trees(table: NodeTable, n_categories: NDArray[np.integer]) -> list[Tree]:
    """The table's trees, once it is certain that any walk through them ends within bounds.

    `n_categories` has an entry for each feature, 0 if it is numeric.
    """
    nodes, sizes, categories = table
    tree_starts = starts_of(sizes)
    roots = np.repeat(tree_starts[:-1], sizes)
    category_starts = starts_of(nodes["category_count"])
    check = NodeCheck(tree_starts)
    nodes["parent"] = _parents(nodes, roots, np.repeat(sizes, sizes), check)
    _check_splits(table, n_categories, check)
    local_starts = category_starts[:-1] - category_starts[roots]
    nodes["category_start"] = np.where(nodes["category_count"] > 0, local_starts, 0)
    codes = categories.astype(np.int32)
    node_ends, code_ends = tree_starts.tolist(), category_starts[tree_starts].tolist()
    return [
        Tree(nodes[node_ends[i] : node_ends[i + 1]], codes[code_ends[i] : code_ends[i + 1]])
        for i in range(len(sizes))
    ]


def attach_vectors(
    trees: Sequence[Tree], outputs: Sequence[int], vectors: NDArray[np.float64]
) -> list[Tree | VectorTree]:
    """The trees, with those of EVERY_OUTPUT made vector trees.

    `vectors` has a row for each leaf of those trees, in order. A split gets a vector of zeros.
    """
    attached: list[Tree | VectorTree] = list(trees)
    stop = 0
    for index, (nodes, categories) in enumerate(trees):
        if outputs[index] == EVERY_OUTPUT:
            leaves = np.flatnonzero(nodes["feature"] == LEAF)
            start, stop = stop, stop + len(leaves)
            values = np.zeros((len(nodes), vectors.shape[1]))
            values[leaves] = vectors[start:stop]
            attached[index] = VectorTree(nodes, categories, values)
    return attached


def join_vectors(trees: Sequence[Tree | VectorTree]) -> NDArray[np.float64]:
    """The `vectors` that `attach_vectors` takes."""
    vector_trees = [tree for tree in trees if isinstance(tree, VectorTree)]
    leaves = [tree.values[tree.nodes["feature"] == LEAF] for tree in vector_trees]
    return np.concatenate(leaves) if leaves else np.empty((0, 0))


class NodeCheck(NamedTuple):
    """Raises errors that name a node by its tree."""

    tree_starts: NDArray[np.int64]

    def refuse(
        self, wrong: NDArray[np.bool_], problem: str, owners: NDArray[np.int64] | None = None
    ) -> None:
        """`wrong` has an entry for each node, or else for each of `owners`."""
        if wrong.any():
            node = wrong.argmax() if owners is None else owners[wrong.argmax()]
            tree = int(np.searchsorted(self.tree_starts, node, side="right")) - 1
            raise ModelFileError(f"node {node - self.tree_starts[tree]} of tree {tree} {problem}")


def _parents(
    nodes: NDArray[np.void], roots: NDArray[np.int64], sizes: NDArray[np.int64], check: NodeCheck
) -> NDArray[np.int64]:
    """Each node's parent. One parent each, and always an earlier node, rules out cycles."""
    index = np.arange(len(nodes)) - roots
    left = nodes["left"].astype(np.int64)
    is_split = nodes["feature"] != LEAF
    check.refuse(~is_split & (left != 0), "is a leaf but has children")
    check.refuse(is_split & (left <= index), "has a child that is not after it, as in a cycle")
    check.refuse(is_split & (left + 1 >= sizes), "has a child out of range")
    children = (roots + left)[is_split]
    n_parents = np.bincount(np.concatenate([children, children + 1]), minlength=len(nodes))
    check.refuse(n_parents > 1, "has more than one parent")
    check.refuse((n_parents == 0) & (index > 0), "has no parent")
    parents = np.full(len(nodes), -1)
    parents[children] = parents[children + 1] = index[is_split]
    return parents


def _check_splits(table: NodeTable, n_categories: NDArray[np.integer], check: NodeCheck) -> None:
    nodes, _, categories = table
    feature, counts = nodes["feature"], nodes["category_count"]
    check.refuse(
        (feature < LEAF) | (feature >= len(n_categories)),
        f"splits on a feature out of range: the model has {len(n_categories):,}",
    )
    check.refuse(np.isnan(nodes["threshold"]), "has a threshold that is not a number")
    check.refuse((feature == LEAF) & (counts > 0), "is a leaf but has categories")
    owners = np.repeat(np.arange(len(nodes)), counts)
    limits = n_categories[feature[owners]]
    outside = (categories < 0) | (categories >= limits)
    check.refuse(outside, "has a category out of its feature's range", owners)
    unordered = (np.diff(categories) <= 0) & (np.diff(owners) == 0)
    check.refuse(unordered, "has categories that do not ascend", owners)
