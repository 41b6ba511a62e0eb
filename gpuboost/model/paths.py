"""What TreeSHAP needs to know about a forest before it sees a row."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.stages.predict import NO_VECTOR, JoinedForest
from gpuboost.backends.stages.shap import EDGE, POINTS
from gpuboost.layout import EVERY_OUTPUT, LEAF, Array

SUM_BITS = 59  # A sum stays under four times the forest's largest margin, and two may be added.


class Paths(NamedTuple):
    edges: NDArray[np.void]  # EDGE for each node
    features: NDArray[np.int32]  # For each column.
    players: NDArray[np.int32]  # For each column: the feature that takes its credit.
    means: NDArray[np.float64]  # For each output: the trees' sum, averaged by cover.
    scale: float  # The power of two that turns a credit into an integer.
    n_passes: int


def describe(
    forest: JoinedForest,
    trees: range,
    n_outputs: int,
    players_of: Callable[[Array], Array] = np.asarray,
) -> Paths:
    """The paths of those trees. The other trees' edges are left blank.

    The edge of a vector leaf has the value 0. Features with one player, as a date and its calendar
    parts have, count as one feature on a path, so only the sum of their credits has a meaning.
    """
    nodes, headers = forest.nodes, forest.trees
    start, stop = np.append(headers["root"], len(nodes))[[trees.start, trees.stop]]
    read = nodes["feature"][start:stop]
    features = np.unique(read[read != LEAF])
    players = players_of(features)
    columns = np.searchsorted(features, nodes["feature"])
    edges = np.zeros(len(nodes), EDGE)
    means, widths = np.zeros(len(nodes)), np.zeros(len(nodes), np.int64)
    if np.array_equal(players, features):
        _trace(nodes, columns, int(start), int(stop), edges, widths, means)
    else:  # Paths are traced by player, but each edge still reads its own feature.
        by_node = players_of(nodes["feature"]).astype(np.int64)
        _trace(nodes, by_node, int(start), int(stop), edges, widths, means)
        edges["column"] = np.where(edges["level"] > 0, columns[nodes["parent"]], 0)

    headers = headers[trees.start : trees.stop]
    scalar = headers[headers["output"] != EVERY_OUTPUT]
    sums = np.bincount(scalar["output"], means[scalar["root"]], n_outputs).astype(np.float64)
    sizes = np.abs(edges["value"])
    if len(scalar) < len(headers):
        _measure_vectors(forest, edges, int(start), int(stop), sums, sizes, np.ones(stop))
    largest = np.maximum.reduceat(sizes, headers["root"])
    exponent = math.frexp(sum(largest.tolist()))[1]
    return Paths(
        edges=edges,
        features=features,
        players=players,
        means=sums,
        scale=2.0 ** min(SUM_BITS - exponent, 1000),
        n_passes=-(-int(widths.max(initial=0)) // (2 * POINTS)),
    )


@kernel
def _trace(
    nodes: Array, columns: Array, start: int, stop: int, edges: Array, widths: Array, means: Array
) -> None:
    """Fill each node's edge, the count of features on its path, and its subtree's mean."""
    for node in range(start, stop):
        parent, edge = nodes[node].parent, edges[node]
        if parent < 0:
            continue
        left = nodes[parent].left
        cover = max(nodes[left].cover, 0.0) + max(nodes[left + 1].cover, 0.0)
        edge.share = max(nodes[node].cover, 0.0) / cover if cover > 0.0 else 0.5
        edge.value = nodes[node].value if nodes[node].feature == LEAF else 0.0
        edge.column = columns[parent]
        edge.level = edges[parent].level + 1
        edge.is_right = node - left
        above = parent
        while edges[above].level > 0 and edges[above].column != edge.column:
            above = nodes[above].parent
        edge.previous = edges[above].level
        edge.kept = edges[above].kept * edges[above].share if edge.previous else 1.0
        widths[node] = widths[parent] + (edge.previous == 0)
    for node in range(stop - 1, start - 1, -1):
        if nodes[node].feature == LEAF:
            means[node] = nodes[node].value
        if nodes[node].parent >= 0:
            means[nodes[node].parent] += edges[node].share * means[node]


@kernel
def _measure_vectors(
    forest: JoinedForest,
    edges: Array,
    start: int,
    stop: int,
    means: Array,
    sizes: Array,
    shares: Array,
) -> None:
    """Add the vector trees' means to each output's, and note each vector's largest magnitude."""
    for node in range(start, stop):
        if forest.nodes[node].parent >= 0:
            shares[node] = shares[forest.nodes[node].parent] * edges[node].share
        if forest.vector_starts[node] != NO_VECTOR:
            for output in range(len(means)):
                value = forest.vectors[forest.vector_starts[node] + output]
                means[output] += shares[node] * value
                sizes[node] = max(sizes[node], abs(value))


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
