"""The histogram method's phases, and the compiled loop in which a team of threads runs them.

A pair's search normally sums its own rows, so that the histogram never leaves the cache. Its rows
are summed ahead, into `staged`, where one thread would take too long, or the sums must be complete
across pages or workers first.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.cpu import partition as routing
from gpuboost.backends.cpu.groups import Groups
from gpuboost.backends.cpu.growing import choose
from gpuboost.backends.cpu.partition import Lists
from gpuboost.backends.cpu.runtime import team
from gpuboost.backends.cpu.runtime.jit import inline, kernel
from gpuboost.backends.cpu.runtime.primitives import load, store, to_int
from gpuboost.backends.cpu.split import scan_categories, scan_numbers
from gpuboost.backends.cpu.summing import add_node
from gpuboost.backends.stages import nodes
from gpuboost.backends.stages import split as scores
from gpuboost.backends.stages.growing import Features, Gradients, Growth
from gpuboost.layout import Array, Page
from gpuboost.portable.intrinsics import atomic_add

CHOOSE, LIST_ROOT, PARTITION, STAGE, SEARCH, PICK, MARK = range(7)
FEWEST_TO_SHARE = 4096  # Rows for each thread, in a node that several of them sum.


class Sums(NamedTuple):
    slots: Array  # int64 (n_slots, 2 * n_bins). Numeric features hold running sums.
    staged: Array
    always_staged: bool
    is_staged: Array  # bool for each pair
    jobs: Array  # int64 (node, row of `staged`, first shard, last shard + 1)
    candidates: Array  # SPLIT (2 * batch, n_groups)
    listed: Array  # int32 (2 * batch, n_groups, list_size)


class Scratch(NamedTuple):
    """One thread's."""

    cells: Array
    held: Array
    built: Array
    other: Array
    keys: Array
    codes: Array
    sides: Array
    rights: Array


@inline
def _count_rows(lists: Lists, node: int) -> int:
    count = 0
    for shard in range(lists.n_shards if node >= 0 else 0):
        start, stop = routing.range_of(lists, node, shard)
        count += stop - start
    return count


@kernel
def _plan(growth: Growth, lists: Lists, sums: Sums, n_groups: int, n_threads: int) -> int:
    """Decide which child of each pair is built, and list the jobs that stage sums."""
    tree, n_rows, n_jobs = growth.state[0], 0, 0
    for pair in growth.pairs[: tree.n_pairs]:
        built, other = _count_rows(lists, pair.built), _count_rows(lists, pair.other)
        if pair.other >= 0 and other < built and not sums.always_staged:
            nodes.set_roles(growth, pair, pair.other, pair.built)
            built = other
        n_rows += built * pair.searched
    for number in range(tree.n_pairs):
        pair = growth.pairs[number]
        size = _count_rows(lists, pair.built)
        shared = size * 3 * n_threads > n_rows * n_groups and n_threads > 1
        shared = shared and size >= FEWEST_TO_SHARE * n_threads
        sums.is_staged[number] = pair.searched != 0 and (shared or sums.always_staged)
        for side in range(sums.is_staged[number] * (2 if pair.source < 0 <= pair.other else 1)):
            step = -(-lists.n_shards // n_threads) if shared else lists.n_shards
            for shard in range(0, lists.n_shards, step):
                job = sums.jobs[4 * n_jobs :]
                job[0], job[1] = pair.other if side else pair.built, side * tree.batch + number
                job[2], job[3] = shard, min(shard + step, lists.n_shards)
                n_jobs += 1
    return n_jobs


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
    if not scores.may_split(growth, features, node, feature):
        return
    tree, total, best = growth.state[0], growth.totals[node], sums.candidates[candidate]
    if features.is_categorical[feature]:
        listed = sums.listed[candidate * growth.list_size :][: growth.list_size]
        keys, codes = scratch.keys, scratch.codes
        scan_categories(tree, total, features, feature, g, h, keys, codes, best, listed)
    else:
        scan_numbers(tree, total, feature, growth.signs[feature], g, h, scratch.keys, best)


@kernel
def _pick(growth: Growth, features: Features, sums: Sums, n_groups: int) -> None:
    tree = growth.state[0]
    for node in range(max(tree.first_fresh, 0), tree.n_nodes):
        fresh = node - tree.first_fresh
        if n_groups == 0 or not growth.pairs[fresh >> 1].searched:
            continue
        winner = fresh * n_groups
        for candidate in range(winner + 1, winner + n_groups):
            split = sums.candidates[candidate]
            order = scores.order_of(split.feature, split.bin, split.default_left)
            if scores.beats(split.merit, order, sums.candidates[winner]):
                winner = candidate
        best = sums.candidates[winner]
        if best.merit > scores.NO_SPLIT:
            nodes.adopt_split(growth, features, node, best)
            start, size = winner * growth.list_size, best.n_categories
            for index in range(size):
                nodes.adopt_category(growth, node, sums.listed, start, size, index)


@kernel
def run_phases(
    phases: Array,
    n_threads: int,
    signals: Array,
    scratch: Scratch,
    page: Page,
    growth: Growth,
    gradients: Gradients,
    features: Features,
    lists: Lists,
    groups: Groups,
    sums: Sums,
) -> None:
    """The leader has the phases. The other threads have none, and serve until dismissed."""
    state, n_groups, is_leader = growth.state, len(groups.starts) - 1, len(phases) > 0
    for turn in range(max(len(phases), 1)):
        n_jobs = 0
        if is_leader:
            phase, n_tasks = phases[turn], lists.n_shards
            if phase == CHOOSE:
                choose(growth)
                continue
            if phase == PICK:
                _pick(growth, features, sums, n_groups)
                continue
            if phase == STAGE:
                n_jobs = _plan(growth, lists, sums, n_groups, n_threads)
                n_tasks = n_jobs * n_groups
            elif phase == SEARCH:
                n_tasks = state[0].n_pairs * n_groups
            team.post(signals, phase, n_tasks)
        while True:
            kind, task = team.claim(signals, is_leader)
            if kind == team.DISMISSED:
                break
            if kind == LIST_ROOT:
                routing.list_root(lists, page, gradients.packed, task)
            elif kind == PARTITION:
                sides, rights = scratch.sides, scratch.rights
                routing.partition(lists, page, growth, features.places, sides, rights, task)
            elif kind == MARK:
                routing.mark_leaves(lists, page, growth, features, task)
            else:
                _sum_and_search(
                    kind,
                    task,
                    signals,
                    scratch,
                    page,
                    growth,
                    gradients,
                    features,
                    lists,
                    groups,
                    sums,
                )
            atomic_add(signals, team.DONE, 1)
    if is_leader:
        team.publish(signals, team.POST, team.DISMISSAL)


@kernel
def _sum_and_search(
    kind: int,
    task: int,
    signals: Array,
    scratch: Scratch,
    page: Page,
    growth: Growth,
    gradients: Gradients,
    features: Features,
    lists: Lists,
    groups: Groups,
    sums: Sums,
) -> None:
    state, n_groups = growth.state, len(groups.starts) - 1
    number, group = task // n_groups, task % n_groups
    rows = lists, page, groups, state, gradients, scratch.cells, scratch.held
    if kind == STAGE:
        job = sums.jobs[4 * number :]
        add_node(rows, job[0], job[2], job[3], group, scratch.built)
        team.lock(signals, job[1] * n_groups + group)
        _move(scratch.built, sums.staged[_part(job[1], groups, group)], 1)
        team.unlock(signals, job[1] * n_groups + group)
        return

    pair = growth.pairs[number]
    if not pair.searched:
        return
    children = to_int(pair.built), to_int(pair.other)
    built, other = scratch.built, scratch.other
    if pair.kept and pair.spare >= 0:
        built = sums.slots[_part(to_int(pair.spare), groups, group)]
    parent = sums.slots[_part(max(to_int(pair.source), 0), groups, group)]
    if pair.kept and pair.source >= 0:
        other = parent
    n_summed = 2 if pair.source < 0 <= pair.other else 1
    for side in range(2):
        if children[side] >= 0:
            fresh = children[side] - state[0].first_fresh
            sums.candidates[fresh * n_groups + group].merit = scores.NO_SPLIT
        if side < n_summed and sums.is_staged[number]:
            staged = sums.staged[_part(side * state[0].batch + number, groups, group)]
            _move(staged, other if side else built, 0)
        elif side < n_summed:
            add_node(rows, children[side], 0, lists.n_shards, group, other if side else built)

    base, span = groups.offsets[groups.starts[group]], len(parent) // 2
    for position in range(groups.starts[group], groups.starts[group + 1]):
        feature = groups.order[position]
        start, stop = groups.offsets[position] - base, groups.offsets[position + 1] - base
        for side in range(1 + (pair.other >= 0)):
            mine = other if side else built
            g, h = mine[start:stop], mine[span + start : span + stop]
            if side == n_summed:
                _subtract(parent[start:stop], built[start:stop], g)
                _subtract(parent[span + start : span + stop], built[span + start : span + stop], h)
            elif not features.is_categorical[feature]:
                _run_up(g, h)
            candidate = (children[side] - state[0].first_fresh) * n_groups + group
            _search_feature(
                growth, features, sums, scratch, children[side], feature, candidate, g, h
            )


@inline
def _subtract(parent: Array, built: Array, other: Array) -> None:
    if other.ctypes.data == parent.ctypes.data:  # Told apart, so that both loops vectorise.
        for bin in range(len(other)):
            store(other, bin, load(other, bin) - load(built, bin))
    else:
        for bin in range(len(other)):
            store(other, bin, load(parent, bin) - load(built, bin))


@inline
def _run_up(g: Array, h: Array) -> None:
    sum_g = sum_h = 0
    for bin in range(len(g)):
        sum_g, sum_h = sum_g + load(g, bin), sum_h + load(h, bin)
        store(g, bin, sum_g)
        store(h, bin, sum_h)
