"""Finding each child's best split in histograms of many channels, for any criterion.

Each numeric feature's present bins become running sums, so that every place is a candidate: that
bin and those below it go left. A categorical place is the candidate that sends it right, alone or
with those before it in its list (see `categories`). Missing values are tried on both sides.
The missing bin's place is the candidate that sets them apart from all other values.

So one side of any candidate is the sum of at most three places: the candidate's own, the missing
bin, and "other". A `Side` is their cells, with -1 for those that it lacks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gpuboost.backends.stages.channels import RowSums
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.split import is_bulk, may_split, next_drawn, subset_penalty
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_max, atomic_min, bits_float, float_bits
from gpuboost.tree.finders.channels.cache import settle
from gpuboost.tree.finders.channels.layout import (
    Histograms,
    cell_of,
    count_places,
    index_of,
    node_in,
    owner_of,
    place_of,
    slot_of,
)

NO_PLACE = 2**62

Side: TypeAlias = tuple[int, int, int]


class NodeSums(NamedTuple):
    """What the criteria with channels keep for a tree."""

    rows: RowSums
    n_channels: int
    sums: Array  # int64 (capacity, n_channels)
    left_sums: Array  # The same, for the left child of each node's best split.


class Bests(NamedTuple):
    """A key is a positive merit's bits, the last replaced by whether missing values go left."""

    n_slots: Array  # As in Histograms.
    highest: Array  # int64 for each slot: the best key, without its last bit
    chosen: Array  # int64 for each slot: the first place that has it, or NO_PLACE


class Search(NamedTuple):
    growth: Growth
    features: Features
    n_features: int
    statistics: Any  # The criterion's, whose field `nodes` is a NodeSums.
    histograms: Histograms
    absent: Array  # int32 (n_features,): the bin of rows that were not added, if `is_sparse`
    is_sparse: bool
    keys: Array  # int64 for each place: 0 for no split
    bests: Bests
    has_sets: bool  # Whether categories may be listed. If not, they are tried one by one.
    listed: Array  # int32 for each place: see `categories`
    sizes: Array


@portable
def begin_pair(growth: Growth, number: int, bests: Bests) -> None:
    for slot in range(2 * number, 2 * number + 2):
        bests.highest[slot], bests.chosen[slot] = 0, NO_PLACE
    if growth.pairs[number].parent < 0:
        bests.n_slots[0] = 1
    elif growth.pairs[number].searched != 0:
        atomic_max(bests.n_slots, 0, 2 * number + 2)


@portable
def side_sum(histograms: Histograms, side: Side, channel: int) -> int:
    own, missing, other = side
    total = histograms.cells[index_of(histograms, own, channel)] if own >= 0 else 0
    if missing >= 0:
        total += histograms.cells[index_of(histograms, missing, channel)]
    if other >= 0:
        total += histograms.cells[index_of(histograms, other, channel)]
    return total


@portable
def pass_on_sums(growth: Growth, node: int, nodes: NodeSums) -> None:
    """Give the children of a node just split their sums."""
    parent, left = node * nodes.n_channels, growth.nodes[node].left * nodes.n_channels
    for channel in range(nodes.n_channels):
        own = nodes.left_sums[parent + channel]
        nodes.sums[left + channel] = own
        nodes.sums[left + nodes.n_channels + channel] = nodes.sums[parent + channel] - own


@portable
def feature_places(search: Search, slot: int, feature: int) -> tuple[int, int]:
    """The first, which is the missing bin's, and the one past the last."""
    offsets, histograms = search.features.offsets, search.histograms
    start = place_of(histograms, slot, offsets[feature])
    return start, place_of(histograms, slot, offsets[feature + 1])


@portable
def is_listed(search: Search, feature: int) -> bool:
    """Whether the feature's categories are put in order."""
    n_levels = search.features.offsets[feature + 1] - search.features.offsets[feature] - 2
    is_many = n_levels >= search.growth.state[0].onehot_below
    return search.has_sets and search.features.is_categorical[feature] and is_many


@portable
def searched_node(search: Search, slot: int, feature: int) -> int:
    """The slot's node if it may split on the feature, or else -1."""
    node = node_in(search.growth, slot)
    return node if may_split(search.growth, search.features, node, feature) else -1


@portable
def run_up(index: int, search: Search) -> None:
    """Make one tile of channels, of one feature of one slot, into running sums."""
    histograms = search.histograms
    segment, tile = index // histograms.n_tiles, index % histograms.n_tiles
    slot, feature = segment // search.n_features, segment % search.n_features
    node, first = searched_node(search, slot, feature), tile << histograms.tile_bits
    if node >= 0:
        for channel in range(first, min(tile + 1 << histograms.tile_bits, histograms.n_channels)):
            _run_up_channel(search, node, slot, feature, channel)


@portable
def _run_up_channel(search: Search, node: int, slot: int, feature: int, channel: int) -> None:
    histograms = search.histograms
    cells, bits = histograms.cells, histograms.tile_bits
    start, stop = feature_places(search, slot, feature)
    first = index_of(histograms, cell_of(histograms, slot, start), channel)
    if search.is_sparse:
        rest = search.statistics.nodes.sums[node * histograms.n_channels + channel]
        for place in range(stop - start):
            rest -= cells[first + (place << bits)]
        absent = search.features.offsets[feature] + search.absent[feature]
        cells[first + (place_of(histograms, slot, absent) - start << bits)] += rest
    running = 0
    if not search.features.is_categorical[feature]:
        for place in range(1, stop - start):
            running += cells[first + (place << bits)]
            cells[first + (place << bits)] = running
    elif is_listed(search, feature):
        for end in range(2):
            running, at = 0, stop - 1 if end == 1 else start
            while search.listed[at] != 0:
                running += cells[first + (search.listed[at] << bits)]
                cells[first + (search.listed[at] << bits)] = running
                at += 1 - 2 * end


@portable
def _side_of(search: Search, feature: int, cells: Side, default_left: int) -> Side:
    """The left side of a split on a number, or the right side of one on categories."""
    own, missing, other = cells
    has_missing = default_left != int(search.features.is_categorical[feature])
    return own, missing if has_missing else -1, other


@portable
def _threshold_bin(search: Search, node: int, bin: int) -> int:
    """From a numeric feature's bin on, the first whose upper edge the node tries."""
    feature, offsets = search.histograms.feature_of[bin], search.features.offsets
    first, n_bins = offsets[feature], offsets[feature + 1] - offsets[feature]
    return first + next_drawn(search.growth.state[0], node, feature, n_bins, bin - first)


class SearchPrograms(NamedTuple):
    score: Callable[..., None]
    subtract_run_up_and_score: Callable[..., None]
    adopt: Callable[..., None]


@functools.cache
def search_programs(weight_of: Any, gain_of: Any, tile_size: int) -> SearchPrograms:
    """For a criterion's portable `weight_of(histograms, side)` and `gain_of`.

    `gain_of(growth, node, feature, statistics, histograms, side)` is not above 0 if the split is no
    use.
    """

    @portable
    def describe(
        search: Search, node: int, slot: int, bin: int, place: int
    ) -> tuple[int, int, int, int]:
        """A candidate's own cell, the missing bin's, "other"'s if it joins, and its default way.

        That is 1 for missing values left, where the node has none, or -1 if this is no candidate.
        """
        histograms, features = search.histograms, search.features
        feature = histograms.feature_of[bin]
        start, stop = feature_places(search, slot, feature)
        own, missing = cell_of(histograms, slot, place), cell_of(histograms, slot, start)
        is_last = bin + 1 == features.offsets[feature + 1]
        if not features.is_categorical[feature]:
            if place == start:
                return -1, missing, -1, 0
            if search.growth.state[0].random_thresholds > 0:
                # A place stands for the thresholds up to the next, which may be many bins on.
                end = features.offsets[feature + 1] - 1
                if place + 1 < stop:
                    _slot, end = owner_of(histograms, place + 1)
                return own, missing, -1, 0 if _threshold_bin(search, node, bin) < end else -1
            before = weight_of(histograms, (own - 1 if place > start + 1 else -1, -1, -1))
            is_empty = weight_of(histograms, (own, -1, -1)) == before  # It would only tie.
            return own, missing, -1, -1 if is_last or is_empty else 0
        if place == start:
            fits = is_listed(search, feature) and search.sizes[start] < search.growth.list_size
            return -1, missing, -1, 0 if fits else -1
        if is_listed(search, feature) and search.sizes[place] == 0:
            return own, missing, -1, -1
        # Values that the node has not seen go with the bulk: missing ones, and "other".
        other = missing + stop - 1 - start
        present = search.growth.totals[node].h - weight_of(histograms, (-1, missing, -1))
        is_heavy = is_bulk(weight_of(histograms, (own, -1, -1)), present)
        follows = not (search.has_sets and features.is_pooled[feature])
        follows = follows or weight_of(histograms, (-1, -1, other)) <= 0
        if is_heavy:
            return own, missing, other if follows and not is_last else -1, 0
        return own, missing, -1, -1 if is_last and follows else 1

    @portable
    def key_of(search: Search, slot: int, bin: int, place: int) -> int:
        histograms, feature = search.histograms, search.histograms.feature_of[bin]
        node = searched_node(search, slot, feature) if feature >= 0 else -1
        if node < 0:
            return 0
        own, missing, other, default_left = describe(search, node, slot, bin, place)
        if default_left < 0:
            return 0
        best, first_way = 0.0, default_left
        for turn in range(1 + int(weight_of(histograms, (-1, missing, -1)) > 0)):
            side = _side_of(search, feature, (own, missing, other), first_way ^ turn)
            gain = gain_of(search.growth, node, feature, search.statistics, histograms, side)
            if gain > best:
                best, default_left = gain, first_way ^ turn
        if is_listed(search, feature):
            n_present = search.sizes[place_of(histograms, slot, search.features.offsets[feature])]
            state, n_log_n = search.growth.state[0], search.features.n_log_n
            best -= subset_penalty(state, n_log_n, abs(search.sizes[place]), n_present)
        return (float_bits(best) & ~1) | default_left if best > 0.0 else 0

    @portable
    def score_range(search: Search, start: int, stop: int) -> None:
        last_slot, highest = -1, 0
        for place in range(start, stop):
            slot, bin = owner_of(search.histograms, place)
            key = key_of(search, slot, bin, place)
            search.keys[place] = key
            if key > (highest if slot == last_slot else 0):
                atomic_max(search.bests.highest, slot, key & ~1)
                last_slot, highest = slot, key

    @portable
    def score_places(run: int, search: Search, run_size: int) -> None:
        score_range(
            search, run * run_size, min((run + 1) * run_size, count_places(search.histograms))
        )

    @portable
    def search_feature(index: int, search: Search, kept: Array, size: int) -> None:
        """Three passes over one feature of one pair, while it is in a processor's cache.

        Only for the dense layout, and with no lists of categories to make in between.
        """
        growth, histograms, cells = search.growth, search.histograms, search.histograms.cells
        number, feature = index // search.n_features, index % search.n_features
        if node_in(growth, 2 * number) < 0:
            return
        pair, offsets = growth.pairs[number], search.features.offsets
        is_plain = not (search.is_sparse or search.features.is_categorical[feature])
        for turn in range(int(pair.larger < 0), 2):
            node = pair.larger if turn == 0 else pair.smaller
            slot = slot_of(growth, node)
            for tile in range(histograms.n_tiles):
                start = (tile * histograms.n_bins + offsets[feature]) * tile_size
                stop = (tile * histograms.n_bins + offsets[feature + 1]) * tile_size
                settle(growth, node, cells, kept, size, start, stop)
                if not is_plain:
                    run_up((slot * search.n_features + feature) * histograms.n_tiles + tile, search)
                    continue
                for at in range(slot * size + start + 2 * tile_size, slot * size + stop):
                    cells[at] += cells[at - tile_size]  # As `run_up`, a whole tile at a time.
            start, stop = feature_places(search, slot, feature)
            score_range(search, start, stop)

    @portable
    def list_all(search: Search, node: int, slot: int, feature: int) -> int:
        """As `_list_set`, for every category that the node has, and "other"."""
        start, stop = feature_places(search, slot, feature)
        first, size = cell_of(search.histograms, slot, start), 0
        for bin in range(1, stop - start):
            if bin == stop - start - 1 or weight_of(search.histograms, (first + bin, -1, -1)) > 0:
                search.growth.categories[node * search.growth.list_size + size] = bin - 1
                size += 1
        return size

    @portable
    def adopt_split(index: int, search: Search) -> None:
        """One channel's sum for the left child of one slot. Channel 0 also writes the SPLIT."""
        growth, histograms, features = search.growth, search.histograms, search.features
        slot, channel = index // histograms.n_channels, index % histograms.n_channels
        node = node_in(growth, slot)
        if index == 0:
            search.bests.n_slots[0] = 0
        if node < 0 or search.bests.chosen[slot] == NO_PLACE:
            return
        place = search.bests.chosen[slot]
        _slot, bin = owner_of(histograms, place)
        feature, default_left = histograms.feature_of[bin], search.keys[place] & 1
        own, missing, other, _default = describe(search, node, slot, bin, place)
        side = _side_of(search, feature, (own, missing, other), default_left)
        is_set = features.is_categorical[feature]
        is_right = is_set and own >= 0  # A set cannot be empty, so missing values alone go left.
        nodes, at = search.statistics.nodes, node * histograms.n_channels + channel
        total = side_sum(histograms, side, channel)
        nodes.left_sums[at] = nodes.sums[at] - total if is_right else total
        if channel > 0:
            return
        split, base = growth.splits[node], growth.totals[node].score
        gain = gain_of(growth, node, feature, search.statistics, histograms, side)
        split.merit = base + bits_float(search.keys[place] & ~1)
        split.score = base + bits_float(float_bits(gain) & ~1)
        bin = bin if is_set else _threshold_bin(search, node, bin)
        split.feature, split.bin = feature, bin - features.offsets[feature]
        split.default_left, split.n_categories = default_left, 0
        split.threshold = 0.0 if is_set else features.lows[bin + 1]
        if is_right:
            split.n_categories = _list_set(search, node, slot, feature, place, other >= 0)
        elif is_set:
            split.default_left, split.n_categories = 1, list_all(search, node, slot, feature)

    return SearchPrograms(score_places, search_feature, adopt_split)


@portable
def choose_place(run: int, search: Search, run_size: int) -> None:
    """Ties go to the lowest feature, and then the lowest bin."""
    for place in range(run * run_size, min((run + 1) * run_size, count_places(search.histograms))):
        if search.keys[place] > 0:
            slot, _bin = owner_of(search.histograms, place)
            if search.keys[place] & ~1 == search.bests.highest[slot]:
                atomic_min(search.bests.chosen, slot, place)


@portable
def _list_set(search: Search, node: int, slot: int, feature: int, place: int, joins: bool) -> int:
    """Write the codes of a candidate's categories, ascending. Gives their number."""
    categories, first = search.growth.categories, node * search.growth.list_size
    start, stop = feature_places(search, slot, feature)
    size = 1
    if is_listed(search, feature):
        size = abs(search.sizes[place])
        members = start if search.sizes[place] > 0 else stop - size
        for member in range(members, members + size):
            rank = 0
            for rival in range(members, members + size):
                rank += int(search.listed[rival] < search.listed[member])
            categories[first + rank] = search.listed[member] - 1
    else:
        categories[first] = place - start - 1
    if joins:
        categories[first + size] = stop - start - 2
    return size + int(joins)
