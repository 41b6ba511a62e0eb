"""Typed, range-checked access to a parsed model file, which nothing has vouched for yet."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

MAX_FILE_BYTES = 2**32
MAX_NESTING = 32
MAX_FEATURES = 2**26
MAX_COUNT = 2**31 - 1

NON_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
"""How the native format spells the numbers that JSON lacks."""

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}

T = TypeVar("T")


class ModelFileError(ValueError):
    """A model file that cannot be loaded. The message completes "Cannot load FILE: ..."."""


class Fields:
    """A JSON object and the path to it, for errors such as "forest.left[3] is 90, ..."."""

    def __init__(self, members: Any, path: str = "") -> None:
        if not isinstance(members, dict):
            raise ModelFileError(f"{path or 'it'} must be an object, not {reprlib.repr(members)}")
        self.members = members
        self.path = path

    def has(self, key: str) -> bool:
        return self.members.get(key) is not None

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def error(self, key: str, problem: str) -> ModelFileError:
        return ModelFileError(f"{self.name(key)} {problem}")

    def mismatch(self, key: str, expected: str, found: Any) -> ModelFileError:
        return self.error(key, f"must be {expected}, not {reprlib.repr(found)}")

    def get(self, key: str) -> Any:
        if key not in self.members:
            raise self.error(key, "is missing")
        return self.members[key]

    def typed(self, key: str, kind: type[T]) -> T:
        value = self.get(key)
        if not isinstance(value, kind):
            raise self.mismatch(key, _KINDS[kind], value)
        return value

    def object(self, key: str) -> Fields:
        return Fields(self.get(key), self.name(key))

    def objects(self, key: str) -> list[Fields]:
        name = self.name(key)
        return [Fields(item, f"{name}[{i}]") for i, item in enumerate(self.typed(key, list))]

    def strings(self, key: str) -> list[str]:
        items = self.typed(key, list)
        self._require_types(key, items, {str}, "a string")
        return items

    def string_map(self, key: str) -> dict[str, str]:
        inner = self.object(key)
        return {name: inner.typed(name, str) for name in inner.members}

    def choice(self, key: str, choices: Collection[str]) -> str:
        value = self.typed(key, str)
        if value not in choices:
            raise self.mismatch(key, f"one of {', '.join(choices)}", value)
        return value

    def integer(self, key: str, low: int = 0, high: int = MAX_COUNT) -> int:
        return self._in_range(key, self.get(key), low, high)

    def integer_in_text(self, key: str, low: int = 0, high: int = MAX_COUNT) -> int:
        """An integer written as a string, as XGBoost's parameters are."""
        text = self.typed(key, str)
        return self._in_range(
            key, int(text) if len(text) < 20 and text.isdecimal() else text, low, high
        )

    def number(self, key: str) -> float:
        return float(Fields({key: [self.get(key)]}, self.path).numbers(key)[0])

    def numbers(self, key: str, length: int | None = None) -> NDArray[np.float64]:
        items = self._sequence(key, length)
        if isinstance(items, list) and not set(map(type, items)) <= {float, int}:
            items = [NON_FINITE.get(item, item) if type(item) is str else item for item in items]
            self._require_types(key, items, {float, int}, "a number")
        try:
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
                return np.array(items, np.float64)
        except OverflowError:
            raise self.error(key, "holds a number too large for float64") from None

    def integers(
        self, key: str, length: int | None = None, low: int = 0, high: int = MAX_COUNT
    ) -> NDArray[np.int64]:
        items = self._sequence(key, length)
        if isinstance(items, list):
            self._require_types(key, items, {int, bool}, "an integer")
        elif items.dtype.kind == "f":
            raise self.mismatch(key, "a list of integers", items)
        try:
            values = np.array(items, np.int64)
        except OverflowError:
            raise self.error(key, "holds an integer too large for 64 bits") from None
        outside = (values < low) | (values > high)
        if outside.any():
            first = outside.argmax()
            self._in_range(f"{key}[{first}]", int(values[first]), low, high)
        return values

    def run_starts(self, key: str, total: int) -> NDArray[np.int64]:
        """The start of each of some consecutive runs, then `total`, where the last one ends."""
        starts = self.integers(key, high=total)
        if len(starts) == 0 or starts[0] != 0 or starts[-1] != total or (np.diff(starts) < 0).any():
            raise self.error(key, f"must ascend from 0 to {total:,}")
        return starts

    def _sequence(self, key: str, length: int | None) -> list[Any] | NDArray[Any]:
        items = self.get(key)
        if not isinstance(items, list | np.ndarray):
            raise self.mismatch(key, "a list", items)
        if length is not None and len(items) != length:
            raise self.error(key, f"has {len(items):,} entries where {length:,} are needed")
        return items

    def _require_types(self, key: str, items: list[Any], kinds: set[type], expected: str) -> None:
        if not set(map(type, items)) <= kinds:
            first = next(i for i, item in enumerate(items) if type(item) not in kinds)
            raise self.mismatch(f"{key}[{first}]", expected, items[first])

    def _in_range(self, key: str, value: Any, low: int, high: int) -> int:
        if type(value) is not int or not low <= value <= high:
            raise self.mismatch(key, f"an integer from {low:,} to {high:,}", value)
        return value
