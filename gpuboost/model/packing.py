"""Turns trees into the compact form that prediction walks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.predict import (
    BIT_SET,
    KIND_SHIFT,
    LEAF_KEY,
    PACKED_NODE,
    PACKED_TREE,
    SORTED_SET,
    PackedForest,
)
from gpuboost.layout import LEAF, NODE, Tree

# A set is stored as bits unless that takes this many more words than listing its codes.
SPARE_WORDS = 256


def join(trees: Sequence[Tree]) -> tuple[Tree, NDArray[np.int64]]:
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


def float32_boundaries(thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each threshold t, the float64 b such that `x < b` exactly when `float32(x) < t`."""
    with np.errstate(over="ignore", invalid="ignore"):
        above = thresholds.astype(np.float32)
        above = np.where(above < thresholds, np.nextafter(above, np.float32(np.inf)), above)
        below = np.nextafter(above, np.float32(-np.inf))
        # Rounding treats infinity as the value one step past the largest float32.
        low, high = np.clip(np.array([below, above], np.float64), -(2.0**128), 2.0**128)
        middle = (low + high) / 2
        boundaries = np.where(
            middle.astype(np.float32) < above, np.nextafter(middle, np.inf), middle
        )
    return np.where(thresholds == -np.inf, thresholds, boundaries)


def ordered_keys(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """`portable.keys.ordered_key` of each value."""
    bits = np.ascontiguousarray(values).view(np.int64)
    return np.where(bits < 0, -(bits & np.int64(2**63 - 1)), bits)


def pack(
    trees: Sequence[Tree],
    outputs: Sequence[int],
    weights: Sequence[float],
    n_features: int,
    xgboost_rules: bool,
) -> PackedForest:
    """The packed form of the trees, on the host. Nodes keep their order."""
    (nodes, codes), roots = join(trees)
    is_split = nodes["feature"] != LEAF
    is_set = is_split & (nodes["category_count"] > 0)

    # A feature has one column, unless a model splits it both by threshold and by category.
    read = np.where(is_set, ~nodes["feature"], nodes["feature"])[is_split]
    features, split_columns = np.unique(read, return_inverse=True)
    columns = np.full(n_features, -1, np.int32)
    columns[np.where(features < 0, ~features, features)] = np.arange(len(features))

    packed = np.zeros(len(nodes), PACKED_NODE)
    thresholds = float32_boundaries(nodes["threshold"]) if xgboost_rules else nodes["threshold"]
    packed["key"] = np.where(is_split, ordered_keys(thresholds), LEAF_KEY)
    packed["left"] = np.where(is_split, nodes["left"], np.arange(len(nodes)))
    packed["slot"][is_split] = 2 * split_columns + (nodes["default_left"][is_split] != 0)
    sets, packed["key"][is_set], kinds = _pack_sets(nodes[is_set], codes)
    packed["slot"][is_set] |= kinds << KIND_SHIFT

    headers = np.zeros(len(trees), PACKED_TREE)
    headers["root"] = roots[:-1]
    headers["depth"] = np.maximum.reduceat(depths(nodes), roots[:-1])
    headers["output"] = outputs
    headers["has_sets"] = np.logical_or.reduceat(is_set, roots[:-1])
    values = np.repeat(np.array(weights, np.float64), np.diff(roots)) * nodes["value"]
    absent = math.nan if xgboost_rules else 0.0
    return PackedForest(packed, values, headers, sets, features.astype(np.int32), columns, absent)


def _pack_sets(
    splits: NDArray[np.void], codes: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.uint32]]:
    """The words of all the splits' sets, and each split's key and kind."""
    starts, counts = (
        splits[name].astype(np.int64) for name in ("category_start", "category_count")
    )
    n_words = codes[starts + counts - 1] // 32 + 1
    as_bits = n_words <= counts + SPARE_WORDS
    sizes = np.where(as_bits, n_words, counts)
    firsts = np.cumsum(sizes) - sizes

    owners = np.repeat(np.arange(len(splits)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    members = codes[starts[owners] + ranks].astype(np.uint32)
    words = np.zeros(sizes.sum(), np.uint32)
    np.bitwise_or.at(
        words,
        firsts[owners] + np.where(as_bits[owners], members // 32, ranks),
        np.where(as_bits[owners], np.uint32(1) << (members % 32), members),
    )
    kinds = np.where(as_bits, BIT_SET, SORTED_SET).astype(np.uint32)
    return words.view(np.int32), firsts << 32 | sizes, kinds
