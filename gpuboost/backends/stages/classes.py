"""Histograms with a channel for each class, for classification trees."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gpuboost.layout import Array


class BinColumns(NamedTuple):
    """Some features' bins. Column c owns `sizes[c]` bins of a histogram, from `starts[c]`."""

    bins: Array  # uint8 or int32 (n_columns, n_rows)
    starts: Array  # int64 (n_columns,)
    sizes: Array  # int64 (n_columns,)


class Classes(Protocol):
    def add(self, columns: BinColumns, channels: Array, amounts: Array, histograms: Array) -> None:
        """Add each row's int64 amount, in each column, to its bin of `histograms[channel]`.

        `channels` is int32 (n_rows,), and negative for a row to skip. Amounts are not negative.
        `histograms` is int64 (n_channels, n_bins).
        """
