"""Columns of a DMatrix that have another role than that of a feature, such as an offset."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.feature_types import find_columns
from gpuboost.data.inputs.adapters import read_table
from gpuboost.data.inputs.cells import read_array_column
from gpuboost.data.inputs.columns import Column, ColumnTable, LazyColumns
from gpuboost.data.inputs.table import Table


def find(argument: str, name: Any, data: DMatrix) -> int:
    """The position of the column that an argument gives by name or position."""
    if not isinstance(name, str | int | np.integer):
        raise TypeError(
            f"{argument} must be the name or the position of a column of the data, not "
            f"{type(name).__name__}."
        )
    return find_columns(argument, [name], data.feature_names, data.num_col())[0]


def read(argument: str, place: int, table: Table) -> Column:
    column = table.column(place)
    if column is None:
        raise ValueError(
            f"{argument} can be a column only of a dense table in host memory, and not of sparse "
            "or device data."
        )
    if isinstance(column, Exception):
        raise column
    return column


def named_or_given(argument: str, given: Any, data: DMatrix) -> Column:
    """The column of that name, or else the values that are given, one for each row."""
    if isinstance(given, str):
        return read(argument, find(argument, given, data), data._table)
    if is_device_array(given):
        raise TypeError(f"{argument} must be in host memory, where the folds are dealt.")
    if np.shape(given) != (data.num_row(),):
        raise ValueError(
            f"{argument} must name a column or have a value for each of {data.num_row():,} rows, "
            f"but its shape is {np.shape(given)}."
        )
    given = given.to_series() if hasattr(given, "to_series") else given  # An Index
    try:
        if hasattr(given, "to_frame"):  # A Series, whose categories may have an order.
            return read(argument, 0, read_table(given))
        cells = np.asarray(given, object if isinstance(given, list | tuple) else None)
        return read_array_column(cells, argument)
    except TypeError:
        raise TypeError(
            f"{argument} must hold numbers, text or dates, but its first value is "
            f"{next(iter(given))!r}. Convert the values, with str for instance."
        ) from None


def emptied(data: DMatrix, places: Collection[int]) -> DMatrix:
    """The rows with no values in those columns, so that a model keeps their places but no more."""
    if not places:
        return data
    table, result = data._table, copy.copy(data)
    readers = [
        functools.partial(np.full, table.n_rows, np.nan, np.float32)
        if place in places
        else functools.partial(table.column, place)
        for place in range(table.n_columns)
    ]
    result._table = ColumnTable(LazyColumns(readers), table.n_rows, table.names)
    result._replace(data._rows, data._names, data._types)
    return result
