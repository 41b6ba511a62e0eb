"""Searching sorted columns on the CPU.

The features are cut into blocks, and a node has a range of entries in each. A thread takes a
block, partitions it and scans it. A scan sums chunks of entries, and scores single thresholds only
in chunks whose bound reaches the best score so far, which changes no result.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.runtime.launch import Task, kernel, loop
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import larger, load, part_of, prefetch, smaller, store
from gpuboost.backends.stages.presorted import (
    OFFER,
    Best,
    PresortedWork,
    Search,
    Segment,
    bin_in,
    describe_segment,
    first_at_least,
    first_entry,
    row_of,
    try_entry,
    write_offer,
)
from gpuboost.backends.stages.quantize import unpacked_row
from gpuboost.backends.stages.split import NO_SPLIT, free_score, may_split
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_add, atomic_max
from gpuboost.portable.keys import key_value, ordered_key

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

LEAST_BLOCK = 2**14  # Entries that repay a thread.
BLOCKS_PER_THREAD = 32
AHEAD = 32  # Entries, for which derivatives are prefetched.
CHUNK = 32
LONG = 256  # Entries in a segment whose chunks are bounded one by one straight away.
ENTRY_NANOSECONDS = 7  # In each step.
_NO_FLOOR = ordered_key(NO_SPLIT)
SLACK = 1.0 + 2.0**-40  # Covers the rounding of a bound and of a score.

SUMMARY = np.dtype([(name, np.int64) for name in ("g", "h", "low_g", "high_g", "low_h", "high_h")])
"""A segment's running sums as a chunk starts, and their bounds within it."""


class Shared(NamedTuple):
    edges: Array  # int64 (n_blocks + 1,): the root's ranges
    ranges: Array  # int64 (capacity, n_blocks, 2)
    taken: Array  # int64 (1,): blocks so far
    floors: Array  # int64 (2 * step_width,): the key of each child's best score in any thread


class Own(NamedTuple):
    """Each array has a row for each task."""

    offers: Array
    aside: Array  # int64, for a block's entries
    summaries: Array  # SUMMARY, for a segment's chunks


@inline
def _may_reach(
    state: Any, total: Any, floor: float, low_g: int, high_g: int, low_h: int, high_h: int
) -> bool:
    """Whether a split can score `floor` if one side's sums are in this box.

    The score is convex in those sums, so it is highest at a corner. Clipping only lowers it.
    """
    g, h, least_h, scaled_lambda = total.g, total.h, state.least_h, state.scaled_lambda
    low_h, high_h = larger(low_h, least_h), smaller(high_h, h - least_h)
    if low_h > high_h:
        return False
    scaled_alpha = 0.0 if state.bounded else state.scaled_alpha
    highest = free_score(low_g, low_h, g, h, scaled_lambda, scaled_alpha, least_h)
    highest = larger(highest, free_score(low_g, high_h, g, h, scaled_lambda, scaled_alpha, least_h))
    highest = larger(highest, free_score(high_g, low_h, g, h, scaled_lambda, scaled_alpha, least_h))
    highest = larger(
        highest, free_score(high_g, high_h, g, h, scaled_lambda, scaled_alpha, least_h)
    )
    return highest * SLACK >= floor


@inline
def _derivatives(work: PresortedWork, entry: int) -> tuple[int, int]:
    return unpacked_row(work.growth.state, work.gradients, row_of(work.presorted, entry))


@kernel
def _try_chunks(
    work: PresortedWork,
    summaries: Array,
    node: int,
    start: int,
    stop: int,
    g: int,
    h: int,
    floor: float,
    best: Best,
) -> Best:
    """`best`, or a better split of the segment from `start` to `stop`, which sums to g and h."""
    state, total, presorted = work.growth.state[0], work.growth.totals[node], work.presorted
    entries = presorted.entries
    feature = load(entries, start) >> presorted.feature_shift
    absent, sign = load(presorted.absent, feature), load(work.growth.signs, feature)
    missing_g, missing_h, at = 0, 0, start
    while at < stop and load(entries, at) < first_entry(presorted, feature, 1):
        row_g, row_h = _derivatives(work, load(entries, at))
        missing_g, missing_h, at = missing_g + row_g, missing_h + row_h, at + 1
    segment: Segment = describe_segment(total, absent, g, h, missing_g, missing_h)
    absent_g, absent_h, missing_g, missing_h = segment

    for first in range(start, stop, CHUNK):
        end, sums = smaller(first + CHUNK, stop), summaries[(first - start) // CHUNK]
        before = load(entries, first - 1) if first > start else -1
        if (
            end < stop
            and before >> presorted.bin_shift == load(entries, end) >> presorted.bin_shift
        ):
            continue  # No bin ends here.
        is_past = bin_in(presorted, feature, load(entries, first)) >= absent
        if is_past or (end < stop and bin_in(presorted, feature, load(entries, end - 1)) < absent):
            floor, is_wanted = larger(floor, best[0]), False
            for way in range(2 if missing_g != 0 or missing_h != 0 else 1):
                more_g = is_past * absent_g - way * missing_g
                more_h = is_past * absent_h - way * missing_h
                low_g, high_g = sums.low_g + more_g, sums.high_g + more_g
                low_h, high_h = sums.low_h + more_h, sums.high_h + more_h
                is_wanted |= _may_reach(state, total, floor, low_g, high_g, low_h, high_h)
            if not is_wanted:
                continue
        g, h, previous = sums.g, sums.h, before
        for at in range(first, end):
            entry, following = load(entries, at), load(entries, at + 1) if at + 1 < stop else -1
            row_g, row_h = _derivatives(work, entry)
            neighbours, running = (previous, entry, following), (g, h, g + row_g, h + row_h)
            best = try_entry(state, total, presorted, sign, segment, neighbours, running, best)
            g, h, previous = g + row_g, h + row_h, entry
    return best


@inline
def _add_up(work: PresortedWork, at: int, stop: int, limit: int, g: int, h: int) -> tuple[int, ...]:
    """Add entries below `limit` to g and h. Gives their end, the sums, g's bounds and h's path."""
    low_g, high_g, travel, entries = g, g, 0, work.presorted.entries
    while at < stop:
        coming = load(entries, smaller(at + AHEAD, len(entries) - 1))
        prefetch(work.gradients.packed, row_of(work.presorted, coming))
        entry = load(entries, at)
        if entry >= limit:
            break
        row_g, row_h = _derivatives(work, entry)
        g, h, travel, at = g + row_g, h + row_h, travel + abs(row_h), at + 1
        low_g, high_g = smaller(low_g, g), larger(high_g, g)
    return at, g, h, low_g, high_g, travel


@inline
def _summarise(
    work: PresortedWork, summaries: Array, at: int, stop: int, limit: int
) -> tuple[int, int, int]:
    """Describe each chunk of a segment. Gives its end and its sums."""
    g = h = chunk = 0
    while at < stop and load(work.presorted.entries, at) < limit:
        sums = summaries[chunk]
        sums.g, sums.h, chunk = g, h, chunk + 1
        at, g, h, low_g, high_g, travel = _add_up(work, at, smaller(at + CHUNK, stop), limit, g, h)
        fall = (travel - (h - sums.h)) >> 1  # 0, unless some hessians are negative.
        sums.low_g, sums.high_g = low_g, high_g
        sums.low_h, sums.high_h = sums.h - fall, h + fall
    return at, g, h


@kernel
def _skip_segments(work: PresortedWork, node: int, at: int, stop: int, floor: float) -> int:
    """The start of the next segment that may score `floor`, or is too long to tell cheaply."""
    growth, presorted, entries = work.growth, work.presorted, work.presorted.entries
    state, total = growth.state[0], growth.totals[node]
    while at < stop:
        start, head = at, load(entries, at)
        feature = head >> presorted.feature_shift
        limit = first_entry(presorted, feature + 1, 0)
        if not may_split(growth, presorted, node, feature):
            at = first_at_least(entries, at, stop, limit)
            continue
        if head < first_entry(presorted, feature, 1):
            return start
        at, g, h, low_g, high_g, travel = _add_up(work, at, smaller(at + LONG, stop), limit, 0, 0)
        if at - start == LONG:
            return start
        # Without missing entries, one side of every split is a head or a tail of the segment.
        low_g, high_g, low_h = smaller(low_g, g - high_g), larger(high_g, g - low_g), 0
        if load(entries, at - 1) >> presorted.bin_shift == head >> presorted.bin_shift:
            low_g, high_g, low_h, travel = g, g, h, h
        if _may_reach(state, total, floor, low_g, high_g, low_h, travel):
            return start
    return stop


@kernel
def _scan(
    work: PresortedWork, summaries: Array, node: int, at: int, stop: int, floor: float
) -> Best:
    """The best split in a range of a node's entries, if any scores `floor`."""
    presorted, best = work.presorted, (NO_SPLIT, 0, 0, 0)
    while True:
        start = _skip_segments(work, node, at, stop, floor)
        if start == stop:
            return best
        limit = first_entry(
            presorted, (load(presorted.entries, start) >> presorted.feature_shift) + 1, 0
        )
        at, g, h = _summarise(work, summaries, start, stop, limit)
        best = _try_chunks(work, summaries, node, start, at, g, h, floor, best)
        floor = larger(floor, best[0])


@kernel
def _partition(
    work: PresortedWork, aside: Array, start: int, stop: int, lighter: int
) -> tuple[int, int, int]:
    """Where the heavier child's entries now start, where the lighter one's do, and their end."""
    presorted, entries, sides = work.presorted, work.presorted.entries, work.sides
    first = start + presorted.n_entries if start < presorted.n_entries else start
    middle, n_aside = first, 0
    for at in range(start, stop):
        entry = load(entries, at)
        side = load(sides, row_of(presorted, entry)) ^ lighter
        store(entries, middle, entry)
        store(aside, n_aside, entry)
        middle, n_aside = middle + (side == 1), n_aside + (side == 0)
    for at in range(n_aside):
        store(entries, middle + at, load(aside, at))
    return first, middle, middle + n_aside


@inline
def _improve(offer: Any, best: Best, start: int, stop: int) -> None:
    if best[0] > offer.merit or (best[0] == offer.merit and best[1] < offer.order):
        write_offer(offer, best, start, stop)


@loop
def _take_blocks(task: Task, work: PresortedWork, shared: Shared, everyones: Own) -> None:
    own = Own(
        part_of(everyones.offers, task.number, task.n_tasks),
        part_of(everyones.aside, task.number, task.n_tasks),
        part_of(everyones.summaries, task.number, task.n_tasks),
    )
    growth, ranges, n_blocks = work.growth, shared.ranges, len(shared.edges) - 1
    state = growth.state[0]
    for child in range(2 * state.n_pairs):
        write_offer(own.offers[child], (NO_SPLIT, 0, 0, 0), 0, 0)
    while True:
        block = atomic_add(shared.taken, 0, 1)
        if block >= n_blocks:
            return
        for number in range(state.n_pairs):
            pair = growth.pairs[number]
            if not pair.searched:
                continue
            if pair.parent < 0:
                bounds = 0, shared.edges[block], shared.edges[block + 1]
            else:
                place, lighter = 2 * (pair.parent * n_blocks + block), 1 - (pair.smaller & 1)
                bounds = _partition(work, own.aside, ranges[place], ranges[place + 1], lighter)
            for turn in range(2):
                node = pair.smaller if turn else pair.larger
                if node < 0:
                    continue
                start, stop, child = bounds[turn], bounds[turn + 1], node - state.first_child
                place = 2 * (node * n_blocks + block)
                ranges[place], ranges[place + 1] = start, stop
                if start < stop and growth.totals[node].h >> 1 >= state.least_h:
                    floor = larger(key_value(shared.floors[child]), growth.totals[node].score)
                    best = _scan(work, own.summaries, node, start, stop, floor)
                    _improve(own.offers[child], best, start, stop)
                    atomic_max(shared.floors, child, ordered_key(best[0]))


@loop
def _gather(task: Task, work: PresortedWork, shared: Shared, offers: Array, n_tasks: int) -> None:
    """Take each child's best offer, and leave `shared` as the next step needs it."""
    shared.taken[0] = 0
    for child in range(2 * work.growth.state[0].n_pairs):
        shared.floors[child] = _NO_FLOOR
        write_offer(work.offers[child], (NO_SPLIT, 0, 0, 0), 0, 0)
        for number in range(n_tasks):
            rival = part_of(offers, number, n_tasks)[child]
            best = rival.merit, rival.order, rival.left_g, rival.left_h
            _improve(work.offers[child], best, rival.start, rival.stop)


class _CpuSearch:
    def __init__(self, backend: CpuBackend, work: PresortedWork, starts: NDArray[np.int64]) -> None:
        self._queue, n_threads, n_entries = backend.queue, backend.threads.count, int(starts[-1])
        n_blocks = max(min(n_entries // LEAST_BLOCK, BLOCKS_PER_THREAD * n_threads), 1)
        edges = np.unique(starts[np.searchsorted(starts, np.linspace(0, n_entries, n_blocks + 1))])
        shared = Shared(
            edges,
            np.empty(2 * work.growth.nodes.size * (len(edges) - 1), np.int64),
            np.zeros(1, np.int64),
            np.full(work.offers.size, _NO_FLOOR),
        )
        n_tasks = max(min(n_threads, len(edges) - 1), 1)
        own = Own(
            np.empty((n_tasks, work.offers.size), OFFER),
            np.empty((n_tasks, np.diff(edges).max(initial=0)), np.int64),
            np.empty((n_tasks, np.diff(starts).max() // CHUNK + 1), SUMMARY),
        )
        self._launches = (
            _take_blocks.bind(n_tasks, work, shared, own, cost=ENTRY_NANOSECONDS * n_entries),
            _gather.bind(1, work, shared, own.offers, n_tasks),
        )

    def run(self, is_root: bool) -> None:
        for launch in self._launches:
            self._queue.submit(launch)


class CpuPresorting:
    copies = 2

    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def search(self, work: PresortedWork, starts: NDArray[np.int64]) -> Search:
        return _CpuSearch(self._backend, work, starts)
