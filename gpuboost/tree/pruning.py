"""Pruning from the bottom up: a split stays if it, or any below it, gains at least gamma."""

from __future__ import annotations

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import LEAF, NODE, Array
from gpuboost.portable import portable


@portable
def _mark(node: int, nodes: Array, gamma: float, kept: Array) -> None:
    """Nodes 2p - 1 and 2p are pair p, so the root is pair 0."""
    if nodes[node].feature != LEAF and nodes[node].gain >= gamma:
        node = nodes[node].left
        while node > 0:
            kept[(node + 1) >> 1] = 1
            node = nodes[node].parent


@portable
def _new_number(counts: Array, node: int) -> int:
    return 2 * counts[(node + 1) >> 1] - (node & 1)


@portable
def _move(node: int, growth: Growth, old: Array, kept: Array, counts: Array) -> None:
    nodes, n_nodes = growth.nodes, 2 * counts[(growth.state[0].capacity - 1) >> 1] + 1
    if node == 0:
        growth.state[0].n_nodes = n_nodes
    if node >= n_nodes:
        unused = nodes[node]
        unused.threshold = unused.value = unused.gain = unused.cover = 0.0
        unused.feature, unused.left, unused.default_left, unused.parent = LEAF, 0, 0, -1
    if node == 0 or kept[(node + 1) >> 1] != 0:
        nodes[_new_number(counts, node)] = old[node]
        moved = nodes[_new_number(counts, node)]
        if node > 0:
            moved.parent = _new_number(counts, moved.parent)
        if kept[(moved.left + 1) >> 1] != 0:
            moved.left = _new_number(counts, moved.left)
        else:
            moved.threshold = moved.gain = 0.0
            moved.feature, moved.left, moved.default_left = LEAF, 0, 0


@portable
def _lift(row: int, old: Array, kept: Array, counts: Array, leaves: Array) -> None:
    node = leaves[row]
    while node > 0 and kept[(node + 1) >> 1] == 0:
        node = old[node].parent
    leaves[row] = _new_number(counts, node)


def prune(backend: Backend, growth: Growth, gamma: float, leaves: Array) -> None:
    """Close the gaps among the nodes, keeping their order, and move rows to the new leaves."""
    capacity = growth.nodes.size
    old, kept = backend.empty(capacity, NODE), backend.zeros((capacity + 1) // 2, np.int64)
    backend.copy_into(old, growth.nodes)
    backend.for_each(_mark, capacity, old, float(gamma), kept)
    counts = backend.reduce.cumsum(kept)
    backend.for_each(_move, capacity, growth, old, kept, counts)
    backend.for_each(_lift, leaves.size, old, kept, counts, leaves, cost=3)
