"""The calendar parts of a date, as operators that compute what `data.calendar.parts_of` does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.calendar import CYCLE_DAYS, DAY, FARTHEST, by_day, zone_offsets
from gpuboost.data.schema import HOUR
from gpuboost.formats.onnx.graph import Graph
from gpuboost.lazy import cached_property


class Date:
    """A column of seconds since 1970. Only the parts that are asked for enter the graph."""

    def __init__(self, graph: Graph, seconds: str, zone: str) -> None:
        self._graph, apply = graph, graph.apply
        self._is_date = apply("Less", apply("Abs", seconds), FARTHEST)
        utc = apply("Where", self._is_date, seconds, 0.0)
        starts, offsets = zone_offsets(zone)
        self._local = apply("Add", utc, apply("Gather", offsets, _period(graph, starts, utc)))
        self._days = apply("Floor", apply("Div", self._local, float(DAY)))

    def part(self, name: str) -> str:
        """One of `PARTS`, with NaN where the date is missing."""
        apply = self._graph.apply
        if name == HOUR:
            since_midnight = apply("Sub", self._local, apply("Mul", self._days, float(DAY)))
            value = apply("Div", since_midnight, 3600.0)
        else:
            value = self._graph.cast(self._whole_part(name), np.float64)
        return apply("Where", self._is_date, value, math.nan)

    def _whole_part(self, name: str) -> str:
        apply = self._graph.apply
        if name == "weekday":
            return apply("Gather", by_day()[name][:7], apply("Mod", self._day_in_cycle, 7))
        month, months_since_january = self._month_in_cycle
        if name == "month":
            return apply("Add", months_since_january, 1)
        first = month if name == "day_of_month" else apply("Sub", month, months_since_january)
        days_since = apply("Sub", self._day_in_cycle, apply("Gather", _month_starts(), first))
        return apply("Add", days_since, 1)

    @cached_property
    def _day_in_cycle(self) -> str:
        return self._graph.apply("Mod", self._graph.cast(self._days, np.int64), CYCLE_DAYS)

    @cached_property
    def _month_in_cycle(self) -> tuple[str | int, str]:
        """The month's number in the cycle and in its year, both from 0."""
        month = _period(self._graph, _month_starts(), self._day_in_cycle)
        return month, self._graph.apply("Mod", month, 12)


def _month_starts() -> NDArray[np.int64]:
    return np.flatnonzero(by_day()["day_of_month"] == 1)


def _period(graph: Graph, starts: NDArray[Any], values: str) -> str | int:
    """The index of the last of the rising `starts` that each value has reached, by bisection."""
    index: str | int = 0
    count = len(starts)
    while count > 1:
        half = count // 2
        middle = graph.apply("Add", index, half)
        is_before = graph.apply("Less", values, graph.apply("Gather", starts, middle))
        index = graph.apply("Where", is_before, index, middle)
        count -= half
    return index
