"""Removing splits from a grown tree, and numbering the nodes that remain.

Nodes 2p - 1 and 2p are pair p, so the root is pair 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.nodes import clear_node, clear_split, renumbered
from gpuboost.layout import LEAF, NODE, Array
from gpuboost.portable import portable
from gpuboost.tree.state import GrowingTree


class _Remaining(NamedTuple):
    kept: Array  # int64 for each pair: 0 if it goes, and for the root
    numbers: Array  # int64: each kept pair's new number, and 0 for the root
    count: Array  # int64 (1,): of the kept pairs


@portable
def _mark(node: int, nodes: Array, gamma: float, kept: Array) -> None:
    if nodes[node].feature != LEAF and nodes[node].gain >= gamma:
        node = nodes[node].left
        while node > 0:
            kept[(node + 1) >> 1] = 1
            node = nodes[node].parent


@portable
def _set_aside(node: int, growth: Growth, remaining: _Remaining, old: Array, heirs: Array) -> None:
    """A node's heir is the new number of the nearest one on its path that remains."""
    old[node] = growth.nodes[node]
    above = node if node < growth.state[0].n_nodes else 0
    while above > 0 and remaining.kept[(above + 1) >> 1] == 0:
        above = growth.nodes[above].parent
    heirs[node] = renumbered(remaining.numbers, above)


@portable
def _move(node: int, growth: Growth, remaining: _Remaining, old: Array, heirs: Array) -> None:
    n_nodes, parent, left = 2 * remaining.count[0] + 1, old[node].parent, old[node].left
    if node == 0:
        growth.state[0].n_nodes = n_nodes
    if node >= n_nodes:
        clear_node(growth.nodes[node])
    if node == 0 or (parent >= 0 and heirs[node] != heirs[parent]):
        growth.nodes[heirs[node]] = old[node]
        moved = growth.nodes[heirs[node]]
        growth.totals[heirs[node]].grown_as = node
        if node > 0:
            moved.parent = heirs[parent]
        if left > 0 and heirs[left] != heirs[node]:
            moved.left = heirs[left]
        else:
            clear_split(moved)


@portable
def _lift(row: int, heirs: Array, leaves: Array) -> None:
    leaves[row] = heirs[leaves[row]]


def _renumber(backend: Backend, tree: GrowingTree, remaining: _Remaining) -> None:
    """Move the nodes, and give the rows their new leaves."""
    size = tree.growth.nodes.size
    old, heirs = backend.empty(size, NODE), backend.empty(size, np.int32)
    backend.for_each(_set_aside, size, tree.growth, remaining, old, heirs)
    backend.for_each(_move, size, tree.growth, remaining, old, heirs)
    backend.for_each(_lift, tree.leaves.size, heirs, tree.leaves)


def prune_by_gain(backend: Backend, tree: GrowingTree, gamma: float) -> None:
    """A split stays if it, or any below it, gains at least gamma. The nodes keep their order."""
    nodes = tree.growth.nodes
    kept = backend.zeros((nodes.size + 1) // 2, np.int64)
    backend.for_each(_mark, nodes.size, nodes, float(gamma), kept)
    counts = backend.reduce.cumsum(kept)
    _renumber(backend, tree, _Remaining(kept, counts, counts[counts.size - 1 :]))


def prune_wrong_guesses(backend: Backend, tree: GrowingTree) -> None:
    """Leave a best-first tree as it would be if each step had split one leaf."""
    ranking = tree.ranking
    _renumber(backend, tree, _Remaining(ranking.numbers, ranking.numbers, ranking.length))
