"""A user's feature matrix in the form it came in, and how its columns meet a model's."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.census import Levels
from gpuboost.data.schema import Category, Schema
from gpuboost.layout import Values


@dataclass(frozen=True)
class Request:
    """What a model wants from a table. Its column f is the table's column `columns[f]`."""

    schema: Schema
    columns: Sequence[int]  # A range if the table is already in the model's order.
    missing: float
    unseen_categories: str
    skipped: frozenset[int] = frozenset()  # Features whose values cannot change the result.

    @property
    def in_order(self) -> bool:
        return isinstance(self.columns, range)

    @property
    def recoded(self) -> dict[int, Sequence[Category]]:
        """The features for which plain numbers must be turned into codes."""
        return self.schema.categorical if self.schema.coding == "values" else {}

    @property
    def is_computed(self) -> bool:
        """Whether some features are not a matrix's own numbers, but codes or calendar parts."""
        return bool(self.recoded or self.schema.calendar)

    def part(self, features: range) -> Request:
        """The request for a run of the model's columns, from a table of those alone."""
        skipped = frozenset(f - features.start for f in features if f in self.skipped)
        schema, columns = self.schema.part(features), range(len(features))
        return replace(self, schema=schema, columns=columns, skipped=skipped)


class Table(ABC):
    """Rows by columns. Reading one converts as little as it can."""

    n_rows: int
    n_columns: int
    names: Sequence[str] | None = None
    types: Sequence[str] | None = None
    is_sparse = False
    has_own_columns = False  # Whether each is converted by itself, and may be more than numbers.
    device: str | None = None  # "cuda:N" for a table in GPU memory

    @abstractmethod
    def levels(self, column: int, weights: Any) -> Levels:
        """A column's distinct present values among the rows of positive weight."""

    @abstractmethod
    def values(self, backend: Backend, request: Request) -> Values:
        """The features in the model's order and coding. Host input stays on the host."""

    @abstractmethod
    def take(self, rows: NDArray[np.int64]) -> Table:
        """A table of these rows."""

    def column(self, column: int) -> Any:
        """One column as a `columns.Readout`. None if the table is sparse or on a device."""
        return None

    def on_host(self) -> Table:
        """The same table in host memory."""
        return self

    def is_converted_on_host(self, request: Request) -> bool:
        """Whether `values` would make a dense host copy. Such a table has `select`."""
        return False

    def select(self, columns: Sequence[int]) -> Table:
        """A table of these columns, without their names and types."""
        raise NotImplementedError


def check_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an array that is not a matrix, or whose numbers are not real."""
    if len(shape) != 2:
        raise ValueError(
            f"data must have two dimensions, rows by features, but its shape is {shape}. Reshape "
            "your data: reshape(-1, 1) makes one feature and reshape(1, -1) one row"
        )
    if dtype.kind == "c":
        raise ValueError("Complex data not supported; pass real and imaginary parts as features")


def match_columns(
    names: Sequence[str] | None, n_columns: int, schema: Schema, optional: Collection[int] = ()
) -> Sequence[int]:
    """The column for each of the model's features: by name if both sides have names.

    An `optional` feature that the data lacks gets column 0, which the caller must not read.
    """
    wanted = schema.feature_names
    if names is None or wanted is None or names == wanted:
        if n_columns != schema.n_columns:
            raise ValueError(
                f"data has {n_columns} columns, but the model was trained on {schema.n_columns}"
                + ("" if wanted is None else f": {listed(wanted)}")
            )
        return range(n_columns)
    position = {name: column for column, name in enumerate(names)}
    if len(position) < len(names):
        counts = Counter(names)
        for name in (name for name in wanted if counts[name] > 1):
            raise ValueError(f"data has {counts[name]} columns named {name!r}; keep one")
    absent = [name for f, name in enumerate(wanted) if name not in position and f not in optional]
    if absent:
        raise ValueError(
            f"data lacks columns that the model was trained on: {listed(absent)}. "
            f"Its columns are {listed(names)}"
        )
    return [position.get(name, 0) for name in wanted]


def stored_missing(missing: float, dtype: np.dtype[Any]) -> float:
    """`missing` as an array of this type holds it: -999.9 is another number in float32."""
    if dtype.kind != "f" or dtype.itemsize >= 8 or not math.isfinite(missing):
        return missing
    if abs(missing) > float(np.finfo(dtype).max):
        return math.nan
    return float(dtype.type(missing))


def listed(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
