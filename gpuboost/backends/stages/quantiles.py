"""The rule that turns a sorted column into bins. Every way of making cuts ends here.

With `m` bins to share out over the weight `L`, a value that weighs at least `L / m` is heavy. It
takes one bin and leaves both counts, and that repeats until no value is heavy. The other bins
start at the keys found at the ranks `j * L / m` of the remaining weight, except that the first
one after a heavy value starts right behind it. For 4 bins:

    values  1 2 3 3 3 3 3 3 4 5 6 7      3 is heavy; ranks 0, 2, 4 of 1 2 4 5 6 7 are 1, 4, 6
    bins    1 2|3 3 3 3 3 3|4 5|6 7

The cut before a bin lies between its first value and the value before that (`thresholds.py`).

A heavy value always covers one of the ranks, so the rule only probes the column, and its cost
grows with the logarithm of the column's length.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.stages.thresholds import threshold_between
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.keys import NAN_KEY, key_value, ordered_key

MISSING_KEY = NAN_KEY

# The kinds of entry in a summary. A gap stands for values that have been counted but not seen.
VALUE, GAP, WANTED_GAP = 0, 1, 2


class SortedColumns(NamedTuple):
    """Column c is `keys[starts[c]:starts[c + 1]]`, ascending. Missing keys are ignored."""

    starts: Array
    keys: Array
    cumulative: Array  # int64 running sums of the weights, if `weighted`
    weighted: bool
    kinds: Array  # uint8, if `has_gaps`
    has_gaps: bool


class Choice(NamedTuple):
    """Column c gets `counts[c]` bins, which start at the keys `lows[slots[c]:]`.

    It needs as many slots as it has entries or bins, whichever is less.
    """

    slots: Array
    counts: Array
    lows: Array
    picks: Array  # int64 scratch, two for each slot: twice an entry's position, plus 1 if heavy


@portable
def is_counted(value: float, missing: float) -> bool:
    return value == value and value != missing


@portable
def first_above(items: Array, start: int, stop: int, item: int) -> int:
    """The first position in an ascending range whose item is greater, or `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if items[middle] > item:
            stop = middle
        else:
            start = middle + 1
    return start


@portable
def _run_stop(keys: Array, position: int, stop: int) -> int:
    key = keys[position]
    if position + 1 == stop or keys[position + 1] != key:
        return position + 1
    return first_above(keys, position, stop, key)


@portable
def _run_start(keys: Array, start: int, position: int) -> int:
    key = keys[position]
    if position == start or keys[position - 1] != key:
        return position
    return first_above(keys, start, position, key - 1)


@portable
def _weight_before(columns: SortedColumns, position: int) -> int:
    if columns.weighted and position > 0:
        return columns.cumulative[position - 1]
    return position


@portable
def _cut_before(keys: Array, position: int) -> int:
    return ordered_key(threshold_between(key_value(keys[position - 1]), key_value(keys[position])))


@portable
def _is_gap(columns: SortedColumns, position: int) -> bool:
    return columns.has_gaps and columns.kinds[position] != VALUE


@portable
def _want(columns: SortedColumns, position: int) -> None:
    if _is_gap(columns, position):
        columns.kinds[position] = WANTED_GAP


@portable
def _pick_every_value(
    columns: SortedColumns, start: int, stop: int, n_bins: int, picks: Array, base: int
) -> int:
    """The number of distinct values, or -1 if it is above `n_bins`."""
    count = 0
    while start < stop:
        if count == n_bins:
            return -1
        picks[base + count] = 2 * start + 1
        start = _run_stop(columns.keys, start, stop)
        count += 1
    return count


@portable
def _pick_ranks(
    columns: SortedColumns, start: int, stop: int, n_bins: int, picks: Array, base: int
) -> int:
    """Pick the heavy values and the light ones at even ranks. There are more values than bins."""
    heavies = base + n_bins
    n_heavy, found, count = 0, 1, 0
    origin = _weight_before(columns, start)
    light = _weight_before(columns, stop) - origin
    while found > 0:
        shares = n_bins - n_heavy
        share, remainder = light // shares, light % shares
        least_heavy = share + min(remainder, 1)
        count, found, found_weight = 0, 0, 0
        passed, skipped, covered = 0, origin, origin
        for step in range(shares):
            light_rank = share * step + remainder * step // shares
            while passed < n_heavy:
                first = picks[heavies + passed] >> 1
                before = _weight_before(columns, first)
                if before > light_rank + skipped:
                    break
                skipped += _weight_before(columns, _run_stop(columns.keys, first, stop)) - before
                picks[base + count] = picks[heavies + passed]
                count += 1
                passed += 1
            rank = light_rank + skipped
            if rank < covered:
                continue
            position = rank
            if columns.weighted:
                position = first_above(columns.cumulative, start, stop, rank)
            first = _run_start(columns.keys, start, position)
            covered = _weight_before(columns, _run_stop(columns.keys, position, stop))
            weight = covered - _weight_before(columns, first)
            picks[base + count] = 2 * first
            if weight >= least_heavy and not _is_gap(columns, first):
                picks[base + count] = 2 * first + 1
                found += 1
                found_weight += weight
            count += 1
        for rest in range(passed, n_heavy):
            picks[base + count] = picks[heavies + rest]
            count += 1
        light -= found_weight
        n_heavy = 0
        for place in range(base, base + count):
            if (picks[place] & 1) == 1:
                picks[heavies + n_heavy] = picks[place]
                n_heavy += 1
    return count


@portable
def choose_bins(column: int, columns: SortedColumns, n_bins: int, choice: Choice) -> None:
    """Choose one column's bins. They are final unless this marks one of its gaps as wanted."""
    start, slot = columns.starts[column], choice.slots[column]
    stop = first_above(columns.keys, start, columns.starts[column + 1], MISSING_KEY - 1)
    count = _pick_every_value(columns, start, stop, n_bins, choice.picks, 2 * slot)
    if count < 0:
        count = _pick_ranks(columns, start, stop, n_bins, choice.picks, 2 * slot)
    previous = 0
    for place in range(count):
        pick = choice.picks[2 * slot + place]
        position = pick >> 1
        _want(columns, position)
        if (previous & 1) > (pick & 1):
            position = _run_stop(columns.keys, previous >> 1, stop)
            _want(columns, position)
        low = columns.keys[position]
        if place > 0:
            _want(columns, position - 1)
            low = _cut_before(columns.keys, position)
        choice.lows[slot + place] = low
        previous = pick
    choice.counts[column] = count


@portable
def _try_even_rank(index: int, columns: SortedColumns, n_bins: int, choice: Choice) -> None:
    """Start one bin of one column at its rank, or else set the column's count to -1."""
    column, step = index // n_bins, index % n_bins
    start = columns.starts[column]
    stop = first_above(columns.keys, start, columns.starts[column + 1], MISSING_KEY - 1)
    if stop - start <= n_bins:
        choice.counts[column] = -1
        return
    origin = _weight_before(columns, start)
    light = _weight_before(columns, stop) - origin
    share, remainder = light // n_bins, light % n_bins
    position = origin + share * step + remainder * step // n_bins
    if columns.weighted:
        position = first_above(columns.cumulative, start, stop, position)
    first = _run_start(columns.keys, start, position)
    covered = _weight_before(columns, _run_stop(columns.keys, position, stop))
    if covered - _weight_before(columns, first) >= share + min(remainder, 1):
        choice.counts[column] = -1
    low = columns.keys[first]
    if first > start:
        low = _cut_before(columns.keys, first)
    choice.lows[choice.slots[column] + step] = low


@portable
def choose_in_two_passes(
    index: int, columns: SortedColumns, n_bins: int, choice: Choice, is_first: bool
) -> None:
    """`choose_bins` for a GPU. The columns have no gaps, and their counts start at 0.

    If no value is heavy, no bin depends on another, so the first pass has an index for each bin.
    The second has one for each column, and chooses again where the first found a heavy value.
    One program does both, so that a first fit compiles one module.
    """
    if is_first:
        _try_even_rank(index, columns, n_bins, choice)
    elif choice.counts[index] < 0:
        choose_bins(index, columns, n_bins, choice)
    else:
        choice.counts[index] = n_bins
