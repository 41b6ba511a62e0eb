"""The calendar parts of dates. They follow from a date's seconds and the model's time zone."""

from __future__ import annotations

import bisect
import contextlib
import datetime
import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import HOUR, PARTS, Category

UTC = "UTC"
DAY = 86400
CYCLE_DAYS = 146097  # After 400 years the calendar repeats, with its weekdays.
FARTHEST = 2.0**50  # Seconds from 1970 beyond which a date's parts are missing.

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")
_OFFSET = re.compile(r"[+-]\d\d:?\d\d")
# Where a zone's offset is looked at: 1900 to 2100, closer together than any two of its changes.
_PROBES = range(-25567 * DAY, 47482 * DAY, 3 * DAY)


def parts_of(seconds: NDArray[Any], zone: str, parts: Sequence[str]) -> NDArray[np.float64]:
    """(parts, rows) for seconds since 1970. device_calendar.py does the same on a GPU."""
    is_date = np.abs(seconds) < FARTHEST
    local = np.where(is_date, seconds, 0.0).astype(np.float64, copy=False)
    starts, offsets = zone_offsets(zone)
    local += offsets[np.searchsorted(starts, local, "right") - 1 if len(starts) > 1 else 0]
    days = np.floor(local / DAY)
    in_cycle = days.astype(np.int64) % CYCLE_DAYS
    result = np.empty((len(parts), len(local)))
    for part, out in zip(parts, result, strict=True):
        out[:] = (local - days * DAY) / 3600.0 if part == HOUR else by_day()[part][in_cycle]
    result[:, ~is_date] = np.nan
    return result


def extremes(seconds: NDArray[Any], zone: str) -> NDArray[np.float64]:
    """(2, PARTS): the least and the greatest value of each part, or inf and -inf."""
    values = parts_of(seconds, zone, PARTS)
    least = np.fmin.reduce(values, axis=1, initial=math.inf)
    return np.array([least, np.fmax.reduce(values, axis=1, initial=-math.inf)])


@functools.cache
def by_day() -> dict[str, NDArray[np.int32]]:
    """Each part but the hour, for the days of one cycle from 1970 on."""
    numbers = np.arange(CYCLE_DAYS)
    days = numbers.astype("M8[D]")
    months = days.astype("M8[M]")
    parts = {
        "weekday": (numbers + 3) % 7,  # Monday is 0, and 1970 began on a Thursday.
        "month": months.astype(np.int64) % 12 + 1,
        "day_of_month": days - months + 1,
        "day_of_year": days - days.astype("M8[Y]") + 1,
    }
    return {part: values.astype(np.int32) for part, values in parts.items()}


@functools.lru_cache(maxsize=64)
def zone_offsets(zone: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The seconds at which each of a zone's offsets from UTC starts, from -inf, and the offsets."""
    rules = find_zone(zone)
    assert rules is not None

    def offset(seconds: int) -> float:
        shift = datetime.datetime.fromtimestamp(seconds, rules).utcoffset()
        return shift.total_seconds() if shift else 0.0

    starts, offsets = [-math.inf], [offset(_PROBES[0])]
    for before, after in itertools.pairwise(() if rules.utcoffset(None) is not None else _PROBES):
        if offset(after) != offsets[-1]:
            span = range(before, after + 1)
            starts.append(span[bisect.bisect(span, False, key=lambda s: offset(s) != offsets[-1])])
            offsets.append(offset(after))
    return np.array(starts), np.array(offsets)


def find_zone(zone: str) -> datetime.tzinfo | None:
    """The rules of a name such as "Europe/Oslo" or "+02:00", if this machine has them."""
    if zone == UTC:
        return datetime.UTC
    import zoneinfo

    try:
        if _OFFSET.fullmatch(zone):
            return datetime.datetime.strptime(zone, "%z").tzinfo
        return zoneinfo.ZoneInfo(zone)
    except (KeyError, ValueError, OSError, TypeError):
        return None


def zone_name(zone: Any) -> str:
    """The name of a `tzinfo` from the standard library or pytz. UTC stands for one with none."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if zone is None or not (offset := zone.utcoffset(None)):
        return UTC
    return str(datetime.timezone(offset)).removeprefix(UTC)


def common_zone(zones: Iterable[str]) -> str:
    """The one zone that all dates have, or else UTC."""
    distinct = set(zones)
    return distinct.pop() if len(distinct) == 1 else UTC


def iso_date(level: Category) -> datetime.datetime | None:
    """The moment, if the level is an ISO 8601 date with or without a time."""
    if isinstance(level, str) and _ISO_DATE.fullmatch(level):
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(level)
    return None


def zone_of_text(levels: Sequence[Category]) -> str | None:
    """The zone of levels that are all ISO dates. Otherwise None."""
    zones = set()
    for date in map(iso_date, levels):
        if date is None:
            return None
        zones.add(date.tzinfo)
    return common_zone(map(zone_name, zones)) if zones else None


def in_zone(times: NDArray[Any], zone: str) -> NDArray[Any]:
    """NumPy's times, which are in UTC, with their column's zone noted in the dtype."""
    return times.view(np.dtype(times.dtype.str, metadata={"zone": zone}))


def zone_of(column: Any) -> str | None:
    """What `in_zone` noted."""
    with contextlib.suppress(TypeError):  # Older NumPy cannot read an unpickled date's metadata.
        if isinstance(column, np.ndarray) and column.dtype.metadata:
            return column.dtype.metadata.get("zone")
    return None
