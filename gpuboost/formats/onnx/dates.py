"""From ISO 8601 text to seconds since 1970, as operators. ONNX has no type for dates."""

from __future__ import annotations

import math

import numpy as np

from gpuboost.data.calendar import DAY
from gpuboost.formats.onnx.categories import MISSING_TEXTS
from gpuboost.formats.onnx.graph import Graph, text

_DAY = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_CLOCK = r"([01]\d|2[0-3])(:[0-5]\d(:[0-5]\d(\.\d{1,15})?)?)?"
_ZONE = r"Z|[+-]\d\d(\d\d|:\d\d(:\d\d)?)?"
_DATE = f"{_DAY}([T ]{_CLOCK}({_ZONE})?)?"
_MISSING = "|".join([*MISSING_TEXTS, "NaT"])

# Years are counted from March, so that a leap day is the last of its year.
_DAYS_SINCE_MARCH = [306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275]
_EPOCH_DAY = 719469  # The number that `_days` would otherwise give to 1970-01-01.


def seconds_of(graph: Graph, column: str) -> str:
    """The input's dates, with NaN for a missing one. Any other text stops the run."""
    apply = graph.apply
    is_date = apply("RegexFullMatch", column, pattern=_DATE)
    is_bad = apply("Not", apply("Or", is_date, apply("RegexFullMatch", column, pattern=_MISSING)))
    # Runtimes refuse an index past the end, and their error quotes the operator's name.
    problem = f"{column} holds text that is not a date such as 2024-01-05T13:30:00Z"
    gaps = apply("Gather", [math.nan], graph.cast(is_bad, np.int64), title=problem)

    dates = apply("Where", is_date, column, text("1970-01-01"))
    day, clock = _split(graph, dates, "T", 2)
    day, clock_after_space = _split(graph, day, " ", 2)
    (clock,) = _split(graph, apply("StringConcat", clock, clock_after_space), "Z", 1)
    clock, east = _split(graph, clock, "+", 2)
    clock, west = _split(graph, clock, "-", 2)
    clock, decimals = _split(graph, clock, ".", 2)

    local = apply("Add", apply("Mul", _days(graph, day), DAY), _clock_seconds(graph, clock))
    offset = _offset_seconds(graph, apply("StringConcat", east, west))
    sign = apply("Where", apply("Equal", west, text("")), -1, 1)
    whole = graph.cast(apply("Add", local, apply("Mul", sign, offset)), np.float64)
    return apply("Where", is_date, apply("Add", whole, _fraction(graph, decimals)), gaps)


def _split(graph: Graph, texts: str, mark: str, count: int) -> list[str]:
    """The first pieces between marks, with "" for those that a text lacks."""
    apply = graph.apply
    pieces = apply("StringSplit", apply("StringConcat", texts, text(mark * count)), delimiter=mark)
    # Gather would be shorter, but fails where there are no rows.
    return [
        apply("Reshape", apply("Slice", pieces, [index], [index + 1], [2]), [-1, 1])
        for index in range(count)
    ]


def _integer(graph: Graph, digits: str, first_digit: str = "0") -> str:
    return graph.cast(graph.apply("StringConcat", text(first_digit), digits), np.int64)


def _days(graph: Graph, dates: str) -> str:
    apply = graph.apply
    year, month, day = (_integer(graph, piece) for piece in _split(graph, dates, "-", 3))
    year = apply("Sub", year, graph.cast(apply("Less", month, 3), np.int64))
    days = apply("Add", day, apply("Gather", _DAYS_SINCE_MARCH, apply("Sub", month, 1)))
    for years, extra_days in ((1, 365), (4, 1), (100, -1), (400, 1)):
        days = apply("Add", days, apply("Mul", apply("Div", year, years), extra_days))
    return apply("Sub", days, _EPOCH_DAY)


def _clock_seconds(graph: Graph, clocks: str) -> str:
    total, *others = (_integer(graph, piece) for piece in _split(graph, clocks, ":", 3))
    for piece in others:
        total = graph.apply("Add", graph.apply("Mul", total, 60), piece)
    return total


def _offset_seconds(graph: Graph, offsets: str) -> str:
    """An offset is written as a clock is, or with no colon. 0530 is first read as 530 hours."""
    apply, seconds = graph.apply, _clock_seconds(graph, offsets)
    digits = apply("Div", seconds, 3600)
    minutes = apply("Add", apply("Mul", apply("Div", digits, 100), 60), apply("Mod", digits, 100))
    has_no_colon = apply("RegexFullMatch", offsets, pattern=r"\d{4}")
    return apply("Where", has_no_colon, apply("Mul", minutes, 60), seconds)


def _fraction(graph: Graph, decimals: str) -> str:
    """025 is 25 / (1025 - 25). A cast of "0.025" would depend on the runtime's locale."""
    ticks, more = (graph.cast(_integer(graph, decimals, first), np.float64) for first in "01")
    return graph.apply("Div", ticks, graph.apply("Sub", more, ticks))
