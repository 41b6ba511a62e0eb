"""A user's feature matrix in the form it came in, and how its columns meet a model's."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.schema import Category, Schema
from gpuboost.layout import Values


@dataclass(frozen=True)
class Request:
    """What a model wants from a table. Feature f is the table's column `columns[f]`."""

    schema: Schema
    columns: Sequence[int]  # A range if the table is already in the model's order.
    missing: float
    refuse_unseen: bool

    @property
    def in_order(self) -> bool:
        return isinstance(self.columns, range)

    @property
    def recoded(self) -> dict[int, Sequence[Category]]:
        """The features for which plain numbers must be turned into codes."""
        return self.schema.categorical if self.schema.coding == "values" else {}

    def part(self, features: range) -> Request:
        """The request for a run of the features, from a table of their columns alone."""
        schema, categories = self.schema, self.schema.categorical
        names = [schema.name(f) for f in features]
        kept = {f - features.start: categories[f] for f in features if f in categories}
        narrow = Schema.of(len(features), names, None, kept, schema.coding)
        return Request(narrow, range(len(features)), self.missing, self.refuse_unseen)

    def numeric_categories(self, feature: int) -> NDArray[np.float64]:
        """A feature's categories, for matching a column of numbers against them."""
        categories = self.schema.categorical[feature]
        if categories and isinstance(categories[0], str):
            self.wrong_kind(feature, "numbers")
        return np.array(categories, np.float64)

    def wrong_kind(self, feature: int, given: str) -> NoReturn:
        categories = self.schema.categories[feature]
        trained = f"categories such as {categories[0]!r}" if categories else "numbers"
        raise ValueError(
            f"feature {self.schema.name(feature)!r} held {trained} in training, but here it holds "
            f"{given}; pass a data frame whose column has the same kind of values"
            + (", not their codes" if categories else "")
        )

    def unseen(self, feature: int, row: int, value: object) -> NoReturn:
        raise ValueError(
            f"feature {self.schema.name(feature)!r} has the category {value!r} in row {row}, which "
            'training never saw; pass unseen_categories="missing" to treat it as missing'
        )


class Table(ABC):
    """Rows by columns. Reading one converts as little as it can."""

    n_rows: int
    n_columns: int
    names: Sequence[str] | None = None
    types: Sequence[str] | None = None
    is_sparse = False
    device: str | None = None  # "cuda:N" for a table in GPU memory

    @abstractmethod
    def levels(self, column: int, weights: Any) -> Sequence[Category]:
        """A column's distinct present values, in any order, among the rows of positive weight."""

    @abstractmethod
    def values(self, backend: Backend, request: Request) -> Values:
        """The features in the model's order and coding. Host input stays on the host."""

    @abstractmethod
    def take(self, rows: NDArray[np.int64]) -> Table:
        """A table of these rows."""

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


def match_columns(names: Sequence[str] | None, n_columns: int, schema: Schema) -> Sequence[int]:
    """The column for each of the model's features: by name if both sides have names."""
    wanted = schema.feature_names
    if names is None or wanted is None or names == wanted:
        if n_columns != schema.n_features:
            raise ValueError(
                f"data has {n_columns} columns, but the model was trained on {schema.n_features}"
                + ("" if wanted is None else f": {_listed(wanted)}")
            )
        return range(n_columns)
    position = {name: column for column, name in enumerate(names)}
    absent = [name for name in wanted if name not in position]
    if absent:
        raise ValueError(
            f"data lacks columns that the model was trained on: {_listed(absent)}. "
            f"Its columns are {_listed(names)}"
        )
    return [position[name] for name in wanted]


def stored_missing(missing: float, dtype: np.dtype[Any]) -> float:
    """`missing` as an array of this type holds it: -999.9 is another number in float32."""
    if dtype.kind != "f" or dtype.itemsize >= 8 or not math.isfinite(missing):
        return missing
    if abs(missing) > float(np.finfo(dtype).max):
        return math.nan
    return float(dtype.type(missing))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
