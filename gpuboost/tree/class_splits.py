"""Finds each node's best split by Gini impurity, from histograms with a channel for each class.

A node has n_classes histograms, each of every feature's bins end to end and then one bin for the
total. Candidate 2b + d sends bin b right, with the bins above it unless it is a category, and
sends missing values left if d is 1. A feature's last category, "other", goes with the bulk of the
node's present values.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.split import is_bulk
from gpuboost.layout import Array, Cuts
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_max, atomic_min, float_bits

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

NO_SPLIT = 2**62


class Scan(NamedTuple):
    sums: Array  # int64 (n_nodes, n_classes, n_bins): the histograms' running sums
    n_classes: int
    n_bins: int
    owners: Array  # int32 (n_bins - 1,): each bin's feature
    offsets: Array
    is_categorical: Array


class Splits(NamedTuple):
    """The best split of each node, on the host. Weights are in the histograms' units."""

    gains: NDArray[np.float64]  # 0 where there is none
    candidates: NDArray[np.int64]
    other_joins: NDArray[np.int64]  # 1 if "other" goes right with the candidate's category
    totals: NDArray[np.int64]  # (n_nodes, n_classes)
    lefts: NDArray[np.int64]  # (n_nodes, n_classes)


@portable
def between(scan: Scan, channel: int, start: int, stop: int) -> int:
    """The weight in bins `start` up to `stop`, which is at least 1."""
    first = channel * scan.n_bins - 1
    return scan.sums[first + stop] - (scan.sums[first + start] if start > 0 else 0)


@portable
def weigh_bins(scan: Scan, node: int, start: int, stop: int) -> int:
    """The weight of all classes in some bins."""
    weight = 0
    for channel in range(node * scan.n_classes, (node + 1) * scan.n_classes):
        weight += between(scan, channel, start, stop)
    return weight


@portable
def is_heavy_category(scan: Scan, node: int, bin: int) -> bool:
    feature = scan.owners[bin]
    if scan.is_categorical[feature] == 0:
        return False
    present = weigh_bins(scan, node, scan.offsets[feature] + 1, scan.offsets[feature + 1])
    return is_bulk(weigh_bins(scan, node, bin, bin + 1), present)


@portable
def other_joins(scan: Scan, node: int, bin: int) -> bool:
    return bin + 1 < scan.offsets[scan.owners[bin] + 1] and is_heavy_category(scan, node, bin)


@portable
def weigh_sides(scan: Scan, channel: int, candidate: int, with_other: bool) -> tuple[int, int]:
    bin = candidate >> 1
    feature = scan.owners[bin]
    missing = scan.offsets[feature]
    stop = bin + 1 if scan.is_categorical[feature] != 0 else scan.offsets[feature + 1]
    right = between(scan, channel, bin, stop)
    if with_other:
        right += between(scan, channel, scan.offsets[feature + 1] - 1, scan.offsets[feature + 1])
    if candidate & 1 == 0:
        right += between(scan, channel, missing, missing + 1)
    return between(scan, channel, scan.n_bins - 1, scan.n_bins) - right, right


@portable
def gini_gain(scan: Scan, node: int, candidate: int, least_weight: float) -> float:
    """W_L W_R / W times the squared distance between the sides' class shares.

    That equals the fall in weighted Gini impurity, and is exactly 0 where the shares are equal.
    """
    first, with_other = node * scan.n_classes, other_joins(scan, node, candidate >> 1)
    all_left, all_right = 0, 0
    for channel in range(first, first + scan.n_classes):
        left, right = weigh_sides(scan, channel, candidate, with_other)
        all_left += left
        all_right += right
    if min(all_left, all_right) == 0 or float(min(all_left, all_right)) < least_weight:
        return 0.0
    distance = 0.0
    for channel in range(first, first + scan.n_classes):
        left, right = weigh_sides(scan, channel, candidate, with_other)
        gap = float(left) * float(all_right) - float(right) * float(all_left)
        distance += gap * gap
    return distance / (float(all_left) * float(all_right) * float(all_left + all_right))


@portable
def score_bin(
    index: int,
    scan: Scan,
    allowed: Array,
    n_features: int,
    least_weight: float,
    scores: Array,
    best: Array,
) -> None:
    """`scores` gets the gain's bits, the last replaced by the better way for missing values."""
    node, bin = index // (scan.n_bins - 1), index % (scan.n_bins - 1)
    feature = scan.owners[bin]
    missing = scan.offsets[feature]
    scores[index] = 0
    if bin == missing or allowed[node * n_features + feature] == 0:
        return
    direction = 0  # By default missing values go right, or with the bulk of the categories.
    if scan.is_categorical[feature] != 0 and not is_heavy_category(scan, node, bin):
        if bin + 1 == scan.offsets[feature + 1]:
            return
        direction = 1
    gain = gini_gain(scan, node, 2 * bin + direction, least_weight)
    if weigh_bins(scan, node, missing, missing + 1) > 0:
        other = gini_gain(scan, node, 2 * bin + 1 - direction, least_weight)
        direction = 1 - direction if other > gain else direction
        gain = max(gain, other)
    if gain > 0.0:
        scores[index] = (float_bits(gain) & ~1) | direction
        atomic_max(best, node, float_bits(gain) & ~1)


@portable
def find_first_best(index: int, n_bins: int, scores: Array, best: Array, chosen: Array) -> None:
    node, bin = index // n_bins, index % n_bins
    if scores[index] > 0 and scores[index] & ~1 == best[node]:
        atomic_min(chosen, node, 2 * bin + (scores[index] & 1))


@portable
def report(channel: int, scan: Scan, best: Array, chosen: Array, found: Array) -> None:
    node = channel // scan.n_classes
    left, _right, with_other = 0, 0, False
    if chosen[node] != NO_SPLIT:
        with_other = other_joins(scan, node, chosen[node] >> 1)
        left, _right = weigh_sides(scan, channel, chosen[node], with_other)
    found[5 * channel] = best[node]
    found[5 * channel + 1] = chosen[node]
    found[5 * channel + 2] = int(with_other)
    found[5 * channel + 3] = between(scan, channel, scan.n_bins - 1, scan.n_bins)
    found[5 * channel + 4] = left


class GiniFinder:
    def __init__(self, backend: Backend, cuts: Cuts, n_classes: int) -> None:
        self._backend, self._n_classes, self._n_features = backend, n_classes, cuts.n_features
        self.owners = np.arange(cuts.n_features, dtype=np.int32).repeat(np.diff(cuts.offsets))
        self.n_bins = len(self.owners) + 1
        host = self.owners, cuts.offsets, cuts.is_categorical.astype(np.int32)
        self._features = [backend.upload(array) for array in host]

    def find(self, histograms: Array, allowed: NDArray[np.bool_], least_weight: float) -> Splits:
        """`allowed` is (n_nodes, n_features). Ties go to the lowest feature and bin."""
        backend, n_classes, n_nodes = self._backend, self._n_classes, len(allowed)
        scan = Scan(backend.reduce.cumsum(histograms), n_classes, self.n_bins, *self._features)
        scores = backend.empty(n_nodes * len(self.owners), np.int64)
        best = backend.zeros(n_nodes, np.int64)
        chosen = backend.upload(np.full(n_nodes, NO_SPLIT))
        limits = backend.upload(allowed.view(np.uint8)), self._n_features, least_weight
        backend.for_each(score_bin, scores.size, scan, *limits, scores, best, cost=10 * n_classes)
        backend.for_each(find_first_best, scores.size, len(self.owners), scores, best, chosen)
        found = backend.empty((n_nodes, n_classes, 5), np.int64)
        backend.for_each(report, n_nodes * n_classes, scan, best, chosen, found)
        bits, candidates, joins, totals, lefts = np.moveaxis(backend.download(found), -1, 0)
        gains = bits[:, 0].copy().view(np.float64)
        return Splits(gains, candidates[:, 0], joins[:, 0], totals, lefts)
