"""What TreeSHAP needs to know about a forest before it sees a row."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.predict import NO_VECTOR, JoinedForest
from gpuboost.backends.stages.shap import EDGE, POINTS
from gpuboost.layout import EVERY_OUTPUT, LEAF, Array
from gpuboost.portable import portable

SUM_BITS = 59  # A sum stays under four times the forest's largest margin, and two may be added.
NODE_NANOSECONDS = 15
SUMMARY = np.dtype(  # Of a tree.
    [
        ("mean", np.float64),  # Of its leaves, by cover.
        ("largest", np.float64),  # The magnitude of a leaf.
        ("width", np.int64),  # The most players on a path.
    ],
    align=True,
)


class Paths(NamedTuple):
    nodes: Array  # The forest's, on the back end.
    edges: Array  # EDGE for each node, on the back end
    features: NDArray[np.int32]  # For each column.
    ranks: Array  # These two are on the back end, as in a `Pass`.
    by_rank: Array
    players: NDArray[np.int32]  # For each column: the feature that takes its credit.
    means: NDArray[np.float64]  # For each output: the trees' sum, averaged by cover.
    scale: float  # The power of two that turns a credit into an integer.
    n_passes: int


class _Tracing(NamedTuple):
    """Arrays with an element for each node."""

    nodes: Array
    columns: Array  # Of its feature.
    players: Array  # Equal where the features have one player.
    edges: Array
    widths: Array  # The count of players on its path.
    means: Array  # Of its subtree.
    shares: Array  # Of the root's cover.


def describe(
    backend: Backend,
    forest: JoinedForest,
    trees: range,
    n_outputs: int,
    players_of: Callable[[Array], Array] = np.asarray,
) -> Paths:
    """The paths of those trees. The other trees' edges are left blank.

    The edge of a vector leaf has the value 0. Features with one player, as a date and its calendar
    parts have, count as one feature on a path, so only the sum of their credits has a meaning.
    """
    nodes, headers = forest.nodes, forest.trees[trees.start : trees.stop]
    roots = np.append(forest.trees["root"], len(nodes))[trees.start : trees.stop + 1]
    read = nodes["feature"][roots[0] : roots[-1]]
    features, uses = np.unique(read[read != LEAF], return_counts=True)
    by_rank = np.argsort(-uses, kind="stable").astype(np.int32)
    players = players_of(features)
    columns = by_player = backend.upload(np.searchsorted(features, nodes["feature"]))
    if not np.array_equal(players, features):
        by_player = backend.upload(players_of(nodes["feature"]).astype(np.int64))
    blanks = (backend.zeros(len(nodes), kind) for kind in (EDGE, np.int64, np.float64, np.float64))
    tracing = _Tracing(backend.upload(nodes), columns, by_player, *blanks)
    summaries = backend.zeros(len(trees), SUMMARY)
    cost = NODE_NANOSECONDS * len(read) // max(len(trees), 1)
    backend.for_each(_trace, len(trees), backend.upload(roots), tracing, summaries, cost=cost)
    summaries = backend.download(summaries)

    is_scalar, largest = headers["output"] != EVERY_OUTPUT, summaries["largest"]
    outputs, means = headers["output"][is_scalar], summaries["mean"][is_scalar]
    sums = np.bincount(outputs, means, n_outputs).astype(np.float64)
    if not is_scalar.all():
        sums = _add_vectors(forest, roots, backend.download(tracing.shares), sums, largest)
    exponent = math.frexp(sum(largest.tolist()))[1]
    return Paths(
        nodes=tracing.nodes,
        edges=tracing.edges,
        features=features,
        ranks=backend.upload(np.argsort(by_rank).astype(np.int32)),
        by_rank=backend.upload(by_rank),
        players=players,
        means=sums,
        scale=2.0 ** min(SUM_BITS - exponent, 1000),
        n_passes=-(-int(summaries["width"].max(initial=0)) // (2 * POINTS)),
    )


@portable
def _trace(tree: int, roots: Array, tracing: _Tracing, summaries: Array) -> None:
    """Fill in one tree's nodes, from the root down and then from the leaves up."""
    nodes, columns, players, edges, widths, means, shares = tracing
    root, stop, summary = roots[tree], roots[tree + 1], summaries[tree]
    shares[root] = 1.0
    for node in range(root + 1, stop):
        parent, edge = nodes[node].parent, edges[node]
        left = nodes[parent].left
        cover = max(nodes[left].cover, 0.0) + max(nodes[left + 1].cover, 0.0)
        edge.share = max(nodes[node].cover, 0.0) / cover if cover > 0.0 else 0.5
        edge.value = nodes[node].value if nodes[node].feature == LEAF else 0.0
        edge.column = columns[parent]
        edge.level = edges[parent].level + 1
        edge.is_right = node - left
        above = parent
        while above != root and players[nodes[above].parent] != players[parent]:
            above = nodes[above].parent
        edge.previous = edges[above].level
        edge.kept = edges[above].kept * edges[above].share if above != root else 1.0
        widths[node] = widths[parent] + int(above == root)
        shares[node] = shares[parent] * edge.share
        summary.width = max(summary.width, widths[node])
        summary.largest = max(summary.largest, abs(edge.value))
    for node in range(stop - 1, root - 1, -1):
        if nodes[node].feature == LEAF:
            means[node] = nodes[node].value
        if node != root:
            means[nodes[node].parent] += edges[node].share * means[node]
    summary.mean = means[root]


def _add_vectors(
    forest: JoinedForest, roots: Array, shares: Array, means: Array, largest: Array
) -> NDArray[np.float64]:
    """Each output's mean with the vector leaves' parts added in turn. Raises `largest` to them."""
    leaves = roots[0] + np.flatnonzero(forest.vector_starts[roots[0] : roots[-1]] != NO_VECTOR)
    vectors = forest.vectors[forest.vector_starts[leaves[0]] :][: len(leaves) * len(means)]
    terms = np.multiply(shares[leaves], vectors.reshape(len(leaves), -1).T, order="C")
    trees, firsts = np.unique(np.searchsorted(roots, leaves, "right") - 1, return_index=True)
    largest[trees] = np.maximum.reduceat(np.abs(vectors), firsts * len(means))
    terms[:, 0] += means
    return np.cumsum(terms, axis=1, out=terms)[:, -1]  # A plain sum would add in pairs.


@functools.lru_cache(maxsize=16)
def quadrature(n_points: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Gauss-Legendre points and weights on [0, 1].

    NumPy's come from LAPACK, whose last bits vary by machine. These come from Newton's method on a
    rounded first guess.
    """
    angles = np.pi * (np.arange(n_points) + 0.75) / (n_points + 0.5)
    roots = np.rint(np.cos(angles) * 2.0**30) / 2.0**30
    for _ in range(6):
        lower, legendre = np.ones(n_points), roots
        for n in range(2, n_points + 1):
            lower, legendre = legendre, ((2 * n - 1) * roots * legendre - (n - 1) * lower) / n
        slopes = n_points * (lower - roots * legendre) / (1.0 - roots * roots)
        roots = roots - legendre / slopes
    return (1.0 - roots) / 2.0, 1.0 / ((1.0 - roots * roots) * slopes * slopes)
