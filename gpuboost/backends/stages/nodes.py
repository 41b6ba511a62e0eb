"""Making nodes, choosing which to split, and sending a row to a child."""

from __future__ import annotations

import math
import sys
from typing import Any

from gpuboost.backends.stages.growing import Features, Growth
from gpuboost.backends.stages.split import NO_SPLIT, score_at, weight_of
from gpuboost.layout import LEAF, MISSING_BIN, Array, Page
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import floor, only_if

LEAST_GAIN = 2.0**-40  # Of the parent's score: less is rounding error.
LARGEST_FLOAT = sys.float_info.max


@portable
def make_leaf(
    growth: Growth, node: int, parent: int, g: int, h: int, lower: float, upper: float
) -> None:
    tree, leaf, total = growth.state[0], growth.nodes[node], growth.totals[node]
    weight = weight_of(tree, g, h, lower, upper)
    total.g, total.h, total.lower, total.upper = g, h, lower, upper
    total.score, total.slot = score_at(tree, g, h, weight), -1
    total.depth = growth.totals[parent].depth + 1 if parent >= 0 else 0
    leaf.value = weight * (tree.h_scale / tree.g_scale) * tree.eta + 0.0  # Never -0.
    leaf.cover, leaf.parent = float(h) / tree.h_scale, parent
    growth.splits[node].merit = NO_SPLIT


@portable
def set_roles(growth: Growth, pair: Any, built: int, other: int) -> None:
    pair.built, pair.other = built, other
    growth.totals[built].slot = pair.spare if pair.kept != 0 else -1
    if other >= 0:
        growth.totals[other].slot = pair.source if pair.kept != 0 else -1


@portable
def plant_root(index: int, growth: Growth, sums: Array) -> None:
    """Put the parameters in this tree's units, and make the first step."""
    tree, pair = growth.state[0], growth.pairs[0]
    tree.damping, tree.shrinkage = tree.reg_lambda * tree.h_scale, tree.reg_alpha * tree.g_scale
    tree.least_h = max(int(-floor(-min(tree.min_child_weight * tree.h_scale, 2.0**62))), 1)
    tree.smoothing = tree.cat_smooth * tree.h_scale
    tree.noise = tree.cat_penalty * float(sums[2]) / float(max(sums[1], 1))
    reach = tree.max_delta_step * (tree.g_scale / tree.h_scale)
    reach = reach if tree.max_delta_step > 0.0 else math.inf
    make_leaf(growth, 0, -1, sums[0], sums[1], -reach, reach)
    tree.n_nodes, tree.head, tree.first_fresh, tree.n_pairs, tree.finished = 1, 0, -1, 1, 0
    pair.parent, pair.source, pair.spare = -1, -1, 0
    pair.searched, pair.kept = 1, int(tree.max_depth > 1)
    set_roles(growth, pair, 0, -1)


@portable
def true_gain(growth: Growth, node: int) -> float:
    tree = growth.state[0]
    gain = (growth.splits[node].score - growth.totals[node].score) / tree.g_scale
    return min(gain * (tree.h_scale / tree.g_scale), LARGEST_FLOAT)


@portable
def priority(growth: Growth, node: int) -> float:
    """Above 0 if the node is a leaf that is worth splitting."""
    score = growth.totals[node].score
    advantage = growth.splits[node].merit - score
    if growth.nodes[node].feature != LEAF or not advantage > abs(score) * LEAST_GAIN:
        return 0.0
    return advantage if true_gain(growth, node) >= growth.state[0].gamma else 0.0


@portable
def split_node(growth: Growth, node: int, rank: int) -> None:
    """Make this step's pair number `rank` from a node's best split."""
    tree, split, total = growth.state[0], growth.splits[node], growth.totals[node]
    branch, pair = growth.nodes[node], growth.pairs[rank]
    left = tree.n_nodes + 2 * rank
    branch.feature, branch.threshold, branch.left = split.feature, split.threshold, left
    branch.default_left, branch.gain = split.default_left, true_gain(growth, node)
    branch.category_count = split.n_categories
    branch.category_start = node * growth.list_size if split.n_categories > 0 else 0

    # Under a monotone constraint, the children's subtrees meet midway between their weights.
    left_g, left_h = split.left_g, split.left_h
    right_g, right_h, lower, upper = total.g - left_g, total.h - left_h, total.lower, total.upper
    middle = 0.5 * weight_of(tree, left_g, left_h, lower, upper)
    middle += 0.5 * weight_of(tree, right_g, right_h, lower, upper)
    for side in range(2):
        slope = growth.signs[split.feature] * (2 * side - 1)
        g, h = (left_g, left_h) if side == 0 else (right_g, right_h)
        low, high = middle if slope > 0 else lower, middle if slope < 0 else upper
        make_leaf(growth, left + side, node, g, h, low, high)

    levels_left = tree.max_depth - total.depth - 1
    pair.parent, pair.source = node, total.slot
    pair.spare = (left + 1) >> 1 if (left + 1) >> 1 < tree.n_slots else -1
    pair.searched = int(levels_left > 0 and max(left_h, right_h) >> 1 >= tree.least_h)
    pair.kept = int(levels_left > 1)
    lighter = int(right_h < left_h)
    set_roles(growth, pair, left + lighter, left + 1 - lighter)


@portable
def room_for_pairs(growth: Growth) -> int:
    return (growth.state[0].capacity - growth.state[0].n_nodes) >> 1


@portable
def end_step(growth: Growth, n_pairs: int, head: int) -> None:
    tree = growth.state[0]
    tree.first_fresh, tree.n_pairs, tree.head = tree.n_nodes, n_pairs, head
    tree.n_nodes += 2 * n_pairs
    tree.finished = int(head >= tree.n_nodes or room_for_pairs(growth) == 0)


@portable
def adopt_split(growth: Growth, features: Features, node: int, best: Any) -> None:
    """Make a histogram's SPLIT record the node's own."""
    split = growth.splits[node]
    split.merit, split.score, split.feature = best.merit, best.score, best.feature
    split.bin, split.default_left, split.n_categories = (
        best.bin,
        best.default_left,
        best.n_categories,
    )
    split.left_g, split.left_h, split.threshold = best.left_g, best.left_h, 0.0
    if best.n_categories == 0:
        split.threshold = features.lows[features.offsets[best.feature] + best.bin + 1]


@portable
def adopt_category(
    growth: Growth, node: int, lists: Array, start: int, size: int, index: int
) -> None:
    """Put one of a split's categories in its place among them."""
    code, rank = lists[start + index], 0
    for other in range(size):
        rank += int(lists[start + other] < code)
    growth.categories[node * growth.list_size + rank] = code


@portable
def bin_at(features: Features, page: Page, feature: int, row: int) -> int:
    """`row` is counted from the page's first."""
    place = features.places[feature]
    if place >= 0:
        return page.narrow[place * page.n_rows + row]
    return page.wide[~place * page.n_rows + row]


@portable
def child_of(growth: Growth, features: Features, page: Page, node: int, row: int) -> int:
    branch = growth.nodes[node]
    bin = bin_at(features, page, branch.feature, row)
    if bin == MISSING_BIN:
        return branch.left + 1 - branch.default_left
    if branch.category_count == 0:
        return branch.left + int(bin > growth.splits[node].bin)
    low, size = branch.category_start, branch.category_count
    while size > 1:
        half = size >> 1
        low += only_if(growth.categories[low + half] < bin, half)
        size -= half
    return branch.left + int(growth.categories[low] == bin - 1)
