"""Lists of each node's rows on the CPU.

The rows are cut into shards, and each shard keeps its own lists, so that threads never meet. An
entry is a row number above that row's packed gradient. A split writes a node's entries to the
other half of `entries`: the left child's from the front, and the right child's from the back.
Rows whose gradient is zero are in no list, and walk the finished tree.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.jit import inline, kernel, prefetch
from gpuboost.backends.cpu.primitives import load, store
from gpuboost.backends.stages.growing import Features, Growth
from gpuboost.backends.stages.nodes import child_of
from gpuboost.layout import LEAF, MISSING_BIN, Array, Page

AHEAD = 24  # Entries to prefetch for. `entries` is that much longer than its lists.


class Lists(NamedTuple):
    entries: Array  # int64
    ranges: Array  # int64 (capacity, n_shards, 2): where each list starts and stops
    n_shards: int
    leaves: Array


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


@kernel
def list_root(lists: Lists, page: Page, packed: Array, shard: int) -> None:
    start, stop = shard_rows(lists, page, shard)
    front, back = start, stop - 1
    for row in range(start, stop):
        entry = entry_of(row, load(packed, row))
        is_listed = load(packed, row) != 0
        store(lists.entries, front if is_listed else back, entry)
        front, back = front + is_listed, back - (not is_listed)
    set_range(lists, 0, shard, start, front)


@inline
def _split_by_bin(
    entries: Array, start: int, stop: int, front: int, column: Array, shift: int, last: int
) -> int:
    """Subtracting a `shift` of 1 wraps the missing bin around to the far right."""
    back, limit = front + stop - start - 1, np.uint64(last - shift)
    for at in range(start, stop):
        prefetch(column, load(entries, at + AHEAD) >> 32)
        entry = load(entries, at)
        right = np.int64(np.uint64(load(column, entry >> 32) - shift) > limit)
        store(entries, front, entry)
        store(entries, back, entry)
        front, back = front + 1 - right, back - right
    return front


@inline
def _split_by_table(
    entries: Array, start: int, stop: int, front: int, column: Array, sides: Array
) -> int:
    back = front + stop - start - 1
    for at in range(start, stop):
        prefetch(column, load(entries, at + AHEAD) >> 32)
        entry = load(entries, at)
        right = load(sides, load(column, entry >> 32))
        store(entries, front, entry)
        store(entries, back, entry)
        front, back = front + 1 - right, back - right
    return front


@kernel
def partition(
    lists: Lists, page: Page, growth: Growth, places: Array, sides: Array, shard: int
) -> None:
    """Split a shard's lists for this step. `sides` is scratch, all zero before and after."""
    entries, n_rows = lists.entries, page.n_rows
    for pair in range(growth.state[0].n_pairs):
        node = growth.pairs[pair].parent
        branch = growth.nodes[node]
        start, stop = range_of(lists, node, shard)
        front = start + (-n_rows if growth.totals[node].depth & 1 else n_rows)
        place = np.int64(places[branch.feature])
        narrow, wide = page.narrow[max(place, 0) * n_rows :], page.wide[max(~place, 0) * n_rows :]
        shift, last = 1 - branch.default_left, np.int64(growth.splits[node].bin)
        if branch.category_count > 0:
            codes = growth.categories[branch.category_start :][: branch.category_count]
            sides[MISSING_BIN] = shift
            for code in codes:
                store(sides, code + 1, 1)
            if place >= 0:
                middle = _split_by_table(entries, start, stop, front, narrow, sides)
            else:
                middle = _split_by_table(entries, start, stop, front, wide, sides)
            for code in codes:
                store(sides, code + 1, 0)
        elif place >= 0:
            middle = _split_by_bin(entries, start, stop, front, narrow, shift, last)
        else:
            middle = _split_by_bin(entries, start, stop, front, wide, shift, last)
        set_range(lists, branch.left, shard, front, middle)
        set_range(lists, branch.left + 1, shard, middle, front + stop - start)


@kernel
def mark_leaves(lists: Lists, page: Page, growth: Growth, features: Features, shard: int) -> None:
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


@kernel
def route_streamed(
    lists: Lists,
    page: Page,
    growth: Growth,
    features: Features,
    packed: Array,
    cursors: Array,
    shard: int,
) -> None:
    """For a page that will not stay: move its rows in `leaves`, and list the fresh nodes'."""
    tree, first = growth.state[0], page.first_row
    start, stop = shard_rows(lists, page, shard)
    first_fresh, n_fresh = tree.first_fresh, 2 * tree.n_pairs
    cursors[: n_fresh + 1] = 0  # The last is for rows in older nodes.
    for row in range(start, stop):
        node = load(lists.leaves, first + row) if first_fresh >= 0 else 0
        if load(growth.nodes, node).feature != LEAF:
            node = child_of(growth, features, page, node, row)
        store(lists.leaves, first + row, node)
        fresh = node - first_fresh if node >= first_fresh else n_fresh
        store(cursors, fresh, load(cursors, fresh) + 1)
    at = start
    for fresh in range(n_fresh + 1):
        size, cursors[fresh] = cursors[fresh], at
        if fresh < n_fresh and first_fresh + fresh >= 0:
            set_range(lists, first_fresh + fresh, shard, at, at + size)
        at += size
    for row in range(start, stop):
        node = load(lists.leaves, first + row)
        fresh = node - first_fresh if node >= first_fresh else n_fresh
        store(lists.entries, load(cursors, fresh), entry_of(row, load(packed, first + row)))
        store(cursors, fresh, load(cursors, fresh) + 1)
