"""Takes the census of one table, and checks a table's columns against a model's."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data import calendar
from gpuboost.data.census import Census, Levels
from gpuboost.data.inputs import recoding
from gpuboost.data.inputs.columns import Coded, counted_rows, is_empty, seconds_in, time_of
from gpuboost.data.inputs.table import Request, Table, stored_missing
from gpuboost.data.schema import CATEGORICAL, DATE
from gpuboost.notices import warn


def take_census(
    table: Table,
    names: Sequence[str] | None,
    given_types: Sequence[str] | None,
    weights: Any,
    missing: float,
    also: Collection[int] = (),
) -> Census:
    """`also` holds columns whose levels are wanted although their type is numeric."""
    types = list(given_types or table.types or ())
    times, empty, by_order, errors, doubts = {}, set(), set(), dict[int, Exception](), {}
    is_typed = table.types is not None
    counted = counted_rows(weights) if is_typed else None
    for place in range(table.n_columns if is_typed else 0):
        column = table.column(place)
        if isinstance(column, Exception):
            errors[place], types[place] = column, "float"
        elif is_empty(column, missing, counted):
            empty.add(place)
        elif time := time_of(column):
            times[place] = time
        if not isinstance(column, Coded):
            continue
        if column.is_ordered and types[place] != CATEGORICAL:
            by_order.add(place)
            types[place] = CATEGORICAL
        elif column.mixture and types[place] != CATEGORICAL and place not in also:
            errors[place] = ValueError(
                f"feature {column.mixture}; convert the column to numbers, or name it in "
                "categorical_features if it holds codes"
            )
        elif column.mixture and given_types is None:
            doubts[place] = (
                f"Feature {column.mixture}, so it is used as categories. If it holds quantities, "
                "convert it to numbers. If it holds codes, name it in categorical_features."
            )
    categorical = {place for place, kind in enumerate(types) if kind == CATEGORICAL}
    wanted = sorted((categorical | set(also)) - set(errors))
    levels = {place: _without(table.levels(place, weights), missing) for place in wanted}
    n_rows = int(np.ones(table.n_rows, np.bool_)[counted].sum()) if empty else 0
    n_rows = max([n_rows, *(found.n_rows for found in levels.values())])
    zones = {
        place: calendar.zone_of(table.column(place)) or calendar.UTC
        for place in times
        if times[place] == DATE
    }
    found = levels, times, frozenset(empty), frozenset(by_order), errors, doubts, zones
    return Census(table.n_columns, n_rows, names, tuple(types) or None, *found)


def calendar_extremes(
    table: Table, zones: Mapping[int, str], weights: Any, missing: float
) -> NDArray[np.float64]:
    """`calendar.extremes` of each of these columns of dates, among the rows of positive weight."""
    counted = counted_rows(weights)
    return np.array(
        [
            calendar.extremes(seconds_in(table.column(place), missing)[counted], zone)
            for place, zone in zones.items()
        ]
    )


def _without(levels: Levels, missing: float) -> Levels:
    if math.isnan(missing):
        return levels
    absent = {missing, stored_missing(missing, np.dtype(np.float32))}
    return levels.where(np.array([level not in absent for level in levels.values], np.bool_))


def check_times(table: Table, request: Request) -> None:
    """Warn of numbers for a feature that held times, of the reverse, and of a lost time zone."""
    schema = request.schema
    zones = {date.column: date.zone for date in schema.calendar if date.zone != calendar.UTC}
    may_hold_times = table.has_own_columns and schema.knows_columns
    for feature in range(schema.n_columns) if may_hold_times else schema.times:
        if feature in request.skipped or table.n_rows == 0:
            continue
        column = table.column(request.columns[feature])
        time = time_of(column)
        if feature in zones and _lacks_zone(column):
            warn(
                f"Feature {schema.name(feature)!r} had the time zone {zones[feature]} in training, "
                "but here it has none, so it is read as UTC. Give it its zone."
            )
        if time == schema.times.get(feature) or isinstance(column, Exception):
            continue
        if isinstance(column, Coded) and time is None and column.holds_text:
            continue  # Text is read as ISO dates, or else refused.
        if column is None or not is_empty(column, request.missing):
            recoding.check_time(schema, feature, time)


def _lacks_zone(column: Any) -> bool:
    if isinstance(column, Coded):  # The first level stands for the rest.
        return any(date and not date.tzinfo for date in map(calendar.iso_date, column.levels[:1]))
    is_date = time_of(column) == DATE and not np.isnat(column).all()
    return is_date and calendar.zone_of(column) is None
