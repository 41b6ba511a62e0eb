"""Finds where each feature's bins start, and turns values into bin numbers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.quantiles import (
    MISSING_KEY,
    Choice,
    SortedColumns,
    choose_bins,
    is_counted,
)
from gpuboost.layout import Array, Cuts, DenseValues, Page
from gpuboost.portable import portable
from gpuboost.portable.keys import ordered_key
from gpuboost.portable.random import mix

if TYPE_CHECKING:
    from gpuboost.backends.device import Device


class Lows(NamedTuple):
    """The key of the cut before each bin of some numeric features, one feature after another."""

    counts: NDArray[np.int64]
    keys: NDArray[np.int64]

    @classmethod
    def join(cls, parts: Sequence[Lows]) -> Lows:
        empty = cls(np.empty(0, np.int64), np.empty(0, np.int64))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Edges(NamedTuple):
    """Ascending int64 keys for each of some features: `keys[offsets[k]:offsets[k + 1]]`.

    A value belongs to the last key at or below it, or else to the first.
    """

    offsets: Array
    keys: Array


class Batch(NamedTuple):
    """Some rows on the back end."""

    values: DenseValues
    weights: Array | None


class Found(NamedTuple):
    """Keys from one feature, on the host. `weights` is empty if every row weighs 1."""

    keys: NDArray[np.int64]
    weights: NDArray[np.int64]

    @classmethod
    def join(cls, parts: Iterable[Found]) -> Found:
        empty = cls(np.empty(0, np.int64), np.empty(0, np.int64))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Net(NamedTuple):
    """What to collect: one in `strides[e]` of the values that belong to edge e, or none for 0."""

    edges: Edges
    strides: Array
    seed: int
    expected: Array  # How many that makes for each feature.


@portable
def key_at(data: Array, place: int, missing: float) -> int:
    value = data[place]
    return ordered_key(value) if is_counted(value, missing) else MISSING_KEY


@portable
def is_caught(stride: int, seed: int, row: int) -> bool:
    return stride == 1 or (stride > 1 and abs(mix(seed, row) >> 1) % stride == 0)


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


def make_cuts(n_categories: NDArray[np.int64], numeric: Lows) -> Cuts:
    """The cuts of all features, from the bins of the numeric ones."""
    is_categorical = n_categories > 0
    counts = n_categories.astype(np.int64)
    counts[~is_categorical] = np.maximum(numeric.counts, 1)
    offsets = offsets_of(counts + 1)
    lows = (np.arange(offsets[-1]) - np.repeat(offsets[:-1] + 1, counts + 1)).astype(np.float64)
    firsts = offsets[:-1][~is_categorical] + 1
    lows[places_in(firsts, numeric.counts)] = np.copysign(
        abs(numeric.keys).view(np.float64), numeric.keys
    )
    lows[firsts] = -math.inf
    lows[offsets[:-1]] = math.nan
    return Cuts(offsets, lows, is_categorical)


def empty_page(backend: Device, cuts: Cuts, n_rows: int) -> Page:
    narrow = backend.empty((len(cuts.narrow), n_rows), np.uint8)
    return Page(0, n_rows, narrow, backend.empty((len(cuts.wide), n_rows), np.int32))


def page_places(cuts: Cuts) -> NDArray[np.int64]:
    """Each feature's row in a page: its place in `narrow`, or the complement of that in `wide`."""
    places = np.empty(cuts.n_features, np.int64)
    places[cuts.narrow] = np.arange(len(cuts.narrow))
    places[cuts.wide] = ~np.arange(len(cuts.wide))
    return places


class Choices:
    """Room for the bins of several groups of columns, which then take one download.

    A column takes a cell for its count and one for each slot. There are `n_cells` at a time.
    """

    def __init__(self, backend: Device, n_bins: int, n_cells: int = 0) -> None:
        self._backend, self._n_bins, self._n_cells = backend, n_bins, n_cells
        self._cells: Array = np.empty(0, np.int64)
        self._n_used = 0
        self._waiting: list[tuple[int, NDArray[np.int64]]] = []  # A group's first cell, and slots
        self._fetched: list[Lows] = []

    def add(self, lengths: NDArray[np.int64]) -> Choice:
        """A choice of zeros, for sorted columns of at most these lengths."""
        backend, slots = self._backend, offsets_of(np.minimum(lengths, self._n_bins))
        n_cells = len(lengths) + int(slots[-1])
        if not self._waiting or self._n_used + n_cells > self._cells.size:
            self.fetch()
            self._cells = backend.zeros(max(n_cells, self._n_cells), np.int64)
        own = self._cells[self._n_used :][:n_cells]
        self._waiting.append((self._n_used, slots))
        self._n_used += n_cells
        picks = backend.empty(2 * slots[-1], np.int64)
        return Choice(backend.upload(slots), own[: len(lengths)], own[len(lengths) :], picks)

    def fetch(self) -> list[Lows]:
        """Each group's bins."""
        if self._waiting:
            cells = self._backend.download(self._cells[: self._n_used])
            for first, slots in self._waiting:
                counts, lows = cells[first:][: len(slots) - 1], cells[first + len(slots) - 1 :]
                self._fetched.append(Lows(counts, lows[places_in(slots[:-1], counts)]))
            self._cells, self._n_used, self._waiting = np.empty(0, np.int64), 0, []
        return self._fetched


def choose(
    backend: Device, columns: SortedColumns, lengths: NDArray[np.int64], n_bins: int
) -> Lows:
    """The bins of sorted columns of at most these lengths."""
    choices = Choices(backend, n_bins)
    backend.for_each(choose_bins, len(lengths), columns, n_bins, choices.add(lengths), cost=20_000)
    return choices.fetch()[0]


class Binning(ABC):
    """Values and weights are on the back end. Weights are int64, or None if every row weighs 1."""

    @abstractmethod
    def bin(
        self,
        values: DenseValues,
        n_categories: NDArray[np.int64],
        weights: Array | None,
        n_bins: int,
    ) -> tuple[Cuts, Page]:
        """Cut each numeric feature's present values into at most `n_bins` bins, and assign them.

        The values may still be on the host.
        """

    @abstractmethod
    def assign(self, values: DenseValues, cuts: Cuts, page: Page) -> None:
        """Write the bin of every value to the page."""

    @abstractmethod
    def sort_columns(self, starts: Array, keys: Array, weights: Array) -> tuple[Array, Array]:
        """Keys and their weights, sorted within each `starts[c]:starts[c + 1]`, maybe in place."""

    @abstractmethod
    def count(self, batches: Iterable[Batch], features: NDArray[np.int64], edges: Edges) -> Array:
        """int64 (edges, 2, 2): [edge, whether above it] holds a number of rows and their weight.

        `edges` are on the host. Missing values and rows of weight 0 are left out.
        """

    @abstractmethod
    def collect(
        self, batches: Iterable[Batch], features: NDArray[np.int64], net: Net
    ) -> list[Found]:
        """Each feature's values that the net, which is on the host, catches."""
