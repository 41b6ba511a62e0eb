"""Finding splits in sorted columns: the records, and the candidates that both back ends try.

An entry is one int64 that holds a feature, a bin and a row, from the high bits down. All entries
are sorted once. A node owns a range of them, and splitting it is a stable partition, so each node's
range stays sorted. One feature's entries in a range are a segment.

Rows with no entry share the feature's `absent` bin, whose sums are the node's less the segment's.
That is bin 0, the missing one, unless the data is sparse and its zeros are values.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.quantize import Gradients
from gpuboost.backends.stages.split import NO_SPLIT, order_of, split_score
from gpuboost.layout import MISSING_BIN, Array
from gpuboost.portable import portable

DROPPED = 2  # The side of a row whose derivatives are both 0.

OFFER = np.dtype(
    [("merit", np.float64)]
    + [(name, np.int64) for name in ("order", "left_g", "left_h", "start", "stop")],
    align=True,
)
"""A split, and a range of the node's entries that holds its segment.

`order` is `order_of` the split, above a bit that says whether the absent bin holds anything.
"""

Best = tuple[float, int, int, int]  # An offer's first four fields.
Segment = tuple[int, int, int, int]  # g and h of the absent bin, and then of the missing one.


class Presorted(NamedTuple):
    """The entries, and what a search needs to know of the features."""

    entries: Array  # int64 (copies * n_entries,): the root's, and then room for other nodes'
    n_entries: int
    bin_shift: int
    feature_shift: int
    absent: Array  # int32 (n_features,)
    last: Array  # int32 (n_features,): the first bin that cannot go left
    unseen_left: int  # Whether missing values go left from a node that has none.
    allowed: Array  # As in Features.
    allowed_stride: int


class PresortedWork(NamedTuple):
    """All that a search of sorted columns works on."""

    growth: Growth
    gradients: Gradients
    presorted: Presorted
    sides: Array  # uint8 (n_rows,): 0 for left, 1 for right, or DROPPED
    offers: Array  # OFFER (2 * step_width,): the result


class Search(Protocol):
    def run(self, is_root: bool) -> None:
        """Share the entries of the nodes just split by `sides`, and offer a split of each child."""


class Presorting(Protocol):
    copies: int  # Of the entries, that a search needs room for.

    def search(self, work: PresortedWork, starts: NDArray[np.int64]) -> Search:
        """`starts` is where each feature's entries start in the root, and where the last end."""


@portable
def row_of(presorted: Presorted, entry: int) -> int:
    return entry & ((1 << presorted.bin_shift) - 1)


@portable
def first_entry(presorted: Presorted, feature: int, bin: int) -> int:
    """The least entry that a bin can hold."""
    return (feature << presorted.feature_shift) + (bin << presorted.bin_shift)


@portable
def bin_in(presorted: Presorted, feature: int, entry: int) -> int:
    """Out of the feature's bins, on the same side, for an entry of another feature."""
    return (entry - (feature << presorted.feature_shift)) >> presorted.bin_shift


@portable
def first_at_least(items: Array, start: int, stop: int, wanted: int) -> int:
    """The first position in the ascending `items[start:stop]` that is not below `wanted`."""
    while start < stop:
        middle = (start + stop) >> 1
        if items[middle] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start


@portable
def describe_segment(
    total: Any, absent: int, g: int, h: int, missing_g: int, missing_h: int
) -> Segment:
    """From the sums of all of a segment's entries, and of those in the missing bin."""
    if absent == MISSING_BIN:
        return total.g - g, total.h - h, total.g - g, total.h - h
    return total.g - g, total.h - h, missing_g, missing_h


@portable
def try_entry(
    state: Any,
    total: Any,
    presorted: Presorted,
    sign: int,
    segment: Segment,
    neighbours: tuple[int, int, int],
    sums: tuple[int, int, int, int],
    best: Best,
) -> Best:
    """`best`, or a better split at an entry: after its bin, or after an absent bin beside it.

    `neighbours` are the entry before, this one and the next, with -1 past the ends of the range.
    `sums` are g and h over the segment before the entry, and then with it.
    """
    merit, order, best_g, best_h = best
    absent_g, absent_h, missing_g, missing_h = segment
    previous, entry, following = neighbours
    before_g, before_h, after_g, after_h = sums
    feature = entry >> presorted.feature_shift
    own, absent = bin_in(presorted, feature, entry), presorted.absent[feature]
    has_missing = missing_g != 0 or missing_h != 0
    for turn in range(2):
        bin, g, h = own, after_g, after_h
        is_candidate = following >> presorted.bin_shift != entry >> presorted.bin_shift
        if turn == 1:
            bin, is_candidate = (
                absent,
                own < absent and following >> presorted.feature_shift != feature,
            )
            if own > absent and bin_in(presorted, feature, previous) < absent:
                g, h, is_candidate = before_g, before_h, True
        if not is_candidate or bin >= presorted.last[feature]:
            continue
        if bin >= absent:
            g, h = g + absent_g, h + absent_h
        for way in range(1 + int(has_missing)):
            left_g, left_h = g - way * missing_g, h - way * missing_h
            score = split_score(state, total, sign, left_g, left_h)
            if score >= merit and score > NO_SPLIT:
                default_left = 1 - way if has_missing else presorted.unseen_left
                mine = 2 * order_of(feature, bin, default_left)
                mine += int(absent_g != 0 or absent_h != 0)
                if score > merit or mine < order:
                    merit, order, best_g, best_h = score, mine, left_g, left_h
    return merit, order, best_g, best_h


@portable
def write_offer(offer: Any, best: Best, start: int, stop: int) -> None:
    merit, order, left_g, left_h = best
    offer.merit, offer.order, offer.left_g, offer.left_h = merit, order, left_g, left_h
    offer.start, offer.stop = start, stop
