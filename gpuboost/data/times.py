"""Dates and durations as the seconds that a model sees."""

from __future__ import annotations

import datetime
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import DATE, DURATION, Category

KINDS = {"M": DATE, "m": DURATION}  # By NumPy's dtype.kind.
DATES = (datetime.date, np.datetime64)
DURATIONS = (datetime.timedelta, datetime.time, np.timedelta64)

_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    """Seconds since 1970, or the seconds that durations last. The unit changes no result."""
    per_second = _TICKS_PER_SECOND.get(np.datetime_data(times.dtype)[0], 1)
    if per_second == 1:
        times = times.astype(f"{times.dtype.kind}8[s]")
    whole, ticks = np.divmod(times.astype(np.int64), per_second)
    return np.where(np.isnat(times), np.nan, whole + ticks / per_second)


def seconds_of(item: Any) -> float:
    """The same for one of `DATES` or `DURATIONS`. A time with no zone counts as UTC."""
    if isinstance(item, np.datetime64 | np.timedelta64):
        return float(seconds(np.array([item]))[0])
    if isinstance(item, datetime.datetime):
        item = (item if item.tzinfo else item.replace(tzinfo=datetime.UTC)) - _EPOCH
    elif isinstance(item, datetime.date):
        item = item - _EPOCH.date()
    elif isinstance(item, datetime.time):
        item = datetime.datetime.combine(_EPOCH, item, datetime.UTC) - _EPOCH
    return item.days * 86400 + item.seconds + item.microseconds / 10**6


def seconds_of_level(level: Category) -> float:
    """A category that is a date, kept as ISO text or as seconds. NaN for any other text."""
    if not isinstance(level, str):
        return level
    try:
        return seconds_of(datetime.datetime.fromisoformat(level))
    except ValueError:
        return math.nan
