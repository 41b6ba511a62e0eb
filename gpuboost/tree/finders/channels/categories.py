"""Putting a feature's categories in order for a vector tree, so that sets of them can be tried.

With one output the best set is at one end of the order of the categories' pulls. With several there
is no such order, so that of the output in which the categories differ most is taken.

Two lists share the feature's places in `listed`: the bins of lowest pull from the front, and of
highest pull from the back, each ended by a 0. `sizes` has each listed bin's rank from 1, negative
in the second list, and at the missing bin the number of categories that the node has.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuboost.backends.stages.split import has_lighter_twin
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.keys import key_value, ordered_key
from gpuboost.tree.finders.channels.layout import cell_of
from gpuboost.tree.finders.channels.search import Search, feature_places, is_listed, searched_node


class Ordering(NamedTuple):
    features: Array  # int32: the categorical ones
    n_features: int
    n_outputs: int
    spreads: Array  # float64 (slots, n_features, n_outputs)


class OrderPrograms(NamedTuple):
    measure: Callable[..., None]
    list: Callable[..., None]


@functools.cache
def order_programs(weight_of: Any, pull_of: Any) -> OrderPrograms:
    """`pull_of(growth, node, statistics, histograms, cell, output)` is a key and its score."""

    @portable
    def measure_spread(index: int, search: Search, ordering: Ordering) -> None:
        pair, output = index // ordering.n_outputs, index % ordering.n_outputs
        slot, feature = pair // ordering.n_features, ordering.features[pair % ordering.n_features]
        node, spread = searched_node(search, slot, feature), 0.0
        if node >= 0 and is_listed(search, feature):
            start, stop = feature_places(search, slot, feature)
            first = cell_of(search.histograms, slot, start)
            for cell in range(first + 1, first + stop - start):
                _pull, score = pull_of(
                    search.growth, node, search.statistics, search.histograms, cell, output
                )
                spread += score
        ordering.spreads[index] = spread

    @portable
    def list_categories(pair: int, search: Search, ordering: Ordering) -> None:
        slot, feature = pair // ordering.n_features, ordering.features[pair % ordering.n_features]
        node, histograms = searched_node(search, slot, feature), search.histograms
        if node < 0 or not is_listed(search, feature):
            return
        spreads, output = pair * ordering.n_outputs, 0
        for rival in range(ordering.n_outputs):
            if ordering.spreads[spreads + rival] > ordering.spreads[spreads + output]:
                output = rival
        start, stop = feature_places(search, slot, feature)
        first, n_present = cell_of(histograms, slot, start), 0
        n_bins = stop - start - int(not search.features.is_pooled[feature])  # "Other" may follow.
        for bin in range(stop - start):
            search.listed[start + bin], search.sizes[start + bin] = 0, 0
            search.keys[start + bin] = _NOT_PRESENT
            if 0 < bin < n_bins and weight_of(histograms, (first + bin, -1, -1)) > 0:
                pull, _score = pull_of(
                    search.growth, node, search.statistics, histograms, first + bin, output
                )
                search.keys[start + bin] = ordered_key(pull)
                n_present += 1
        search.sizes[start] = n_present

        most, n_free = search.growth.list_size - 1, n_present
        present = search.growth.totals[node].h - weight_of(histograms, (first, -1, -1))
        for end in range(2):
            head, step = stop - 1 if end == 1 else start, 1 - 2 * end
            size, weight, n_taken = (
                _select(search, start, stop, head, step, min(most, n_free)),
                0,
                0,
            )
            for rank in range(size):
                bin = search.listed[head + step * rank]
                weight += weight_of(histograms, (first + bin, -1, -1))
                if n_taken < rank or has_lighter_twin(weight, present, n_present - rank - 1, most):
                    search.listed[head + step * rank] = 0  # The other list has that split.
                else:
                    search.sizes[start + bin], n_taken = step * (rank + 1), rank + 1
            n_free -= n_taken

    return OrderPrograms(measure_spread, list_categories)


_NOT_PRESENT = 2**63 - 1


@portable
def _select(search: Search, start: int, stop: int, head: int, step: int, limit: int) -> int:
    """List the `limit` lowest keys, or with a `step` of -1 the highest, of the bins in no list."""
    listed, keys, size = search.listed, search.keys, 0
    for bin in range(1, stop - start if limit > 0 else 0):
        if keys[start + bin] == _NOT_PRESENT or search.sizes[start + bin] != 0:
            continue
        key, rank = float(step) * key_value(keys[start + bin]), size
        while rank > 0 and key < float(step) * key_value(
            keys[start + listed[head + step * (rank - 1)]]
        ):
            if rank < limit:
                listed[head + step * rank] = listed[head + step * (rank - 1)]
            rank -= 1
        if rank < limit:
            listed[head + step * rank] = bin
            size = min(size + 1, limit)
    return size
