"""The loops that sum and search a step's histograms on the CPU.

    plan         one task: decides whose rows are summed, and when
    sum_ahead    a task for each job and group of features
    search       a task for each pair and group: sums, subtracts and scans
    pick         one task: takes each child's best split among the groups

A search normally sums its pair's rows itself, so that the histogram never leaves the cache. They
are summed ahead, into `summed`, where one thread would take too long over a large node, or where
the sums must first be complete across pages or workers.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.cpu.groups import Groups
from gpuboost.backends.cpu.partition import Lists, range_of
from gpuboost.backends.cpu.runtime.launch import Task, kernel, loop
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import load, part_of, store, to_int
from gpuboost.backends.cpu.runtime.signals import lock, unlock
from gpuboost.backends.cpu.split import scan_categories, scan_drawn, scan_numbers
from gpuboost.backends.cpu.summing import add_node
from gpuboost.backends.stages import histogram
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Cache, Features, TreeWork
from gpuboost.backends.stages.split import NO_SPLIT, beats, may_split, order_of
from gpuboost.layout import Array, Page

FEWEST_TO_SHARE = 4096  # Rows for each thread, in a node that several of them sum.


class Sums(NamedTuple):
    """One tree's."""

    slots: Array  # int64 (n_slots, 2 * n_bins). Numeric features hold running sums.
    summed: Array
    always_ahead: bool
    is_summed_ahead: Array  # bool for each pair
    jobs: Array  # int64 (node, row of `summed`, first shard, last shard + 1)
    n_tasks: Array  # int64 (2,): of `sum_ahead` and of `search`
    locks: Array  # Of the parts of `summed`
    candidates: Array  # SPLIT (2 * step_width, n_groups)
    listed: Array  # int32 (2 * step_width, n_groups, list_size)


class Scratch(NamedTuple):
    """Each array has a row for each thread."""

    n_threads: int
    cells: Array
    held: Array
    smaller: Array
    larger: Array
    keys: Array
    codes: Array


@inline
def _scratch_of(scratch: Scratch, thread: int) -> Scratch:
    n_threads = scratch.n_threads
    return Scratch(
        1,
        part_of(scratch.cells, thread, n_threads),
        part_of(scratch.held, thread, n_threads),
        part_of(scratch.smaller, thread, n_threads),
        part_of(scratch.larger, thread, n_threads),
        part_of(scratch.keys, thread, n_threads),
        part_of(scratch.codes, thread, n_threads),
    )


@inline
def _count_rows(lists: Lists, node: int) -> int:
    count = 0
    for shard in range(lists.n_shards if node >= 0 else 0):
        start, stop = range_of(lists, node, shard)
        count += stop - start
    return count


@loop
def plan(
    task: Task,
    growth: Growth,
    cache: Cache,
    lists: Lists,
    sums: Sums,
    n_groups: int,
    n_threads: int,
) -> None:
    """Here rows can be counted, so the smaller child becomes the one with fewer of them."""
    state, n_rows, n_jobs = growth.state[0], 0, 0
    for pair in growth.pairs[: state.n_pairs]:
        smaller, larger = _count_rows(lists, pair.smaller), _count_rows(lists, pair.larger)
        if pair.larger >= 0 and larger < smaller and not sums.always_ahead:
            pair.smaller, pair.larger = pair.larger, pair.smaller
            histogram.note_slots(pair, cache)
            smaller = larger
        n_rows += smaller * pair.searched
    for number in range(state.n_pairs):
        pair = growth.pairs[number]
        size = _count_rows(lists, pair.smaller)
        shared = size * 3 * n_threads > n_rows * n_groups and n_threads > 1
        shared = shared and size >= FEWEST_TO_SHARE * n_threads
        sums.is_summed_ahead[number] = pair.searched != 0 and (shared or sums.always_ahead)
        n_sides = 2 if pair.source < 0 <= pair.larger else 1
        for side in range(n_sides if sums.is_summed_ahead[number] else 0):
            step = -(-lists.n_shards // n_threads) if shared else lists.n_shards
            for shard in range(0, lists.n_shards, step):
                job = sums.jobs[4 * n_jobs :]
                job[0] = pair.larger if side else pair.smaller
                job[1] = side * state.step_width + number
                job[2], job[3] = shard, min(shard + step, lists.n_shards)
                n_jobs += 1
    sums.n_tasks[0], sums.n_tasks[1] = n_jobs * n_groups, state.n_pairs * n_groups


@inline
def _part(row: int, groups: Groups, group: int) -> slice:
    """One group's sums in one histogram."""
    first = row * 2 * groups.offsets[-1]
    start, stop = groups.offsets[groups.starts[group]], groups.offsets[groups.starts[group + 1]]
    return slice(first + 2 * start, first + 2 * stop)


@kernel
def _move(source: Array, destination: Array, keep: int) -> None:
    """Add to the destination if `keep`, or else overwrite it. Leaves the source zero."""
    for index in range(min(len(source), len(destination))):
        store(destination, index, load(source, index) + (load(destination, index) & -keep))
        store(source, index, 0)


@kernel
def _search_feature(
    growth: Growth,
    features: Features,
    sums: Sums,
    scratch: Scratch,
    node: int,
    feature: int,
    candidate: int,
    g: Array,
    h: Array,
) -> None:
    if not may_split(growth, features, node, feature):
        return
    state, total, best = growth.state[0], growth.totals[node], sums.candidates[candidate]
    if features.is_categorical[feature]:
        listed = sums.listed[candidate * growth.list_size :][: growth.list_size]
        keys, codes = scratch.keys, scratch.codes
        scan_categories(state, total, features, feature, g, h, keys, codes, best, listed)
    elif state.random_thresholds:
        scan_drawn(state, total, node, feature, growth.signs[feature], g, h, best)
    else:
        scan_numbers(state, total, feature, growth.signs[feature], g, h, scratch.keys, best)


@loop
def pick(task: Task, growth: Growth, features: Features, sums: Sums, n_groups: int) -> None:
    state = growth.state[0]
    for node in range(max(state.first_child, 0), state.n_nodes):
        child = node - state.first_child
        if n_groups == 0 or not growth.pairs[child >> 1].searched:
            continue
        winner = child * n_groups
        for candidate in range(winner + 1, winner + n_groups):
            split = sums.candidates[candidate]
            order = order_of(split.feature, split.bin, split.default_left)
            if beats(split.merit, order, sums.candidates[winner]):
                winner = candidate
        best = sums.candidates[winner]
        if best.merit > NO_SPLIT:
            histogram.adopt_split(growth, features, node, best)
            start, size = winner * growth.list_size, best.n_categories
            for index in range(size):
                histogram.adopt_category(growth, node, sums.listed, start, size, index)


@loop
def sum_ahead(
    task: Task,
    work: TreeWork,
    page: Page,
    lists: Lists,
    groups: Groups,
    sums: Sums,
    every_scratch: Scratch,
) -> None:
    scratch, n_groups = _scratch_of(every_scratch, task.thread), len(groups.starts) - 1
    job, group = sums.jobs[4 * (task.number // n_groups) :], task.number % n_groups
    rows = lists, page, groups, work.growth.state, work.gradients, scratch.cells, scratch.held
    add_node(rows, job[0], job[2], job[3], group, scratch.smaller)
    lock(sums.locks, job[1] * n_groups + group)
    _move(scratch.smaller, sums.summed[_part(job[1], groups, group)], 1)
    unlock(sums.locks, job[1] * n_groups + group)


@loop
def search(
    task: Task,
    work: TreeWork,
    page: Page,
    lists: Lists,
    groups: Groups,
    sums: Sums,
    every_scratch: Scratch,
) -> None:
    """Each child's sums are made in its slot of the cache if it is kept, and else in scratch."""
    growth, features, state = work.growth, work.features, work.growth.state
    scratch, n_groups = _scratch_of(every_scratch, task.thread), len(groups.starts) - 1
    number, group = task.number // n_groups, task.number % n_groups
    rows = lists, page, groups, state, work.gradients, scratch.cells, scratch.held
    pair = growth.pairs[number]
    if not pair.searched:
        return
    children = to_int(pair.smaller), to_int(pair.larger)
    smaller, larger = scratch.smaller, scratch.larger
    if pair.kept and pair.spare >= 0:
        smaller = sums.slots[_part(to_int(pair.spare), groups, group)]
    parent = sums.slots[_part(max(to_int(pair.source), 0), groups, group)]
    if pair.kept and pair.source >= 0:
        larger = parent
    n_from_rows = 2 if pair.source < 0 <= pair.larger else 1
    for side in range(2):
        if children[side] >= 0:
            child = children[side] - state[0].first_child
            sums.candidates[child * n_groups + group].merit = NO_SPLIT
        if side < n_from_rows and sums.is_summed_ahead[number]:
            summed = sums.summed[_part(side * state[0].step_width + number, groups, group)]
            _move(summed, larger if side else smaller, 0)
        elif side < n_from_rows:
            add_node(rows, children[side], 0, lists.n_shards, group, larger if side else smaller)

    base, span = groups.offsets[groups.starts[group]], len(parent) // 2
    for position in range(groups.starts[group], groups.starts[group + 1]):
        feature = groups.order[position]
        start, stop = groups.offsets[position] - base, groups.offsets[position + 1] - base
        for side in range(1 + (pair.larger >= 0)):
            mine = larger if side else smaller
            g, h = mine[start:stop], mine[span + start : span + stop]
            if side == n_from_rows:
                _subtract(parent[start:stop], smaller[start:stop], g)
                h_bins = slice(span + start, span + stop)
                _subtract(parent[h_bins], smaller[h_bins], h)
            elif not features.is_categorical[feature]:
                _run_up(g, h)
            candidate = (children[side] - state[0].first_child) * n_groups + group
            _search_feature(
                growth, features, sums, scratch, children[side], feature, candidate, g, h
            )


@inline
def _subtract(parent: Array, smaller: Array, larger: Array) -> None:
    if larger.ctypes.data == parent.ctypes.data:  # Told apart, so that both loops vectorise.
        for bin in range(len(larger)):
            store(larger, bin, load(larger, bin) - load(smaller, bin))
    else:
        for bin in range(len(larger)):
            store(larger, bin, load(parent, bin) - load(smaller, bin))


@inline
def _run_up(g: Array, h: Array) -> None:
    sum_g = sum_h = 0
    for bin in range(len(g)):
        sum_g, sum_h = sum_g + load(g, bin), sum_h + load(h, bin)
        store(g, bin, sum_g)
        store(h, bin, sum_h)
