"""Best-first growth that splits several leaves in a step, and still gives the same tree.

Taken one at a time, the leaf of highest priority is split next, and of equals the oldest. The
ranking lists the known nodes in that order, as if its leaves were to get no children worth a split:

    priority  9    7    8    5    4          a step splits the first leaves in the list
    node      0    2    3    1    4          (here 3 and 1, if it takes two)
              ---------      head = 2

A new child goes before the first node after its parent that it would beat, which leaves the others
in their order. So nodes only move back, and the list is cut at the number of splits that the tree
may have. The first leaf in it has its final place, and any other is split on a guess. When no leaf
is left, the list is the tree: the splits that fell off its end are pruned, and the children of the
node in place p become nodes 2p + 1 and 2p + 2.

A step adds the last step's children in three passes, each of independent turns: `find_gap` for
each child, `merge` for each child and each node from the head on, and `settle` for each place.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.nodes import count_pairs, priority, renumbered
from gpuboost.layout import Array
from gpuboost.portable import portable

RANKED = np.dtype(
    [
        ("priority", np.float64),
        ("least", np.float64),  # Of the priorities on its path. It never rises along the list.
        ("node", np.int32),
        ("pair", np.int32),  # Of its children, nodes 2 * pair - 1 and 2 * pair. 0 for a leaf.
    ],
    align=True,
)


class Ranking(NamedTuple):
    length: Array  # int64 (1,)
    ranked: Array  # RANKED, with room for the tree's splits
    merged: Array  # The same, with the last step's children among them.
    children: Array  # RANKED (2 * step_width,)
    gaps: Array  # int32 for each of them: the place of the node that it goes before
    numbers: Array  # int64 for each pair: its number in the finished tree, or 0 if it is not in it


@portable
def _most_splits(growth: Growth) -> int:
    return growth.state[0].capacity >> 1


@portable
def _goes_before(ranking: Ranking, node: int, own: float, place: int) -> bool:
    rival = ranking.ranked[place]
    if own != rival.priority:
        return own > rival.priority
    return renumbered(ranking.numbers, node) < renumbered(ranking.numbers, rival.node)


@portable
def find_gap(growth: Growth, ranking: Ranking, child: int) -> None:
    """A child that is not worth splitting gets the gap past the end of the longest list."""
    node, entry = growth.state[0].first_child + child, ranking.children[child]
    own = priority(growth, node) if node >= 0 else 0.0
    gap, length = ranking.numbers[(node + 1) >> 1], ranking.length[0]
    entry.priority, entry.node, entry.pair = own, node, 0
    entry.least = min(own, ranking.ranked[gap - 1].least) if node > 0 else own
    high = length
    while gap < high:  # Skip the nodes whose whole paths beat it.
        middle = (gap + high) >> 1
        if ranking.ranked[middle].least > own:
            gap = middle + 1
        else:
            high = middle
    while gap < length and not _goes_before(ranking, node, own, gap):
        gap += 1
    ranking.gaps[child] = gap if own > 0.0 else _most_splits(growth)


@portable
def merge(growth: Growth, ranking: Ranking, index: int) -> None:
    """`index` is a place in the list or, past its end, a child. The children are oldest first."""
    n_children, child = 2 * growth.state[0].n_pairs, index - ranking.length[0]
    if child < 0:
        place, pair = index, ranking.ranked[index].pair
        for other in range(n_children):
            place += int(ranking.gaps[other] <= index)
        if place < _most_splits(growth):
            ranking.merged[place] = ranking.ranked[index]
        if pair > 0:
            ranking.numbers[pair] = place + 1 if place < _most_splits(growth) else 0
        return
    gap, own = ranking.gaps[child], ranking.children[child].priority
    place = gap
    for other in range(n_children):
        rival = ranking.children[other].priority
        is_better = rival > own or (rival == own and other < child)
        place += int(ranking.gaps[other] < gap or (ranking.gaps[other] == gap and is_better))
    if place < _most_splits(growth):
        ranking.merged[place] = ranking.children[child]


@portable
def merged_length(growth: Growth, ranking: Ranking) -> int:
    length = ranking.length[0]
    for child in range(2 * growth.state[0].n_pairs):
        length += int(ranking.gaps[child] < _most_splits(growth))
    return min(length, _most_splits(growth))


@portable
def is_leaf_at(ranking: Ranking, place: int) -> bool:
    return ranking.ranked[place].pair == 0


@portable
def settle(ranking: Ranking, place: int) -> None:
    ranking.ranked[place] = ranking.merged[place]


@portable
def room_for_leaves(growth: Growth, first_leaf: int) -> int:
    """How many to split. Guesses take only spare pairs, so the first leaf always has room."""
    state = growth.state[0]
    n_guessed = (state.n_nodes >> 1) - first_leaf
    return min(state.leaves_per_step, state.spare_pairs - n_guessed + 1)


@portable
def take_leaf(growth: Growth, ranking: Ranking, place: int, number: int) -> int:
    """Give the leaf in this place the step's pair `number`. Gives its node."""
    entry, pair = ranking.ranked[place], (growth.state[0].n_nodes >> 1) + 1 + number
    entry.pair, ranking.numbers[pair] = pair, place + 1
    return entry.node


@portable
def end_ranked_step(
    growth: Growth, ranking: Ranking, n_pairs: int, first_leaf: int, length: int
) -> None:
    """If the list had no leaf, `first_leaf` is its length."""
    state = growth.state[0]
    count_pairs(growth, n_pairs)
    state.head, ranking.length[0] = min(first_leaf + 1, length), length
    state.finished = int(n_pairs == 0 or state.head == _most_splits(growth))
