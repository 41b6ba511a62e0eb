"""Putting a feature's categories in order for a vector tree, so that sets of them can be tried.

With one output the best set is at one end of the order of the categories' pulls. With several there
is no such order, so that of the column in which the categories differ most is taken. One sort
serves a whole step: a key has the slot and feature above the pull, of which it keeps 36 bits.

Two lists share the feature's places in `listed`: the bins of lowest pull from the front, and of
highest pull from the back, each ended by a 0. `sizes` has each listed bin's rank from 1, negative
in the second list, and at the missing bin the number of categories that the node has.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.split import has_lighter_twin
from gpuboost.layout import Array, Cuts
from gpuboost.portable import portable
from gpuboost.portable.keys import ordered_key
from gpuboost.tree.finders.channels.layout import cell_of
from gpuboost.tree.finders.channels.search import Search, feature_places, is_listed, searched_node

PULL_BITS = 36
PART_BINS = 128  # That one thread measures.
NOT_PRESENT = 2**PULL_BITS - 1  # Sorts after every pull.


class Categorical(NamedTuple):
    """The features whose categories may be listed, with their bins end to end."""

    n_features: int
    features: Array  # int32
    starts: Array  # int64 (n_features + 1,)
    n_bins: int
    number_of: Array  # int32 (n_bins,): each bin's feature, as its place in `features`
    n_parts: int  # Of PART_BINS, in the largest feature.


def find_categorical(backend: Backend, cuts: Cuts, has_sets: bool) -> Categorical:
    features = np.flatnonzero(cuts.is_categorical & has_sets).astype(np.int32)
    sizes = np.diff(cuts.offsets)[features]
    return Categorical(
        len(features),
        backend.upload(features),
        backend.upload(np.r_[0, np.cumsum(sizes)]),
        int(sizes.sum()),
        backend.upload(np.arange(len(features), dtype=np.int32).repeat(sizes)),
        -(-int(sizes.max(initial=0)) // PART_BINS),
    )


class Ordering(NamedTuple):
    categorical: Categorical
    n_columns: int
    spreads: Array  # float64 (slots, n_features, n_columns)
    parts: Array  # float64 (slots, n_features, n_columns, n_parts, 2): a spread, and its categories
    keys: Array  # int64 (slots, n_bins)


class OrderPrograms(NamedTuple):
    measure: Callable[..., None]
    write_key: Callable[..., None]
    list: Callable[..., None]


@portable
def _describe(search: Search, ordering: Ordering, segment: int) -> tuple[int, int, int]:
    """The slot, the feature and the node, which is -1 unless it lists that feature's categories."""
    n_features = ordering.categorical.n_features
    slot, feature = segment // n_features, ordering.categorical.features[segment % n_features]
    return slot, feature, searched_node(search, slot, feature) if is_listed(search, feature) else -1


@portable
def add_up_parts(index: int, search: Search, ordering: Ordering) -> None:
    """How much one feature's categories differ in one column. Column 0 also counts them."""
    slot, feature, node = _describe(search, ordering, index // ordering.n_columns)
    if node < 0:
        return
    n_parts, spread, n_present = ordering.categorical.n_parts, 0.0, 0.0
    for part in range(index * n_parts, (index + 1) * n_parts):
        spread += ordering.parts[2 * part]
        n_present += ordering.parts[2 * part + 1]
    ordering.spreads[index] = spread
    if index % ordering.n_columns == 0:
        start, _stop = feature_places(search, slot, feature)
        search.sizes[start] = int(n_present)


@functools.cache
def order_programs(weight_of: Any, pull_of: Any) -> OrderPrograms:
    """`pull_of(growth, node, statistics, histograms, cell, column)` is a key and its score."""

    @portable
    def is_present(search: Search, feature: int, first_cell: int, bin: int) -> bool:
        """Unless it is pooled, "other" only follows the bulk."""
        offsets = search.features.offsets
        is_other = offsets[feature] + bin + 1 == offsets[feature + 1]
        if bin == 0 or (is_other and not search.features.is_pooled[feature]):
            return False
        return weight_of(search.histograms, (first_cell + bin, -1, -1)) > 0

    @portable
    def measure_part(index: int, search: Search, ordering: Ordering) -> None:
        row, part = index // ordering.categorical.n_parts, index % ordering.categorical.n_parts
        slot, feature, node = _describe(search, ordering, row // ordering.n_columns)
        if node < 0:
            return
        start, stop = feature_places(search, slot, feature)
        growth, histograms, column = search.growth, search.histograms, row % ordering.n_columns
        first, spread, n_present = cell_of(histograms, slot, start), 0.0, 0.0
        for bin in range(part * PART_BINS, min((part + 1) * PART_BINS, stop - start)):
            if is_present(search, feature, first, bin):
                cell = first + bin
                _pull, score = pull_of(growth, node, search.statistics, histograms, cell, column)
                spread, n_present = spread + score, n_present + 1.0
        ordering.parts[2 * index], ordering.parts[2 * index + 1] = spread, n_present

    @portable
    def write_key(index: int, search: Search, ordering: Ordering) -> None:
        categorical, growth, histograms = ordering.categorical, search.growth, search.histograms
        number = categorical.number_of[index % categorical.n_bins]
        bin = index % categorical.n_bins - categorical.starts[number]
        segment = index // categorical.n_bins * categorical.n_features + number
        slot, feature, node = _describe(search, ordering, segment)
        ordering.keys[index] = (segment << PULL_BITS) | NOT_PRESENT
        if node < 0:
            return
        start, _stop = feature_places(search, slot, feature)
        first = cell_of(histograms, slot, start)
        search.listed[start + bin] = 0
        if bin > 0:
            search.sizes[start + bin] = 0
        if is_present(search, feature, first, bin):
            spreads, column = segment * ordering.n_columns, 0
            for rival in range(ordering.n_columns):
                if ordering.spreads[spreads + rival] > ordering.spreads[spreads + column]:
                    column = rival
            pull, _score = pull_of(growth, node, search.statistics, histograms, first + bin, column)
            key = (ordered_key(pull) >> (64 - PULL_BITS)) + (1 << (PULL_BITS - 1))
            ordering.keys[index] = (segment << PULL_BITS) | key

    @portable
    def list_categories(segment: int, search: Search, ordering: Ordering, order: Array) -> None:
        """A list ends before a set that the other list has as its lighter twin."""
        slot, feature, node = _describe(search, ordering, segment)
        if node < 0:
            return
        categorical, histograms = ordering.categorical, search.histograms
        start, stop = feature_places(search, slot, feature)
        first, n_present = cell_of(histograms, slot, start), search.sizes[start]
        base = slot * categorical.n_bins + categorical.starts[segment % categorical.n_features]
        most, n_free = search.growth.list_size - 1, n_present
        present = search.growth.totals[node].h - weight_of(histograms, (first, -1, -1))
        for end in range(2):
            weight = 0
            for rank in range(min(most, n_free)):
                bin = order[base + (n_present - 1 - rank if end == 1 else rank)] - base
                weight += weight_of(histograms, (first + bin, -1, -1))
                if has_lighter_twin(weight, present, n_present - rank - 1, most):
                    break
                search.listed[stop - 1 - rank if end == 1 else start + rank] = bin
                search.sizes[start + bin] = (1 - 2 * end) * (rank + 1)
                n_free -= 1

    return OrderPrograms(measure_part, write_key, list_categories)
