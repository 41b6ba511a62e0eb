"""Lists of each node's rows on the CPU.

The rows are cut into shards, and each shard keeps its own lists, so that threads never meet. An
entry is a row number above that row's packed gradient. A split leaves the left child's entries
before the right child's, each in order.
Rows whose gradient is zero are in no list, and walk the finished tree.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Task, loop
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import load, part_of, prefetch, store, to_int
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.partition import child_of
from gpuboost.layout import LEAF, MISSING_BIN, Array, Page

AHEAD = 64  # Entries to prefetch for. `entries` is that much longer than its lists.


class Lists(NamedTuple):
    entries: Array  # int64
    ranges: Array  # int64 (capacity, n_shards, 2): where each list starts and stops
    n_shards: int
    leaves: Array


class PartitionScratch(NamedTuple):
    n_threads: int
    sides: Array  # uint8 (n_threads, most bins): zeros, between uses
    rights: Array  # int64 (n_threads, most rows in a shard)


@inline
def entry_of(row: int, packed: int) -> int:
    return (row << 32) | (packed & 0xFFFFFFFF)


@inline
def range_of(lists: Lists, node: int, shard: int) -> tuple[int, int]:
    at = 2 * (node * lists.n_shards + shard)
    return load(lists.ranges, at), load(lists.ranges, at + 1)


@inline
def set_range(lists: Lists, node: int, shard: int, start: int, stop: int) -> None:
    at = 2 * (node * lists.n_shards + shard)
    store(lists.ranges, at, start)
    store(lists.ranges, at + 1, stop)


@inline
def shard_rows(lists: Lists, page: Page, shard: int) -> tuple[int, int]:
    return page.n_rows * shard // lists.n_shards, page.n_rows * (shard + 1) // lists.n_shards


@loop
def list_root(task: Task, lists: Lists, page: Page, packed: Array) -> None:
    """A task is a shard, here and below."""
    shard = task.number
    start, stop = shard_rows(lists, page, shard)
    front, back = start, stop - 1
    for row in range(start, stop):
        entry = entry_of(row, load(packed, row))
        is_listed = load(packed, row) != 0
        store(lists.entries, front if is_listed else back, entry)
        front, back = front + is_listed, back - (not is_listed)
    set_range(lists, 0, shard, start, front)


@inline
def _fetch_head(entries: Array, start: int, stop: int, column: Array) -> None:
    for at in range(start, min(start + AHEAD, stop)):
        prefetch(column, load(entries, at) >> 32)


@inline
def _split_by_bin(
    entries: Array, start: int, stop: int, rights: Array, column: Array, shift: int, last: int
) -> int:
    """Close up the left child's entries, and put the others in `rights`. Gives their number.

    Subtracting a `shift` of 1 wraps the missing bin around to the far right.
    """
    n_right, limit = 0, np.uint64(last - shift)
    _fetch_head(entries, start, stop, column)
    for at in range(start, stop):
        prefetch(column, load(entries, at + AHEAD) >> 32)
        entry = load(entries, at)
        store(entries, at - n_right, entry)
        store(rights, n_right, entry)
        n_right += to_int(np.uint64(load(column, entry >> 32) - shift) > limit)
    return n_right


@inline
def _split_by_table(
    entries: Array, start: int, stop: int, rights: Array, column: Array, sides: Array
) -> int:
    n_right = 0
    _fetch_head(entries, start, stop, column)
    for at in range(start, stop):
        prefetch(column, load(entries, at + AHEAD) >> 32)
        entry = load(entries, at)
        store(entries, at - n_right, entry)
        store(rights, n_right, entry)
        n_right += load(sides, load(column, entry >> 32))
    return n_right


@loop
def partition(
    task: Task, lists: Lists, page: Page, growth: Growth, places: Array, scratch: PartitionScratch
) -> None:
    """Split a shard's lists for this step."""
    entries, n_rows, shard = lists.entries, page.n_rows, task.number
    sides = part_of(scratch.sides, task.thread, scratch.n_threads)
    rights = part_of(scratch.rights, task.thread, scratch.n_threads)
    for pair in range(growth.state[0].n_pairs):
        node = growth.pairs[pair].parent
        branch = growth.nodes[node]
        start, stop = range_of(lists, node, shard)
        place = to_int(places[branch.feature])
        narrow, wide = page.narrow[max(place, 0) * n_rows :], page.wide[max(~place, 0) * n_rows :]
        shift, last = 1 - branch.default_left, to_int(growth.splits[node].bin)
        if branch.category_count > 0:
            codes = growth.categories[branch.category_start :][: branch.category_count]
            sides[MISSING_BIN] = shift
            for code in codes:
                store(sides, code + 1, 1)
            if place >= 0:
                n_right = _split_by_table(entries, start, stop, rights, narrow, sides)
            else:
                n_right = _split_by_table(entries, start, stop, rights, wide, sides)
            for code in codes:
                store(sides, code + 1, 0)
        elif place >= 0:
            n_right = _split_by_bin(entries, start, stop, rights, narrow, shift, last)
        else:
            n_right = _split_by_bin(entries, start, stop, rights, wide, shift, last)
        middle = stop - n_right
        for index in range(n_right):
            store(entries, middle + index, load(rights, index))
        set_range(lists, branch.left, shard, start, middle)
        set_range(lists, branch.left + 1, shard, middle, stop)


@loop
def mark_leaves(task: Task, lists: Lists, page: Page, growth: Growth, features: Features) -> None:
    shard = task.number
    for node in range(growth.state[0].n_nodes):
        if growth.nodes[node].feature == LEAF:
            start, stop = range_of(lists, node, shard)
            for at in range(start, stop):
                store(lists.leaves, load(lists.entries, at) >> 32, node)
    for at in range(range_of(lists, 0, shard)[1], shard_rows(lists, page, shard)[1]):
        row, node = load(lists.entries, at) >> 32, 0
        while growth.nodes[node].feature != LEAF:
            node = child_of(growth, features, page, node, row)
        store(lists.leaves, row, node)
