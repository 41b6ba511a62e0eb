"""Converts a few rows to a model's features, a cell at a time and with no DMatrix.

A DMatrix converts whole columns, which costs about a millisecond however few the rows are. An
`Encoder` has a small function for each column, its reader, which takes the cells that a DMatrix
would convert without a word, and gives the same number. For any other cell it raises `NotPlain`,
and the rows go to a DMatrix after all. So no error or warning about the data starts here.
"""

from __future__ import annotations

import bisect
import datetime
import math
import operator
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from gpuboost.data import calendar, times
from gpuboost.data.inputs import recoding
from gpuboost.data.inputs.cells import FLOAT64_INTEGERS, is_null
from gpuboost.data.inputs.columns import FLOAT32_INTEGERS
from gpuboost.data.inputs.few_rows import Cells, Level, NotPlain, Time
from gpuboost.data.inputs.records import column_names
from gpuboost.data.inputs.table import Request, match_columns, stored_missing
from gpuboost.data.schema import DATE, DURATION, HOUR, DateParts, Schema

Reader = Callable[[Any], float]

_INTEGERS = frozenset({int, bool, np.bool_, *(np.dtype(code).type for code in "bBhHiIlLqQ")})
_FLOATS = frozenset({float, np.float64, np.float32})
_TEXTS = frozenset({str, np.str_})


class Encoder:
    """Reads rows for one schema. It never changes, so threads may share it."""

    def __init__(self, schema: Schema, missing: float, unseen_categories: str) -> None:
        self._schema, self.missing = schema, missing
        request = Request(schema, range(schema.n_columns), missing, unseen_categories)
        self.read_number = _number_reader(missing)
        self._readers = [_reader(request, f, self.read_number) for f in request.columns]
        self._calendar = [(date.column, _parts_reader(date)) for date in schema.calendar]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy of the schema gets None in its place."""
        return type(None), ()

    def in_order(self, cells: Cells, by_name: bool) -> Sequence[Sequence[Any]]:
        """The rows with a cell for each of the model's columns. One that may be absent is None."""
        (keys, rows), schema = cells, self._schema
        if keys is None or not by_name or schema.feature_names in (None, keys):
            if len(rows[0]) != schema.n_columns:
                raise NotPlain
            return rows
        names = tuple(keys) if set(map(type, keys)) == {str} else column_names(keys)
        try:
            places = match_columns(names, len(names), schema, schema.empty)
        except ValueError:
            raise NotPlain from None
        ordered = [[row[place] for place in places] for row in rows]
        for feature in schema.empty:
            if schema.name(feature) not in names:
                for row in ordered:
                    row[feature] = None
        return ordered

    def features(self, rows: Sequence[Sequence[Any]]) -> list[float]:
        """The features of rows that are `in_order`, row after row, with NaN for missing."""
        features: list[float] = []
        for row in rows:
            start = len(features)
            features += map(operator.call, self._readers, row)
            for column, read_parts in self._calendar:
                features += read_parts(features[start + column])
        if len(rows) > 1:
            self._check_columns(rows)
        return features

    def _check_columns(self, rows: Sequence[Sequence[Any]]) -> None:
        """Cells that are plain by themselves may not be so together."""
        schema = self._schema
        mixable = (
            schema.times if schema.coding == "values" else [*schema.times, *schema.categorical]
        )
        for feature in mixable:
            if len({type(row[feature]) for row in rows if not is_null(row[feature])}) > 1:
                raise NotPlain  # As when some dates are text and others are not.
        if len(rows) >= recoding.FEWEST_STRANGERS:
            for feature, learned in schema.categorical.items():
                if learned and feature not in schema.empty and schema.coding != "codes":
                    self._check_strangers(feature, [row[feature] for row in rows])

    def _check_strangers(self, feature: int, cells: list[Any]) -> None:
        """A DMatrix may warn of a column in which the model knows no value."""
        levels = {cell.value if type(cell) is Level else cell for cell in cells} - {self.missing}
        is_many = len(levels) >= recoding.FEWEST_STRANGERS
        if is_many and self._schema.codes[feature].keys().isdisjoint(levels):
            raise NotPlain


def encoder_for(schema: Schema, missing: float, unseen_categories: str) -> Encoder:
    """The schema's encoder. Threads that make one at the same time make equal ones."""
    key = unseen_categories, -1
    encoder = schema.matchings.get(key)
    if encoder is None or not (
        encoder.missing == missing or (math.isnan(missing) and math.isnan(encoder.missing))
    ):
        encoder = schema.matchings[key] = Encoder(schema, missing, unseen_categories)
    return encoder


def _reader(request: Request, feature: int, read_number: Reader) -> Reader:
    schema = request.schema
    if feature in schema.empty:
        return _unread
    if feature not in schema.categorical:
        return _time_reader(request, feature) if feature in schema.times else read_number
    if schema.coding == "codes":
        return read_number
    if feature in schema.times or schema.holds_text(feature) is None:
        return _null
    if schema.holds_text(feature):
        return _text_reader(request, feature, _null if schema.coding == "values" else read_number)
    return _numeric_level_reader(request, feature, read_number)


def _unread(cell: Any) -> float:
    return math.nan


def _null(cell: Any) -> float:
    if not is_null(cell) or isinstance(cell, np.datetime64 | np.timedelta64):
        raise NotPlain
    return math.nan


def _number_reader(missing: float) -> Reader:
    # A cell does not say whether its column is float32, in which this number is the missing one.
    rounded = stored_missing(missing, np.dtype(np.float32))

    def read(cell: Any) -> float:
        kind = type(cell)
        if kind is not float:
            if not (kind is int or kind in _INTEGERS or kind in _FLOATS or kind is Decimal):
                return _null(cell)
            try:
                cell = float(cell)
            except (OverflowError, ValueError):
                raise NotPlain from None
            if not -FLOAT64_INTEGERS < cell < FLOAT64_INTEGERS and kind not in _FLOATS:
                raise NotPlain  # A column keeps such integers exact.
        if cell == missing:
            return math.nan
        if cell == rounded:
            raise NotPlain
        return cell

    return read


def _unseen_reader(request: Request, feature: int) -> Callable[[], float]:
    code = float(recoding.unseen_code(request, feature))

    def unseen() -> float:
        if request.unseen_categories == "error":
            raise NotPlain
        return code

    return unseen


def _text_reader(request: Request, feature: int, read_other: Reader) -> Reader:
    """For categories that are text. An imported model takes a bare number for a code."""
    codes, unseen = request.schema.codes[feature], _unseen_reader(request, feature)

    def read(cell: Any) -> float:
        if type(cell) not in _TEXTS:
            if type(cell) is not Level:
                return read_other(cell)
            cell = cell.value
            if type(cell) not in _TEXTS:
                return _null(cell)
        code = codes.get(cell)
        return unseen() if code is None else code

    return read


def _numeric_level_reader(request: Request, feature: int, read_number: Reader) -> Reader:
    """For categories that are numbers."""
    schema, unseen = request.schema, _unseen_reader(request, feature)
    codes = schema.codes[feature]

    def read(cell: Any) -> float:
        if type(cell) is Level:
            cell = cell.value
        elif schema.coding != "values":
            return read_number(cell)
        if type(cell) in _INTEGERS and not abs(int(cell)) < FLOAT64_INTEGERS:
            level: float = int(cell)
            if abs(level) >= 2**64 or abs(request.missing) >= FLOAT64_INTEGERS:
                raise NotPlain
        elif math.isnan(level := read_number(cell)):
            return math.nan
        elif abs(level) > FLOAT32_INTEGERS and type(cell) not in _INTEGERS:
            raise NotPlain  # Ids may have merged.
        code = codes.get(level)
        if code is None:
            code = recoding.model_numbers(schema, feature, [level], None)[0]
        if code != recoding.UNSEEN:
            return code
        if -1 <= level < len(codes):
            raise NotPlain  # It may be a code that was meant as one.
        return unseen()

    return read


def _time_reader(request: Request, feature: int) -> Reader:
    """For dates or durations, which become seconds."""
    schema = request.schema
    needs_zone = any(
        date.column == feature and date.zone != calendar.UTC for date in schema.calendar
    )

    def read(cell: Any) -> float:
        time = cell if type(cell) is Time else _time_of(cell)
        if time is None:
            return _null(cell)
        is_lost = needs_zone and not time.has_zone
        if time.kind != schema.times[feature] or is_lost or time.seconds == request.missing:
            raise NotPlain
        return time.seconds

    return read


def _time_of(cell: Any) -> Time | None:
    kind = type(cell)
    if kind in _TEXTS:
        try:
            cell, kind = datetime.datetime.fromisoformat(cell), datetime.datetime
        except ValueError:
            return None
    if kind is datetime.datetime or kind is datetime.date:
        return Time(times.seconds_of(cell), DATE, getattr(cell, "tzinfo", None) is not None)
    if kind is datetime.timedelta or kind is datetime.time:
        return Time(times.seconds_of(cell), DURATION)
    # A column of objects drops nanoseconds, and one of pandas' own type keeps them.
    pandas = sys.modules.get("pandas")
    if pandas and kind is pandas.Timestamp and not cell.nanosecond:
        return Time.of_numpy(cell.asm8[None], cell.tzinfo is not None)[0]
    if pandas and kind is pandas.Timedelta and not cell.nanoseconds:
        return Time.of_numpy(cell.asm8[None], False)[0]
    return None


def _parts_reader(date: DateParts) -> Callable[[float], list[float]]:
    """`calendar.parts_of` for one date, which NumPy's calls would make ten times as slow."""
    starts, offsets = (array.tolist() for array in calendar.zone_offsets(date.zone))
    tables = [None if part == HOUR else calendar.by_day()[part] for part in date.parts]

    def read(seconds: float) -> list[float]:
        if not abs(seconds) < calendar.FARTHEST:
            return [math.nan] * len(tables)
        local = seconds + offsets[bisect.bisect(starts, seconds) - 1]
        days = math.floor(local / calendar.DAY)
        hour, in_cycle = (local - days * calendar.DAY) / 3600.0, days % calendar.CYCLE_DAYS
        return [hour if table is None else table.item(in_cycle) for table in tables]

    return read
