"""Finds where each feature's bins start, and turns values into bin numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.quantiles import MISSING_KEY, Choice, SortedColumns, choose_bins
from gpuboost.layout import Array, Cuts, DenseValues, Page

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


class Lows(NamedTuple):
    """The least value in each bin of some numeric features, one feature after another."""

    counts: NDArray[np.int64]
    values: NDArray[np.float64]

    @classmethod
    def join(cls, parts: Sequence[Lows]) -> Lows:
        empty = cls(np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Edges(NamedTuple):
    """Ascending int64 keys for each feature: `keys[offsets[f]:offsets[f + 1]]`.

    A value belongs to the last key at or below it, or else to the first.
    """

    offsets: Array
    keys: Array


def offsets_of(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def places_in(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The ranges of these starts and lengths, joined."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def keys_of(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """`ordered_key` of each value."""
    bits = values.view(np.int64)
    keys = np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)
    return np.where(np.isnan(values), MISSING_KEY, keys)


def page_places(cuts: Cuts) -> NDArray[np.int64]:
    """Each feature's row in a page: its place in `narrow`, or the complement of that in `wide`."""
    places = np.empty(cuts.n_features, np.int64)
    places[cuts.narrow] = np.arange(len(cuts.narrow))
    places[cuts.wide] = ~np.arange(len(cuts.wide))
    return places


def choose(
    backend: Backend, columns: SortedColumns, lengths: NDArray[np.int64], n_bins: int
) -> Lows:
    """The bins of sorted columns of at most these lengths."""
    slots = offsets_of(np.minimum(lengths, n_bins))
    choice = Choice(
        backend.upload(slots),
        backend.empty(len(lengths), np.int64),
        backend.zeros(slots[-1], np.float64),
        backend.empty(2 * slots[-1], np.int64),
    )
    backend.for_each(choose_bins, len(lengths), columns, n_bins, choice, cost=20_000)
    counts = backend.download(choice.counts)
    return Lows(counts, backend.download(choice.lows)[places_in(slots[:-1], counts)])


class Binning(ABC):
    """Values and weights are on the back end. Weights are int64, or None if every row weighs 1."""

    @abstractmethod
    def cut(
        self, values: DenseValues, features: NDArray[np.int64], weights: Array | None, n_bins: int
    ) -> Lows:
        """At most `n_bins` bins for the present values of each of these features."""

    @abstractmethod
    def assign(self, values: DenseValues, cuts: Cuts, page: Page) -> None:
        """Write the bin of every value to the page."""
