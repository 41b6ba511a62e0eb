"""The shape of a tree: which leaves are worth splitting, and how their children are numbered."""

from __future__ import annotations

import sys
from typing import Any

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.split import NO_SPLIT
from gpuboost.layout import LEAF, Array
from gpuboost.portable import portable

LEAST_GAIN = 2.0**-40  # Of the parent's score: less is rounding error.
LARGEST_FLOAT = sys.float_info.max


@portable
def clear_split(node: Any) -> None:
    """Make a NODE record a leaf."""
    node.feature, node.threshold, node.gain = LEAF, 0.0, 0.0
    node.left = node.default_left = node.category_start = node.category_count = 0


@portable
def clear_node(node: Any) -> None:
    """Make it a leaf that no row reaches."""
    clear_split(node)
    node.value, node.cover, node.parent = 0.0, 0.0, -1


@portable
def renumbered(numbers: Array, node: int) -> int:
    """A node's number, if each pair p, of nodes 2p - 1 and 2p, becomes pair `numbers[p]`."""
    return 2 * numbers[(node + 1) >> 1] - (node & 1)


@portable
def plant_root(growth: Growth) -> None:
    """Make the first step."""
    state, pair = growth.state[0], growth.pairs[0]
    state.n_nodes, state.head, state.first_child, state.n_pairs, state.finished = 1, 0, -1, 1, 0
    pair.parent, pair.smaller, pair.larger, pair.searched = -1, 0, -1, 1
    growth.totals[0].depth, growth.totals[0].grown_as, growth.splits[0].merit = 0, 0, NO_SPLIT


@portable
def true_gain(growth: Growth, node: int) -> float:
    state = growth.state[0]
    gain = (growth.splits[node].score - growth.totals[node].score) / state.g_scale
    return min(gain * (state.h_scale / state.g_scale), LARGEST_FLOAT)


@portable
def priority(growth: Growth, node: int) -> float:
    """Above 0 if the node is a leaf that is worth splitting."""
    score = growth.totals[node].score
    advantage = growth.splits[node].merit - score
    if growth.nodes[node].feature != LEAF or not advantage > abs(score) * LEAST_GAIN:
        return 0.0
    return advantage if true_gain(growth, node) >= growth.state[0].gamma else 0.0


@portable
def least_gain(growth: Growth, node: int) -> float:
    """What `priority` asks of a split's score less the node's."""
    state = growth.state[0]
    gamma = state.gamma / state.h_scale * state.g_scale * state.g_scale
    return max(abs(growth.totals[node].score) * LEAST_GAIN, gamma)


@portable
def split_node(growth: Growth, node: int, number: int) -> None:
    """Give a node its best split, and the children of this step's pair `number`."""
    split, branch = growth.splits[node], growth.nodes[node]
    left = growth.state[0].n_nodes + 2 * number
    branch.feature, branch.threshold, branch.left = split.feature, split.threshold, left
    branch.default_left, branch.gain = split.default_left, true_gain(growth, node)
    branch.category_count = split.n_categories
    branch.category_start = node * growth.list_size if split.n_categories > 0 else 0
    for child in range(left, left + 2):
        growth.nodes[child].parent, growth.splits[child].merit = node, NO_SPLIT
        growth.totals[child].depth = growth.totals[node].depth + 1
        growth.totals[child].grown_as = child


@portable
def describe_pair(growth: Growth, node: int, number: int) -> None:
    """Once a node's children have been weighed."""
    state, pair, left = growth.state[0], growth.pairs[number], growth.nodes[node].left
    left_h, right_h = growth.totals[left].h, growth.totals[left + 1].h
    is_deep = growth.totals[left].depth >= state.max_depth
    pair.parent, pair.searched = node, not is_deep and max(left_h, right_h) >> 1 >= state.least_h
    pair.smaller, pair.larger = left + int(right_h < left_h), left + int(right_h >= left_h)


@portable
def room_for_pairs(growth: Growth) -> int:
    return (growth.state[0].capacity - growth.state[0].n_nodes) >> 1


@portable
def count_pairs(growth: Growth, n_pairs: int) -> None:
    state = growth.state[0]
    state.first_child, state.n_pairs = state.n_nodes, n_pairs
    state.n_nodes += 2 * n_pairs
    state.n_steps += 1 - state.finished


@portable
def end_step(growth: Growth, n_pairs: int, head: int) -> None:
    state = growth.state[0]
    count_pairs(growth, n_pairs)
    state.head = head
    state.finished = int(head >= state.n_nodes or room_for_pairs(growth) == 0)
