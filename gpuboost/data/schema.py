"""What a model knows about its features: their names, types and categories."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from gpuboost.lazy import cached_property

Category: TypeAlias = str | int | float
Coding: TypeAlias = Literal["values", "array_codes", "codes"]

CATEGORICAL = "c"
FEATURE_TYPES = ("float", "int", "i", "q", CATEGORICAL)
MAX_FEATURES = 2**31 - 1
MAX_CATEGORIES = 2**24  # Every code is exact in float32.
DATE, DURATION = "date", "duration"
HOUR = "hour"
PARTS = ("weekday", "month", "day_of_month", "day_of_year", HOUR)
HOLDINGS = ("numbers", "text", "text and numbers")


@dataclass(frozen=True)
class Unlisted:
    """Stands for rare levels that were too many to keep, such as those of an id column."""

    holds: str  # One of HOLDINGS.
    share: float  # Of the training rows that had a value.


class DateParts(NamedTuple):
    """The calendar parts that a column of dates gives."""

    column: int
    zone: str  # Whose wall clock they follow.
    parts: tuple[str, ...]  # Some of PARTS.


@dataclass(frozen=True, eq=False)
class Schema:
    """The features of a data set or a model.

    `categories[f]` is None for a numeric feature, and otherwise the values of codes 0..n-1: all
    strings or all numbers. Leave `categories` out if every feature is numeric.

    `coding` says how input for a categorical feature is read. "values": matched by value. The other
    two are for imported models. "array_codes": a frame's categories are matched by value, and plain
    numbers are codes. "codes": no values are known, `categories[f]` is a `range`, and a frame's own
    codes are used. Codes are passed on as they are, so they may lie outside 0..n-1.

    With `has_other`, code n is the "other" category, for any value that is not listed: the `rare`
    ones of training, and those that it never saw. Without it, an unseen value is missing.

    An `ordered` feature is split by thresholds on its codes, like a number. It maps to the code
    that an unseen value gets.

    `times` says which features held dates or durations, and `empty` which held no value at all.
    Both are complete only if `knows_columns`: arrays and older files do not tell.

    `pooled` features have so many rows of rare levels that "other" is learned like any level. Each
    fit finds them for its own rows, and no file keeps them.

    The user's `n_columns` columns are the first features. The `calendar` parts of dates follow
    them, as numbers that only the trees see. Names, types and categories are the columns' alone.
    """

    n_features: int
    feature_names: Sequence[str] | None = None
    feature_types: Sequence[str] | None = None
    categories: Sequence[Sequence[Category] | None] = ()
    coding: Coding = "values"
    has_other: bool = False
    rare: Mapping[int, Sequence[Category] | Unlisted] = field(default_factory=dict)
    ordered: Mapping[int, int] = field(default_factory=dict)
    times: Mapping[int, str] = field(default_factory=dict)
    empty: frozenset[int] = frozenset()
    knows_columns: bool = False
    pooled: frozenset[int] = frozenset()
    calendar: tuple[DateParts, ...] = ()

    def __post_init__(self) -> None:
        if type(self.n_features) is not int or not 0 <= self.n_features <= MAX_FEATURES:
            raise ValueError(f"the number of features must be between 0 and {MAX_FEATURES}")
        if self.coding not in get_args(Coding):
            raise ValueError(f"a schema's coding must be one of {get_args(Coding)}")
        n_columns = self.n_columns
        fields = {
            "feature_names": check_names(self.feature_names, n_columns),
            "feature_types": check_types(self.feature_types, n_columns),
            "categories": _Categories(self.categories, n_columns),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        if self.feature_types is not None:
            declared = [f for f, kind in enumerate(self.feature_types) if kind == CATEGORICAL]
            if declared != list(self.categorical):
                raise ValueError("exactly the features of type 'c' must have categories")
        if self.coding != "codes" and any(
            isinstance(values, range) and values for values in self.categorical.values()
        ):
            raise ValueError(f"the coding {self.coding!r} needs the values of the categories")

    @cached_property
    def parts(self) -> list[tuple[int, str]]:
        """The column and the part of each feature after the columns."""
        return [(date.column, part) for date in self.calendar for part in date.parts]

    @cached_property
    def n_columns(self) -> int:
        return self.n_features - len(self.parts)

    def columns_of(self, features: NDArray[Any]) -> NDArray[Any]:
        """The column that each feature comes from."""
        columns = features.copy()
        is_part = features >= self.n_columns
        owners = np.array([column for column, _ in self.parts], features.dtype)
        columns[is_part] = owners[features[is_part] - self.n_columns]
        return columns

    def with_calendar(self, calendar: tuple[DateParts, ...]) -> Schema:
        """The same columns with these parts, in place of any that they had."""
        if calendar == self.calendar:
            return self
        n_parts = sum(len(date.parts) for date in calendar)
        return replace(self, n_features=self.n_columns + n_parts, calendar=calendar)

    @cached_property
    def categorical(self) -> dict[int, Sequence[Category]]:
        """The categories of the categorical features alone, by ascending feature."""
        return _Categories(self.categories, self.n_columns).by_feature

    @cached_property
    def n_categories(self) -> NDArray[np.int64]:
        """The codes that a feature's sets can hold: none if it has thresholds, or no values."""
        counts = np.zeros(self.n_features, np.int64)
        for feature, values in self.categorical.items():
            if feature not in self.ordered and feature not in self.empty:
                counts[feature] = max(len(values) + self.has_other, 1)
        return counts

    @cached_property
    def codes(self) -> dict[int, dict[Category, int]]:
        """Each categorical feature's code for each value that it is known to have held."""
        return {
            feature: dict.fromkeys(self.listed_rare(feature), len(values))
            | {value: code for code, value in enumerate(values)}
            for feature, values in self.categorical.items()
        }

    @cached_property
    def matchings(self) -> dict[tuple[Any, int], Any]:
        """What `recoding` has worked out about a feature's categories, kept for the next call."""
        return {}

    def listed_rare(self, feature: int) -> Sequence[Category]:
        rare = self.rare.get(feature, ())
        return () if isinstance(rare, Unlisted) else rare

    def is_open(self, feature: int) -> bool:
        """Whether training had values of this feature that the model does not list."""
        return isinstance(self.rare.get(feature), Unlisted)

    def unseen_code(self, feature: int) -> float:
        other = len(self.categorical[feature]) if self.has_other else math.nan
        return self.ordered.get(feature, other)

    def holds_text(self, feature: int) -> bool | None:
        """Whether a feature held text in training. None if it held nothing that would tell."""
        if feature not in self.categorical:
            return None if feature in self.empty else False
        rare = self.rare.get(feature, ())
        if isinstance(rare, Unlisted):
            return rare.holds != "numbers"
        known = self.categorical[feature] or rare
        return isinstance(known[0], str) if known else None

    def part(self, features: range) -> Schema:
        """The schema of a run of the columns, for converting them. It has no calendar parts."""

        def kept(entries: Mapping[int, Any]) -> dict[int, Any]:
            return {f - features.start: entries[f] for f in features if f in entries}

        names = [self.name(feature) for feature in features]
        return replace(
            Schema.of(len(features), names, None, kept(self.categorical), self.coding),
            has_other=self.has_other,
            rare=kept(self.rare),
            ordered=kept(self.ordered),
            times=kept(self.times),
            empty=frozenset(kept(dict.fromkeys(self.empty))),
        )

    def name(self, feature: int) -> str:
        """A feature's name, or f0, f1, ... if the features have none. A part is "month(date)"."""
        if feature >= self.n_columns:
            column, part = self.parts[feature - self.n_columns]
            return f"{part}({self.name(column)})"
        return f"f{feature}" if self.feature_names is None else self.feature_names[feature]

    def _key(self) -> tuple[object, ...]:
        names, types = self.feature_names, self.feature_types
        categories = self.categorical, self.coding, self.has_other, self.rare, self.ordered
        return self.n_features, names, types, categories, self.times, self.empty, self.calendar

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Schema) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash((self.n_features, len(self.categorical)))

    @classmethod
    def of(
        cls,
        n_features: int,
        feature_names: Sequence[str] | None,
        feature_types: Sequence[str] | None,
        categorical: dict[int, Any],
        coding: Coding = "values",
    ) -> Schema:
        """A schema from the categories of the categorical features alone."""
        categories = _Categories(categorical, n_features)
        return cls(n_features, feature_names, feature_types, categories, coding)


class _Categories(Sequence[Any]):
    """One entry per feature, in memory that follows the categorical ones."""

    def __init__(self, source: Sequence[Any] | dict[int, Any], n_features: int) -> None:
        self._length = n_features
        if isinstance(source, _Categories) and len(source) == n_features:
            self.by_feature: dict[int, Sequence[Category]] = source.by_feature
            return
        if not isinstance(source, dict):
            if len(source) not in (0, n_features):
                raise ValueError(f"categories has {len(source)} entries for {n_features} features")
            source = {f: values for f, values in enumerate(source) if values is not None}
        if not all(0 <= feature < n_features for feature in source):
            raise ValueError(f"categories belong to a feature outside 0..{n_features - 1}")
        self.by_feature = {int(f): check_categories(source[f], f) for f in sorted(source)}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, feature: Any) -> Any:
        if isinstance(feature, slice):
            return tuple(map(self.by_feature.get, range(self._length)[feature]))
        return self.by_feature.get(range(self._length)[feature])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self.by_feature)


def as_text(level: Category) -> str:
    """A level as it is spelled in a column that mixes text and numbers."""
    return str(int(level) if isinstance(level, float) and level % 1 == 0 else level)


def check_names(names: Any, n_features: int) -> tuple[str, ...] | None:
    """Feature names as a tuple, if there is one distinct string for each feature."""
    if names is None:
        return None
    names = _strings("feature_names", names, n_features)
    if len(set(names)) < n_features:
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"feature_names must be distinct, but {repeated!r} is repeated")
    return names


def check_types(types: Any, n_features: int) -> tuple[str, ...] | None:
    """Feature types as a tuple. One string stands for every feature."""
    if types is None:
        return None
    types = [types] * n_features if isinstance(types, str) else types
    types = _strings("feature_types", types, n_features)
    unknown = sorted(set(types) - set(FEATURE_TYPES))
    if unknown:
        raise ValueError(f"feature_types holds {unknown[0]!r}; use one of {FEATURE_TYPES}")
    return types


def _strings(argument: str, items: Any, n_features: int) -> tuple[str, ...]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise ValueError(f"{argument} must be a list of strings, not {type(items).__name__}")
    items = tuple(items)
    if len(items) != n_features:
        raise ValueError(f"{argument} has {len(items)} entries for {n_features} features")
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{argument} must hold only strings")
    return tuple(map(str, items))


def check_categories(values: Any, feature: int) -> Sequence[Category]:
    """Distinct values of one kind, as a tuple or a range."""
    if len(values) > MAX_CATEGORIES:
        raise ValueError(f"feature {feature} has more than {MAX_CATEGORIES} categories")
    if isinstance(values, range):
        return range(len(values))
    values = tuple(values.tolist() if isinstance(values, np.ndarray) else values)
    kinds = set(map(type, values))
    if kinds != {str} and not (
        kinds <= {int, float} and all(type(v) is int or math.isfinite(v) for v in values)
    ):
        raise ValueError(
            f"the categories of feature {feature} must be all strings or all finite numbers"
        )
    if len(set(values)) < len(values):
        raise ValueError(f"feature {feature} lists a category twice")
    return values
