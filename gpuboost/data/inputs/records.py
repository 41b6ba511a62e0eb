"""Records: a dict from column names to values for each row.

They are read as the frame `pandas.DataFrame(records)` would be, with no need for pandas.
"""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.calendar import in_zone, zone_name
from gpuboost.data.inputs.cells import is_null, read_array_column, table_of
from gpuboost.data.inputs.columns import Column
from gpuboost.data.inputs.table import Table

_NUMBERS = (int, float, np.integer, np.floating)
_MOMENTS = (datetime.datetime, np.datetime64)


def are_records(data: Any) -> bool:
    """Whether `data` is one record, or a list or a tuple that starts with one."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, Mapping) and not hasattr(first, "nnz")  # SciPy's DOK is a dict.


def column_names(keys: Iterable[Any]) -> tuple[str, ...]:
    """The names by which keys, or a pandas frame's labels, are matched to a model's features."""
    return tuple(" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys)


def rows_of(records: Sequence[Mapping[Any, Any]]) -> tuple[tuple[Any, ...], list[list[Any]]]:
    """Every key that some record has, and each record's values. One that it lacks is missing."""
    keys = tuple(dict.fromkeys(itertools.chain.from_iterable(records)))
    return keys, [list(map(record.get, keys)) for record in records]


def read_records(data: Any) -> Table:
    """The table of one record or of several."""
    if isinstance(data, Mapping):
        if data and all(map(_is_column, data.values())):
            raise TypeError(
                "data must be one record, with a single value for each key, or a list of records, "
                "not dict of columns; make a pandas or polars frame of those"
            )
        data = [data]
    for row, record in enumerate(data):
        if not isinstance(record, Mapping):
            raise TypeError(
                f"data starts with a record, but its row {row} is a {type(record).__name__}; "
                "make every row a dict"
            )
    keys, rows = rows_of(data)
    return table_of(_read_cells, zip(*rows, strict=True), len(rows), column_names(keys))


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | range | Mapping) or bool(getattr(value, "shape", ()))


def _read_cells(cells: Sequence[Any], name: str) -> Column:
    """A column gets the type that its cells share, which decides its zone and its precision."""
    kinds = set(map(type, cells))
    if kinds <= {bool, np.bool_} or kinds <= {complex, np.complex128}:
        return read_array_column(np.array(cells), name)
    if all(issubclass(kind, _NUMBERS) and kind not in (bool, np.timedelta64) for kind in kinds):
        numbers = np.array(cells)
        # Beside a float, NumPy would round ids.
        if numbers.dtype != np.float64 or all(issubclass(k, float | np.floating) for k in kinds):
            return read_array_column(numbers, name)
    if str in kinds or kinds <= {bool, int, float, type(None)}:
        return _read_objects(cells, name)
    present = [cell for cell in cells if not is_null(cell)]
    if any(type(cell).__module__.startswith("pandas") for cell in present):
        return _read_with_pandas(cells, name)
    has_moments = any(issubclass(kind, _MOMENTS) for kind in kinds)  # NaT counts as one.
    if has_moments and all(isinstance(cell, _MOMENTS) for cell in present):
        rules = (getattr(cell, "tzinfo", None) for cell in present)
        zones = {None if own is None else zone_name(own) for own in rules}
        if len(zones) <= 1:
            return _timestamps(cells, next(iter(zones), None))
    if present and all(map(_fits_timedelta64, present)):
        lengths = np.array(list(map(np.timedelta64, present)))
        absent = np.array("NaT", lengths.dtype)  # NumPy 2.0 makes 0 of a NaT in another unit.
        durations = np.full(len(cells), absent)
        durations[[not is_null(cell) for cell in cells]] = lengths
        return durations
    return _read_objects(cells, name)


def _read_objects(cells: Sequence[Any], name: str) -> Column:
    return read_array_column(np.fromiter(cells, object, len(cells)), name)


def _read_with_pandas(cells: Sequence[Any], name: str) -> Column:
    """For pandas' own timestamps, periods and so on. Whoever has those has loaded it."""
    import pandas

    from gpuboost.data.inputs.frames import read_pandas

    column = read_pandas(pandas.Series(cells).to_frame(name)).column(0)
    if isinstance(column, Exception):
        raise column
    return column


def _fits_timedelta64(cell: Any) -> bool:
    if isinstance(cell, datetime.timedelta):
        return abs(cell.days) < 10**8
    return isinstance(cell, np.timedelta64)


def _timestamps(cells: Sequence[Any], zone: str | None) -> NDArray[Any]:
    def in_utc(cell: Any) -> np.datetime64:
        if is_null(cell):
            return np.datetime64("NaT", "s")
        if zone is None:
            return np.datetime64(cell)
        return np.datetime64(cell.replace(tzinfo=None)) - np.timedelta64(cell.utcoffset())

    moments = np.array(list(map(in_utc, cells)))
    return moments if zone is None else in_zone(moments, zone)
