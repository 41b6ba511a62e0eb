"""Lists of each node's rows on the CPU.

The rows are cut into shards, and each shard keeps its own lists, so that threads never meet. An
entry is a row number above that row's packed gradient. A split leaves the left child's entries
before the right child's, each in order.
Rows whose gradient is zero are in no list, and walk the finished tree, unless pages are streamed.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import load, part_of, store, to_int
from gpuboost.backends.cpu.sides import split_list
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.partition import child_of
from gpuboost.layout import LEAF, MISSING_BIN, Array, Page

AHEAD = 32  # Entries to prefetch for. `entries` is that much longer than its lists.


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
    return share_of(Task(shard, lists.n_shards, 0), page.n_rows)


@loop
def list_root(task: Task, lists: Lists, page: Page, packed: Array) -> None:
    """A task is a shard, here and below."""
    shard = task.number
    start, stop = shard_rows(lists, page, shard)
    n_unlisted = 0
    for row in range(start, stop):  # It vectorises, and most trees take every row.
        store(lists.entries, row, entry_of(row, load(packed, row)))
        n_unlisted += load(packed, row) == 0
    front, back = start, stop - 1
    for row in range(start, stop if n_unlisted else start):
        entry = entry_of(row, load(packed, row))
        is_listed = load(packed, row) != 0
        store(lists.entries, front if is_listed else back, entry)
        front, back = front + is_listed, back - (not is_listed)
    set_range(lists, 0, shard, start, stop - n_unlisted)


@loop
def list_every_row(task: Task, lists: Lists, page: Page, packed: Array) -> None:
    """For a streamed page, whose bins are gone by the time that rows could walk the tree."""
    start, stop = shard_rows(lists, page, task.number)
    for row in range(start, stop):
        store(lists.entries, row, entry_of(row, load(packed, row)))
    set_range(lists, 0, task.number, start, stop)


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
        span = range_of(lists, node, shard)
        place = to_int(places[branch.feature])
        narrow, wide = page.narrow[max(place, 0) * n_rows :], page.wide[max(~place, 0) * n_rows :]
        shift, last = 1 - branch.default_left, to_int(growth.splits[node].bin)
        if branch.category_count > 0:
            codes = growth.categories[branch.category_start :][: branch.category_count]
            sides[MISSING_BIN] = shift
            for code in codes:
                store(sides, code + 1, 1)
            if place >= 0:
                middle = split_list(entries, span, rights, narrow, sides, 0, 0)
            else:
                middle = split_list(entries, span, rights, wide, sides, 0, 0)
            for code in codes:
                store(sides, code + 1, 0)
        elif place >= 0:
            middle = split_list(entries, span, rights, narrow, None, shift, last)
        else:
            middle = split_list(entries, span, rights, wide, None, shift, last)
        set_range(lists, branch.left, shard, span[0], middle)
        set_range(lists, branch.left + 1, shard, middle, span[1])


@inline
def mark_listed(lists: Lists, growth: Growth, shard: int) -> None:
    """Write the leaf of each row that is in a list."""
    for node in range(growth.state[0].n_nodes):
        if growth.nodes[node].feature == LEAF:
            start, stop = range_of(lists, node, shard)
            for at in range(start, stop):
                store(lists.leaves, load(lists.entries, at) >> 32, node)


@loop
def mark_leaves(task: Task, lists: Lists, page: Page, growth: Growth, features: Features) -> None:
    shard = task.number
    mark_listed(lists, growth, shard)
    for at in range(range_of(lists, 0, shard)[1], shard_rows(lists, page, shard)[1]):
        row, node = load(lists.entries, at) >> 32, 0
        while growth.nodes[node].feature != LEAF:
            node = child_of(growth, features, page, node, row)
        store(lists.leaves, row, node)
