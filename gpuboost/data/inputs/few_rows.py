"""Takes the cells out of a few rows of a table, as Python objects for `encoder.py`.

A column's type can change what its cells mean. Where it does, the cell is a `Level` or a `Time`,
or else the whole table is `NotPlain`.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data import times
from gpuboost.data.inputs.records import are_records, column_names, rows_of
from gpuboost.data.schema import Schema

MOST_PANDAS_ROWS = 8  # pandas takes as long to give this many rows as to give all its columns.
# To give a whole row, pandas hashes each categorical type. That takes as long as this many cells.
CELLS_PER_HASH = 16
MOST_EXTRA_CELLS = 1000  # A Series that is longer than a row by more than this is likely a column.

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NAT = -(2**63)

Cells = tuple[Sequence[Any] | None, Sequence[Sequence[Any]]]
"""The columns' keys, or None if they go by position, and each row's cells."""


class NotPlain(Exception):
    """The input needs a DMatrix, which converts it, warns of it or refuses it."""


class Level(NamedTuple):
    """The value in a categorical column: never a code, though it may be a number."""

    value: Any


class Time(NamedTuple):
    """A date or a duration that is counted in seconds already."""

    seconds: float
    kind: str  # DATE or DURATION
    has_zone: bool = False

    @classmethod
    def of_numpy(cls, array: NDArray[Any], has_zone: bool) -> list[Time | None]:
        """None for NaT. The seconds are those of `times.seconds`, which is slow for a few."""
        kind, unit = times.KINDS[array.dtype.kind], np.datetime_data(array.dtype)[0]
        if unit == "D":
            array, unit = array.astype(f"{array.dtype.kind}8[s]"), "s"
        per_second, found = _TICKS_PER_SECOND[unit], list[Time | None]()
        for ticks in array.view(np.int64).tolist():
            whole, rest = divmod(ticks, per_second)
            found.append(None if ticks == _NAT else cls(whole + rest / per_second, kind, has_zone))
        return found


def read_cells(data: Any, schema: Schema, most_rows: int, by_name: bool) -> Cells:
    """The cells of host data that has from 1 to `most_rows` rows. Otherwise raises `NotPlain`."""
    kind = type(data)
    if kind is dict:
        return tuple(data), [tuple(data.values())]
    if kind is np.ndarray:
        if data.ndim == 2 and 0 < len(data) <= most_rows and _is_plain_dtype(data.dtype, "biufOU"):
            return None, data.tolist()
    elif kind is list or kind is tuple:
        if 0 < len(data) <= most_rows:
            return _list_cells(data)
    elif (pandas := sys.modules.get("pandas")) and kind is pandas.DataFrame:
        if 0 < len(data) <= min(most_rows, MOST_PANDAS_ROWS):
            return _pandas_cells(data)
    elif pandas and kind is pandas.Series:
        # `as_row` decides what a Series is whose index does not name the features.
        if by_name and schema.feature_names and len(data) <= schema.n_columns + MOST_EXTRA_CELLS:
            return _series_cells(data, schema.feature_names[0])
    elif (polars := sys.modules.get("polars")) and kind is polars.DataFrame:
        if 0 < len(data) <= most_rows:
            return data.columns, list(zip(*map(_polars_cells, data.get_columns()), strict=True))
    elif isinstance(data, Mapping) and are_records(data):
        return rows_of([data])
    raise NotPlain


def _is_plain_dtype(dtype: np.dtype[Any], kinds: str) -> bool:
    """Half and extended floats are not, since a cell could not tell how it was rounded."""
    return dtype.kind in kinds and dtype.char not in "eg"


def _holds_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and _is_plain_dtype(dtype, "biuf")


def _list_cells(rows: Sequence[Any]) -> Cells:
    kinds = set(map(type, rows))
    if kinds == {dict}:
        return rows_of(rows)
    if kinds <= {list, tuple} and len(set(map(len, rows))) == 1:
        return None, rows
    raise NotPlain


def _series_cells(series: Any, first_name: str) -> Cells:
    names = column_names(series.index.tolist())
    if first_name not in names or _holds_levels(series.dtype):
        raise NotPlain
    return names, [series.tolist()]


def _pandas_cells(frame: Any) -> Cells:
    dtypes = frame.dtypes.tolist()
    if all(map(_holds_numbers, {id(dtype): dtype for dtype in dtypes}.values())):
        return frame.columns.tolist(), frame.to_numpy().tolist()
    categorical = [place for place, dtype in enumerate(dtypes) if _holds_levels(dtype)]
    if len(dtypes) <= CELLS_PER_HASH * len(categorical):
        cell_at, places = frame.iat, range(len(dtypes))
        rows = [[cell_at[row, place] for place in places] for row in range(len(frame))]
    else:
        try:
            rows = [frame.iloc[row].tolist() for row in range(len(frame))]
        except (TypeError, ValueError):  # Arrow found no one type for the row.
            raise NotPlain from None
    for row in rows:
        for place in categorical:
            row[place] = Level(row[place])
    return frame.columns.tolist(), rows


def _holds_levels(dtype: Any) -> bool:
    """Whether a pandas column is categorical. Raises `NotPlain` for a type that is seldom met."""
    pandas = sys.modules["pandas"]
    if isinstance(dtype, np.dtype):
        is_plain = _is_plain_dtype(dtype, "biufOMm")
    elif isinstance(dtype, pandas.CategoricalDtype):
        levels = dtype.categories
        if levels.inferred_type == "string" or _holds_numbers(levels.dtype):
            return True
        is_plain = False
    elif isinstance(dtype, pandas.StringDtype | pandas.DatetimeTZDtype):
        is_plain = True
    else:  # The nullable numbers, and Arrow's numbers, strings and times.
        is_plain = hasattr(dtype, "numpy_dtype") and _is_plain_dtype(dtype.numpy_dtype, "biufUMm")
    if not is_plain:
        raise NotPlain
    return False


def _polars_cells(series: Any) -> list[Any]:
    polars, dtype = sys.modules["polars"], series.dtype
    kind = type(dtype)
    if kind is polars.Categorical or kind is polars.Enum:
        return list(map(Level, series.to_list()))
    if kind in (polars.String, polars.Boolean, polars.Float64, polars.Float32, polars.Null):
        return series.to_list()
    if dtype.is_integer() or kind is polars.Decimal:
        return series.to_list()
    if kind in (polars.Date, polars.Datetime, polars.Duration):  # Python's have no nanoseconds.
        return Time.of_numpy(series.to_numpy(), bool(getattr(dtype, "time_zone", None)))
    raise NotPlain
