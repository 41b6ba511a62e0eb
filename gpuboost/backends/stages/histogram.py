"""The histogram method for the Newton criterion: its records, its cache and its operations.

Of each pair, only the smaller child's histogram is summed from its rows. The larger child's is the
parent's minus that. So a node's histogram is kept in a slot of the cache until the node is split.
In a PAIR, `source` is the parent's slot, or -1 if it had none and both children are summed. If the
children are `kept`, the larger takes over `source`, and the smaller gets `spare`, or -1.
A symmetric tree's are kept on the last level too, since its splits are found from the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.quantize import Gradients
from gpuboost.layout import Array, Cuts, Page
from gpuboost.portable import portable


class Features(NamedTuple):
    """What a search needs to know of the features."""

    offsets: Array  # As in Cuts.
    lows: Array
    is_categorical: Array
    is_pooled: Array  # bool: whether "other" is learned like a level, and does not follow the bulk
    places: Array  # int32: the row in Page.narrow, or ~row in Page.wide
    allowed: Array  # bool [child * allowed_stride + feature]. Until its first search, the tree's.
    allowed_stride: int
    n_log_n: Array  # float64, up to the most categories


class Cache(NamedTuple):
    n_slots: int
    slot_of: Array  # int32 (capacity,): each node's, or -1


@portable
def assign_slots(growth: Growth, number: int, cache: Cache) -> None:
    """For this step's pair `number`. The tree's k-th pair brings slot k, if there is one."""
    state, pair = growth.state[0], growth.pairs[number]
    pair.source = cache.slot_of[pair.parent] if pair.parent >= 0 else -1
    pair.spare = (pair.smaller + 1) >> 1 if (pair.smaller + 1) >> 1 < cache.n_slots else -1
    pair.kept = growth.totals[pair.smaller].depth + 1 - state.symmetric < state.max_depth
    note_slots(pair, cache)


@portable
def note_slots(pair: Any, cache: Cache) -> None:
    cache.slot_of[pair.smaller] = pair.spare if pair.kept != 0 else -1
    if pair.larger >= 0:
        cache.slot_of[pair.larger] = pair.source if pair.kept != 0 else -1


@portable
def adopt_split(growth: Growth, features: Features, node: int, best: Any) -> None:
    """Make a histogram's SPLIT record the node's own."""
    split = growth.splits[node]
    split.merit, split.score, split.feature = best.merit, best.score, best.feature
    split.bin, split.default_left, split.n_categories = (
        best.bin,
        best.default_left,
        best.n_categories,
    )
    split.left_g, split.left_h, split.threshold = best.left_g, best.left_h, 0.0
    if best.n_categories == 0:
        split.threshold = features.lows[features.offsets[best.feature] + best.bin + 1]


@portable
def adopt_category(
    growth: Growth, node: int, lists: Array, start: int, size: int, index: int
) -> None:
    """Put one of a split's categories in its place among them."""
    code, rank = lists[start + index], 0
    for other in range(size):
        rank += int(lists[start + other] < code)
    growth.categories[node * growth.list_size + rank] = code


class SharedWork(NamedTuple):
    """What the trees that grow together have in common."""

    cuts: Cuts
    resident: Page | None  # The only page, unless pages are streamed.
    page_rows: int
    n_summed: int  # Histograms that a step sums from rows.
    n_trees: int
    n_drawn: int  # The most features that a tree draws.
    n_nodes: int  # That a tree has room for.


class TreeWork(NamedTuple):
    growth: Growth
    gradients: Gradients
    features: Features
    cache: Cache


class TreeHistograms(Protocol):
    """The operations on one tree."""

    leaves: Array
    """int32 (n_rows,): each row's leaf, from `finish` until the next gradients are rounded."""

    summed: Array
    """int64 (n_summed, 2 * n_bins): Pair p has row p, and may have step_width + p."""

    slots: Array
    """int64 (n_slots, 2 * n_bins): the cache, laid out as `running_starts` says."""

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        """Move a page's rows to the root or their children. `accumulate` needs `listing`."""

    def accumulate(self, number: int, page: Page) -> None:
        """Add the rows just routed to the histograms that are summed."""

    def search(self, most_pairs: int) -> None:
        """Subtract to get the siblings' histograms, and find each child's best split."""

    def finish(self) -> None:
        """Complete `leaves`."""


@runtime_checkable
class LateLeaves(Protocol):
    """`TreeHistograms` whose `finish` can wait until it is known what the leaves are for."""

    def reach_leaves(self, margins: Array | None) -> None:
        """Add each row's leaf value to `margins`. With None, complete `leaves`."""


class SharedHistograms(Protocol):
    def running_starts(self) -> NDArray[np.int64] | None:
        """(n_features, 2): where each feature's g and h start in a slot, if they are running sums.

        Categorical features' never are. None means that a slot holds each bin's (g, h), in order.
        """

    def load(self, page: Page) -> None:
        """Lay a page's bins out by row, as `accumulate` reads them."""

    def for_tree(self, work: TreeWork) -> TreeHistograms: ...


class Histogram(Protocol):
    def share(self, work: SharedWork) -> SharedHistograms: ...
