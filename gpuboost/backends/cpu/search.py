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
from gpuboost.backends.cpu.summing import STRIDE, add_node, spill, take_cells, take_sums
from gpuboost.backends.stages import histogram
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Cache, Features, TreeWork
from gpuboost.backends.stages.split import NO_SPLIT, beats, may_split, order_of
from gpuboost.layout import Array, Page

FEWEST_TO_SHARE = 4096  # Rows for each thread, in a node that several of them sum.


class Sums(NamedTuple):
    """One tree's."""

    slots: Array  # int64 (n_slots, 2 * n_bins). Each feature's g, then h; running if numeric.
    summed: Array  # int64 (n_summed, 2 * n_bins), with the features in the order of the groups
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
    sums: Array  # Of one group
    smaller: Array  # Of one feature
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
        part_of(scratch.sums, thread, n_threads),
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
    groups: Groups,
    n_threads: int,
) -> None:
    """Here rows can be counted, so the smaller child becomes the one with fewer of them."""
    state, n_groups, n_rows, n_jobs = growth.state[0], len(groups.starts) - 1, 0, 0
    is_even = groups.n_by_row >= n_threads and groups.n_by_row % n_threads == 0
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
        shared = size * 3 * n_threads > n_rows * n_groups and n_threads > 1 and not is_even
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
def _part(row: int, features: Features, groups: Groups, group: int) -> slice:
    """One group's sums in a row of `summed`."""
    first = row * 2 * features.offsets[-1]
    start, stop = groups.offsets[groups.starts[group]], groups.offsets[groups.starts[group + 1]]
    return slice(first + 2 * start, first + 2 * stop)


@inline
def _in_slot(slot: int, features: Features, feature: int) -> slice:
    first = slot * features.offsets[-1]
    start, stop = first + features.offsets[feature], first + features.offsets[feature + 1]
    return slice(2 * start, 2 * stop)


@kernel
def _move(source: Array, destination: Array) -> None:
    for index in range(len(destination)):
        store(destination, index, load(source, index) + load(destination, index))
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
    histogram: Array,
) -> None:
    if not may_split(growth, features, node, feature):
        return
    g, h = histogram[: len(histogram) // 2], histogram[len(histogram) // 2 :]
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
    has_sums = add_node(rows, job[0], job[2], job[3], group, scratch.sums)
    summed = sums.summed[_part(job[1], work.features, groups, group)]
    lock(sums.locks, job[1] * n_groups + group)
    spill(scratch.cells, groups, group, summed)
    if has_sums:
        _move(scratch.sums, summed)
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
    for side in range(1 + (pair.larger >= 0)):
        child = children[side] - state[0].first_child
        sums.candidates[child * n_groups + group].merit = NO_SPLIT
    subtracts, base = min(pair.larger, pair.source) >= 0, groups.offsets[groups.starts[group]]
    for side in range(2 if pair.source < 0 <= pair.larger else 1):
        if sums.is_summed_ahead[number]:
            row = side * state[0].step_width + number
            summed, has_sums = sums.summed[_part(row, features, groups, group)], True
        else:
            summed = scratch.sums
            has_sums = add_node(rows, children[side], 0, lists.n_shards, group, summed)
            if has_sums:
                spill(scratch.cells, groups, group, summed)
        for position in range(groups.starts[group], groups.starts[group + 1]):
            feature, lane = groups.order[position], position - groups.starts[group]
            start, stop = groups.offsets[position] - base, groups.offsets[position + 1] - base
            own = scratch.smaller[: 2 * (stop - start)]
            if pair.kept and pair.spare >= 0 and side == 0:
                own = sums.slots[_in_slot(to_int(pair.spare), features, feature)]
            parent = own
            if subtracts:
                parent = sums.slots[_in_slot(to_int(pair.source), features, feature)]
            carry = to_int(features.is_categorical[feature]) - 1
            if has_sums:
                take_sums(summed[2 * start :], carry, own)
            else:
                take_cells(scratch.cells[lane * STRIDE :], carry, own, parent)
            for turn in range(side, side + 1 + subtracts):
                if turn > side:
                    larger = parent if pair.kept else scratch.larger[: len(own)]
                    _subtract(parent, own, larger)
                    own = larger
                node = children[turn]
                candidate = (node - state[0].first_child) * n_groups + group
                _search_feature(growth, features, sums, scratch, node, feature, candidate, own)


@inline
def _subtract(parent: Array, smaller: Array, larger: Array) -> None:
    if larger.ctypes.data == parent.ctypes.data:  # Told apart, so that both loops vectorise.
        for bin in range(len(larger)):
            store(larger, bin, load(larger, bin) - load(smaller, bin))
    else:
        for bin in range(len(larger)):
            store(larger, bin, load(parent, bin) - load(smaller, bin))
