"""Readers that check one parameter's value and return it in its stored form.

Like XGBoost, they also take a value written as text, such as "0.3" or "(1,0,-1)".
"""

from __future__ import annotations

import ast
import difflib
import math
import numbers
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gpuboost.other_libraries import objective_advice, value_advice

Reader: TypeAlias = Callable[[str, Any], Any]

LARGEST_INTEGER = 2**31 - 1
REVISING_UPDATERS = ("refresh", "prune")
_LONGEST_TEXT = 1_000_000


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(word[:100], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def _refuse(name: str, wanted: str, value: Any, hint: str = "") -> ValueError:
    if advice := value_advice(name, value):
        hint = f" {advice}"
    return ValueError(f"{name} must be {wanted}, not {reprlib.repr(value)}.{hint}")


def _plain(value: Any) -> Any:
    """Text as the literal it spells, and arrays as Python values."""
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
        try:
            return ast.literal_eval(value.strip())
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return value
    return value.tolist() if hasattr(value, "tolist") else value


def _items(value: Any) -> list[Any]:
    value = _plain(value)
    return list(value) if isinstance(value, list | tuple | range | set) else [value]


def number(
    low: float = -math.inf,
    high: float = math.inf,
    *,
    low_excluded: bool = False,
    high_excluded: bool = False,
) -> Reader:
    """A finite float within bounds."""
    bounds = []
    if low > -math.inf:
        bounds.append(f"above {low}" if low_excluded else f"at least {low}")
    if high < math.inf:
        bounds.append(f"below {high}" if high_excluded else f"at most {high}")
    wanted = "a finite number" + (", " + " and ".join(bounds) if bounds else "")

    def reader(name: str, value: Any) -> float:
        try:
            result = float(value)
        except (TypeError, ValueError, OverflowError):
            raise _refuse(name, wanted, value) from None
        excluded = (low_excluded and result == low) or (high_excluded and result == high)
        if excluded or not (math.isfinite(result) and low <= result <= high):
            raise _refuse(name, wanted, value)
        return result

    return reader


def integer(low: int, high: int = LARGEST_INTEGER) -> Reader:
    """A whole number within bounds. Tuners often hand over 6.0 for 6."""

    def reader(name: str, value: Any) -> int:
        plain = _plain(value)
        if not (isinstance(plain, numbers.Real) and low <= plain <= high and plain % 1 == 0):  # type: ignore[operator]
            raise _refuse(name, f"a whole number from {low} to {high}", value)
        return int(plain)  # type: ignore[call-overload]

    return reader


def choice(*options: str) -> Reader:
    def reader(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in options:
            wanted = "one of " + ", ".join(map(repr, options))
            raise _refuse(name, wanted, value, suggest(str(value).lower(), options))
        return str(value)

    return reader


def updater(name: str, value: Any) -> str:
    """One of the linear booster's, or a list such as "refresh,prune" of those that revise trees."""
    parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else [""]
    if set(parts) <= set(REVISING_UPDATERS):
        return ",".join(parts)
    return str(choice("shotgun", "coord_descent", *REVISING_UPDATERS, "refresh,prune")(name, value))


def flag(name: str, value: Any) -> bool:
    text = str(value).lower()
    if text not in ("true", "false", "1", "0"):
        raise _refuse(name, "True or False", value)
    return text in ("true", "1")


def device(name: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"auto|cpu|(cuda|gpu)(:[0-9]{1,4})?", value):
        raise _refuse(name, "'auto', 'cpu', 'cuda' or 'cuda:N'", value)
    return value.replace("gpu", "cuda")


def thread_count(name: str, value: Any) -> int:
    return max(0, integer(-LARGEST_INTEGER)(name, value))


def seed(name: str, value: Any) -> int:
    if isinstance(value, np.random.RandomState):
        return int(value.randint(LARGEST_INTEGER))
    if isinstance(value, np.random.Generator):
        return int(value.integers(LARGEST_INTEGER))
    return int(integer(-(2**63), 2**63 - 1)(name, value))


def objective(name: str, value: Any) -> Any:
    """A name or a `gb.loss`. The objectives check which ones exist."""
    if isinstance(value, numbers.Number | list | tuple | Mapping):
        raise _refuse(name, "the name of an objective or a function marked @gb.loss", value)
    if isinstance(value, str) and (advice := objective_advice(value)):
        raise ValueError(f"Unknown objective {reprlib.repr(value)}. {advice}")
    return value


def names(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, set | frozenset):  # Its own order differs from one process to the next.
        value = sorted(value, key=str)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        hint = " Pass a function as custom_metric=." if any(map(callable, items)) else ""
        raise _refuse(name, "a name or a list of names", value, hint)
    return tuple(dict.fromkeys(items[::-1]))[::-1]  # The last stays last, since it is watched.


def one_or_more_numbers(name: str, value: Any) -> float | tuple[float, ...]:
    values = tuple(number()(name, item) for item in _items(value))
    if not values:
        raise _refuse(name, "a number, or one number for each output", value)
    return values[0] if len(values) == 1 else values


def levels(name: str, value: Any) -> tuple[float, ...]:
    return tuple(number(0, 1)(name, item) for item in _items(value))


def _feature(name: str, value: Any) -> int | str:
    return value if isinstance(value, str) else int(integer(0)(f"A feature in {name}", value))


def monotone_constraints(name: str, value: Any) -> tuple[Any, ...]:
    def sign(item: Any) -> int:
        return int(integer(-1, 1)(f"Each sign in {name}", item))

    def entry(item: Any) -> Any:
        if isinstance(item, tuple) and len(item) == 2:
            return _feature(name, item[0]), sign(item[1])
        return sign(item)

    plain = () if isinstance(value, str) and not value else _plain(value)
    return tuple(map(entry, plain.items() if isinstance(plain, Mapping) else _items(plain)))


def feature_groups(name: str, value: Any) -> tuple[tuple[int | str, ...], ...]:
    groups = [] if isinstance(value, str) and not value else list(map(_plain, _items(value)))
    if not all(isinstance(group, list | tuple | range | set) for group in groups):
        raise _refuse(name, "a list of lists of features, such as [[0, 1], [2, 3]]", value)
    return tuple(tuple(_feature(name, item) for item in group) for group in groups if len(group))
