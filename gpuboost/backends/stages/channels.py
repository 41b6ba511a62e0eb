"""Histograms with many channels: one for each class, or for each output's g and h."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gpuboost.layout import Array, Cuts, Page
from gpuboost.portable import portable


class RowSums(NamedTuple):
    """What the rows add. One of class k adds its amount w to channel `k * width + w`."""

    n_rows: int
    n_classes: int  # 1 for the vector criterion
    classes: Array  # int32 (n_rows,): -1 for a row that is left out
    width: int  # 1 for the Gini criterion
    tile: int  # So many of a row's amounts are adjacent in memory. The last tile ends in zeros.
    amounts: Array  # int64 (tiles, n_rows, tile)


@portable
def amount_at(rows: RowSums, row: int, number: int) -> int:
    """The index of one of a row's amounts."""
    return (number // rows.tile * rows.n_rows + row) * rows.tile + number % rows.tile


class Adder(Protocol):
    def load(self, page: Page) -> None:
        """Needed before a page is added, unless it was the last to be loaded."""

    def add(self, page: Page, targets: Array, histograms: Array) -> None:
        """Add each row's amount w, for each feature, to its bin of its target's histogram.

        `targets` is int32 (n_rows,), and -1 for a row to skip. `histograms` is int64
        (n_targets, tiles, bins, tile), with the bins as in the cuts and then any number to spare.
        """


class Channels(Protocol):
    tile: int
    """For rows of more than one amount."""

    def zeros(self, size: int) -> Array:
        """int64, for tiles: each then lies in one cache line."""

    def adder(self, cuts: Cuts, page_rows: int, rows: RowSums) -> Adder: ...
