"""Turns a column of strings, times or Python objects into numbers, or into codes and levels."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Number, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data import times
from gpuboost.data.inputs.columns import (
    Coded,
    Column,
    ColumnTable,
    LazyColumns,
    largest_size,
    of_type,
    type_of,
)
from gpuboost.data.schema import CATEGORICAL, DATE, DURATION, Category, as_text

FLOAT64_INTEGERS = 2**53


def table_of(
    read: Callable[[Any, str], Column],
    sources: Iterable[Any],
    n_rows: int,
    names: Sequence[str] | None,
) -> ColumnTable:
    """A table that calls `read(source, name)` for a column when it is first needed."""
    readers = [
        functools.partial(read, source, f"f{column}" if names is None else names[column])
        for column, source in enumerate(sources)
    ]
    return ColumnTable(LazyColumns(readers), n_rows, None if names is None else tuple(names))


def read_array_column(array: NDArray[Any], name: str) -> Column:
    """A NumPy vector of any dtype as a column."""
    if array.ndim == 1:
        if array.dtype.kind in "biufmM":
            return array
        if array.dtype.kind in "OSTU":
            return _read_objects(array.tolist(), name)
    raise unsupported(name, array.dtype)


def unsupported(name: str, dtype: object) -> TypeError:
    return TypeError(
        f"feature {name!r} has the type {dtype}, but a feature must hold real numbers, booleans, "
        "strings, categories or times; convert or drop that column"
    )


def with_gaps(numbers: NDArray[Any], absent: NDArray[np.bool_]) -> Column:
    """Numbers of which some are missing. Integers that floats would merge stay exact."""
    if numbers.dtype.kind in "iu" and not fit_float64(numbers):
        levels, codes = np.unique(numbers, return_inverse=True)
        return Coded(np.where(absent, -1, codes), levels.tolist(), feature_type="int")
    floats = np.where(absent, np.nan, numbers.astype(np.result_type(numbers.dtype, np.float32)))
    return of_type(floats, type_of(numbers))


def fit_float64(integers: NDArray[Any]) -> bool:
    return largest_size(integers) <= FLOAT64_INTEGERS


def coded(codes: NDArray[Any], values: Sequence[Any], **details: Any) -> Coded:
    """A column whose levels become plain strings or numbers, and all strings if there is one.

    Anything else, such as a date or an interval, is its text.
    """
    kinds = set(map(type, values))
    if kinds <= {str}:
        return Coded(codes, values, **details)
    levels = [_category(value) for value in values]
    if len({isinstance(level, str) for level in levels}) > 1:
        levels = [as_text(level) for level in levels]
    code_of = {level: code for code, level in enumerate(dict.fromkeys(levels))}
    if len(code_of) < len(levels):  # As 7 and "7" are.
        codes = np.array([*map(code_of.__getitem__, levels), -1])[codes]
    return Coded(codes, list(code_of), time=_time_of(kinds), **details)


def _category(value: Any) -> Category:
    if isinstance(value, Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, Real) and not isinstance(value, np.timedelta64):
        return float(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _time_of(kinds: set[type]) -> str | None:
    for time, classes in ((DATE, times.DATES), (DURATION, times.DURATIONS)):
        if kinds and all(issubclass(kind, classes) for kind in kinds):
            return time
    return None


def _read_objects(items: list[Any], name: str) -> Column:
    kinds = set(map(type, items))
    if kinds == {str} and len(set(items)) == len(items):  # Ids need no codes looked up.
        return Coded(np.arange(len(items), dtype=np.int32), items)
    if any(issubclass(kind, str | bytes) for kind in kinds):
        if not all(issubclass(kind, Hashable) for kind in kinds):
            raise unsupported(name, object)
        return _read_text(items, name)
    try:
        is_plain = kinds <= {bool, int, float, type(None)}
        numbers = np.array(items if is_plain else list(map(_number, items)), np.float64)
    except (TypeError, OverflowError) as error:
        raise TypeError(f"feature {name!r} cannot be read: {error}") from None
    if time := None if is_plain else _time_of({type(x) for x in items if not is_null(x)}):
        levels, codes = np.unique(numbers, return_inverse=True)  # NaN comes last.
        codes, levels = np.where(np.isnan(numbers), -1, codes), levels[~np.isnan(levels)]
        return Coded(codes, levels.tolist(), feature_type="float", time=time)
    has_integers = any(issubclass(kind, Integral | Decimal) for kind in kinds)
    if has_integers and (np.abs(numbers) >= FLOAT64_INTEGERS).any():
        pairs = zip(items, numbers.tolist(), strict=True)
        exact = [int(item) if _is_whole(item) else number for item, number in pairs]
        return coded(*_factorize(exact), feature_type="float")
    return numbers


def _is_whole(item: Any) -> bool:
    is_whole_decimal = isinstance(item, Decimal) and item.is_finite() and item == int(item)
    return is_whole_decimal or isinstance(item, Integral)


def _factorize(items: list[Any]) -> tuple[NDArray[np.int32], list[Any]]:
    code_of = dict.fromkeys(items, -1)
    values = [item for item in code_of if type(item) is str or not is_null(item)]
    code_of.update(zip(values, range(len(values)), strict=True))
    return np.fromiter(map(code_of.__getitem__, items), np.int32, len(items)), values


def _read_text(items: list[Any], name: str) -> Coded:
    """Among numbers, text with digits in it ("PC 17599") is a code, and a word ("n/a") a stray."""
    codes, values = _factorize(items)
    texts = [value for value in values if isinstance(value, str | bytes)]
    if len(texts) == len(values):
        return coded(codes, values)
    code = next(code for code, value in enumerate(values) if not isinstance(value, str | bytes))
    with_digits = [text for text in texts if any(map(str.isdecimal, str(_category(text))))]
    are_codes = with_digits and isinstance(values[code], Number)
    mixture = (
        f"{name!r} mixes text, such as {(with_digits or texts)[0]!r}, with {values[code]!r} in row "
        f"{int((codes == code).argmax())}"
    )
    return coded(codes, values, feature_type=CATEGORICAL if are_codes else "float", mixture=mixture)


def is_null(item: Any) -> bool:
    """Whether a Python object is one of the many spellings of a missing value."""
    if isinstance(item, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(item != item)
    pandas = sys.modules.get("pandas")
    return item is None or (pandas is not None and (item is pandas.NA or item is pandas.NaT))


def _number(item: Any) -> float:
    if is_null(item):
        return math.nan
    is_time = isinstance(item, times.DATES + times.DURATIONS)
    return times.seconds_of(item) if is_time else float(item)
