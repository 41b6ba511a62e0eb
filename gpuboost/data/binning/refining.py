"""Exact cuts for rows that are never sorted together: batches, workers and very long columns.

A sample proposes edges. One pass counts the weight at each edge and in the gap above it. The rule
for cuts then runs on that summary and marks the gaps in which a bin would start or end, and a
second pass fetches the values in those. If they are too many, it fetches a sample of them as
further edges, and the counting starts again. Samples decide only how many passes it takes, never
the cuts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.sorting import Entries, new_spare, sort_entries
from gpuboost.backends.device import Alone, Communicator
from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.binning import Batch, Edges, Found, Lows, Net, choose, offsets_of
from gpuboost.backends.stages.quantiles import GAP, MISSING_KEY, VALUE, WANTED_GAP, SortedColumns
from gpuboost.data.transfer import working_bytes
from gpuboost.layout import DenseValues

MOST_EDGES = 2**21  # Over all features, unless that leaves fewer edges than bins.
MOST_FETCHED = 2**24  # Values in one pass, over all features and processes.
FETCHED_BYTES = 8  # At least, for each of those.
SAMPLES_PER_EDGE = 4
SAMPLES_PER_GAP = 32
FEW_ROWS = 1024
LEAST_KEY = -MISSING_KEY

Keys = NDArray[np.int64]
_Result = TypeVar("_Result")


@dataclass
class Summary:
    """One feature's values and gaps, ascending. A gap's key is the least that it could hold."""

    keys: Keys
    weights: NDArray[np.int64]
    kinds: NDArray[np.uint8]
    gap_rows: NDArray[np.int64]  # For the gaps alone.

    @classmethod
    def of(cls, edges: Keys, tally: NDArray[np.int64]) -> Summary:
        rows, weights = tally.reshape(-1, 2).T
        entries = np.flatnonzero(rows)
        is_gap = entries & 1
        kinds = np.where(is_gap, GAP, VALUE).astype(np.uint8)
        return cls(
            edges[entries >> 1] + is_gap, weights[entries], kinds, rows[entries[is_gap == 1]]
        )

    @property
    def wanted_rows(self) -> NDArray[np.int64]:
        return self.gap_rows[self.kinds[self.kinds != VALUE] == WANTED_GAP]

    def choose(self, host: Backend, n_bins: int) -> Lows | None:
        """The bins, or None after marking the gaps that stand in their way."""
        starts = np.array([0, len(self.keys)])
        columns = SortedColumns(starts, self.keys, np.cumsum(self.weights), True, self.kinds, True)
        lows = choose(host, columns, starts[1:], n_bins)
        wanted = self.wanted_rows.sum()
        if wanted and self.gap_rows.sum() <= 2 * wanted + FEW_ROWS:  # May save a pass.
            self.kinds[self.kinds == GAP] = WANTED_GAP
        return None if wanted else lows

    def net(self, thin: bool) -> tuple[Keys, NDArray[np.int64]]:
        """Edges and strides that catch all of the wanted gaps' values, or a sample of each."""
        strides = (self.kinds == WANTED_GAP).astype(np.int64)
        if thin:
            strides[strides > 0] = np.maximum(self.wanted_rows // SAMPLES_PER_GAP, 1)
        changes = np.flatnonzero(np.diff(strides, prepend=-1))
        return self.keys[changes], strides[changes]

    def fill(self, found: Found) -> Summary:
        """The summary with the wanted gaps replaced by their values."""
        found, kept = _sorted(found), self.kinds != WANTED_GAP
        keys = self.keys[kept]
        places = np.searchsorted(found.keys, keys) + np.arange(len(keys))
        is_new = np.ones(len(keys) + len(found.keys), np.bool_)
        is_new[places] = False

        def merge(old: NDArray[Any], new: Any) -> NDArray[Any]:
            merged = np.empty(len(is_new), old.dtype)
            merged[places], merged[is_new] = old, new
            return merged

        return Summary(
            merge(keys, found.keys),
            merge(self.weights[kept], found.weights if len(found.weights) else 1),
            merge(self.kinds[kept], VALUE),
            self.gap_rows[kept[self.kinds != VALUE]],
        )


def sample_step(n_rows: int, n_features: int, n_bins: int) -> int:
    """One in this many of all the rows is enough to propose edges."""
    return max(n_rows // (SAMPLES_PER_EDGE * _n_edges(n_rows, n_features, n_bins)), 1)


def refine(
    backend: Backend,
    scan: Callable[[], Iterable[Batch]],
    sample: DenseValues,
    features: NDArray[np.int64],
    n_rows: int,
    n_bins: int,
) -> Lows:
    """The bins of these features over the `n_rows` rows of all processes.

    Each call of `scan` gives this process's rows, and `sample` holds an even share of them.
    """
    if len(features) == 0:
        return Lows.join([])
    refinement = _Refinement(backend, scan, features, n_bins)
    refinement.propose(sample, _n_edges(n_rows, len(features), n_bins))
    while refinement.edges:
        refinement.settle()
    return Lows.join([refinement.lows[feature] for feature in features.tolist()])


class _Refinement:
    """Every process holds the same state. A feature has either edges or, at last, lows."""

    def __init__(
        self,
        backend: Backend,
        scan: Callable[[], Iterable[Batch]],
        features: NDArray[np.int64],
        n_bins: int,
    ) -> None:
        self.backend, self.scan, self.n_bins, self.passes = backend, scan, n_bins, 0
        self.comm: Communicator = backend.comm
        self.host = backend if isinstance(backend, CpuBackend) else CpuBackend(0, Alone())
        self.edges = {feature: np.array([LEAST_KEY]) for feature in features.tolist()}
        self.lows: dict[int, Lows] = {}
        room = min(self.comm.allgather(working_bytes(backend, FETCHED_BYTES * MOST_FETCHED)))
        self.most_fetched = room // FETCHED_BYTES

    def propose(self, sample: DenseValues, n_edges: int) -> None:
        features, n_rows = list(self.edges), sample.n_rows
        strides = np.ones(len(features), np.int64)
        net = Net(_joined(self.edges.values()), strides, 0, n_rows * strides)
        holder = self.host if isinstance(sample.data, np.ndarray) else self.backend
        found = holder.binning.collect([Batch(sample, None)], np.array(features), net)
        n_edges = min(n_edges, self.most_fetched // (2 * len(features)) + 1)
        step = -(-sum(self.comm.allgather(n_rows)) // n_edges) or 1
        proposed = self._each(lambda own: _sorted(own).keys[::step].copy(), found)
        self._add_edges(features, proposed)

    def settle(self) -> None:
        """Count, then fetch until every feature has its lows or more edges."""
        features, edges = list(self.edges), _joined(self.edges.values())
        tally = self.backend.binning.count(self.scan(), np.array(features), edges)
        self.comm.allreduce(tally)
        tally = tally if self.backend is self.host else self.backend.download(tally)
        tallies = [tally[start:stop] for start, stop in pairwise(edges.offsets)]
        summaries = self._each(self._summarise, features, tallies)
        del tally, tallies
        while unsettled := {f: s for f, s in zip(features, summaries, strict=True) if s}:
            features = list(unsettled)
            rows = np.concatenate([each.wanted_rows for each in unsettled.values()])
            thin = rows.sum() > max(self.most_fetched, 2 * SAMPLES_PER_GAP * len(rows))
            found = self._fetch(unsettled, thin)
            if thin:
                self._add_edges(features, [own.keys for own in found])
                return
            parts = zip(*self.comm.allgather(found), strict=True)
            summaries = self._each(self._fill, features, unsettled.values(), parts)

    def _summarise(self, feature: int, tally: NDArray[np.int64]) -> Summary | None:
        return self._choose(feature, Summary.of(self.edges[feature], tally))

    def _fill(self, feature: int, summary: Summary, parts: Iterable[Found]) -> Summary | None:
        return self._choose(feature, summary.fill(Found.join(parts)))

    def _choose(self, feature: int, summary: Summary) -> Summary | None:
        """The summary, if it does not settle the feature."""
        lows = summary.choose(self.host, self.n_bins)
        if lows is None:
            return summary
        self.lows[feature] = lows
        del self.edges[feature]
        return None

    def _fetch(self, summaries: dict[int, Summary], thin: bool) -> list[Found]:
        edges, strides = zip(*(each.net(thin) for each in summaries.values()), strict=True)
        most = 2 * SAMPLES_PER_GAP if thin else np.iinfo(np.int64).max
        expected = np.array([each.wanted_rows.clip(max=most).sum() for each in summaries.values()])
        self.passes += 1
        net = Net(_joined(edges), np.concatenate(strides), self.passes << 32, expected)
        return self.backend.binning.collect(self.scan(), np.array(list(summaries)), net)

    def _add_edges(self, features: list[int], keys: list[Keys]) -> None:
        def add(feature: int, parts: Iterable[Keys]) -> None:
            edges = _sorted(Found(np.concatenate([self.edges[feature], *parts]), keys[0][:0])).keys
            self.edges[feature] = edges[np.concatenate([[True], edges[1:] != edges[:-1]])]

        self._each(add, features, zip(*self.comm.allgather(keys), strict=True))

    def _each(self, work: Callable[..., _Result], *columns: Iterable[Any]) -> list[_Result]:
        """`map` on the host's threads."""
        items = list(zip(*columns, strict=True))
        results: list[Any] = [None] * len(items)
        self.host.threads.run(lambda k: results.__setitem__(k, work(*items[k])), len(items))
        return results


def _n_edges(n_rows: int, n_features: int, n_bins: int) -> int:
    """More edges make counting slower and leave less to fetch."""
    quickest = math.isqrt(n_rows * n_bins) // 5
    one_fetch = 2 * n_bins * n_rows * n_features // MOST_FETCHED
    return max(min(max(quickest, one_fetch), MOST_EDGES // max(n_features, 1)), 2 * n_bins)


def _joined(edges: Iterable[Keys]) -> Edges:
    edges = list(edges)
    return Edges(offsets_of(np.array([len(own) for own in edges])), np.concatenate(edges))


def _sorted(found: Found) -> Found:
    """Sorts in place."""
    length, weighted = len(found.keys), len(found.weights) > 0
    sort_entries(Entries(*found, weighted), new_spare(length, weighted), 0, length)
    return found
