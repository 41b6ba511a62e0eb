"""The records and array bundles that Python, the CPU loops and the kernels all read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.lazy import cached_property

Array: TypeAlias = Any
"""A C-contiguous array on a back end: a NumPy array or a `DeviceArray`."""

LEAF = -1

NODE = np.dtype(
    [
        ("threshold", np.float64),  # A value below it goes left. 0 for leaves and categories.
        ("value", np.float64),  # What the node adds to the margin if it is a leaf, eta included.
        ("gain", np.float64),
        ("cover", np.float64),  # The sum of the hessians.
        ("feature", np.int32),  # LEAF for a leaf.
        ("left", np.int32),  # The right child is left + 1. 0 for a leaf.
        ("default_left", np.int32),  # Whether a missing value goes left.
        ("category_start", np.int32),
        ("category_count", np.int32),  # 0 for a numeric split.
        ("parent", np.int32),  # -1 for the root.
    ],
    align=True,
)


class Tree(NamedTuple):
    """One tree. The root is node 0 and children come after their parent.

    A categorical split sends `categories[category_start:][:category_count]` (ascending int32
    codes) right and every other code left.
    """

    nodes: Array
    categories: Array


class VectorTree(NamedTuple):
    """A tree with a vector in each node: one step for every output. `nodes["value"]` is 0.

    A node's cover and gain are summed over the outputs.
    """

    nodes: Array
    categories: Array
    values: Array  # float64 (n_nodes, n_outputs): what a node adds if it is a leaf, eta included


EVERY_OUTPUT = -1  # What a forest lists as the output of a VectorTree.


class DenseValues(NamedTuple):
    """Raw features: `data[row * row_stride + feature * column_stride]`, float32 or float64.

    NaN is missing, and so is `missing`. A categorical feature holds its codes.
    """

    data: Array
    n_rows: int
    n_features: int
    row_stride: int
    column_stride: int
    missing: float


class SparseValues(NamedTuple):
    """Raw features by row: int64 `indptr`, int32 `indices` ascending within a row.

    An absent entry is 0. NaN is missing, and so is `missing`.
    """

    data: Array
    indices: Array
    indptr: Array
    n_rows: int
    n_features: int
    missing: float


Values: TypeAlias = DenseValues | SparseValues


@dataclass(frozen=True)
class Targets:
    """What a data set says about this process's rows, on a back end. Floats are float64."""

    n_rows: int
    labels: Array | None = None  # (n_targets, n_rows)
    weights: Array | None = None  # (n_rows,). A query's weight is repeated for its rows.
    base_margin: Array | None = None  # (n_outputs, n_rows)
    query_starts: Array | None = None  # int64 (n_queries + 1,)
    lower_bounds: Array | None = None  # (n_rows,), for survival:aft
    upper_bounds: Array | None = None
    # int64 (n_rows,), given on a worker: how many rows of positive weight precede each row in the
    # whole data set. A worker's rows need not be one run of it.
    row_numbers: Array | None = None
    label_range: tuple[float, float] | None = None  # No label lies outside it, if it is known.


MISSING_BIN = 0
NARROW_BINS = 256


@dataclass(frozen=True)
class Cuts:
    """Each feature's bins, on the host. Feature f owns `lows[offsets[f]:offsets[f + 1]]`.

    Bin 0 holds missing values, and its low is NaN. Bin b of a numeric feature holds the values from
    its low up to the next bin's; the low of bin 1 is -inf, and the others lie between training
    values. A categorical bin b holds code b - 1.
    """

    offsets: NDArray[np.int64]
    lows: NDArray[np.float64]
    is_categorical: NDArray[np.bool_]

    @property
    def n_features(self) -> int:
        return len(self.is_categorical)

    @cached_property
    def narrow(self) -> NDArray[np.intp]:
        """The features whose bins fit a byte, ascending."""
        return np.flatnonzero(np.diff(self.offsets) <= NARROW_BINS)

    @cached_property
    def wide(self) -> NDArray[np.intp]:
        """The other features, ascending."""
        return np.flatnonzero(np.diff(self.offsets) > NARROW_BINS)


class Page(NamedTuple):
    """The bins of a run of this process's rows, by column, on a back end."""

    first_row: int
    n_rows: int
    narrow: Array  # uint8 (len(cuts.narrow), n_rows)
    wide: Array  # int32 (len(cuts.wide), n_rows)
