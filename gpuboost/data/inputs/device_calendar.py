"""The calendar parts of seconds in GPU memory, as `calendar.parts_of` gives them on the host."""

from __future__ import annotations

import math

from gpuboost.backends.protocol import Backend
from gpuboost.data import calendar
from gpuboost.data.calendar import CYCLE_DAYS, DAY, FARTHEST
from gpuboost.data.schema import HOUR, Schema
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import floor

NAN = math.nan


@portable
def shift_to_zone(row: int, starts: Array, offsets: Array, count: int, seconds: Array) -> None:
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        if starts[middle] <= seconds[row]:
            low = middle
        else:
            high = middle
    seconds[row] = seconds[row] + offsets[low] if abs(seconds[row]) < FARTHEST else NAN


@portable
def take_hour(row: int, local: Array) -> None:
    local[row] = (local[row] - floor(local[row] / DAY) * DAY) / 3600.0


@portable
def take_day_part(row: int, by_day: Array, local: Array) -> None:
    day = floor(local[row] / DAY)
    if day == day:
        local[row] = float(by_day[int(day - floor(day / CYCLE_DAYS) * CYCLE_DAYS)])


def write_parts(backend: Backend, schema: Schema, matrix: Array) -> None:
    """In float64 (features, rows), turn each part's copy of its column's seconds into the part."""
    feature, n_rows = schema.n_columns, matrix.shape[1]
    for date in schema.calendar:
        starts, offsets = map(backend.upload, calendar.zone_offsets(date.zone))
        for part in date.parts:
            out = matrix[feature]
            backend.for_each(shift_to_zone, n_rows, starts, offsets, len(starts), out, cost=10)
            if part == HOUR:
                backend.for_each(take_hour, n_rows, out)
            else:
                backend.for_each(
                    take_day_part, n_rows, backend.upload(calendar.by_day()[part]), out
                )
            feature += 1
