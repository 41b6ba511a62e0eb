"""What one pass over the rows finds out about their columns, and the schema that follows."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.calendar import common_zone
from gpuboost.data.schema import CATEGORICAL, Category, Schema, Unlisted, as_text

MIN_ROWS = 3  # The default of min_cat_rows,
TOY_ROWS = 20  # except in a table with fewer rows, where it would leave nothing to learn from.
POOL_SHARE, POOL_ROWS = 0.1, 20  # What rare levels need together for "other" to be learned.
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Levels(NamedTuple):
    """A column's distinct present values among the rows of positive weight, in any order."""

    values: Sequence[Category]
    counts: NDArray[np.int64]  # The rows that hold each value.
    n_rows: int  # With those that hold none.
    declared: Sequence[Category] | None = None  # The levels of the column's type, by their codes.
    is_ordered: bool = False  # Whether that type says that their order has a meaning.

    def where(self, chosen: NDArray[np.bool_]) -> Levels:
        if chosen.all():
            return self
        values = [self.values[index] for index in np.flatnonzero(chosen).tolist()]
        return self._replace(values=values, counts=self.counts[chosen])

    def least_rows(self, min_rows: int | None) -> int:
        """The rows that a level needs in order to be learned. None stands for the default."""
        return min_rows or (MIN_ROWS if self.n_rows >= TOY_ROWS else 1)

    def split(self, min_rows: int | None) -> tuple[Levels, Levels]:
        """The levels that have enough rows to learn from, and the rare ones."""
        is_rare = self.counts < self.least_rows(min_rows)
        return self.where(~is_rare), self.where(is_rare)

    def share_of(self, whole: Levels) -> float:
        return int(self.counts.sum()) / max(int(whole.counts.sum()), 1)

    def is_pool_of(self, whole: Levels) -> bool:
        """Whether these rare levels have enough rows together to say what "other" means."""
        share = self.share_of(whole)
        return share > 0.5 or (share >= POOL_SHARE and int(self.counts.sum()) >= POOL_ROWS)

    def middle_code(self) -> int:
        """The code of the median row, in the declared order."""
        counts = dict(zip(self.values, self.counts.tolist(), strict=True))
        running = np.cumsum([0, *(counts.get(level, 0) for level in self.declared or ())])
        return int(np.searchsorted(running[1:], running[-1] / 2))

    @classmethod
    def merge(cls, parts: Sequence[Levels]) -> Levels:
        filled = [part for part in parts if part.values] or parts[:1]
        has_text = any(part.values and isinstance(part.values[0], str) for part in filled)
        counts: Counter[Category] = Counter()
        for part in filled:
            values = map(as_text, part.values) if has_text else part.values
            counts.update(dict(zip(values, part.counts.tolist(), strict=True)))
        agree = all(part.declared == filled[0].declared for part in filled)
        return cls(
            list(counts),
            np.fromiter(counts.values(), np.int64, len(counts)),
            sum(part.n_rows for part in parts),
            filled[0].declared if agree else None,
            agree and all(part.is_ordered for part in filled),
        )


@dataclass(frozen=True)
class Census:
    """The columns of a data set, or of a part of one. Each dict is keyed by column."""

    n_columns: int
    n_rows: int  # Of positive weight. They are counted only if a column is categorical or empty.
    names: Sequence[str] | None
    types: Sequence[str] | None
    levels: dict[int, Levels] = field(default_factory=dict)
    times: dict[int, str] = field(default_factory=dict)  # As in Schema.
    empty: frozenset[int] = frozenset()
    by_order: frozenset[int] = frozenset()  # Ordered categories that were given a numeric type.
    errors: dict[int, Exception] = field(default_factory=dict)  # Why it cannot be trained on.
    doubts: dict[int, str] = field(default_factory=dict)  # What training on it should warn of.
    zones: dict[int, str] = field(default_factory=dict)  # The time zone of each column of dates.
    knows_times: bool = True

    def name(self, column: int) -> str:
        return f"f{column}" if self.names is None else self.names[column]

    @property
    def n_levels(self) -> int:
        return sum(len(levels.values) for levels in self.levels.values())

    def schema(
        self, min_rows: int | None = 1, by_order: Collection[int] = (), lists_all: bool = False
    ) -> Schema:
        """The features of a model trained on these rows. Unreadable columns count as empty.

        The columns in `by_order` are used by their order if they have one. With `lists_all`, rare
        levels are listed however many they are.
        """
        categories: dict[int, Any] = {}
        rare, ordered, pooled = {}, {}, set()
        for column, levels in self.levels.items():
            if levels.is_ordered and (column in by_order or column in self.by_order):
                categories[column], ordered[column] = levels.declared, levels.middle_code()
                continue
            learned, scarce = levels.split(min_rows)
            categories[column] = sort_levels(learned.values)
            if scarce.values:
                rare[column] = record_rare(
                    scarce.values, scarce.share_of(levels), learned.values, lists_all
                )
            if scarce.is_pool_of(levels):
                pooled.add(column)
        return dataclasses.replace(
            Schema.of(self.n_columns, self.names, self.types, categories),
            has_other=bool(categories),
            rare=rare,
            ordered=ordered,
            pooled=frozenset(pooled),
            times=self.times,
            empty=self.empty | set(self.errors),
            knows_columns=self.types is not None and self.knows_times,
        )

    @classmethod
    def merge(cls, parts: Sequence[Census]) -> Census:
        """The census that one table holding the rows of all these parts would have."""
        if len(parts) == 1:
            return parts[0]
        first = parts[0]
        for other in parts[1:]:
            _check_same_columns(first, other)
        types = None
        if typed := [part for part in parts if part.types is not None]:
            types = [_common_type(typed, column) for column in range(first.n_columns)]
        n_rows, levels = sum(part.n_rows for part in parts), {}
        for column in sorted({column for part in parts for column in part.levels}):
            if any(column not in part.levels and column not in part.empty for part in parts):
                raise ValueError(
                    f"feature {first.name(column)!r} is categorical in one part of the data and "
                    "numeric in another; give it one type, or name it in categorical_features"
                )
            found = [part.levels[column] for part in parts if column in part.levels]
            levels[column] = Levels.merge(found)._replace(n_rows=n_rows)
        return cls(
            first.n_columns,
            n_rows,
            first.names,
            types,
            levels,
            {column: kind for part in parts for column, kind in part.times.items()},
            frozenset.intersection(*(part.empty for part in parts)),
            frozenset.union(*(part.by_order for part in parts)),
            {column: error for part in parts for column, error in part.errors.items()},
            {column: doubt for part in parts for column, doubt in part.doubts.items()},
            {
                column: common_zone(part.zones[column] for part in parts if column in part.zones)
                for column in {column for part in parts for column in part.zones}
            },
        )


def sort_levels(values: Iterable[Category]) -> tuple[Category, ...]:
    """Distinct values in the order of their codes. 2.0 and 2 are one category, written 2."""
    return tuple(sorted({int(v) if isinstance(v, float) and v % 1 == 0 else v for v in values}))


def record_rare(
    values: Sequence[Category], share: float, learned: Sequence[Category], lists_all: bool
) -> Sequence[Category] | Unlisted:
    """What a model keeps of rare levels: their values, unless they would fill its file."""
    if lists_all or len(values) <= 100 + 4 * len(learned):
        return sort_levels(values)
    holds = "text" if isinstance(values[0], str) else "numbers"
    if holds == "text" and learned and mixes_numbers([*learned, *values]):
        holds = "text and numbers"
    return Unlisted(holds, round(share, 3))


def mixes_numbers(texts: Collection[Any]) -> bool:
    """Whether some levels of text are numbers and some are not, as ticket codes are."""
    return any(map(_NUMBER.fullmatch, texts)) and not all(map(_NUMBER.fullmatch, texts))


def _common_type(parts: Sequence[Census], column: int) -> str:
    """A column has no telling type in a part where it is empty, and gaps make integers floats."""
    types = {part.types[column] for part in parts if part.types}
    if CATEGORICAL in types:
        return CATEGORICAL
    return types.pop() if len(types) == 1 else "float"


def _check_same_columns(first: Census, other: Census) -> None:
    if other.n_columns != first.n_columns:
        raise ValueError(
            f"one part of the data has {first.n_columns} features and another has "
            f"{other.n_columns}; give every part the same columns"
        )
    if other.names != first.names:
        column = next((c for c in range(first.n_columns) if first.name(c) != other.name(c)), 0)
        raise ValueError(
            f"feature {column} is {first.name(column)!r} in one part of the data and "
            f"{other.name(column)!r} in another; give every part the same columns in one order"
        )
