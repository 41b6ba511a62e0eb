"""Turns a column of strings, times or Python objects into numbers, or into codes and levels."""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.columns import Coded, Column, ColumnTable
from gpuboost.data.schema import CATEGORICAL, Category, check_names

TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def table_of(columns: Sequence[Column], n_rows: int, names: Sequence[str] | None) -> ColumnTable:
    """A table whose feature types follow from its columns."""
    types = tuple(CATEGORICAL if isinstance(c, Coded) else type_of(c.dtype) for c in columns)
    return ColumnTable(columns, n_rows, check_names(names, len(columns)), types)


def type_of(dtype: np.dtype[Any]) -> str:
    """XGBoost's name for a numeric feature of this dtype."""
    return {"b": "i", "i": "int", "u": "int"}.get(dtype.kind, "float")


def read_array_column(array: NDArray[Any], name: str) -> Column:
    """A NumPy vector of any dtype as a column."""
    if array.ndim == 1:
        if array.dtype.kind in "biuf":
            return array
        if array.dtype.kind in "mM":
            return seconds(array)
        if array.dtype.kind in "OSTU":
            return _read_objects(array.tolist(), name)
    raise unsupported(name, array.dtype)


def unsupported(name: str, dtype: object) -> TypeError:
    return TypeError(
        f"feature {name!r} has the type {dtype}, but a feature must hold real numbers, booleans, "
        "strings, categories or times; convert or drop that column"
    )


def seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    """Seconds since 1970, or the seconds that durations last. The unit changes no result."""
    per_second = TICKS_PER_SECOND.get(np.datetime_data(times.dtype)[0], 1)
    if per_second == 1:
        times = times.astype(f"{times.dtype.kind}8[s]")
    whole, ticks = np.divmod(times.astype(np.int64), per_second)
    return np.where(np.isnat(times), np.nan, whole + ticks / per_second)


def as_categories(values: Iterable[Any]) -> list[Category]:
    """Levels as plain strings and numbers. Anything else, such as an interval, is its text."""
    return [value if type(value) is str else _category(value) for value in values]


def _category(value: Any) -> Category:
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _read_objects(items: list[Any], name: str) -> Column:
    kinds = set(map(type, items))
    if kinds <= {bool, int, float, type(None)}:
        return np.array(items, np.float64)
    if not any(issubclass(kind, str | bytes) for kind in kinds):
        try:
            return np.array([_number(item) for item in items], np.float64)
        except TypeError as error:
            raise TypeError(f"feature {name!r} cannot be read: {error}") from None
    if not all(issubclass(kind, Hashable) for kind in kinds):
        raise unsupported(name, object)
    code_of: dict[Any, int] = dict.fromkeys(items, -1)
    levels = [item for item in code_of if isinstance(item, str | bytes)]
    code_of.update(zip(levels, range(len(levels)), strict=True))
    for item, code in code_of.items():
        if code < 0 and not is_null(item):
            row = next(row for row, other in enumerate(items) if other is item)
            raise ValueError(
                f"feature {name!r} mixes text, such as {levels[0]!r}, with {item!r} in row {row}; "
                "convert the column to numbers or to strings"
            )
    codes = np.fromiter(map(code_of.__getitem__, items), np.int32, len(items))
    return Coded(codes, as_categories(levels))


def is_null(item: Any) -> bool:
    """Whether a Python object is one of the many spellings of a missing value."""
    if isinstance(item, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(item != item)
    pandas = sys.modules.get("pandas")
    return item is None or (pandas is not None and (item is pandas.NA or item is pandas.NaT))


def _number(item: Any) -> float:
    if is_null(item):
        return math.nan
    if isinstance(item, datetime.datetime):
        item = (item if item.tzinfo else item.replace(tzinfo=datetime.UTC)) - EPOCH
    elif isinstance(item, datetime.date):
        item = item - EPOCH.date()
    elif isinstance(item, datetime.time):
        item = datetime.datetime.combine(EPOCH, item, datetime.UTC) - EPOCH
    if isinstance(item, datetime.timedelta):
        return item.days * 86400 + item.seconds + item.microseconds / 10**6
    if isinstance(item, np.datetime64 | np.timedelta64):
        return float(seconds(np.array([item]))[0])
    return float(item)
