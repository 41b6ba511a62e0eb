"""Tables on the host that are read a column at a time: frames, and arrays with categories."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data.rows import host_numbers
from gpuboost.data.schema import Category
from gpuboost.data.table import Request, Table, stored_missing
from gpuboost.layout import DenseValues

FLOAT32_INTEGERS = 2**24


class Coded(NamedTuple):
    """Row i holds `levels[codes[i]]`. Code -1 is missing. Some levels may be unused."""

    codes: NDArray[Any]
    levels: Sequence[Category]
    has_own_codes: bool = False  # The user's table fixed the codes, as a pandas categorical does.


Column = NDArray[Any] | Coded


class ColumnTable(Table):
    """Each column is an array of numbers, or codes with their levels."""

    def __init__(
        self,
        columns: Sequence[Column],
        n_rows: int,
        names: Sequence[str] | None = None,
        types: Sequence[str] | None = None,
    ) -> None:
        self._columns = columns
        self.n_rows, self.n_columns = n_rows, len(columns)
        self.names, self.types = names, types

    def levels(self, column: int, weights: Any) -> Sequence[Category]:
        return column_levels(self._columns[column], weights)

    def values(self, backend: Backend, request: Request) -> DenseValues:
        columns = [self._columns[column] for column in request.columns]
        return assemble(columns, self.n_rows, request)

    def take(self, rows: NDArray[np.int64]) -> Table:
        columns = [
            column._replace(codes=column.codes[rows]) if isinstance(column, Coded) else column[rows]
            for column in self._columns
        ]
        return ColumnTable(columns, len(rows), self.names, self.types)

    def is_converted_on_host(self, request: Request) -> bool:
        return True

    def select(self, columns: Sequence[int]) -> Table:
        return ColumnTable([self._columns[column] for column in columns], self.n_rows)


def column_levels(column: Column, weights: Any) -> Sequence[Category]:
    """The distinct present values among the rows of positive weight."""
    counted = slice(None) if weights is None else host_numbers(weights)[0] > 0
    if not isinstance(column, Coded):
        return [value for value in np.unique(column[counted]).tolist() if not math.isnan(value)]
    used = np.zeros(len(column.levels) + 1, np.bool_)
    used[column.codes[counted]] = True
    return [column.levels[code] for code in np.flatnonzero(used[:-1]).tolist()]


def assemble(columns: Sequence[Column], n_rows: int, request: Request) -> DenseValues:
    """One column-major matrix with NaN for missing: float32 if that changes no value."""
    categorical = request.schema.categorical
    narrow = all(f in categorical or _fits_float32(column) for f, column in enumerate(columns))
    matrix = np.empty((len(columns), n_rows), np.float32 if narrow else np.float64)
    for feature, (column, out) in enumerate(zip(columns, matrix, strict=True)):
        if feature in request.recoded and not isinstance(column, Coded):
            column = _encode(column, request.missing)
        if isinstance(column, Coded):
            _write_coded(column, feature, request, out)
            continue
        out[:] = column
        if not math.isnan(request.missing):
            out[out == np.float64(stored_missing(request.missing, column.dtype))] = np.nan
    return DenseValues(matrix.reshape(-1), n_rows, len(columns), 1, n_rows, math.nan)


def as_floats(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if it holds native floats, or else a copy in the smaller float that fits."""
    return array.astype(np.float32 if _fits_float32(array) else np.float64, copy=False)


def _fits_float32(column: Column) -> bool:
    if isinstance(column, Coded):
        return False
    if np.can_cast(column.dtype, np.float32):
        return True
    if column.dtype.kind == "f":
        return False
    return max(-int(column.min(initial=0)), int(column.max(initial=0))) <= FLOAT32_INTEGERS


def _encode(numbers: NDArray[Any], missing: float) -> Coded:
    levels, codes = np.unique(numbers, return_inverse=True)
    absent = np.isnan(levels) | (levels == np.float64(stored_missing(missing, numbers.dtype)))
    renumbered = np.where(absent, -1, np.cumsum(~absent) - 1)
    return Coded(renumbered[codes], levels[~absent].tolist())


def _write_coded(column: Coded, feature: int, request: Request, out: NDArray[Any]) -> None:
    """Write each row's number for the model: its code there, or the value itself if numeric."""
    categories = request.schema.categories[feature]
    numbers: Sequence[Any] = column.levels
    if categories is not None and request.schema.coding == "codes":
        if column.levels and not column.has_own_codes:
            raise ValueError(
                f"the model knows feature {request.schema.name(feature)!r} by its codes alone; "
                "pass those, or a categorical column with the levels of training in their order"
            )
        numbers = range(len(column.levels))
    elif categories is None or len(categories):
        wants_strings = categories is not None and isinstance(categories[0], str)
        if numbers and isinstance(numbers[0], str) != wants_strings:
            if column.codes.max(initial=-1) >= 0:
                request.wrong_kind(feature, f"values such as {numbers[0]!r}")
            out[:] = np.nan
            return
    if categories is not None and request.schema.coding != "codes":
        code_of = request.schema.codes[feature]
        numbers = [code_of.get(level, math.nan) for level in column.levels]
    lookup = np.array([*numbers, math.nan], out.dtype)
    absent = np.arange(len(lookup)) == len(column.levels)
    if not math.isnan(request.missing):
        absent[:-1] = [level == request.missing for level in column.levels]
    if request.refuse_unseen:
        unseen = (np.isnan(lookup) & ~absent)[column.codes]
        if unseen.any():
            row = int(unseen.argmax())
            request.unseen(feature, row, column.levels[column.codes[row]])
    lookup[absent] = np.nan
    np.take(lookup, column.codes, out=out, mode="wrap")
