"""Turns trees into the forms that prediction walks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.one_row import OneRow
from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.predict import (
    MISSING_RANK,
    NO_VECTOR,
    RANKED_NODE,
    SET_FLAG,
    TREE_HEADER,
    UNKNOWN_RANK,
    JoinedForest,
    RankedForest,
)
from gpuboost.layout import EVERY_OUTPUT, LEAF, NODE, Tree, VectorTree
from gpuboost.lazy import cached_property

MAX_SET_WORDS = 2**24

Bundle = TypeVar("Bundle", bound=tuple[Any, ...])


class Packed:
    """A forest's forms on the host. All but the joined one are made when first asked for."""

    def __init__(
        self,
        trees: Sequence[Tree | VectorTree],
        outputs: Sequence[int],
        weights: Sequence[float],
        n_features: int,
        xgboost_rules: bool,
    ) -> None:
        (nodes, codes), roots = join(trees)
        nodes["value"] *= np.repeat(np.array(weights, np.float64), np.diff(roots))
        headers = np.zeros(len(trees), TREE_HEADER)
        headers["root"] = roots[:-1]
        headers["depth"] = np.maximum.reduceat(depths(nodes), roots[:-1])
        headers["output"] = outputs
        headers["has_sets"] = np.logical_or.reduceat(_is_set(nodes), roots[:-1])
        self.joined = JoinedForest(nodes, codes, headers, bool(xgboost_rules))
        if EVERY_OUTPUT in outputs:
            starts, vectors = _pack_vectors(trees, weights, roots)
            self.joined = self.joined._replace(vector_starts=starts, vectors=vectors)
        self.n_features = n_features

    @cached_property
    def ranked(self) -> RankedForest | None:
        """None if the forest's columns, thresholds or categories do not fit 16 bits."""
        return _rank(self.joined, self.n_features)

    @cached_property
    def features(self) -> list[int]:
        """Those that some split reads."""
        features = self.joined.nodes["feature"]
        return np.unique(features[features != LEAF]).tolist()

    @cached_property
    def one_row(self) -> OneRow | None:
        return None if self.ranked is None else OneRow(self.ranked)


def upload_bundle(backend: Backend, bundle: Bundle) -> Bundle:
    """A named tuple with its arrays on the back end."""
    parts = (backend.upload(part) if isinstance(part, np.ndarray) else part for part in bundle)
    return type(bundle)(*parts)


def join(trees: Sequence[Tree | VectorTree]) -> tuple[Tree, NDArray[np.int64]]:
    """All trees as one array of nodes whose indices count from its start, and each tree's root.

    The roots end with the number of nodes.
    """
    sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
    n_codes = np.array([len(tree.categories) for tree in trees], np.int64)
    roots = np.concatenate([[0], np.cumsum(sizes)])
    nodes = np.frombuffer(bytearray().join(tree.nodes.tobytes() for tree in trees), NODE)
    shifts = np.repeat(roots[:-1], sizes)
    nodes["left"] += shifts
    nodes["category_start"] += np.repeat(np.cumsum(n_codes) - n_codes, sizes)
    nodes["parent"] += np.where(nodes["parent"] < 0, 0, shifts)
    codes = np.concatenate([np.empty(0, np.int32), *(tree.categories for tree in trees)])
    return Tree(nodes, codes.astype(np.int32, copy=False)), roots


def depths(nodes: NDArray[np.void]) -> NDArray[np.int64]:
    """Each node's distance from its root, found by doubling the step to its ancestor."""
    ancestors = nodes["parent"].astype(np.int64)
    distances = (ancestors >= 0).astype(np.int64)
    while (climbing := np.flatnonzero(ancestors >= 0)).size:
        distances[climbing] += distances[ancestors[climbing]]
        ancestors[climbing] = ancestors[ancestors[climbing]]
    return distances


def _pack_vectors(
    trees: Sequence[Tree | VectorTree], weights: Sequence[float], roots: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Where each node's vector starts, and the vector leaves' weighted values end to end."""
    leaves, parts = [], []
    for tree, weight, root in zip(trees, weights, roots[:-1], strict=True):
        if isinstance(tree, VectorTree):
            own = np.flatnonzero(tree.nodes["feature"] == LEAF)
            leaves.append(root + own)
            parts.append(weight * tree.values[own])
    vectors, starts = np.concatenate(parts), np.full(roots[-1], NO_VECTOR, np.int64)
    starts[np.concatenate(leaves)] = np.arange(0, vectors.size, vectors.shape[1])
    return starts, vectors.ravel()


def _is_set(nodes: NDArray[np.void]) -> NDArray[np.bool_]:
    return (nodes["feature"] != LEAF) & (nodes["category_count"] > 0)


def _rank(forest: JoinedForest, n_features: int) -> RankedForest | None:
    nodes = forest.nodes
    is_split, is_set = nodes["feature"] != LEAF, _is_set(nodes)
    features = np.unique(nodes["feature"][is_split])
    if not 0 < len(features) <= SET_FLAG // 2:
        return None
    columns = np.full(n_features, -1, np.int32)
    columns[features] = np.arange(len(features))
    node_columns = columns[nodes["feature"]]

    numeric = np.flatnonzero(is_split & ~is_set)
    numeric = numeric[np.lexsort((nodes["threshold"][numeric], node_columns[numeric]))]
    thresholds, owners = nodes["threshold"][numeric], node_columns[numeric]
    is_new = np.ones(len(numeric), np.bool_)
    is_new[1:] = (thresholds[1:] != thresholds[:-1]) | (owners[1:] != owners[:-1])
    counts = np.bincount(owners[is_new], minlength=len(features))
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    sets = _pack_sets(nodes[is_set], forest.categories)
    if sets is None or counts.max() >= UNKNOWN_RANK or counts[node_columns[is_set]].any():
        return None

    ranked = np.zeros(len(nodes), RANKED_NODE)
    ranked["left"] = np.where(is_split, nodes["left"], np.arange(len(nodes)))
    slots = 2 * node_columns + (nodes["default_left"] != 0) + SET_FLAG * is_set
    ranked["slot"] = np.where(is_split, slots, 0)
    ranked["rank"] = MISSING_RANK
    ranked["rank"][numeric] = np.cumsum(is_new) - starts[owners]
    set_starts = np.zeros(len(nodes) if is_set.any() else 0, np.int32)
    words, set_starts[np.flatnonzero(is_set)], ranked["rank"][is_set] = sets
    return RankedForest(
        nodes=ranked,
        values=nodes["value"].copy(),
        trees=forest.trees,
        set_starts=set_starts,
        sets=words,
        features=features,
        columns=columns,
        threshold_starts=starts,
        thresholds=thresholds[is_new],
        xgboost_rules=forest.xgboost_rules,
        vector_starts=forest.vector_starts,
        vectors=forest.vectors,
    )


def _pack_sets(
    splits: NDArray[np.void], codes: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]] | None:
    """The words of all the splits' sets, and each split's first word and highest rank."""
    starts, counts = splits["category_start"], splits["category_count"].astype(np.int64)
    highest = codes[starts + counts - 1].astype(np.int64) + 1
    sizes = highest // 32 + 1
    if highest.max(initial=0) >= UNKNOWN_RANK or sizes.sum() > MAX_SET_WORDS:
        return None
    firsts = np.cumsum(sizes) - sizes
    owners = np.repeat(np.arange(len(splits)), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    ranks = codes[starts[owners] + places].astype(np.uint32) + 1
    words = np.zeros(sizes.sum(), np.uint32)
    np.bitwise_or.at(words, firsts[owners] + ranks // 32, np.uint32(1) << (ranks % 32))
    return words.view(np.int32), firsts, highest
