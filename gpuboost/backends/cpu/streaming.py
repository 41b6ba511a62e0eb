"""Routing a page that will not stay in memory: rows keep their node, and are listed each visit."""

from __future__ import annotations

import numpy as np

from gpuboost.backends.cpu.partition import Lists, entry_of, set_range, shard_rows
from gpuboost.backends.cpu.runtime.launch import Task, loop
from gpuboost.backends.cpu.runtime.primitives import load, part_of, store
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.partition import child_of
from gpuboost.layout import LEAF, Array, Page

MOVE = np.dtype(
    [(name, np.int64) for name in ("column", "shift", "limit", "left", "cursor", "step")]
)
"""For a node: its split on a narrow column, as in `partition`, or else a `column` of -1.

A leaf is a split that sends every row to itself. `step` is 1 if the node's rows are listed, or 0.
"""


@loop
def route_streamed(
    task: Task,
    lists: Lists,
    page: Page,
    growth: Growth,
    features: Features,
    packed: Array,
    listing: bool,
    every_shards_moves: Array,
) -> None:
    shard, moves = task.number, part_of(every_shards_moves, task.number, task.n_tasks)
    state, leaves = growth.state[0], lists.leaves[page.first_row :]
    start, stop = shard_rows(lists, page, shard)
    for node in range(state.n_nodes):
        branch, move = growth.nodes[node], moves[node]
        move.column = 0 if len(page.narrow) else -1
        move.shift, move.limit, move.left, move.cursor, move.step = 0, 255, node, 0, 0
        if branch.feature != LEAF:
            place = features.places[branch.feature]
            move.column = place * page.n_rows if place >= 0 and not branch.category_count else -1
            move.shift, move.left = 1 - branch.default_left, branch.left
            move.limit = growth.splits[node].bin - move.shift
    is_root = state.first_child < 0
    for row in range(start, stop):
        node = 0 if is_root else load(leaves, row)
        move = load(moves, node)
        if move.column >= 0:
            bin = load(page.narrow, move.column + row)
            node = move.left + (np.uint64(bin - move.shift) > np.uint64(move.limit))
        elif growth.nodes[node].feature != LEAF:
            node = child_of(growth, features, page, node, row)
        store(leaves, row, node)
        load(moves, node).cursor += 1
    if not listing:
        return

    at = start
    for node in range(state.n_nodes):
        move = moves[node]
        if node >= state.first_child:
            pair = growth.pairs[(node - state.first_child) >> 1]
            move.step = node == pair.smaller or pair.source < 0
        size = move.cursor * move.step
        set_range(lists, node, shard, at, at + size)
        move.cursor = at if move.step else page.n_rows + 8 * shard  # Past every list.
        at += size
    for row in range(start, stop):
        move = load(moves, load(leaves, row))
        store(lists.entries, move.cursor, entry_of(row, load(packed, page.first_row + row)))
        move.cursor += move.step
